"""Gaussian tails in time free of d: Bartlett's factor of a Wishart matrix, and its banded form."""

import numpy as np
from jax import Array

from hdlss_jax.backend.arrays import VECTOR, sum_over, zero_padded
from hdlss_jax.backend.barrier import computed_once
from hdlss_jax.backend.namespace import is_numpy, lax, xp
from hdlss_jax.backend.waits import avoids_waits
from hdlss_jax.gram.any_law import with_matched_diagonal
from hdlss_jax.gram.stream import outer
from hdlss_jax.model.cumulants import Cumulants
from hdlss_jax.random import bits, variates
from hdlss_jax.random.bits import U32, Use
from hdlss_jax.random.chi_square import chi_square

_TOP = U32(0)
_LOCKSTEP_ORDER = 8  # up to here, a call of XLA's product for each matrix costs more than sums across replicates


def _normal_pairs(key: bits.Key, index: Array, slot: bits.Words, term: bits.Words) -> tuple[Array, Array]:
    return variates.normal_pair(*bits.hashed(key, Use.FACTOR, index, slot, term))


def _normals(key: bits.Key, rows: int, columns: int, first_slot: int, term: Array) -> Array:
    """Of shape (rows, columns, R). The upper half of the rows takes one of each pair, and the lower half the other."""
    half = (rows + 1) // 2
    top, bottom = _normal_pairs(key, bits.iota(half, 2) + U32(first_slot), bits.iota(columns, 1), term.astype(U32))
    return computed_once(xp.concatenate([top, bottom[: rows - half]]))


def _times_transpose(factor: Array) -> Array:
    """The leading columns of FF′, of shape (R, rows, columns), from those of a triangular F (rows, columns, R)."""
    rows, columns, replicates = factor.shape
    if rows <= _LOCKSTEP_ORDER and replicates >= VECTOR and not is_numpy():
        factor = computed_once(factor)
        return xp.moveaxis(computed_once(sum_over(factor[:, None] * factor[:columns], 2)), -1, 0)
    factor = xp.moveaxis(factor, -1, 0)
    if is_numpy():
        factor = np.ascontiguousarray(factor)  # type: ignore[assignment]
    return outer(factor) if columns == rows else factor @ factor[:, :columns].mT


def wishart_sum(
    keys: Array,
    n: int,
    scales: Array,
    dfs: Array,
    test: int = 0,
    columns: int | None = None,
    law: Cumulants | None = None,
) -> Array:
    """Σ_b scales[b]·Wishart(dfs[b]) over n + test observations: its leading columns, of shape (R, n + test, columns).

    Each df is whole or above n + test − 1, and zeros pad the end. Test observations leave the others' draws alone.
    With the cumulants of a `law` that is not Gaussian, each term gets that law's diagonal.
    """
    wanted = columns or n + test
    columns = n + test if law else wanted  # a new diagonal needs the whole of the old one
    key, row, column = bits.key_words(keys), bits.iota(n + test, 2), bits.iota(columns, 1)

    def add(term: Array, total: Array) -> Array:
        df = dfs[term] - column
        diagonal = xp.sqrt(chi_square(key, df, column, term.astype(U32)))
        normals = _normals(key, n, n, 0, term)
        if test:
            below = _normals(key, test, columns, (n + 1) // 2, term)
            normals = xp.concatenate([zero_padded(normals, (0, 0), (0, columns - n)), below])
        matrix = _times_transpose(xp.where((row > column) & (df > 0), normals, xp.where(row == column, diagonal, 0)))
        matrix = with_matched_diagonal(matrix, law, keys, dfs[term], term) if law else matrix
        return total + scales[term] * matrix[:, :, :wanted]

    terms = len(dfs) if avoids_waits() else xp.sum(dfs > 0)
    return lax.fori_loop(0, terms, add, xp.zeros((len(keys), n + test, wanted)))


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
