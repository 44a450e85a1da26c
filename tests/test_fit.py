import json

import numpy as np
import pytest
from matplotlib.figure import Figure
from oracles import brute_force
from scipy import stats

import hdlss_jax as hd
from hdlss_jax.cli.main import run
from hdlss_jax.data.pca import gram_matrix
from hdlss_jax.inference import halves
from hdlss_jax.inference.counting import count_spikes
from hdlss_jax.inference.noise import gaussian_duals
from hdlss_jax.plots.fit import fit_report

D = 600


def sample(rng, sigma2, n=20, df=None, tail=1.0, d=D):
    """Data whose true directions are the axes, and their standardised scores."""
    z = rng.standard_normal((n, d)) * (np.sqrt((df - 2) / rng.chisquare(df, (n, 1))) if df else 1)
    return z * np.sqrt(np.append(np.multiply(sigma2, d), np.broadcast_to(tail, d)[len(sigma2) :])), z


def inside(value, intervals):
    return (intervals[..., 0] <= value) & (value <= intervals[..., 1])


@pytest.fixture
def no_halves(monkeypatch):
    for name in ("observed_agreement", "predicted_agreement"):
        monkeypatch.setattr(halves, name, lambda *_: np.nan)


@pytest.mark.parametrize(("tail", "df"), [(1.0, None), (1 / np.arange(1, D + 1), None), (1.0, 5)])
def test_noise_has_no_spike(tail, df):
    rng = np.random.default_rng(0)
    counts = [count_spikes(gram_matrix(sample(rng, (), 12, df, tail)[0]), D, rng) for _ in range(100)]
    assert counts.count(0) >= 93


@pytest.mark.parametrize(("sigma2", "df"), [((0.3,), None), ((1, 1, 1), 5), ((100, 10, 1), None)])
def test_spikes_are_counted(sigma2, df):
    rng = np.random.default_rng(1)
    counts = [count_spikes(gram_matrix(sample(rng, sigma2, df=df)[0]), D, rng) for _ in range(20)]
    assert counts.count(len(sigma2)) >= 18


@pytest.mark.parametrize(("sigma2", "df"), [((1,), None), ((1,), 5), ((1.5, 1), None), ((25, 5, 1), 5)])
def test_intervals_cover(no_halves, sigma2, df):
    rng, m, count, hits, plain = np.random.default_rng(2), len(sigma2), 200, [], []
    for seed in range(count):
        x, z = sample(rng, sigma2, df=df)
        found, truth = hd.fit(x, m, level=0.8, replicates=200, seed=seed), brute_force(x, m, m, center=True)
        scores = (z - z.mean(0))[:, :m] * np.sign((truth["scores"] * found.scores).sum(0))
        hits.append(
            [
                *inside(np.array(sigma2), found.sigma2_intervals),
                *inside(truth["angles"], found.angle_intervals),
                *inside(truth["subspace_angles"], found.subspace_angle_intervals),
                *inside(scores, found.score_intervals).mean(0),
                inside(1, found.tau2_interval),
            ]
        )
        plain.append(
            [inside(sigma2[0], found.remark1.sigma2_intervals[0]), *inside(scores, found.remark1.score_intervals)[0]]
        )
    # At 80%, intervals that are too wide show as plainly as those too narrow.
    error = 5 * (0.8 * 0.2 / count) ** 0.5
    np.testing.assert_allclose(np.mean(hits, 0), 0.8, atol=error)
    if m == 1 and not df:
        assert np.mean(plain, 0)[0] == pytest.approx(0.8, abs=error)
    if m == 2:  # Remark 1's scores ignore the turn between close spikes, and must fail
        assert np.mean(plain, 0)[1] < 0.8 - error


def test_remark_1_and_published_estimators():
    x, z = sample(np.random.default_rng(3), (2,), 10, d=200_000)
    found = hd.fit(x + 50)
    ell = np.linalg.svd(x - x.mean(0), compute_uv=False)[:9] ** 2 / 200_000
    excess = ell[0] - ell[1:].mean()
    assert found.remark1.tau2 == pytest.approx(ell[1:].mean())
    np.testing.assert_allclose(found.remark1.sigma2_intervals, [excess / stats.chi2(9).ppf([0.975, 0.025])])
    assert found.noise_reduction[0] == pytest.approx(excess / 9 * 200_000)
    assert found.corrected_eigenvalues[0] == pytest.approx(found.noise_reduction[0], rel=0.05)
    assert found.cross_data_matrix[0] == pytest.approx(found.noise_reduction[0], rel=0.5)
    ends = found.scores[:, 0] / 3 * np.sqrt(stats.chi2(9).ppf([[0.025], [0.975]]))
    np.testing.assert_allclose(found.remark1.score_intervals[:, 0], np.sort(ends.T))
    assert abs(np.corrcoef(found.scores[:, 0], z[:, 0])[0, 1]) > 0.9999
    assert found.angles[0] == pytest.approx(brute_force(x, 1, center=True)["angles"][0], abs=0.002)


def test_uneven_heavy_tailed_data_give_their_model_back():
    tail = np.where(np.arange(2000) < 300, 1.0, 0.0)
    found = hd.fit(sample(np.random.default_rng(4), (0.5, 0.1), 80, 6, tail, 2000)[0])
    assert found.spikes == 2
    assert found.effective_dimension == pytest.approx(298, rel=0.15)
    assert found.model.spectrum(2000).effective_dimension() == pytest.approx(found.effective_dimension, abs=1)
    assert 4 < found.df < 10
    assert found.predicted_agreement == pytest.approx(found.observed_agreement, abs=0.1)


def test_the_numpy_sampler_and_the_fitted_model_agree_with_the_engine():
    found = hd.fit(sample(np.random.default_rng(5), (0.3,), 12, tail=np.arange(1, D + 1) ** -0.25 * 4)[0], 1)
    model, count = found.model, 3000
    engine = hd.simulate(model, n=12, d=D, replicates=count, seed=0, center=True, components=1, keep=["dual"])
    assert engine.angles.mean() == pytest.approx(found.angles[0], abs=0.1)
    rng, spikes = np.random.default_rng(0), model.eigenvalues(D) / model.tau2
    centring = np.eye(12) - 1 / 12

    def distance(tail):
        ours = centring @ gaussian_duals(rng, count, 12, spikes, tail) @ centring * model.tau2 / D
        pairs = zip(np.linalg.eigvalsh(ours).T[1:], np.linalg.eigvalsh(engine.dual).T[1:], strict=True)
        return min(stats.ks_2samp(*pair).pvalue for pair in pairs)

    assert distance(model.spectrum(D)) > 1e-4 > distance(hd.tails.PowerLaw(0.6).spectrum(1, D))
    assert found.predicted_agreement == pytest.approx(halves.agreement(engine.dual).mean(), abs=0.04)


def test_agreement_is_that_of_two_separate_analyses():
    x = sample(np.random.default_rng(6), (0.2,), 9)[0] + 3
    first, second = (np.linalg.svd(part - part.mean(0), full_matrices=False)[2][0] for part in (x[:4], x[4:]))
    assert halves.agreement((x @ x.T)[None])[0] == pytest.approx(abs(first @ second))


def test_units_rotation_and_a_given_count_change_nothing():
    rng = np.random.default_rng(7)
    x = sample(rng, (9, 1), d=200)[0]
    found, turned = hd.fit(x), hd.fit(1e-20 * (x @ np.linalg.qr(rng.standard_normal((200, 200)))[0] + 7))
    np.testing.assert_allclose(turned.angles, found.angles, atol=0.02)
    np.testing.assert_allclose(turned.sigma2, 1e-40 * found.sigma2, rtol=0.05)
    np.testing.assert_array_equal(hd.fit(x, 2).angle_intervals, found.angle_intervals)


@pytest.mark.parametrize(
    ("x", "spikes", "expected", "words"),
    [
        (sample(np.random.default_rng(0), ())[0], None, 0, "No component stands out"),
        (sample(np.random.default_rng(0), ())[0], 3, 3, "mostly noise"),
        (sample(np.random.default_rng(0), (4, 1), tail=0)[0], None, 2, "no noise"),
        (sample(np.random.default_rng(0), (9,), 3)[0], 1, 1, "as asked"),
        (sample(np.random.default_rng(0), (9,), 5)[0], None, 1, "PC1"),
        (sample(np.random.default_rng(0), (1,), 20, d=20)[0], 1, 1, "PC1"),
        (sample(np.random.default_rng(0), (1e8,))[0], None, 1, "reliable"),
        (sample(np.random.default_rng(0), (1,))[0] * np.c_[[1, 30] + [1] * 18], None, 1, "Sample 2 is an outlier"),
        (np.eye(10), None, 0, "No component"),
    ],
)
def test_edges_give_a_sound_report(x, spikes, expected, words):
    found = hd.fit(x, spikes, replicates=200)
    assert found.spikes == expected and words in " ".join(str(found).split()) and "nan" not in str(found)
    assert np.isfinite(found.score_intervals).all() and found.score_intervals.shape == (len(x), expected, 2)
    assert found.model.tail_sum(found.d) <= found.eigenvalues.sum() * 1.3
    assert len(fit_report(found, Figure()).axes) == (3 if expected else 1)


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((30, 8), {}, "d ≥ n"),
        ((4, 50), {}, "needs 5"),
        ((6, 50), {"spikes": 5}, "allows 4"),
        ((30, 50), {"spikes": 21}, "limit of 20"),
        ((6, 50), {"level": 95}, "level"),
        ((6, 50), {}, "no variation"),
    ],
)
def test_refusals(shape, options, message):
    with pytest.raises(hd.InputError, match=message):
        hd.fit(np.full(shape, 0.1), **options)


def test_the_command(tmp_path, capsys):
    x, path = sample(np.random.default_rng(8), (2,), 10)[0], tmp_path / "cost $_{1$.csv"
    np.savetxt(path, np.column_stack([np.arange(D), np.exp(x.T / 10)]), delimiter=";")
    assert run(["fit", str(path), "--log", "--figure", str(tmp_path / "fit.png")]) == 0
    report = " ".join(capsys.readouterr().out.split())
    assert "Read 10 samples" in report and "labels: 'column 1'" in report and "1 component stands out" in report
    assert (tmp_path / "fit.png").read_bytes().startswith(b"\x89PNG")
    assert run(["fit", str(path), "--log", "--json", "--labels", "1"]) == 0
    np.testing.assert_allclose(json.loads(capsys.readouterr().out)["angles"], hd.fit(x).angles, rtol=1e-3)
    (tmp_path / "folder.png").mkdir()
    for flags, message in [
        (["--log", "--labels", "none"], "positive"),
        (["--figure", "a.pgf"], ".png"),
        (["--figure", str(tmp_path / "folder.png")], "must be a file"),
    ]:
        assert run(["fit", str(path), *flags]) == 2
        assert message in capsys.readouterr().err
