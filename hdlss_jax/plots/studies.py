"""Pictures of a study: error against d, and the phase diagram over α and d."""

import math
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from hdlss_jax._checks import InputError, choice, integer
from hdlss_jax.analysis import slopes
from hdlss_jax.analysis.entries import Series
from hdlss_jax.montecarlo import errors
from hdlss_jax.plots.style import axes, line_style, plain
from hdlss_jax.studies.grid import AXES

_MEASURES = {
    "error": "mean absolute error",
    "bias": "size of the bias",
    "mean": "mean",
    "kolmogorov": "Kolmogorov distance",
    "width": "mean width",
}


def _entry(ds: xr.Dataset, field: str, component: int) -> list[Series]:
    component = integer("component", component, 0)
    found = [one for one in slopes.along_d(ds, field) if one.index[:1] in ((), (component,)) and not any(one.index[1:])]
    if not found:
        raise InputError(f"component={component} is not in {field} at every d")
    return found


def _label(labels: dict[str, Any]) -> str:
    names = {"alpha": "α", "sigma2": "σ²", "tau2": "τ²"}
    return plain(", ".join(f"{names.get(k, k)} = {f'{v:g}' if isinstance(v, float) else v}" for k, v in labels.items()))


def convergence(
    ds: xr.Dataset, field: str = "angles", component: int = 0, measure: str = "error", ax: Axes | None = None
) -> Axes:
    """One measure of `hd.rates` against d, with two standard errors, and thin lines of the theory's slope."""
    found, order = _entry(ds, field, component), np.argsort(ds["d"].values)
    d, curves = ds["d"].values[order].astype(float), [slopes.terms(one) for one in found]
    choice("measure", measure, curves[0])
    ax, guide = axes(ax), "theory's slope"
    for i, (one, curve) in enumerate(zip(found, curves, strict=True)):
        value, error = errors.mean(curve[measure][:, order])
        ax.errorbar(d, np.abs(value), 2 * error, markersize=4, label=_label(one.labels) or "simulated", **line_style(i))
        slope = slopes.theory(ds, one).get(measure, math.nan)
        if math.isfinite(slope):  # through the last point, where the theory holds best
            ax.plot(d, abs(value[-1]) * (d / d[-1]) ** slope, color="0.55", linewidth=0.8, label=guide, zorder=1)
            guide = "_nolegend_"
    relative = " (relative)" * (measure in ("error", "bias") and slopes.is_relative(found[0]))
    scale = "log" if any(np.any(curve[measure]) for curve in curves) else "linear"
    ax.set(xscale="log", yscale=scale, xlabel="d", ylabel=plain(f"{_MEASURES[measure]} of {found[0].entry}{relative}"))
    ax.legend(fontsize="small", frameon=False)
    return ax


def has_phases(ds: xr.Dataset) -> bool:
    """Whether the study varies over d and single values of α, and nothing else."""
    return {name for name in AXES if ds.sizes.get(name, 1) > 1} == {"alpha", "d"} and ds["alpha"].dtype.kind == "f"


def phase_diagram(ds: xr.Dataset, field: str = "angles", component: int = 0, ax: Axes | None = None) -> Axes:
    """The mean of a field over α and d. Choose one level of any other dimension first, with `ds.sel`."""
    found = _entry(ds, field, component)
    if not has_phases(ds) or found[0].role == "interval":
        raise InputError("ds must vary over d and two or more single values of alpha alone; narrow it with ds.sel")
    coords = {"alpha": [one.labels["alpha"] for one in found], "d": ds["d"].values}
    table = xr.DataArray([one.values.mean(0) for one in found], coords, tuple(coords)).sortby(["alpha", "d"])
    ax, angle = axes(ax), field.endswith("angles")
    limits: dict[str, Any] = {"vmin": 0, "vmax": 90} if angle else {"norm": "log"} if table.min() > 0 else {}
    values = np.degrees(table) if angle else table
    mesh = ax.pcolormesh(np.log10(table["d"].values.astype(float)), table["alpha"], values, cmap="cividis", **limits)
    ax.figure.colorbar(mesh, ax=ax, label=plain(f"mean of {found[0].entry}{', in degrees' * angle}"))
    boundary = np.unique(ds["tail_exponent"])[0]
    if table["alpha"].min() < boundary < table["alpha"].max():
        ax.axhline(boundary, color="white", linestyle="--", linewidth=1)
    ax.set(xlabel="log₁₀ d", ylabel="α")
    return ax
