"""The compiled steps of a job on a card. Each takes and gives arrays that stay there."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array

from hdlss_jax.backend.registers import THREADS
from hdlss_jax.backend.waits import without_waits
from hdlss_jax.engine import evaluation
from hdlss_jax.engine.evaluation import TracedStatistic
from hdlss_jax.engine.packed import layout_shapes, mark_of, pack, unpack
from hdlss_jax.engine.pipeline import Parameters
from hdlss_jax.engine.plan import Constants, Layout, Plan
from hdlss_jax.engine.steps import solve_step
from hdlss_jax.linalg.policy import choose_solver

Solve = Callable[..., Array]  # hashable, and called as `solve_packed` is


def compiled_size(layout: Layout, batch: int) -> int:
    """The shape that a batch is compiled for. Where the exact kernel may serve, that is whole blocks of threads."""
    return -(-batch // THREADS) * THREADS if layout.route == "banded" else batch


def card_constants(plan: Plan) -> Constants:
    """A card takes a fixed turn for each Wishart term, so their table is cut to the next of 1, 2, 3, 4, 6, 8, 12, …"""
    terms = int(np.count_nonzero(plan.constants.wishart_dfs))
    step = 1 << max(terms.bit_length() - 2, 0)
    length = max(-(-terms // step) * step, 1)
    scales, dfs = (np.pad(x, (0, length))[:length] for x in (plan.constants.wishart_scales, plan.constants.wishart_dfs))
    return plan.constants._replace(wishart_scales=scales, wishart_dfs=dfs)


def solve_packed(
    layout: Layout, size: int, constants: Constants, numbers: Parameters, replicates: Array, streamed: Array | None
) -> Array:
    """`solve_step` in plain XLA, with fixed loops and no fallback, as a packed vector."""
    solver = choose_solver(layout.problem, "gpu", batch=size)
    with without_waits():
        fields, finite, _ = solve_step((layout, solver, size), constants, numbers, replicates, streamed, jnp.ones(()))
    mark = mark_of(layout)
    return pack(fields | {mark: jnp.where(finite, fields[mark].T, np.nan).T})


def packed_step(static: tuple[Solve, Layout, int], *arguments: object) -> Array:
    """A batch's packed fields, from `solve_packed` or the exact kernel."""
    solve, layout, size = static
    return solve(layout, size, *arguments)


def statistics_step(
    static: tuple[Layout, int, tuple[TracedStatistic, ...], tuple[tuple[str, tuple[int, ...]], ...]],
    packed: Array,
    given: dict[str, Array],
) -> Array:
    """The fields that are reported, cut to the given shapes, and the statistics, as a new packed vector."""
    layout, size, statistics, reported = static
    fields = unpack(packed, layout_shapes(layout), size)
    kept = {name: fields[name][(slice(None), *map(slice, shape))] for name, shape in reported}
    return pack(kept | evaluation.evaluate(statistics, fields | given))


def add_step(_: None, total: Array | None, part: Array, first: Array, count: Array) -> Array:
    """Streamed sums, with the first `count` of `part` added from position `first` on."""
    source = jnp.arange(len(part)) - first
    moved = jnp.where(((source >= 0) & (source < count))[:, None, None], part[source], 0)
    return moved if total is None else total + moved


def gather_step(_: None, sums: list[Array], scales: Array, positions: Array) -> Array:
    """A weighted total of streamed sums, for the replicates at some positions."""
    return sum((scales[i] * part[positions] for i, part in enumerate(sums[1:], 1)), scales[0] * sums[0][positions])
