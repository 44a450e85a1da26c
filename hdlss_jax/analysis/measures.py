"""What a table or a comparison shows of each estimator: its mean, its error against the truth, and so on."""

import dataclasses
import math

import numpy as np

from hdlss_jax._checks import InputError
from hdlss_jax.montecarlo import errors
from hdlss_jax.montecarlo.errors import Estimate
from hdlss_jax.montecarlo.summary import Entry

MEASURES = {
    "mean": "mean",
    "controlled": "controlled mean",
    "median": "median",
    "sd": "standard deviation",
    "bias": "bias",
    "mse": "mean squared error",
    "rmse": "root mean squared error",
    "mae": "mean absolute error",
    "frequency": "frequency",
    "coverage": "coverage",
    "width": "mean width",
}
OF_INTERVALS = ("coverage", "width")
AGAINST_TRUTH = ("bias", "mse", "rmse", "mae", "coverage")
PAIRED = ("mean", "controlled", "bias", "mse", "mae", *OF_INTERVALS)  # the means of one term for each replicate
_MOST_COUNTS = 50  # distinct values; a table of more would not fit on a page


def description(measure: str, relative: bool, baseline: str | None) -> str:
    """A measure in words, for a caption or an axis."""
    text = MEASURES[measure] + " of the ratio to the truth" * relative
    if relative and measure in AGAINST_TRUTH:
        text = MEASURES[measure] + ", relative to the truth"
    return text if baseline is None else f"{text}, less that of {baseline}"


def prepared(entry: Entry, measure: str, relative: bool) -> Entry:
    """An entry whose target is its truth, perhaps in units of that truth; refused if the measure does not apply."""
    if (entry.role == "interval") != (measure in OF_INTERVALS):
        kind = "is an interval: use coverage or width" if entry.role == "interval" else "is not an interval"
        raise InputError(f"measure={measure!r} does not apply to {entry.label}, which {kind}")
    if not relative and measure not in AGAINST_TRUTH:
        return dataclasses.replace(entry, target=None)
    if entry.target is None:
        asked = "relative=True" if relative else f"measure={measure!r}"
        raise InputError(f"{asked} needs a truth, and {entry.label} has none")
    if not relative:
        return entry
    if not entry.target.all():
        raise InputError(f"relative=True cannot divide {entry.label} by its truth, which is 0")
    return dataclasses.replace(entry, values=(entry.values.T / entry.target).T, target=np.ones(len(entry.target)))


def _terms(entry: Entry, measure: str) -> tuple[np.ndarray, float]:
    """The terms of which a measure is the mean, and the order from which their moments are infinite."""
    if measure in ("mean", "controlled"):
        return entry.values, entry.orders.values
    if measure == "width":
        return entry.widths, entry.orders.values
    if measure == "coverage":
        return entry.covers, math.inf
    error, order = entry.values - entry.target, entry.orders.error
    return (error**2, order / 2) if measure == "mse" else (np.abs(error) if measure == "mae" else error, order)


def estimate(entry: Entry, measure: str) -> Estimate:
    """One measure of a `prepared` entry that has no NaN."""
    if not len(entry.values):
        return Estimate()
    if measure == "controlled":
        return entry.controlled_mean()[0]
    if measure == "median":
        return errors.quantile(np.sort(entry.values), 0.5)
    if measure == "sd":
        return errors.standard_deviation(entry.values, entry.orders.values)
    if measure == "rmse":
        return errors.root_mean_square(*_terms(entry, "bias"))
    terms, order = _terms(entry, measure)
    return Estimate(math.inf) if measure == "mse" and order <= 1 else entry.mean_of(terms, order)


def difference(entry: Entry, baseline: Entry, measure: str) -> Entry:
    """A measure's terms less the baseline's, replicate by replicate. Its mean is the paired difference."""
    terms = [np.full(len(entry.values), np.nan) for _ in range(2)]
    for own, whole in zip(terms, (entry, baseline), strict=True):
        if whole.present.any():
            own[whole.present] = _terms(whole.without_missing(), measure)[0]
    control = None if entry.control is None or baseline.control is None else entry.control - baseline.control
    return Entry(entry.name, entry.index, "statistic", terms[0] - terms[1], control=control)


def counts(entry: Entry) -> dict[int, int]:
    """How often each value occurs, in an entry that has no NaN."""
    values, occurrences = np.unique(entry.values, return_counts=True)
    if len(values) > _MOST_COUNTS or not np.isfinite(values).all() or np.any(values != np.round(values)):
        raise InputError(f"measure='frequency' needs a count with at most {_MOST_COUNTS} values, not {entry.label}")
    return dict(zip(map(int, values), occurrences.tolist(), strict=True))


def frequency(events: int, replicates: int) -> Estimate:
    """The share of the replicates in which something happened."""
    return errors.mean_allowing_rare_events(1.0 * (np.arange(replicates) < events)) if replicates else Estimate()
