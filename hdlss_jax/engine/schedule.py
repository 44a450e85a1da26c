"""How a job is run: in NumPy or compiled, and cut into blocks of replicates and then into short tasks."""

import collections
import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax

from hdlss_jax._checks import integer
from hdlss_jax.backend.arrays import VECTOR, power_of_two
from hdlss_jax.backend.cards import host_device
from hdlss_jax.engine import batches, costs
from hdlss_jax.engine.plan import Layout, Plan
from hdlss_jax.engine.streams import Stream, shared_runs, stream_for
from hdlss_jax.linalg.policy import Processor, Solver, choose_solver, suits_a_card
from hdlss_jax.random.bits import CHUNK, SEGMENT

_TASKS_A_BLOCK = 40  # for each thread, so that a block takes a few seconds at most
_CARD_BLOCK_SECONDS = 10  # a block is handed over while the next is streamed, so checkpoints stay within 30 s
_BLOCK_ENTRIES = 2**24  # float64 results that a block may hold on the host: 128 MiB
_CARD_BYTES_AN_ENTRY = 256  # on a card, where the sums of ten blocks may be waiting to be solved
_CALL_SECONDS = 2e-4  # to start a kernel and fetch its results
_NUMPY_THREADS = 128  # from this n on, each of NumPy's calls is long
_MOST_BLOCKS_A_TURN = 64  # on several hosts, so that what a turn gathers stays small


class Streaming(NamedTuple):
    """How one stream is run. A compiled one always takes `batch` keys, of which it may use fewer."""

    stream: Stream
    processor: Processor
    batch: int


class Task(NamedTuple):
    """Rows of one shared run, for the replicates `part` of `block`."""

    block: range
    part: range
    run: int
    start: int
    stop: int
    seconds: float


class Estimate(NamedTuple):
    """About how many seconds a job takes."""

    compiling: float
    running: float


class Schedule:
    """The decisions for running some plans together.

    Args:
        on_card: whether the device is a card, and not the host's own processor.
        compile: True, False, or None to compile only what repays it.
        remember: see `costs.repays_compiling`.

    Attributes:
        plans, solvers: the plans with their solvers filled in, and those solvers.
        runs, recipes: the rows that are streamed, and how each plan's T is made of them.
        streamings: for the plan that goes furthest along each stream.
        seconds, solve_seconds: of one core, for one replicate of all the plans, and for solving each.
        block: the replicates that are run together. On a card, a block may be several of these.
        groups: the plans that one task solves.
        slow: whether a block takes so long, and so many threads, that blocks need not overlap.
    """

    def __init__(
        self,
        plans: Sequence[Plan],
        device: jax.Device,
        *,
        on_card: bool,
        threads: int,
        replicates: int,
        batch_size: int | None = None,
        compile: bool | None = None,
        remember: bool = False,
    ) -> None:
        self._processor: Processor = "gpu" if on_card else "cpu"
        self._replicates, self._compile, self._remember = replicates, compile, remember
        self._threads, self._task_seconds = threads, costs.task_seconds(on_card)
        self.runs, self.recipes = shared_runs(plans)
        self.solve_seconds = [costs.replicate_seconds(plan) for plan in plans]
        streaming = sum((run.stop - run.start) * costs.row_seconds(run.plan.layout) for run in self.runs)
        self.seconds = streaming + sum(self.solve_seconds)
        block_seconds = (
            _CARD_BLOCK_SECONDS * costs.SLOWEST_CARD if on_card else _TASKS_A_BLOCK * self._task_seconds * threads
        )
        self._speeds = {"cpu": threads, "gpu": costs.USUAL_CARD}
        self._timed, self._elapsed = 0.0, 0.0
        self._affordable = max(1, int(block_seconds / self.seconds))

        if batch_size is not None:
            batch_size = integer("batch_size", batch_size, 1, min(batches.largest_batch(p, device) for p in plans))
        # A block holds the results of every plan, and must fit in memory.
        held = sum(math.prod(shape) for plan in plans for shape in plan.shapes.values())
        held += sum(run.plan.layout.observations**2 for run in self.runs)
        self._room = (batches.usable_bytes(device) // _CARD_BYTES_AN_ENTRY if on_card else _BLOCK_ENTRIES) // held
        in_jax, in_numpy = self._candidates(plans, device, batch_size)
        self.solvers = self._cheaper(plans, in_jax, in_numpy)
        self.plans = [dataclasses.replace(p, solver=solver) for p, solver in zip(plans, self.solvers, strict=True)]

        streamed = [at for at, plan in enumerate(plans) if plan.streamed]
        batch = max((in_jax[at].batch for at in streamed), default=0)
        if on_card and streamed:  # room for a block that grows with the card's pace
            batch = batch_size or min(batches.size_class(replicates), power_of_two(self._room))
        least = 1 if on_card or batch_size else min((batches.least_block(plans[at]) for at in streamed), default=1)
        batch = max(batch, least)
        self.streamings = {plan: self._streaming(plan, batch) for plan in dict.fromkeys(run.plan for run in self.runs)}
        self.block = max(least, *(self.solvers[at].batch for at in streamed or range(len(plans))))
        if self.runs:  # only streaming costs less for a batch that is not full
            width = max(streaming.stream.tiling.replicates for streaming in self.streamings.values())
            self.block = min(self.block, max(1, self._affordable // width) * width)
            if on_card:  # each launch takes `width` replicates, wanted or not
                self.block = min(max(self.block, width), batch)
        self._most_blocks = max(batch // self.block, 1)
        self.groups = self._grouped()
        self.slow = self.block * self.seconds > 2 * block_seconds and (bool(self.runs) or len(self.groups) > 2)

    @property
    def compiles(self) -> bool:
        """Whether any stream or solver is compiled."""
        return {x.processor for x in self.solvers} | {x.processor for x in self.streamings.values()} != {"numpy"}

    @property
    def gains_from_threads(self) -> bool:
        """Whether its calls are long. On NumPy's short ones, threads lose more to Python's lock than they gain."""
        return self.compiles or any(
            plan.layout.observations >= _NUMPY_THREADS
            or plan.statistics
            or (not plan.streamed and (solver.name == "eigh" or not plan.layout.has_pca))
            for plan, solver in zip(self.plans, self.solvers, strict=True)
        )

    @property
    def may_use_scipy(self) -> bool:
        """Whether more than a stray replicate may go to SciPy's LAPACK, which is also that of compiled code."""
        return self.compiles or any(
            plan.statistics or solver.name not in ("eigh", "closed form")
            for plan, solver in zip(self.plans, self.solvers, strict=True)
        )

    @property
    def uses_a_card(self) -> bool:
        """Whether any stream or solver runs on one."""
        return "gpu" in {x.processor for x in self.solvers} | {x.processor for x in self.streamings.values()}

    def estimate(self) -> Estimate:
        """The times of the whole job."""
        compiled = {(plan.layout, x.processor) for plan, x in zip(self.plans, self.solvers, strict=True)}
        compiling = math.fsum(costs.solver_compile_seconds(*kernel) for kernel in compiled if kernel[1] != "numpy")
        each = {"numpy": 0, "cpu": costs.STREAM_COMPILE_SECONDS, "gpu": costs.CARD_STREAM_COMPILE_SECONDS}
        compiling += sum(each[streaming.processor] for streaming in self.streamings.values())
        running = sum(map(self._solving_seconds, self.plans, self.solvers))
        for plan, start, stop, _ in self.runs:
            if (processor := self.streamings[plan].processor) == "numpy":
                running += costs.numpy_stream_seconds(plan, start, stop, self._replicates)
            else:
                running += self._replicates * (stop - start) * costs.row_seconds(plan.layout) / self._speeds[processor]
        return Estimate(compiling, running)

    def _solving_seconds(self, plan: Plan, solver: Solver) -> float:
        if solver.processor == "numpy":
            return costs.numpy_solve_seconds(plan, solver, self._replicates)
        speed = costs.card_solving_speed(plan.layout) if solver.processor == "gpu" else self._threads
        return self._replicates * costs.replicate_seconds(plan) / speed

    def _candidates(
        self, plans: Sequence[Plan], device: jax.Device, batch_size: int | None
    ) -> tuple[list[Solver], list[Solver]]:
        """Each plan's solver if it is compiled, and if it is not."""
        alone = len(plans) <= 2  # a plan and its limit
        in_numpy = [choose_solver(p.layout.problem, "numpy", replicates=self._replicates, mild=p.mild) for p in plans]

        def compiled(plan: Plan, uncompiled: Solver) -> Solver:
            if self._processor == "gpu" and suits_a_card(plan.layout.problem):
                return batches.card_solver(plan, device, self._replicates)
            return batches.cpu_solver(plan, self._replicates / self._threads, alone) if host_device() else uncompiled

        in_jax = list(map(compiled, plans, in_numpy))
        most = power_of_two(min(self._affordable, self._room))  # a block takes a few seconds at most
        streamed = max((solver.batch for plan, solver in zip(plans, in_jax, strict=True) if plan.streamed), default=0)

        def cut(plan: Plan, solver: Solver) -> Solver:
            batch = batch_size or solver.batch
            if solver.processor == "gpu":
                batch = batch_size or min(batch, power_of_two(self._room), batches.size_class_within(self._affordable))
            elif len(plans) > 1 or solver.processor == "numpy":
                batch = min(batch, max(most, VECTOR) if plan.layout.observations <= batches.SMALL_N else most)
            if streamed and solver.processor != "numpy":  # a block is no larger, so more would be padding
                batch = min(batch, batch_size or streamed)
            if batch == solver.batch:
                return solver
            options = {"minor": solver.name == "svd", "mild": plan.mild}
            return choose_solver(
                plan.layout.problem, solver.processor, replicates=self._replicates, batch=batch, **options
            )

        return list(map(cut, plans, in_jax)), list(map(cut, plans, in_numpy))

    def _cheaper(self, plans: Sequence[Plan], in_jax: list[Solver], in_numpy: list[Solver]) -> list[Solver]:
        """For each plan, one of its two solvers. Plans with one layout share a kernel, so they go the same way."""
        if self._compile is not None:
            return in_jax if self._compile else in_numpy
        kernels = [(plan.layout, solver.processor) for plan, solver in zip(plans, in_jax, strict=True)]
        saved: dict[tuple[Layout, Processor], float] = collections.defaultdict(float)
        for kernel, plan, compiled, uncompiled in zip(kernels, plans, in_jax, in_numpy, strict=True):
            saved[kernel] += max(self._solving_seconds(plan, uncompiled) - self._solving_seconds(plan, compiled), 0)
        repays = {
            kernel: costs.repays_compiling(kernel, seconds, costs.solver_compile_seconds(*kernel), self._remember)
            for kernel, seconds in saved.items()
        }
        return [(in_jax if repays[kernel] else in_numpy)[at] for at, kernel in enumerate(kernels)]

    def _streaming(self, plan: Plan, batch: int) -> Streaming:
        runs, compile = [run for run in self.runs if run.plan is plan], self._compile
        compiled = Streaming(stream_for(plan, batch, self._processor, len(runs)), self._processor, batch)
        if compile is None and self._processor != "gpu":  # a job with little to stream has stayed off the card
            saved = sum(costs.numpy_stream_seconds(plan, run.start, run.stop, self._replicates) for run in runs)
            compile = costs.repays_compiling(compiled, saved, costs.STREAM_COMPILE_SECONDS, self._remember)
        if compile is False:
            return Streaming(stream_for(plan, self._replicates, "numpy", len(runs)), "numpy", self._replicates)
        return compiled

    def _grouped(self) -> list[list[int]]:
        """The plans in groups of about one task. Those with one recipe go together, so that their T is made once."""
        groups: list[list[int]] = [[]]
        spent = 0.0
        for index in sorted(range(len(self.plans)), key=self.recipes.__getitem__):
            if spent > self._task_seconds:
                groups, spent = [*groups, []], 0.0
            groups[-1].append(index)
            solver = self.solvers[index]
            if solver.processor == "numpy":
                spent += costs.numpy_solve_seconds(self.plans[index], solver, self.block)
            else:
                spent += _CALL_SECONDS + self.solve_seconds[index] * max(self.block, solver.batch)
        return groups

    def few_seconds(self) -> int:
        """How many replicates make a few seconds' work, in whole blocks."""
        return self.block * max(1, min(self._affordable // self.block, _MOST_BLOCKS_A_TURN))

    def record(self, task: Task, elapsed: float) -> None:
        """Take note of how many seconds a card took over a task."""
        self._timed, self._elapsed = self._timed + task.seconds, self._elapsed + elapsed

    @property
    def _pace(self) -> int:
        """How many times as fast as the slowest card this one has been; 1 on the host.

        It sets how many replicates go together, but neither how rows are cut nor which replicates are solved together.
        So the time between checkpoints follows the kernel's real rate, and no digit of a result does.
        """
        return max(int(self._timed / self._elapsed / costs.SLOWEST_CARD), 1) if self._elapsed else 1

    def blocks(self, replicates: range) -> Iterator[range]:
        """Full batches, unless one would take more than a few seconds. A card's grow to that length."""
        while replicates:
            size = self.block * min(self._pace * max(self._affordable // self.block, 1), self._most_blocks)
            size = size if self._elapsed else self.block
            yield replicates[:size]
            replicates = replicates[size:]

    def parts(self, block: range, index: int) -> Iterator[slice]:
        """The positions in a block that one plan solves together."""
        size = self.solvers[index].batch
        for first in range(0, len(block), self.block):
            last = min(first + self.block, len(block))
            yield from (slice(at, min(at + size, last)) for at in range(first, last, size))

    def tasks(self, block: range) -> Iterator[Task]:
        """The streaming that a block needs."""
        for number, run in enumerate(self.runs):
            (_, _, tiling, _), processor, batch = self.streamings[run.plan]
            row_seconds = costs.row_seconds(run.plan.layout)
            budget = self._task_seconds / row_seconds / (costs.NUMPY_SLOWDOWN if processor == "numpy" else 1)  # rows
            # Many replicates over few rows, so that the rows' weights are computed for all of them at once.
            tile = tiling.segments * SEGMENT
            count = max(1, int(budget / (min(run.stop - run.start, tile) * tiling.replicates))) * tiling.replicates
            count = min(count, batch)
            rows = budget / max(min(count, self.block if processor == "gpu" else len(block)), tiling.replicates)
            unit = tile if tiling.segments > 1 or rows > SEGMENT or processor == "numpy" else 4 * CHUNK
            stride = max(1, int(rows / unit)) * unit
            if processor == "gpu":
                count = max(int(self._pace * budget / min(run.stop - run.start, stride) / tiling.replicates), 1)
                count *= tiling.replicates
            for at in range(0, len(block), count):
                part = block[at : at + count]
                for row in range(run.start - run.start % min(unit, SEGMENT), run.stop, stride):
                    start, stop = max(row, run.start), min(row + stride, run.stop)
                    yield Task(block, part, number, start, stop, len(part) * (stop - start) * row_seconds)
