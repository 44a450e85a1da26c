"""The loop on the host: it takes a schedule's short tasks, and runs them on a pool of threads."""

import collections
import contextlib
import functools
import itertools
import operator
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np

from hdlss_jax._checks import choice, flag, integer
from hdlss_jax.backend import cards
from hdlss_jax.backend.arrays import power_of_two
from hdlss_jax.backend.blas import single_blas_thread
from hdlss_jax.backend.devices import default_threads, find_devices
from hdlss_jax.backend.executables import compiled
from hdlss_jax.backend.namespace import in_jax, in_numpy
from hdlss_jax.backend.threads import cores
from hdlss_jax.engine import costs, evaluation
from hdlss_jax.engine.card_steps import solve_packed
from hdlss_jax.engine.on_card import IN_FLIGHT, CardCell, CellFields, Tails, added, write
from hdlss_jax.engine.pipeline import Parameters, reported, setting
from hdlss_jax.engine.plan import Plan
from hdlss_jax.engine.schedule import Schedule, Task
from hdlss_jax.engine.selection import KERNELS, STAYS_ON_HOST, choose_kernels
from hdlss_jax.engine.steps import numbering, require_finite, run_step, solve_step, stream_step
from hdlss_jax.engine.streams import running_sums

Item = TypeVar("Item")
Value = TypeVar("Value")
Sums = Any  # of streamed rows, for each replicate of a block: NumPy's array, or on a card JAX's

_MANY_CELLS = 256  # with more, no cell keeps arrays of JAX's alive: each costs kilobytes, however small it is
_THREADED_BLAS = 25  # above this n, BLAS starts threads of its own, which would fight the driver's
_STATISTICS_BATCH, _STATISTICS_ENTRIES = 256, 2**17  # after NumPy: enough to hide a call, and little to pad


class Cell(NamedTuple):
    """A plan, and the numbers of the model that it is run with."""

    plan: Plan
    numbers: Parameters


class Batch(NamedTuple):
    """Finished replicates: for each cell, its fields as NumPy arrays."""

    replicates: range
    fields: list[CellFields]


class _Work(NamedTuple):
    """Some cells of a block of replicates, and the block's sums over ranges of shared runs."""

    block: range
    sums: dict[tuple[int, int], Sums]
    cells: list[int]


def _filled(x: np.ndarray, size: int) -> np.ndarray:
    """Replicates, filled out to a compiled shape with copies, which are as easy to solve."""
    return x if len(x) == size else np.resize(x, (size, *x.shape[1:]))


def _joined(parts: list[Value], count: int) -> Value:
    """The first `count` replicates of some batches, as NumPy arrays."""
    return jax.tree.map(lambda *x: (np.concatenate(x) if len(x) > 1 else np.asarray(x[0]))[:count], *parts)


def _repays_a_card(on_card: Schedule, on_host: Schedule, remember: bool) -> bool:
    """Whether a card saves more time than its kernels take to compile, beyond what the host's would."""
    card, host = on_card.estimate(), on_host.estimate()
    kernels = "card", *dict.fromkeys(plan.layout for plan in on_card.plans)
    saved, compiling = host.running - card.running, card.compiling - host.compiling
    return on_card.uses_a_card and costs.repays_compiling(kernels, saved, compiling, remember)


class Driver:
    """Runs cells over ranges of replicates. Cells share their random draws wherever they can.

    Args:
        replicates: about how many will be run, which decides what is compiled.
        remember: whether earlier calls count toward that too; see `costs.repays_compiling`.

    The other arguments are those of `simulate`.

    Attributes:
        cells: with their plans' solvers filled in.
        fallbacks: for each cell, how many replicates have fallen back to the SVD. After a card, the host does those.
    """

    def __init__(
        self,
        cells: Sequence[Cell],
        seed: int,
        *,
        device: jax.Device | str | None = None,
        kernel: str = "auto",
        threads: int | None = None,
        batch_size: int | None = None,
        compile: bool | None = None,
        replicates: int = 1,
        remember: bool = False,
    ) -> None:
        self.seed, self.devices, kernel = seed, find_devices(device), choice("kernel", kernel, KERNELS)
        threads = None if threads is None else integer("threads", threads, 1, 1024)
        compile = None if compile is None else flag("compile", compile)
        on_card, self._host = cards.is_card(self.devices[0]), cards.host_device() or self.devices[0]
        if kernel != "auto" or (device is not None and on_card):  # those name compiled code
            compile = True
        schedule_for = functools.partial(
            Schedule, [cell.plan for cell in cells], replicates=replicates, batch_size=batch_size, compile=compile,
            remember=remember,
        )  # fmt: skip
        self.threads = threads or default_threads(self.devices)
        schedule = schedule_for(self.devices[0], on_card=on_card, threads=self.threads)
        if on_card and not compile:
            on_host = schedule_for(self._host, on_card=False, threads=threads or cores())
            if not _repays_a_card(schedule, on_host, remember):
                schedule, self.devices, self.threads = on_host, (self._host,), threads or cores()
        if not (threads or schedule.gains_from_threads):
            self.threads = 1
        self._schedule, self._on_card = schedule, schedule.uses_a_card
        self.cells = [Cell(plan, cell.numbers) for plan, cell in zip(schedule.plans, cells, strict=True)]
        self.compiles, self.fallbacks = schedule.compiles, [0] * len(cells)
        self.device_kind = self.devices[0].device_kind if self._on_card else "cpu"

        self._kernels, self._solves, chosen = choose_kernels(kernel, schedule, self.devices[0])
        chosen = [STAYS_ON_HOST] if on_card and not self._on_card and kernel == "auto" else chosen
        self.kernel = " and ".join(sorted({one.name for one in chosen}))
        self.kernel_reason = "; ".join(sorted({one.reason for one in chosen}))
        self._turns = itertools.cycle(self.devices)
        self._on_devices: dict[tuple[object, jax.Device], Any] = {}
        self._in_flight = {device: threading.Semaphore(IN_FLIGHT) for device in self.devices}
        self._card_cells = {
            index: self._card_cell(index) for index, solver in enumerate(schedule.solvers) if solver.processor == "gpu"
        }

    def _card_cell(self, index: int) -> CardCell:
        plan, numbers = self.cells[index]
        solve = self._solves[plan.layout].function if plan.layout in self._solves else solve_packed
        report = functools.partial(self._reported, index, device=self._host)
        placed = functools.partial(self._copied_once, (index, "card"), processor="gpu")
        return CardCell(plan, numbers, self.seed, self._shapes(index), solve, report, placed, self._in_flight)

    def shapes(self, index: int) -> CellFields:
        """A cell's fields in one batch, as shapes."""
        return self._shapes(index)

    def _shapes(self, index: int) -> CellFields:
        """Those that the engine makes, whatever a subclass adds to them."""
        plan = self.cells[index].plan
        shapes: CellFields = {name: np.broadcast_to(0.0, shape) for name, shape in plan.shapes.items()}
        if plan.statistics:
            shapes |= evaluation.by_role(plan.statistics, [one.program.shapes for one in plan.statistics])
        return jax.tree.map(lambda x: jax.ShapeDtypeStruct((1, *x.shape), np.float64), shapes)

    @property
    def block(self) -> int:
        """How many replicates are run together. A run that starts at a multiple of this gives the same bits."""
        return self._schedule.block

    @property
    def seconds(self) -> float:
        """About how long one core takes over one replicate of all the cells, once they are compiled."""
        return self._schedule.seconds

    def few_seconds(self) -> int:
        """How many replicates make a few seconds' work, in whole blocks."""
        return self._schedule.few_seconds()

    def _copied_once(self, key: object, arrays: Value, processor: str, device: jax.Device) -> Value:
        """Arguments that every task shares, where the processor reads them."""
        if processor == "numpy" or len(self.cells) > _MANY_CELLS:
            return arrays
        if (key, device) not in self._on_devices:
            with in_jax():
                self._on_devices[key, device] = jax.device_put(jax.tree.map(np.asarray, arrays), device)
        return self._on_devices[key, device]

    def _stream(self, task: Task, device: jax.Device) -> Sums:
        run = self._schedule.runs[task.run]
        stream, processor, batch = self._schedule.streamings[run.plan]
        if processor == "numpy":
            batch = -(-len(task.part) // stream.tiling.replicates) * stream.tiling.replicates
        shape = self._copied_once(run.plan, run.plan.shape, processor, device)
        rows = numbering(self.seed, task.part), task.start, task.stop, run.in_float64
        static = self._kernels[run.plan].function, stream, batch
        if processor != "gpu":
            return np.asarray(run_step(stream_step, static, processor, device, shape, *rows))[: len(task.part)]
        kernel = compiled(stream_step, static, device)
        kernel.prepare(shape, *rows)  # so that compiling is not timed
        with self._in_flight[device]:
            started = time.perf_counter()
            sums = kernel(shape, *rows).block_until_ready()
            self._schedule.record(task, time.perf_counter() - started)
        return sums

    def _compile_solver(self, index: int) -> None:
        if index in self._card_cells:
            self._card_cells[index].prepare(self.devices[0])
            return
        (plan, numbers), solver = self.cells[index], self._schedule.solvers[index]
        streamed = np.broadcast_to(0.0, (solver.batch, *[plan.layout.observations] * 2)) if plan.streamed else None
        kernel = compiled(
            solve_step, (plan.layout, solver, solver.batch), self._host if self._on_card else self.devices[0]
        )
        kernel.prepare(plan.constants, numbers, numbering(0, range(1)), streamed, 1.0)

    def _statistics(self, index: int, fields: dict[str, Any], device: jax.Device) -> CellFields:
        (plan, numbers), count = self.cells[index], len(fields["eigenvalues"])
        with in_numpy():
            given = setting(plan.constants, numbers)
        processor = self._schedule.solvers[index].processor
        kernel = compiled(evaluation.evaluate, plan.statistics, device, quick=processor == "numpy")
        if processor == "cpu":
            return kernel(fields | given)
        size = min(power_of_two(_STATISTICS_ENTRIES / plan.layout.n**2), _STATISTICS_BATCH)
        parts = ({name: _filled(x[at : at + size], size) for name, x in fields.items()} for at in range(0, count, size))
        return _joined([kernel(part | given) for part in parts], count)

    def _reported(self, index: int, measured: CellFields, device: jax.Device) -> CellFields:
        """What a cell reports, from the fields of its layout."""
        plan = self.cells[index].plan
        fields: CellFields = {name: np.asarray(measured[name]) for name in plan.shapes}
        fields = reported(plan, fields)
        return fields | self._statistics(index, measured, device) if plan.statistics else fields

    def _solve(
        self, index: int, part: range, streamed: np.ndarray | None, scale: float, device: jax.Device
    ) -> tuple[CellFields, int]:
        (plan, numbers), solver = self.cells[index], self._schedule.solvers[index]
        size = len(part) if solver.processor == "numpy" else solver.batch
        shared = self._copied_once(index, (plan.constants, numbers), solver.processor, device)
        batch = numbering(self.seed, part), None if streamed is None else _filled(streamed, size), scale
        solved = run_step(solve_step, (plan.layout, solver, size), solver.processor, device, *shared, *batch)
        require_finite(solved, self.seed, part)
        fields = _joined([self._reported(index, solved.fields, device)], len(part))
        fields = jax.tree.map(np.array, fields) if len(self.cells) > _MANY_CELLS else fields
        return fields, int(np.asarray(solved.fallbacks))

    def _solved_parts(self, work: _Work, device: jax.Device) -> Iterator[tuple[int, list[tuple[CellFields, int]]]]:
        """Each cell's batches, when all is on the host."""
        block, sums, indices = work
        for recipe, group in itertools.groupby(indices, self._schedule.recipes.__getitem__):
            gram, scale = None, 1.0
            if len(recipe) == 1:  # the kernel then applies the scale, which saves a copy
                gram, scale = sums[recipe[0][:2]], recipe[0][2]
            elif recipe:
                gram = np.asarray(sum(factor * sums[first, last] for first, last, factor in recipe))
            for index in group:
                parts = ((block[at], None if gram is None else gram[at]) for at in self._schedule.parts(block, index))
                yield index, [self._solve(index, *part, scale, device) for part in parts]

    def _solve_after_a_card(self, index: int, work: _Work, out: CellFields, device: jax.Device) -> int:
        """Write one cell of a block whose sums are on a card, and tell how many replicates fell back."""
        recipe, fallbacks = self._schedule.recipes[index], 0
        tails = Tails([work.sums[part[:2]] for part in recipe], [part[2] for part in recipe]) if recipe else None
        for at in self._schedule.parts(work.block, index):
            if index in self._card_cells:
                places = jax.tree.map(operator.itemgetter(at), out)
                fallbacks += self._card_cells[index].solve(work.block[at], at.start, tails, places, device)
            else:
                streamed = None if tails is None else tails.on_host(np.arange(at.start, at.stop))
                fields, count = self._solve(index, work.block[at], streamed, 1.0, self._host)
                write(out, at, fields)
                fallbacks += count
        return fallbacks

    def _finish(
        self, into: Sequence[CellFields] | None, origin: int, work: _Work, device: jax.Device
    ) -> list[tuple[CellFields, int]]:
        """Each cell's fields, and how many of its replicates fell back. See `run` for `into`."""
        first, count = work.block.start - origin, len(work.block)

        def places(index: int) -> CellFields:
            if into is None:
                return jax.tree.map(lambda x: np.empty((count, *x.shape[1:])), self._shapes(index))
            return jax.tree.map(lambda x: x[first : first + count], into[index])

        cells = []
        if self._on_card:
            for index in work.cells:
                out = places(index)
                cells.append((out, self._solve_after_a_card(index, work, out, device)))
            return cells
        for index, parts in self._solved_parts(work, device):
            fields = _joined([fields for fields, _ in parts], count)
            if into is not None:
                write(places(index), slice(None), fields)
            cells.append((fields, sum(fallbacks for _, fallbacks in parts)))
        return cells

    def _in_order(
        self, pool: ThreadPoolExecutor, function: Callable[[Item, jax.Device], Value], items: Iterable[Item]
    ) -> Iterator[tuple[Item, Value]]:
        """`function` over the items, on each device in turn, with only a few tasks queued."""

        def run(item: Item, device: jax.Device) -> tuple[Item, Value]:
            with in_jax():  # also for NumPy, since a user's own law may call JAX
                return item, function(item, device)

        pending: collections.deque[Future[tuple[Item, Value]]] = collections.deque()
        for item, device in zip(items, self._turns, strict=False):
            pending.append(pool.submit(run, item, device))
            while pending and (len(pending) > 2 * self.threads or pending[0].done()):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()

    def _streamed(
        self, pool: ThreadPoolExecutor, replicates: range, advance: Callable[[float], None]
    ) -> Iterator[list[_Work]]:
        """For each block of replicates, once its rows are summed, the work of solving its cells."""
        schedule = self._schedule
        tasks = itertools.chain.from_iterable(map(schedule.tasks, schedule.blocks(replicates)))
        results = itertools.groupby(self._in_order(pool, self._stream, tasks), lambda result: result[0].block)
        for block, done in results if schedule.runs else ((block, iter(())) for block in schedule.blocks(replicates)):
            sums: dict[int, Sums] = {}
            for task, gram in done:
                if self._on_card:
                    sums[task.run] = added(sums.get(task.run), gram, task.part.start - block.start, len(task.part))
                elif task.part == block:  # at small d, copies of these matrices cost as much as making them
                    sums[task.run] = sums[task.run] + gram if task.run in sums else gram
                else:
                    if task.run not in sums:
                        sums[task.run] = np.zeros((len(block), *gram.shape[1:]))
                    sums[task.run][task.part.start - block.start :][: len(gram)] += gram
                advance(task.seconds / schedule.seconds)
            totals = running_sums(schedule.recipes, sums, added if self._on_card else np.add)
            yield [_Work(block, totals, indices) for indices in schedule.groups]

    def run(
        self,
        replicates: range,
        advance: Callable[[float], None] = lambda _: None,
        into: Sequence[CellFields] | None = None,
    ) -> Generator[Batch, None, None]:
        """The replicates in order.

        Args:
            advance: is told of work as it is done, in units of a replicate.
            into: for each cell, arrays with a row for each of the replicates. Each batch is then written there too,
                by the thread that finishes it and while the next one runs.
        """
        schedule = self._schedule
        with contextlib.ExitStack() as stack:
            large = any(
                p.layout.observations > _THREADED_BLAS and p.layout.problem.form != "spherical" for p in schedule.plans
            )
            if large and self.threads > 1 and len(replicates) > 1:
                stack.enter_context(single_blas_thread(schedule.may_use_scipy))
            pool = ThreadPoolExecutor(self.threads, "hdlss")
            stack.callback(pool.shutdown, wait=False, cancel_futures=True)
            if schedule.runs or len(self.cells) > 1:  # the kernels then compile side by side
                for index in {plan.layout: index for index, plan in enumerate(schedule.plans)}.values():
                    if schedule.solvers[index].processor != "numpy":
                        pool.submit(self._compile_solver, index)
            blocks = self._streamed(pool, replicates, advance)
            finish = functools.partial(self._finish, into, replicates.start)
            # A slow block is handed over at once, so that a crash cannot lose it. Fast ones overlap.
            for works in blocks if schedule.slow else [itertools.chain.from_iterable(blocks)]:
                finished: dict[int, CellFields] = {}
                for work, cells in self._in_order(pool, finish, works):
                    for index, (finished[index], fallbacks) in zip(work.cells, cells, strict=True):
                        self.fallbacks[index] += fallbacks
                    advance(len(work.block) * sum(schedule.solve_seconds[i] for i in work.cells) / schedule.seconds)
                    if len(finished) == len(self.cells):
                        yield Batch(work.block, [finished.pop(index) for index in range(len(self.cells))])
