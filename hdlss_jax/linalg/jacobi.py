"""Jacobi's SVD. It is slow on large matrices, but no difference in the rows' sizes costs it a digit."""

import math

import numpy as np
from jax import Array

from hdlss_jax.backend.arrays import (
    EPS,
    norm,
    safe_divide,
    sum_over,
    take_along,
)
from hdlss_jax.backend.barrier import computed_once
from hdlss_jax.backend.namespace import lax, xp
from hdlss_jax.backend.waits import avoids_waits, repeat_while
from hdlss_jax.linalg.dual import from_basis
from hdlss_jax.linalg.reflections import ROUNDING, identity, reflect_rows, reflector

_TINY = 1e-300  # keeps 0/0 out of a pair of zero rows
_SWEEPS = 30  # under ten are usual
_CARD_SWEEPS = 4  # a card takes these, and one more for each doubling of the rows

Factors = tuple[Array, Array, Array]


def jacobi(rows: Array, skew: float = 1e-16) -> Factors:
    """Hestenes' method: rotate pairs of rows until a sweep finds no squared cosine above `skew`.

    That sweep squares the skew, unless the values are close together.
    """
    count, length, _ = rows.shape
    pairs = math.comb(count, 2)

    def dot(x: Array, y: Array) -> Array:
        return sum_over(x[:length] * y[:length])

    def rotate(state: tuple[Array, ...]) -> tuple[Array, ...]:
        turn, quiet, i, j, work = state  # `quiet` counts the pairs in a row that needed no rotation
        x, y = computed_once((work[i], work[j]))
        a, b, g = computed_once((dot(x, x), dot(y, y), dot(x, y)))
        size = 1 / (a + b + _TINY)
        h, g2 = (a - b) * size, 2 * g * size
        tangent = computed_once(g2 / (xp.abs(h) + xp.sqrt(h * h + g2 * g2) + _TINY))
        cosine = computed_once(1 / xp.sqrt(1 + tangent * tangent))
        # The larger row goes first, so the rows end in order.
        c, s = computed_once((xp.where(a < b, tangent * cosine, cosine), xp.where(a < b, cosine, tangent * cosine)))
        for index, row in zip((i, j), computed_once((c * x + s * y, c * y - s * x)), strict=True):
            work = lax.dynamic_update_index_in_dim(work, row, index, 0)
        skewed = (g * size) * g > skew * (a * size) * b
        skewed = skewed if avoids_waits() else xp.any(skewed)  # a card tells of each replicate apart
        i, j = xp.where(j + 1 < count, xp.stack([i, j + 1]), (i + 1) % (count - 1) + xp.arange(2, dtype=i.dtype))
        return turn + 1, xp.where(skewed, 0, quiet + 1), i, j, work

    work = xp.concatenate([rows, identity(rows.swapaxes(0, 1))], 1)
    if pairs:
        quiet = xp.zeros(rows.shape[2], np.int64) if avoids_waits() else xp.int64(0)
        start: tuple[Array, ...] = xp.int64(0), quiet, xp.uint32(0), xp.uint32(1), work
        turns = (_CARD_SWEEPS + count.bit_length()) * pairs
        _, quiet, _, _, work = repeat_while(lambda s: (s[0] < _SWEEPS * pairs) & (s[1] < pairs), rotate, start, turns)
        if avoids_waits():
            work = xp.where(quiet < pairs, np.nan, work)
    values = computed_once(norm(work[:, :length], 1))
    # Values that tie may be out of order in their last digit.
    return work[:, length:], lax.cummin(values), safe_divide(work[:, :length], values[:, None])


def _echelon(rows: Array) -> tuple[Array, Array]:
    """The rows in a basis where each axis takes the largest that is left of any row, and the turned `identity`.

    What is left of a dependent row is rounding. It is dropped at once, before it can be taken for a pivot.
    """
    n = rows.shape[1]
    floor = ROUNDING * n * norm(rows, 1)

    def step(j: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        rows, basis = state
        later = xp.arange(n)[:, None] >= j
        sizes = computed_once(norm(xp.where(later, rows, 0), 1))
        rows = xp.where(later & (sizes <= floor)[:, None], 0, rows)
        pivot = xp.argmax(xp.where(sizes <= floor, 0, sizes), 0)
        h = reflector(take_along(rows, pivot[None, None], 0)[0], j)
        return reflect_rows(rows, h), reflect_rows(basis, h)

    return lax.fori_loop(0, n, step, (rows, identity(rows)))


def pivoted_jacobi(rows: Array) -> Factors:
    """The SVD of at least n rows that may be exactly orthogonal or dependent, after Drmač and Veselić."""
    turned, basis = _echelon(rows)
    right, values, left = jacobi(turned.swapaxes(0, 1), len(rows) * (2 * EPS) ** 2)
    return left, values, from_basis(right.swapaxes(0, 1), basis)
