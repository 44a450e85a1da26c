"""The limit as n grows with d, against its textbook forms and against the engine."""

import json

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import integrate, optimize, special, stats

import hdlss_jax as hd
from hdlss_jax.cli.main import run
from hdlss_jax.limits.tracy_widom import tracy_widom
from hdlss_jax.model.noise_map import NoiseMap

M, S, T = hd.SpikedModel, hd.scores, hd.tails
proportional = hd.limits.proportional


def simulate(model, **options):
    return hd.simulate(model, seed=0, compile=False, **options)


@pytest.mark.parametrize("gamma", [0.25, 1, 4, 1e12])
def test_a_flat_tail_has_pauls_formulas_and_marchenko_and_pasturs_density(gamma):
    root, n = gamma**0.5, 1000
    spike = 3 * (1 + root)
    limit = proportional(M((2 * spike, 1 + root / 2), 0, tau2=2), n, round(gamma * n) + 2)
    assert (limit.threshold, limit.edge) == pytest.approx((2 * (1 + root), 2 * (1 + root) ** 2), rel=1e-12)
    assert limit.eigenvalues == pytest.approx([2 * spike * (1 + gamma / (spike - 1)), limit.edge], rel=1e-12)
    cosine2 = (1 - gamma / (spike - 1) ** 2) / (1 + gamma / (spike - 1))
    assert limit.angles == pytest.approx([np.arccos(cosine2**0.5), np.pi / 2], rel=1e-12)
    assert limit.score_correlations**2 == pytest.approx([1 - gamma / (spike - 1) ** 2, 0])
    assert limit.shrinkage[0] == pytest.approx((spike - 1) / (spike + gamma - 1))

    low, high = 2 * (1 - root) ** 2, limit.edge
    x = low + (high - low) * np.array([0.05, 0.3, 0.6, 0.95])

    def density(x):
        return np.sqrt((high - x) * (x - low)) / (4 * np.pi * min(gamma, 1) * x)

    assert limit.bulk.support() == pytest.approx((low, high), rel=1e-12, abs=1e-12)
    np.testing.assert_allclose(limit.bulk.pdf(x), density(x), rtol=1e-4)
    np.testing.assert_allclose(limit.bulk.sf(x), [integrate.quad(density, at, high)[0] for at in x], atol=1e-5)


@pytest.mark.parametrize("tail", [T.PowerLaw(0.5), T.Toeplitz(0.8), T.Steps((5, 1, 0), (0.1, 0.6, 0.3))])
def test_a_long_tail_gives_what_a_sum_over_every_row_does(tail):
    n, d, model = 300, 50_000, M(400, 0, tail=tail)
    t = model.eigenvalues(d, d)[1:]
    threshold = optimize.brentq(lambda x: np.sum((t / (x - t)) ** 2) - n, t.max() * 1.001, 1e4, xtol=1e-12)
    limit = proportional(model, n, d)
    expected = threshold, *(x * (1 + np.sum(t / (x - t)) / n) for x in (threshold, 400))
    assert (limit.threshold, limit.edge, limit.eigenvalues[0]) == pytest.approx(expected, rel=1e-8)
    assert (limit.bulk.mean(), limit.bulk.var()) == pytest.approx((t.sum() / n, t @ t / n), rel=1e-4)
    assert NoiseMap.of(model, d).samples_for(400, limit.angles[0]) == pytest.approx(n)


@pytest.mark.parametrize(("tail", "center"), [(T.Flat(), True), (T.Steps((8, 1), (0.2, 0.8)), False)])
def test_the_engine_follows_it_on_both_sides_of_the_threshold(tail, center):
    n, d = 120, 360
    threshold = proportional(M((), tail=tail), n, d).threshold
    model = M((2.5 * threshold, 0.5 * threshold), 0, tail=tail)
    limit = proportional(model, n, d, center)
    result = simulate(model, n=n, d=d, center=center, test=20, replicates=60, keep=["scores", "spike_scores"])
    correlations = [
        abs(np.corrcoef(a[:, 0], b[:, 0])[0, 1]) for a, b in zip(result.scores, result.spike_scores, strict=True)
    ]
    shrinkage = np.sqrt(np.mean(result.test_scores**2, (0, 1)) / result.eigenvalues.mean(0))
    np.testing.assert_allclose(result.eigenvalues.mean(0)[:2], limit.eigenvalues, rtol=0.05)
    np.testing.assert_allclose(shrinkage[:2], limit.shrinkage, rtol=0.1)
    assert result.angles.mean(0)[0] == pytest.approx(limit.angles[0], abs=0.02)
    assert np.mean(correlations) == pytest.approx(limit.score_correlations[0], abs=0.01)
    assert limit.angles[1] == np.pi / 2 < result.angles.mean(0)[1] + 0.1 < result.limit.angles.mean(0)[1] + 1
    assert stats.kstest(result.eigenvalues[:, 1:].ravel(), limit.bulk.cdf).statistic < 0.01


@pytest.mark.parametrize(
    "model",
    [M((), 0), M(1.5, 0), M(8, 0), M(30, 0, spike_scores=S.Uniform()), M((), tail=T.Steps((4, 1), (0.5, 0.5)))],
)
def test_the_top_eigenvalue_has_its_law(model):
    values = simulate(model, n=30, d=150, center=True, replicates=2000, components=1).eigenvalues[:, 0]
    law = proportional(model, 30, 150, center=True).top_eigenvalue
    assert stats.kstest(values, law.cdf).statistic < 0.06 < stats.kstest(values + law.std() / 2, law.cdf).statistic


def test_tracy_and_widoms_law_solves_painleves_equation():
    def slopes(s, y):  # Hastings and McLeod's solution q, with the integrals of q, q² and (x − s)q²
        return [y[1], s * y[0] + 2 * y[0] ** 3, -y[0], -(y[0] ** 2), -y[3]]

    points = [2.0, 0.5, -1.2, -3.0]
    start = [*special.airy(12.0)[:2], 0, 0, 0]
    y = integrate.solve_ivp(slopes, (12, -3), start, "DOP853", points, rtol=1e-11, atol=1e-25).y
    np.testing.assert_allclose(tracy_widom().cdf(points), np.exp(-(y[2] + y[4]) / 2), atol=1e-6)


def test_it_joins_remark_two_as_d_over_n_grows():
    """With σ²d for the spike, Remark 2 has λ̂/d → σ² + τ²/n and cos²θ → 1/(1 + τ²/(nσ²)) for a large n."""
    model, n = M(0.004, tau2=2), 500
    remark = 0.004 + 2 / n, np.arccos((1 + 2 / (n * 0.004)) ** -0.5)
    limits = [proportional(model, n, d) for d in (1e4, 1e6, 1e8)]
    errors = np.abs([(limit.eigenvalues[0] / limit.d, limit.angles[0]) for limit in limits] / np.array(remark) - 1)
    assert (errors[1:] < errors[:-1] / 50).all() and errors[-1].max() < 1e-5
    assert limits[-1].angles[0] == pytest.approx(hd.limits.angle(model, n).mean(), rel=2e-3)
    quantiles = [0.01, 0.5, 0.99]
    top = limits[-1].top_eigenvalue.ppf(quantiles) / 1e8
    np.testing.assert_allclose(top, hd.limits.eigenvalue(model, n).ppf(quantiles), rtol=1e-5)


def test_ties_no_tail_and_huge_spikes():
    tied = proportional(M((9, 9, 1, 1), 0), 100, 400)
    assert np.isnan(tied.angles).tolist() == [True, True, False, False] and (tied.subspace_angles > 0).all()
    bare = proportional(M(3, 0, tau2=0), 10, 50)
    assert (bare.threshold, bare.edge, bare.eigenvalues[0], bare.angles[0]) == (0, 0, 3, 0)
    assert proportional(M(1, 3), 100, 1e15).angles[0] == pytest.approx(1e-16)


@pytest.mark.parametrize(
    ("words", "call"),
    [
        ("unequal noise", lambda: proportional(M(scores=S.MultivariateT(9)), 100, 400)),
        ("unequal noise", lambda: proportional(M(scores=S.BlockT(5, 100)), 100, 400)),
        ("fourth moment", lambda: proportional(M(scores=S.StudentT(3)), 100, 400)),
        ("SpikedModel", lambda: proportional(hd.Classes(M(), [1, -1]), 100, 400)),
        ("n must be at least 3", lambda: proportional(M(), 2, 400, center=True)),
        ("near the threshold", lambda: proportional(M(2.9, 0), 100, 400).top_eigenvalue),
        ("near the threshold", lambda: proportional(M(3.2, 0), 100, 400).top_eigenvalue),
        ("two spikes are close", lambda: proportional(M((20, 19), 0), 100, 400).top_eigenvalue),
        ("act as spikes", lambda: proportional(M((), tail=T.PowerLaw(1)), 100, 400).top_eigenvalue),
        ("no tail", lambda: proportional(M(tau2=0), 100, 400).bulk),
        ("unequal noise", lambda: simulate(M(scores=S.MultivariateT(9)), n=4, d=9).summary(proportional=True)),
    ],
)
def test_what_the_theory_does_not_cover_is_refused(words, call):
    with pytest.raises(hd.InputError, match=words):
        call()


def test_a_summary_says_when_n_is_too_large(capsys):
    small, large = (simulate(M(8, 0), n=n, d=d, replicates=50, components=2) for n, d in [(60, 60), (60, 300)])
    for result in (small, large):
        means = result.summary().xs("mean", level="measure")
        assert abs(means.proportional / means.value - 1).max() < 0.1 < abs(means.limit / means.value - 1).max()
        assert result.note in repr(result) and hd.summarize(result).attrs["note"] == result.note
    assert "angles[0]" in large.note and "noise eigenvalues" in small.note
    usual = simulate(M(), n=10, d=1e4, replicates=50)
    assert not usual.note and "proportional" not in usual.summary()
    assert usual.summary(proportional=True).proportional["angles[0]", "mean"] == pytest.approx(0.306, abs=1e-3)

    command = ["simulate", "--n", "60", "--d", "300", "--sigma2", "8", "--alpha", "0", "--replicates", "9"]
    assert run(command) == 0 and large.note in capsys.readouterr().out
    assert run(["simulate", "--n", "10", "--d", "1e4", "--proportional", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["summary"][0]["proportional"] == pytest.approx(11_000, rel=1e-4)


def test_a_study_says_so_too(capsys):
    ds = hd.study(M(0.03), n=[4, 60], d=[300, 1e6], replicates=9, components=1, seed=0)
    assert hd.summarize(ds).attrs["note"].startswith("At d=300, n=60 is too large")
    assert not hd.summarize(ds.sel(d=1e6)).attrs["note"]
    assert run(["study", "--n", "60", "--d", "300,1000", "--replicates", "9"]) == 0
    assert "n=60 is too large" in capsys.readouterr().out


def test_a_histogram_shows_it_and_warns_of_the_other():
    result = simulate(M(8, 0), n=60, d=300, replicates=200, components=1)
    ax = hd.plots.histogram(result, "eigenvalues", law="proportional", ax=Figure().subplots())
    x, density = ax.lines[0].get_data()
    assert np.trapezoid(x * density, x) == pytest.approx(result.eigenvalues.mean(), rel=0.03)
    ax = hd.plots.histogram(result, "angles", ax=Figure().subplots())
    assert "too large" in ax.get_legend().get_texts()[-1].get_text()
    with pytest.raises(hd.InputError, match="first eigenvalue"):
        hd.plots.histogram(result, "angles", law="proportional")
