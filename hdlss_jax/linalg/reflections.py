"""Rotations of the observation space, by Householder's reflections.

Rows are (p, n, R), with replicates last. Gram matrices are (R, n, n), as LAPACK takes them.
"""

import jax
import numpy as np
from jax import Array

from hdlss_jax.backend import lapack
from hdlss_jax.backend.arrays import EPS, norm, safe_divide, safe_sqrt, sum_over, with_entries
from hdlss_jax.backend.barrier import computed_once
from hdlss_jax.backend.namespace import differentiated_by, lax, xp

ROUNDING = 8 * EPS  # for each entry of a reflected row, as a share of its length
_LOCKSTEP_WORK = 5000  # p²n, past which LAPACK makes a triangle faster, one matrix at a time


def reflector(x: Array, pivot: Array | int = 0) -> Array:
    """h such that I − hh′ clears x (n, R) beyond `pivot` and leaves what is before it."""
    index = xp.arange(len(x))[:, None]
    x = computed_once(xp.where(index >= pivot, x, 0))
    size, head = computed_once((norm(x), x[pivot]))
    scale = computed_once(safe_sqrt(safe_divide(1, size * (size + xp.abs(head)))))
    return computed_once((x + (index == pivot) * xp.where(head < 0, -size, size)) * scale)


def reflect_rows(rows: Array, h: Array) -> Array:
    """Each row times I − hh′."""
    return rows - computed_once(sum_over(rows * h, 1))[:, None] * h


def reflect_gram(gram: Array, h: Array) -> Array:
    """(I − hh′) gram (I − hh′)."""
    h = computed_once(h.T)
    u = sum_over(gram * h[:, None], 2)
    w = computed_once(u - 0.5 * sum_over(u * h, 1)[:, None] * h)
    return gram - w[:, :, None] * h[:, None] - h[:, :, None] * w[:, None]


def mean_reflector(n: int) -> Array:
    """The reflector that takes the mean to axis 0, so that the other axes are the n − 1 contrasts."""
    return reflector(xp.ones((n, 1)))


def identity(rows: Array) -> Array:
    """Each observation's axis (n, n, R), to be rotated with the rows (p, n, R)."""
    return xp.broadcast_to(xp.eye(rows.shape[1])[:, :, None], (rows.shape[1], *rows.shape[1:]))


def without_rounding(rows: Array, n: int) -> Array:
    """Reflected rows of n entries, with 0 for those that are only rounding.

    A large row's rounding would swamp the noise, and rows of ±1 are often exactly orthogonal or dependent.
    """
    floor = computed_once(ROUNDING * n * norm(rows, 1))[:, None]
    return rows - lax.stop_gradient(xp.where(xp.abs(rows) < floor, rows, 0))


def _lockstep_triangle(rows: Array) -> Array:
    p = len(rows)
    turned = lax.fori_loop(0, p, lambda j, rows: reflect_rows(rows, reflector(rows[j], j)), rows)
    return turned[:, :p] * np.tri(p)[:, :, None]


@differentiated_by(lambda rows, slopes: jax.jvp(_lockstep_triangle, rows, slopes))
def _lapack_triangle(rows: Array) -> Array:
    corner = lapack.upper_triangle(rows.T).T
    # LAPACK leaves out a last reflection of one entry. The banded form's draws go with the signs.
    return with_entries(corner, (-1, -1), -corner[-1, -1]) if len(rows) == rows.shape[1] else corner


def triangle(rows: Array) -> Array:
    """Rows (p, n, R) in the basis that makes them lower triangular: shape (p, p, R)."""
    p, n, _ = rows.shape
    if p == 1:
        return norm(rows, 1)[:, None]
    if p * p * n < _LOCKSTEP_WORK:
        return _lockstep_triangle(rows)
    return lax.platform_dependent(rows, cpu=_lapack_triangle, default=_lockstep_triangle)
