"""Streaming against a brute-force SVD of the same data."""

import jax.numpy as jnp
import numpy as np
import pytest
from oracles import FIELDS, assert_accurate, assert_matches_brute_force, brute_force, high_precision, pick

import hdlss_jax as hd

M, S, T = hd.SpikedModel, hd.scores, hd.tails
LAWS = [S.Gaussian(), S.Rademacher(), S.Uniform(), S.Laplace(), S.StudentT(5), S.ChiSquare(4), S.BlockT(6, 7)]
LAWS += [S.MultivariateT(4), S.Custom(lambda u: -jnp.log(u) - 1)]
UNEVEN = np.random.default_rng(0).exponential(size=1098)
TAILS = [T.Flat(), T.PowerLaw(0.5), T.Steps((5, 0, 1), (0.3, 0.2, 0.5)), T.Toeplitz(0.7), T.Explicit(UNEVEN)]
KEEP = ("dual", "tail_gram", "spike_scores", "scores")


def stream(model, **options):
    return hd.simulate(model, **{"replicates": 3, "seed": 7, "method": "stream", "batch_size": 1} | options)


@pytest.mark.parametrize("law", LAWS, ids=lambda law: type(law).__name__)
def test_every_tail_and_law(law):
    for center in (False, True):
        for tail in TAILS:
            assert_matches_brute_force(
                stream(M((2, 0.5), tau2=3, tail=tail, scores=law), n=6, d=1100, center=center), 2
            )


@pytest.mark.parametrize(
    ("model", "n", "d"),
    [
        (M(tail=T.PowerLaw(0.9)), 3, 2_200_001),  # segments side by side, after a head in float64
        (M(tail=T.Steps((3, 1), (0.37, 0.63))), 45, 100_000),  # strips of the product; a run starts in mid-chunk
        (M(tail=T.Steps((3, 1), (0.37, 0.63)), scores=S.Rademacher()), 9, 700_001),  # counted bits
        (M(scores=S.BlockT(5, 1000), spike_scores=S.Laplace()), 9, 70_001),
    ],
)
def test_long_streams_in_float32(model, n, d):
    assert_matches_brute_force(stream(model, n=n, d=d, replicates=2, batch_size=None), 1, atol=2e-7)


def huge_values(d):
    values = np.ones(d - 2)
    values[[5, d // 2, d - 3]] = 1e8
    return T.Explicit(values)


@pytest.mark.parametrize(
    ("model", "n", "d", "options"),
    [
        (M(), 1, 50, {}),
        (M((3, 2)), 2, 50, {}),
        (M((3, 2)), 6, 2, {}),
        (M((3, 2)), 6, 3, {}),
        (M((3, 2)), 40, 40, {"batch_size": None}),
        (M((1, 1)), 6, 1100, {}),
        (M((3, 2), tau2=0), 6, 1100, {"components": 6}),
        (M((3, 0)), 6, 1100, {}),
        (M((3, 2), alpha=-1), 6, 1100, {}),
        (M((3, 2), tail=T.PowerLaw(6, normalize=False), alpha=0), 6, 1100, {}),
        (M((3, 2), tail=huge_values(100_000)), 6, 100_000, {}),
        (M((3, 2), scores=S.MultivariateT(5)), 6, 30, {"directions": 9, "components": 4, "center": True, "keep": KEEP}),
        (M((3, 2)), 14, 100, {"directions": 3, "keep": KEEP, "batch_size": None}),
        (M(tuple(range(8, 0, -1))), 14, 100, {"components": 2}),
    ],
)
def test_edge_shapes(model, n, d, options):
    assert_matches_brute_force(stream(model, n=n, d=d, **options), 1, atol=2e-7 if d > 2**16 else 1e-8)


def test_ties_and_singular_spikes_from_signs():
    for d, tau2 in [(4, 1), (4, 0)]:
        model = M((1, 1), tau2=tau2, scores=S.Rademacher())
        result = stream(model, n=3, d=d, replicates=200, components=3, batch_size=None)
        data = hd.draw(model, n=3, d=d, seed=7, replicate=range(200))
        expected = [brute_force(x, 2) for x in data]
        values = np.array([fields["eigenvalues"] for fields in expected])
        np.testing.assert_allclose(result.eigenvalues, values, rtol=1e-9)
        assert (np.diff(values) > -1e-9).any()
        apart = (values[:, 1] - values[:, 2] > 1e-6) | (values[:, 1] == 0)  # or the top two span no one plane
        for name in ("canonical_angles", "sine_distance"):
            np.testing.assert_allclose(
                getattr(result, name)[apart], np.array([e[name] for e in expected])[apart], atol=1e-7
            )
    assert (result.limit.eigenvalues[:, 1] == 0).any()
    np.testing.assert_allclose(result.limit.canonical_angles, result.canonical_angles, atol=1e-12)


@pytest.mark.parametrize(("n", "d"), [(10, 200_000), (40, 200_000)])
@pytest.mark.parametrize("alpha", [(3,), (3, 2, 1)])
def test_large_exponents_against_high_precision(alpha, n, d):
    model, m = M(1.0, alpha, tail=T.PowerLaw(0.25)), len(alpha)
    result = hd.simulate(model, n=n, d=d, replicates=1, seed=3)
    x = hd.draw(model, n=n, d=d, seed=3)
    assert_accurate(pick(result, 0), high_precision(x[:, :m], (x[:, m:] @ x[:, m:].T).tolist()), m)


def test_float32_products_leave_no_bias_on_the_diagonal():
    model = M(tail=T.PowerLaw(0.25))
    result = stream(model, n=10, d=200_000, replicates=4, keep=["tail_gram"])
    tail = hd.draw(model, n=10, d=200_000, seed=7, replicate=range(4))[:, :, 1:]
    assert abs(np.einsum("rii->", result.tail_gram) * 200_000 / np.sum(tail**2) - 1) < 4e-8


@pytest.mark.parametrize("law", [S.Gaussian(), S.MultivariateT(5)], ids=str)
def test_the_limit_is_the_svd_with_lemma_one_for_the_tail(law):
    center = law != S.Gaussian()
    model = M((3, 2), tail=T.PowerLaw(0.5), scores=law)
    result = stream(model, n=6, d=1100, center=center)
    x = hd.draw(model, n=6, d=1100, seed=7, replicate=1)
    r = x[:, 0] / hd.draw(M((3, 2)), n=6, d=1100, seed=7, replicate=1)[:, 0]
    expected = brute_force(np.hstack([x[:, :2], np.diag(r * 1098**0.5)]), 2, center=center)
    for name in FIELDS:
        np.testing.assert_allclose(getattr(result.limit, name)[1], expected[name], rtol=1e-6, atol=1e-7, err_msg=name)


def test_kept_fields_make_up_the_dual():
    result = stream(M((3, 2)), n=14, d=100, directions=3, keep=KEEP, batch_size=None)
    w = result.spike_scores * np.sqrt([3, 2])
    np.testing.assert_allclose(result.dual, w @ w.mT + result.tail_gram, rtol=1e-12)
    z = hd.draw(result.model, n=14, d=100, seed=7, replicate=range(3), standardized=True)
    np.testing.assert_array_equal(result.spike_scores, z[:, :, :2])
