"""Rates of convergence: slopes in log d, beside those that theory gives."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special

from hdlss_jax._checks import real
from hdlss_jax.analysis.curves import Curves, Measured, curves
from hdlss_jax.montecarlo.errors import Estimate

TOO_SMALL = "d is too small for the asymptotic slope"
_CLEAR_OF_ZERO = 3  # standard errors; nearer to 0 than this, a measure's logarithm is mostly noise
SAME_SLOPE = 0.02  # slopes this close part by under 5% for each tenfold d


def _weights(points: Sequence[Measured]) -> np.ndarray:
    """What the logarithm at each d is multiplied by, in a least-squares slope."""
    x = np.log([point.x for point in points])
    return (x - x.mean()) / np.sum((x - x.mean()) ** 2)


def _slope(points: Sequence[Measured], values: Sequence[float]) -> float:
    """The slope of log |values|; NaN unless they have one sign."""
    if len(points) < 2 or not (all(value > 0 for value in values) or all(value < 0 for value in values)):
        return math.nan
    return float(_weights(points) @ np.log(np.abs(values)))


def _obstacle(points: Sequence[Measured], x: str) -> str | None:
    """Why these points give no slope, or None if they give one."""
    if len(points) < 2:
        return "lost in float64 rounding"
    if any(math.isinf(point.se) for point in points):
        return "infinite variance"
    if any(not point.value or abs(point.value) <= _CLEAR_OF_ZERO * point.se for point in points):
        return f"too near 0 at some {x}"
    return "changes sign" if len({point.value > 0 for point in points}) > 1 else None


def _fit(points: Sequence[Measured]) -> Estimate:
    """The slope. Its standard error comes from each group of replicates' effect on it, through every d at once."""
    shared, unseen = np.zeros_like(points[0].effects), 0.0
    for weight, point in zip(_weights(points), points, strict=True):
        effects = point.effects / point.value
        shared += weight * effects
        if not effects.any():  # every replicate agrees, and the standard error is all for rare events
            unseen += (weight * point.se / point.value) ** 2
    return Estimate(_slope(points, [point.value for point in points]), math.sqrt(shared @ shared + unseen))


def _row(line: Curves, measure: str, x: str, z: float) -> dict[str, float | str]:
    points = [point for point in line.points[measure] if not point.rounded]
    obstacle = _obstacle(points, x)
    slope, se = Estimate() if obstacle else _fit(points)
    theory = line.asymptotic.get(measure, math.nan) + 0.0  # never −0
    predicted = _slope(points, [point.predicted for point in points])
    too_small = abs(predicted - theory) > SAME_SLOPE or abs(slope - theory) > SAME_SLOPE + _CLEAR_OF_ZERO * se
    notes = [obstacle] if obstacle else [TOO_SMALL] if too_small else []
    if not obstacle and len(points) < len(line.points[measure]):
        notes.append(f"fitted from {x}={points[0].x:g} to {points[-1].x:g}: the rest is lost in float64 rounding")
    if line.missing:
        notes.append(f"up to {line.missing:,} replicates are NaN")
    fit = {"slope": slope, "se": se, "lower": slope - z * se, "upper": slope + z * se}
    expected = {"predicted": predicted, "theory": theory}
    return {**line.labels, "field": line.field, "measure": measure, **fit, **expected, "note": "; ".join(notes)}


def rates(ds: xr.Dataset, fields: str | Iterable[str] | None = None, level: float = 0.95, x: str = "d") -> pd.DataFrame:
    """Least-squares slopes of log |measure| on log d, beside those of theory.

    The measures are `error` and `bias`, the mean absolute and mean difference from the limit with the
    same spike scores, relative for eigenvalues; the `mean`; and the `kolmogorov` distance.

    Args:
        ds: a study over two or more values of d, or of `x`.
        fields: names of variables to give in full; by default those of `summarize`.
        level: of the intervals. They cover Monte Carlo error, and allow for the cells' correlation.
        x: what takes the place of d, such as "n" or a design's own name. There is then no asymptotic slope.

    Returns:
        A row for each entry and measure, at each value of the other dimensions. It has the `slope`, with
        its `se`, `lower` and `upper`; the slope that is `predicted` over these d; the asymptotic one, as
        `theory`; and a `note` that says why a slope is NaN, or that d is too small for the asymptotic one.

    >>> import hdlss_jax as hd
    >>> ds = hd.study(hd.SpikedModel(), n=10, d="1e4:1e8:3", seed=0)
    >>> hd.rates(ds, "angles")[["measure", "slope", "predicted", "theory"]].head(1).round(2)
      measure  slope  predicted  theory
    0   error   -0.5       -0.5    -0.5
    """
    z = float(special.ndtri(0.5 + real("level", level, 0, 1, strict=True) / 2))
    return pd.DataFrame([_row(line, measure, x, z) for line in curves(ds, fields, x) for measure in line.points])
