"""The limit as a control variate: its means, its intervals, and its files."""

import shutil
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import integrate, stats

import hdlss_jax as hd
from hdlss_jax.cli.main import run
from hdlss_jax.engine.evaluation import check_statistics
from hdlss_jax.engine.jobs import Job
from hdlss_jax.engine.plan import make_plan
from hdlss_jax.montecarlo import errors
from hdlss_jax.montecarlo.control import controlled_mean
from hdlss_jax.studies.control import ControlledDriver, Controls

M, S = hd.SpikedModel, hd.scores
LAPLACE = M(spike_scores=S.Laplace())


def study(model, **options):
    return hd.study(model, **{"n": 6, "d": 1e4, "seed": 0, "control": True, "compile": False} | options)


def test_a_mean_by_formula_is_the_integral():
    row = hd.summarize(study(M(4), d=1e12, center=True, replicates=200), "angles").iloc[0]
    exact = integrate.quad(lambda x: np.arctan((4 * x) ** -0.5) * stats.chi2.pdf(x, 5), 0, np.inf, epsabs=1e-12)[0]
    assert row.controlled_se < 1e-5 * row.mean_se and abs(row.controlled - exact) < 4 * row.controlled_se
    assert row.controlled_limit == pytest.approx(exact, rel=1e-9)


@pytest.mark.parametrize("model", [M(2), LAPLACE, M(scores=S.MultivariateT(10)), M((3, 2, 1), 0.9)], ids=repr)
def test_with_one_observation_or_a_trace_the_mean_is_known(model):
    """The eigenvalues add up to the trace, whose mean is that of the population."""
    n = 1 if model.m == 1 else 3
    ds = study(model, n=n, replicates=400, keep=["dual"])
    table, trace = hd.summarize(ds, "dual").set_index("field"), model.eigenvalues(1e4).sum() + model.tail_sum(1e4)
    row = table.loc["dual[0,0]"]
    assert row.controlled_se < 0.3 * row.mean_se and abs(row.controlled - trace / 1e4) < 4 * row.controlled_se
    if n == 1:
        row = hd.summarize(ds, "eigenvalues").iloc[0]
        assert row.controlled_se < 0.3 * row.mean_se and abs(row.controlled - trace) < 4 * row.controlled_se


def test_every_control_of_two_spikes_has_mean_zero():
    ds = study(M((2, 1)), alpha=0.9, center=True, directions=3, replicates=4000)
    assert ds.control_replicates == 0
    for name in ("eigenvalues", "inner_products", "angles", "subspace_angles", "canonical_angles", "sine_distance"):
        control = ds[f"control_{name}"]
        assert control.any() and (abs(control.mean("replicate")) <= 4.5 * control.std("replicate") / 4000**0.5).all()


@pytest.mark.parametrize("model", [M(), M((1, 1)), M(scores=S.MultivariateT(8))], ids=["one", "tied", "t"])
def test_intervals_cover(model):
    """Parts of one study are as independent as seeds are. 95% of 900 intervals is within 0.025 at three errors."""
    ds = study(model, n=4, d=200, alpha=[0.5, 1, 2], replicates=300 * 60, components=1)
    x, control = (ds[name].values[:, :, 0].T.reshape(3, 300, 60) for name in ("angles", "control_angles"))
    fits = np.array([[controlled_mean(*part, errors.mean(part[0]))[0] for part in zip(*cell, strict=True)]
                     for cell in zip(x, control, strict=True)])  # fmt: skip
    misses = fits[..., 0] - hd.summarize(ds, "angles").controlled.to_numpy()[:, None]
    assert 0.92 < np.mean(np.abs(misses) < 1.96 * fits[..., 1]) < 0.975
    assert np.all(np.sqrt(np.mean(misses**2, 1)) < 1.05 * x.mean(2).std(1))


def test_the_estimate_is_the_intercept_of_a_regression_and_a_useless_control_costs_nothing():
    rng = np.random.default_rng(0)
    control, noise = rng.standard_normal((2, 500))
    x = 3 + 2 * control + 0.1 * noise
    fit, (value, se) = stats.linregress(control, x), controlled_mean(x, control, errors.mean(x))[0]
    assert value == pytest.approx(fit.intercept) and se == pytest.approx(fit.intercept_stderr, rel=0.02)
    for useless in (np.zeros(500), np.append(control[1:], np.nan), control + 1, 1e-17 * control):
        assert controlled_mean(x, useless, errors.mean(x))[0] == errors.mean(x)
    samples = rng.standard_normal((1000, 2, 30))
    values = [controlled_mean(x, control, errors.mean(x))[0].value for x, control in samples]
    assert np.std(values) < 1.05 * samples[:, 0].mean(1).std()


def test_intervals_allow_for_values_that_bend_away_from_the_line():
    """exp(z) on the control z has the mean √e."""
    controls = np.random.default_rng(0).standard_normal((1000, 100))
    values, ses = np.transpose(
        [controlled_mean(np.exp(z), z, errors.Estimate(np.exp(z).mean(), 9))[0] for z in controls]
    )
    fits = map(stats.linregress, controls, np.exp(controls))
    usual = [abs(fit.intercept - np.e**0.5) < 1.96 * fit.intercept_stderr for fit in fits]
    assert np.mean(usual) < 0.9 < 0.93 < np.mean(np.abs(values - np.e**0.5) < 1.96 * ses) < 0.99


def test_statistics_are_controlled_and_procedures_get_their_plain_mean():
    statistics = {
        "trace": hd.Statistic(lambda s: s.trace / s.d),
        "small": hd.Statistic(lambda s: s.angles[0] < 0.4),
        "none_at_limit": hd.Statistic(lambda s: s.eigenvalues[0] / (s.eigenvalues[1] - s.eigenvalues[2])),
        "own": hd.Procedure(lambda data: np.sum(data.X**2), invariant=True),
    }
    ds = study(M(), d=1e8, replicates=200, statistics=statistics)
    table = hd.summarize(ds).set_index("field")
    for name, exact in {"trace": 2, "small": stats.chi2.sf(np.tan(0.4) ** -2, 6)}.items():
        row = table.loc[name]
        assert row.controlled_se < 0.3 * row.mean_se and abs(row.controlled - exact) < 4 * row.controlled_se
    assert table.controlled_se["small"] > 1 / 200  # one replicate might yet differ from its limit
    assert table.controlled[["own", "none_at_limit"]].equals(table["mean"][["own", "none_at_limit"]])


def test_classes_no_spikes_and_no_limit():
    two = hd.Classes(M(), means=[(0, 0.5), (0, -0.5)])
    row = hd.summarize(study(two, n=(3, 3), test=(1, 1), replicates=100), "eigenvalues").iloc[0]
    plain = hd.simulate(two, n=(3, 3), d=1e4, replicates=20_000, seed=1, compile=False).eigenvalues[:, 0]
    assert row.controlled_se < 0.3 * row.mean_se
    assert abs(row.controlled - plain.mean()) < 4 * np.hypot(row.controlled_se, stats.sem(plain))
    null = hd.summarize(study(M(()), replicates=50))
    assert null.controlled.equals(null["mean"])
    mixed = hd.summarize(study(M(), d=100, scores=[S.Gaussian(), S.StudentT(3)], replicates=50), "angles")
    assert (mixed.controlled_se < mixed.mean_se).tolist() == [True, False]
    with pytest.raises(hd.InputError, match="no fourth moment"):
        study(M(scores=S.StudentT(3)))
    with pytest.raises(hd.InputError, match="control must be"):
        study(M(), control="yes")


def test_the_target_applies_to_the_controlled_mean_and_no_value_changes():
    ds = study(LAPLACE, d=1e6, standard_error=1e-3)
    row = hd.summarize(ds, "angles").iloc[0]
    assert row.controlled_se <= 1e-3 < row.mean_se / 5
    plain = study(LAPLACE, d=1e6, replicates=ds.sizes["replicate"], control=False)
    xr.testing.assert_equal(ds[list(plain.data_vars)], plain)
    assert "controlled" not in hd.summarize(plain) and "control" not in plain.identity


def test_a_file_keeps_its_controls(tmp_path, monkeypatch):
    options, path = {"d": [1e3, 1e4]}, tmp_path / "study.nc"
    whole = study(LAPLACE, replicates=100, **options)
    study(LAPLACE, replicates=37, out=path, **options)
    monkeypatch.setattr(Controls, "extras", lambda self, seconds: 17)  # as a later release might choose
    study(LAPLACE, replicates=100, out=path, **options)
    stored, table = hd.open_study(path), hd.summarize(whole, "angles")
    pd.testing.assert_frame_equal(hd.summarize(stored, "angles"), table, rtol=1e-10)
    assert hd.summarize(stored.sel(d=10_000), "angles").controlled[0] == pytest.approx(table.controlled[1], rel=1e-12)
    first = hd.summarize(study(LAPLACE, replicates=50, out=path, **options), "angles").controlled
    np.testing.assert_allclose(first, hd.summarize(whole.isel(replicate=slice(50)), "angles").controlled, 1e-10)
    with pytest.raises(hd.InputError, match="different control"):
        study(LAPLACE, replicates=100, out=path, control=False, **options)


def test_an_old_file_has_no_controls(tmp_path):
    path = shutil.copy(Path(__file__).with_name("study_format_1.nc"), tmp_path)
    assert "controlled" not in hd.summarize(hd.open_study(path))


def test_the_command(capsys):
    assert run(["study", "--n", "10", "--d", "1e8", "--replicates", "50", "--control"]) == 0
    exact = integrate.quad(lambda x: np.degrees(np.arctan(x**-0.5)) * stats.chi2.pdf(x, 10), 0, np.inf)[0]
    line = next(line for line in capsys.readouterr().out.splitlines() if line.startswith("mean"))
    assert float(line.split()[1].partition("(")[0]) == pytest.approx(exact, abs=1e-3)


def test_a_batch_has_the_shapes_that_other_hosts_expect():
    plan = make_plan(LAPLACE, n=4, d=100)
    job = Job([LAPLACE], [plan], check_statistics(None), 0, compile=False)
    driver = ControlledDriver(job.driver(1, with_limits=True), Controls(job), extras=16, replicates=1)
    (batch,) = driver.run(range(7, 8))
    assert jax.tree.map(np.shape, batch.fields) == jax.tree.map(np.shape, [driver.shapes(0), driver.shapes(1)])
