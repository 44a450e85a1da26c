"""The one summary of results and studies: what is estimated for each entry, and how."""

import dataclasses
import functools
import math
import re
from collections.abc import Mapping

import numpy as np

from hdlss_jax.montecarlo import errors
from hdlss_jax.montecarlo.control import controlled_mean
from hdlss_jax.montecarlo.errors import Estimate
from hdlss_jax.montecarlo.moments import Orders, order_from_values

LIMIT_MEANING = "the same spike scores, with the tail's noise replaced by its mean at that d"
# The solvers' own relative error, a few units in float64's last place. No number of replicates averages it away.
ROUNDING = 2e-15
_RESOLVED = 50  # times ROUNDING; a smaller error against the limit is spoiled by more than Monte Carlo error


def entry_label(name: str, index: tuple[int, ...]) -> str:
    """An entry, named as it is indexed in one replicate: `inner_products[0,1]`."""
    return f"{name}[{','.join(map(str, index))}]" if index else name


def split_label(label: str) -> tuple[str, tuple[int, ...] | None]:
    """The name and the index in a label such as `angles[0]`. The index is None if there is none."""
    match = re.fullmatch(r"(.+)\[(\d+(?:, ?\d+)*)\]", label)
    return (match[1], tuple(map(int, match[2].split(",")))) if match else (label, None)


@dataclasses.dataclass(frozen=True)
class Entry:
    """One number of a field or statistic, such as `angles[0]`, in every replicate.

    Attributes:
        role: "field", "statistic" or "interval".
        values: of shape (R,), or (R, 2) for an interval.
        target: a field's limit or a statistic's truth, of shape (R,), if there is one.
        known_orders: from which moments are infinite; None if the law is unknown, as a statistic's is.
        missing: how many replicates were left out for being NaN.
        control: of shape (R,), the limit less its mean, if the study has that.
    """

    name: str
    index: tuple[int, ...]
    role: str
    values: np.ndarray
    target: np.ndarray | None = None
    known_orders: Orders | None = None
    missing: int = 0
    control: np.ndarray | None = None

    @property
    def label(self) -> str:
        """Such as `angles[0]`."""
        return entry_label(self.name, self.index)

    def numbers(self) -> list["Entry"]:
        """The values alone, as entries of one number each: an interval has two. A field keeps its limit."""
        if self.role == "interval":
            return [Entry(self.name, (*self.index, end), "statistic", self.values[:, end]) for end in (0, 1)]
        return [self if self.role == "field" else dataclasses.replace(self, target=None)]

    def limit(self) -> "Entry":
        """A field's limit, as an entry of its own."""
        assert self.target is not None
        return Entry(self.name, self.index, self.role, self.target, known_orders=Orders(self.orders.target))

    @functools.cached_property
    def present(self) -> np.ndarray:
        """Which replicates have a value and a target."""
        absent = np.isnan(self.values) if self.values.ndim == 1 else np.isnan(self.values).any(1)
        return ~absent if self.target is None else ~(absent | np.isnan(self.target))

    def without_missing(self) -> "Entry":
        """The replicates that are not NaN, with a count of the others."""
        missing = len(self.values) - int(np.count_nonzero(self.present))
        if not missing:
            return self
        target = None if self.target is None else self.target[self.present]
        # Over only some of the replicates, the control's mean is no longer 0.
        return dataclasses.replace(self, values=self.values[self.present], target=target, missing=missing, control=None)

    @functools.cached_property
    def orders(self) -> Orders:
        """From which moments are infinite, judged from the replicates if need be."""
        if self.known_orders:
            return self.known_orders
        if self.role == "interval":
            return Orders(order_from_values(self.widths))
        if self.target is None:
            return Orders(order_from_values(self.values))
        return Orders(*map(order_from_values, (self.values, self.target, self.values - self.target)))

    @property
    def is_statistic(self) -> bool:
        """Whether it comes from a `Statistic`, of which nothing is known but its replicates."""
        return self.role in ("statistic", "interval")

    @property
    def widths(self) -> np.ndarray:
        """Of an interval."""
        return self.values[:, 1] - self.values[:, 0]

    @property
    def covers(self) -> np.ndarray:
        """1 where an interval holds its truth, and 0 elsewhere."""
        return 1.0 * ((self.values[:, 0] <= self.target) & (self.target <= self.values[:, 1]))

    def mean_of(self, terms: np.ndarray, order: float) -> Estimate:
        """The mean of terms made from this entry. A user's statistic may be a rare event, as no field is."""
        return (errors.mean_allowing_rare_events if self.is_statistic else errors.mean)(terms, order)

    def mean(self) -> Estimate:
        """Of the values."""
        return self.mean_of(self.values, self.orders.values)

    def controlled_mean(self) -> tuple[Estimate, np.ndarray]:
        """The mean with the control's help, if there is one; and what the control leaves of the values."""
        if self.control is None:
            return self.mean(), self.values
        return controlled_mean(self.values, self.control, self.mean())


def is_rounding(error: float, size: float) -> bool:
    """Whether an error is too small, beside numbers of this size, for float64 to measure it."""
    return error < _RESOLVED * ROUNDING * size


def _against_target(entry: Entry, target: np.ndarray, ordered: np.ndarray) -> dict[str, Estimate]:
    error, orders = entry.values - target, entry.orders
    bias, rmse = entry.mean_of(error, orders.error), errors.root_mean_square(error, orders.error)
    if entry.role != "field":
        return {"truth": errors.mean(target, orders.target), "bias": bias, "rmse": rmse}
    size = abs(float(ordered[len(ordered) // 2]))
    bias, rmse = (Estimate(value, max(se, ROUNDING * size)) for value, se in (bias, rmse))
    kolmogorov = Estimate()
    if not is_rounding(rmse.value, size):
        kolmogorov = errors.mean_allowing_rare_events(errors.kolmogorov_terms(entry.values, target, ordered))
    table = {"limit": errors.mean(target, orders.target)}
    if entry.control is not None:  # the limit's mean as the control has it, from a formula or from extra replicates
        table["controlled_limit"] = errors.mean(target - entry.control, orders.target)
    return table | {"bias": bias, "rmse": rmse, "kolmogorov": kolmogorov}


def estimates(entry: Entry, quantiles: Mapping[str, float], controlled: bool = False) -> dict[str, Estimate]:
    """Every estimate for an entry that has no NaN, by name. `quantiles` maps labels to probabilities."""
    x, target = entry.values, entry.target
    if not len(x):
        return dict.fromkeys(["width"] if entry.role == "interval" else ["mean", "sd", *quantiles], Estimate())
    with np.errstate(invalid="ignore", over="ignore"):  # a statistic may be infinite
        if entry.role == "interval":
            table = {"width": entry.mean_of(entry.widths, entry.orders.values)}
            if target is not None:
                table["coverage"] = entry.mean_of(entry.covers, math.inf)
            return table
        ordered = np.sort(x)
        table = {"mean": entry.mean()} | ({"controlled": entry.controlled_mean()[0]} if controlled else {})
        table["sd"] = errors.standard_deviation(x, entry.orders.values)
        table |= {label: errors.quantile(ordered, p) for label, p in quantiles.items()}
        table |= {} if target is None else _against_target(entry, target, ordered)
    if entry.role == "statistic" and ordered[0] == ordered[-1]:  # it may yet vary, by any amount
        table |= {name: Estimate(table[name].value) for name in ("sd", "rmse") if name in table}
    return table
