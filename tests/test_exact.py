"""The methods that are free of d: their laws, and their accuracy."""

import functools

import jax
import mpmath
import numpy as np
import pytest
from oracles import FIELDS, assert_accurate, brute_force, high_precision, pick
from scipy import stats

import hdlss_jax as hd
from hdlss_jax.backend.namespace import in_jax, in_numpy
from hdlss_jax.engine.plan import make_plan
from hdlss_jax.gram import wishart
from hdlss_jax.linalg import policy
from hdlss_jax.random import bits
from hdlss_jax.random.chi_square import chi_square

M, S, T = hd.SpikedModel, hd.scores, hd.tails


@functools.cache
def chi_squares(df):
    with in_jax():
        key = bits.key_words(jax.random.key_data(hd.key(0, range(2000))))
        return np.asarray(jax.jit(chi_square)(key, np.float64(df), bits.iota(100, 1), np.uint32(0))).ravel()


@pytest.mark.parametrize("df", [1, 1.5, 2, 3, 7.3, 100, 1e4, 1e9, 1e15, 1e18])
def test_chi_square(df):
    x = chi_squares(df)
    z = (x - df) / (2 * df) ** 0.5
    assert abs(z.mean()) < 5 / len(z) ** 0.5
    assert abs(z.var() - 1) < 5 * ((2 + 12 / df) / len(z)) ** 0.5
    assert (stats.kstest(x, stats.chi2(df).cdf) if df < 1e6 else stats.kstest(z, stats.norm.cdf)).pvalue > 1e-3
    if df <= 100:
        assert stats.kstest(x, stats.chi2(df + 1).cdf).pvalue < 1e-9


def features(fields):
    """Every entry of every field, and products that depend on the joint signs."""
    products = fields["inner_products"]
    count = len(products)
    columns = [np.reshape(fields[name], (count, -1)) for name in FIELDS]
    columns += [(products[:, :-1] * products[:, 1:]).reshape(count, -1), np.prod(products, 2)]
    return np.round(np.hstack([*columns, fields["eigenvalues"].sum(1, keepdims=True)]), 9)


def worst_pvalue(a, b):
    """The smallest two-sample Kolmogorov–Smirnov p-value, corrected for the number of them."""
    a, b = features(a), features(b)
    return stats.ks_2samp(a, b, method="asymp").pvalue.min() * a.shape[1]


def by_brute_force(model, n, d, center=False, directions=None, drop=0):
    rng = np.random.default_rng(d)
    z = rng.standard_normal((3000, n, d))
    if isinstance(model.scores, S.MultivariateT):
        z *= np.sqrt((model.scores.df - 2) / rng.chisquare(model.scores.df, (3000, n, 1)))
    if model.spike_scores == S.Uniform():
        z[:, :, : model.m] = rng.uniform(-(3**0.5), 3**0.5, (3000, n, model.m))
    z[:, :, d - drop :] = 0
    rows = [brute_force(x, model.m, q=directions, center=center) for x in z * np.sqrt(model.eigenvalues(d, d))]
    return {name: np.array([row[name] for row in rows]) for name in FIELDS}


def fields_of(result):
    return {name: getattr(result, name) for name in FIELDS}


@pytest.mark.parametrize(
    ("model", "n", "dims", "options", "route"),
    [
        (M(0.5), 6, (6, 7, 30), {}, "banded"),
        (M((0.5, 0.2)), 6, (4, 12), {"components": 4}, "banded"),
        (M((1, 1, 0.3), spike_scores=S.Uniform()), 6, (7, 12), {"center": True}, "banded"),
        (M((2, 1, 0.5, 0.2)), 6, (12,), {"directions": 5}, "banded"),
        (M((2, 1, 0.5, 0.2, 0.1)), 5, (6, 12), {}, "banded"),
        (M((0.5, 0.2), tail=T.Steps((4, 1), (0.25, 0.75))), 4, (6, 18), {}, "wishart"),
        (M(0.5, scores=S.MultivariateT(6)), 5, (14,), {"center": True, "directions": 2}, "wishart"),
    ],
)
def test_joint_law_matches_brute_force_and_one_row_less_does_not(model, n, dims, options, route):
    shape = {name: value for name, value in options.items() if name != "components"}
    for d in dims:
        result = hd.simulate(model, n=n, d=d, replicates=20_000, seed=d, **options)
        assert (result.method, result.route) == ("exact", route)
        k = result.eigenvalues.shape[1]

        def cut(fields, k=k):
            return {name: x[:, :k] if name in FIELDS[:4] else x for name, x in fields.items()}

        assert worst_pvalue(fields_of(result), cut(by_brute_force(model, n, d, **shape))) > 1e-3
        if d <= 18:
            assert worst_pvalue(fields_of(result), cut(by_brute_force(model, n, d, drop=1, **shape))) < 1e-3


def test_exact_and_binned_agree_with_streaming_and_share_its_spike_scores():
    for tail, method in [(T.Flat(), "exact"), (T.PowerLaw(0.5), "binned")]:
        options = {"model": M(0.05, tail=tail), "n": 6, "d": 1100, "replicates": 10_000}
        fast, streamed = hd.simulate(**options, seed=1, method=method), hd.simulate(**options, seed=2, method="stream")
        assert worst_pvalue(fields_of(fast), fields_of(streamed)) > 1e-3
        same_seed = hd.simulate(**options, seed=1, method="stream")
        np.testing.assert_allclose(fast.limit.angles, same_seed.limit.angles, rtol=1e-6)
        assert np.corrcoef(fast.eigenvalues[:, 0], same_seed.eigenvalues[:, 0])[0, 1] > 0.8


@pytest.mark.parametrize("tail", [T.PowerLaw(0.5), T.PowerLaw(2, False), T.Toeplitz(0.99)], ids=str)
@pytest.mark.parametrize("tolerance", [1e-3, 1e-7])
def test_bins_match_two_moments_and_report_the_error_in_the_third(tail, tolerance):
    model, d = M(tail=tail), 10**6
    plan = make_plan(model, n=20, d=d, method="binned", tolerance=tolerance)
    values, constants = model.eigenvalues(d, d), plan.constants
    held = np.concatenate([constants.dominant_values, *(values[p.start : p.stop] for p in plan.streamed)])
    sums = [np.sum(held**p) + constants.wishart_scales**p @ constants.wishart_dfs for p in (1, 2, 3)]
    exact = [np.sum(values[1:] ** p) for p in (1, 2, 3)]
    np.testing.assert_allclose(sums[:2], exact[:2], rtol=1e-10)
    assert 8 * (exact[2] - sums[2]) / (2 * exact[1]) ** 1.5 == pytest.approx(plan.error_bound, abs=1e-10)
    assert plan.error_bound <= tolerance
    assert np.all(constants.wishart_dfs[constants.wishart_dfs > 0] > 19)


def test_binned_trace_has_the_right_mean_and_variance_at_huge_d():
    model, d = M(0.0, tail=T.PowerLaw(0.5)), 10**15
    result = hd.simulate(model, n=6, d=d, replicates=10_000, seed=0, method="binned")
    z = (6 * result.eigenvalues.sum(1) - 6 * model.tail_sum(d)) / (12 * model.tail_sum(d, 2)) ** 0.5
    assert 0 < result.error_bound <= 1e-5
    assert stats.kstest(z, stats.norm.cdf).pvalue > 1e-3


@pytest.mark.parametrize(
    ("n", "m", "k"), [(10, 1, 10), (40, 1, 40), (10, 3, 10), (40, 3, 40), (40, 3, 5)], ids=lambda x: str(x)
)
def test_accuracy_up_to_d_1e15_on_the_same_draws(n, m, k, monkeypatch):
    from hdlss_jax.random.rows import pick_rows

    def draws(keys, df):
        return pick_rows(S.Gaussian(), keys, n, np.arange(m))[..., 0], wishart.band_factor(keys, n, m, df, n)[..., 0]

    for alpha, d in [((3, 2, 1), 10**15), ((3, 3, 3), 10**8), ((1, 1, 1), 10**12)][: 3 if n == 10 else 2]:
        model = M(1.0, alpha[:m])
        keys = np.asarray(jax.random.key_data(hd.key(5)))[None]
        with in_numpy():
            z, factor = (np.asarray(x, float) for x in draws(keys, np.float64(d - m)))
        corner = np.linalg.qr(z.T, mode="r") * np.sqrt(model.eigenvalues(d))
        # LAPACK's Householder signs are the engine's too.
        w = np.zeros((n, m))
        w[:m] = np.abs(corner) if m == 1 else corner
        with mpmath.workdps(120):
            rows = mpmath.matrix(sum(np.diag(factor[: n - i, i], i) for i in range(m + 1)).tolist())
            reference = high_precision(w, rows.T * rows)
        for way in ("compiled", "qr", "bisection", "svd"):
            monkeypatch.setattr(policy, "numpy_seconds", lambda _, solver, count, way=way: solver.name != way)
            result = hd.simulate(model, n=n, d=d, replicates=1, seed=5, components=k, compile=way == "compiled")
            assert result.solver in ("qr", "bisection") if way == "compiled" else result.solver == way
            assert not result.fallbacks
            assert_accurate(pick(result, 0), {name: value[:k] for name, value in reference.items()}, m)


@pytest.mark.parametrize("model", [M(0.5), M((0.5, 0.2))], ids=["one", "two"])
def test_the_limit_has_the_same_spike_scores_to_the_last_bit(model, compile):
    result = hd.simulate(model, n=6, d=1e18, replicates=500, seed=0, compile=compile)
    np.testing.assert_allclose(result.eigenvalues[:, 0], result.limit.eigenvalues[:, 0], rtol=1e-8)
    np.testing.assert_allclose(result.sine_distance, result.limit.sine_distance, rtol=1e-8)
