"""The streamed part of one or more plans. Rows that several plans need are summed once."""

import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hdlss_jax.engine.plan import DOUBLE_ROWS, Plan
from hdlss_jax.engine.sizes import choose_tiling
from hdlss_jax.gram.stream import Tiling, stream_gram
from hdlss_jax.model.scores import ScoreLaw
from hdlss_jax.model.shapes import Constant, Shape


class Kernel(NamedTuple):
    """All that a compiled stream depends on."""

    law: ScoreLaw
    n: int
    tiling: Tiling
    mixed: bool  # whether the rows go far enough for float32 products to be used


def kernel_for(plan: Plan, batch: int, wide: bool) -> Kernel:
    """The kernel that serves every piece of a plan."""
    stop = max(piece.stop for piece in plan.pieces)
    return Kernel(plan.layout.law, plan.layout.n, choose_tiling(plan.layout.n, stop, batch, wide), stop > DOUBLE_ROWS)


def sum_rows(kernel: Kernel, shape: Shape, keys: Array, count: Any, start: Any, stop: Any, double: Any) -> Array:
    """Σ shape(i)·Z_i Z_i′ over start ≤ i < stop, for the first `count` keys: shape (R, n, n)."""
    weights = None if isinstance(shape, Constant) else shape.values

    def in_type(dtype: Any) -> Any:
        law, n, tiling, _ = kernel
        return lambda: stream_gram(keys, count, start, stop, law=law, n=n, weights=weights, dtype=dtype, tiling=tiling)

    # Both precisions are in one kernel, so that a new α, which may change the choice, compiles nothing.
    return lax.cond(double, in_type(jnp.float64), in_type(jnp.float32)) if kernel.mixed else in_type(jnp.float64)()


class Span(NamedTuple):
    """Rows of one stream that each plan needs wholly or not at all."""

    plan: Plan  # the plan that goes furthest along this stream
    start: int
    stop: int
    double: bool


Mix = tuple[tuple[int, int, float], ...]  # a tail as a sum of scale × (spans first ≤ number < last)


def shared_spans(plans: Sequence[Plan]) -> tuple[list[Span], list[Mix]]:
    """The plans' pieces, cut wherever one of them starts or stops; and each plan's mix of those."""
    streams: dict[Any, list[int]] = {}
    for index, plan in enumerate(plans):
        if plan.pieces:
            streams.setdefault((plan.layout.law, plan.layout.n, plan.shape), []).append(index)
    spans: list[Span] = []
    mixes: list[Mix] = [()] * len(plans)
    for members in streams.values():
        furthest = max((plans[index] for index in members), key=lambda plan: max(p.stop for p in plan.pieces))
        pieces = {piece for index in members for piece in plans[index].pieces}
        edges = sorted({edge for piece in pieces for edge in piece[:2]})
        position = {edge: at for at, edge in enumerate(edges)}
        used, double = np.zeros((2, len(edges)), bool)
        for piece in pieces:
            used[position[piece.start] : position[piece.stop]] = True
            double[position[piece.start] : position[piece.stop]] |= piece.double
        number = dict(zip(edges, (len(spans) + np.cumsum(used) - used).tolist(), strict=True))
        for index in members:
            mixes[index] = tuple((number[p.start], number[p.stop], p.scale) for p in plans[index].pieces)
        spans += [Span(furthest, edges[at], edges[at + 1], bool(double[at])) for at in np.flatnonzero(used)]
    return spans, mixes


def running_sums(mixes: Sequence[Mix], sums: Mapping[int, np.ndarray]) -> dict[tuple[int, int], np.ndarray]:
    """The sum over each (first, last) in the mixes. A longer one goes on from a shorter one with the same start."""
    totals = {}
    for first, ranges in itertools.groupby(sorted({part[:2] for mix in mixes for part in mix}), lambda ends: ends[0]):
        total, done = sums[first], first + 1
        for _, last in ranges:
            total, done = functools.reduce(np.add, (sums[at] for at in range(done, last)), total), last
            totals[first, last] = total
    return totals
