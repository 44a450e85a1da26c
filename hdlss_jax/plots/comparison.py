"""Estimators side by side along any dimension of a study, as lines or as boxes."""

import collections
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib import cbook
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba

from hdlss_jax._checks import InputError, choice
from hdlss_jax.analysis.comparison import FIELD, VALUE, Compared, Comparison, Names
from hdlss_jax.analysis.headings import SYMBOLS, heading, setting, value_texts
from hdlss_jax.montecarlo.errors import Estimate
from hdlss_jax.plots.style import axes, legend, line_style, plain, series_drawn, with_error_bars
from hdlss_jax.studies.grid import grid_names, varying_names

_WIDE_RANGE = 30  # largest over least; on an even axis, the smaller values would then lie on top of each other
_MOST_TICKS = 8  # up to this many values are each marked on an even axis
_GROUP_WIDTH = 0.8  # of the boxes at one place, where places are 1 apart
_LABEL_WIDTH = 45  # characters that fit along an axis
_WHISKERS = 5, 95  # percentiles. Replicates beyond them are not drawn, since a study may have millions.

Series = dict[tuple[str, ...], list[int]]  # the cells of each line, by its estimator and its other settings


def _is_wide(values: Sequence[float] | np.ndarray) -> bool:
    finite = np.asarray(values, float)[np.isfinite(values)]
    return len(finite) > 0 and finite.min() > 0 and finite.max() > _WIDE_RANGE * finite.min()


def _series(comparison: Comparison, cells: Sequence[Compared], x: str) -> Series:
    others = comparison.other_dimensions([cell.place for cell in cells], [x])
    others += [VALUE] * (comparison.measure == "frequency" and x != VALUE)
    series: Series = collections.defaultdict(list)
    for at, cell in enumerate(cells):
        name = "" if x == FIELD else comparison.headings[cell.field]
        series[name, *(setting(other, cell.label(other)) for other in others)].append(at)
    order = list(dict.fromkeys(key[0] for key in series))
    return dict(sorted(series.items(), key=lambda item: order.index(item[0][0])))


def _categories(comparison: Comparison, cells: Sequence[Compared], x: str, ax: Axes) -> np.ndarray:
    """Each cell's position, when the values of x are set 1 apart."""
    levels = list(dict.fromkeys(cell.label(x) for cell in cells))
    texts = [comparison.headings[str(level)] for level in levels] if x == FIELD else value_texts(levels)
    ax.set_xticks(range(len(levels)), list(map(plain, texts)))
    ax.set_xlim(-0.5, len(levels) - 0.5)
    return np.array([levels.index(cell.label(x)) for cell in cells], float)


def _label(key: tuple[str, ...]) -> str:
    return plain(", ".join(filter(None, key)))


def _lines(comparison: Comparison, x: str, ax: Axes) -> None:
    cells = [cell for cell in comparison.estimates() if not np.isnan(cell.estimate.value)]
    series, is_text = _series(comparison, cells, x), any(isinstance(cell.label(x), str) for cell in cells)
    places = _categories(comparison, cells, x, ax) if is_text else np.array([cell.label(x) for cell in cells], float)
    values, errors = np.array([cell.estimate for cell in cells]).reshape(-1, 2).T
    names, settings = (list(dict.fromkeys(key[part] for key in series)) for part in (slice(1), slice(1, None)))
    first = series_drawn(ax)
    for number, (key, members) in enumerate(series.items()):
        own = sorted(members, key=places.__getitem__)
        style, shift = line_style(first + number), 0.0
        if len(names) > 1 and len(settings) > 1 and not is_text:  # colours tell the estimator, and dashes the setting
            dashes = line_style(settings.index(key[1:]))["linestyle"]
            style = line_style(first + names.index(key[:1]), linestyle=dashes)
        if is_text:  # nothing lies between two laws
            style["linestyle"], shift = "none", _GROUP_WIDTH / 2 * ((number + 0.5) / len(series) - 0.5)
        with_error_bars(ax, places[own] + shift, values[own], errors[own], _label(key), style)
    if not is_text and x != VALUE and _is_wide(places):
        ax.set_xscale("log")
    elif not is_text and len(set(places)) <= _MOST_TICKS:
        ax.set_xticks(np.unique(places), value_texts(np.unique(places).tolist()))
    if _is_wide(values) and comparison.measure not in ("frequency", "coverage"):
        ax.set_yscale("log")
    ax.set_ylabel(plain(textwrap.fill(comparison.description, _LABEL_WIDTH)))


def _boxes(comparison: Comparison, x: str, ax: Axes) -> None:
    cells: list[Compared] = []
    boxes: list[dict[str, Any]] = []
    for place, label, entry in comparison.entries():
        if len(entry.values):
            cells.append(Compared(place, label, Estimate()))
            boxes.append(cbook.boxplot_stats(entry.values, whis=_WHISKERS)[0] | {"fliers": []})
    series, places = _series(comparison, cells, x), _categories(comparison, cells, x, ax)
    width = _GROUP_WIDTH / max(len(series), 1)
    for number, (key, members) in enumerate(series.items()):
        colour = line_style(number)["color"]
        drawn = ax.bxp(
            [boxes[at] for at in members], places[members] + width * (number + 0.5) - _GROUP_WIDTH / 2,
            widths=0.85 * width, patch_artist=True, manage_ticks=False, showfliers=False,
            boxprops={"facecolor": to_rgba(colour, 0.45), "edgecolor": colour}, medianprops={"color": "black"},
        )  # fmt: skip
        drawn["boxes"][0].set_label(_label(key))
    if _is_wide([box[end] for box in boxes for end in ("whislo", "whishi")]):
        ax.set_yscale("log")
    less = "" if comparison.baseline is None else f", less that of {heading(comparison.baseline)}"
    ax.set_ylabel(
        plain(("ratio to the truth" if comparison.relative else "degrees" if comparison.degrees else "value") + less)
    )


def compare(
    ds: xr.Dataset,
    fields: Names = None,
    x: str | None = None,
    measure: str = "mean",
    kind: str = "line",
    relative: bool = False,
    baseline: str | None = None,
    ax: Axes | None = None,
    degrees: bool = False,
) -> Axes:
    """The numbers of `hd.table` as a picture, with a series for each estimator and each value of the other dimensions.

    Args:
        ds, fields, measure, relative, baseline, degrees: as in `hd.table`.
        x: the name on the horizontal axis: any of the grid's, "field", or "value" for frequencies. By default it is
            d, or else n, or else the first that varies. An axis is logarithmic if its numbers span a wide range.
        kind: "line", for the measure with bars of two standard errors; or "box", for the replicates themselves, with
            their quartiles and with whiskers at 5% and 95%.
        ax: the axes to draw on; by default new ones.

    Returns:
        The axes.

    >>> import hdlss_jax as hd
    >>> from matplotlib.figure import Figure
    >>> ds = hd.study(hd.SpikedModel(), n=[5, 10, 20], d=1e6, replicates=200, seed=0)
    >>> hd.plots.compare(ds, ["angles", "limit_angles"], ax=Figure().subplots()).get_xlabel()
    'n'
    """
    comparison = Comparison(ds, fields, measure, relative, baseline, degrees)
    if choice("kind", kind, ("line", "box")) == "box" and measure != "mean":
        raise InputError(f"kind='box' shows the replicates themselves, so it takes no measure={measure!r}")
    own = [VALUE] * (measure == "frequency") + [FIELD]
    known = [*(name for name in grid_names(ds) if name in ds.coords), *own]
    x = [*varying_names(ds), *own][0] if x is None else choice("x", x, known)
    ax = axes(ax)
    (_boxes if kind == "box" else _lines)(comparison, x, ax)
    if baseline is not None or measure == "bias":
        ax.axhline(0, color="0.6", linewidth=0.8, zorder=0)
    elif relative and measure in ("mean", "median", "controlled"):
        ax.axhline(1, color="0.6", linewidth=0.8, zorder=0)
    ax.set_xlabel(plain(SYMBOLS.get(x, x)))
    legend(ax)
    return ax
