"""Singular values that keep their relative accuracy when rows differ greatly in size.

Replicates are on the last axis, here and in the other solvers.
"""

import jax
import numpy as np
from jax import Array

from hdlss_jax.backend import lapack
from hdlss_jax.backend.arrays import (
    EPS,
    KEEPS_TEN_DIGITS,
    LONGEST_WRITTEN_SUM,
    VECTOR,
    descending_order,
    inner_products,
    norm,
    one_at_a_time,
    safe_divide,
    safe_sqrt,
    sum_over,
    take_along,
    with_fallback,
)
from hdlss_jax.backend.barrier import computed_once
from hdlss_jax.backend.namespace import differentiated_by, is_numpy, lax, xp
from hdlss_jax.backend.waits import avoids_waits
from hdlss_jax.gram.stream import outer
from hdlss_jax.linalg import tridiagonalize
from hdlss_jax.linalg.jacobi import Factors, jacobi, pivoted_jacobi
from hdlss_jax.linalg.policy import QR_BATCH
from hdlss_jax.linalg.qr_solver import all_eigenpairs
from hdlss_jax.linalg.reflections import identity, triangle

_JACOBI_ROWS = 6  # beyond this LAPACK is faster
_MILD = 1e3  # rows within this ratio in size lose at most three digits to any method
_SMALL_ORDER = 64  # up to here, divide and conquer saves too little to repay compiling it
_SMALLEST_SQUARE = 1e-100  # the QR solver squares these again, and must not underflow


def _largest_first(rows: Array) -> tuple[Array, Array, Array]:
    """Matrices (R, p, n) with their largest rows first, as Householder's method needs; the order; the sizes."""
    sizes = computed_once(norm(rows, 1))
    order = descending_order(xp.nan_to_num(sizes)).T
    return take_along(xp.moveaxis(rows, -1, 0), order[:, :, None], 1), order, sizes


def _suits_jacobi(rows: Array) -> bool:
    count, length, replicates = rows.shape
    if avoids_waits():  # a card's library would take one matrix at a time
        return True
    return count == 1 or (count <= min(_JACOBI_ROWS, length) and replicates >= VECTOR)


def _by_lapack(rows: Array) -> Factors:
    ordered, order, sizes = _largest_first(rows)
    if min(rows.shape[:2]) <= _SMALL_ORDER and not is_numpy():
        u, values, vt = lapack.graded_svd(ordered)
    else:
        mild = xp.all((sizes == 0) | (sizes * _MILD > sizes.max(0)))
        u, values, vt = lax.cond(mild, lapack.svd, lapack.graded_svd, ordered)
    u = take_along(u, descending_order(-order.T.astype(np.float64)).T[:, :, None], 1)
    return u.transpose(2, 1, 0), values.T, xp.moveaxis(vt, 0, -1)


def combined_size(rows: Array, left: Array) -> Array:
    """The size (r, R) of the rows that each left vector combines. Its value is rounded as a number of that size."""
    return computed_once(sum_over(xp.abs(left) * computed_once(norm(rows, 1)), 1))


def _is_sound(rows: Array, left: Array, values: Array, right: Array) -> Array:
    """Which replicates' factors give each row to its own precision, with no value made of larger rows' rounding."""
    sizes, slack = computed_once(norm(rows, 1)), 1e-13 + 16 * EPS * rows.shape[1]
    residual = rows - inner_products((left * values[:, None]).swapaxes(0, 1), right.swapaxes(0, 1))
    skew = inner_products(left, left) - np.eye(len(left))[:, :, None]
    smallest = xp.where(sizes == 0, np.inf, sizes).min(0)
    mixed = xp.any((norm(residual, 1) > slack * sizes) & (sizes > 0), 0) | xp.any(xp.abs(skew) > slack, (0, 1))
    cancelled = xp.any(combined_size(rows, left) > _MILD * 10 * xp.maximum(values, smallest), 0)
    return (sizes.max(0) <= _MILD * smallest) | ~(mixed | cancelled)


def _svd_derivative(checked: bool, primals: tuple[Array], tangents: tuple[Array]) -> tuple[Factors, Factors]:
    """The usual rule, but 0 where tied or null values leave it undefined: JAX's NaN would spread."""
    left, values, right = svd(*primals, checked)
    across = xp.einsum("pnr,inr->ipr", tangents[0], right)
    down = xp.einsum("pnr,ipr->inr", tangents[0], left)
    mixed = xp.einsum("ipr,jpr->ijr", across, left)
    s, t, flipped = values[:, None], values[None], mixed.swapaxes(0, 1)
    gaps, inverse = safe_divide(1, (s - t) * (s + t)), safe_divide(1, values)[:, None]

    def slope(moved: Array, a: Array, b: Array, basis: Array) -> Array:
        within = xp.einsum("ijr,jpr->ipr", (a * s + b * t) * gaps, basis)
        if basis.shape[1] == len(values):
            return within
        return within + (moved - xp.einsum("ijr,jpr->ipr", a, basis)) * inverse

    slopes = (
        slope(across, mixed, flipped, left),
        xp.einsum("iir->ir", mixed),
        slope(down, flipped, mixed, right),
    )
    return (left, values, right), slopes


@differentiated_by(_svd_derivative, static=(1,))
def svd(rows: Array, checked: bool = False) -> Factors:
    """Left vectors (r, p, R), descending values (r, R) and right vectors (r, n, R) of rows (p, n, R).

    Bidiagonalisation mixes a large row into the small ones if it is orthogonal to the other large ones or depends on
    them, as rows of ±1 often do. If `checked`, such replicates are found and solved again; that needs p ≥ n.
    """
    if _suits_jacobi(rows):
        left, values, right = jacobi(rows)
    else:
        left, values, right = _by_lapack(rows)
        # In a row much smaller than the singular value, X v̂/σ has the digits that the left vector lacks.
        small = computed_once(norm(rows, 1)) < values[:, None] / 2
        left = xp.where(small, safe_divide(inner_products(right, rows), values[:, None]), left)
    if not checked:
        return left, values, right
    factors = left, values, right
    return with_fallback(factors, _is_sound(rows, *factors), lambda pick: pivoted_jacobi(pick(rows, -1)))


def _lapack_values(rows: Array) -> Array:
    return lapack.singular_values(_largest_first(rows)[0]).T


def _in_lockstep(rows: Array) -> bool:
    return rows.shape[-1] >= QR_BATCH and not is_numpy()


def _by_gram(rows: Array, with_vectors: bool) -> tuple[Array, Array, Array]:
    """Left vectors and values from the rows' Gram matrix, and the replicates for which squaring loses no small one."""
    gram = outer(xp.moveaxis(rows, -1, 0))
    if _in_lockstep(rows):
        reduce = tridiagonalize.in_lockstep if len(rows) <= LONGEST_WRITTEN_SUM else tridiagonalize.by_lapack
        band, axes = reduce(gram, identity(rows.swapaxes(0, 1))[: len(rows) * with_vectors])
        squares, left, converged = all_eigenpairs(band, axes.swapaxes(0, 1))
    else:
        squares, left = (x.T[::-1] for x in lapack.eigh(gram))
        converged = xp.isfinite(squares[0])
    trusted = converged & (squares[-1] >= KEEPS_TEN_DIGITS * squares[0])
    return left, safe_sqrt(squares), trusted & ((squares[-1] > _SMALLEST_SQUARE) | ~rows.any((0, 1)))


def _by_triangle(rows: Array, checked: bool) -> tuple[Array, Array]:
    return svd(triangle(rows), checked)[:2]


@differentiated_by(lambda checked, rows, slopes: jax.jvp(lambda x: _by_triangle(x, checked), rows, slopes), static=(1,))
def left_factors(rows: Array, checked: bool) -> tuple[Array, Array]:
    """The left vectors and values of `svd` alone, which are faster to find. There are no more rows than columns."""
    if len(rows) <= _JACOBI_ROWS or avoids_waits():
        return _by_triangle(rows, checked)
    left, values, trusted = _by_gram(rows, with_vectors=True)
    return with_fallback((left, values), trusted, lambda pick: _by_triangle(pick(rows, -1), checked))


@differentiated_by(lambda rows, slopes: jax.jvp(lambda x: svd(x)[1], rows, slopes))
def singular_values(rows: Array) -> Array:
    """The values of `svd` alone, which are several times faster to find. There are no more rows than columns."""
    if rows.shape[:2] == (2, 2):  # no loop to compile, in the commonest case after one spike
        (a, b), (c, d) = computed_once(rows)
        largest = computed_once((xp.sqrt((a + d) ** 2 + (b - c) ** 2) + xp.sqrt((a - d) ** 2 + (b + c) ** 2)) / 2)
        return xp.stack([largest, xp.minimum(safe_divide(xp.abs(a * d - b * c), largest), largest)])
    if _suits_jacobi(rows):
        return jacobi(rows)[1]
    if not _in_lockstep(rows):
        return _lapack_values(rows)
    _, values, trusted = _by_gram(rows, with_vectors=False)
    return with_fallback(values, trusted, lambda pick: _lapack_values(pick(rows, -1)))


def gram_root(gram: Array) -> Array:
    """Rows F, of shape (n, n, R), with F′F = gram (R, n, n). The matrix may be singular."""
    values, vectors = lapack.eigh(gram)
    values = xp.where(values < 4 * EPS * gram.shape[-1] ** 0.5 * values[:, -1:], 0, values)
    return (vectors * xp.sqrt(values)[:, None]).transpose(2, 1, 0)


def smooth_root(gram: Array) -> Array:
    """`gram_root` for derivatives. A singular matrix has no differentiable root, so it gets a slight ridge."""

    values = lapack.eigh(lax.stop_gradient(gram))[0]
    ridge = 1e-13 * values[:, -1] - 2 * xp.minimum(values[:, 0], 0) + _SMALLEST_SQUARE
    return one_at_a_time(xp.linalg.cholesky, gram + ridge[:, None, None] * np.eye(gram.shape[-1])).T
