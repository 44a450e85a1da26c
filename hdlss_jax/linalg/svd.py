"""Singular values that keep their relative accuracy when rows differ greatly in size.

Replicates are on the last axis, here and in the other solvers.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hdlss_jax.backend.arrays import EPS, RANGE, divide, each, norm, repaired, root, total
from hdlss_jax.backend.barrier import once
from hdlss_jax.gram.stream import outer
from hdlss_jax.linalg.jacobi import Factors, jacobi, pivoted_jacobi
from hdlss_jax.linalg.qr_solver import LOCKSTEP, all_eigenpairs
from hdlss_jax.linalg.reduction import tridiagonalize

_JACOBI_ROWS = 6  # beyond this LAPACK is faster
_MILD = 1e3  # divide and conquer is fast, but it loses the small values of a graded matrix


def _in_order(rows: Array) -> tuple[Array, Array, Array]:
    """Matrices (R, p, n) with their largest rows first, as Householder's method needs; the order; the sizes."""
    matrices = jnp.moveaxis(rows, -1, 0)
    sizes = norm(matrices, 2)
    order = jnp.argsort(-sizes, 1)
    return jnp.take_along_axis(matrices, order[:, :, None], 1), order, sizes


def _suits_jacobi(rows: Array) -> bool:
    count, length, replicates = rows.shape
    return count == 1 or (count <= min(_JACOBI_ROWS, length) and replicates >= 32)


def _lapack(rows: Array) -> Factors:
    ordered, order, sizes = _in_order(rows)
    thin = functools.partial(lax.linalg.svd, full_matrices=False)

    def iterate(a: Array) -> Factors:
        return tuple(each(functools.partial(thin, algorithm=lax.linalg.SvdAlgorithm.QR), a))

    if min(rows.shape[:2]) <= 64:
        u, values, vt = iterate(ordered)
    else:
        mild = jnp.all((sizes == 0) | (sizes * _MILD > sizes.max(1, keepdims=True)))
        u, values, vt = lax.cond(mild, lambda a: tuple(each(thin, a)), iterate, ordered)
    u = jnp.take_along_axis(u, jnp.argsort(order, 1)[:, :, None], 1)
    return u.transpose(2, 1, 0), values.T, jnp.moveaxis(vt, 0, -1)


def weight(rows: Array, left: Array) -> Array:
    """The size (r, R) of the rows that each left vector combines. Its value is rounded as a number of that size."""
    return once(total(jnp.abs(left) * once(norm(rows, 1)), 1))


def _sound(rows: Array, left: Array, values: Array, right: Array) -> Array:
    """Which replicates' factors give each row to its own precision, with no value made of larger rows' rounding."""
    sizes, slack = once(norm(rows, 1)), 1e-13 + 16 * EPS * rows.shape[1]
    residual = rows - jnp.einsum("kpr,knr->pnr", left * values[:, None], right)
    skew = jnp.einsum("kpr,lpr->klr", left, left) - np.eye(len(left))[:, :, None]
    smallest = jnp.where(sizes == 0, np.inf, sizes).min(0)
    mixed = jnp.any((norm(residual, 1) > slack * sizes) & (sizes > 0), 0) | jnp.any(jnp.abs(skew) > slack, (0, 1))
    cancelled = jnp.any(weight(rows, left) > _MILD * 10 * jnp.maximum(values, smallest), 0)
    return (sizes.max(0) <= _MILD * smallest) | ~(mixed | cancelled)


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def svd(rows: Array, checked: bool = False) -> Factors:
    """Left vectors (r, p, R), descending values (r, R) and right vectors (r, n, R) of rows (p, n, R).

    Bidiagonalisation mixes a large row into the small ones if it is orthogonal to the other large ones or depends on
    them, as rows of ±1 often do. If `checked`, such replicates are found and solved again; that needs p ≥ n.
    """
    if _suits_jacobi(rows):
        left, values, right = jacobi(rows)
    else:
        left, values, right = _lapack(rows)
        # In a row much smaller than the singular value, X v̂/σ has the digits that the left vector lacks.
        small = once(norm(rows, 1)) < values[:, None] / 2
        left = jnp.where(small, divide(jnp.einsum("pnr,knr->kpr", rows, right), values[:, None]), left)
    if not checked:
        return left, values, right
    found = left, values, right
    return repaired(found, _sound(rows, *found), lambda i: pivoted_jacobi(lax.dynamic_slice_in_dim(rows, i, 1, -1)))


def _lapack_values(rows: Array) -> Array:
    return each(functools.partial(lax.linalg.svd, compute_uv=False), _in_order(rows)[0]).T


def _values_by_gram(rows: Array) -> Array:
    """From the eigenvalues of the rows' Gram matrix, but for replicates where squaring loses the small ones."""
    matrices, none = jnp.moveaxis(rows, -1, 0), jnp.zeros((0, len(rows), rows.shape[-1]))
    band, _ = tridiagonalize(outer(matrices), none)
    squares, _, converged = all_eigenpairs(band, none.swapaxes(0, 1))
    trusted = converged & (squares[-1] >= RANGE * squares[0]) & ((squares[-1] > 1e-100) | ~rows.any((0, 1)))
    return repaired(root(squares), trusted, lambda index: _lapack_values(lax.dynamic_slice_in_dim(rows, index, 1, -1)))


@jax.custom_jvp
def singular_values(rows: Array) -> Array:
    """The values of `svd` alone, which are several times faster to find. There are no more rows than columns."""
    if rows.shape[:2] == (2, 2):  # no loop to compile, in the commonest case after one spike
        (a, b), (c, d) = once(rows)
        largest = once((jnp.sqrt((a + d) ** 2 + (b - c) ** 2) + jnp.sqrt((a - d) ** 2 + (b + c) ** 2)) / 2)
        return jnp.stack([largest, jnp.minimum(divide(jnp.abs(a * d - b * c), largest), largest)])
    if _suits_jacobi(rows):
        return jacobi(rows)[1]
    return _values_by_gram(rows) if rows.shape[-1] >= LOCKSTEP else _lapack_values(rows)


singular_values.defjvp(lambda primals, tangents: jax.jvp(lambda rows: svd(rows)[1], primals, tangents))


@svd.defjvp
def _svd_jvp(checked: bool, primals: tuple[Array], tangents: tuple[Array]) -> tuple[Factors, Factors]:
    """The usual rule, but 0 where tied or null values leave it undefined: JAX's NaN would spread."""
    left, values, right = svd(*primals, checked)
    across = jnp.einsum("pnr,inr->ipr", tangents[0], right)
    down = jnp.einsum("pnr,ipr->inr", tangents[0], left)
    mixed = jnp.einsum("ipr,jpr->ijr", across, left)
    s, t, flipped = values[:, None], values[None], mixed.swapaxes(0, 1)
    gaps, inverse = divide(1, (s - t) * (s + t)), divide(1, values)[:, None]

    def slope(moved: Array, a: Array, b: Array, basis: Array) -> Array:
        within = jnp.einsum("ijr,jpr->ipr", (a * s + b * t) * gaps, basis)
        if basis.shape[1] == len(values):
            return within
        return within + (moved - jnp.einsum("ijr,jpr->ipr", a, basis)) * inverse

    slopes = (
        slope(across, mixed, flipped, left),
        jnp.einsum("iir->ir", mixed),
        slope(down, flipped, mixed, right),
    )
    return (left, values, right), slopes


def gram_root(gram: Array) -> Array:
    """Rows F, of shape (n, n, R), with F′F = gram (R, n, n). The matrix may be singular."""
    values, vectors = each(jnp.linalg.eigh, gram)
    values = jnp.where(values < 4 * EPS * gram.shape[-1] ** 0.5 * values[:, -1:], 0, values)
    return (vectors * jnp.sqrt(values)[:, None]).transpose(2, 1, 0)


def smooth_root(gram: Array) -> Array:
    """`gram_root` for derivatives. A singular matrix has no differentiable root, so it gets a slight ridge."""

    def one(matrix: Array) -> Array:
        values = jnp.linalg.eigvalsh(lax.stop_gradient(matrix))
        ridge = 1e-13 * values[-1] - 2 * jnp.minimum(values[0], 0) + 1e-100
        return jnp.linalg.cholesky(matrix + ridge * np.eye(len(matrix)))

    return each(one, gram).T
