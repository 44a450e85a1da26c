"""The two steps that the driver runs on a batch, each in NumPy or as a compiled kernel: stream rows, then solve."""

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple, TypeVar

import jax
import numpy as np
from jax import Array

from hdlss_jax.backend.barrier import computed_once
from hdlss_jax.backend.executables import compiled
from hdlss_jax.backend.namespace import in_numpy, xp
from hdlss_jax.engine.pipeline import Parameters, compute_fields, draw_batch
from hdlss_jax.engine.plan import Constants, Layout
from hdlss_jax.engine.streams import Stream
from hdlss_jax.linalg.policy import Processor, Solver
from hdlss_jax.model.shapes import Shape
from hdlss_jax.random import bits

Value = TypeVar("Value")


def run_step(
    step: Callable[..., Value], static: Hashable, processor: Processor, device: jax.Device, *arguments: object
) -> Value:
    """step(static, *arguments), by NumPy or compiled for the device."""
    if processor != "numpy":
        return compiled(step, static, device)(*arguments)
    with in_numpy():
        return step(static, *arguments)


def numbering(seed: int, replicates: range) -> np.ndarray:
    """Which replicates a batch holds, as one small array: the seed, the first and the count."""
    return np.array([seed, replicates.start, len(replicates)], np.uint64)


def keys_at(numbers: Array, positions: Array) -> Array:
    """The key data (R, 2) at some uint64 positions in a batch. After its last, a `numbering` starts over."""
    seed, first, count = numbers[:, None]
    return computed_once(xp.stack(bits.replicate_keys(bits.halves(seed), bits.halves(first + positions % count)), 1))


def batch_keys(numbers: Array, size: int) -> Array:
    """The key data of the replicates in a `numbering`, repeated to fill the shape (size, 2)."""
    return keys_at(numbers, xp.arange(size, dtype=np.uint64))


def stream_step(
    static: tuple[Callable[..., Array], Stream, int],
    shape: Shape,
    replicates: Array,
    start: Array,
    stop: Array,
    in_float64: Array,
) -> Array:
    """Some rows' part of T, for a batch of the given size, from a function that is called as `sum_rows` is."""
    function, stream, size = static
    keys, count = batch_keys(replicates, size), replicates[2].astype(np.int64)
    return function(stream, shape, keys, count, start, stop, in_float64)


class Solved(NamedTuple):
    """A batch's fields, which replicates (R,) are finite, and how many fell back to the SVD."""

    fields: dict[str, Array]
    finite: Array
    fallbacks: Array


def solve_keys(
    layout: Layout,
    solver: Solver,
    constants: Constants,
    numbers: Parameters,
    keys: Array,
    streamed: Array | None,
    is_padding: Array | None,
) -> Solved:
    """All but the streaming, for the replicates with the given keys, whose streamed rows sum to `streamed`."""
    draws = draw_batch(layout, constants, keys, streamed, solver.processor)
    fields, fell_back = compute_fields(layout, solver, constants, draws, numbers, is_padding)
    if layout.has_pca:
        checksum = fields["eigenvalues"].sum(1) + fields["inner_products"].sum((1, 2)) + fields["sine_distance"]
    else:  # a score that is not finite reaches T's diagonal
        checksum = xp.diagonal(fields["tail_gram"], 0, 1, 2).sum(1) + fields["spike_scores"].sum((1, 2))
    finite = xp.isfinite(checksum)
    return Solved(fields, finite if is_padding is None else is_padding | finite, fell_back.sum())


def solve_step(
    static: tuple[Layout, Solver, int],
    constants: Constants,
    numbers: Parameters,
    replicates: Array,
    streamed: Array | None,
    scale: Array,
) -> Solved:
    """`solve_keys` for a batch of the given size, whose streamed rows sum to scale·streamed."""
    layout, solver, size = static
    keys, is_padding = batch_keys(replicates, size), xp.arange(size, dtype=np.uint64) >= replicates[2]
    streamed = None if streamed is None else scale * streamed
    return solve_keys(layout, solver, constants, numbers, keys, streamed, is_padding)


def require_finite(solved: Solved, seed: int, replicates: Sequence[int]) -> None:
    """Raise an error that names the first of the replicates which is not finite, if there is one."""
    if not (finite := np.asarray(solved.finite)).all():
        failed = replicates[int(np.argmin(finite))]
        raise FloatingPointError(f"replicate {failed} of seed {seed} is not finite: a score or a solver failed")
