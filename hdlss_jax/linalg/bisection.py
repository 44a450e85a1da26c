"""The leading eigenpairs of a batch of symmetric band matrices.

Every eigenvalue of every replicate is one vector lane. Bisection on the inertia of LDL′ isolates
it, and Rayleigh quotient iteration finishes it. Elimination runs from the top, where the spikes
are, so the tiny leading entries of a noise eigenvector keep their relative accuracy.
"""

from collections.abc import Callable
from typing import TypeVar

import numpy as np
from jax import Array

from hdlss_jax.backend.arrays import (
    EPS,
)
from hdlss_jax.backend.barrier import computed_once
from hdlss_jax.backend.namespace import lax, xp

_ISOLATION = 0.05  # bisection stops at this ratio of an interval's width to its gap
_ANGLE = 1e-10  # the error that is accepted in an eigenvector
_MAX_BISECTIONS, _MAX_SOLVES = 64, 8  # 53 halvings reach rounding, and three or four solves are usual
_TIED = 1e-13  # eigenvalues this close, in relative terms, cannot be told apart
_NULL = 1e-9  # an eigenvalue below this share of the next one's bound is not worth isolating

Window = list[list[Array]]  # the lower triangle of updates that earlier columns leave for the next ones
State = TypeVar("State")
Output = TypeVar("Output")
Target = TypeVar("Target")
Column = tuple[Array, list[Array]]  # of the solution after the downward pass, and of L below the diagonal


def _eliminate(window: Window, entries: Array, shift: Array) -> tuple[Window, Array, list[Array]]:
    """One column of LDL′: the updates still to be applied, the pivot's inverse and the column."""
    width = len(window)
    column = [entries[r] - window[r][0] if r < width else entries[r] for r in range(1, width + 1)]
    pivot = entries[0] - shift - window[0][0]
    inverse = 1 / xp.where(xp.abs(pivot) < shift * (EPS / 16), shift * (EPS / 16), pivot)
    after = [
        [column[r] * inverse * column[c] + (window[r + 1][c + 1] if r + 1 < width else 0) for c in range(r + 1)]
        for r in range(width)
    ]
    return after, inverse, column


def _empty(width: int, like: Array) -> Window:
    return [[xp.zeros_like(like)] * (r + 1) for r in range(width)]


def _descend(
    step: Callable[[State, Array, Target], tuple[State, Output]], state: State, band: Array, inputs: Target
) -> tuple[State, Output]:
    """A scan down the band. Each row is fetched a step early: XLA does not vectorise a fused fetch."""

    def fetching(carry: tuple[State, Array], ahead: tuple[Array, Target]) -> tuple[tuple[State, Array], Output]:
        state, outputs = step(carry[0], carry[1], ahead[1])
        return (state, ahead[0]), outputs

    (state, _), outputs = lax.scan(fetching, (state, band[0]), (xp.roll(band, -1, 0), inputs))
    return state, outputs


def _count_above(band: Array, shift: Array) -> Array:
    def step(state: tuple[Window, Array], entries: Array, _: None) -> tuple[tuple[Window, Array], None]:
        window, inverse, _column = _eliminate(state[0], entries, shift)
        return (window, xp.where(inverse > 0, state[1] + 1, state[1])), None

    return _descend(step, (_empty(band.shape[1] - 1, shift), xp.zeros_like(shift)), band, None)[0][1]


def _solve(band: Array, shift: Array, right: Array, size: Array) -> tuple[Array, Array, Array]:
    """x = (M − shift)⁻¹ size·right, for right of shape (n, k, R); then x′x and x′right."""
    width = band.shape[1] - 1
    zeros = [xp.zeros_like(shift)] * width

    def down(
        state: tuple[Window, list[Array]], entries: Array, target: Array
    ) -> tuple[tuple[Window, list[Array]], Column]:
        window, inverse, column = _eliminate(state[0], entries, shift)
        y = (size * target - state[1][0]) * inverse
        pending = [entry * y + rest for entry, rest in zip(column, [*state[1][1:], zeros[0]], strict=True)]
        return (window, pending), (y, [entry * inverse for entry in column])

    def up(
        state: tuple[list[Array], Array, Array], inputs: tuple[Column, Array]
    ) -> tuple[tuple[list[Array], Array, Array], Array]:
        (below, square, product), ((y, multipliers), target) = state, inputs
        x = computed_once(y - sum(a * b for a, b in zip(multipliers, below, strict=True)))
        return ([x, *below[:-1]], square + x * x, product + x * target), x

    factors = _descend(down, (_empty(width, shift), zeros), band, right)[1]
    (_, square, product), x = lax.scan(up, (zeros, zeros[0], zeros[0]), (factors, right), reverse=True)
    return x, square, product


def _gaps(low: Array, high: Array) -> Array:
    """How far each interval is from its neighbours, and at most its own upper end."""
    between = lax.pad(low[:-1] - high[1:], np.inf, [(1, 1, 0)] + [(0, 0, 0)] * (low.ndim - 1))
    return xp.minimum(xp.minimum(between[:-1], between[1:]), high)


def leading_eigenpairs(band: Array, low: Array, high: Array, k: int) -> tuple[Array, ...]:
    """The k largest eigenvalues (k, R), their vectors (n, k, R), and which replicates converged (R,).

    The matrices are positive semidefinite. `low` and `high` bound the leading min(k + 1, n) values.
    """
    if low.shape[1:] == (1,):  # XLA does not vectorise over an axis that has one of length 1 after it
        return tuple(x[..., None] for x in leading_eigenpairs(band[..., 0], low[:, 0], high[:, 0], k))
    n, batch_axes = len(band), (1,) * (low.ndim - 1)
    rank = xp.arange(len(low)).reshape(-1, *batch_axes)

    def is_crowded(state: tuple[Array, Array, Array]) -> Array:
        passes, low, high = state
        too_wide = high - low > xp.maximum(_ISOLATION * _gaps(low, high), _TIED * high)
        return (passes < _MAX_BISECTIONS) & xp.any((too_wide & (high > _NULL * high[-1]))[:k])

    def bisect(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        passes, low, high = state
        middle = (low + high) / 2
        above = _count_above(band, middle) > rank
        return passes + 1, xp.where(above, middle, low), xp.where(above, high, middle)

    _, low, high = lax.while_loop(is_crowded, bisect, (xp.int64(0), low, high))
    low, high, gap = low[:k], high[:k], _gaps(low, high)[:k]

    def iterate(state: tuple[Array, ...]) -> tuple[Array, ...]:
        solves, shift, vectors, scale, _ = state  # scale·vectors has unit length
        x, square, product = _solve(band, shift, vectors, scale * shift)
        step = product * scale / square
        # The residual at the new Rayleigh quotient, squared and in units of the shift.
        residual = (1 + 4 * EPS) / square - step * step
        done = residual < xp.maximum(_ANGLE * gap / shift, 4 * EPS) ** 2
        return solves + 1, xp.clip(shift + shift * step, low, high), x, 1 / xp.sqrt(square), done

    # Any start serves that is not orthogonal to an eigenvector.
    start = np.cos(np.arange(1, n + 1) ** 2.0)
    vectors = xp.broadcast_to((start / np.linalg.norm(start)).reshape(n, 1, *batch_axes), (n, *low.shape))
    state: tuple[Array, ...] = xp.int64(0), (low + high) / 2, vectors, xp.ones(low.shape), xp.zeros(low.shape, bool)
    _, values, vectors, scale, done = lax.while_loop(lambda s: (s[0] < _MAX_SOLVES) & ~s[4].all(), iterate, state)
    return values, computed_once(vectors * scale), xp.all(done & (high - low < gap) & (gap > _TIED * high), 0)
