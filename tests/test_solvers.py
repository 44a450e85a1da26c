"""The solvers that work across replicates, against LAPACK and high precision."""

import itertools

import jax
import mpmath
import numpy as np
import pytest
from oracles import FIELDS, assert_accurate, assert_matches_brute_force, high_precision, pick

import hdlss_jax as hd
from hdlss_jax.backend.namespace import in_jax
from hdlss_jax.linalg import chase, policy, svd

M, S, T = hd.SpikedModel, hd.scores, hd.tails


@pytest.mark.parametrize(("n", "width"), [(9, 2), (14, 4)])
def test_chasing_keeps_the_eigenvalues_and_the_first_axis_and_turns_the_probes(n, width):
    rng = np.random.default_rng(n)
    band = rng.standard_normal((n, width + 1, 3)) * (np.arange(n)[:, None] + np.arange(width + 1) < n)[:, :, None]
    band[3, 1:, 2] = 0  # a row with nothing to reflect
    with in_jax():
        narrow, turned = map(np.asarray, jax.jit(chase.narrowed)(band, np.repeat(np.eye(n)[:, :, None], 3, 2)))

    def lower(band):
        return sum(np.diag(band[: n - i, i], -i) for i in range(band.shape[1]))

    for r in range(3):
        before, after = (x + np.tril(x, -1).T for x in (lower(band[..., r]), lower(narrow[..., r])))
        q = turned[..., r]
        np.testing.assert_allclose(q @ q.T, np.eye(n), atol=1e-14)
        np.testing.assert_allclose(q @ before @ q.T, after, atol=1e-13)
        assert q[0, 0] == 1


@pytest.mark.parametrize("m", [2, 7])
def test_singular_values_keep_their_digits_when_graded_or_null(m):
    rng = np.random.default_rng(m)
    rows = np.tril(rng.standard_normal((128, m, m))) + 4 * np.eye(m)
    rows[1] *= np.logspace(0, -20, m)[:, None]
    rows[2], rows[3, -1] = 0, 0
    with in_jax():
        found = np.asarray(jax.jit(svd.singular_values)(np.moveaxis(rows, 0, -1))).T
    np.testing.assert_allclose(found, np.linalg.svd(rows, compute_uv=False), rtol=1e-9, atol=1e-40)
    assert found[1].prod() == pytest.approx(abs(np.diag(rows[1]).prod()), rel=1e-9, abs=0)


def test_plain_eigh_is_chosen_only_where_it_is_safe_and_threads_change_no_digit():
    def simulate(alpha, **options):
        return hd.simulate(M((3, 1), alpha), n=30, d=1e8, replicates=600, seed=0, keep="scores", **options)

    one, two = simulate(1, threads=1), simulate(1, threads=2)
    assert (one.solver, one.fallbacks) == ("eigh", 0) and simulate(1.5).solver != "eigh"
    np.testing.assert_array_equal(one.scores, two.scores)


@pytest.mark.parametrize("center", [False, True])
def test_the_limit_of_many_spikes_is_the_pca_with_a_spherical_tail(center, compile):
    m, n, d = 8, 10, 10**6
    mild = M(tuple(range(m, 0, -1)), spike_scores=S.Rademacher())  # some have dependent rows, which squaring would lose
    for model in (mild, M(1, tuple(np.linspace(2.5, 1, m)), spike_scores=S.Rademacher())):
        limit = hd.simulate(model, n=n, d=d, replicates=150, seed=0, center=center, compile=False)._limit
        limit = limit(compile=compile)
        z = hd.draw(M((1,) * m, scores=S.Rademacher()), n=n, d=m, seed=0, replicate=range(150), standardized=True)
        w = (z - z.mean(1, keepdims=True) * center) * np.sqrt(model.eigenvalues(d))
        full = np.linalg.matrix_rank(z - z.mean(1, keepdims=True) * center) == m
        assert 5 < full.sum() < 150
        _, sizes, directions = np.linalg.svd(w[full], full_matrices=False)
        values = sizes**2 + d - m
        np.testing.assert_allclose(limit.eigenvalues[full, :m], values / n, rtol=1e-9)
        products = directions * (sizes / np.sqrt(values))[:, :, None]
        np.testing.assert_allclose(abs(limit.inner_products[full, :m]), abs(products), atol=1e-9)
        np.testing.assert_allclose(limit.canonical_angles[full], np.arctan2((d - m) ** 0.5, sizes[:, ::-1]), rtol=1e-8)
        np.testing.assert_allclose(limit.canonical_angles[~full, 0], np.pi / 2)


@pytest.mark.parametrize("alpha", [(3, 2, 1), (7, 5, 3), (4, 4, 4), (5, 2, 2), (6, 3, 0)], ids=str)
def test_several_large_spikes_against_high_precision(alpha, numpy_solver):
    model = M((3, 2, 1), alpha, tail=T.PowerLaw(0.25))
    results = [hd.simulate(model, n=10, d=1100, replicates=4, seed=1, compile=compile) for compile in (False, True)]
    for i, x in enumerate(hd.draw(model, n=10, d=1100, seed=1, replicate=range(4))):
        expected = high_precision(x[:, :3], (x[:, 3:] @ x[:, 3:].T).tolist())
        for result in results:
            assert_accurate(pick(result, i), expected, 3)


@pytest.mark.parametrize("options", [{}, {"center": True, "keep": ["spike_scores"]}], ids=["banded", "centred"])
@pytest.mark.parametrize(("m", "n"), [(2, 4), (4, 6)])
def test_orthogonal_or_dependent_spikes_of_signs_leave_the_noise_alone(m, n, options, compile):
    z = hd.draw(M((1,) * m, scores=S.Rademacher()), n=n, d=m, seed=0, replicate=range(500), standardized=True)
    ranks, d = np.linalg.matrix_rank(z - z.mean(1, keepdims=True) * bool(options)), 10**15
    assert (ranks < m).sum() > 10
    for sigma2, alpha in [((8, 4, 2, 1), (4,) * 4), ((1,) * 4, (2.5,) * 4), ((1,) * 4, (6, 6, 4, 2))]:
        model = M(sigma2[:m], alpha[:m], spike_scores=S.Rademacher())
        result = hd.simulate(model, n=n, d=d, replicates=500, seed=0, compile=compile, **options)
        noise = np.arange(result.eigenvalues.shape[1]) >= ranks[:, None]
        for part in (result, result.limit):
            np.testing.assert_allclose(part.eigenvalues[noise], d / n, rtol=1e-6)
            assert (part.eigenvalues[~noise] > 1e25).all()
            assert (np.diff(part.eigenvalues) <= 0).all()


def test_orthogonal_or_dependent_rows_of_any_sizes_against_high_precision():
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (40, 9, 4))
    rows = signs * 2.0 ** np.array([90, 89, 88, 40, 39, 0, 0, -1, -1])[:, None]
    with in_jax():
        left, values, right = map(np.asarray, jax.jit(lambda x: svd.svd(x, True))(np.moveaxis(rows, 0, -1)))
    with mpmath.workdps(120):
        expected = [mpmath.svd_r(mpmath.matrix(x.tolist()), compute_uv=False).T.tolist()[0] for x in rows]
    np.testing.assert_allclose(values.T, np.array(expected, float), rtol=1e-11, atol=1e-80)
    rebuilt = np.einsum("kpr,kr,knr->rpn", left, values, right)
    np.testing.assert_allclose(rebuilt, rows, rtol=1e-11)


@pytest.mark.parametrize("center", [False, True])
def test_fewer_rows_than_observations(center, numpy_solver):
    model = M((3, 2), tail=T.PowerLaw(0.5))
    assert_matches_brute_force(hd.simulate(model, n=19, d=7, replicates=3, seed=0, center=center), 2)


def test_a_long_job_at_a_large_n_extends_a_short_one():
    options = {"n": 361, "d": 1e6, "seed": 0, "threads": 1}
    long = hd.simulate(M(), replicates=200, compile=True, **options)
    shorts = [hd.simulate(M(), replicates=2, compile=compile, **options) for compile in (False, True)]
    assert (long.solver, shorts[1].solver) == ("qr", "bisection")
    for name, short in itertools.product(FIELDS, shorts):
        np.testing.assert_allclose(getattr(long, name)[:2], getattr(short, name), rtol=1e-7, atol=1e-12, err_msg=name)


@pytest.mark.parametrize(
    ("sigma2", "tau2"),
    [
        ((1e118, 1e117), 1e-118),
        ((1e118, 1e-118), 1e-119),
        ((1e80, 1.0), 1e-80),
        ((1e118, 1e-100), 0),
        ((1e-100, 1e-118), 1e118),
        ((1e118, 1e-118), 1.0),
    ],
    ids=str,
)
def test_the_whole_range_of_sizes_against_high_precision(sigma2, tau2, numpy_solver):
    model = M(sigma2, 0, tau2, tail=T.PowerLaw(0.5))
    results = [hd.simulate(model, n=6, d=1100, replicates=2, seed=1, compile=compile) for compile in (False, True)]
    x = hd.draw(model, n=6, d=1100, seed=1, replicate=1)
    k = results[0].eigenvalues.shape[1]
    expected = high_precision(x[:, :2], (x[:, 2:] @ x[:, 2:].T).tolist(), components=k, digits=600)
    for result in results:
        for name, value in expected.items():
            np.testing.assert_allclose(
                getattr(result, name)[1], value, rtol=1e-6, atol=1e-150 * (name != "eigenvalues")
            )


@pytest.mark.parametrize(
    ("law", "huge"),
    [(S.Rademacher(), 5), (S.Rademacher(), 9), (S.Custom(lambda u: ((u < 0.1) - 0.1) / 0.3), 30)],
    ids=["five", "nine", "mostly one value"],
)
def test_huge_tail_values_with_scores_that_repeat(law, huge):
    model = M((1, 1), tail=T.Explicit(np.r_[[2.0**66] * huge, np.ones(600 - huge)]), scores=law)
    options = {"n": 4, "d": 602, "seed": 1}
    z = hd.draw(model, **options, replicate=range(300), standardized=True)
    dependent = np.flatnonzero(np.linalg.matrix_rank(z[:, :, 2 : 2 + huge]) < 4)[:5]
    assert len(dependent)
    found = hd.simulate(model, **options, replicates=300).eigenvalues
    for i in dependent:
        with mpmath.workdps(60):
            rows = mpmath.matrix((z[i] * np.sqrt(model.eigenvalues(602, 602))).tolist())
            expected = sorted(map(float, mpmath.eigsy(rows * rows.T / 4, eigvals_only=True)), reverse=True)
        np.testing.assert_allclose(found[i], expected, rtol=1e-6)


def test_many_components_in_numpy_start_from_lapacks_values_and_keep_their_digits(monkeypatch):
    monkeypatch.setattr(policy, "numpy_seconds", lambda problem, solver, count: solver.name != "bisection")
    for model in (M(), M((2, 1), 3)):
        result = hd.simulate(model, n=60, d=1e12, replicates=3, seed=0, compile=False)
        assert (result.solver, result.fallbacks) == ("bisection", 0)
        with monkeypatch.context() as patch:
            patch.setattr(policy, "numpy_seconds", lambda problem, solver, count: solver.name != "svd")
            assert_accurate(pick(result, 2), pick(hd.simulate(model, n=60, d=1e12, replicates=3, seed=0), 2), model.m)
