"""The tail's Gram matrix Σ λ_i Z_i Z_i′, summed chunk by chunk. Z is made, used and dropped."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jax import Array

from hdlss_jax.backend.barrier import computed_once
from hdlss_jax.backend.namespace import is_numpy, lax, xp
from hdlss_jax.random import bits
from hdlss_jax.random.bits import CHUNK, LANES, SEGMENT, U32, Lanes
from hdlss_jax.random.rows import LawOfRows, next_chunk, seed_segments

_SMALLEST_PRODUCT = 5  # for a smaller n, XLA's matrix product is ten times slower than a sum
_ONE_STRIP = 40  # up to this n, one whole product beats two partial ones
_STRIP_COLUMNS = 32  # XLA's CPU product is fastest in multiples of this
_MOST_STRIPS = 4


class Tiling(NamedTuple):
    """How much is drawn at once. It changes the speed, and the sum only by rounding."""

    replicates: int  # side by side in one chunk
    segments: int  # side by side in one chunk
    rows: int  # how far into a segment the sum can reach: up to 256, or a multiple of 512


def _strips(y: Array) -> list[Array]:
    """y y′ over the last two axes, as strips of columns that start on the diagonal.

    XLA has no symmetric product, so this leaves out most of the upper triangle.
    """
    n = y.shape[-2]
    if is_numpy():
        return [y @ y.mT]
    if n < _SMALLEST_PRODUCT:
        return [xp.sum(y[..., :, None, :] * y[..., None, :, :], -1)]
    width = n if n <= _ONE_STRIP else _STRIP_COLUMNS * -(-n // (_MOST_STRIPS * _STRIP_COLUMNS))
    y = computed_once(y)
    product = functools.partial(xp.einsum, "...ik,...jk->...ij", precision=lax.Precision.HIGHEST)
    return [product(y[..., j:, :], y[..., j : j + width, :]) for j in range(0, n, width)]


def _symmetric(strips: list[Array]) -> Array:
    if len(strips) == 1:
        return strips[0]
    n, batch = strips[0].shape[-2], [(0, 0)] * (strips[0].ndim - 2)
    lower = xp.concatenate([xp.pad(s, [*batch, (n - s.shape[-2], 0), (0, 0)]) for s in strips], -1)
    return xp.where(np.tri(n, dtype=bool), lower, lower.mT)


def outer(y: Array) -> Array:
    """y y′ over the last two axes, at the full precision of y's type."""
    return _symmetric(_strips(y))


def _products(law: LawOfRows, keys: Array, n: int, segments: Array, roots: Array, first: Array, last: Array) -> Array:
    """Steps first ≤ step < last of the segments, weighted by `roots` (G, steps, size): shape (R, n, n)."""
    size = roots.shape[-1]
    lanes = seed_segments(keys, n, segments, min(size, LANES))

    def add(step: Array, state: tuple[list[Array], Lanes]) -> tuple[list[Array], Lanes]:
        z, lanes = next_chunk(law, keys, segments, state[1], step, size)
        strips = _strips(z.astype(roots.dtype) * roots[:, step, None])
        return [total + strip for total, strip in zip(state[0], strips, strict=True)], lanes

    totals = [xp.zeros(s.shape) for s in _strips(lanes[0][..., :0].astype(roots.dtype))]
    if roots.shape[1] == 1:
        totals, _ = add(xp.uint32(0), (totals, lanes))
    else:
        lanes = lax.fori_loop(U32(0), first, lambda step, lanes: law.step(lanes, step)[1], lanes)
        totals, _ = lax.fori_loop(first, last, add, (totals, lanes))
    return _symmetric([total.sum(1) for total in totals])


def _agreements(keys: Array, n: int, segments: Array, inside: Array) -> Array:
    """Σ Z_i Z_i′ over the rows marked `inside` (G, rows) for ±1 scores, from XOR and a count of bits."""
    planes = xp.pad(inside, ((0, 0), (0, SEGMENT - inside.shape[1]))).reshape(-1, 4, 32, LANES)
    width = min(inside.shape[1], LANES)
    masks = xp.sum(planes[..., :width].astype(U32) << (U32(31) - bits.iota(32, 1)), 2, dtype=U32)
    used = -(-inside.shape[1] // (32 * LANES))
    words = xp.concatenate(
        [w & masks[:, i, None] for i, w in enumerate(seed_segments(keys, n, segments, width)[:used])], -1
    )

    def against(row: Array) -> Array:
        return xp.sum(lax.population_count(words ^ row[:, :, None]).astype(np.int32), -1, dtype=np.int32)

    differences = lax.map(against, xp.moveaxis(words, 2, 0)).astype(np.float64).sum(2)
    return inside.sum() - 2 * xp.moveaxis(differences, 0, 1)


def stream_gram(
    keys: Array,
    count: Array | int,
    start: Array,
    stop: Array,
    *,
    law: LawOfRows,
    n: int,
    weights: Callable[[Array], Array] | None,
    dtype: type[np.floating],
    tiling: Tiling,
) -> Array:
    """Σ weights(i)·Z_i Z_i′ over start ≤ i < stop, of shape (R, n, n), for the first `count` keys.

    `weights=None` means 1. Products within a chunk are in `dtype`, and sums across chunks in
    float64. R is a multiple of `tiling.replicates`.
    """
    grouped = keys.reshape(-1, tiling.replicates, 2)
    groups = (count + tiling.replicates - 1) // tiling.replicates
    span = tiling.segments * SEGMENT

    def add_tile(tile: Array, total: Array) -> Array:
        segments = start // SEGMENT + tile * tiling.segments + xp.arange(tiling.segments)
        rows = segments[:, None] * SEGMENT + xp.arange(tiling.rows)
        inside = (start <= rows) & (rows < stop)
        if law.one_bit and weights is None:

            def gram(keys: Array) -> Array:
                return _agreements(keys, n, segments, inside)
        else:
            values = inside * (1.0 if weights is None else weights(xp.clip(rows, start, stop - 1)))
            top = xp.maximum(values.max(), np.finfo(float).tiny)  # taken out, so float32 cannot underflow
            roots = xp.sqrt(values / top).astype(dtype).reshape(tiling.segments, -1, min(tiling.rows, CHUNK))
            first = (xp.maximum(start - rows[-1, 0], 0) // CHUNK).astype(U32)
            last = ((xp.minimum(stop - rows[0, 0], tiling.rows) + CHUNK - 1) // CHUNK).astype(U32)

            def gram(keys: Array) -> Array:
                return top * _products(law, keys, n, segments, roots, first, last)

        def add_group(group: Array, total: Array) -> Array:
            return lax.dynamic_update_index_in_dim(total, total[group] + gram(grouped[group]), group, 0)

        return lax.fori_loop(0, groups, add_group, total)

    tiles = xp.where(start < stop, (stop - start // SEGMENT * SEGMENT + span - 1) // span, 0)
    return lax.fori_loop(0, tiles, add_tile, xp.zeros((*grouped.shape[:2], n, n))).reshape(-1, n, n)
