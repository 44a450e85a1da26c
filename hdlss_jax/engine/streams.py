"""The streamed part of one or more plans. Rows that several plans need are summed once."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from hdlss_jax.engine.plan import DOUBLE_ROWS, Plan
from hdlss_jax.engine.sizes import choose_tiling
from hdlss_jax.kernels.stream import Tiling, stream_gram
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


@dataclasses.dataclass(frozen=True)
class Span:
    """Rows of one stream that each plan needs wholly or not at all."""

    plan: Plan  # the plan that goes furthest along this stream
    start: int
    stop: int
    double: bool
    scales: dict[int, float]  # by the position of each plan that needs the rows


def shared_spans(plans: Sequence[Plan]) -> list[Span]:
    """The plans' pieces, cut wherever one of them starts or stops."""
    streams: dict[Any, list[int]] = {}
    for index, plan in enumerate(plans):
        if plan.pieces:
            streams.setdefault((plan.layout.law, plan.layout.n, plan.shape), []).append(index)
    spans = []
    for members in streams.values():
        pieces = [(index, piece) for index in members for piece in plans[index].pieces]
        furthest = plans[max(pieces, key=lambda entry: entry[1].stop)[0]]
        for start, stop in itertools.pairwise(sorted({edge for _, piece in pieces for edge in piece[:2]})):
            users = {index: piece for index, piece in pieces if piece.start <= start < piece.stop}
            if users:
                double = any(piece.double for piece in users.values())
                spans.append(
                    Span(furthest, start, stop, double, {index: piece.scale for index, piece in users.items()})
                )
    return spans
