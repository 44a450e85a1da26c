"""The leading eigenpairs of a batch of symmetric band matrices.

Every eigenvalue of every replicate is one vector lane. Bisection on the inertia of LDL′ isolates
it, and Rayleigh quotient iteration finishes it. Elimination runs from the top, where the spikes
are, so the tiny leading entries of a noise eigenvector keep their relative accuracy.
"""

import functools
import math
from collections.abc import Callable
from typing import TypeVar

import numpy as np
from jax import Array

from hdlss_jax.backend.arrays import (
    EPS,
)
from hdlss_jax.backend.barrier import computed_once
from hdlss_jax.backend.namespace import lax, xp
from hdlss_jax.backend.waits import avoids_waits, repeat_while, repeated

_ISOLATION = 0.05  # bisection stops at this ratio of an interval's width to its gap
_ANGLE = 1e-10  # the error that is accepted in an eigenvector
_MAX_BISECTIONS, _MAX_SOLVES = 64, 8  # 53 halvings reach rounding, and three or four solves are usual
_TIED = 1e-13  # eigenvalues this close, in relative terms, cannot be told apart
_NULL = 1e-9  # an eigenvalue below this share of the next one's bound is not worth isolating
# A card takes a fixed number of each. These leave fewer than one replicate in a thousand to the host.
_SPARE_BISECTIONS, _CARD_SOLVES = 14, 5
_CARD_ROWS = 5  # in one launch. Twice as many save a fifth of the launches, and take a fifth longer to compile.
_CROWDED_SHARE = 0.01  # a card bisects on to rounding if more of its replicates need that, as under a steep tail

Window = list[list[Array]]  # the lower triangle of updates that earlier columns leave for the next ones
State = TypeVar("State")
Output = TypeVar("Output")
Target = TypeVar("Target")
Column = tuple[Array, list[Array]]  # of the solution after the downward pass, and of L below the diagonal
Counting = tuple[Window, Array]  # and how many pivots have been positive
Descending = tuple[Window, list[Array]]  # and what earlier columns take from the next entries of the right side
Ascending = tuple[list[Array], Array, Array]  # the entries of x just below, x′x and x′right
Intervals = tuple[Array, Array, Array]  # how many bisections there have been; the lower ends; the upper ends
Vectors = TypeVar("Vectors")
Iterating = tuple[Array, Array, Vectors, Array, Array]  # solves, shift, vectors, their scales, and which are done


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


def start_counting(width: int, shift: Array) -> Counting:
    """The state of `count_row` above the first row."""
    return _empty(width, shift), xp.zeros_like(shift)


def count_row(shift: Array, state: Counting, entries: Array) -> Counting:
    """One row of the count of eigenvalues above the shift."""
    window, inverse, _ = _eliminate(state[0], entries, shift)
    return window, xp.where(inverse > 0, state[1] + 1, state[1])


def start_solving(width: int, shift: Array) -> tuple[Descending, Ascending]:
    """The states of `down_row` above the first row, and of `up_row` below the last."""
    zeros = [xp.zeros_like(shift)] * width
    return (_empty(width, shift), zeros), (zeros, zeros[0], zeros[0])


def down_row(shift: Array, size: Array, state: Descending, entries: Array, target: Array) -> tuple[Descending, Column]:
    """One row of the downward pass for x = (M − shift)⁻¹ size·right. `target` is that row of the right side."""
    window, inverse, column = _eliminate(state[0], entries, shift)
    y = (size * target - state[1][0]) * inverse
    pending = [entry * y + rest for entry, rest in zip(column, [*state[1][1:], xp.zeros_like(y)], strict=True)]
    return (window, pending), (y, [entry * inverse for entry in column])


def up_row(state: Ascending, inputs: tuple[Column, Array]) -> tuple[Ascending, Array]:
    """One entry of x, from what `down_row` left for that row, and its target."""
    (below, square, product), ((y, multipliers), target) = state, inputs
    x = computed_once(y - sum(a * b for a, b in zip(multipliers, below, strict=True)))
    return ([x, *below[:-1]], square + x * x, product + x * target), x


def _descend(
    step: Callable[[State, Array, Target], tuple[State, Output]], state: State, band: Array, inputs: Target
) -> tuple[State, Output]:
    """A scan down the band. Each row is fetched a step early: XLA does not vectorise a fused fetch."""
    if avoids_waits():  # a card takes several rows in one launch, and keeps the state between them in registers
        return lax.scan(lambda state, row: step(state, *row), state, (band, inputs), unroll=_CARD_ROWS)

    def fetching(carry: tuple[State, Array], ahead: tuple[Array, Target]) -> tuple[tuple[State, Array], Output]:
        state, outputs = step(carry[0], carry[1], ahead[1])
        return (state, ahead[0]), outputs

    (state, _), outputs = lax.scan(fetching, (state, band[0]), (xp.roll(band, -1, 0), inputs))
    return state, outputs


def _count_above(band: Array, shift: Array) -> Array:
    start = start_counting(band.shape[1] - 1, shift)
    return _descend(lambda state, entries, _: (count_row(shift, state, entries), None), start, band, None)[0][1]


def _solve(band: Array, shift: Array, right: Array, size: Array) -> tuple[Array, Array, Array]:
    """x = (M − shift)⁻¹ size·right, for right of shape (n, k, R); then x′x and x′right."""
    top, bottom = start_solving(band.shape[1] - 1, shift)
    factors = _descend(functools.partial(down_row, shift, size), top, band, right)[1]
    (_, square, product), x = lax.scan(up_row, bottom, (factors, right), reverse=True)
    return x, square, product


def _gaps(low: Array, high: Array, ceiling: Array | None) -> Array:
    """How far each interval is from its neighbours, and at most its own upper end."""
    between = lax.pad(low[:-1] - high[1:], np.inf, [(1, 1, 0)] + [(0, 0, 0)] * (low.ndim - 1))
    gaps = xp.minimum(xp.minimum(between[:-1], between[1:]), high)
    return gaps if ceiling is None else xp.minimum(gaps, ceiling - high)


def isolate(
    count_above: Callable[[Array], Array], low: Array, high: Array, k: int, n: int, ceiling: Array | None = None
) -> tuple[Array, Array, Array]:
    """Intervals around consecutive eigenvalues, halved until the first k stand apart; and their gaps.

    Args:
        count_above: how many eigenvalues, from the first of these on, are above each shift.
        n: the order of the matrices.
        ceiling: the eigenvalue before the first of these, if there is one.
    """
    rank = xp.arange(len(low)).reshape(-1, *[1] * (low.ndim - 1))

    def is_crowded(state: Intervals) -> Array:
        _, low, high = state
        too_wide = high - low > xp.maximum(_ISOLATION * _gaps(low, high, ceiling), _TIED * high)
        return (too_wide & (high > _NULL * high[-1]))[:k]

    def bisect(state: Intervals) -> Intervals:
        passes, low, high = state
        middle = (low + high) / 2
        above = count_above(middle) > rank
        return passes + 1, xp.where(above, middle, low), xp.where(above, high, middle)

    state = xp.int64(0), low, high
    if avoids_waits():  # two looks at the batch, in place of one for each pass
        usual = math.ceil(1.5 * math.log2(n)) + _SPARE_BISECTIONS  # the bounds span about n^1.5 mean gaps
        for passes, share in ((usual, 0), (_MAX_BISECTIONS - usual, _CROWDED_SHARE)):
            needed = is_crowded(state).any(0).mean() > share
            state = lax.cond(needed, functools.partial(repeated, bisect, passes), lambda state: state, state)
    else:
        state = lax.while_loop(lambda state: (state[0] < _MAX_BISECTIONS) & xp.any(is_crowded(state)), bisect, state)
    _, low, high = state
    return low, high, _gaps(low, high, ceiling)


def refine(
    solve: Callable[[Array, Vectors, Array], tuple[Vectors, Array, Array]],
    low: Array,
    high: Array,
    gap: Array,
    vectors: Vectors,
) -> tuple[Array, Vectors, Array, Array]:
    """Rayleigh quotient iteration from unit vectors, with a `solve` that is called as `_solve` is.

    Returns:
        The eigenvalues, their vectors, the scales that give those unit length, and which have converged.
    """

    def iterate(state: Iterating[Vectors]) -> Iterating[Vectors]:
        solves, shift, vectors, scale, _ = state
        x, square, product = solve(shift, vectors, scale * shift)
        step = product * scale / square
        # The residual at the new Rayleigh quotient, squared and in units of the shift.
        residual = (1 + 4 * EPS) / square - step * step
        done = residual < xp.maximum(_ANGLE * gap / shift, 4 * EPS) ** 2
        return solves + 1, xp.clip(shift + shift * step, low, high), x, 1 / xp.sqrt(square), done

    def goes_on(state: Iterating[Vectors]) -> Array:
        return (state[0] < _MAX_SOLVES) & ~state[4].all()

    start = xp.int64(0), (low + high) / 2, vectors, xp.ones(low.shape), xp.zeros(low.shape, bool)
    _, values, vectors, scale, done = repeat_while(goes_on, iterate, start, _CARD_SOLVES)
    return values, vectors, scale, done & (high - low < gap) & (gap > _TIED * high)


def first_guess(n: int) -> np.ndarray:
    """A unit vector to start from. Any serves that is not orthogonal to an eigenvector."""
    start = np.cos(np.arange(1, n + 1) ** 2.0)
    return start / np.linalg.norm(start)


def leading_eigenpairs(band: Array, low: Array, high: Array, k: int) -> tuple[Array, ...]:
    """The k largest eigenvalues (k, R), their vectors (n, k, R), and which replicates converged (R,).

    The matrices are positive semidefinite. `low` and `high` bound the leading min(k + 1, n) values.
    """
    if low.shape[1:] == (1,):  # XLA does not vectorise over an axis that has one of length 1 after it
        return tuple(x[..., None] for x in leading_eigenpairs(band[..., 0], low[:, 0], high[:, 0], k))
    n = len(band)
    low, high, gap = (x[:k] for x in isolate(functools.partial(_count_above, band), low, high, k, n))
    start = xp.broadcast_to(first_guess(n).reshape(n, *[1] * low.ndim), (n, *low.shape))
    values, vectors, scale, converged = refine(functools.partial(_solve, band), low, high, gap, start)
    return values, computed_once(vectors * scale), xp.all(converged, 0)
