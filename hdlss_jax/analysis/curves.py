"""A study's measures as curves along d or n, with what theory says of each, for rates and plots."""

import collections
import dataclasses
import itertools
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import xarray as xr

from hdlss_jax._checks import InputError, brief
from hdlss_jax.analysis.theory import asymptotic_slopes, predicted_measures
from hdlss_jax.montecarlo import errors
from hdlss_jax.montecarlo.summary import ROUNDING, Entry, is_rounding
from hdlss_jax.studies.entries import Place, check_study, entries
from hdlss_jax.studies.grid import varying_names

# Replicates are pooled into at most this many groups, whose spread gives a slope's standard error to 1%.
_GROUPS = 4096


class Measured(NamedTuple):
    """One measure in one cell.

    Attributes:
        x: the cell's place on the curve, which is usually its d.
        effects: each group of replicates' part in the value's Monte Carlo error. Cells share their replicates.
        rounded: whether the value is too small for float64 to measure.
        predicted: what theory gives in this cell, or NaN.
    """

    x: float
    value: float
    se: float
    effects: np.ndarray
    rounded: bool
    predicted: float


@dataclasses.dataclass(frozen=True)
class Curves:
    """One entry's measures along one dimension, at one value of each other dimension.

    Attributes:
        labels: those other values.
        relative: whether errors are divided by the target.
        missing: the most replicates that were NaN in one cell.
        asymptotic: the slopes that theory gives as d → ∞.
    """

    labels: dict[str, float | str]
    field: str
    index: tuple[int, ...]
    is_statistic: bool
    relative: bool
    missing: int
    points: dict[str, list[Measured]]
    asymptotic: dict[str, float]


def _terms(entry: Entry, relative: bool) -> Iterator[tuple[str, np.ndarray, float]]:
    """Each measure's name, the terms of which it is the mean, and the order from which their moments are infinite."""
    x, target, orders = entry.values, entry.target, entry.orders
    if entry.role == "interval":
        yield "width", entry.widths, orders.values
        return
    if target is not None:
        error, order = x - target, orders.error
        if relative:
            error /= target if target.all() else np.where(target > 0, target, math.inf)
            order = order if entry.is_statistic else math.inf  # a heavy score scales both eigenvalue and limit
        yield "error", np.abs(error), order
        yield "bias", error, order
    yield "mean", x, orders.values
    if entry.role == "field" and target is not None:
        yield "kolmogorov", errors.kolmogorov_terms(x, target), math.inf


def _effects(terms: np.ndarray, mean: float, present: np.ndarray) -> np.ndarray:
    """Each group's sum of (term − mean)/R, scaled so that the squares add up to the squared standard error."""
    deviations = terms - mean
    if len(terms) < len(present):
        deviations, kept = np.zeros(len(present)), deviations
        deviations[present] = kept
    groups = min(len(present), _GROUPS)
    if groups < len(present):
        deviations = np.add.reduceat(deviations, np.arange(groups) * len(present) // groups)
    return deviations * (math.sqrt(groups / max(groups - 1, 1)) / len(terms))


def _points(place: Place, x: float, whole: Entry, relative: bool, center: bool) -> Iterator[tuple[str, Measured]]:
    """Each measure of an entry in one cell."""
    entry, rounded = whole.without_missing(), False
    if not len(entry.values):
        return
    predicted = predicted_measures(place, entry, center) if entry.role == "field" else {}
    size = 1 if relative else float(np.median(np.abs(entry.values[:_GROUPS])))
    for measure, terms, order in _terms(entry, relative):
        value, se = errors.mean_allowing_rare_events(terms) if measure == "kolmogorov" else entry.mean_of(terms, order)
        if measure == "error":
            rounded = is_rounding(value, size)
        if measure == "bias":
            se = max(se, ROUNDING * size)
        effects, theory = _effects(terms, value, whole.present), predicted.get(measure, math.nan)
        yield measure, Measured(x, value, se, effects, rounded and measure != "mean", theory)


def _through(line: Iterable[tuple[Place, Entry]], x: str, along: str, center: bool) -> Curves:
    """The curves through one entry's cells. Only one cell's replicates are held at a time."""
    absolute: dict[str, list[Measured]] = collections.defaultdict(list)
    relative: dict[str, list[Measured]] = collections.defaultdict(list)
    missing, is_relative = 0, True
    for place, entry in line:
        at = float(place[x])
        # Errors are relative for eigenvalues, and for a statistic whose truth is positive all along the curve.
        positive = entry.role == "statistic" and entry.target is not None and not np.any(entry.target <= 0)
        is_relative &= positive or entry.name == "eigenvalues"
        for measure, point in _points(place, at, entry, True, center) if is_relative else ():
            relative[measure].append(point)
        for measure, point in _points(place, at, entry, False, center) if entry.name != "eigenvalues" else ():
            absolute[measure].append(point)
        missing = max(missing, int(np.count_nonzero(~entry.present)))
    chosen = relative if is_relative else absolute
    points = {name: sorted(line, key=lambda point: point.x) for name, line in chosen.items()}
    slopes, labels = asymptotic_slopes(place, entry, center) if along == "d" else {}, place.labels(along)
    return Curves(labels, entry.label, entry.index, entry.is_statistic, is_relative, missing, points, slopes)


def sizes(ds: xr.Dataset) -> list[str]:
    """The names that can go on a logarithmic axis: distinct positive numbers along one dimension. d and n are first."""
    check_study(ds)
    values = {name: ds[name].values for name in varying_names(ds) if ds[name].ndim == 1}
    return [name for name, x in values.items() if x.dtype.kind in "iuf" and x.min() > 0 and len(set(x)) == len(x)]


def check_size(ds: xr.Dataset, x: str | None) -> str:
    """The name that curves go along: `x`, or by default the first that can serve."""
    names = sizes(ds)
    if not names:
        raise InputError(
            "ds must be a study over two or more values of d, of n, or of another positive number; "
            "hd.table and hd.plots.compare take any study"
        )
    if x is not None and x not in names:
        raise InputError(f"x={brief(x)} is not a size along one dimension of ds; give x= one of {', '.join(names)}")
    return x or names[0]


def curves(ds: xr.Dataset, fields: str | Iterable[str] | None, x: str = "d") -> Iterator[Curves]:
    """The curves of each entry that has values at every x."""
    x = check_size(ds, x)
    along = str(ds[x].dims[0])
    pairs = entries(ds, fields, along)
    for _, line in itertools.groupby(pairs, lambda pair: (pair[0].labels(along), pair[1].label)):
        with np.errstate(all="ignore"):  # a statistic may be infinite, and a spike null
            found = _through(line, x, along, bool(ds.attrs.get("center", 0)))
        if {len(points) for points in found.points.values()} == {ds.sizes[along]}:
            yield found
