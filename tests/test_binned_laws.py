"""Binning with scores that are not Gaussian, against brute force and against its own bound."""

import dataclasses
import warnings

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import hdlss_jax as hd
from hdlss_jax.engine.plan import make_plan
from hdlss_jax.model.cumulants import cumulants

M, S, T = hd.SpikedModel, hd.scores, hd.tails
EXPONENTIAL = S.Custom(lambda u: -jnp.log(u) - 1)
LAWS = {
    S.Rademacher(): stats.rv_discrete(values=([-1, 1], [0.5, 0.5])),
    S.Uniform(): stats.uniform(-(3**0.5), 12**0.5),
    S.Laplace(): stats.laplace(scale=0.5**0.5),
    S.ChiSquare(3): stats.chi2(3, loc=-3 / 6**0.5, scale=6**-0.5),
    S.StudentT(9): stats.t(9, scale=(7 / 9) ** 0.5),
    EXPONENTIAL: stats.expon(-1),
}
ALL = [*LAWS, S.BlockT(9, 4)]


def name(law):
    return type(law).__name__


@pytest.mark.parametrize("law", LAWS, ids=name)
def test_moments(law):
    orders = (2, 3, 4, 6, 8)
    with warnings.catch_warnings(action="ignore"):  # SciPy integrates the higher ones, and frets over rounding
        expected = [LAWS[law].moment(order) for order in orders]
    np.testing.assert_allclose(
        [float(law.moment(order)) for order in orders], expected, 0.02 if law == EXPONENTIAL else 1e-6, 1e-9
    )


def test_the_cumulants_of_a_block():
    sums = (hd.draw(M(scores=S.BlockT(30, 5)), n=100, d=25_000, seed=0, standardized=True) ** 2).reshape(-1, 5).sum(1)
    np.testing.assert_allclose([stats.kstat(sums, k) / 5 for k in (2, 3, 4)], cumulants(S.BlockT(30, 5))[:3], rtol=0.1)
    assert cumulants(S.BlockT(1e6, 10**9)).third == pytest.approx(16e-12 * 1e18, rel=0.01)


def features(result):
    return np.hstack([result.eigenvalues, result.inner_products[:, :, 0], np.diff(result.eigenvalues[:, 1:])])


@pytest.mark.parametrize("alpha", [0.5, 1])
@pytest.mark.parametrize("law", ALL, ids=name)
def test_the_joint_law_is_that_of_streaming_and_a_plain_wisharts_is_not(law, alpha):
    """The tolerance is loose, so that next to nothing is streamed at this small d."""
    model = M(1.0, alpha, tail=T.PowerLaw(0.1), scores=law, spike_scores=S.Gaussian())
    options = {"n": 4, "d": 1024, "replicates": 3000, "compile": False}
    assert make_plan(model, n=4, d=1024, method="binned", tolerance=4).streamed_rows < 20 or law.kurtosis > 7

    def worst_pvalue(model, **more):
        found = features(hd.simulate(model, **options, seed=1, method="binned", **more))
        return stats.ks_2samp(found, streamed, method="asymp").pvalue.min() * found.shape[1]

    streamed = features(hd.simulate(model, **options, seed=2))
    assert worst_pvalue(model, tolerance=4) > 1e-3 > worst_pvalue(dataclasses.replace(model, scores=S.Gaussian()))


def tail_grams(law, d, tail=None, **options):
    model = M(0.0, tail=tail or T.Flat(), scores=law, spike_scores=S.Gaussian())
    result = hd.simulate(
        model, n=2, d=d, seed=0, method="binned", keep=["tail_gram"], components=1, compile=False, **options
    )
    return (result.tail_gram * d - model.tail_sum(d) * np.eye(2)) / model.tail_sum(d, 2) ** 0.5, result


@pytest.mark.parametrize("law", ALL, ids=name)
def test_means_and_variances_are_right_at_the_largest_d(law):
    gram, result = tail_grams(law, 10**18, T.PowerLaw(0.3), replicates=4000)
    assert result.error_bound <= 1e-3
    variance = law.kurtosis - 1 + (law.kurtosis / 3 - 1) * ((law.scale_rows or 1) - 1)
    assert abs(gram.mean(0)).max() < 4 * (max(variance, 1) / 4000) ** 0.5
    np.testing.assert_allclose(gram.var(0), [[variance, 1], [1, variance]], rtol=0.1, atol=1e-9)


def test_the_error_in_skewness_falls_as_the_bound_says():
    """Off the diagonal the true skewness is (E z³)²·Σλ³/(Σλ²)^(3/2), and binning loses the binned rows' share of it."""
    tail, d, count = T.PowerLaw(0.75), 10**9, 40_000
    model = M(0.0, tail=tail)
    plans = [
        make_plan(M(tail=tail, scores=S.ChiSquare(4)), n=2, d=d, method="binned", tolerance=x)
        for x in (1e-2, 1e-4, 1e-6)
    ]
    for plan, tolerance in zip(plans, (1e-2, 1e-4, 1e-6), strict=True):
        binned = model.spectrum(d).within(plan.streamed[-1].stop)
        assert 2 * binned.total(3) / model.tail_sum(d, 2) ** 1.5 <= plan.error_bound <= tolerance
    assert plans[0].streamed_rows < plans[1].streamed_rows < plans[2].streamed_rows < 1e7

    errors, bounds = [], []
    for d in (1000, 16_000, 256_000):  # a flat tail, of which nothing is streamed
        gram, result = tail_grams(S.ChiSquare(1), d + 1, tolerance=100, replicates=count)
        errors.append(8 / d**0.5 - stats.skew(gram[:, 0, 1]))
        bounds.append(result.error_bound)
    noise = 4 * (6 / count) ** 0.5
    assert all(error < bound + noise for error, bound in zip(errors, bounds, strict=True))
    assert errors[1] > bounds[1] / 2 - noise
    assert 3.5 < bounds[1] / bounds[2] < 5


def test_the_diagonal_has_its_skewness():
    gram, _ = tail_grams(S.Laplace(), 601, tolerance=1, replicates=100_000)
    assert stats.skew(gram[:, 0, 0]) == pytest.approx(74 / 5**1.5 / 600**0.5, abs=4 * (6 / 100_000) ** 0.5)


def test_a_short_tail_is_streamed_whole_and_large_steps_go_first():
    model = M(scores=EXPONENTIAL)
    options = {"n": 4, "d": 60, "seed": 0, "replicates": 5}
    np.testing.assert_allclose(
        hd.simulate(model, **options, method="binned").angles, hd.simulate(model, **options).angles
    )
    steps = M(tail=T.Steps((1, 1e6), (1 - 1e-9, 1e-9)), scores=EXPONENTIAL)
    (run,) = make_plan(steps, n=4, d=1e12, method="binned").streamed
    assert (run.stop - run.start, run.stop) == (1000, 10**12)


def test_compiled_code_agrees_with_test_observations_too():
    model = M(tail=T.PowerLaw(0.5), scores=S.Laplace())
    options = {"n": 4, "d": 1e12, "test": 2, "seed": 0, "replicates": 5, "method": "binned", "components": 1}
    first, second = (hd.simulate(model, **options, compile=compile).test_scores for compile in (False, True))
    np.testing.assert_allclose(first, second, rtol=1e-8)
