"""LAPACK's routines on a batch of matrices, (R, rows, columns), from JAX or from NumPy and SciPy.

LAPACK may loop for ever on an infinite entry. So it never sees a matrix that has one, and the result is NaN.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np
from jax import Array

from hdlss_jax.backend.arrays import one_at_a_time
from hdlss_jax.backend.namespace import is_numpy, lax, xp

Value = TypeVar("Value")

_ALWAYS_ITERATES = 25  # up to this order, LAPACK's divide and conquer is QR iteration
_REFLECTORS_AT_ONCE = 32  # for more, LAPACK builds block transforms, which a few short columns do not repay
_FEW_COLUMNS, _SHORT_COLUMNS = 8, 256


def _guarded(routine: Callable[[Array], Value], matrices: Array, batched: bool = True) -> Value:
    """The routine on each matrix, or NaN. `batched` is whether NumPy's version takes them all at once."""
    finite = xp.isfinite(matrices).all((1, 2))
    matrices = xp.where(finite[:, None, None], matrices, 0)
    if is_numpy():
        results = routine(matrices) if batched else lax.map(routine, matrices)
    else:
        results = one_at_a_time(routine, matrices)
    return jax.tree.map(lambda x: xp.where(finite.reshape(-1, *[1] * (x.ndim - 1)), x, np.nan), results)


def svd(matrices: Array) -> tuple[Array, ...]:
    """The thin SVD by divide and conquer, which is fast but loses the small values of a graded matrix."""
    return _guarded(lambda x: tuple(xp.linalg.svd(x, full_matrices=False)), matrices)


def graded_svd(matrices: Array) -> tuple[Array, ...]:
    """The thin SVD by QR iteration, which keeps the small values if the largest rows come first."""
    if not is_numpy():
        iterate = functools.partial(lax.linalg.svd, full_matrices=False, algorithm=lax.linalg.SvdAlgorithm.QR)
        return _guarded(lambda x: tuple(iterate(x)), matrices)
    if min(matrices.shape[1:]) <= _ALWAYS_ITERATES:
        return svd(matrices)
    from scipy.linalg import lapack

    work = int(lapack.dgesvd_lwork(*matrices.shape[1:], full_matrices=False)[0])
    return _guarded(lambda x: lapack.dgesvd(x, full_matrices=False, lwork=work)[:3], matrices, batched=False)


def singular_values(matrices: Array) -> Array:
    """The values alone, in descending order."""
    return _guarded(lambda x: xp.linalg.svd(x, compute_uv=False), matrices)


def eigh(matrices: Array) -> tuple[Array, Array]:
    """Ascending eigenvalues of symmetric matrices, and their vectors as columns."""
    return _guarded(lambda x: tuple(xp.linalg.eigh(x)), matrices)


def upper_triangle(matrices: Array) -> Array:
    """The R of a QR factorisation, which does not iterate and so needs no guard."""
    triangle: Callable[[Array], Any] = functools.partial(xp.linalg.qr, mode="r")
    return triangle(matrices) if is_numpy() else one_at_a_time(triangle, matrices)


def tridiagonalize(matrices: Array, columns: Array) -> tuple[Array, Array, Array]:
    """The diagonal and off-diagonal of Q′MQ, and Q′ times the columns. Q leaves axis 0 alone, so they lack that row."""
    order, count = matrices.shape[1], columns.shape[2]
    if is_numpy():
        from scipy.linalg import lapack

        work = int(lapack.dsytrd_lwork(order, lower=True)[0])

        def in_scipy(pair: tuple[Array, Array]) -> tuple[Array, Array, Array]:
            packed, diagonal, off, scales, _ = lapack.dsytrd(pair[0].T, lower=True, lwork=work)
            return (
                diagonal,
                off,
                lapack.dormqr("L", "T", packed[1:, :-1], scales, pair[1], count)[0] if count else pair[1],
            )

        return lax.map(in_scipy, (matrices, columns))

    def in_jaxlib(matrix: Array, columns: Array) -> tuple[Array, Array, Array]:
        packed, diagonal, off, scales = lax.linalg.tridiagonal(matrix.T)  # LAPACK reads by column: this needs no copy
        step = _REFLECTORS_AT_ONCE if count <= _FEW_COLUMNS and order <= _SHORT_COLUMNS else order
        for j in range(0, len(scales) if count else 0, step):
            reflectors, sizes = packed[j + 1 :, j : min(j + step, len(scales))], scales[j : j + step]
            columns = columns.at[j:].set(lax.linalg.ormqr(reflectors, sizes, columns[j:], transpose=True))
        return diagonal, off, columns

    return one_at_a_time(in_jaxlib, matrices, columns)


def tridiagonal_eigenvalues(band: np.ndarray) -> np.ndarray:
    """For NumPy: descending eigenvalues (n, R) of tridiagonal bands (n, 2, R), each to the largest's rounding."""
    from scipy.linalg import lapack

    def one(rows: np.ndarray) -> np.ndarray:
        values, failed = lapack.dsterf(rows[0], rows[1, :-1])
        return values[::-1] * (np.nan if failed else 1)

    return _guarded(one, band.T, batched=False).T  # type: ignore[arg-type, return-value]
