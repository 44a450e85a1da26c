"""Rotations of the observation space, and the band matrices that they lead to.

Rows are (p, n, R), with replicates last. Gram matrices are (R, n, n), as LAPACK takes them. A band
of shape (n, width + 1, R) holds entry (j, j + l) of a symmetric matrix at [j, l].
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hdlss_jax.backend.arrays import EPS, UNROLLED, divide, each, norm, root, total
from hdlss_jax.backend.barrier import once

ROUNDING = 8 * EPS  # for each entry of a reflected row, as a share of its length


def reflector(x: Array, pivot: Array | int = 0) -> Array:
    """h such that I − hh′ clears x (n, R) beyond `pivot` and leaves what is before it."""
    index = jnp.arange(len(x))[:, None]
    x = once(jnp.where(index >= pivot, x, 0))
    size, head = norm(x), once(x[pivot])
    scale = once(root(divide(1, size * (size + jnp.abs(head)))))
    return once((x + (index == pivot) * jnp.where(head < 0, -size, size)) * scale)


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


def identity(rows: Array) -> Array:
    """Each observation's axis (n, n, R), to be rotated with the rows (p, n, R)."""
    return jnp.broadcast_to(jnp.eye(rows.shape[1])[:, :, None], (rows.shape[1], *rows.shape[1:]))


def flushed(rows: Array, n: int) -> Array:
    """Reflected rows of n entries, with 0 for those that are only rounding.

    A large row's rounding would swamp the noise, and rows of ±1 are often exactly orthogonal or dependent.
    """
    floor = once(ROUNDING * n * norm(rows, 1))[:, None]
    return rows - lax.stop_gradient(jnp.where(jnp.abs(rows) < floor, rows, 0))


def _lockstep_triangle(rows: Array) -> Array:
    p = len(rows)
    turned = lax.fori_loop(0, p, lambda j, rows: reflect_rows(rows, reflector(rows[j], j)), rows)
    return turned[:, :p] * np.tri(p)[:, :, None]


@jax.custom_jvp
def _lapack_triangle(rows: Array) -> Array:
    corner = each(functools.partial(jnp.linalg.qr, mode="r"), rows.T).T
    # LAPACK leaves out a last reflection of one entry. The banded form's draws go with the signs.
    return corner.at[-1, -1].multiply(-1) if len(rows) == rows.shape[1] else corner


_lapack_triangle.defjvp(lambda primals, tangents: jax.jvp(_lockstep_triangle, primals, tangents))


def triangle(rows: Array) -> Array:
    """Rows (p, n, R) in the basis that makes them lower triangular: shape (p, p, R)."""
    p, n, _ = rows.shape
    if p == 1:
        return norm(rows, 1)[:, None]
    if p * p * n < 5000:
        return _lockstep_triangle(rows)
    return lax.platform_dependent(rows, cpu=_lapack_triangle, default=_lockstep_triangle)


def _lockstep_tridiagonal(gram: Array, rows: Array) -> tuple[Array, Array]:
    def step(j: Array, stack: Array) -> Array:
        n = stack.shape[1]
        h = reflector(stack[j], j + 1)
        padded = once(jnp.pad(h, ((0, len(rows)), (0, 0))))
        u = once(total(stack * h, 1))
        w = once(u - 0.5 * once(total(u[:n] * h)) * padded)
        return stack - w[:, None] * h - padded[:, None] * w[:n]

    def band(stack: Array, count: int) -> Array:
        index = np.arange(count)[:, None]
        return stack.at[index, index + np.arange(2)].get(mode="fill", fill_value=0)

    n, stack = rows.shape[1], jnp.concatenate([jnp.moveaxis(gram, 0, -1), rows])
    cut = 2 * n // 5 if n > 16 else 0  # the later steps leave out the rows that are finished by then
    first = lax.fori_loop(0, cut, step, stack) if cut else stack
    last = lax.fori_loop(0, n - cut - 2, step, first[cut:, cut:])
    turned = jnp.concatenate([first[n:, :cut], last[n - cut :]], 1)
    return jnp.concatenate([band(first, cut), band(last, n - cut)]), turned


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
    if n <= 2 or (n <= UNROLLED and count >= 32):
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
    terms = (factor[:, i, None] * jnp.pad(factor[:, i:], ((0, 0), (0, i), (0, 0))) for i in range(factor.shape[1]))
    return functools.reduce(lax.add, (shifted(term, -i) for i, term in enumerate(terms)))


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
