"""Array operations that stay finite at 0, in the forms that suit XLA and NumPy. Replicates are on the last axis."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np
from jax import Array

from hdlss_jax.backend.barrier import Tree, computed_once
from hdlss_jax.backend.namespace import is_numpy, lax, xp
from hdlss_jax.backend.waits import avoids_waits

Value = TypeVar("Value")

EPS = float(np.finfo(float).eps)
KEEPS_TEN_DIGITS = 1e-6  # a result does so if it is at least this share of what it was computed from
VECTOR = 32  # XLA does not vectorise a loop whose last axis is shorter
LONGEST_WRITTEN_SUM = 48  # longer sums, written out term by term, take more time to compile than they save
_SHORT_SUM = 8  # up to here, term by term beats a reduction even without vectors
_FEW_VECTORS = 6  # up to here, a matrix product costs less than moving the replicates to the front for it


def power_of_two(limit: float) -> int:
    """The largest power of two that is at most `limit`, and at least 1."""
    return 1 << max(int(limit), 1).bit_length() - 1


def safe_divide(a: Array | float, b: Array) -> Array:
    """a/b, or 0 where b is 0."""
    return xp.where(b == 0, 0, a / (b if is_numpy() else xp.where(b == 0, 1, b)))


def safe_sqrt(x: Array) -> Array:
    """√x, or 0 with a zero derivative where x ≤ 0."""
    return xp.sqrt(xp.maximum(x, 0)) if is_numpy() else xp.where(x <= 0, 0, xp.sqrt(xp.where(x <= 0, 1, x)))


def sum_over(x: Array, axis: int = 0) -> Array:
    """The sum over an axis. XLA fuses additions with their neighbours but not a reduction, so it gets additions."""
    in_vectors = axis < x.ndim - 1 and x.shape[-1] >= VECTOR
    if is_numpy() or not 0 < x.shape[axis] <= (LONGEST_WRITTEN_SUM if in_vectors else _SHORT_SUM):
        return x.sum(axis)
    return functools.reduce(lax.add, [lax.index_in_dim(x, i, axis, False) for i in range(x.shape[axis])])


def norm(x: Array, axis: int = 0) -> Array:
    """The Euclidean norm over an axis."""
    return safe_sqrt(sum_over(x * x, axis))


def inner_products(x: Array, y: Array) -> Array:
    """The inner products (a, b, R) of the vectors in x (a, n, R) with those in y (b, n, R)."""
    if min(len(x), *y.shape[:2]) <= _FEW_VECTORS:
        return xp.einsum("anr,bnr->abr", x, y) if is_numpy() else computed_once(sum_over(x[:, None] * y, 2))
    return xp.moveaxis(xp.moveaxis(x, -1, 0) @ y.T, 0, -1)


def zero_padded(x: Array, *widths: tuple[int, int]) -> Array:
    """x with (before, after) zeros on each of its leading axes. A negative width cuts entries off."""
    return lax.pad(x, x.dtype.type(0), [(*width, 0) for width in widths] + [(0, 0, 0)] * (x.ndim - len(widths)))


def end_to_end(groups: Array, axis: int) -> Array:
    """Arrays that are stacked on a first axis, joined along one of their own."""
    shape = list(groups.shape[1:])
    shape[axis] *= len(groups)
    return xp.moveaxis(groups, 0, axis % len(shape)).reshape(shape)


def with_entries(x: Array, index: int | slice | tuple[int | slice, ...], values: Array) -> Array:
    """A copy of x in which x[index] holds the values."""
    if not is_numpy():
        return x.at[index].set(values)
    copy = np.array(x)
    copy[index] = values
    return xp.asarray(copy)


def descending_order(values: Array) -> Array:
    """The order (n, R) that sorts each column, largest first. Ties keep their order."""
    if is_numpy():
        return xp.argsort(-values, 0, stable=True)
    # Counting is several times faster than XLA's sort, which also cannot be saved to disk.
    index = xp.arange(len(values), dtype=np.float64)[:, None]

    def count_larger(j: Array, ranks: Array) -> Array:
        value = computed_once(values[j])
        return xp.where((value > values) | ((value == values) & (j < index)), ranks + 1, ranks)

    ranks = lax.fori_loop(0, len(values), count_larger, xp.zeros_like(values)).astype(np.int32)
    return xp.put_along_axis(ranks, ranks, index.astype(np.int32), 0, inplace=False, mode="promise_in_bounds")


def take_along(x: Array, index: Array, axis: int) -> Array:
    """`take_along_axis` for indices that are known to be in range, which saves XLA a check."""
    return xp.take_along_axis(x, index, axis, **{} if is_numpy() else {"mode": "promise_in_bounds"})  # type: ignore[arg-type]


def one_at_a_time(function: Callable[..., Value], *batches: Any) -> Value:
    """`function` over the first axis under JAX, for anything that may call LAPACK.

    On a CPU, jaxlib spreads a batch over XLA's threads and blocks one of them to wait. Calls made
    side by side can then block them all for ever, so there the matrices go one at a time.
    """
    return lax.platform_dependent(
        *batches, cpu=lambda *x: lax.map(lambda y: function(*y), x), default=jax.vmap(function)
    )


def with_fallback(fast: Tree, trusted: Array, solve_again: Callable[[Callable[[Array, int], Array]], Tree]) -> Tree:
    """The `fast` results, but with each replicate that is not trusted solved again.

    `solve_again` is given a function pick(array, axis), which takes those replicates out of an array.
    """
    if avoids_waits():  # the host solves them
        return jax.tree.map(lambda x: xp.where(trusted, x, np.nan), fast)
    if is_numpy():  # they are all solved at once
        if trusted.all():
            return fast
        again = solve_again(lambda x, axis: xp.compress(~trusted, x, axis))
        return jax.tree.map(lambda x, y: with_entries(x, (..., ~trusted), y), fast, again)  # type: ignore[arg-type]

    def solve_one(index: Array) -> Tree:  # a compiled shape is fixed, so XLA takes them one by one
        return solve_again(lambda x, axis: lax.dynamic_slice_in_dim(x, index, 1, axis))

    def replace_next(state: tuple[Tree, Array]) -> tuple[Tree, Array]:
        results, done = state
        index = xp.argmin(done)
        results = jax.tree.map(lambda x, y: lax.dynamic_update_slice_in_dim(x, y, index, -1), results, solve_one(index))
        return results, done.at[index].set(True)

    if len(trusted) == 1:  # XLA would hoist the work out of the loop, and always do it
        return lax.cond(trusted[0], lambda: fast, lambda: solve_one(xp.int64(0)))
    return lax.while_loop(lambda state: ~state[1].all(), replace_next, (fast, trusted))[0]
