"""Pictures of a study: a measure against d, and the phase diagram over α and d."""

import math

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure

from hdlss_jax._checks import InputError, choice, integer
from hdlss_jax.analysis.curves import Curves, Measured, curves
from hdlss_jax.plots.style import axes, line_style, plain
from hdlss_jax.studies.grid import grid_names

_MEASURES = {
    "error": "mean distance of {field} from its {target}",
    "bias": "size of the bias of {field} against its {target}",
    "mean": "mean of {field}",
    "kolmogorov": "Kolmogorov distance of {field} from its {target}",
    "width": "mean width of {field}",
}
_SYMBOLS = {"alpha": "α", "sigma2": "σ²", "tau2": "τ²"}


def _lines(ds: xr.Dataset, field: str, component: int) -> list[Curves]:
    """One entry's curves, at each value of the other dimensions."""
    component = integer("component", component, 0)
    lines = [line for line in curves(ds, field) if line.index[:1] in ((), (component,)) and not any(line.index[1:])]
    if not lines:
        raise InputError(f"component={component} is not in {field} at every d")
    return lines


def _label(line: Curves) -> str:
    values = {name: f"{value:g}" if isinstance(value, float) else value for name, value in line.labels.items()}
    return plain(", ".join(f"{_SYMBOLS.get(name, name)} = {value}" for name, value in values.items())) or "simulated"


def _is_angle(line: Curves) -> bool:
    return line.field.partition("[")[0].endswith("angles")


def _draw(ax: Axes, points: list[Measured], series: int, label: str, scale: float = 1) -> None:
    """The size of a measure against d, with bars of two standard errors."""
    d, values, errors = np.array([(point.d, point.value, point.se) for point in points], float).reshape(-1, 3).T
    bars = np.where(np.isfinite(errors), 2 * scale * errors, np.nan)
    ax.errorbar(d, scale * np.abs(values), bars, markersize=4, label=label, **line_style(series))


def _convergence(lines: list[Curves], measure: str, ax: Axes) -> Axes:
    guides = {"predicted": "theory over these d", "asymptotic": "slope as d → ∞"}  # each enters the legend once
    for series, line in enumerate(lines):
        points, label = [point for point in line.points[measure] if not point.rounded], _label(line)
        if measure != "mean" and _is_angle(line):  # or a distance that falls to 0 would read as an angle that does
            label += f" (the angle itself ends at {math.degrees(line.points['mean'][-1].value):.3g}°)"
        _draw(ax, points, series, label + " (lost in rounding)" * (not points))
        d = np.array([point.d for point in points], float)
        shapes = {
            "predicted": (np.abs([point.predicted for point in points]), "-"),
            "asymptotic": ((d / d.max(initial=1)) ** line.asymptotic.get(measure, math.nan), ":"),
        }
        for name, (shape, dashes) in shapes.items():
            if len(d) > 1 and np.all(shape > 0):  # through the last point, where the theory holds best
                heights = abs(points[-1].value) * shape / shape[-1]
                ax.plot(d, heights, dashes, color="0.5", linewidth=0.9, label=guides.pop(name, None), zorder=1)
    first = lines[0]
    quantity = _MEASURES[measure].format(field=first.field, target="truth" if first.is_statistic else "limit")
    relative = " (relative)" * (measure in ("error", "bias") and first.relative)
    scale = (
        "log" if any(point.value for line in lines for point in line.points[measure] if not point.rounded) else "linear"
    )
    ax.set(xscale="log", yscale=scale, xlabel="d", ylabel=plain(quantity + relative))
    ax.legend(fontsize="small", frameon=False)
    return ax


def convergence(
    ds: xr.Dataset, field: str = "angles", component: int = 0, measure: str = "error", ax: Axes | None = None
) -> Axes:
    """One measure of `hd.rates` against d, with bars of two standard errors and thin lines of theory.

    By default that is the field's distance from its limit. The limit of an angle need not be 0, so the
    legend gives the angle itself at the largest d.

    Args:
        ds: a study over two or more values of d. Each value of its other dimensions gets a line.
        field: a field or a statistic.
        component: which entry, from 0.
        measure: "error", "bias", "mean" or "kolmogorov"; or "width", for an interval.
        ax: the axes to draw on; by default new ones.

    Returns:
        The axes.

    >>> import hdlss_jax as hd
    >>> ds = hd.study(hd.SpikedModel(), n=10, d="1e2:1e6:3", replicates=200, seed=0)
    >>> hd.plots.convergence(ds, "angles", ax=Figure().subplots()).get_ylabel()
    'mean distance of angles[0] from its limit'
    """
    lines = _lines(ds, field, component)
    return _convergence(lines, choice("measure", measure, lines[0].points), axes(ax))


def _has_phases(ds: xr.Dataset) -> bool:
    """Whether the study varies over d and single values of α, and nothing else."""
    return {name for name in grid_names(ds) if ds.sizes.get(name, 1) > 1} == {"alpha", "d"} and ds[
        "alpha"
    ].dtype.kind == "f"


def _phase_diagram(ds: xr.Dataset, lines: list[Curves], ax: Axes) -> Axes:
    lines = sorted(lines, key=lambda line: line.labels["alpha"])
    alphas, log_d = np.sort(ds["alpha"].values), np.log10(np.sort(ds["d"].values).astype(float))
    means, angle = np.array([[point.value for point in line.points["mean"]] for line in lines]), _is_angle(lines[0])
    norm = Normalize(0, 90) if angle else LogNorm() if means.min() > 0 else None
    mesh = ax.pcolormesh(log_d, alphas, np.degrees(means) if angle else means, cmap="cividis", norm=norm)
    ax.figure.colorbar(mesh, ax=ax, label=plain(f"mean of {lines[0].field}{', in degrees' * angle}"))
    boundary = np.unique(ds["tail_exponent"])[0]
    if alphas[0] < boundary < alphas[-1]:
        ax.axhline(boundary, color="white", linestyle="--", linewidth=1)
    ax.set(xlabel="log₁₀ d", ylabel="α")
    return ax


def phase_diagram(ds: xr.Dataset, field: str = "angles", component: int = 0, ax: Axes | None = None) -> Axes:
    """The mean of a field over α and d, with a dashed line at the boundary between the regimes.

    Args:
        ds: a study over α and d. Choose one value of any other dimension first, with `ds.sel`.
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
    lines = _lines(ds, field, component)
    if not _has_phases(ds) or "mean" not in lines[0].points or len(lines) != ds.sizes["alpha"]:
        raise InputError("ds must vary over d and two or more single values of alpha alone; narrow it with ds.sel")
    return _phase_diagram(ds, lines, axes(ax))


def overview(ds: xr.Dataset) -> Figure:
    """The picture of `hdlss study`: the first angle, its distance from its limit, and the phase diagram if any."""
    lines, count = _lines(ds, "angles", 0), 2 + _has_phases(ds)
    figure = Figure(figsize=(4.9 * count, 4.3), layout="constrained")
    angle, distance, *phases = figure.subplots(1, count)
    for series, line in enumerate(lines):
        _draw(angle, line.points["mean"], series, _label(line), math.degrees(1))
        means, biases = line.points["mean"], line.points["bias"]
        limits = np.degrees([mean.value - bias.value for mean, bias in zip(means, biases, strict=True)])
        label = "limit: noise at its mean for each d" if series == len(lines) - 1 else None
        angle.plot([float(mean.d) for mean in means], limits, color="0.5", linewidth=0.9, label=label, zorder=1)
    angle.set(xscale="log", xlabel="d", ylabel="mean angle, in degrees", ylim=(0, 90), title="The angle of û₁ to u₁")
    angle.legend(fontsize="small", frameon=False)
    _convergence(lines, "error", distance).set(title="Its distance from that limit", ylabel="mean distance, in radians")
    for ax in phases:
        _phase_diagram(ds, lines, ax).set_title("The angle over α and d")
    return figure
