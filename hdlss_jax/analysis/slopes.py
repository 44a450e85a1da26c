"""Rates of convergence: slopes in log d, beside those that theory gives."""

import math
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special

from hdlss_jax._checks import InputError, real
from hdlss_jax.analysis.entries import Series, series
from hdlss_jax.analysis.summary import kolmogorov_terms
from hdlss_jax.montecarlo import errors


def is_relative(one: Series) -> bool:
    """Whether errors are divided by the target: for eigenvalues, and for a statistic whose truth is positive."""
    positive = one.role == "statistic" and one.target is not None and bool(np.all(one.target > 0))
    return one.name == "eigenvalues" or positive


def terms(one: Series) -> dict[str, np.ndarray]:
    """For each measure, terms (R, number of d) whose mean over replicates is that measure."""
    x, target = one.values, one.target
    if one.role == "interval":
        return {"width": x[..., 1] - x[..., 0]}
    if target is None:
        return {"mean": x}
    error = x - target
    if is_relative(one):
        error = np.divide(error, target, out=np.zeros_like(error), where=target > 0)
    found = {"error": np.abs(error), "bias": error, "mean": x}
    if one.role == "field":
        found["kolmogorov"] = np.column_stack([kolmogorov_terms(*pair) for pair in zip(x.T, target.T, strict=True)])
    return found


def theory(ds: xr.Dataset, one: Series) -> dict[str, float]:
    """The slopes of first-order perturbation theory at fixed n, for the measures where it gives one."""
    if one.role != "field" or "d" in ds["n"].dims or not one.index or "spike_exponents" not in ds.coords:
        return {}

    def setting(name: str) -> Any:
        return ds[name].isel(one.cell | {"d": 0}, missing_dims="ignore").values

    exponents = np.atleast_1d(setting("spike_exponents"))
    exponents = exponents[np.isfinite(exponents)]
    # Σλ grows as d^tail, and T's fluctuation as d^fluctuation.
    tail, fluctuation = float(setting("tail_exponent")), float(setting("fluctuation_exponent"))
    if not fluctuation < tail or np.ptp(exponents) > 0 or np.any(setting("population_eigenvalues") == 0):
        return {}
    alpha, m, rank = exponents[0], len(exponents), int(setting("n")) - ds.attrs.get("center", 0)
    signal, noise, mixing = alpha - tail, fluctuation - tail, min(fluctuation - alpha, 0)
    spherical = not str(setting("scores")).startswith("MultivariateT")
    if one.name == "eigenvalues":
        if one.index[0] >= m:
            pushed = spherical and one.index[0] == m < rank - 1  # the largest of several noise eigenvalues
            return {"error": noise, "mean": tail} | ({"bias": noise} if pushed else {})
        found = {"error": fluctuation - max(alpha, tail), "mean": max(alpha, tail)}
        if spherical and rank > m:
            found["bias"] = found["error"] + mixing
        if spherical and signal == 0 and m == 1:
            found["kolmogorov"] = 2 * noise * min(1, rank / 4)
        return found
    if one.name not in ("angles", "subspace_angles", "canonical_angles") or one.index[0] >= m or not spherical:
        return {"error": noise} if signal == 0 and one.name == "angles" and one.index[0] < m else {}
    if one.name == "angles" and m > 1:  # the spikes also turn among themselves
        return {"error": mixing + min(signal, 0) / 2, "mean": 0.0}
    size = -abs(signal) / 2  # of sin θ·cos θ
    return {"error": size + max(noise, 2 * mixing), "bias": size + 2 * max(noise, mixing), "mean": -max(signal, 0) / 2}


def along_d(ds: Any, fields: Any) -> list[Series]:
    """The study's series along d, which must have two or more values."""
    if isinstance(ds, xr.Dataset) and ds.sizes.get("d", 1) < 2:
        raise InputError("ds must be a study over two or more values of d")
    return list(series(ds, fields, "d"))


def rates(ds: xr.Dataset, fields: Any = None, level: float = 0.95) -> pd.DataFrame:
    """Least-squares slopes of log |measure| on log d, with intervals at `level`, beside `theory`.

    The measures are `error` and `bias`, the mean absolute and mean difference from the limit with
    the same spike scores, relative for eigenvalues; the `mean`; and the `kolmogorov` distance. The
    intervals come from each replicate's own effect on the slope, so they allow for the cells'
    correlation. A slope is NaN if at some d its measure is within three standard errors of 0.
    """
    z, found = special.ndtri(0.5 + real("level", level, 0, 1, strict=True) / 2), along_d(ds, fields)
    x = np.log(ds["d"].values.astype(float))
    weights = (x - x.mean()) / np.sum((x - x.mean()) ** 2)
    rows = []
    for one in found:
        expected = theory(ds, one)
        for measure, parts in terms(one).items():
            value, error = errors.mean(parts)
            slope = se = math.nan
            if np.all(np.abs(value) > 3 * error) and abs(np.sign(value).sum()) == len(x):
                slope, se = float(weights @ np.log(np.abs(value))), float(errors.mean(parts @ (weights / value))[1])
            fit = {"slope": slope, "se": se, "lower": slope - z * se, "upper": slope + z * se}
            fit["theory"] = expected.get(measure, math.nan) + 0.0  # never −0
            rows.append(one.labels | {"field": one.entry, "measure": measure} | fit)
    return pd.DataFrame(rows)
