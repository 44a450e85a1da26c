"""Tables of a study, with Monte Carlo standard errors."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from hdlss_jax.analysis.entries import Series, series
from hdlss_jax.montecarlo import errors


def kolmogorov_terms(values: np.ndarray, limit: np.ndarray) -> np.ndarray:
    """One term for each replicate, whose mean is the largest gap between the two samples' cdfs."""
    both = np.concatenate([np.sort(values), np.sort(limit)])
    order = np.argsort(both, kind="stable")  # which merges the two runs
    points, gaps = both[order], np.cumsum(np.where(order < len(values), 1, -1))
    gaps[:-1] *= points[:-1] < points[1:]  # tied values count together
    worst = np.argmax(np.abs(gaps))
    return np.sign(gaps[worst]) * ((values <= points[worst]) * 1.0 - (limit <= points[worst]))


def _estimates(one: Series, quantiles: dict[str, float]) -> dict[str, errors.Estimate]:
    x, target = one.values, one.target
    if one.role == "interval":
        found = {"width": errors.mean(x[:, 1] - x[:, 0])}
        if target is not None:
            found["coverage"] = errors.mean(1.0 * ((x[:, 0] <= target) & (target <= x[:, 1])))
        return found
    found = {"mean": errors.mean(x), "sd": errors.standard_deviation(x)}
    found |= {label: errors.quantile(x, p) for label, p in quantiles.items()}
    if target is not None:
        found |= {"limit" if one.role == "field" else "truth": errors.mean(target)}
        found |= {"bias": errors.mean(x - target), "rmse": errors.root_mean_square(x - target)}
        if one.role == "field":
            found["kolmogorov"] = errors.mean(kolmogorov_terms(x, target))
    return found


def summarize(ds: xr.Dataset, fields: Any = None, quantiles: Sequence[float] = errors.QUANTILES) -> pd.DataFrame:
    """One row for each cell and entry, with each estimate's standard error in a column `*_se`.

    The estimates are the mean, SD and quantiles; the bias and RMSE against the limit from the same
    spike scores, or against a statistic's truth; the Kolmogorov distance to the limit; and an
    interval's width and coverage. `fields` names variables to give in full. By default the table
    has the leading entries of the main fields, and every statistic.
    """
    rows, levels = [], errors.named_quantiles(quantiles)
    for one in series(ds, fields):
        row = one.labels | {"field": one.entry}
        for name, (value, error) in _estimates(one, levels).items():
            row |= {name: float(value), f"{name}_se": float(error)}
        rows.append(row)
    return pd.DataFrame(rows)
