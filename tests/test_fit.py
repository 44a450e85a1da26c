import json

import numpy as np
import pytest
from matplotlib.figure import Figure
from oracles import brute_force
from scipy import stats

import hdlss_jax as hd
from hdlss_jax.cli.main import run
from hdlss_jax.inference import halves
from hdlss_jax.inference.counting import count_spikes
from hdlss_jax.inference.noise import split
from hdlss_jax.inference.resampling import Bootstrap
from hdlss_jax.plots.fit import fit_report

D = 600
RANKS = np.arange(1.0, 1001)
AR1 = 0.19 / (1.81 - 1.8 * np.cos(np.pi * RANKS / 1001))


def sample(rng, sigma2, n=20, df=None, tail=1.0, d=D):
    """Data whose true directions are the axes, and their standardised scores."""
    z = rng.standard_normal((n, d)) * (np.sqrt((df - 2) / rng.chisquare(df, (n, 1))) if df else 1)
    return z * np.sqrt(np.append(np.multiply(sigma2, d), np.broadcast_to(tail, d)[len(sigma2) :])), z


def gram(x):
    return (x - x.mean(0)) @ (x - x.mean(0)).T


def inside(value, intervals):
    return (intervals[..., 0] <= value) & (value <= intervals[..., 1])


def assert_consistent(fit):
    """Each estimate lies in its interval, and the model holds no more than the sample does."""
    assert inside(fit.sigma2, fit.sigma2_intervals).all() and inside(fit.tau2, fit.tau2_interval)
    assert inside(fit.angles, fit.angle_intervals).all() and inside(fit.scores, fit.score_intervals).all()
    assert inside(fit.subspace_angles, fit.subspace_angle_intervals).all()
    assert inside(fit.effective_dimension, fit.effective_dimension_interval)
    assert np.all(fit.corrected_eigenvalues <= fit.eigenvalues[: fit.spikes] * (1 + 1e-9))
    assert fit.corrected_eigenvalues.sum() + fit.model.tail_sum(fit.d) <= fit.eigenvalues.sum() * (1 + 1e-9)


@pytest.fixture
def no_halves(monkeypatch):
    for name in ("observed_agreement", "predicted_agreement"):
        monkeypatch.setattr(halves, name, lambda *_: np.nan)


@pytest.mark.parametrize(("tail", "df"), [(1.0, None), (1 / RANKS, None), (AR1, None), (1.0, 5)])
def test_noise_has_no_spike(tail, df):
    rng = np.random.default_rng(0)
    counts = [count_spikes(rng, gram(sample(rng, (), 12, df, tail, 1000)[0]), 1000) for _ in range(60)]
    assert counts.count(0) >= 56


@pytest.mark.parametrize(("sigma2", "df"), [((0.3,), None), ((1, 1, 1), 5), ((100, 10, 1), None)])
def test_spikes_are_counted(sigma2, df):
    rng = np.random.default_rng(1)
    counts = [count_spikes(rng, gram(sample(rng, sigma2, df=df)[0]), D) for _ in range(15)]
    assert counts.count(len(sigma2)) >= 14


def test_one_spike_is_found_over_correlated_noise():
    rng = np.random.default_rng(1)
    assert count_spikes(rng, gram(sample(rng, (0.1,), 200, tail=AR1, d=1000)[0]), 1000) == 1


def test_a_spike_asked_of_noise_may_be_noise():
    fit = hd.fit(sample(np.random.default_rng(1), (), tail=AR1, d=1000)[0], 1, replicates=200)
    assert inside(AR1[0] / 1000, fit.sigma2_intervals[0]) and fit.angle_intervals[0, 1] == np.pi / 2


def test_intervals_keep_their_level_under_the_model(no_halves):
    rng, count, hits, plain = np.random.default_rng(2), 130, [], {}
    for sigma2, df in [((1,), None), ((1,), 5), ((1.5, 1), None), ((25, 5), 5)]:
        m = len(sigma2)
        for seed in range(count):
            x, z = sample(rng, sigma2, 14, df, d=300)
            fit, truth = hd.fit(x, m, level=0.8, replicates=100, seed=seed), brute_force(x, m, m, center=True)
            scores = (z - z.mean(0))[:, :m] * np.sign((truth["scores"] * fit.scores).sum(0))
            pairs = [
                (np.array(sigma2), fit.sigma2_intervals),
                (truth["angles"], fit.angle_intervals),
                (truth["subspace_angles"], fit.subspace_angle_intervals),
                (scores, fit.score_intervals),
                (1, fit.tau2_interval),
            ]
            hits.append([inside(*pair).mean() for pair in pairs])
            plain.setdefault(sigma2, []).append(inside(scores, fit.remark1.score_intervals).mean())
    # Over all 520 data sets the standard error is under 0.018. The wider of two answers may cover a little more.
    coverage = np.mean(hits, 0)
    assert np.all((coverage > 0.76) & (coverage < 0.89)), coverage
    assert np.mean(plain[1.5, 1]) < 0.5  # Remark 1's scores ignore the turn between close spikes, and must fail


def spectra(rng, n):
    """Mixtures of peaks with skewed amounts, and noise whose size differs widely and says nothing of the amounts."""
    peaks = np.exp(-(((np.arange(120) - np.linspace(10, 110, 12)[:, None]) / 7) ** 2))
    noise = 0.01 * rng.lognormal(0, 0.8, (n, 1)) * rng.standard_normal((n, 120))
    return rng.gamma(3, 0.6 ** np.arange(12), (n, 12)) @ peaks + noise


@pytest.mark.parametrize("kind", ["spectra", "smooth"])
def test_intervals_cover_where_the_model_is_wrong(no_halves, kind):
    rng = np.random.default_rng(3)
    population = spectra(rng, 2000) if kind == "spectra" else sample(rng, (), 2000, tail=RANKS[:120] ** -2, d=120)[0]
    values, vectors = np.linalg.eigh(np.cov(population.T))
    rows = []
    for seed in range(50):
        x = rng.choice(population, 18, replace=False)
        fit = hd.fit(x, replicates=100, seed=seed)
        assert fit.spikes and fit.transformation.name == "none" and fit.sample_scales.min() > 0.05
        assert_consistent(fit)
        angle = np.arccos(abs(np.linalg.svd(x - x.mean(0), full_matrices=False)[2][0] @ vectors[:, -1]))
        hits = inside(angle, fit.angle_intervals[0]), inside(values[-1] / 120, fit.sigma2_intervals[0])
        rows.append([*hits, angle, fit.angles[0]])
    angles, eigenvalues, true, expected = np.mean(rows, 0)
    assert min(angles, eigenvalues) >= 0.88 and 0.7 < expected / true < 1.6


@pytest.mark.parametrize("n", [9, 40])
def test_without_noise_the_bootstrap_is_weighted_pca(n):
    rng = np.random.default_rng(4)
    x = rng.standard_normal((n, 3)) * [3, 2, 1]
    x -= x.mean(0)
    drawn = Bootstrap(gram(x), split(gram(x), 3), 2, 50).draw(rng, 2000)
    directions = np.linalg.pinv(x) @ drawn.scores
    np.testing.assert_allclose(directions.mT @ directions, np.broadcast_to(np.eye(2), (2000, 2, 2)), atol=1e-6)
    weights = rng.exponential(size=(2000, n)) * (rng.random((2000, n)) > 0.07)
    plain = np.linalg.eigh([np.cov(x.T, aweights=row, ddof=0) for row in weights])[1]
    assert stats.ks_2samp(abs(directions[:, 0, 0]), abs(plain[:, 0, -1])).pvalue > 1e-3


@pytest.mark.parametrize("n", [12, 24])
def test_a_component_made_by_one_sample_is_not_trusted(n):
    x = spectra(np.random.default_rng(5), n)
    x[3, 60] += 500
    fit = hd.fit(x, transform="none", replicates=500)
    assert fit.verdicts[0] in ("mixed", "noisy")
    assert_consistent(fit)


def test_remark_1_and_published_estimators():
    x, z = sample(np.random.default_rng(3), (2,), 10, d=200_000)
    fit = hd.fit(x + 50)
    ell = np.linalg.svd(x - x.mean(0), compute_uv=False)[:9] ** 2 / 200_000
    excess = ell[0] - ell[1:].mean()
    assert fit.remark1.tau2 == pytest.approx(ell[1:].mean())
    np.testing.assert_allclose(fit.remark1.sigma2_intervals, [excess / stats.chi2(9).ppf([0.975, 0.025])])
    assert fit.noise_reduction[0] == pytest.approx(excess / 9 * 200_000)
    assert fit.corrected_eigenvalues[0] == pytest.approx(fit.noise_reduction[0], rel=0.05)
    assert fit.cross_data_matrix[0] == pytest.approx(fit.noise_reduction[0], rel=0.5)
    assert f"{fit.noise_reduction[0]:.4g}" in str(fit) and f"{fit.cross_data_matrix[0]:.4g}" in str(fit)
    ends = fit.scores[:, 0] / 3 * np.sqrt(stats.chi2(9).ppf([[0.025], [0.975]]))
    np.testing.assert_allclose(fit.remark1.score_intervals[:, 0], np.sort(ends.T))
    assert abs(np.corrcoef(fit.scores[:, 0], z[:, 0])[0, 1]) > 0.9999
    assert fit.angles[0] == pytest.approx(brute_force(x, 1, center=True)["angles"][0], abs=0.002)


def test_new_samples_get_scores_of_the_true_size():
    x, _ = sample(np.random.default_rng(9), (0.03,), 240, d=5000)
    fit, true = hd.fit(x[:40] + 3, 1, replicates=200), x[40:, 0] - x[:40, 0].mean()
    scores = fit.transform(x[40:] + 3)
    plain = (x[40:] - x[:40].mean(0)) @ np.linalg.svd(x[:40] - x[:40].mean(0), full_matrices=False)[2][0]
    assert plain.std() / true.std() < 0.8 and scores.std() / true.std() == pytest.approx(1, abs=0.05)
    assert np.corrcoef(fit.transform(x[:40] + 3)[:, 0], fit.scores[:, 0])[0, 1] == pytest.approx(1)
    np.testing.assert_allclose(fit.transform(x[40] + 3, standardize=True), scores[0] / fit.corrected_eigenvalues**0.5)
    for bad, message in [(x[:, :7], "7 variables"), (x[:2] * np.nan, "missing")]:
        with pytest.raises(hd.InputError, match=message):
            fit.transform(bad)


def test_uneven_heavy_tailed_data_give_their_model_back():
    tail = np.where(np.arange(2000) < 300, 1.0, 0.0)
    fit = hd.fit(sample(np.random.default_rng(4), (0.5, 0.1), 80, 6, tail, 2000)[0], replicates=200)
    assert fit.spikes == 2
    assert fit.effective_dimension == pytest.approx(298, rel=0.15)
    assert fit.model.spectrum(2000).effective_dimension() == pytest.approx(fit.effective_dimension, abs=1)
    assert 4 < fit.df < 10
    assert fit.predicted_agreement == pytest.approx(fit.observed_agreement, abs=0.1)


def test_sizes_that_follow_no_t_law_leave_no_bias(no_halves):
    rng, count, estimates = np.random.default_rng(2), 60, []
    for seed in range(count):
        fit = hd.fit(sample(rng, (1,), 16)[0] * rng.lognormal(-0.25, 0.5, (16, 1)), 1, replicates=100, seed=seed)
        estimates.append([fit.sigma2[0], fit.tau2])
    assert np.all(abs(np.mean(estimates, 0) - 1) < 3 * np.std(estimates, 0) / count**0.5)


def test_agreement_is_that_of_two_separate_analyses():
    x = sample(np.random.default_rng(6), (0.2,), 9)[0] + 3
    first, second = (np.linalg.svd(part - part.mean(0), full_matrices=False)[2][0] for part in (x[:4], x[4:]))
    assert halves.agreement((x @ x.T)[None])[0] == pytest.approx(abs(first @ second))


def test_units_rotation_and_a_given_count_change_nothing():
    rng = np.random.default_rng(7)
    x = sample(rng, (9, 1), d=200)[0]
    fit, turned = hd.fit(x), hd.fit(1e-20 * (x @ np.linalg.qr(rng.standard_normal((200, 200)))[0] + 7))
    np.testing.assert_allclose(turned.angles, fit.angles, atol=0.02)
    np.testing.assert_allclose(turned.sigma2, 1e-40 * fit.sigma2, rtol=0.05)
    np.testing.assert_array_equal(hd.fit(x, 2).angle_intervals, fit.angle_intervals)


@pytest.mark.parametrize(
    ("x", "spikes", "expected", "words"),
    [
        (sample(np.random.default_rng(0), ())[0], None, 0, "No component stands out"),
        (sample(np.random.default_rng(0), ())[0], 3, 3, "mostly noise"),
        (sample(np.random.default_rng(0), (4, 1), tail=0)[0], None, 2, "no noise"),
        (sample(np.random.default_rng(0), (9,), 3)[0], 1, 1, "as asked"),
        (sample(np.random.default_rng(0), (9,), 5)[0], None, 1, "PC1"),
        (sample(np.random.default_rng(0), (9,), 10)[0], 8, 8, "PC8"),
        (sample(np.random.default_rng(0), (1,), 20, d=20)[0], 1, 1, "PC1"),
        (sample(np.random.default_rng(0), (1e8,))[0], None, 1, "reliable"),
        (sample(np.random.default_rng(0), (1,))[0] * np.c_[[1, 30] + [1] * 18], None, 1, "Sample 2 is an outlier"),
        (np.eye(10), None, 0, "No component"),
        (np.eye(10), 1, 1, "mostly noise"),
    ],
)
def test_edges_give_a_sound_report(x, spikes, expected, words):
    fit = hd.fit(x, spikes, replicates=200)
    assert fit.spikes == expected and words in " ".join(str(fit).split()) and "nan" not in str(fit)
    assert np.isfinite(fit.score_intervals).all() and fit.score_intervals.shape == (len(x), expected, 2)
    assert fit.transform(x).shape == (len(x), expected)
    assert_consistent(fit)
    assert len(fit_report(fit, Figure()).axes) == (3 if expected else 1)


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((30, 8), {}, "d ≥ n"),
        ((4, 50), {}, "needs 5"),
        ((6, 50), {"spikes": 5}, "allows 4"),
        ((30, 50), {"spikes": 21}, "limit of 20"),
        ((6, 50), {"level": 95}, "level"),
        ((6, 50), {"transform": "sqrt"}, "one of none, log, log-cpm, scale"),
        ((6, 50), {}, "no variation"),
        ((6, 50), {"transform": "scale"}, "no variation"),
    ],
)
def test_refusals(shape, options, message):
    with pytest.raises(hd.InputError, match=message):
        hd.fit(np.full(shape, 0.1), **options)


def test_the_command(tmp_path, capsys):
    x, path = sample(np.random.default_rng(8), (2,), 10)[0], tmp_path / "cost $_{1$.npy"
    np.save(path, np.exp(x / 10))
    assert run(["fit", str(path), "--log", "--figure", str(tmp_path / "fit.png")]) == 0
    report = " ".join(capsys.readouterr().out.split())
    assert "10 samples" in report and "natural logarithms" in report and "1 component stands out" in report
    assert (tmp_path / "fit.png").read_bytes().startswith(b"\x89PNG")
    assert run(["fit", str(path), "--log", "--json"]) == 0
    np.testing.assert_allclose(json.loads(capsys.readouterr().out)["angles"], hd.fit(x).angles, rtol=1e-2)
    (tmp_path / "folder.png").mkdir()
    for figure, message in [("a.pgf", ".png"), (str(tmp_path / "folder.png"), "must be a file")]:
        assert run(["fit", str(path), "--figure", figure]) == 2
        assert message in capsys.readouterr().err
