import json

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.figure import Figure
from oracles import FIELDS

import hdlss_jax as hd
from hdlss_jax.cli.main import run
from hdlss_jax.plots.style import line_style

LAW = hd.limits.angle(hd.SpikedModel(), 10)


@pytest.fixture(autouse=True)
def _settings_stay():
    before = dict(matplotlib.rcParams)
    yield
    plt.close("all")
    assert dict(matplotlib.rcParams) == before


def simulate(alpha=1):
    return hd.simulate(hd.SpikedModel((4, 1), alpha), n=10, d=1e9, replicates=20_000, seed=0, components=2)


@pytest.mark.parametrize("field", FIELDS)
def test_the_density_lies_on_the_histogram(field):
    ax = Figure().subplots()
    assert hd.plots.histogram(simulate(), field, bins=40, ax=ax) is ax
    heights, edges, _ = ax.patches[0].get_data()
    density = np.interp(np.linspace(edges[:-1], edges[1:], 50), *ax.lines[0].get_data()).mean(0)
    assert np.abs(heights - density) @ np.diff(edges) < 0.08


@pytest.mark.parametrize(
    ("model", "d"),
    [
        (hd.SpikedModel((50, 20, 10), alpha=0), 500),  # whose angles tend to π/2 as d → ∞
        (hd.SpikedModel(alpha=1.5, tail=hd.tails.PowerLaw(0.5, normalize=False)), 100),
        (hd.SpikedModel((100, 1, 1), alpha=(0.5, 0.5, 0.5), scores=hd.scores.MultivariateT(8)), 1000),
        (hd.SpikedModel((1, 1e4), alpha=(1, 0.5)), 100),  # the second spike is still the larger
        (hd.SpikedModel((1, 1), alpha=(3, 1)), 1e9),
    ],
)
def test_plots_draw_the_limit_that_the_summary_gives(model, d):
    result = hd.simulate(model, n=10, d=d, replicates=2000, seed=0, components=model.m)
    table, last = result.summary(), model.m - 1
    for field, unit in ("angles", 1), ("eigenvalues", d ** max(model.exponents[last], 1)):
        ax = hd.plots.qq(result, field, component=last)
        assert "Limit: noise at its mean for this d" in " ".join(ax.get_legend_handles_labels()[1])
        quantiles, median = ax.lines[-1].get_xdata(), table.loc[f"{field}[{last}]", "50%"]
        assert unit * np.median(quantiles) == pytest.approx(median["limit"], abs=5 * median["limit_se"])


def test_a_point_mass_is_a_line_in_view():
    result = simulate(alpha=2)
    ax = hd.plots.histogram(result, "gap_distance", law=hd.limits.gap_distance(result.model, 10))
    assert "Limit as d → ∞ (point mass)" in ax.get_legend_handles_labels()[1]
    assert ax.collections[0].get_segments()[0][:, 0].tolist() == [0, 0] and ax.get_xlim()[0] < 0
    assert hd.plots.histogram(np.ones(5), law=LAW).patches[0].get_data().values.max() > 0


def test_qq():
    ax = hd.plots.qq(simulate(), "eigenvalues", component=1)
    expected, found = ax.lines[-1].get_data()
    assert np.median(np.abs(found / expected - 1)) < 0.01
    hd.plots.qq([0.3, 0.1, 0.2], law=LAW, ax=ax)
    np.testing.assert_allclose(ax.lines[-1].get_data(), [LAW.ppf([1 / 6, 1 / 2, 5 / 6]), [0.1, 0.2, 0.3]])
    assert ax.lines[-1].get_marker() != ax.lines[-2].get_marker()


def test_a_label_stays_text():
    ax = hd.plots.histogram(LAW.rvs(50, 0), law=LAW, label=r"$\nonsense$")
    ax.figure.canvas.draw()  # mathtext would raise
    assert "nonsense" in ax.get_legend().get_texts()[0].get_text()


def test_series_differ_without_colour():
    for key in ("linestyle", "marker"):
        assert len({line_style(i)[key] for i in range(6)}) == 6


@pytest.mark.parametrize("figure", ["figure1", "figure3"])
def test_simulation_lies_on_the_curves_which_move_as_the_paper_says(figure):
    panels = getattr(hd.plots, figure)(replicates=20_000)
    for panel, sign in zip(panels, (-1, -1 if figure == "figure1" else 1), strict=True):
        curves, markers = ([line.get_data() for line in panel.lines[start::2]] for start in (0, 1))
        assert np.all(sign * np.diff([x[y.argmax()] for x, y in curves]) > 0)
        for curve, (x, heights) in zip(curves, markers, strict=True):
            assert np.abs(np.interp(x, *curve) - heights).max() < 0.1 * heights.max()


def test_figure_2_shifts_diagonally_and_vertically():
    ax = Figure().subplots()
    assert hd.plots.figure2(ax) is ax and len(ax.collections) == 6
    centres = np.reshape([line.get_xydata().mean(0) for line in ax.lines[:6]], (2, 3, 2))
    assert np.all(np.diff(centres, axis=1) < 0) and np.all(np.diff(centres, axis=0) * [-1, 1] > 0)
    for contours, line in zip(ax.collections, ax.lines, strict=False):
        assert contours.get_paths()[0].contains_points(line.get_xydata()).mean() > 0.75


def test_figure_4_shows_the_three_representations():
    points = np.array([[line.get_data_3d() for line in panel.lines[:10]] for panel in hd.plots.figure4()[:, 2]])
    radii, heights = np.hypot(points[:, :, 0], points[:, :, 1]), points[:, :, 2].std((1, 2))
    assert np.abs(radii[:2] - (2 / 3) ** 0.5).max() < 0.05 and radii[2].max() < 0.02
    assert heights[0] < 0.25 and np.all(heights[1:] > 0.6)


def test_the_command_writes_four_figures(tmp_path, capsys):
    assert run(["figures", "--out", str(tmp_path / "new"), "--replicates", "100", "--json"]) == 0
    files = json.loads(capsys.readouterr().out)["files"]
    assert len(files) == 4 and all(plt.imread(path).std() > 0.05 for path in files)
    for arguments in (["--out", files[0]], ["--out", str(tmp_path), "--format", "bmp"]):
        assert run(["figures", *arguments]) == 2
        assert capsys.readouterr().err.count("\n") == 1


@pytest.mark.parametrize(
    ("call", "word"),
    [
        (lambda: hd.plots.histogram([1, 2]), "law"),
        (lambda: hd.plots.histogram([1, np.nan], law=LAW), "finite"),
        (lambda: hd.plots.histogram(simulate(), "angle"), "field"),
        (lambda: hd.plots.qq(simulate(), component=2), "component"),
        (lambda: hd.plots.qq([1], law=LAW, ax="left"), "ax"),
        (lambda: hd.plots.figure4(Figure().subplots(3, 3)), "3d"),
    ],
)
def test_bad_input(call, word):
    with pytest.raises(hd.InputError, match=word):
        call()
