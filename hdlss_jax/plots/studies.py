"""Pictures of a study: a measure against d or n, and the phase diagram over α and d."""

import math
from collections.abc import Sequence

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure

from hdlss_jax._checks import InputError, choice, integer
from hdlss_jax.analysis.curves import Curves, Measured, check_size, curves
from hdlss_jax.analysis.headings import SYMBOLS, setting, value_texts
from hdlss_jax.plots.style import axes, legend, line_style, plain, series_drawn, with_error_bars
from hdlss_jax.studies.grid import grid_names

_MEASURES = {
    "error": "mean distance of {field} from its {target}",
    "bias": "size of the bias of {field} against its {target}",
    "mean": "mean of {field}",
    "kolmogorov": "Kolmogorov distance of {field} from its {target}",
    "width": "mean width of {field}",
}
_SHORT_RANGE = 100  # over less, a logarithmic axis has one power of ten or two, and its lesser labels collide
_MOST_TICKS = 6


def _lines(ds: xr.Dataset, field: str | Sequence[str], component: int, x: str) -> list[Curves]:
    """One entry's curves, at each value of the other dimensions."""
    component = integer("component", component, 0)
    labels = [field] if isinstance(field, str) else field  # such as "eigenvalues[1]", which names its own entry
    lines = [
        line
        for line in curves(ds, field, x)
        if line.field in labels or (line.index[:1] in ((), (component,)) and not any(line.index[1:]))
    ]
    if not lines:
        raise InputError(f"component={component} is not in {field} at every {x}")
    return lines


def _label(line: Curves, with_field: bool = False) -> str:
    parts = [line.field] * (with_field or not line.labels) + [setting(*pair) for pair in line.labels.items()]
    return plain(", ".join(parts))


def _is_angle(line: Curves) -> bool:
    return line.field.partition("[")[0].endswith("angles")


def _draw(ax: Axes, points: list[Measured], series: int, label: str, scale: float = 1) -> None:
    """The size of a measure along a curve, with bars of two standard errors."""
    x, values, errors = np.array([(point.x, point.value, point.se) for point in points], float).reshape(-1, 3).T
    with_error_bars(ax, x, scale * np.abs(values), scale * errors, label, line_style(series))


def _log_axis(ax: Axes, x: str, lines: list[Curves]) -> None:
    """Put x on a logarithmic axis. Over a short range, such as that of n, its own values are the ticks."""
    values = sorted({point.x for line in lines for points in line.points.values() for point in points})
    ax.set(xscale="log", xlabel=plain(SYMBOLS.get(x, x)))
    if values[-1] < _SHORT_RANGE * values[0]:
        ticks = values[:: math.ceil(len(values) / _MOST_TICKS)]
        ax.set_xticks(ticks, value_texts(ticks))
        ax.set_xticks([], minor=True)


def _convergence(lines: list[Curves], measure: str, x: str, ax: Axes, with_field: bool = True) -> Axes:
    guides = {"predicted": plain(f"theory over these {x}"), "asymptotic": "slope as d → ∞"}
    for series, line in enumerate(lines, series_drawn(ax)):
        points, label = [point for point in line.points[measure] if not point.rounded], _label(line, with_field)
        if measure != "mean" and _is_angle(line):  # or a distance that falls to 0 would read as an angle that does
            label += f" (the angle itself ends at {math.degrees(line.points['mean'][-1].value):.3g}°)"
        _draw(ax, points, series, label + " (lost in rounding)" * (not points))
        at = np.array([point.x for point in points])
        shapes = {
            "predicted": (np.abs([point.predicted for point in points]), "-"),
            "asymptotic": ((at / at.max(initial=1)) ** line.asymptotic.get(measure, math.nan), ":"),
        }
        for name, (shape, dashes) in shapes.items():
            if len(at) > 1 and np.all(shape > 0):  # through the last point, where the theory holds best
                heights = abs(points[-1].value) * shape / shape[-1]
                ax.plot(at, heights, dashes, color="0.5", linewidth=0.9, label=guides[name], zorder=1)
    is_alone = len({line.field for line in lines}) == 1 and series_drawn(ax) == len(lines)
    target = " or ".join(sorted({"truth" if line.is_statistic else "limit" for line in lines}))
    quantity = _MEASURES[measure].format(field=lines[0].field if is_alone else "each", target=target)
    count = sum(line.relative for line in lines) * (measure in ("error", "bias"))
    relative = " (relative)" if count == len(lines) else " (relative, for some)" * bool(count)
    scale = (
        "log" if any(point.value for line in lines for point in line.points[measure] if not point.rounded) else "linear"
    )
    ax.set(yscale=scale, ylabel=plain(quantity + relative))
    _log_axis(ax, x, lines)
    legend(ax)
    return ax


def convergence(
    ds: xr.Dataset,
    field: str | Sequence[str] = "angles",
    component: int = 0,
    measure: str = "error",
    ax: Axes | None = None,
    x: str | None = None,
) -> Axes:
    """One measure of `hd.rates` against d or n, with bars of two standard errors and thin lines of theory.

    By default that is the field's distance from its limit. The limit of an angle need not be 0, so the
    legend gives the angle itself where its line ends.

    Args:
        ds: a study. Each value of its other dimensions gets a line.
        field: a field or a statistic, or a list of them.
        component: which entry, from 0.
        measure: "error", "bias", "mean" or "kolmogorov"; or "width", for an interval.
        ax: the axes to draw on; by default new ones. Drawing on them again adds lines.
        x: the name on the horizontal axis, which is logarithmic. By default it is d; or else n, or a design's own.

    Returns:
        The axes.

    >>> import hdlss_jax as hd
    >>> ds = hd.study(hd.SpikedModel(), n=10, d="1e2:1e6:3", replicates=200, seed=0)
    >>> hd.plots.convergence(ds, "angles", ax=Figure().subplots()).get_ylabel()
    'mean distance of angles[0] from its limit'
    """
    x = check_size(ds, x)
    names = [field] if isinstance(field, str) or not isinstance(field, Sequence) or not field else list(field)
    measure, lines = choice("measure", measure, _MEASURES), []
    for name in names:
        own = [line for line in _lines(ds, name, component, x) if measure in line.points]  # a cell may have no limit
        if not own:
            raise InputError(f"measure={measure!r} needs a limit, a truth or a kind of value that {name} lacks")
        lines += own
    return _convergence(lines, measure, x, axes(ax))


def _has_phases(ds: xr.Dataset, x: str) -> bool:
    """Whether the study varies over x and single values of α, and nothing else."""
    dimensions = {name for name in grid_names(ds) if ds.sizes.get(name, 1) > 1}
    return x != "alpha" and dimensions == {"alpha", x} and ds["alpha"].dtype.kind in "if"


def _phase_diagram(ds: xr.Dataset, lines: list[Curves], x: str, ax: Axes) -> Axes:
    lines = sorted(lines, key=lambda line: line.labels["alpha"])
    alphas, log_x = np.sort(ds["alpha"].values), np.log10(np.sort(ds[x].values).astype(float))
    means, angle = np.array([[point.value for point in line.points["mean"]] for line in lines]), _is_angle(lines[0])
    norm = Normalize(0, 90) if angle else LogNorm() if means.min() > 0 else None
    mesh = ax.pcolormesh(log_x, alphas, np.degrees(means) if angle else means, cmap="cividis", norm=norm)
    ax.figure.colorbar(mesh, ax=ax, label=plain(f"mean of {lines[0].field}{', in degrees' * angle}"))
    boundary = np.unique(ds["tail_exponent"])[0]
    if alphas[0] < boundary < alphas[-1]:
        ax.axhline(boundary, color="white", linestyle="--", linewidth=1)
    ax.set(xlabel=plain(f"log₁₀ {SYMBOLS.get(x, x)}"), ylabel="α")
    return ax


def phase_diagram(ds: xr.Dataset, field: str = "angles", component: int = 0, ax: Axes | None = None) -> Axes:
    """The mean of a field over α and d, with a dashed line at the boundary between the regimes.

    Args:
        ds: a study over α and d, or over α and n. Choose one value of any other dimension first, with `ds.sel`.
        field: a field or a statistic. Angles are shown in degrees.
        component: which entry, from 0.
        ax: the axes to draw on; by default new ones.

    Returns:
        The axes.

    >>> import hdlss_jax as hd
    >>> ds = hd.study(hd.SpikedModel(), n=10, d="1e2:1e6:3", alpha="0:2:5", replicates=200, seed=0)
    >>> hd.plots.phase_diagram(ds, ax=Figure().subplots()).get_ylabel()
    'α'
    """
    x = check_size(ds, None)
    lines = _lines(ds, field, component, x)
    if not _has_phases(ds, x) or "mean" not in lines[0].points or len(lines) != ds.sizes["alpha"]:
        raise InputError("ds must vary over d or n, and two or more single values of alpha, alone; use ds.sel")
    return _phase_diagram(ds, lines, x, axes(ax))


def overview(ds: xr.Dataset) -> Figure:
    """The picture of `hdlss study`: the first angle, its distance from its limit, and the phase diagram if any."""
    x = check_size(ds, None)
    lines = _lines(ds, "angles", 0, x)
    with_limit = [line for line in lines if "bias" in line.points]
    has_phases = _has_phases(ds, x) and len(lines) == ds.sizes["alpha"]
    count = 1 + bool(with_limit) + has_phases
    figure = Figure(figsize=(4.9 * count, 4.3), layout="constrained")
    panels = iter(figure.subplots(1, count, squeeze=False)[0])
    angle = next(panels)
    for series, line in enumerate(lines):
        _draw(angle, line.points["mean"], series, _label(line), math.degrees(1))
    for line in with_limit:
        means, biases = line.points["mean"], line.points["bias"]
        limits = np.degrees([mean.value - bias.value for mean, bias in zip(means, biases, strict=True)])
        label = "limit: noise at its mean for each d"
        angle.plot([mean.x for mean in means], limits, color="0.5", linewidth=0.9, label=label, zorder=1)
    angle.set(ylabel="mean angle, in degrees", ylim=(0, 90), title="The angle of û₁ to u₁")
    _log_axis(angle, x, lines)
    legend(angle)
    if with_limit:
        distance = _convergence(with_limit, "error", x, next(panels), with_field=False)
        distance.set(title="Its distance from that limit", ylabel="mean distance, in radians")
    for ax in panels:
        _phase_diagram(ds, lines, x, ax).set_title(plain(f"The angle over α and {SYMBOLS.get(x, x)}"))
    return figure
