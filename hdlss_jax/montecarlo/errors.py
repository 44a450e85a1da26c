"""Monte Carlo estimates from one number's replicates, each with its standard error.

`order` is the order from which that number's moments are infinite. Where an estimate's variance is
infinite, so is its standard error, however steady the replicates in hand may look.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hdlss_jax._checks import real

QUANTILES = (0.05, 0.5, 0.95)
_NORMAL_95 = 1.96
_FEW_EVENTS = 10  # with fewer, their observed rate is too rough to set its own standard error
_SAFE_SQUARES = 1e-280, 1e280  # a sum of squares in this range neither overflowed nor lost digits
_STRIDE = 8  # of the first search for the largest gap between two cdfs


class Estimate(NamedTuple):
    """A value, and its Monte Carlo standard error. Each is NaN where there is none."""

    value: float = math.nan
    se: float = math.nan


def norm(x: np.ndarray) -> float:
    """√Σx², even where the squares are out of float64's range."""
    squares = np.einsum("i,i", x, x)
    if _SAFE_SQUARES[0] < squares < _SAFE_SQUARES[1]:
        return math.sqrt(squares)
    size = float(np.abs(x).max())
    return size * float(np.linalg.norm(x / size)) if 0 < size < math.inf else size


def is_constant(x: np.ndarray) -> bool:
    """Whether all the replicates are equal."""
    return bool(x[0] == x[-1] and np.all(x == x[0]))


def mean(x: np.ndarray, order: float = math.inf) -> Estimate:
    """The mean. One replicate gives no standard error."""
    count = len(x)
    if count == 1:
        return Estimate(float(x[0]))
    if is_constant(x):
        return Estimate(float(x[0]), 0.0)
    centre = float(x.sum()) / count
    return Estimate(centre, norm(x - centre) / math.sqrt(count * (count - 1)) if order > 2 else math.inf)


def mean_allowing_rare_events(x: np.ndarray, order: float = math.inf) -> Estimate:
    """The mean of a number that may take a second value so rarely that few replicates show it, or none.

    Its standard error is then that of Agresti and Coull, who add two events of each kind. A constant
    0 or 1 counts as an indicator. Any other constant has no standard error: its jump is unknown.
    """
    plain, count, low, high = mean(x, order), len(x), x.min(), x.max()
    lows, highs = np.count_nonzero(x == low), np.count_nonzero(x == high)
    if low == high:
        events, jump = 0, 1.0 if low in (0, 1) else math.nan
    elif lows + highs == count and min(lows, highs) < _FEW_EVENTS:
        events, jump = int(min(lows, highs)), float(high - low)
    else:
        return plain
    rate = (events + 2) / (count + 4)
    return Estimate(plain.value, jump * math.sqrt(rate * (1 - rate) / count))


def root_mean_square(x: np.ndarray, order: float = math.inf) -> Estimate:
    """√mean(x²), with its standard error by the delta method."""
    if order <= 2:
        return Estimate(math.inf)
    value = norm(x) / math.sqrt(len(x))
    squares = x / (value or 1)
    squares *= squares
    return Estimate(value, value * mean(squares, order / 2).se / 2)


def standard_deviation(x: np.ndarray, order: float = math.inf) -> Estimate:
    """The sample standard deviation."""
    if len(x) == 1:
        return Estimate()
    value, se = root_mean_square(x - (x[0] if is_constant(x) else x.sum() / len(x)), order)
    correction = math.sqrt(len(x) / (len(x) - 1))
    return Estimate(value * correction, se * correction)


def quantile(ordered: np.ndarray, p: float) -> Estimate:
    """A quantile of sorted values. Its standard error comes from the order statistics that bracket it at 95%."""

    def at(p: float) -> float:
        index, fraction = divmod(p * (len(ordered) - 1), 1)
        below = float(ordered[int(index)])
        above = float(ordered[int(index) + 1]) if fraction else below
        return below if below == above else (1 - fraction) * below + fraction * above

    step = math.sqrt(p * (1 - p) / len(ordered))
    low, high = max(p - _NORMAL_95 * step, 0), min(p + _NORMAL_95 * step, 1)
    return Estimate(at(p), (at(high) - at(low)) / (high - low) * step if len(ordered) > 1 else math.nan)


def named_quantiles(quantiles: Sequence[float]) -> dict[str, float]:
    """Probabilities by their labels, such as "5%"."""
    return {f"{100 * real('quantiles', p, 0, 1, strict=True):g}%": float(p) for p in np.atleast_1d(quantiles)}


def _largest_lead(first: np.ndarray, second: np.ndarray) -> tuple[int, float]:
    """The most by which one sorted sample outnumbers another up to some point, and that point."""
    index = np.arange(0, len(first), _STRIDE)
    leads = index + 1 - np.searchsorted(second, first[::_STRIDE], "right")
    # A lead grows by at most 1 a step, so most strides cannot hold the largest.
    index = (index[leads + _STRIDE > leads.max(), None] + np.arange(_STRIDE)).ravel()
    index = index[index < len(first)]
    leads = index + 1 - np.searchsorted(second, first[index], "right")
    return (int(leads.max()), float(first[index[leads.argmax()]])) if leads.max() > 0 else (0, math.inf)


def kolmogorov_terms(x: np.ndarray, limit: np.ndarray, ordered: np.ndarray | None = None) -> np.ndarray:
    """A term for each replicate, whose mean is the largest gap between two cdfs. `ordered` is x, if already sorted."""
    ordered, ordered_limit = np.sort(x) if ordered is None else ordered, np.sort(limit)
    ahead, behind = _largest_lead(ordered, ordered_limit), _largest_lead(ordered_limit, ordered)
    leader, follower, point = (x, limit, ahead[1]) if ahead[0] >= behind[0] else (limit, x, behind[1])
    return (leader <= point).view(np.int8) - (follower <= point).view(np.int8)
