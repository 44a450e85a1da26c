"""Householder's reduction of full matrices (R, n, n) to tridiagonal bands (n, 2, R).

Both functions give the band of Q′MQ and some rows (p, n, R) times Q, for a rotation Q that leaves axis 0 alone.
"""

import numpy as np
from jax import Array

from hdlss_jax.backend import lapack
from hdlss_jax.backend.arrays import sum_over, zero_padded
from hdlss_jax.backend.barrier import computed_once
from hdlss_jax.backend.namespace import lax, xp
from hdlss_jax.linalg.reflections import reflector

_SINGLE_LOOP = 16  # up to this n, a second loop costs more to compile than it saves


def in_lockstep(matrices: Array, rows: Array) -> tuple[Array, Array]:
    """All the replicates take each step together. That is fastest for many small matrices."""

    def step(j: Array, stack: Array) -> Array:
        n = stack.shape[1]
        h = reflector(stack[j], j + 1)
        padded = computed_once(zero_padded(h, (0, len(rows))))
        u = computed_once(sum_over(stack * h, 1))
        w = computed_once(u - 0.5 * computed_once(sum_over(u[:n] * h)) * padded)
        return stack - w[:, None] * h - padded[:, None] * w[:n]

    def band(stack: Array, count: int) -> Array:
        index = np.arange(count)[:, None]
        columns = index + np.arange(2)
        return xp.where((columns < stack.shape[1])[:, :, None], stack[index, columns % stack.shape[1]], 0)

    n, stack = rows.shape[1], xp.concatenate([xp.moveaxis(computed_once(matrices), 0, -1), rows])
    cut = 2 * n // 5 if n > _SINGLE_LOOP else 0  # a second loop leaves out the rows that are finished by then
    first = lax.fori_loop(0, cut, step, stack) if cut else stack
    last = lax.fori_loop(0, n - cut - 2, step, first[cut:, cut:])
    turned = xp.concatenate([first[n:, :cut], last[n - cut :]], 1)
    return xp.concatenate([band(first, cut), band(last, n - cut)]), turned


def by_lapack(matrices: Array, rows: Array) -> tuple[Array, Array]:
    """One matrix at a time, for n > 2."""
    diagonal, off, turned = lapack.tridiagonalize(computed_once(matrices), rows[:, 1:].T)
    return xp.stack([diagonal.T, zero_padded(off.T, (0, 1))], 1), xp.concatenate([rows[:, :1], turned.T], 1)
