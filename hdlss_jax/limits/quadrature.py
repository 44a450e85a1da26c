"""Integrals of sharply peaked functions, many at once. Integrands are given by their logarithms."""

from collections.abc import Callable

import numpy as np
from numpy.polynomial import legendre
from scipy import special

Function = Callable[[np.ndarray], np.ndarray]

_REACH = 110.0  # the slowest tail here is exp(−|t|/2), which has fallen to 1e-24 by then
_STEP = 0.07
_GRID = _STEP * np.arange(-143, 144)
# The trapezoid rule after t = sinh(v)/100: it resolves a peak of width 0.003 and still reaches ±110.
OFFSETS, LOG_WEIGHTS = np.sinh(_GRID) / 100, np.log(_STEP * np.cosh(_GRID) / 100)

_NODES, _WEIGHTS = legendre.leggauss(16)
_TO_SERIES = legendre.legvander(_NODES, 15) * _WEIGHTS[:, None] * (np.arange(16) + 0.5)


def _evaluate(log_f: Function, t: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):  # far from the peak, terms overflow where the integrand is 0
        values = log_f(t)
    return np.where(values < np.inf, values, -np.inf)


def _peak(log_f: Function, count: int, reach: float, rounds: int) -> np.ndarray:
    """Where each of `count` functions is largest within ±reach, of shape (count, 1)."""
    centre = np.zeros((count, 1))
    for turn in range(rounds):
        t = centre + reach / 8**turn * np.linspace(-1, 1, 17)
        centre = np.take_along_axis(t, _evaluate(log_f, t).argmax(1)[:, None], 1)
    return centre


def log_integral(log_f: Callable[[np.ndarray, np.ndarray], np.ndarray], points: np.ndarray) -> np.ndarray:
    """log ∫ exp log_f(point, u) du over the real line, for each point."""

    def part(column: np.ndarray) -> np.ndarray:
        def at(u: np.ndarray) -> np.ndarray:
            return log_f(column, u)

        return special.logsumexp(_evaluate(at, _peak(at, len(column), _REACH, 5) + OFFSETS) + LOG_WEIGHTS, 1)

    column = points.reshape(-1, 1)
    parts = [part(column[start : start + 128]) for start in range(0, len(column), 128)]
    return np.concatenate([np.empty(0), *parts]).reshape(points.shape)


def bisect(too_low: Function, low: np.ndarray, high: np.ndarray, steps: int = 50) -> np.ndarray:
    """The upper end of a bracket, shrunk around the point at which `too_low` turns false."""
    width = high - low
    for _ in range(steps):
        width = width / 2
        low = low + width * too_low(low + width)
    return low + width


class Antiderivative:
    """The integral of a density on the real line, as Legendre series on panels graded from its peak.

    Attributes:
        edges: of the panels. One is at 0, where a density may have a kink.
        nodes, weights: a rule for expectations under the density.
        total: the density's mass, which is 1 but for the error of quadrature.
    """

    def __init__(self, log_f: Function) -> None:
        todo, done = self._panels(log_f), []
        for depth in range(40):
            half = np.diff(todo) / 2
            nodes = todo[:, :1] + half * (1 + _NODES)
            values = half * np.exp(_evaluate(log_f, nodes))
            series = values @ _TO_SERIES
            rough = np.abs(series[:, -2:]).sum(1) > np.minimum(1e-11, 1e-6 * series[:, 0]) + 1e-22
            rough &= depth < 39 and rough.sum() < 40  # more would be chasing the noise of an inner integral
            done.append((todo[~rough], nodes[~rough], values[~rough]))
            (left, right), middle = todo[rough].T, todo[rough].mean(1)
            todo = np.column_stack([np.append(left, middle), np.append(middle, right)])
            if not len(todo):
                break
        panels, nodes, values = map(np.concatenate, zip(*done, strict=True))
        order = np.argsort(panels[:, 0])
        self.total = float(np.sum(values @ _WEIGHTS))
        values = values[order] / self.total
        self.edges = np.append(panels[order, 0], panels.max())
        self.nodes, self.weights = nodes[order].ravel(), (values * _WEIGHTS).ravel()
        masses, series = values @ _WEIGHTS, (values @ _TO_SERIES).T
        # Summed from each end, so that both tails keep their digits.
        self._below, self._above = legendre.legint(series, lbnd=-1), -legendre.legint(series, lbnd=1)
        self._below[0, 1:] += np.cumsum(masses)[:-1]
        self._above[0, :-1] += np.cumsum(masses[::-1])[-2::-1]

    @staticmethod
    def _panels(log_f: Function) -> np.ndarray:
        peak = _peak(log_f, 1, _REACH, 15).item()
        steps = 2.0 ** np.arange(-45, 8)
        sides = peak + np.stack([-steps, steps])
        falls = _evaluate(log_f, np.array([peak])) - _evaluate(log_f, sides)
        edges = [np.array([peak])]
        for side, fall in zip(
            sides, falls, strict=True
        ):  # from where the peak starts to fall, to where nothing is left
            last = np.flatnonzero(fall < 70).max(initial=0) + 1
            edges.append(side[min(np.argmax(fall > 0.5), last) : last + 1])
        found = np.concatenate(edges)
        found = np.unique(np.append(found, np.clip(0, found.min(), found.max())))
        return np.column_stack([found[:-1], found[1:]])

    def mass(self, t: np.ndarray, upper: bool) -> np.ndarray:
        """The mass above t if `upper`, or else below it."""
        inside = np.clip(t, self.edges[0], self.edges[-1])
        panel = np.searchsorted(self.edges[1:-1], inside)
        local = 2 * (inside - self.edges[panel]) / np.diff(self.edges)[panel] - 1
        found = legendre.legval(local, (self._above if upper else self._below)[:, panel], tensor=False)
        return np.where(t == inside, np.clip(found, 0, 1), (t < inside) == upper)
