"""The interface of a limit law, and the two kinds that need no formula: a point mass and a sample."""

import abc
import functools
import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from hdlss_jax._checks import InputError, brief, check_room, real
from hdlss_jax.backend.threads import in_parts
from hdlss_jax.limits.arguments import RandomState, Size, as_numbers, draw_arguments
from hdlss_jax.limits.lookup import MANY_POINTS, looked_up

POINTS_AT_ONCE = 2**14  # so that the arrays of one step stay in cache
ROUNDING = 1e-12  # values this close, in relative terms, are one atom
_CHANCE_REPEATS = 4  # scores are float32, so a sample of a continuous law repeats a value up to this often
_LOGARITHM_SIZE = 100.0  # a log density is the sum of terms about this large, and so has their rounding
_FAR = np.array([2.0**40, 2.0**80])  # multiples of a law's median, at which a function shows its order of growth


def _evaluate(func: Callable[[Any], ArrayLike] | None, points: np.ndarray) -> np.ndarray:
    """A user's function at each point. SciPy passes one number at a time, so it need not take arrays."""
    try:
        with np.errstate(over="ignore"):
            return np.broadcast_to(np.asarray(points if func is None else func(points), float), points.shape)
    except (TypeError, ValueError):
        return np.fromiter(map(func or float, points), float)


class Described:
    """What a law is the law of, and how it is computed.

    Attributes:
        kind: "closed form", "quadrature", "point mass" or "empirical".
        samples: how many draws of the limit an empirical law rests on; otherwise None.
        description: the quantity and the theorem.
        n_grows: whether it is a law of `proportional`, whose eigenvalues are not divided by a power of d.
    """

    kind: str
    samples: int | None = None
    description = "a limit"
    n_grows = False

    @property
    def empirical(self) -> bool:
        """Whether the law was sampled, and so has Monte Carlo error."""
        return self.kind == "empirical"

    def __repr__(self) -> str:
        return f"<Law of {self.description}: {self.kind}{f', from {self.samples:,} draws' if self.samples else ''}>"


AnyLaw = TypeVar("AnyLaw", bound=Described)


class Law(Described, abc.ABC):
    """The law of one number, with the methods of a frozen SciPy distribution. All take arrays.

    `pdf`, `logpdf`, `cdf` and `sf` take a number or an array of values x, and `ppf` and `isf` one of probabilities q.
    Each returns an array of the same shape, or a NumPy float for a number.

    Attributes:
        atoms: the values that have positive probability. The density there is infinite.
        tail_index: the order from which the moments are infinite.

    >>> import hdlss_jax as hd
    >>> law = hd.limits.eigenvalue(hd.SpikedModel(), n=10)  # (χ²_10 + 1)/10
    >>> law.cdf([1, 2]).round(3).tolist(), round(law.median(), 3), round(law.var(), 3)
    ([0.468, 0.96], 1.034, 0.2)
    """

    atoms = np.empty(0)
    tail_index = np.inf
    _is_smooth = True  # so that a table of polynomials can stand in for its formulas

    @abc.abstractmethod
    def support(self) -> tuple[float, float]:
        """The least and greatest values."""

    @abc.abstractmethod
    def _logpdf(self, x: np.ndarray) -> np.ndarray: ...

    @abc.abstractmethod
    def _mass(self, x: np.ndarray, upper: bool) -> np.ndarray: ...

    @abc.abstractmethod
    def _quantile(self, p: np.ndarray, upper: bool) -> np.ndarray: ...

    @abc.abstractmethod
    def nodes_and_weights(self) -> tuple[np.ndarray, np.ndarray]:
        """A rule for expectations. The weights may have any sum."""

    @abc.abstractmethod
    def _draw(self, count: int, rng: np.random.Generator) -> np.ndarray: ...

    def _apply(
        self, function: Callable[..., np.ndarray], x: np.ndarray, *arguments: bool, least_size: float = 0.0
    ) -> np.ndarray:
        """One of the private methods, at points of any shape. See `looked_up` for `least_size`."""

        def part(points: np.ndarray) -> np.ndarray:
            result, known = np.full(len(points), np.nan), ~np.isnan(points)
            with np.errstate(divide="ignore", over="ignore"):
                result[known] = function(points[known], *arguments)
            return result

        check_room("an argument of this size", 2 * x.size)
        at = functools.partial(in_parts, part, size=POINTS_AT_ONCE)
        values = looked_up(at, x.ravel(), least_size) if self._is_smooth and x.size > MANY_POINTS else at(x.ravel())
        return values.reshape(x.shape)[()]

    def logpdf(self, x: ArrayLike) -> np.ndarray:
        """The logarithm of the density."""
        return self._apply(self._logpdf, as_numbers("x", x), least_size=_LOGARITHM_SIZE)

    def pdf(self, x: ArrayLike) -> np.ndarray:
        """The density: 0 outside the support, and infinite at an atom."""
        return np.exp(self.logpdf(x))

    def cdf(self, x: ArrayLike) -> np.ndarray:
        """P(X ≤ x)."""
        return np.minimum(self._apply(self._mass, as_numbers("x", x), False), 1)

    def sf(self, x: ArrayLike) -> np.ndarray:
        """P(X > x)."""
        return np.minimum(self._apply(self._mass, as_numbers("x", x), True), 1)

    def _invert(self, q: ArrayLike, upper: bool) -> np.ndarray:
        p = as_numbers("q", q)
        if not np.all((p >= 0) & (p <= 1)):
            raise InputError(f"q must hold probabilities from 0 to 1, not {brief(q)}")
        return np.clip(self._apply(self._quantile, p, upper), *self.support())

    def ppf(self, q: ArrayLike) -> Any:
        """The quantile function."""
        return self._invert(q, False)

    def isf(self, q: ArrayLike) -> np.ndarray:
        """The inverse of `sf`."""
        return self._invert(q, True)

    def median(self) -> float:
        """The median."""
        return float(self.ppf(0.5))

    def interval(self, confidence: float = 0.95) -> tuple[float, float]:
        """The ends of the interval that holds the probability `confidence` and leaves equal tails."""
        tail = (1 - real("confidence", confidence, 0, 1)) / 2
        return float(self.ppf(tail)), float(self.isf(tail))

    def _nodes_between(self, low: float, high: float) -> tuple[np.ndarray, np.ndarray]:
        """Nodes from low to high, and their probabilities: the tanh-sinh rule on the quantile function."""
        upper = bool(self.cdf(low) > 0.5)  # count from the nearer end, to keep a far tail's digits
        start, stop = self.sf([high, low]) if upper else self.cdf([low, high])
        steps = np.arange(-100, 101) / 32  # the last of these is as near to an end as float64 can tell
        shares = special.expit(np.pi * np.sinh(steps))
        p = start + (stop - start) * shares
        weights = (stop - start) * np.pi / 32 * np.cosh(steps) * shares * shares[::-1]
        return self._invert(p, upper), weights * ((p > 0) & (p < 1))

    def _diverges(self, func: Callable[[Any], ArrayLike] | None) -> float:
        """±∞ if func grows too fast for the law's upper tail to have a mean, and otherwise 0."""
        median = self.median()
        try:
            near, far = _evaluate(func, _FAR * (median if 0 < median < np.inf else 1))
        except OverflowError:
            return np.inf
        with np.errstate(all="ignore"):
            order = round(np.log(abs(far / near)) / np.log(_FAR[1] / _FAR[0]), 6)
        return math.copysign(np.inf, far) if np.isinf(far) or (order > 0 and order >= self.tail_index) else 0.0

    def expect(
        self,
        func: Callable[[Any], ArrayLike] | None = None,
        lb: float | None = None,
        ub: float | None = None,
        conditional: bool = False,
    ) -> float:
        """The mean of a function of X.

        Args:
            func: a smooth function of a number; by default X itself.
            lb, ub: the bounds of the values that count; by default all do.
            conditional: whether to divide by the probability that lb ≤ X ≤ ub.

        Returns:
            E func(X), which is infinite if func grows as fast as x to the power `tail_index`.

        >>> import hdlss_jax as hd
        >>> round(hd.limits.angle(hd.SpikedModel(), n=10).expect(np.cos), 4)
        0.9441
        """
        low, high = as_numbers("lb and ub", [-np.inf if lb is None else lb, np.inf if ub is None else ub])
        if not low <= high:
            raise InputError(f"lb must be at most ub, not {brief(lb)} and {brief(ub)}")
        if high == np.inf and self.tail_index < np.inf and (infinite := self._diverges(func)):
            return infinite
        whole = lb is None and ub is None
        nodes, weights = self.nodes_and_weights() if whole else self._nodes_between(low, high)
        nodes, weights = nodes[weights > 0], weights[weights > 0]
        if conditional and not len(nodes):
            raise InputError("conditional=True needs lb and ub that hold some probability")
        return float(np.sum(_evaluate(func, nodes) * weights) / (weights.sum() if conditional or whole else 1))

    def mean(self) -> float:
        """The mean, which may be infinite."""
        return self.expect()

    def var(self) -> float:
        """The variance, which may be infinite."""
        mean = self.mean()
        return self.expect(lambda x: (x - mean) ** 2) if self.tail_index > 2 else np.inf

    def std(self) -> float:
        """The standard deviation."""
        return self.var() ** 0.5

    def rvs(self, size: Size = None, random_state: RandomState = None) -> np.ndarray:
        """Random draws, in an array of shape `size`. `random_state` is a seed or a NumPy generator."""
        shape, rng = draw_arguments(size, random_state)
        return self._draw(math.prod(shape), rng).reshape(shape)[()]


class Empirical(Law):
    """The law of a sample of the limit. Its density is a smoothed histogram with bins at quantiles."""

    kind = "empirical"
    _is_smooth = False

    def __init__(self, values: np.ndarray) -> None:
        values = np.sort(values)
        fresh = np.append(True, ~np.isclose(values[1:], values[:-1], ROUNDING, 0))
        distinct, counts = values[fresh], np.diff(np.flatnonzero(fresh), append=len(values))
        self._values, self.samples = np.repeat(distinct, counts), len(values)
        heavy = (
            (counts > min(_CHANCE_REPEATS, len(values) - 1)) | np.isinf(distinct) | (2 * len(distinct) < len(values))
        )
        self.atoms, self._rest = distinct[heavy], np.repeat(distinct[~heavy], counts[~heavy])
        self.tail_index = np.inf if np.isfinite(values[-1]) else 0

    @functools.cached_property
    def _curve(self) -> tuple[np.ndarray, np.ndarray]:
        """Knots, and the log density at them, between which it is linear."""
        count = len(self._rest)
        # The bins are even on a normal scale. The end ones hold 10 draws, and their number grows as a kernel's would.
        reach = -special.ndtri(min(10 / count, 0.25))
        inner = count * special.ndtr(np.linspace(-reach, reach, round(3.5 * count**0.2)))
        edges, first = np.unique(self._rest[np.concatenate([[0], inner, [count - 1]]).astype(int)], return_index=True)
        heights = np.log(np.diff(np.concatenate([[0], inner, [count]])[first]) / np.diff(edges))
        knots = np.concatenate([edges[:1], (edges[1:] + edges[:-1]) / 2, edges[-1:]])
        heights = np.pad(heights, 1, "edge")
        area = np.diff(knots) @ (np.exp(heights[:-1]) * special.exprel(np.diff(heights)))
        return knots, heights + np.log(count / len(self._values) / area)

    def support(self) -> tuple[float, float]:
        return float(self._values[0]), float(self._values[-1])

    def _logpdf(self, x: np.ndarray) -> np.ndarray:
        smooth = np.interp(x, *self._curve, -np.inf, -np.inf) if len(self._rest) > _CHANCE_REPEATS else -np.inf
        slack = np.nan_to_num(ROUNDING * np.abs(x))
        on_atom = np.searchsorted(self.atoms, x - slack) < np.searchsorted(self.atoms, x + slack, "right")
        return np.where(on_atom, np.inf, smooth)

    def _mass(self, x: np.ndarray, upper: bool) -> np.ndarray:
        below = np.searchsorted(self._values, x + np.nan_to_num(ROUNDING * np.abs(x)), "right")
        return (len(self._values) - below if upper else below) / len(self._values)

    def _quantile(self, p: np.ndarray, upper: bool) -> np.ndarray:
        rank = np.ceil((1 - p if upper else p) * len(self._values)).astype(int)
        return self._values[np.maximum(rank, 1) - 1]

    def nodes_and_weights(self) -> tuple[np.ndarray, np.ndarray]:
        return self._values, np.ones(len(self._values))

    def _nodes_between(self, low: float, high: float) -> tuple[np.ndarray, np.ndarray]:
        slack = np.nan_to_num(ROUNDING * np.abs(self._values), posinf=0)
        return self._values, ((low <= self._values + slack) & (self._values - slack <= high)) / len(self._values)

    def _draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return rng.choice(self._values, count)


class PointMass(Empirical):
    """A degenerate limit."""

    kind = "point mass"

    def __init__(self, value: float) -> None:
        super().__init__(np.array([float(value)]))
        self.samples = None

    def __repr__(self) -> str:
        return f"{super().__repr__()[:-1]} at {self.atoms[0]:.6g}>"


def described(law: AnyLaw, description: str) -> AnyLaw:
    """The law, named."""
    law.description = description
    return law


def with_tail_index(law: Law, index: float) -> Law:
    """The law, told from what order its moments are infinite. A point mass has them all."""
    if law.kind != "point mass":
        law.tail_index = min(law.tail_index, index)
    return law


def from_sample(values: np.ndarray) -> Law:
    """The empirical law of the values, or a point mass if they are all the same."""
    return PointMass(values[0]) if np.allclose(values, values[0], ROUNDING, 0) else Empirical(values)
