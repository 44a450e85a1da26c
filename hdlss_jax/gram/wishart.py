"""Gaussian tails in time free of d: Bartlett's factor of a Wishart matrix, and its banded form."""

import numpy as np
from jax import Array

from hdlss_jax.backend.barrier import computed_once
from hdlss_jax.backend.namespace import lax, xp
from hdlss_jax.backend.waits import avoids_waits
from hdlss_jax.gram.stream import outer
from hdlss_jax.random import bits, variates
from hdlss_jax.random.bits import U32, Use
from hdlss_jax.random.chi_square import chi_square

_TOP = U32(0)


def _normal_pairs(key: bits.Key, index: Array, slot: bits.Words, term: bits.Words) -> tuple[Array, Array]:
    return variates.normal_pair(*bits.hashed(key, Use.FACTOR, index, slot, term))


def wishart_sum(keys: Array, n: int, scales: Array, dfs: Array) -> Array:
    """Σ_b scales[b]·Wishart_n(dfs[b]), of shape (R, n, n). Each df is whole or above n − 1; zeros pad the end."""
    key, row, column = bits.key_words(keys), bits.iota(n, 2), bits.iota(n, 1)

    def add(term: Array, total: Array) -> Array:
        df = dfs[term] - column
        diagonal = xp.sqrt(chi_square(key, df, column, term.astype(U32)))
        # The upper half of the rows takes one normal of each pair, and the lower half the other.
        half = (n + 1) // 2
        top, bottom = _normal_pairs(key, row[:half], column, term.astype(U32))
        normals = computed_once(xp.concatenate([top, bottom[: n - half]]))
        factor = xp.where((row > column) & (df > 0), normals, xp.where(row == column, diagonal, 0))
        return total + scales[term] * outer(xp.moveaxis(factor, -1, 0))

    return lax.fori_loop(0, len(dfs) if avoids_waits() else xp.sum(dfs > 0), add, xp.zeros((len(keys), n, n)))


def band_factor(keys: Array, n: int, width: int, df: Array, order: int, first: bits.Words = _TOP) -> Array:
    """F of shape (n, width + 1, R), whose row j holds columns j…j+width of a banded n×n factor.

    F′F has the law of Wishart_n(df) after a rotation that leaves the first `width` axes alone. All but
    its first df + width rows and columns are 0, so it may be cut to such an `order`. With `first`,
    that many rows are given from that row on.
    """
    key, row = bits.key_words(keys), bits.iota(order, 1) + first
    j = row.astype(np.int64)
    dfs = xp.stack([df - j, n - width - j + 0.0 * df])
    ends = xp.sqrt(chi_square(key, dfs, row, bits.iota(2, 2)))
    normals = _normal_pairs(key, row[:, None], bits.iota(width // 2, 1), U32(0))
    middle = xp.stack(normals, 2).reshape(len(row), -1, len(keys))[:, : width - 1]
    middle *= (j + xp.arange(1, width) < n)[:, :, None]
    return computed_once(xp.concatenate([ends[0, :, None], middle, ends[1, :, None]], 1) * (j < df)[:, None])
