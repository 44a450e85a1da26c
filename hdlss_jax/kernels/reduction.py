"""Rotations of the observation space that leave the spike rows triangular and the tail banded.

A band of shape (n, width + 1, R) holds entry (j, j + l) of a symmetric matrix at [j, l].
"""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hdlss_jax.kernels.svd import divide, root, total


def _reflector(x: Array, pivot: Array | int) -> Array:
    """h such that I − hh′ clears x (n, R) beyond `pivot` and leaves what is before it."""
    index = jnp.arange(len(x))[:, None]
    x = jnp.where(index >= pivot, x, 0)
    size = root(total(x * x))
    head = x[pivot]
    return (x + (index == pivot) * jnp.where(head < 0, -size, size)) * root(divide(1, size * (size + jnp.abs(head))))


def _reflect(rows: Array, h: Array) -> Array:
    return rows - total(rows * h, 1)[:, None] * h


def triangle(rows: Array) -> Array:
    """Rows (p, n, R) in the basis that makes them lower triangular: shape (p, p, R)."""
    p = len(rows)
    rows = lax.fori_loop(0, p, lambda j, rows: _reflect(rows, _reflector(rows[j], j)), rows, unroll=p <= 4)
    return rows[:, :p] * np.tri(p)[:, :, None]


def to_band(rows: Array, gram: Array) -> tuple[Array, Array, Array]:
    """Rows (p, n, R) and a Gram matrix (n, n, R) as a triangle, a band of width p, and the reflectors."""
    p, n, _ = rows.shape

    def step(stack: Array, j: Array) -> tuple[Array, Array]:
        h = _reflector(stack[j], j)
        padded = jnp.pad(h, ((p, 0), (0, 0)))
        u = total(stack * h, 1)
        w = u - 0.5 * total(u[p:] * h) * padded
        return stack - w[:, None] * h - padded[:, None] * w[p:], h

    stack, reflectors = lax.scan(step, jnp.concatenate([rows, gram]), jnp.arange(n - 1))
    row = np.arange(n)[:, None]
    column = row + np.arange(p + 1)
    band = stack[p + row, np.minimum(column, n - 1)] * (column < n)[:, :, None]
    return stack[:p, :p] * np.tri(p)[:, :, None], band, reflectors


def from_band(vectors: Array, reflectors: Array) -> Array:
    """Vectors (k, n, R) in the basis that `to_band` started from."""
    return lax.scan(lambda vectors, h: (_reflect(vectors, h), None), vectors, reflectors, reverse=True)[0]


def shifted(x: Array, by: int) -> Array:
    """x[j + by] at j, with zeros past either end."""
    return lax.pad(x, 0.0, [(-by, by, 0)] + [(0, 0, 0)] * (x.ndim - 1))


def band_gram(factor: Array) -> Array:
    """The band of F′F, where row j of the factor holds columns j…j+width of F."""
    size = factor.shape[1]
    return jnp.stack([sum(shifted(factor[:, i] * factor[:, i + off], -i) for i in range(size - off)) for off in range(size)], 1)


def band_rows(factor: Array) -> Array:
    """The banded factor F written out, of shape (n, n, R)."""
    n, size, _ = factor.shape
    return sum(factor[:, i, None] * np.eye(n, k=i)[:, :, None] for i in range(size))


def band_times(band: Array, x: Array) -> Array:
    """The band's product with vectors x of shape (n, k, R)."""
    product = band[:, :1] * x
    for off in range(1, band.shape[1]):
        product += band[:, off, None] * shifted(x, off) + shifted(band[:, off, None] * x, -off)
    return product


def _mean_reflector(n: int) -> np.ndarray:
    return ((1 + n**0.5 * (np.arange(n) == 0)) / (n + n**0.5) ** 0.5)[:, None]


def drop_mean(rows: Array) -> Array:
    """Centred rows (p, n, R), in an orthonormal basis of the n − 1 contrasts."""
    return _reflect(rows, jnp.asarray(_mean_reflector(rows.shape[1])))[:, 1:]


def restore_mean(rows: Array) -> Array:
    """Rows in the basis of `drop_mean`, as centred rows of n observations."""
    return _reflect(jnp.pad(rows, ((0, 0), (1, 0), (0, 0))), jnp.asarray(_mean_reflector(rows.shape[1] + 1)))
