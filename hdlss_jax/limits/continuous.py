"""Laws with a formula. Each is a monotone map of one positive variable y, which is mostly φ/τ² = cot²θ."""

import abc
import functools

import numpy as np
from scipy import special

from hdlss_jax.limits.laws import Law
from hdlss_jax.limits.maps import Map
from hdlss_jax.limits.quadrature import LOG_WEIGHTS, OFFSETS, Antiderivative, Function, Interpolant

_NEAR_ZERO = 1e-25  # stands for 0, which is inside the support of ±X but not of X


class PositiveLaw(Law, abc.ABC):
    """A law on (0, ∞). Its private methods are called inside the support only, by `Mapped`."""

    def support(self) -> tuple[float, float]:
        return 0.0, np.inf


class ScaledChiSquare(PositiveLaw):
    """scale·χ²_df."""

    kind = "closed form"

    def __init__(self, df: float, scale: float) -> None:
        self._shape, self._scale = df / 2, 2 * scale

    def _logpdf(self, x: np.ndarray) -> np.ndarray:
        z = np.minimum(x / self._scale, 1e300)  # since ∞ − ∞ would be NaN
        return special.xlogy(self._shape - 1, z) - z - special.gammaln(self._shape) - np.log(self._scale)

    def _mass(self, x: np.ndarray, upper: bool) -> np.ndarray:
        return (special.gammaincc if upper else special.gammainc)(self._shape, x / self._scale)

    def _quantile(self, p: np.ndarray, upper: bool) -> np.ndarray:
        return self._scale * (special.gammainccinv if upper else special.gammaincinv)(self._shape, p)

    def nodes_and_weights(self) -> tuple[np.ndarray, np.ndarray]:
        nodes = self._shape * self._scale * np.exp(OFFSETS)
        return nodes, np.exp(self._shape * (OFFSETS - np.expm1(OFFSETS)) + LOG_WEIGHTS)

    def _draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return rng.gamma(self._shape, self._scale, count)


class Tabulated(PositiveLaw):
    """scale·y, given the log density of t = log y."""

    kind = "quadrature"

    def __init__(self, log_density: Function, scale: float = 1.0) -> None:
        self._log_density, self._scale, self._interpolant = log_density, scale, Interpolant(log_density)

    @functools.cached_property
    def table(self) -> Antiderivative:
        """The distribution function of t, made on first use."""
        return Antiderivative(self._log_density)

    def _logpdf(self, x: np.ndarray) -> np.ndarray:
        return self._interpolant(np.log(x / self._scale)) - np.log(x)

    def _mass(self, x: np.ndarray, upper: bool) -> np.ndarray:
        return self.table.mass(np.log(x / self._scale), upper)

    def _quantile(self, p: np.ndarray, upper: bool) -> np.ndarray:
        t = self.table.inverse(p, upper)
        return np.where(p == upper, 0, np.where(p == 1 - upper, np.inf, self._scale * np.exp(t)))

    def nodes_and_weights(self) -> tuple[np.ndarray, np.ndarray]:
        return self._scale * np.exp(self.table.nodes), self.table.weights

    def _draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return self._scale * np.exp(np.interp(rng.random(count), *self.table.grid(False)))


class Mapped(Law):
    """The law of x(y)."""

    def __init__(self, base: PositiveLaw, through: Map) -> None:
        self.base, self._map, self.kind = base, through, base.kind
        start, end = self._forward(np.array(base.support())).tolist()
        self._falls, self._ends = start > end, (min(start, end), max(start, end))

    def _forward(self, y: np.ndarray) -> np.ndarray:
        with np.errstate(divide="ignore", over="ignore"):
            return self._map.forward(y)

    def _inverse(self, x: np.ndarray) -> np.ndarray:
        """y, which is 0 or ∞ outside the support."""
        inside = (self._ends[0] < x) & (x < self._ends[1])
        y = np.where((x <= self._ends[0]) == self._falls, np.inf, 0.0)
        y[inside] = np.maximum(self._map.inverse(x[inside]), 0)
        return y

    def support(self) -> tuple[float, float]:
        return self._ends

    def _logpdf(self, x: np.ndarray) -> np.ndarray:
        y, result = self._inverse(x), np.full_like(x, -np.inf)
        inside = (y > 0) & (y < np.inf)
        result[inside] = self.base._logpdf(y[inside]) + self._map.log_slope(x[inside])
        return result

    def _mass(self, x: np.ndarray, upper: bool) -> np.ndarray:
        return self.base._mass(self._inverse(x), upper != self._falls)

    def _quantile(self, p: np.ndarray, upper: bool) -> np.ndarray:
        return self._forward(self.base._quantile(p, upper != self._falls))

    def nodes_and_weights(self) -> tuple[np.ndarray, np.ndarray]:
        nodes, weights = self.base.nodes_and_weights()
        return self._forward(nodes), weights

    def _draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return self._forward(self.base._draw(count, rng))


class RandomSign(Law):
    """The law of ±X, for a positive X and a fair sign."""

    def __init__(self, size: Law) -> None:
        self._size, self.kind = size, size.kind

    def support(self) -> tuple[float, float]:
        return -self._size.support()[1], self._size.support()[1]

    def _logpdf(self, x: np.ndarray) -> np.ndarray:
        return self._size._logpdf(np.maximum(np.abs(x), _NEAR_ZERO)) - np.log(2)

    def _mass(self, x: np.ndarray, upper: bool) -> np.ndarray:
        tail = self._size._mass(np.abs(x), True) / 2
        return np.where((x > 0) == upper, tail, 1 - tail)

    def _quantile(self, p: np.ndarray, upper: bool) -> np.ndarray:
        return np.where((p < 0.5) == upper, 1, -1) * self._size._quantile(2 * np.minimum(p, 1 - p), True) + 0.0

    def nodes_and_weights(self) -> tuple[np.ndarray, np.ndarray]:
        nodes, weights = self._size.nodes_and_weights()
        return np.append(-nodes, nodes), np.tile(weights, 2)

    def mean(self) -> float:
        return 0.0

    def _draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return rng.choice([-1, 1], count) * self._size._draw(count, rng)
