"""The host's side of a job on a card: it starts the steps, fetches each batch, and finishes what the card could not."""

import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from hdlss_jax.backend.cards import to_host
from hdlss_jax.backend.executables import compiled
from hdlss_jax.backend.namespace import in_jax, in_numpy
from hdlss_jax.backend.threads import side_by_side
from hdlss_jax.engine.batches import size_class
from hdlss_jax.engine.card_steps import (
    Solve,
    add_step,
    card_constants,
    compiled_size,
    gather_step,
    packed_step,
    statistics_step,
)
from hdlss_jax.engine.packed import Shapes, layout_shapes, mark_of, unpack
from hdlss_jax.engine.pipeline import Parameters, setting
from hdlss_jax.engine.plan import Plan
from hdlss_jax.engine.steps import keys_at, numbering, require_finite, solve_keys
from hdlss_jax.linalg.policy import last_resort

CellFields = dict[str, Any]  # arrays by name; and under "statistics" and "truth", dictionaries of them

IN_FLIGHT = 2  # tasks on each card: one runs while the other's results are copied
_HOST_ENTRIES = 2**17  # of the matrices that one core finishes at once, so that they stay in its cache


def write(out: CellFields, where: slice | np.ndarray, values: CellFields) -> None:
    """Put some replicates' values into their places."""
    for array, value in zip(jax.tree.leaves(out), jax.tree.leaves(values), strict=True):
        array[where] = value


def _device_of(array: Array) -> jax.Device:
    (device,) = array.devices()
    return device


def added(total: Array | None, part: Array, first: int = 0, count: int | None = None) -> Array:
    """`add_step`, on the card that holds the total. By default all of the part is added."""
    device = _device_of(part if total is None else total)
    with in_jax():
        part = jax.device_put(part, device)
    return compiled(add_step, None, device)(total, part, first, len(part) if count is None else count)


class Tails(NamedTuple):
    """The streamed part of T for a block of replicates, as sums on a card and the scale of each."""

    sums: list[Array]
    scales: Sequence[float]

    def on_card(self, positions: np.ndarray, size: int) -> Array:
        """The matrices at some positions in the block, with copies to fill a batch of this size."""
        device = _device_of(self.sums[0])
        with in_jax():
            sums = jax.device_put(self.sums, device)
        filled = np.resize(positions.astype(np.int32), size)
        return compiled(gather_step, None, device)(sums, np.array(self.scales), filled)

    def on_host(self, positions: np.ndarray) -> np.ndarray:
        """Those matrices alone, in NumPy."""
        size = max(min(size_class(len(positions)), len(self.sums[0])), len(positions))
        return to_host(self.on_card(positions, size))[: len(positions)]


class CardCell:
    """Solves one cell's batches on the cards.

    Args:
        shapes: of what the cell reports.
        solve: `solve_packed`, or the exact kernel.
        report: gives that, on the host, from the fields of the plan's layout.
        placed: copies arrays to a device, or gives the copies that it made before.
        turns: for each card, what limits the tasks in flight.
    """

    def __init__(
        self,
        plan: Plan,
        numbers: Parameters,
        seed: int,
        shapes: Shapes,
        solve: Solve,
        report: Callable[[CellFields], CellFields],
        placed: Callable[..., Any],
        turns: dict[jax.Device, threading.Semaphore],
    ) -> None:
        assert plan.solver is not None
        self._plan, self._numbers, self._seed, self._report, self._turns = plan, numbers, seed, report, turns
        self._size = compiled_size(plan.layout, plan.solver.batch)
        self._static = solve, plan.layout, self._size
        self._constants = card_constants(plan)
        # A card's library takes the matrices of an SVD or a QR factorisation one at a time, far slower than a core.
        self._reports_on_host = any(statistic.program.calls_lapack for statistic in plan.statistics)
        self._shapes = layout_shapes(plan.layout) if self._reports_on_host else shapes
        self._placed = placed

    def prepare(self, device: jax.Device) -> None:
        """Compile the solver, so that it is ready when the first batch is."""
        n = self._plan.layout.observations
        streamed = np.broadcast_to(0.0, (self._size, n, n)) if self._plan.streamed else None
        kernel = compiled(packed_step, self._static, device)
        kernel.prepare(self._constants, self._numbers, numbering(0, range(1)), streamed)

    def _packed(self, part: range, streamed: Array | None, device: jax.Device) -> Array:
        plan = self._plan
        with in_numpy():
            shared = self._constants, self._numbers, setting(plan.constants, self._numbers)
        constants, numbers, given = self._placed(shared, device=device)
        replicates, streamed = numbering(self._seed, part), jax.device_put(streamed, device)
        packed = compiled(packed_step, self._static, device)(constants, numbers, replicates, streamed)
        if not plan.statistics or self._reports_on_host:
            return packed
        reported = tuple((name, self._shapes[name].shape[1:]) for name in plan.shapes)
        return compiled(statistics_step, (plan.layout, self._size, plan.statistics, reported), device)(packed, given)

    def _in_pieces(self, task: Callable[[slice], None], count: int) -> None:
        """Some work of the host's, shared among its cores."""
        size = max(_HOST_ENTRIES // self._plan.layout.observations**2, 1)
        side_by_side(task, (slice(at, min(at + size, count)) for at in range(0, count, size)))

    def _finish_on_host(self, part: range, left: np.ndarray, streamed: np.ndarray | None, out: CellFields) -> None:
        """Draw the replicates at the positions `left` again, and solve them by the SVD."""
        layout, constants = self._plan.layout, self._plan.constants

        def finish(piece: slice) -> None:
            positions, tails = left[piece], None if streamed is None else streamed[piece]
            with in_jax(), in_numpy():  # a user's own law may call JAX
                keys = keys_at(numbering(self._seed, part), positions.astype(np.uint64))  # type: ignore[arg-type]
                solver = last_resort(layout.problem, len(keys))
                solved = solve_keys(layout, solver, constants, self._numbers, keys, tails, None)  # type: ignore[arg-type]
            require_finite(solved, self._seed, [part[at] for at in positions])
            write(out, positions, self._report(solved.fields))

        self._in_pieces(finish, len(left))

    def solve(self, part: range, first: int, tails: Tails | None, out: CellFields, device: jax.Device) -> int:
        """Write a batch, which starts at position `first` of its block, and tell how many the host had to finish."""
        with self._turns[device]:
            streamed = None if tails is None else tails.on_card(first + np.arange(len(part)), self._size)
            vector = to_host(self._packed(part, streamed, device))
        fields = jax.tree.map(lambda x: x[: len(part)], unpack(vector, self._shapes, self._size))
        if self._reports_on_host:
            self._in_pieces(lambda at: write(out, at, self._report({k: x[at] for k, x in fields.items()})), len(part))
        else:
            write(out, slice(None), fields)
        left = np.flatnonzero(np.isnan(fields[mark_of(self._plan.layout)].reshape(len(part), -1)[:, 0]))
        if len(left):
            self._finish_on_host(part, left, None if tails is None else tails.on_host(first + left), out)
        return len(left)
