"""The Mosaic GPU kernel: it draws, weights and multiplies without writing Z to the card's memory.

A slot is one observation of one replicate, a strip is 64 slots, and a tile is one or two strips. A
block of threads takes one tile through some of one segment's lanes, 16 lanes at a time.

Tensor cores multiply in float16 and truncate as they add. Off the diagonal that leaves noise of mean
zero. On the diagonal it would be a bias, so the squares are summed apart, in ordinary arithmetic.
"""

# The oldest JAX that the package supports has another Pallas interface, and never imports this module.
# mypy: disable-error-code="attr-defined, call-arg"

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu

from hdlss_jax.gram.gpu.packing import GROUP, STRIP, Blocking, lower_pairs
from hdlss_jax.random import bits, variates
from hdlss_jax.random.bits import CHUNK, LANES, U32, Use
from hdlss_jax.random.rows import LawOfRows
from hdlss_jax.random.variates import F32, I32

F16 = np.float16
_LEFT, _RIGHT, _SUM = plgpu.Layout.MMA_LHS(F16), plgpu.Layout.MMA_RHS(F16), plgpu.Layout.MMA_ACC(F16)
_SHAPE = (STRIP, GROUP)


def _spread(ref: Any, axis: int) -> Array:
    """A vector in memory, laid along one axis of the (slots, lanes) array."""
    vector = plgpu.load(ref, layout=_LEFT.reduce(1 - axis), optimized=False)
    return plgpu.layout_cast(lax.broadcast_in_dim(vector, _SHAPE, (axis,)), _LEFT)


def _zeros(shape: tuple[int, ...], layout: Any) -> Array:
    return plgpu.layout_cast(jnp.zeros(shape, F32), layout)


def _add_product(total: Array, left: Array, right: Array, interpret: bool) -> Array:
    if interpret:  # the interpreter has no rule for `mma`
        return total + jnp.dot(left.astype(F32), right.astype(F32))
    return plgpu.mma(total, left, right)


def _block(law: LawOfRows, blocking: Blocking, *refs: Any) -> None:
    """The work of one block. See `tile_sums` for the references."""
    slots, used, segments, steps, roots, products_out, squares_out, shared = refs
    tile, segment, part = (lax.axis_index(name) for name in ("tile", "segment", "part"))
    number, length, strips = segments[segment], steps[segment], range(slots.shape[1])
    pairs, groups, interpret = lower_pairs(len(strips)), blocking.groups, blocking.interpret

    def add_step(first_lane: Array, step: Array, state: Any) -> Any:
        lanes, products, squares = map(list, state)
        weights = [_spread(roots.at[segment, pl.ds(step * CHUNK + half + first_lane, GROUP)], 1) for half in (0, LANES)]
        left = []
        for i in strips:
            with variates.hardware_functions(blocking.polynomials):
                scores, lanes[i] = law.step(lanes[i], step.astype(U32))
            first, second = (z * weight for z, weight in zip(scores, weights, strict=True))
            squares[i] = squares[i] + first * first + second * second
            left.append(plgpu.layout_cast(jnp.concatenate([first.astype(F16), second.astype(F16)], 1), _LEFT))
            shared[i][...] = left[i]  # each warp drew a quarter of the strip, and needs all of it
        right = [plgpu.load(shared[j].T, layout=_RIGHT) for j in strips]
        products = [_add_product(x, left[i], right[j], interpret) for x, (i, j) in zip(products, pairs, strict=True)]
        return lanes, products, squares

    def add_group(group: Array, state: Any) -> Any:
        first_lane = (part * groups + group) * GROUP
        lane = (plgpu.broadcasted_iota(I32, _SHAPE, 1, layout=_LEFT) + first_lane).astype(U32)
        lanes = []
        for i in strips:
            high, low, observation = (_spread(slots.at[tile, i, word], 0) for word in range(3))
            lanes.append(bits.seed_lanes((high, low), Use.ROWS, observation, lane, number))
        start = lanes, state[0], [_zeros(_SHAPE, _LEFT) for _ in strips]
        _, products, squares = lax.fori_loop(I32(0), length, functools.partial(add_step, first_lane), start)
        # The squares start afresh in each group: a longer float32 sum would drop the smallest of them.
        return products, [total + x.sum(1) for total, x in zip(state[1], squares, strict=True)]

    start = [_zeros((STRIP, STRIP), _SUM) for _ in pairs], [_zeros((STRIP,), _LEFT.reduce(1)) for _ in strips]
    products, squares = lax.fori_loop(I32(0), used[tile] * lax.min(length, I32(1)) * groups, add_group, start)
    for out, values in ((products_out, products), (squares_out, squares)):
        for index, value in enumerate(values):
            out[tile, segment, part, index] = value


def tile_sums(
    law: LawOfRows,
    blocking: Blocking,
    slots: Array,
    used: Array,
    segments: Array,
    steps: Array,
    roots: Array,
) -> tuple[Array, Array]:
    """Each tile's weighted Gram matrix over some segments, in float64.

    Args:
        slots: (tiles, strips, 3, 64) uint32: each slot's two key words, and its observation.
        used: (tiles,) int32: 1, or 0 for a tile to skip.
        segments: (G,) uint32.
        steps: (G,) int32: how many steps to take in each segment.
        roots: (G, 32768) float32: the square roots of the rows' weights, at most 1.

    Returns:
        The products (tiles, pairs, 64, 64) of the `lower_pairs` of strips, and the diagonal (tiles, strips, 64).
    """
    tiles, strips = slots.shape[:2]
    grid = (tiles, len(segments), LANES // (GROUP * blocking.groups))
    # The swizzle spreads a warp's reads over all the banks of shared memory.
    transforms = plgpu.TilingTransform((8, 2 * GROUP)), plgpu.SwizzleTransform(4 * GROUP)
    products, squares = plgpu.kernel(
        functools.partial(_block, law, blocking),
        out_type=(
            jax.ShapeDtypeStruct((*grid, len(lower_pairs(strips)), STRIP, STRIP), F32),
            jax.ShapeDtypeStruct((*grid, strips, STRIP), F32),
        ),
        scratch_types=[[plgpu.SMEM((STRIP, 2 * GROUP), F16, transforms=transforms)] * strips],
        grid=grid,
        grid_names=("tile", "segment", "part"),
        kernel_name="hdlss_gram",
        compiler_params=plgpu.CompilerParams(approx_math=True),
        interpret=plgpu.InterpretGPUParams() if blocking.interpret else None,
    )(slots, used, segments, steps, roots)
    return products.astype(np.float64).sum((1, 2)), squares.astype(np.float64).sum((1, 2))
