"""Eigenpairs of D + Σ_j variances[j]·z_j z_j′ for a diagonal D, which is the limit under multivariate t.

D is (n, R) and the z_j are (p, n, R), for R draws. An infinite variance projects its row out.
"""

import functools
from collections.abc import Callable

import numpy as np

from hdlss_jax.limits.quadrature import bisect

Eigenpair = tuple[np.ndarray, np.ndarray, np.ndarray]  # the value (R,), the vector (n, R) and its loadings (R, p)

_DENSE_RANGE = 1e4  # of σ²/τ², within which a dense solver keeps the digits of the small eigenvalues
_HALVINGS = 46  # which narrow a bracket of log x to about 1e-13


def _positives(matrix: np.ndarray) -> np.ndarray:
    """How many eigenvalues of each (p, p, R) matrix are positive, by Sylvester's law of inertia."""
    count = np.zeros(matrix.shape[-1], int)
    while len(matrix):
        count += matrix[0, 0] > 0
        matrix = matrix[1:, 1:] - matrix[1:, :1] * (matrix[:1, 1:] / matrix[0, 0])
    return count


def _searched_eigenpair(diagonal: np.ndarray, rows: np.ndarray, variances: np.ndarray, index: int) -> Eigenpair:
    """Eigenpair `index`, by bisection, in time that grows as n and not n³.

    The number of eigenvalues above x is that of D, plus the number of positive ones of Z(x − D)⁻¹Z′ − 1/variances.
    """
    if not len(rows):
        return -np.sort(-diagonal, 0)[index], np.zeros_like(diagonal), np.zeros((diagonal.shape[1], 0))
    finite = np.isfinite(variances)

    def secular(x: np.ndarray) -> np.ndarray:
        return np.einsum("pnr,qnr->pqr", rows / (x - diagonal), rows) - np.diag(1 / variances)[:, :, None]

    def too_low(t: np.ndarray) -> np.ndarray:
        x = np.exp(t)
        return np.count_nonzero(diagonal > x, 0) + _positives(secular(x)) > index

    top = diagonal.max(0) + variances[finite] @ np.sum(rows[finite] ** 2, 1)
    with np.errstate(divide="ignore", invalid="ignore"):
        value = np.exp(bisect(too_low, np.log(diagonal.min(0)), np.log(2 * top), _HALVINGS))
    value = np.where((diagonal == value).any(0), np.nextafter(value, np.inf), value)
    sizes, vectors = np.linalg.eigh(np.moveaxis(secular(value), -1, 0))
    null = vectors[np.arange(len(value)), :, np.abs(sizes).argmin(1)]
    vector = np.einsum("pnr,rp->nr", rows, null) / (value - diagonal)
    length = np.linalg.norm(vector, axis=0)
    return value, vector / length, null / np.sqrt(variances) / (length * np.sqrt(value))[:, None]


def _dense_eigenpairs(diagonal: np.ndarray, rows: np.ndarray, variances: np.ndarray) -> Callable[[int], Eigenpair]:
    """`_searched_eigenpair` by index, from the whole matrix: faster for many spikes, and accurate for moderate ones."""
    z, finite = np.moveaxis(rows, -1, 0), np.isfinite(variances)
    w = z * np.sqrt(np.where(finite, variances, 0))[:, None]
    matrix = w.mT @ w + diagonal.T[:, :, None] * np.eye(len(diagonal))
    if not finite.all():
        basis = np.linalg.qr(z[:, ~finite].mT).Q
        matrix -= basis @ (basis.mT @ matrix)
        matrix -= matrix @ basis @ basis.mT
    values, vectors = np.linalg.eigh(matrix)

    def eigenpair(index: int) -> Eigenpair:
        column = np.count_nonzero(~finite) - 1 - index
        value, vector = values[:, column], vectors[:, :, column]
        return value, vector.T, np.einsum("rpn,rn->rp", w, vector) / np.sqrt(value)[:, None]

    return eigenpair


def search_cost(n: int, p: int) -> int:
    """Roughly the nanoseconds of `_searched_eigenpair` for one draw."""
    return 50 * (n + 4) * (2 + p * p)


def eigenpairs(
    diagonal: np.ndarray, rows: np.ndarray, variances: np.ndarray, level: float, count: int
) -> Callable[[int], Eigenpair]:
    """A function from an index to its eigenpair, by the faster way for `count` of them. `level` is D's mean."""
    n, moderate = len(diagonal), np.all(np.isinf(variances) | (variances < _DENSE_RANGE * level))
    dense_cost = n * n * (150 + n / 3)  # roughly, in nanoseconds
    if len(rows) and moderate and dense_cost < count * search_cost(n, len(rows)):
        return _dense_eigenpairs(diagonal, rows, variances)
    return functools.partial(_searched_eigenpair, diagonal, rows, variances)
