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
    return hd.simulate(model, **{"replicates": 3, "seed": 7, "method": "stream", "compile": False} | options)


@pytest.mark.parametrize("law", LAWS, ids=lambda law: type(law).__name__)
def test_every_tail_and_law_in_numpy(law, numpy_solver):
    for center in (False, True):
        for tail in TAILS:
            result = stream(M((2, 0.5), tau2=3, tail=tail, scores=law), n=6, d=1100, center=center)
            assert (result.solver, result.fallbacks, result.compiled) == (numpy_solver, 0, False)
            assert_matches_brute_force(result, 2)


@pytest.mark.parametrize("law", LAWS, ids=lambda law: type(law).__name__)
def test_every_law_compiled(law):
    center = LAWS.index(law) % 2 == 1
    for tail in TAILS if law == S.Gaussian() else TAILS[1:2]:  # a tail changes only the rows' weights
        spikes = (2, 0.5) if law == S.Gaussian() else 2  # the law does not touch the solver, and one compiles sooner
        result = stream(M(spikes, tau2=3, tail=tail, scores=law), n=6, d=1100, center=center, compile=True)
        assert (result.solver, result.fallbacks, result.compiled) == ("qr", 0, True)
        assert_matches_brute_force(result, 2)


@pytest.mark.parametrize(
    ("model", "n", "d"),
    [
        (M(tail=T.PowerLaw(0.9)), 3, 2_200_001),  # segments side by side, after a head in float64
        (M(tail=T.Steps((3, 1), (0.37, 0.63))), 45, 100_000),  # strips of the product; a run starts in mid-chunk
        (M(tail=T.Steps((3, 1), (0.37, 0.63)), scores=S.Rademacher()), 9, 700_001),  # counted bits
        (M(scores=S.BlockT(5, 1000), spike_scores=S.Laplace()), 9, 70_001),
    ],
)
def test_long_streams(model, n, d, compile):
    assert_matches_brute_force(
        stream(model, n=n, d=d, replicates=2, compile=compile), 1, atol=2e-7 if compile else 1e-8
    )


def huge_values(d):
    values = np.ones(d - 2)
    values[[5, d // 2, d - 3]] = 1e8
    return T.Explicit(values)


EDGES = [
    (M(), 1, 50, {}),
    (M((3, 2)), 2, 50, {}),
    (M((3, 2)), 6, 2, {}),
    (M((3, 2)), 6, 3, {}),
    (M((3, 2)), 40, 40, {}),
    (M((1, 1)), 6, 1100, {}),
    (M((3, 2), tau2=0), 6, 1100, {"components": 6}),
    (M((3, 0)), 6, 1100, {}),
    (M((3, 2), alpha=-1), 6, 1100, {}),
    (M((3, 2), tail=T.PowerLaw(6, normalize=False), alpha=0), 6, 1100, {}),
    (M((3, 2), tail=huge_values(100_000)), 6, 100_000, {}),
    (M((3, 2), scores=S.MultivariateT(5)), 6, 30, {"directions": 9, "components": 4, "center": True, "keep": KEEP}),
    (M((3, 2)), 14, 100, {"directions": 3, "keep": KEEP}),
    (M(tuple(range(8, 0, -1))), 14, 100, {"components": 2}),
]


@pytest.mark.parametrize(("model", "n", "d", "options"), EDGES)
def test_edge_shapes_in_numpy(model, n, d, options, numpy_solver):
    assert_matches_brute_force(stream(model, n=n, d=d, **options), 1)


@pytest.mark.parametrize(("model", "n", "d", "options"), EDGES)
def test_edge_shapes_compiled(model, n, d, options):
    result = stream(model, n=n, d=d, compile=True, **options)
    assert_matches_brute_force(result, 1, atol=2e-7 if d > 2**16 else 1e-8)


def test_ties_and_singular_spikes_from_signs(compile):
    for d, tau2 in [(4, 1), (4, 0)]:
        model = M((1, 1), tau2=tau2, scores=S.Rademacher())
        result = stream(model, n=3, d=d, replicates=200, components=3, compile=compile)
        assert result.fallbacks or result.solver == "svd"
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
    x = hd.draw(model, n=n, d=d, seed=3)
    expected = high_precision(x[:, :m], (x[:, m:] @ x[:, m:].T).tolist())
    for compile in (False, True):
        assert_accurate(pick(hd.simulate(model, n=n, d=d, replicates=1, seed=3, compile=compile), 0), expected, m)


def test_float32_products_leave_no_bias_on_the_diagonal():
    model = M(tail=T.PowerLaw(0.25))
    result = stream(model, n=10, d=200_000, replicates=4, keep=["tail_gram"], compile=True)
    tail = hd.draw(model, n=10, d=200_000, seed=7, replicate=range(4))[:, :, 1:]
    assert abs(np.einsum("rii->", result.tail_gram) * 200_000 / np.sum(tail**2) - 1) < 4e-8


@pytest.mark.parametrize("law", [S.Gaussian(), S.MultivariateT(5)], ids=str)
def test_the_limit_is_the_svd_with_lemma_one_for_the_tail(law, compile):
    center = law != S.Gaussian()
    model = M((3, 2), tail=T.PowerLaw(0.5), scores=law)
    result = stream(model, n=6, d=1100, center=center, compile=compile)
    x = hd.draw(model, n=6, d=1100, seed=7, replicate=1)
    r = x[:, 0] / hd.draw(M((3, 2)), n=6, d=1100, seed=7, replicate=1)[:, 0]
    expected = brute_force(np.hstack([x[:, :2], np.diag(r * 1098**0.5)]), 2, center=center)
    for name in FIELDS:
        np.testing.assert_allclose(getattr(result.limit, name)[1], expected[name], rtol=1e-6, atol=1e-7, err_msg=name)


def test_kept_fields_make_up_the_dual():
    result = stream(M((3, 2)), n=14, d=100, directions=3, keep=KEEP)
    w = result.spike_scores * np.sqrt([3, 2])
    np.testing.assert_allclose(result.dual, w @ w.mT + result.tail_gram, rtol=1e-12)
    z = hd.draw(result.model, n=14, d=100, seed=7, replicate=range(3), standardized=True)
    np.testing.assert_array_equal(result.spike_scores, z[:, :, :2])
