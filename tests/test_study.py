"""Grids, statistics, summaries and rates."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from oracles import FIELDS
from scipy import stats

import hdlss_jax as hd
from hdlss_jax.cli.main import run
from hdlss_jax.engine.plan import make_plan
from hdlss_jax.engine.streams import shared_runs
from hdlss_jax.montecarlo.errors import kolmogorov_terms
from hdlss_jax.plots.studies import convergence, phase_diagram

M, S, T = hd.SpikedModel, hd.scores, hd.tails


@pytest.fixture(scope="module")
def flat():
    return hd.study(M(), n=10, d="1e9:1e13:5", alpha=[0.25, 0.75, 1, 1.5], replicates=4000, seed=0)


def test_a_streamed_cell_has_the_values_of_simulate():
    tails = [T.PowerLaw(0.5), T.Steps((3, 1), (0.3, 0.7))]
    ds = hd.study(
        M(), n=6, d=[700, 1100], alpha=[0.5, 3], sigma2=[2, 5], tail=tails, replicates=5, seed=4, method="stream"
    )
    assert ds.eigenvalues.dims == ("replicate", "tail", "sigma2", "alpha", "d", "component")
    for tail, sigma2, alpha, d in [(0, 2, 0.5, 700), (0, 5, 3, 1100), (1, 5, 0.5, 700), (1, 2, 3, 1100)]:
        alone = hd.simulate(M(sigma2, alpha, tail=tails[tail]), n=6, d=d, replicates=5, seed=4, method="stream")
        cell = ds.isel(tail=tail).sel(sigma2=sigma2, alpha=alpha, d=d)
        for name in FIELDS:
            np.testing.assert_allclose(cell[name], getattr(alone, name), rtol=1e-8)
            np.testing.assert_allclose(cell[f"limit_{name}"], getattr(alone.limit, name), rtol=1e-8)


def test_each_row_is_streamed_once_for_the_whole_grid():
    plans = [make_plan(M(alpha=a, tail=T.PowerLaw(0.5)), n=6, d=10**e) for a in (0.5, 1) for e in range(3, 8)]
    assert sum(span.stop - span.start for span in shared_runs(plans)[0]) == 10**7 - 1


def test_n_may_follow_d_and_smaller_cells_are_padded():
    ds = hd.study(M(), n=lambda d: 6 if d < 1e5 else 10, d=np.logspace(3, 6, 3), replicates=9, seed=0)
    assert (ds.d.values.tolist(), ds.n.values.tolist()) == ([1000, 31623, 10**6], [6, 6, 10])
    assert ds.eigenvalues.notnull().sum("component").values[0].tolist() == [6, 6, 10]
    assert hd.rates(ds).theory.isna().all()
    assert len(hd.summarize(ds, "eigenvalues")) == 22


def test_slopes_are_those_of_the_theory(flat):
    rates = hd.rates(flat).set_index(["alpha", "field", "measure"]).sort_index()
    expected = {
        (1, "eigenvalues[0]", "error"): -0.5,
        (1, "angles[0]", "error"): -0.5,
        (1, "eigenvalues[1]", "bias"): -0.5,
        (1.5, "angles[0]", "mean"): -0.25,
        (1.5, "eigenvalues[0]", "error"): -1,
        (0.75, "angles[0]", "error"): -0.625,
        (0.25, "angles[0]", "error"): -0.375,
    }
    for key, slope in expected.items():
        assert rates.loc[key].theory == slope
        assert rates.loc[key].slope == pytest.approx(slope, abs=0.015)
    both = rates.dropna()
    assert len(both) > 25
    assert (abs(both.slope - both.theory) < 0.06 + 4 * both.se).all()


def test_bias_and_kolmogorov_distance_fall_as_one_over_d():
    rates = hd.rates(hd.study(M(0.2), n=10, d=[100, 200, 400], replicates=200_000, seed=1, components=1)).set_index(
        ["field", "measure"]
    )
    for key in [("eigenvalues[0]", "bias"), ("angles[0]", "bias"), ("eigenvalues[0]", "kolmogorov")]:
        assert rates.loc[key].theory == -1
        assert rates.loc[key].slope == pytest.approx(-1, abs=0.15)


def test_a_steep_tail_slows_the_rate():
    ds = hd.study(M(tail=T.PowerLaw(0.8)), n=6, d="1e9:1e15:3", replicates=500, seed=0, method="binned")
    rate = hd.rates(ds).set_index(["field", "measure"]).loc["eigenvalues[0]", "error"]
    assert (rate.theory, rate.slope) == pytest.approx((-0.2, -0.2), abs=0.01)


def test_standard_errors_match_the_spread_between_independent_parts(flat):
    cell = flat.sel(alpha=[1])
    parts = [cell.isel(replicate=slice(i, None, 40)) for i in range(40)]
    slopes = pd.concat(hd.rates(part, "angles").query("measure in ('error', 'mean')") for part in parts)
    for _, rows in slopes.groupby("measure"):  # the cells' means are almost perfectly correlated
        assert rows.se.mean() == pytest.approx(rows.slope.std(), rel=0.35)
    table = pd.concat(hd.summarize(part.isel(d=[0]), "angles") for part in parts)
    for name in ("mean", "sd", "50%", "bias", "rmse"):
        assert table[f"{name}_se"].mean() == pytest.approx(table[name].std(), rel=0.35)


def test_summaries_match_direct_calculation(flat):
    row = hd.summarize(flat).set_index(["alpha", "d", "field"]).loc[0.75, 10**9, "angles[0]"]
    x, limit = (flat[name].sel(alpha=0.75, d=10**9).values[:, 0] for name in ("angles", "limit_angles"))
    expected = x.mean(), x.std(ddof=1), np.quantile(x, 0.95), np.mean(x - limit), np.mean((x - limit) ** 2) ** 0.5
    assert row[["mean", "sd", "95%", "bias", "rmse"]].tolist() == pytest.approx(expected)
    assert row.kolmogorov == pytest.approx(stats.ks_2samp(x, limit).statistic)


def shipped():
    s = hd.statistics
    return s.pca() | s.noise_reduction() | s.cross_data_matrix() | s.remark_one()


def test_shipped_estimators_match_their_formulas_on_the_data():
    model, n, d = M((3, 1)), 9, 300
    options = {"n": n, "d": d, "seed": 2}
    found = hd.simulate(
        model, **options, replicates=1, method="stream", center=True, components=2, statistics=shipped()
    )
    x = hd.draw(model, **options)
    values = np.linalg.svd(x - x.mean(0), compute_uv=False)[:-1] ** 2 / (n - 1)
    a, b = x[:5] - x[:5].mean(0), x[5:] - x[5:].mean(0)
    left, crossed, right = np.linalg.svd(a @ b.T / 12**0.5)
    directions = left.T[:2] @ a / 4**0.5 + right[:2] @ b / 3**0.5
    ell = values * (n - 1) / d
    expected = {
        "pca_eigenvalues": values[:2],
        "nr_eigenvalues": [values[j] - values[j + 1 :].mean() for j in (0, 1)],
        "cdm_eigenvalues": crossed[:2],
        "cdm_angles": np.arccos(abs(np.diag(directions)) / np.linalg.norm(directions, axis=1)),
        "tau2_hat": ell[2:].mean(),
        "sigma2_hat": (ell[:2] - ell[2:].mean()) / 8,
        "sigma2_interval": (ell[:2, None] - ell[2:].mean()) / stats.chi2.ppf([0.975, 0.025], 8),
    }
    for name, value in expected.items():
        np.testing.assert_allclose(found.statistics[name][0], value, rtol=1e-6, err_msg=name)
    assert found.truth["nr_eigenvalues"].tolist() == [[900, 300]]


def test_remark_one_covers_as_known_and_survives_a_huge_spike():
    options = {"n": 10, "seed": 0, "components": 1, "statistics": hd.statistics.remark_one()}
    table = hd.summarize(hd.study(M(), d=[1e3, 1e6], sigma2=[1, 0.01], replicates=4000, **options))
    table = table.query("field == 'sigma2_interval[0]'")
    assert (abs(table.coverage - [0.95, 0.95, 0.503, 0.953]) < 5 * table.coverage_se).all()
    huge = hd.study(M(), d=[1e9, 1e15], alpha=[1, 2], replicates=20, **options)
    np.testing.assert_allclose(huge.tau2_hat, 1, rtol=1e-3)


def test_running_until_a_standard_error_is_met():
    options = {"n": 10, "d": [1e4, 1e6], "seed": 0}
    ds = hd.study(M(), standard_error=2e-3, **options)
    assert 1.7e-3 < hd.summarize(ds, "angles").mean_se.max() <= 2e-3
    with pytest.warns(UserWarning, match="not met"):
        assert hd.study(M(), standard_error={"eigenvalues": 1e-9}, replicates=300, **options).sizes["replicate"] == 300


def test_tables_keep_text_as_text(tmp_path):
    table = pd.DataFrame({"field": ["=a|b_$1%"], "mean": [-0.123456], "mean_se": [0.00123]})
    for name in ("t.csv", "t.MD", "t.tex"):
        hd.export(table, tmp_path / name)
    assert (tmp_path / "t.csv").read_text().splitlines()[1] == "'=a|b_$1%,-0.123456,0.00123"
    assert (tmp_path / "t.MD").read_text().splitlines()[2] == r"| =a\|b\_\$1% | -0.1235 (0.0012) |"
    assert r"=a\textbar{}b\_\$1\% & -0.1235 (0.0012) \\" in (tmp_path / "t.tex").read_text()


def test_plots_show_the_numbers(flat):
    left, right = Figure().subplots(1, 2)
    assert convergence(flat.sel(alpha=[1]), ax=left) is left
    error = abs(flat.angles - flat.limit_angles).sel(alpha=1).mean("replicate").values[:, 0]
    np.testing.assert_allclose(left.lines[0].get_ydata(), error)
    np.testing.assert_allclose(left.lines[-1].get_ydata(), error[-1] * 10 ** np.arange(2, -0.1, -0.5))
    mesh = phase_diagram(flat, ax=right).collections[0]
    np.testing.assert_allclose(mesh.get_array(), np.degrees(flat.angles.mean("replicate")[..., 0]))


def test_the_kolmogorov_distance_counts_ties_together():
    a, b = np.random.default_rng(0).poisson([[2], [2.2]], (2, 500)).astype(float)
    assert kolmogorov_terms(a, b).mean() == pytest.approx(stats.ks_2samp(a, b).statistic)
    assert not kolmogorov_terms(a, a[::-1]).any()


def test_the_command(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flags = "study --n d^1/3 --d 216,1000 --alpha 1:2:2 --sigma2 4 --replicates 20"
    flags += " --out s.nc --table t.csv --plot p.svg --json"
    assert run(flags.split()) == 0
    ds = hd.open_study("s.nc")
    assert (ds.n.values.tolist(), ds.alpha.values.tolist(), ds.sigma2.item()) == ([6, 10], [1, 2], 4)
    printed = pd.DataFrame(json.loads(capsys.readouterr().out)["summary"])
    pd.testing.assert_frame_equal(printed, hd.summarize(ds))
    pd.testing.assert_frame_equal(printed, pd.read_csv("t.csv"))
    assert (tmp_path / "p.svg").stat().st_size
    for mistake in (
        "--d 1:2",
        "--d 0:9:3",
        "--d 9,9",
        "--table t.xls",
        "--plot no/p.png",
        "--statistics x",
        "--alpha 1:2:1e9",
    ):
        assert run(f"study --n 5 --d 100 {mistake}".split()) == 2
        assert len(capsys.readouterr().err.splitlines()) == 1


def test_a_statistic_is_known_by_what_it_computes_now():
    weights = np.linspace(0, 2, 5000)
    statistics = {"x": hd.Statistic(lambda s: (weights * s.angles[0]).mean())}
    found = []
    for _ in range(2):
        found.append(hd.study(M(), n=2, d=100, replicates=2, seed=0, statistics=statistics))
        weights = 10 * weights
    np.testing.assert_allclose(found[1].x, 10 * found[0].x)
    assert found[0].identity != found[1].identity
    with pytest.raises(hd.InputError, match="not finite"):
        hd.study(
            M(),
            n=2,
            d=100,
            seed=0,
            standard_error={"x": 1},
            statistics={"x": hd.Statistic(lambda s: (s.angles - 0.5) ** 0.5)},
        )


def test_slices_keep_their_numbering(flat):
    whole = hd.summarize(flat, "eigenvalues").query("field == 'eigenvalues[1]'").reset_index(drop=True)
    for part in (flat.isel(component=slice(1, 2)), flat.isel(component=1)):
        pd.testing.assert_frame_equal(hd.summarize(part, "eigenvalues"), whole)
    assert hd.rates(flat[["angles", "limit_angles"]]).theory.isna().all()


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (M(tail=T.PowerLaw(0.5)), {"alpha": [0.5, 1, 1.5], "method": "binned"}),
        (M(0.2), {"alpha": [0.75, 1], "center": True}),
        (M((9, 3), 1, 2), {"alpha": [0.75, 1]}),
    ],
)
def test_slopes_over_small_d_are_predicted(model, options):
    ds = hd.study(model, n=20, d="1e2:1e6:5", components=model.m, replicates=2000, seed=0, **options)
    rates = hd.rates(ds, ["eigenvalues", "subspace_angles"]).query("measure == 'error'")
    assert (abs(rates.slope - rates.predicted) < 0.015 + 3 * rates.se).all()
    far = rates[abs(rates.slope - rates.theory) > 0.03 + 3 * rates.se]
    assert len(far) and (far.note == "d is too small for the asymptotic slope").all()


def test_theory_allows_for_spike_scores_that_repeat():
    def errors(model, **options):
        ds = hd.study(model, n=6, d="1e5:1e9:3", components=2, replicates=2000, seed=0, **options)
        return hd.rates(ds).dropna(subset="theory").set_index(["field", "measure"])

    signs = S.Rademacher()
    one = errors(M(spike_scores=signs))
    assert one.loc["angles[0]", "error"].theory == -0.5 and ("eigenvalues[0]", "kolmogorov") not in one.index
    # Centred signs are sometimes all 0, and two rows of signs are often tied.
    for rates in (one, errors(M(spike_scores=signs), center=True), errors(M((1, 1), spike_scores=signs))):
        assert not (abs(rates.slope - rates.theory) > 0.02 + 4 * rates.se).any()


def test_the_plot_of_tied_spikes_does_not_read_as_consistency():
    ds = hd.study(M((1, 1), 1.5), n=10, d="1e2:1e8:3", components=2, replicates=4000, seed=0)
    ax = convergence(ds, ax=Figure().subplots())
    assert ax.get_ylabel() == "mean distance of angles[0] from its limit"
    angle = re.search(r"angle itself ends at ([\d.]+)°", " ".join(ax.get_legend_handles_labels()[1]))
    assert float(angle[1]) == pytest.approx(45, abs=2)


def test_the_first_study_fits_one_screen_and_its_slopes_meet_their_predictions(capsys):
    flags = "study --n 20 --d 1e2:1e6:5 --alpha 0.5:1.5:3 --tail power-law:0.5 --replicates 200 --method binned"
    assert run(flags.split()) == 0
    text = capsys.readouterr().out
    lines = text.splitlines()
    assert len(lines) < 24 and max(map(len, lines)) <= 80
    assert text.index("Mean angle") < text.index("Mean eigenvalue") < text.index("d is still too small")
    scaled = [
        float(x) for x in re.findall(r"([\d.]+)\(", lines[lines.index("Mean eigenvalue 1 over its true value") + 2])
    ]
    assert scaled == pytest.approx([1 + 1 / 20] * 5, abs=0.1)  # (χ²_n + τ²/σ²)/n
    slopes = np.array(re.findall(r"(-[\d.]+) \(([\d.]+)\) +(-[\d.]+) +(-[\d.]+)", text), float)
    assert slopes[:, 3].tolist() == [-0.25, -0.5, -0.5, -0.5, -0.75, -1]
    assert np.all(np.abs(slopes[:, 0] - slopes[:, 2]) < 4 * slopes[:, 1])


@pytest.mark.parametrize(
    "flags",
    [
        "--n 6 --d 100",
        "--n 6,10 --d 1e2:1e9:8 --sigma2 4,1 --sigma2 2 --statistics remark-one",
        "--n d^1/3 --d 216,1000 --sigma2 1,0 --tau2 0,1",
        "--n 6 --d 1e8,1e4,1e16 --alpha 3 --scores gaussian --scores multivariate-t:3",
    ],
)
def test_any_grid_is_printed(flags, capsys):
    assert run(f"study --replicates 30 {flags}".split()) == 0
    text = capsys.readouterr().out
    assert "Mean angle to direction 1" in text and "nan" not in text
    assert ("coverage" in text) == ("remark-one" in flags)
