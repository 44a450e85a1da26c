"""How tail eigenvalues vary with the row, up to a factor. Rows count from 0.

A shape is a pytree, so a new β or d needs no new kernel.
"""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

_DIRECT = 2048
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(24)


def _numpy_like(rows: Any) -> Any:
    return jnp if isinstance(rows, jax.Array) else np


def _panels(start: int, stop: int) -> tuple[int, np.ndarray, np.ndarray]:
    """The row up to which a sum is taken term by term; then the nodes and weights of an integral for the rest.

    The integral is over panels that double in width.
    """
    split = stop if stop <= 2 * _DIRECT else min(stop, max(start, _DIRECT))
    if split == stop:
        return split, np.empty(0), np.empty(0)
    widths = float(split) * 2.0 ** np.arange(math.ceil(math.log2(stop / split)) + 1)
    edges = np.minimum(np.append(0, np.cumsum(widths)), float(stop - split))
    half = np.diff(edges)[:, None] / 2
    return split, split - 0.5 + edges[:-1, None] + half * (1 + _NODES), half * _WEIGHTS


class Shape:
    """A smooth shape that falls with the row. Other shapes override `total`, `quadrature` and `largest`."""

    def values(self, rows: Any) -> Any:
        """The shape at a NumPy or JAX array of rows, in float64."""
        raise NotImplementedError

    def total(self, start: int, stop: int, power: int = 1) -> float:
        """Σ values^power over start ≤ row < stop, in time that grows as log(stop)."""
        split, nodes, weights = _panels(start, stop)
        head = float(np.sum(self.values(np.arange(start, split)) ** power))
        if split == stop:
            return head
        # Euler–Maclaurin: the integral, less a term in the end slopes.
        integral = np.sum(weights * self.values(nodes) ** power)
        ends = self.values(np.array([split - 1, split, stop - 1, stop], float)) ** power
        return head + float(integral - (ends[3] - ends[2] - ends[1] + ends[0]) / 24)

    def quadrature(self, start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
        """Values, and how many rows each stands for, that give the sum of any smooth function over the range."""
        split, nodes, weights = _panels(start, stop)
        rows = np.append(np.arange(start, split), nodes[weights > 0])
        return self.values(rows), np.append(np.ones(split - start), weights[weights > 0])

    def largest(self, start: int, stop: int, count: int) -> np.ndarray:
        """The rows of up to `count` largest values in the range."""
        return np.arange(start, min(stop, start + count))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Constant(Shape):
    """1 in every row."""

    def values(self, rows: Any) -> Any:
        return _numpy_like(rows).ones(rows.shape, float)

    def total(self, start: int, stop: int, power: int = 1) -> float:
        return float(stop - start)

    def quadrature(self, start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
        return np.ones(1), np.full(1, float(stop - start))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Power(Shape):
    """(row + 1)^−β."""

    beta: float

    def values(self, rows: Any) -> Any:
        xp = _numpy_like(rows)
        return xp.exp(-self.beta * xp.log(rows + 1.0))  # XLA's pow does not vectorise


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Autoregressive(Shape):
    """The eigenvalues of the size×size matrix ρ^|i−j|, for ρ ≥ 0, largest at row `first`.

    They are f(θ_k), where f is the AR(1) spectral density and θ_k solves the equation of Kac,
    Murdock and Szegő: (size + 1)θ + 2 atan(ρ sin θ / (1 − ρ cos θ)) = kπ.
    """

    rho: float
    first: int
    size: int
    iterations: int

    def values(self, rows: Any) -> Any:
        xp, rho, size = _numpy_like(rows), self.rho, self.size * 1.0
        below = (rows - self.first) * (np.pi / size)

        def density(sine: Any) -> Any:
            return (1 - rho) * (1 + rho) / ((1 - rho) ** 2 + 4 * rho * sine**2)

        def newton(_: Any, excess: Any) -> Any:  # the equation is concave, so this climbs to the root
            theta = below + excess
            sine = xp.sin(theta / 2)
            phase = theta + 2 * xp.arctan2(rho * xp.sin(theta), 1 - rho + 2 * rho * sine**2)
            return excess - (size * excess + phase - np.pi) / (size + density(sine))

        excess = xp.zeros_like(below)
        if xp is jnp:
            excess = lax.fori_loop(0, self.iterations, newton, excess)
        else:
            for i in range(self.iterations):
                excess = newton(i, excess)
        return density(xp.sin((below + excess) / 2))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Table(Shape):
    """Listed values, in any order, starting at row `first`."""

    table: np.ndarray = dataclasses.field(compare=False)
    first: int
    digest: int

    def values(self, rows: Any) -> Any:
        return _numpy_like(rows).take(self.table, rows - self.first, mode="clip")

    def total(self, start: int, stop: int, power: int = 1) -> float:
        return float(np.sum(self.table[start - self.first : stop - self.first] ** power))

    def quadrature(self, start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
        return self.table[start - self.first : stop - self.first], np.ones(stop - start)

    def largest(self, start: int, stop: int, count: int) -> np.ndarray:
        part = self.table[start - self.first : stop - self.first]
        return start + (np.argpartition(-part, count)[:count] if count < len(part) else np.arange(len(part)))


class Run(NamedTuple):
    """Rows start ≤ row < stop, whose eigenvalues are `scale` times the tail's shape."""

    start: int
    stop: int
    scale: float


class Spectrum(NamedTuple):
    """A tail at one d and τ² = 1: a shape, and the runs of rows in which it is not zero."""

    shape: Shape
    runs: tuple[Run, ...]

    @property
    def rows(self) -> int:
        """How many rows the runs hold."""
        return sum(run.stop - run.start for run in self.runs)

    def within(self, start: int, stop: int = 2**63) -> "Spectrum":
        """The part with start ≤ row < stop."""
        runs = (Run(max(run.start, start), min(run.stop, stop), run.scale) for run in self.runs)
        return Spectrum(self.shape, tuple(run for run in runs if run.start < run.stop))

    def without(self, rows: np.ndarray) -> "Spectrum":
        """The part that is left when the given rows are taken out."""
        cuts = sorted(rows.tolist())
        gaps = zip([0, *(cut + 1 for cut in cuts)], [*cuts, 2**63], strict=True)
        return Spectrum(self.shape, tuple(run for gap in gaps for run in self.within(*gap).runs))

    def total(self, power: int = 1) -> float:
        """Σ λ^power."""
        return math.fsum(run.scale**power * self.shape.total(run.start, run.stop, power) for run in self.runs)

    def quadrature(self) -> tuple[np.ndarray, np.ndarray]:
        """Eigenvalues, and how many rows each stands for, that give the sum of any smooth function of them."""
        values, counts = [np.empty(0)], [np.empty(0)]
        for run in self.runs:
            shape_values, shape_counts = self.shape.quadrature(run.start, run.stop)
            values.append(run.scale * shape_values)
            counts.append(shape_counts)
        return np.concatenate(values), np.concatenate(counts)

    def effective_dimension(self) -> float:
        """(Σλ)²/Σλ², which is the number of rows if their eigenvalues are equal."""
        squares = self.total(2)
        return self.total() ** 2 / squares if squares > 0 else 0.0

    def values(self, rows: np.ndarray) -> np.ndarray:
        """The eigenvalues of the given rows; 0 outside the runs."""
        result = np.zeros(len(rows))
        for run in self.runs:
            inside = (run.start <= rows) & (rows < run.stop)
            result[inside] = run.scale * self.shape.values(rows[inside])
        return result

    def largest(self, count: int) -> np.ndarray:
        """The rows of up to `count` largest eigenvalues, largest first."""
        rows = np.concatenate([np.arange(0), *(self.shape.largest(run.start, run.stop, count) for run in self.runs)])
        return rows[np.argsort(-self.values(rows), kind="stable")[:count]]
