"""The streamed part of one or more plans. Rows that several plans need are summed once."""

import functools
import itertools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from jax import Array

from hdlss_jax.backend.arrays import power_of_two
from hdlss_jax.backend.namespace import lax
from hdlss_jax.engine.plan import FLOAT64_ROWS, Plan
from hdlss_jax.gram.stream import Tiling, stream_gram
from hdlss_jax.linalg.policy import Processor
from hdlss_jax.model.scores import ScoreLaw
from hdlss_jax.model.shapes import Constant, Shape
from hdlss_jax.random.bits import CHUNK, LANES, SEGMENT

Sums = TypeVar("Sums")  # matrices, on the host or on a card

# Scores drawn at once: what fills a GPU, what stays in a CPU's cache, and what also hides NumPy's cost for a call.
_CHUNK_ENTRIES: dict[Processor, int] = {"gpu": 2**25, "cpu": 2**14, "numpy": 2**16}
_GPU_SEGMENTS = (1, 4, 32, 256)  # side by side. Few classes mean few kernels.
_SEGMENT_LENGTHS = (32, 64, 128, LANES, CHUNK, 8 * CHUNK)  # likewise


class Stream(NamedTuple):
    """All that a compiled stream depends on."""

    law: ScoreLaw
    n: int
    tiling: Tiling
    has_float32: bool  # whether any rows may take float32 products


def side_by_side(n: int, rows: int, processor: Processor) -> int:
    """How many pairs of a replicate and a segment are drawn at once."""
    return power_of_two(_CHUNK_ENTRIES[processor] / (n * max(min(rows, CHUNK), n if processor == "gpu" else 1)))


def segment_length(stop: int, processor: Processor) -> int:
    """How many of a segment's rows are made when those up to `stop` are wanted."""
    if processor == "numpy":
        return stop if stop <= LANES else min(-(-stop // CHUNK) * CHUNK, SEGMENT)
    return next((size for size in _SEGMENT_LENGTHS if stop <= size), SEGMENT)


def choose_tiling(n: int, stop: int, batch: int, processor: Processor, runs: int = 1) -> Tiling:
    """The tiling for rows up to `stop`, which are summed in so many runs, in a batch of this many replicates."""
    rows = segment_length(stop, processor)
    width = side_by_side(n, rows, processor)
    # The segments in an average run. A card loses more by standing part idle than by ragged ends, so it counts all.
    whole = stop // (SEGMENT * (1 if processor == "gpu" else runs))
    if processor == "numpy":
        return Tiling(min(width, batch), max(1, min(width // batch, whole)), rows)
    # Segments go side by side only when a run has enough turns to hide its ragged last one.
    classes, turns = (_GPU_SEGMENTS, 4) if processor == "gpu" else ((1, width), 8)
    segments = max(size for size in classes if size == 1 or (size <= width and turns * size <= whole))
    return Tiling(min(width // segments, batch & -batch), segments, rows)  # it divides the batch


def stream_for(plan: Plan, batch: int, processor: Processor, runs: int = 1) -> Stream:
    """The stream that serves all of a plan's streamed rows, in so many runs."""
    n, stop = plan.layout.observations, max(run.stop for run in plan.streamed)
    has_float32 = stop > FLOAT64_ROWS and processor != "numpy"  # NumPy's time goes to the draws, not the products
    return Stream(plan.layout.law, n, choose_tiling(n, stop, batch, processor, runs), has_float32)


def sum_rows(
    stream: Stream, shape: Shape, keys: Array, count: Array | int, start: Array, stop: Array, in_float64: Array | bool
) -> Array:
    """Σ shape(i)·Z_i Z_i′ over start ≤ i < stop, for the first `count` keys: shape (R, n, n)."""
    weights = None if isinstance(shape, Constant) else shape.values

    def in_type(dtype: type[np.floating]) -> Callable[[], Array]:
        law, n, tiling, _ = stream
        return lambda: stream_gram(keys, count, start, stop, law=law, n=n, weights=weights, dtype=dtype, tiling=tiling)

    if not stream.has_float32:
        return in_type(np.float64)()
    # Both precisions are in one kernel, so that a new α, which may change the choice, compiles nothing.
    return lax.cond(in_float64, in_type(np.float64), in_type(np.float32))


class SharedRun(NamedTuple):
    """A run of one stream's rows that each plan needs wholly or not at all."""

    plan: Plan  # the plan that goes furthest along this stream
    start: int
    stop: int
    in_float64: bool


Recipe = tuple[tuple[int, int, float], ...]  # a plan's T as a sum of scale × (shared runs first ≤ number < last)


def shared_runs(plans: Sequence[Plan]) -> tuple[list[SharedRun], list[Recipe]]:
    """The plans' streamed runs, cut wherever one of them starts or stops; and each plan's recipe from those."""
    streams: dict[Hashable, list[int]] = {}
    for index, plan in enumerate(plans):
        if plan.streamed:
            streams.setdefault((plan.layout.law, plan.layout.observations, plan.shape), []).append(index)
    shared: list[SharedRun] = []
    recipes: list[Recipe] = [()] * len(plans)
    for members in streams.values():
        furthest = max((plans[index] for index in members), key=lambda plan: max(run.stop for run in plan.streamed))
        runs = {run for index in members for run in plans[index].streamed}
        edges = sorted({edge for run in runs for edge in (run.start, run.stop)})
        position = {edge: at for at, edge in enumerate(edges)}
        used, in_float64 = np.zeros((2, len(edges)), bool)
        for run in runs:
            used[position[run.start] : position[run.stop]] = True
            in_float64[position[run.start] : position[run.stop]] |= run.in_float64
        number = dict(zip(edges, (len(shared) + np.cumsum(used) - used).tolist(), strict=True))
        for index in members:
            recipes[index] = tuple((number[run.start], number[run.stop], run.scale) for run in plans[index].streamed)
        shared += [SharedRun(furthest, edges[at], edges[at + 1], bool(in_float64[at])) for at in np.flatnonzero(used)]
    return shared, recipes


def running_sums(
    recipes: Sequence[Recipe], sums: Mapping[int, Sums], add: Callable[[Sums, Sums], Sums]
) -> dict[tuple[int, int], Sums]:
    """The sum over each (first, last) in the recipes. A longer one goes on from a shorter one with the same start."""
    totals, wanted = {}, sorted({part[:2] for recipe in recipes for part in recipe})
    for first, ranges in itertools.groupby(wanted, lambda ends: ends[0]):
        total, done = sums[first], first + 1
        for _, last in ranges:
            total, done = functools.reduce(add, (sums[at] for at in range(done, last)), total), last
            totals[first, last] = total
    return totals
