"""Rotations of the observation space, and the band matrices that they lead to.

Rows are (p, n, R), with replicates last. Gram matrices are (R, n, n), as LAPACK takes them. A band
of shape (n, width + 1, R) holds entry (j, j + l) of a symmetric matrix at [j, l].
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hdlss_jax.kernels.bits import once
from hdlss_jax.kernels.svd import divide, root, total


def reflector(x: Array, pivot: Array | int = 0) -> Array:
    """h such that I − hh′ clears x (n, R) beyond `pivot` and leaves what is before it."""
    index = jnp.arange(len(x))[:, None]
    x = jnp.where(index >= pivot, x, 0)
    size = root(total(x * x))
    head = x[pivot]
    return once((x + (index == pivot) * jnp.where(head < 0, -size, size)) * once(root(divide(1, size * (size + jnp.abs(head))))))


def reflect_rows(rows: Array, h: Array) -> Array:
    """Each row times I − hh′."""
    return rows - total(rows * h, 1)[:, None] * h


def reflect_gram(gram: Array, h: Array) -> Array:
    """(I − hh′) gram (I − hh′)."""
    h = once(h.T)
    u = total(gram * h[:, None], 2)
    w = once(u - 0.5 * total(u * h, 1)[:, None] * h)
    return gram - w[:, :, None] * h[:, None] - h[:, :, None] * w[:, None]


def mean_reflector(n: int) -> Array:
    """The reflector that takes the mean to axis 0, so that the other axes are the n − 1 contrasts."""
    return reflector(jnp.ones((n, 1)))


def triangle(rows: Array) -> Array:
    """Rows (p, n, R) in the basis that makes them lower triangular: shape (p, p, R)."""
    p = len(rows)
    if p == 1:
        return root(total(rows * rows, 1))[:, None]
    rows = lax.fori_loop(0, p, lambda j, rows: reflect_rows(rows, reflector(rows[j], j)), rows)
    return rows[:, :p] * np.tri(p)[:, :, None]


class Tridiagonal(NamedTuple):
    """Q′ gram Q as a band, where Q leaves axis 0 alone and is held as LAPACK's reflectors."""

    band: Array
    reflectors: Array
    scales: Array

    def rotate(self, rows: Array, back: bool = False) -> Array:
        """Rows (p, n, R) in the band's basis or, if `back`, out of it."""
        columns = rows.T
        turned = lax.linalg.ormqr(self.reflectors, self.scales, columns[:, 1:], transpose=not back)
        return jnp.concatenate([columns[:, :1], turned], 1).T


def tridiagonalize(gram: Array) -> Tridiagonal:
    """The tridiagonal form of symmetric matrices."""
    packed, diagonal, off, scales = lax.linalg.tridiagonal(once(gram).mT)  # LAPACK reads by column: this needs no copy
    return Tridiagonal(jnp.stack([diagonal.T, jnp.pad(off.T, ((0, 1), (0, 0)))], 1), packed[:, 1:, :-1], scales)


def shifted(x: Array, by: int) -> Array:
    """x[j + by] at j, with zeros past either end."""
    return lax.pad(x, 0.0, [(-by, by, 0)] + [(0, 0, 0)] * (x.ndim - 1))


def band_gram(factor: Array) -> Array:
    """The band of F′F, where row j of the factor holds columns j…j+width of F."""
    size = factor.shape[1]
    return jnp.stack([sum(shifted(factor[:, i] * factor[:, i + off], -i) for i in range(size - off)) for off in range(size)], 1)


def band_rows(factor: Array) -> Array:
    """The banded factor F written out, as rows (n, n, R)."""
    n, size, _ = factor.shape
    offset = np.arange(n) - np.arange(n)[:, None]
    return factor[np.arange(n)[:, None], offset.clip(0, size - 1)] * ((offset >= 0) & (offset < size))[:, :, None]


def band_times(band: Array, x: Array) -> Array:
    """The band's product with vectors x of shape (n, k, R)."""
    product = band[:, :1] * x
    for off in range(1, band.shape[1]):
        product += band[:, off, None] * shifted(x, off) + shifted(band[:, off, None] * x, -off)
    return product
