import json

import numpy as np
import pytest
from scipy import stats

import hdlss_jax as hd
from hdlss_jax.cli.main import run
from hdlss_jax.inference.trials import Experiment

ONE = hd.SpikedModel(sigma2=1)


def fewest(measure, target):
    return next(n for n in range(1, 10**5) if measure(n) <= target)


def mean_angle(n):
    """Theorem 2 for one spike with σ² = τ²."""
    return np.arctan(stats.chi2(n).ppf((np.arange(2000) + 0.5) / 2000) ** -0.5).mean()


def test_one_spike_matches_theorem_2():
    found = hd.plan(ONE, 0.3, d=1e9)
    assert found.n == fewest(mean_angle, 0.3)
    assert found.angle == pytest.approx(mean_angle(found.n), rel=0.01)
    assert "n = 12 brings PC1 within 17.2°" in str(found)


def test_a_quantile_of_centred_data():
    found = hd.plan(ONE, 0.37, d=1e9, probability=0.9, center=True)
    assert found.n == 1 + fewest(lambda n: np.arctan(stats.chi2(n).ppf(0.1) ** -0.5), 0.37)


def test_heavy_tails_and_close_spikes_match_brute_force():
    model = hd.SpikedModel(sigma2=(3, 1), scores=hd.scores.MultivariateT(6))
    n = hd.plan(model, 0.5, d=60, component=1).n

    def angles(n, df):
        return brute_force(model, n, 60, 4000, lambda rng, s: normal(rng, s) / rng.chisquare(df, (*s[:2], 1)) ** 0.5, 1)

    at = angles(n, 6)
    error = 5 * stats.sem(at)
    assert at.mean() < 0.5 + error
    assert angles(n - 1, 6).mean() > 0.5 - error
    assert angles(n - 1, 1e6).mean() < 0.5 - error  # the Gaussian answer would be too small


def brute_force(model, n, d, count, scores, component=0, center=False):
    """Angles to the component's own direction, from whole data sets with the given scores(rng, shape)."""
    x = scores(np.random.default_rng(1), (count, n, d)) * np.sqrt(model.eigenvalues(d, d))
    x = x - center * x.mean(1, keepdims=True)
    if d <= n:
        return np.arccos(abs(np.linalg.eigh(x.mT @ x)[1][:, component, -1 - component]))
    values, vectors = np.linalg.eigh(x @ x.mT)
    return np.arccos(abs((vectors[..., -1 - component] * x[..., component]).sum(1)) / values[:, -1 - component] ** 0.5)


def normal(rng, shape):
    return rng.standard_normal(shape)


def test_near_the_detection_threshold():
    model, target = hd.SpikedModel(3, alpha=0), np.radians(75)
    found = hd.plan(model, target, d=100)
    at, before = (brute_force(model, n, 100, 2500, normal) for n in (found.n, found.n - 1))
    assert abs(at.mean() - found.angle) < 4 * stats.sem(at) and found.angle <= target
    assert before.mean() > target - 4 * stats.sem(before)
    assert found.simulated_n == found.n and not found.stand_in


def test_a_promised_share_holds_for_scores_with_no_fourth_moment():
    model = hd.SpikedModel(2, scores=hd.scores.MultivariateT(3))
    n = hd.plan(model, 0.4, d=50, probability=0.9).n

    def share(n):
        angles = brute_force(model, n, 50, 3000, lambda rng, s: normal(rng, s) / rng.chisquare(3, (*s[:2], 1)) ** 0.5)
        return np.mean(angles <= 0.4)

    assert share(n) == pytest.approx(0.9, abs=0.025) and share(n // 2) < 0.88


def test_what_cannot_be_confirmed_is_refused(monkeypatch):
    monkeypatch.setattr("hdlss_jax.inference.sample_size._MOST_COST", 1e9)  # the same search, given up sooner
    model = hd.SpikedModel(0.05, scores=hd.scores.MultivariateT(3))
    with pytest.raises(hd.InputError, match=r"cannot answer: .* more than (\d+) samples.* at n=\1 it is 1\.[2-5]"):
        hd.plan(model, 0.35, d=2000, probability=0.9)
    with pytest.raises(hd.InputError, match="cannot answer"):
        hd.plan(model, 0.01, d=2000)


@pytest.mark.parametrize("options", [{}, {"tail": hd.tails.PowerLaw(0.5)}, {"scores": hd.scores.Laplace()}])
def test_an_answer_past_the_engine_s_limit(options):
    found = hd.plan(hd.SpikedModel(**options), 0.01, d=1e9)
    assert found.n == found.simulated_n == pytest.approx(1 / np.tan(0.01) ** 2, rel=0.01)
    assert found.stand_in == bool(options) == ("equivalent flat Gaussian tail" in str(found))


@pytest.mark.parametrize(
    ("model", "n", "d", "component", "scores"),
    [
        (hd.SpikedModel(12, 0), 110, 60, 0, normal),
        (hd.SpikedModel((40, 30), 0), 101, 40, 1, normal),
        (hd.SpikedModel((1.6, 1.3), 0), 2100, 4, 1, normal),
        (hd.SpikedModel((9, 7), 0, 0.01, spike_scores=hd.scores.Uniform()), 150, 3, 0, None),
    ],
)
def test_the_corner_of_the_band_has_the_law_of_the_whole(model, n, d, component, scores):
    scores = scores or (lambda rng, shape: rng.uniform(-(3**0.5), 3**0.5, shape))
    route = Experiment(model, d, component, False, True, 0).route(n)
    expected = brute_force(model, n, d, 1500, scores, component, True)
    assert route.angles.func.__name__ == "_corner_angles"
    assert stats.ks_2samp(route.angles(4000), expected).pvalue > 1e-3
    assert stats.ks_2samp(route.angles(4000) * 1.25, expected).pvalue < 1e-3


@pytest.mark.parametrize("options", [{"tail": hd.tails.Toeplitz(0.9)}, {"scores": hd.scores.Laplace()}])
def test_a_model_that_is_all_spikes(options):
    model = hd.SpikedModel((2, 1), spike_scores=hd.scores.Gaussian(), **options)
    angles = brute_force(model, hd.plan(model, 0.1, d=2).n, 2, 4000, normal)
    assert abs(angles.mean() - 0.1) < 4 * stats.sem(angles)


def test_a_tail_stands_in_only_where_its_shape_does_not_matter():
    def route(sigma2, n=60, **options):
        model = hd.SpikedModel(sigma2, 0, **{"tail": hd.tails.PowerLaw(0.5)} | options)
        return model, Experiment(model, 300, 0, False, False, 0).route(n)

    model, strong = route(150)
    expected = brute_force(model, 60, 300, 1000, normal)
    assert strong.stand_in and abs(strong.angles(4000).mean() - expected.mean()) < 4 * stats.sem(expected)
    assert not route(15)[1].stand_in
    assert not route(150, scores=hd.scores.StudentT(4.5))[1].stand_in
    assert not route(150, scores=hd.scores.MultivariateT(9))[1].stand_in


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (ONE, {"angle": 20}, "radians"),
        (ONE, {"d": None}, "d must be given"),
        (ONE, {"component": 1}, "component"),
        (ONE, {"probability": 90}, "probability"),
        (ONE, {"angle": 1e-5}, "more than 10,000,000"),
        (hd.SpikedModel(sigma2=(1, 1)), {}, "set subspace"),
        (hd.SpikedModel(sigma2=0.5, alpha=0), {}, "not above the tail"),
        (hd.SpikedModel(sigma2=(1, 5), alpha=(1, 0.9)), {"d": 100}, "at d=100 spike 2 exceeds spike 1"),
        ("model", {}, "SpikedModel"),
    ],
)
def test_refusals(model, options, message):
    with pytest.raises(hd.InputError, match=message):
        hd.plan(model, **{"angle": 0.3, "d": 1e6} | options)


def test_the_command(tmp_path, capsys):
    assert run(["plan", "--d", "1e9", "--angle", "17.2deg", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["n"] == 12
    x, path = np.random.default_rng(1).standard_normal((30, 5000)), str(tmp_path / "pilot.npy")
    np.save(path, x)
    assert run(["plan", path, "--angle", "0.3"]) == 2
    assert "no spike" in capsys.readouterr().err
    x[:, 0] *= np.sqrt(5000) / x[:, 0].std(ddof=1)
    np.save(path, x)
    assert run(["plan", path, "--angle", "0.29", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found["center"] and abs(found["n"] - 1 - fewest(mean_angle, 0.29)) <= 1
    for flags, message in [
        (["--angle", "20", "--d", "100"], "20deg"),
        ([path, "--angle", "0.3", "--tau2", "2"], "--tau2"),
        (["--angle", "0.3", "--d", "100", "--log"], "needs a file"),
    ]:
        assert run(["plan", *flags]) == 2
        assert message in capsys.readouterr().err
