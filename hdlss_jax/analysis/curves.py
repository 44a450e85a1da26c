"""A study's measures as curves along d, with what theory says of each. Rates and plots are made from these."""

import collections
import dataclasses
import itertools
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import xarray as xr

from hdlss_jax._checks import InputError
from hdlss_jax.analysis.theory import asymptotic_slopes, predicted_measures
from hdlss_jax.montecarlo import errors
from hdlss_jax.montecarlo.summary import ROUNDING, Entry, is_rounding
from hdlss_jax.studies.entries import Place, entries

# Replicates are pooled into at most this many groups, whose spread gives a slope's standard error to 1%.
_GROUPS = 4096


class Measured(NamedTuple):
    """One measure at one d.

    Attributes:
        effects: each group of replicates' part in the value's Monte Carlo error. Cells share their replicates.
        rounded: whether the value is too small for float64 to measure.
        predicted: what theory gives at this d, or NaN.
    """

    d: int
    value: float
    se: float
    effects: np.ndarray
    rounded: bool
    predicted: float


@dataclasses.dataclass(frozen=True)
class Curves:
    """One entry's measures along d, at one value of each other dimension.

    Attributes:
        labels: those other values.
        relative: whether errors are divided by the target.
        missing: the most replicates that were NaN at one d.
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


def _points(place: Place, whole: Entry, relative: bool, center: bool) -> Iterator[tuple[str, Measured]]:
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
        yield measure, Measured(int(place["d"]), value, se, effects, rounded and measure != "mean", theory)


def _along_d(line: Iterable[tuple[Place, Entry]], center: bool) -> Curves:
    """The curves through one entry's cells. Only one cell's replicates are held at a time."""
    absolute: dict[str, list[Measured]] = collections.defaultdict(list)
    relative: dict[str, list[Measured]] = collections.defaultdict(list)
    missing, is_relative = 0, True
    for place, entry in line:
        # Errors are relative for eigenvalues, and for a statistic whose truth is positive at every d.
        positive = entry.role == "statistic" and entry.target is not None and not np.any(entry.target <= 0)
        is_relative &= positive or entry.name == "eigenvalues"
        for measure, point in _points(place, entry, True, center) if is_relative else ():
            relative[measure].append(point)
        for measure, point in _points(place, entry, False, center) if entry.name != "eigenvalues" else ():
            absolute[measure].append(point)
        missing = max(missing, int(np.count_nonzero(~entry.present)))
    points = {name: sorted(line, key=lambda x: x.d) for name, line in (relative if is_relative else absolute).items()}
    slopes = asymptotic_slopes(place, entry, center)
    return Curves(place.labels("d"), entry.label, entry.index, entry.is_statistic, is_relative, missing, points, slopes)


def curves(ds: xr.Dataset, fields: str | Iterable[str] | None) -> Iterator[Curves]:
    """The curves of each entry that has values at every d."""
    if not isinstance(ds, xr.Dataset) or ds.sizes.get("d", 1) < 2:
        raise InputError("ds must be a study from hd.study or hd.open_study, over two or more values of d")
    for _, line in itertools.groupby(entries(ds, fields, "d"), lambda pair: (pair[0].labels("d"), pair[1].label)):
        with np.errstate(all="ignore"):  # a statistic may be infinite, and a spike null
            found = _along_d(line, bool(ds.attrs.get("center", 0)))
        if {len(points) for points in found.points.values()} == {ds.sizes["d"]}:
            yield found
