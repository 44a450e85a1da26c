import json

import numpy as np
import pytest
from scipy import stats

import hdlss_jax as hd
from hdlss_jax.cli.main import run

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
    model, rng = hd.SpikedModel(sigma2=(3, 1), scores=hd.scores.MultivariateT(6)), np.random.default_rng(0)
    n = hd.plan(model, 0.5, d=60, component=1).n

    def angles(n, df):
        x = rng.standard_normal((4000, n, 60)) * np.sqrt(model.eigenvalues(60, 60))
        x /= np.sqrt(rng.chisquare(df, (4000, n, 1)))
        values, vectors = np.linalg.eigh(x @ x.mT)
        return np.arccos(abs((vectors[:, :, -2] * x[:, :, 1]).sum(1)) / np.sqrt(values[:, -2]))

    error = 5 * angles(n, 6).std() / 4000**0.5
    assert angles(n, 6).mean() < 0.5 + error
    assert angles(n - 1, 6).mean() > 0.5 - error
    assert angles(n - 1, 1e6).mean() < 0.5 - error  # the Gaussian answer would be too small


def test_an_answer_past_the_engine_s_limit(monkeypatch):
    monkeypatch.setattr("hdlss_jax.inference.sample_size.MAX_N", 12)
    found = hd.plan(ONE, 0.01, d=1e9)
    assert found.n == pytest.approx(1 / np.tan(0.01) ** 2, rel=0.03)
    assert found.simulated_n == 12 and "carried on by Theorem 2" in str(found)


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
