"""Wide tables and comparisons, against plain NumPy on the same replicates."""

import json
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import stats

import hdlss_jax as hd
from hdlss_jax.analysis.report import report
from hdlss_jax.cli.main import run

M, S = hd.SpikedModel, hd.scores
ODD = r"_a$\x&<b>"  # markup in LaTeX, HTML and matplotlib alike


def estimators(data):
    values = np.linalg.eigvalsh(data.X @ data.X.T)[::-1] / len(data.X)
    return {"raw": values[0], "cut": values[0] - values[1:].mean()}


def spike(data):
    return data.population_eigenvalues[0]


@pytest.fixture(scope="module")
def ds():
    statistics = {
        "e": hd.Procedure(estimators, lambda data: dict.fromkeys(["raw", "cut"], spike(data)), invariant=True),
        "range": hd.Procedure(lambda x: estimators(x)["cut"] * np.array([0.5, 2]), spike, True, invariant=True),
        ODD: hd.Procedure(lambda data: data.replicate % 4 // 3 + (data.d > 100), invariant=True),
    }
    return hd.study(M(), n=[4, 8], d=[100, 1e6], replicates=60, seed=0, statistics=statistics, threads=1)


def new_axes():
    return Figure().subplots()


def labels(ax):
    ax.figure.canvas.draw()  # mathtext would raise
    return [text.get_text() for text in ax.get_legend().get_texts()]


@pytest.mark.parametrize(
    ("measure", "terms"),
    [("mean", lambda x: x), ("bias", lambda x: x - 1), ("mse", lambda x: (x - 1) ** 2), ("mae", lambda x: abs(x - 1))],
)
def test_measures_and_paired_differences(ds, measure, terms):
    raw, cut = (terms((ds[name] / ds.d).values.reshape(60, 4)) for name in ("e_raw", "e_cut"))
    table = hd.table(ds, ["e_raw", "e_cut", "eigenvalues"], measure=measure, relative=True)
    assert table.index.tolist() == [(4, 100), (4, 10**6), (8, 100), (8, 10**6)]
    np.testing.assert_allclose(table, np.transpose([raw.mean(0), cut.mean(0), raw.mean(0)]), 1e-6)
    np.testing.assert_allclose(table.se["eigenvalues"], stats.sem(raw), 1e-6)
    paired = hd.table(ds, ["e_raw", "e_cut"], measure=measure, relative=True, baseline="e_cut")
    np.testing.assert_allclose([paired["e_raw"], paired.se["e_raw"]], [(raw - cut).mean(0), stats.sem(raw - cut)], 1e-6)


def test_other_measures(ds):
    def cells(fields, measure):
        return hd.table(ds, fields, rows="n", columns="d", measure=measure).to_numpy()

    angles, cut = ds.angles.values[..., 0], ds.e_cut.values
    np.testing.assert_allclose(cells("angles", "median"), np.median(angles, 0))
    np.testing.assert_allclose(cells("angles", "sd"), angles.std(0, ddof=1))
    np.testing.assert_allclose(cells("angles", "rmse"), np.sqrt((angles**2).mean(0)))
    np.testing.assert_allclose(cells("limit_angles", "mean"), ds.limit_angles.values[..., 0].mean(0))
    np.testing.assert_allclose(cells("eigenvalues[2]", "mean"), ds.eigenvalues.values[..., 2].mean(0))
    np.testing.assert_allclose(cells("range", "width"), 1.5 * cut.mean(0))
    np.testing.assert_allclose(cells(None, "coverage"), (abs(np.log2(cut / ds.d.values)) <= 1).mean(0))
    counts = hd.table(ds.sel(n=4), ODD, measure="frequency")
    assert counts.columns.tolist() == [0, 1, 2] and counts.to_numpy().tolist() == [[0.75, 0.25, 0], [0, 0.75, 0.25]]
    assert counts.se.iloc[0, 0] == pytest.approx((0.75 * 0.25 / 59) ** 0.5) and counts.se.iloc[0, 2] > 0


def test_errors_follow_their_estimates_but_not_a_change_of_them(ds):
    table = hd.table(ds, ["e_raw", "e_cut"], rows="field")
    assert table.columns.names == ["n", "d"]
    pd.testing.assert_frame_equal(table.T.iloc[::-1].se, table.se.T.iloc[::-1])
    np.testing.assert_array_equal(table.rename(index=str.upper).se, table.se)
    other = hd.table(ds, "e_raw", rows="field", measure="sd")
    np.testing.assert_array_equal(pd.concat([table, other]).se, pd.concat([table.se, other.se]))
    assert (table * 100).se.isna().all(axis=None) and "standard errors" not in repr(table * 100)


def test_missing_replicates_are_told_of(ds):
    holed = ds.assign(e_raw=ds.e_raw.where(ds.replicate > 4))
    with pytest.warns(RuntimeWarning, match="up to 5 of e_raw"):
        table = hd.table(holed, "e_raw", baseline="e_cut")
    np.testing.assert_allclose(table["e_raw"], (ds.e_raw - ds.e_cut)[5:].mean("replicate").values.ravel())


def test_files_keep_errors_and_text(ds, tmp_path):
    table = hd.table(ds, {"=Raw α": "e_raw", ODD: ODD}, rows="d", columns="n")
    for ending in ("csv", "md", "tex"):
        hd.export(table, tmp_path / f"t.{ending}")
    stored, latex = pd.read_csv(tmp_path / "t.csv"), (tmp_path / "t.tex").read_text()
    np.testing.assert_allclose(stored["n=8 =Raw α_se"], stats.sem(ds.e_raw.sel(n=8).values))
    assert "| 1e6 | " in (tmp_path / "t.md").read_text() and "1.250 (0.056)" in (tmp_path / "t.md").read_text()
    assert r"\multicolumn{2}{c}{$n = 8$}" in latex and r"\cmidrule(lr){4-5}" in latex and "$10^{6}$ & " in latex
    assert r"$d$ & =Raw $\alpha$ & \_a\$\textbackslash{}x\&\textless{}b\textgreater{}" in latex
    assert "&amp;&lt;b&gt;" in table._repr_html_() and "<b>" not in table._repr_html_()
    if shutil.which("pdflatex"):
        document = r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{t}\end{document}"
        (tmp_path / "paper.tex").write_text(document)
        subprocess.run(["pdflatex", "-halt-on-error", "paper"], cwd=tmp_path, check=True, stdin=subprocess.DEVNULL)


def test_a_result_in_a_notebook():
    statistics = {ODD: hd.Procedure(lambda data: data.replicate, invariant=True)}
    page = hd.simulate(M(), n=4, d=100, replicates=11, seed=0, statistics=statistics)._repr_html_()
    assert "&amp;&lt;b&gt;</td><td>5.0 (1.0)</td>" in page and "<b>" not in page


def test_a_fit_in_a_notebook(tmp_path):
    path = tmp_path / "a&b.csv"
    np.savetxt(path, hd.draw(M(4), n=8, d=60, seed=0), delimiter=",")
    fit = hd.fit(hd.read_matrix(path), spikes=1)
    page = fit._repr_html_()
    assert "a&amp;b.csv" in page and f"<td>{fit.verdicts[0]}</td>" in page and page.count("<table>") == 2


def test_lines_and_boxes(ds):
    ax = hd.plots.compare(ds.sel(d=100), ["e_raw", ODD], ax=new_axes())
    assert ax.get_xlabel() == "n" and labels(ax) == ["e_raw", ODD.replace("$", r"\$")]
    np.testing.assert_allclose(ax.lines[0].get_data(), [[4, 8], ds.e_raw.sel(d=100).mean("replicate")])
    ax = hd.plots.compare(ds.sel(n=8), ["e_raw", "e_cut"], kind="box", relative=True, ax=new_axes())
    heights = ax.patches[-1].get_path().vertices[:, 1]
    np.testing.assert_allclose([heights.min(), heights.max()], np.quantile(ds.e_cut[:, 1, 1] / 1e6, [0.25, 0.75]))
    assert labels(ax) == ["e_raw", "e_cut"]


def test_convergence_names_its_estimators_and_goes_along_n(ds):
    ax = new_axes()
    for name in ("e_raw", "e_cut"):
        hd.plots.convergence(ds.sel(d=100), name, ax=ax)
    first, second = (container.lines[0] for container in ax.containers)
    assert labels(ax) == ["e_raw", "e_cut"] and first.get_color() != second.get_color()
    error = abs(ds.e_cut.sel(d=100) / 100 - 1).mean("replicate").values
    np.testing.assert_allclose(np.array(second.get_data(), float), [[4, 8], error])
    slope = hd.rates(ds.sel(d=100), "e_cut", x="n").set_index("measure").slope["error"]
    assert slope == pytest.approx(np.log2(error[1] / error[0]))


@pytest.mark.parametrize("law", [stats.chi2(3), stats.norm(1, 2)])
def test_a_scipy_law(law):
    x, density = hd.plots.histogram(law.rvs(200, 0), law=law, ax=new_axes()).lines[0].get_data()
    np.testing.assert_allclose(density, law.pdf(x))
    ax = hd.plots.qq([3, 1, 2], law=law, ax=new_axes())
    np.testing.assert_allclose(ax.lines[-1].get_xdata(), law.ppf([1 / 6, 1 / 2, 5 / 6]))


@pytest.mark.parametrize(
    ("model", "grid"),
    [
        (M(), {"n": [4, 8], "gamma": [2, 5], "d": lambda n, gamma: n * gamma}),
        (hd.Classes(M(), means=[(0, 1), (0, -1)]), {"n": [(2, 2), (3, 3)], "test": (1, 1), "d": [50, 90]}),
        (M(()), {"n": 4, "d": [50, 90]}),
        (M(scores=S.StudentT(3)), {"n": 4, "d": [50, 90]}),
    ],
    ids=["design", "classes", "no spikes", "no limit"],
)
def test_every_kind_of_study(model, grid):
    ds = hd.study(model, replicates=20, seed=0, **grid)
    means = ds.eigenvalues.isel(component=0).mean("replicate").values.ravel()
    table = hd.table(ds, "eigenvalues", rows="d")
    assert sorted(table["eigenvalues"]) == pytest.approx(sorted(means))
    for x in ("n", "d"):
        lines = hd.plots.compare(ds, "eigenvalues", x=x, ax=new_axes()).containers
        assert sorted(y for line in lines for y in line.lines[0].get_ydata()) == pytest.approx(sorted(means))
    assert hd.plots.convergence(ds, "eigenvalues", measure="mean", ax=new_axes()).containers
    assert "Mean eigenvalue 1" in report(ds, hd.summarize(ds), hd.rates(ds) if "d" in ds.dims else None)


def test_the_commands(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run("study --n 4,8 --d 1e3 --replicates 40 --control --out s.nc --plot n.svg".split()) == 0  # noqa: SIM905
    capsys.readouterr()
    fields = "inner_products[0,0],angles"
    assert run(["table", "s.nc", "--fields", fields, "--measure", "controlled", "--out", "t.tex", "--json"]) == 0
    rows, summary = json.loads(capsys.readouterr().out), hd.summarize(hd.open_study("s.nc"), "angles")
    assert [(x["n"], x["angles_se"]) for x in rows] == list(zip([4, 8], summary.controlled_se, strict=True))
    assert "$n$ & Inner product 1,1 & Angle" in (tmp_path / "t.tex").read_text()
    assert run(["compare", "s.nc", "--kind", "box", "--out", "box.svg"]) == 0 and (tmp_path / "box.svg").exists()
    assert run(["table", "absent.nc"]) == run(["table", "s.nc", "--rows", "gamma"]) == 2


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda ds: hd.table(ds, "angle"), "fields must be one of"),
        (lambda ds: hd.table(ds, "angles[3]"), "in no cell"),
        (lambda ds: hd.table(ds, []), "fields must be"),
        (lambda ds: hd.table(ds, "angles", relative=True), "which is 0"),
        (lambda ds: hd.table(ds, ODD, measure="mse"), "needs a truth"),
        (lambda ds: hd.table(ds, "range"), "is an interval"),
        (lambda ds: hd.table(ds, "e_raw", measure="frequency"), "needs a count"),
        (lambda ds: hd.table(ds, "e_raw", measure="median", baseline="e_cut"), "with a baseline"),
        (lambda ds: hd.table(ds, measure="controlled"), "control=True"),
        (lambda ds: hd.table(ds, rows="d", columns="d"), "twice"),
        (lambda ds: hd.table(ds.angles), "must be a study"),
        (lambda ds: hd.plots.compare(ds, kind="box", measure="mse"), "replicates themselves"),
        (lambda ds: hd.plots.convergence(ds, ODD), "needs a limit"),
        (lambda ds: hd.rates(ds.sel(d=100)), "give x= one of n"),
        (lambda ds: hd.plots.histogram([1, 2], law=stats.poisson(1)), "continuous"),
    ],
)
def test_refusals(ds, call, words):
    with pytest.raises(hd.InputError, match=words):
        call(ds)


def test_eigenvalue_estimators_share_the_fields_infinite_moments():
    statistics = hd.statistics.pca() | hd.statistics.noise_reduction()
    options = {"n": 10, "d": 100, "replicates": 100, "seed": 0, "statistics": statistics}
    model, names = hd.SpikedModel(scores=hd.scores.StudentT(3)), ["eigenvalues", "pca_eigenvalues", "nr_eigenvalues"]
    ds = hd.study(model, **options)
    table = hd.table(ds, names, measure="mse", relative=True)
    assert np.isinf(table).all(axis=None) and repr(table).startswith("Mean squared error")
    assert np.isinf(hd.summarize(hd.simulate(model, **options), names[1:]).mean_se).all()
    legend = hd.plots.compare(ds, "eigenvalues", ax=Figure().subplots()).get_legend()
    assert "infinite variance" in legend.get_texts()[0].get_text()


def test_degrees_and_single_entries(tmp_path):
    ds = hd.study(hd.SpikedModel(), n=5, d=[1e2, 1e4], replicates=50, seed=0)
    radians, degrees = hd.table(ds), hd.table(ds, degrees=True)
    np.testing.assert_allclose([degrees, degrees.se], np.degrees([radians, radians.se]))
    result = hd.simulate(hd.SpikedModel(), n=5, d=100, replicates=50)
    for summary in (hd.summarize(ds, "eigenvalues[3]"), hd.summarize(result, "eigenvalues[3]")):
        assert set(summary.field) == {"eigenvalues[3]"}
    assert "eigenvalues[1]" in hd.plots.convergence(ds, "eigenvalues[1]", ax=Figure().subplots()).get_ylabel()
    for mistake, message in [
        (lambda: hd.summarize(ds, "eigenvalues[5]"), "no such entry"),
        (lambda: hd.table(ds, "eigenvalues", degrees=True), "is for angles"),
        (lambda: hd.export(radians, tmp_path / "absent" / "x.tex"), "folder that exists"),
    ]:
        with pytest.raises(hd.InputError, match=message):
            mistake()


def test_a_model_with_no_spikes_has_no_truth_and_runs_from_the_command_line(capsys):
    ds = hd.study(hd.SpikedModel(()), n=5, d=100, replicates=5, seed=0)
    with pytest.raises(hd.InputError, match="needs a truth"):
        hd.table(ds, relative=True)
    for command in ("simulate --d 100", "study --d 100,1000"):
        assert run([*command.split(), "--n", "5", "--sigma2", "none", "--replicates", "20"]) == 0
        assert "igenvalue" in capsys.readouterr().out
