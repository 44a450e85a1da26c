"""Jacobi's SVD. It is slow on large matrices, but no difference in the rows' sizes costs it a digit."""

import math
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from hdlss_jax.backend.arrays import EPS, divide, norm, total
from hdlss_jax.backend.barrier import once
from hdlss_jax.linalg.dual import from_basis
from hdlss_jax.linalg.reduction import ROUNDING, identity, reflect_rows, reflector

_TINY = 1e-300
_SWEEPS = 30

Factors = tuple[Array, Array, Array]


def jacobi(rows: Array, skew: float = 1e-16) -> Factors:
    """Hestenes' method: rotate pairs of rows until a sweep finds no squared cosine above `skew`.

    That sweep squares the skew, unless the values are close together.
    """
    count, length, _ = rows.shape
    pairs = math.comb(count, 2)

    def dot(x: Array, y: Array) -> Array:
        return total(x[:length] * y[:length])

    def rotate(state: Any) -> Any:
        turn, quiet, i, j, work = state
        x, y = once((work[i], work[j]))
        a, b, g = once((dot(x, x), dot(y, y), dot(x, y)))
        size = 1 / (a + b + _TINY)
        h, g2 = (a - b) * size, 2 * g * size
        tangent = once(g2 / (jnp.abs(h) + jnp.sqrt(h * h + g2 * g2) + _TINY))
        cosine = once(1 / jnp.sqrt(1 + tangent * tangent))
        # The larger row goes first, so the rows end in order.
        c, s = once((jnp.where(a < b, tangent * cosine, cosine), jnp.where(a < b, cosine, tangent * cosine)))
        for index, row in zip((i, j), once((c * x + s * y, c * y - s * x)), strict=True):
            work = lax.dynamic_update_index_in_dim(work, row, index, 0)
        skewed = jnp.any((g * size) * g > skew * (a * size) * b)
        i, j = jnp.where(j + 1 < count, jnp.stack([i, j + 1]), (i + 1) % (count - 1) + jnp.arange(2, dtype=i.dtype))
        return turn + 1, jnp.where(skewed, 0, quiet + 1), i, j, work

    work = jnp.concatenate([rows, identity(rows.swapaxes(0, 1))], 1)
    if pairs:
        start = jnp.int64(0), jnp.int64(0), jnp.uint32(0), jnp.uint32(1), work
        work = lax.while_loop(lambda state: (state[0] < _SWEEPS * pairs) & (state[1] < pairs), rotate, start)[-1]
    values = once(norm(work[:, :length], 1))
    # Values that tie may be out of order in their last digit.
    return work[:, length:], lax.cummin(values), divide(work[:, :length], values[:, None])


def _echelon(rows: Array) -> tuple[Array, Array]:
    """The rows in a basis where each axis takes the largest that is left of any row, and the turned `identity`.

    What is left of a dependent row is rounding. It is dropped at once, before it can be taken for a pivot.
    """
    n = rows.shape[1]
    floor = ROUNDING * n * norm(rows, 1)

    def step(j: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        rows, basis = state
        later = jnp.arange(n)[:, None] >= j
        sizes = once(norm(jnp.where(later, rows, 0), 1))
        rows = jnp.where(later & (sizes <= floor)[:, None], 0, rows)
        pivot = jnp.argmax(jnp.where(sizes <= floor, 0, sizes), 0)
        h = reflector(jnp.take_along_axis(rows, pivot[None, None], 0)[0], j)
        return reflect_rows(rows, h), reflect_rows(basis, h)

    return lax.fori_loop(0, n, step, (rows, identity(rows)))


def pivoted_jacobi(rows: Array) -> Factors:
    """The SVD of at least n rows that may be exactly orthogonal or dependent, after Drmač and Veselić."""
    turned, basis = _echelon(rows)
    right, values, left = jacobi(turned.swapaxes(0, 1), len(rows) * (2 * EPS) ** 2)
    return left, values, from_basis(right.swapaxes(0, 1), basis)
