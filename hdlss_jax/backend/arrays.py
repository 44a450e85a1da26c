"""Array operations in the forms that XLA compiles well, and that stay finite at 0."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hdlss_jax.backend.barrier import Tree

EPS = float(np.finfo(float).eps)
RANGE = 1e-6  # a result keeps 10 digits if it is at least this share of what it was computed from
UNROLLED = 48  # the longest sum that is written out


def divide(a: Array | float, b: Array) -> Array:
    """a/b, or 0 where b is 0."""
    return jnp.where(b == 0, 0, a / jnp.where(b == 0, 1, b))


def root(x: Array) -> Array:
    """√x, or 0 with a zero derivative where x ≤ 0."""
    return jnp.where(x <= 0, 0, jnp.sqrt(jnp.where(x <= 0, 1, x)))


def total(x: Array, axis: int = 0) -> Array:
    """The sum over an axis. XLA fuses additions with their neighbours, but not a reduction.

    The additions are vectorised along the last axis, so a long sum over that one is left to XLA.
    """
    if not 0 < x.shape[axis] <= (UNROLLED if axis < x.ndim - 1 and x.shape[-1] >= 32 else 8):
        return x.sum(axis)
    return functools.reduce(lax.add, [lax.index_in_dim(x, i, axis, False) for i in range(x.shape[axis])])


def norm(x: Array, axis: int = 0) -> Array:
    """The Euclidean norm over an axis."""
    return root(total(x * x, axis))


def pairs(x: Array, y: Array) -> Array:
    """The inner products (a, b, R) of the vectors in x (a, n, R) with those in y (b, n, R)."""
    if min(len(x), *y.shape[:2]) <= 6:  # a matrix product first has to move the replicates to the front
        return total(x[:, None] * y, 2)
    return jnp.einsum("anr,bnr->abr", x, y)


def each(function: Callable[..., Any], *batches: Any) -> Any:
    """`function` over the first axis, for anything that may call LAPACK.

    On a CPU, jaxlib spreads a batch over XLA's threads and blocks one of them to wait. Calls made
    side by side can then block them all for ever, so there the matrices go one at a time.
    """
    return lax.platform_dependent(
        *batches, cpu=lambda *x: lax.map(lambda y: function(*y), x), default=jax.vmap(function)
    )


def repaired(found: Tree, trusted: Array, redo: Callable[[Array], Tree]) -> Tree:
    """`found`, with redo(index) in place of each replicate that is not trusted. Replicates are on the last axis."""

    def replace(state: tuple[Tree, Array]) -> tuple[Tree, Array]:
        index = jnp.argmin(state[1])
        found = jax.tree.map(lambda x, y: lax.dynamic_update_slice_in_dim(x, y, index, -1), state[0], redo(index))
        return found, state[1].at[index].set(True)

    if len(trusted) == 1:  # XLA would hoist the work out of the loop, and always do it
        return lax.cond(trusted[0], lambda: found, lambda: redo(jnp.int64(0)))
    return lax.while_loop(lambda state: ~state[1].all(), replace, (found, trusted))[0]
