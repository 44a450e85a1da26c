"""The population's eigenvectors in the observed variables. They change the data matrix, and no field of PCA."""

import abc
import dataclasses
import hashlib
import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from hdlss_jax._checks import InputError, brief, check_room, real
from hdlss_jax._code import code_digest

__all__ = ["Sparse", "Vectors"]

_ORTHONORMAL = 1e-6  # vectors that were normalised in float32 pass, and those that never were do not


class Vectors(abc.ABC):
    """A family of directions, one set for each d. A subclass is a frozen dataclass that gives `rows`.

    >>> isinstance(Sparse(0.5), Vectors)
    True
    """

    @abc.abstractmethod
    def rows(self, m: int, d: int) -> np.ndarray:
        """At least the first m eigenvectors, as orthonormal rows of length d."""

    def check_d(self, m: int, d: int) -> None:  # noqa: B027
        """Refuse a d that cannot have these vectors, if that can be told without making them."""


@dataclasses.dataclass(frozen=True)
class Sparse(Vectors):
    """Each spike has ⌊d^β⌋ equal entries, on variables of its own: the first spike has the first ones, and so on.

    Args:
        beta: β, from 0 to 1.

    >>> Sparse(0.5).rows(m=1, d=17).tolist()[0][:6]
    [0.5, 0.5, 0.5, 0.5, 0.0, 0.0]
    """

    beta: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "beta", real("beta", self.beta, 0, 1))

    def _support(self, d: int) -> int:
        return min(math.floor(d**self.beta * (1 + 1e-14)), d)  # so that a whole root stays whole

    def check_d(self, m: int, d: int) -> None:
        if m * self._support(d) > d:
            raise InputError(f"vectors={self} needs {m} supports of {self._support(d)} variables, but d={d}")

    def rows(self, m: int, d: int) -> np.ndarray:
        support = self._support(d)
        return (np.arange(d) // support == np.arange(m)[:, None]) / support**0.5


def _orthonormal_rows(vectors: ArrayLike) -> np.ndarray:
    try:
        rows = np.array(vectors, float, ndmin=2)
    except (TypeError, ValueError):
        rows = np.empty(())
    if rows.ndim != 2:
        raise InputError(f"vectors must be an (m, d) array, a function of d or from hd.vectors; got {brief(vectors)}")
    if len(rows) > rows.shape[1] or not np.allclose(rows @ rows.T, np.eye(len(rows)), 0, _ORTHONORMAL):
        raise InputError(f"vectors must have orthonormal rows, one for each spike; got shape {rows.shape}")
    rows.flags.writeable = False
    return rows


def _check_shape(rows: np.ndarray, m: int, d: int) -> None:
    if len(rows) < m or rows.shape[1] != d:
        raise InputError(f"vectors has shape {rows.shape}, but {m} spikes at d={d} need ({m}, {d})")


@dataclasses.dataclass(frozen=True)
class _Given(Vectors):
    digest: str
    array: np.ndarray = dataclasses.field(compare=False, repr=False)

    def check_d(self, m: int, d: int) -> None:
        _check_shape(self.array, m, d)

    def rows(self, m: int, d: int) -> np.ndarray:
        return self.array


@dataclasses.dataclass(frozen=True)
class _FromFunction(Vectors):
    digest: str
    function: Callable[[int], ArrayLike] = dataclasses.field(compare=False, repr=False)

    def rows(self, m: int, d: int) -> np.ndarray:
        rows = _orthonormal_rows(self.function(d))
        _check_shape(rows, m, d)
        return rows


def check_vectors(vectors: Vectors | ArrayLike | Callable[[int], ArrayLike] | None) -> Vectors | None:
    """A user's argument as a family of directions."""
    if vectors is None or isinstance(vectors, Vectors):
        return vectors
    if callable(vectors) and not isinstance(vectors, type):
        return _FromFunction(code_digest(vectors), vectors)
    rows = _orthonormal_rows(vectors)  # type: ignore[arg-type]
    return _Given(hashlib.sha256(repr(rows.shape).encode() + rows.tobytes()).hexdigest()[:16], rows)


class Rotation:
    """From the population's eigenbasis to the observed variables, in time that grows as d and not as d².

    Householder's reflections take axis j to the j-th of the given rows, and so complete them to a basis.
    """

    def __init__(self, vectors: Vectors | None, m: int, d: int) -> None:
        check_room("vectors", 4 * m * d * (vectors is not None))
        self._rows = np.empty((0, d)) if vectors is None else vectors.rows(m, d)
        self._mirrors, self._signs = np.zeros(self._rows.shape), np.ones(len(self._rows))
        remaining = self._rows.copy()
        for j in range(len(remaining) if len(remaining) < d else 0):
            mirror = remaining[j] * (np.arange(d) >= j)
            self._signs[j] = -1 if mirror[j] >= 0 else 1  # the choice that subtracts nothing
            mirror[j] -= self._signs[j] * np.linalg.norm(mirror)
            self._mirrors[j] = mirror * (2**0.5 / np.linalg.norm(mirror))
            remaining -= np.outer(remaining @ self._mirrors[j], self._mirrors[j])

    def to_variables(self, x: np.ndarray) -> np.ndarray:
        """Points whose last axis is in the eigenbasis, turned in place."""
        count, d = self._rows.shape
        if count == d:
            x[...] = x @ self._rows
        elif count:
            x[..., :count] *= self._signs
            for mirror in self._mirrors[::-1]:
                x -= (x @ mirror)[..., None] * mirror
        return x

    def to_eigenbasis(self, x: np.ndarray) -> np.ndarray:
        """The reverse, as a new array."""
        count, d = self._rows.shape
        if count == d:
            return x @ self._rows.T
        x = np.array(x, float)
        for mirror in self._mirrors:
            x -= (x @ mirror)[..., None] * mirror
        x[..., :count] *= self._signs
        return x
