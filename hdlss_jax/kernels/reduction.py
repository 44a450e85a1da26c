"""Rotations of the observation space, and the band matrices that they lead to.

Rows are (p, n, R), with replicates last. Gram matrices are (R, n, n), as LAPACK takes them. A band
of shape (n, width + 1, R) holds entry (j, j + l) of a symmetric matrix at [j, l].
"""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hdlss_jax.kernels.arrays import divide, each, once, root, total


def reflector(x: Array, pivot: Array | int = 0) -> Array:
    """h such that I − hh′ clears x (n, R) beyond `pivot` and leaves what is before it."""
    index = jnp.arange(len(x))[:, None]
    x = once(jnp.where(index >= pivot, x, 0))
    size = root(total(x * x))
    head = once(x[pivot])
    return once(
        (x + (index == pivot) * jnp.where(head < 0, -size, size)) * once(root(divide(1, size * (size + jnp.abs(head)))))
    )


def reflect_rows(rows: Array, h: Array) -> Array:
    """Each row times I − hh′."""
    return rows - once(total(rows * h, 1))[:, None] * h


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


def _lockstep_tridiagonal(gram: Array, rows: Array) -> tuple[Array, Array]:
    n = rows.shape[1]

    def step(stack: Array, j: Array) -> tuple[Array, None]:
        h = reflector(stack[j], j + 1)
        padded = once(jnp.pad(h, ((0, len(rows)), (0, 0))))
        u = once(total(stack * h, 1))
        w = once(u - 0.5 * once(total(u[:n] * h)) * padded)
        return stack - w[:, None] * h - padded[:, None] * w[:n], None

    stack = lax.scan(step, jnp.concatenate([jnp.moveaxis(gram, 0, -1), rows]), jnp.arange(n - 2))[0]
    index = np.arange(n)
    return jnp.stack([stack[index, index], jnp.pad(stack[index[:-1], index[1:]], ((0, 1), (0, 0)))], 1), stack[n:]


def _lapack_tridiagonal(gram: Array, rows: Array) -> tuple[Array, Array]:
    def one(gram: Array, columns: Array) -> tuple[Array, Array, Array]:
        packed, diagonal, off, scales = lax.linalg.tridiagonal(gram.T)  # LAPACK reads by column: this needs no copy
        # Past 32 reflectors LAPACK builds block transforms, which cost more than a few columns repay.
        step = 32 if len(rows) <= 8 and len(gram) <= 256 else len(gram)
        for j in range(0, len(scales) if len(rows) else 0, step):
            reflectors, sizes = packed[j + 1 :, j : min(j + step, len(scales))], scales[j : j + step]
            columns = columns.at[j:].set(lax.linalg.ormqr(reflectors, sizes, columns[j:], transpose=True))
        return diagonal, off, columns

    diagonal, off, turned = each(one, gram, rows[:, 1:].T)
    return jnp.stack([diagonal.T, jnp.pad(off.T, ((0, 1), (0, 0)))], 1), jnp.concatenate([rows[:, :1], turned.T], 1)


def tridiagonalize(gram: Array, rows: Array) -> tuple[Array, Array]:
    """The band of Q′ gram Q, and the rows times Q, for a rotation Q that leaves axis 0 alone."""
    count, n, _ = gram.shape
    if n <= 2 or (n <= 12 and count >= 32):
        return _lockstep_tridiagonal(once(gram), rows)
    if count < 32:
        return _lapack_tridiagonal(once(gram), rows)
    # A GPU's library takes one matrix at a time.
    return lax.platform_dependent(once(gram), rows, cpu=_lapack_tridiagonal, default=_lockstep_tridiagonal)


def shifted(x: Array, by: int) -> Array:
    """x[j + by] at j, with zeros past either end."""
    return lax.pad(x, 0.0, [(-by, by, 0)] + [(0, 0, 0)] * (x.ndim - 1))


def band_gram(factor: Array) -> Array:
    """The band of F′F, where row j of the factor holds columns j…j+width of F."""
    size = factor.shape[1]
    return jnp.stack(
        [sum(shifted(factor[:, i] * factor[:, i + off], -i) for i in range(size - off)) for off in range(size)],
        1,
    )


def band_rows(factor: Array) -> Array:
    """The banded factor F written out, as rows (n, n, R)."""
    n, size, count = factor.shape
    # Rows of length n + 1, read as rows of length n, each move one place to the right.
    return jnp.pad(factor, ((0, 0), (0, n + 1 - size), (0, 0))).reshape(-1, count)[: n * n].reshape(n, n, count)


def band_matrix(band: Array) -> Array:
    """The symmetric matrices, of shape (R, n, n)."""
    upper = once(jnp.moveaxis(band_rows(band), -1, 0))
    return jnp.where(np.tri(len(band), dtype=bool), upper.mT, upper)


def band_times(band: Array, x: Array) -> Array:
    """The band's product with vectors x of shape (n, k, R)."""
    product = band[:, :1] * x
    for off in range(1, band.shape[1]):
        product += band[:, off, None] * shifted(x, off) + shifted(band[:, off, None] * x, -off)
    return product
