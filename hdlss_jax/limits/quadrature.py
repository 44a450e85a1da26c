"""Integrals of sharply peaked functions, many at once. Integrands are given by their logarithms.

SciPy's `tanhsinh` and `elementwise.find_root` give the same digits in three to seven times as long.
"""

from collections.abc import Callable

import numpy as np
from numpy.polynomial import legendre
from scipy import special

from hdlss_jax.backend.threads import in_parts

Function = Callable[[np.ndarray], np.ndarray]

_REACH = 110.0  # the slowest tail here is exp(−|t|/2), which has fallen to 1e-24 by then
_STEP = 0.07
_GRID = _STEP * np.arange(-143, 144)
# The trapezoid rule after t = sinh(v)/100: it resolves a peak of width 0.003 and still reaches ±110.
OFFSETS, LOG_WEIGHTS = np.sinh(_GRID) / 100, np.log(_STEP * np.cosh(_GRID) / 100)

_POINTS_AT_ONCE = 128  # each has 287 nodes, and together they stay in cache
_FIRST_FALL, _LAST_FALL = 0.5, 70  # of a log density from its peak: panels grow from the first, and exp(−70) is nothing
_POINTS_FOR_A_SERIES = 48  # the nodes of a panel and of its two halves, which is what most intervals take
_MOST_ROUGH = 40  # panels to halve at once; more would be chasing the noise of an inner integral
_UNDERFLOW = -750  # below this logarithm a density is 0, and only the logarithm's leading digits can matter
_LOG_ERROR, _FAR_LOG_ERROR = 3e-11, 1e-7  # allowed in an interpolated log density: absolute, and relative past that
# The error allowed in a panel's mass: absolute, and relative so that a tail keeps digits; and a mass too small to mind.
_MASS_ERROR, _RELATIVE_MASS_ERROR, _NO_MASS = 1e-11, 1e-6, 1e-22

_NODES, _WEIGHTS = legendre.leggauss(16)
_TO_SERIES = legendre.legvander(_NODES, 15) * _WEIGHTS[:, None] * (np.arange(16) + 0.5)
_TO_POWERS = np.array([np.pad(legendre.leg2poly(row[: i + 1]), (0, 16 - i)) for i, row in enumerate(np.eye(17))]).T


def _evaluate(log_f: Function, t: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):  # far from the peak, terms overflow where the integrand is 0
        values = log_f(t)
    return np.where(values < np.inf, values, -np.inf)


def _peak(log_f: Function, count: int, rounds: int, flat: float = 0.0) -> tuple[np.ndarray, float]:
    """Where each of `count` functions is largest, of shape (count, 1), and how far to each side the last round looked.

    Each round zooms in 8 times, until every function falls by less than `flat` across the view.
    """
    centre = np.zeros((count, 1))
    for reach in _REACH / 8.0 ** np.arange(rounds):
        t = centre + reach * np.linspace(-1, 1, 17)
        logs = _evaluate(log_f, t)
        centre = np.take_along_axis(t, logs.argmax(1)[:, None], 1)
        if flat and np.all(logs.min(1) > logs.max(1) - flat):
            break
    return centre, reach


def log_integral(log_f: Callable[[np.ndarray, np.ndarray], np.ndarray], points: np.ndarray) -> np.ndarray:
    """log ∫ exp log_f(point, u) du over the real line, for each point."""

    def part(column: np.ndarray) -> np.ndarray:
        def at(u: np.ndarray) -> np.ndarray:
            return log_f(column, u)

        return special.logsumexp(_evaluate(at, _peak(at, len(column), 5)[0] + OFFSETS) + LOG_WEIGHTS, 1)

    return in_parts(part, points.reshape(-1, 1), _POINTS_AT_ONCE).reshape(points.shape)


def bisect(too_low: Function, low: np.ndarray, high: np.ndarray, steps: int = 50) -> np.ndarray:
    """The upper end of a bracket, shrunk around the point at which `too_low` turns false."""
    width = high - low
    for _ in range(steps):
        width = width / 2
        low = low + width * too_low(low + width)
    return low + width


def _graded_panels(log_f: Function) -> np.ndarray:
    """Edges that spread from the peak until nothing is left. One is at 0, where a density may have a kink."""
    centre, reach = _peak(log_f, 1, 15, _FIRST_FALL)
    peak, steps = centre.item(), 2.0 ** np.arange(np.floor(np.log2(reach / 8)), 8)
    sides = peak + np.stack([-steps, steps])
    falls = _evaluate(log_f, np.array([peak])) - _evaluate(log_f, sides)
    edges = [np.array([peak])]
    for side, fall in zip(sides, falls, strict=True):
        first, last = np.argmax(fall > _FIRST_FALL), np.flatnonzero(fall < _LAST_FALL).max(initial=0) + 1
        edges.append(side[min(first, last) : last + 1])
    joined = np.concatenate(edges)
    return np.unique(np.append(joined, np.clip(0, joined.min(), joined.max())))


def _refine(
    log_f: Function, edges: np.ndarray, is_rough: Callable[..., np.ndarray], depth: int
) -> tuple[np.ndarray, ...]:
    """Halve the panels that are rough, given their half widths and log_f at their nodes. Returns edges, nodes, logs."""
    left, right, done = edges[:-1], edges[1:], []
    for level in range(depth + 1):
        half = (right - left)[:, None] / 2
        nodes = left[:, None] + half * (1 + _NODES)
        logs = _evaluate(log_f, nodes)
        rough = is_rough(half, logs)
        rough &= level < depth and rough.sum() < _MOST_ROUGH
        done.append((left[~rough], nodes[~rough], logs[~rough]))
        if not rough.any():
            break
        middle = (left + right)[rough] / 2
        left, right = np.append(left[rough], middle), np.append(middle, right[rough])
    left, nodes, logs = map(np.concatenate, zip(*done, strict=True))
    order = np.argsort(left)
    return np.append(left[order], edges[-1]), nodes[order], logs[order]


class _Piecewise:
    """Legendre series, with a column for each panel, for points within the edges."""

    def __init__(self, edges: np.ndarray, series: np.ndarray) -> None:
        self._inner, self._middles, self._halves = edges[1:-1], (edges[1:] + edges[:-1]) / 2, np.diff(edges) / 2
        self.powers = _TO_POWERS[: len(series), : len(series)] @ series  # which lose nothing, as the series fall fast

    def __call__(self, t: np.ndarray) -> np.ndarray:
        panel = np.searchsorted(self._inner, t)
        local, total = (t - self._middles[panel]) / self._halves[panel], np.zeros_like(t)
        for row in self.powers[::-1]:
            total *= local
            total += row.take(panel, mode="clip")
        return total


class Interpolant:
    """A log density that is dear to compute, as Legendre series wherever they hold it to about 1e-11.

    The series for each interval between whole numbers are made when a call first has many points there.
    """

    def __init__(self, log_f: Function) -> None:
        self._log_f = log_f
        self._series: dict[int, _Piecewise] = {}

    def _series_from(self, start: int) -> _Piecewise:
        if start not in self._series:
            edges, _, logs = _refine(self._log_f, np.array([start, start + 1.0]), lambda _, logs: ~self._fits(logs), 6)
            series = _Piecewise(edges, (np.where(np.isinf(logs), 0, logs) @ _TO_SERIES).T)
            series.powers[0, ~self._fits(logs)] = np.nan
            series.powers[0, np.isinf(logs).all(1)] = -np.inf
            self._series[start] = series
        return self._series[start]

    @staticmethod
    def _fits(logs: np.ndarray) -> np.ndarray:
        with np.errstate(invalid="ignore", over="ignore"):
            error, top = np.abs(logs @ _TO_SERIES[:, -2:]).sum(1), logs.max(1)
        return np.isinf(top) | (error < np.where(top < _UNDERFLOW, -_FAR_LOG_ERROR * top, _LOG_ERROR))

    def __call__(self, t: np.ndarray) -> np.ndarray:
        starts, logs = np.floor(t), np.full_like(t, np.nan)
        for start, count in zip(*np.unique(starts[np.abs(t) < _REACH], return_counts=True), strict=True):
            if count >= _POINTS_FOR_A_SERIES:
                inside = starts == start
                logs[inside] = self._series_from(int(start))(t[inside])
        missed = np.isnan(logs)
        logs[missed] = self._log_f(t[missed])
        return logs


class Antiderivative:
    """The integral of a density on the real line, as Legendre series on panels graded from its peak.

    Attributes:
        edges: of the panels.
        nodes, weights: a rule for expectations under the density.
        total: the density's mass, which is 1 but for the error of quadrature.
    """

    def __init__(self, log_f: Function) -> None:
        def is_rough(half: np.ndarray, logs: np.ndarray) -> np.ndarray:
            series = half * np.exp(logs) @ _TO_SERIES
            return (
                np.abs(series[:, -2:]).sum(1) > np.minimum(_MASS_ERROR, _RELATIVE_MASS_ERROR * series[:, 0]) + _NO_MASS
            )

        self.edges, nodes, logs = _refine(log_f, _graded_panels(log_f), is_rough, 39)
        values = np.diff(self.edges)[:, None] / 2 * np.exp(logs)
        self.total = float(np.sum(values @ _WEIGHTS))
        values /= self.total
        self.nodes, self.weights = nodes.ravel(), (values * _WEIGHTS).ravel()
        masses, series = values @ _WEIGHTS, (values @ _TO_SERIES).T
        # Summed from each end, so that both tails keep their digits.
        below, above = legendre.legint(series, lbnd=-1), -legendre.legint(series, lbnd=1)
        below[0, 1:] += np.cumsum(masses)[:-1]
        above[0, :-1] += np.cumsum(masses[::-1])[-2::-1]
        self._below, self._above = _Piecewise(self.edges, below), _Piecewise(self.edges, above)
        self._grids: dict[bool, tuple[np.ndarray, np.ndarray]] = {}

    def mass(self, t: np.ndarray, upper: bool) -> np.ndarray:
        """The mass above t if `upper`, or else below it."""
        inside = np.clip(t, self.edges[0], self.edges[-1])
        masses = (self._above if upper else self._below)(inside)
        return np.where(t == inside, np.clip(masses, 0, 1), (t < inside) == upper)

    def grid(self, upper: bool) -> tuple[np.ndarray, np.ndarray]:
        """Rising masses, and the points that have them, so close that a line between two is a fair inverse."""
        if upper not in self._grids:
            t = np.append(np.linspace(self.edges[:-1], self.edges[1:], 512, endpoint=False, axis=1), self.edges[-1])
            t = t[::-1] if upper else t
            self._grids[upper] = np.maximum.accumulate(self.mass(t, upper)), t
        return self._grids[upper]

    def inverse(self, p: np.ndarray, upper: bool) -> np.ndarray:
        """The t whose `mass` is p. Each step along the grid's chord gains about three digits."""
        masses, points = self.grid(upper)
        step = np.searchsorted(masses[1:-1], p)
        start, stop, mass = points[step], points[step + 1], masses[step]
        rise = np.maximum(masses[step + 1] - mass, 1e-300)
        share = np.clip((p - mass) / rise, 0, 1)
        for _ in range(3):
            share = np.clip(share + (p - self.mass(start + share * (stop - start), upper)) / rise, 0, 1)
        return start + share * (stop - start)
