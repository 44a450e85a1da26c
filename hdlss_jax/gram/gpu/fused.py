"""`stream_gram` with the fused kernel: the loop over launches, and the rows' weights."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hdlss_jax.gram.gpu.packing import Blocking, Packing
from hdlss_jax.gram.stream import Tiling
from hdlss_jax.random.bits import CHUNK, SEGMENT, STEPS, U32
from hdlss_jax.random.rows import LawOfRows
from hdlss_jax.random.variates import F32, I32


def fused_gram(
    keys: Array,
    count: Array | int,
    start: Array,
    stop: Array,
    *,
    law: LawOfRows,
    n: int,
    weights: Callable[[Array], Array],
    tiling: Tiling,
    blocking: Blocking,
) -> Array:
    """Σ weights(i)·Z_i Z_i′ over start ≤ i < stop, of shape (R, n, n), for the first `count` keys.

    One launch takes `tiling.replicates`, which divides R, through `tiling.segments`. The law has no
    scales that change along an observation.
    """
    from hdlss_jax.gram.gpu.mosaic import tile_sums  # it needs a newer JAX than the rest of the package does

    packing = Packing.tightest(n) if blocking.strips is None else Packing(n, blocking.strips)
    size, origin = tiling.replicates, start // SEGMENT

    def add_segments(turn: Array, total: Array) -> Array:
        segments = origin + turn * tiling.segments + jnp.arange(tiling.segments)
        rows = segments[:, None] * SEGMENT + jnp.arange(SEGMENT)
        values = jnp.where((rows < start) | (rows >= stop), 0, weights(jnp.clip(rows, start, stop - 1)))
        unit = jnp.maximum(values.max(), np.finfo(float).tiny)  # float16 has a narrow range
        steps = jnp.clip(-((rows[:, 0] - stop) // CHUNK), 0, STEPS)
        inputs = segments.astype(U32), steps.astype(I32), jnp.sqrt(values / unit).astype(F32)

        def launch(index: Array, total: Array) -> Array:
            slots, firsts = packing.slots(keys.reshape(-1, size, 2)[index])
            used = (index * size + firsts < count).astype(I32)
            products, squares = tile_sums(law, blocking, slots, used, *inputs)
            if law.one_bit:  # equal squares would all round the same way, but their sum is known
                squares = jnp.full_like(squares, values.sum() / unit)
            return total.at[index].add(unit * packing.grams(products, squares)[:size])

        return lax.fori_loop(0, -(-count // size), launch, total)

    turns = jnp.where(start < stop, ((stop - 1) // SEGMENT - origin) // tiling.segments + 1, 0)
    return lax.fori_loop(0, turns, add_segments, jnp.zeros((len(keys) // size, size, n, n))).reshape(-1, n, n)
