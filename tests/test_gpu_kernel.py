"""The fused kernel's values, without a GPU."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from cards import interpret_quickly, needs_mosaic

import hdlss_jax as hd
from hdlss_jax.backend.namespace import in_jax
from hdlss_jax.engine.trial import MAX_BIAS
from hdlss_jax.gram.gpu.fused import fused_gram
from hdlss_jax.gram.gpu.packing import SIZES, STRIP, Blocking, Packing, lower_pairs
from hdlss_jax.gram.stream import Tiling
from hdlss_jax.model.shapes import Power
from hdlss_jax.random import bits, variates
from hdlss_jax.random.bits import SEGMENT
from hdlss_jax.random.rows import pick_rows

S = hd.scores


@pytest.fixture
def quickly(monkeypatch):
    interpret_quickly(monkeypatch)


def fused(law, n, shape, count, start, stop, tiling, size=None, **blocking):
    def gram(keys, *rows):
        options = {"tiling": tiling, "blocking": Blocking(interpret=True, **blocking)}
        return fused_gram(keys, *rows, law=law, n=n, weights=shape.values, **options)

    keys = np.asarray(jax.random.key_data(hd.key(5, range(size or tiling.replicates))))
    with in_jax():
        return np.asarray(jax.jit(gram)(keys, count, start, stop))


def assert_matches(grams, law, shape, start, stop):
    """Against NumPy's float64 product of the rows that `hd.draw` gives."""
    count, n, _ = grams.shape
    weights = shape.values(np.arange(start, stop))
    z = hd.draw(hd.SpikedModel(scores=law), n=n, d=stop, seed=5, replicate=range(count), standardized=True)[..., start:]
    exact = (z * weights) @ z.mT
    np.testing.assert_array_equal(grams, grams.mT)
    np.testing.assert_allclose(grams, exact, rtol=0, atol=3e-3 * np.linalg.norm(weights))
    relative = np.einsum("rii->ri", grams) / np.einsum("rii->ri", exact) - 1
    assert abs(relative).max() < 1e-6
    assert abs(relative.mean()) < MAX_BIAS / 2


@needs_mosaic
@pytest.mark.parametrize(("n", "count"), [(20, 3), (100, 1)])
def test_in_pallas_interpreter(n, count):
    grams = fused(S.Gaussian(), n, Power(0.5), count, 3, 600, Tiling(count, 1, SEGMENT), groups=16)
    assert_matches(grams, S.Gaussian(), Power(0.5), 3, 600)


@needs_mosaic
@pytest.mark.parametrize(
    ("law", "n"),
    [
        (S.Gaussian(), 130),
        (S.Uniform(), 2),
        (S.Laplace(), 33),
        (S.StudentT(5), 8),
        (S.StudentT(1e5), 8),
        (S.ChiSquare(3), 8),
    ],
    ids=str,
)
def test_laws_and_sizes(quickly, law, n):
    assert_matches(fused(law, n, Power(0.5), 2, 700, 4000, Tiling(2, 1, SEGMENT)), law, Power(0.5), 700, 4000)


@needs_mosaic
@pytest.mark.parametrize("law", [S.Gaussian(), S.Rademacher()], ids=str)
def test_many_launches_with_ragged_ends(quickly, law):
    # Weights that all round to 1 in float16, and that are each too close to 1 for a float32 sum to notice.
    shape, start, stop = Power(1e-6), SEGMENT + 77, 3 * SEGMENT + 1000
    grams = fused(law, 50, shape, 3, start, stop, Tiling(2, 2, SEGMENT), size=6)
    assert_matches(grams[:3], law, shape, start, stop)
    assert not grams[4:].any()  # the last launch is skipped


@needs_mosaic
def test_polynomials_in_place_of_the_cards_functions(quickly):
    law, shape = S.StudentT(5), Power(0.5)
    assert_matches(fused(law, 4, shape, 1, 3, 2000, Tiling(1, 1, SEGMENT), polynomials=True), law, shape, 3, 2000)
    with variates.hardware_functions(polynomials=True):
        steps = str(jax.make_jaxpr(law.transform)(*np.ones(4, bits.U32)))
    assert not {"log2", "sin", "cos", "floor"} & set(steps.split())


@needs_mosaic
def test_far_rows_and_tiny_weights(quickly):
    start, shape, law = 10**12 + 5, Power(3.0), S.Gaussian()
    grams = fused(law, 4, shape, 1, start, start + 900, Tiling(1, 1, SEGMENT))
    rows = np.arange(start, start + 900)
    with in_jax():
        pick = jax.jit(lambda keys, rows: pick_rows(law, keys, 4, rows))
        z = np.asarray(pick(jax.random.key_data(hd.key(5))[None], rows), float)[:, :, 0]
    np.testing.assert_allclose(grams[0] / shape.values(rows[:1]), z.T @ z, atol=0.05)


@pytest.mark.parametrize("n", [2, 20, 33, 64, 65, 129, 256])
def test_packing_reads_back_what_it_laid_out(n):
    packing = Packing.tightest(n)
    keys = np.arange(2 * (packing.replicates + 1), dtype=np.uint32).reshape(-1, 2)

    def feature(high, low, observation):
        return 1.0 + 7 * high + 3 * low + observation

    def round_trip(keys):
        x = feature(*jnp.moveaxis(packing.slots(keys)[0], 2, 0))
        products = jnp.stack([x[:, i, :, None] * x[:, j, None] for i, j in lower_pairs(x.shape[1])], 1)
        return packing.grams(products, x * x)

    with in_jax():
        grams = np.asarray(jax.jit(round_trip)(keys))
    x = feature(keys[:, :1], keys[:, 1:], np.arange(n))
    np.testing.assert_array_equal(grams[: len(keys)], x[:, :, None] * x[:, None])


def test_over_half_of_every_pack_is_used():
    assert min(p.replicates * p.n / (p.strips * STRIP) for p in map(Packing.tightest, SIZES)) > 0.5


@needs_mosaic
@pytest.mark.parametrize("law", [S.Gaussian(), S.Laplace(), S.StudentT(4.1)], ids=str)
def test_hardware_functions_give_the_same_scores_at_the_extremes(law):
    edges = np.array([0, 1, 2, 2**30 - 1, 2**30, 2**31 - 1, 2**31, 3 * 2**30, 2**32 - 300, 2**32 - 1], bits.U32)
    words = [grid.ravel() for grid in np.meshgrid(edges, edges)] * (law.words // 2)
    with variates.hardware_functions():
        ours = jax.jit(lambda: law.transform(*words))()
    np.testing.assert_allclose(ours, jax.jit(lambda: law.transform(*words))(), rtol=1e-5, atol=1e-4)


def test_the_switch_ends_with_its_block():
    with pytest.raises(KeyError), variates.hardware_functions():
        raise KeyError
    assert " cos " not in str(jax.make_jaxpr(variates.normal_pair)(bits.U32(1), bits.U32(2)))
