"""The tail's Gram matrix Σ λ_i Z_i Z_i′, summed chunk by chunk. Z is made, used and dropped."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hdlss_jax.backend.barrier import once
from hdlss_jax.random import bits
from hdlss_jax.random.bits import CHUNK, LANES, SEGMENT, U32, Lanes
from hdlss_jax.random.rows import Law, next_chunk, seed_segments


class Tiling(NamedTuple):
    """How much is drawn at once. It changes the speed, and the sum only by rounding."""

    replicates: int  # side by side in one chunk
    segments: int  # side by side in one chunk
    rows: int  # how far into a segment the sum can reach: up to 256, or a multiple of 512


def _strips(y: Array) -> list[Array]:
    """y y′ over the last two axes, as strips of columns that start on the diagonal.

    XLA has no symmetric product, and its CPU product is fastest in multiples of 32 columns.
    """
    n = y.shape[-2]
    if n < 5:  # a matrix product is ten times slower than a sum at these sizes
        return [jnp.sum(y[..., :, None, :] * y[..., None, :, :], -1)]
    width = n if n <= 40 else 32 * -(-n // 128)
    y = once(y)
    product = functools.partial(jnp.einsum, "...ik,...jk->...ij", precision=lax.Precision.HIGHEST)
    return [product(y[..., j:, :], y[..., j : j + width, :]) for j in range(0, n, width)]


def _symmetric(strips: list[Array]) -> Array:
    if len(strips) == 1:
        return strips[0]
    n, batch = strips[0].shape[-2], [(0, 0)] * (strips[0].ndim - 2)
    lower = jnp.concatenate([jnp.pad(s, [*batch, (n - s.shape[-2], 0), (0, 0)]) for s in strips], -1)
    return jnp.where(np.tri(n, dtype=bool), lower, lower.mT)


def outer(y: Array) -> Array:
    """y y′ over the last two axes, at the full precision of y's type."""
    return _symmetric(_strips(y))


def _products(law: Law, keys: Array, n: int, segments: Array, roots: Array, first: Array, last: Array) -> Array:
    """Steps first ≤ step < last of the segments, weighted by `roots` (G, steps, size): shape (R, n, n)."""
    size = roots.shape[-1]
    lanes = seed_segments(keys, n, segments, min(size, LANES))

    def add(step: Array, state: tuple[list[Array], Lanes]) -> tuple[list[Array], Lanes]:
        z, lanes = next_chunk(law, keys, segments, state[1], step, size)
        strips = _strips(z.astype(roots.dtype) * roots[:, step, None])
        return [total + strip for total, strip in zip(state[0], strips, strict=True)], lanes

    totals = [jnp.zeros(s.shape) for s in jax.eval_shape(_strips, lanes[0])]
    if roots.shape[1] == 1:
        totals, _ = add(jnp.uint32(0), (totals, lanes))
    else:
        lanes = lax.fori_loop(U32(0), first, lambda step, lanes: law.step(lanes, step)[1], lanes)
        totals, _ = lax.fori_loop(first, last, add, (totals, lanes))
    return _symmetric([total.sum(1) for total in totals])


def _agreements(keys: Array, n: int, segments: Array, inside: Array) -> Array:
    """Σ Z_i Z_i′ over the rows marked `inside` (G, rows) for ±1 scores, from XOR and a count of bits."""
    planes = jnp.pad(inside, ((0, 0), (0, SEGMENT - inside.shape[1]))).reshape(-1, 4, 32, LANES)
    width = min(inside.shape[1], LANES)
    masks = jnp.sum(planes[..., :width].astype(U32) << (U32(31) - bits.iota(32, 1)), 2, dtype=U32)
    used = -(-inside.shape[1] // (32 * LANES))
    words = jnp.concatenate(
        [w & masks[:, i, None] for i, w in enumerate(seed_segments(keys, n, segments, width)[:used])], -1
    )

    def against(row: Array) -> Array:
        return jnp.sum(lax.population_count(words ^ row[:, :, None]).astype(np.int32), -1, dtype=np.int32)

    differences = lax.map(against, jnp.moveaxis(words, 2, 0)).astype(jnp.float64).sum(2)
    return inside.sum() - 2 * jnp.moveaxis(differences, 0, 1)


def stream_gram(
    keys: Array,
    count: Array | int,
    start: Array,
    stop: Array,
    *,
    law: Law,
    n: int,
    weights: Callable[[Array], Array] | None,
    dtype: Any,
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
        segments = start // SEGMENT + tile * tiling.segments + jnp.arange(tiling.segments)
        rows = segments[:, None] * SEGMENT + jnp.arange(tiling.rows)
        inside = (start <= rows) & (rows < stop)
        if law.one_bit and weights is None:

            def gram(keys: Array) -> Array:
                return _agreements(keys, n, segments, inside)
        else:
            values = inside * (1.0 if weights is None else weights(jnp.clip(rows, start, stop - 1)))
            top = jnp.maximum(values.max(), np.finfo(float).tiny)  # taken out, so float32 cannot underflow
            roots = jnp.sqrt(values / top).astype(dtype).reshape(tiling.segments, -1, min(tiling.rows, CHUNK))
            first = (jnp.maximum(start - rows[-1, 0], 0) // CHUNK).astype(U32)
            last = ((jnp.minimum(stop - rows[0, 0], tiling.rows) + CHUNK - 1) // CHUNK).astype(U32)

            def gram(keys: Array) -> Array:
                return top * _products(law, keys, n, segments, roots, first, last)

        return lax.fori_loop(0, groups, lambda g, total: total.at[g].add(gram(grouped[g])), total)

    tiles = jnp.where(start < stop, (stop - start // SEGMENT * SEGMENT + span - 1) // span, 0)
    return lax.fori_loop(0, tiles, add_tile, jnp.zeros((*grouped.shape[:2], n, n))).reshape(-1, n, n)
