"""The loop on the host: it cuts a job into short tasks, and runs them on a pool of threads."""

import collections
import contextlib
import itertools
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from operator import itemgetter
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from hdlss_jax._checks import choice, integer
from hdlss_jax.backend.barrier import once
from hdlss_jax.backend.blas import single_blas_thread
from hdlss_jax.backend.devices import compiled, default_threads, find_devices
from hdlss_jax.backend.precision import double_precision
from hdlss_jax.engine.pipeline import Parameters, compute_fields, draw_noise
from hdlss_jax.engine.plan import Constants, Layout, Plan
from hdlss_jax.engine.schedule import Schedule, Task
from hdlss_jax.engine.selection import KERNELS, choose_kernel
from hdlss_jax.engine.streams import Kernel, running_sums
from hdlss_jax.model.shapes import Shape
from hdlss_jax.random import bits

Item = TypeVar("Item")
Value = TypeVar("Value")


class Cell(NamedTuple):
    """A plan, and the numbers of the model that it is run with."""

    plan: Plan
    numbers: Parameters


class Batch(NamedTuple):
    """Finished replicates: for each cell, its fields as NumPy arrays."""

    replicates: range
    fields: list[dict[str, Any]]


class _Work(NamedTuple):
    """Some cells of a block of replicates, and the block's sums over ranges of spans."""

    block: range
    sums: dict[tuple[int, int], np.ndarray]
    cells: list[int]


def _which(seed: int, replicates: range) -> np.ndarray:
    return np.array([seed, replicates.start, len(replicates)], np.uint64)


def _keys(which: Array, size: int) -> Array:
    """The replicates' key data, repeated to fill the shape (size, 2)."""
    seed, first, count = which
    replicates = first + jnp.arange(size, dtype=np.uint64) % count
    return once(jnp.stack(bits.replicate_keys(bits.halves(seed), bits.halves(replicates)), 1))


def stream(
    static: tuple[Callable[..., Array], Kernel, int],
    shape: Shape,
    which: Array,
    start: Array,
    stop: Array,
    double: Array,
) -> Array:
    """Some rows' part of T, for a batch of the given size."""
    function, kernel, size = static
    return function(kernel, shape, _keys(which, size), which[2].astype(np.int64), start, stop, double)


def finish(
    static: tuple[Layout, int],
    constants: Constants,
    numbers: Parameters,
    which: Array,
    streamed: Array | None,
    scale: Array,
) -> Any:
    """The fields of a batch of the given size, and which replicates are finite."""
    layout, size = static
    streamed = None if streamed is None else scale * streamed
    noise = draw_noise(layout, constants, _keys(which, size), streamed)
    spare = jnp.arange(size, dtype=np.uint64) >= which[2]
    fields = compute_fields(layout, constants, noise, numbers, spare)
    total = fields["eigenvalues"].sum(1) + fields["inner_products"].sum((1, 2)) + fields["sine_distance"]
    return fields, spare | jnp.isfinite(total)


class Driver:
    """Runs cells over ranges of replicates. Cells share their random draws wherever they can.

    `replicates` is about how many will be run, which may change the batch size.
    """

    def __init__(
        self,
        cells: Sequence[Cell],
        seed: int,
        *,
        device: Any = None,
        kernel: Any = "auto",
        threads: Any = None,
        batch_size: Any = None,
        replicates: int = 1,
    ) -> None:
        self.cells, self.seed, self.devices = cells, seed, find_devices(device)
        self.platform = self.devices[0].platform
        self.threads = default_threads(self.devices) if threads is None else integer("threads", threads, 1, 1024)
        self._schedule = Schedule([cell.plan for cell in cells], self.devices[0], self.threads, batch_size, replicates)
        self.cost, self._turns = self._schedule.cost, itertools.cycle(self.devices)
        request, batch = choice("kernel", kernel, KERNELS), self._schedule.batch
        streams: Any = self._schedule.kernels or {cells[0].plan: None}
        self._choices = {plan: choose_kernel(request, plan, streams[plan], batch, self.devices[0]) for plan in streams}
        self.kernel = " and ".join(sorted({chosen.name for chosen in self._choices.values()}))
        self.kernel_reason = "; ".join(sorted({chosen.reason for chosen in self._choices.values()}))
        inputs = {plan: plan.shape for plan in self._schedule.kernels}, [(c.plan.constants, c.numbers) for c in cells]
        with double_precision():  # copied to each device once
            self._shapes = {
                (plan, dev): jax.device_put(x, dev) for plan, x in inputs[0].items() for dev in self.devices
            }
            self._numbers = {dev: jax.device_put(inputs[1], dev) for dev in self.devices}

    def _finisher(self, index: int, device: Any) -> tuple[Any, ...]:
        """A cell's compiled kernel, and its first two arguments."""
        layout, size = self._schedule.layouts[index], self._schedule.sizes[index]
        return compiled(finish, (layout, size), self.platform), *self._numbers[device][index]

    def _trace(self, index: int) -> Any:
        size, plan = self._schedule.sizes[index], self.cells[index].plan
        streamed = jax.ShapeDtypeStruct((size, plan.layout.n, plan.layout.n), np.float64) if plan.pieces else None
        function, *arguments = self._finisher(index, self.devices[0])
        with double_precision(), jax.default_device(self.devices[0]):
            return function.trace(*arguments, _which(0, range(1)), streamed, 1.0)

    def shapes(self, index: int) -> dict[str, Any]:
        """The fields of one cell, as shapes whose first axis is a batch."""
        return self._trace(index).out_info[0]

    def few_seconds(self) -> int:
        """How many replicates make a few seconds' work, in whole blocks."""
        return self._schedule.few_seconds()

    def _compile(self, index: int) -> None:
        with double_precision(), jax.default_device(self.devices[0]):
            self._trace(index).lower().compile()

    def _stream(self, task: Task, device: Any) -> np.ndarray:
        plan = self._schedule.spans[task.span].plan
        static = self._choices[plan].function, self._schedule.kernels[plan], self._schedule.batch
        rows = task.start, task.stop, self._schedule.spans[task.span].double
        gram = compiled(stream, static, self.platform)(self._shapes[plan, device], _which(self.seed, task.part), *rows)
        return np.asarray(gram)[: len(task.part)]

    def _fields(self, index: int, part: range, streamed: np.ndarray | None, scale: float, device: Any) -> Any:
        function, *arguments = self._finisher(index, device)
        size = self._schedule.sizes[index]
        if streamed is not None and len(part) < size:  # filled with copies, which are as easy to solve
            streamed = np.resize(streamed, (size, *streamed.shape[1:]))
        fields, finite = jax.tree.map(np.asarray, function(*arguments, _which(self.seed, part), streamed, scale))
        if not finite.all():
            failed = part[np.argmin(finite)]
            raise FloatingPointError(
                f"replicate {failed} of seed {self.seed} is not finite: a score or a solver failed"
            )
        return jax.tree.map(itemgetter(slice(len(part))), fields)

    def _finish(self, work: _Work, device: Any) -> list[dict[str, Any]]:
        block, sums, indices = work
        cells = []
        gram: Any
        for mix, group in itertools.groupby(indices, self._schedule.mixes.__getitem__):
            if len(mix) == 1:  # the kernel then applies the scale, which saves a copy
                gram, scale = sums[mix[0][:2]], mix[0][2]
            else:
                gram, scale = sum(scale * sums[first, last] for first, last, scale in mix), 1.0
            for index in group:
                size, parts = self._schedule.sizes[index], []
                for at in range(0, len(block), size):
                    streamed = gram[at : at + size] if mix else None
                    parts.append(self._fields(index, block[at : at + size], streamed, scale, device))
                cells.append(parts[0] if len(parts) == 1 else jax.tree.map(lambda *x: np.concatenate(x), *parts))
        return cells

    def _in_order(
        self, pool: ThreadPoolExecutor, function: Callable[[Item, Any], Value], items: Iterable[Item]
    ) -> Iterator[tuple[Item, Value]]:
        """`function` over the items, on each device in turn, with only a few tasks queued."""

        def run(item: Item, device: Any) -> tuple[Item, Value]:
            with double_precision(), jax.default_device(device):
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
        """For each block of replicates, once its spans are summed, the work of finishing its cells."""
        schedule = self._schedule
        tasks = itertools.chain.from_iterable(map(schedule.tasks, schedule.blocks(replicates)))
        results = itertools.groupby(self._in_order(pool, self._stream, tasks), lambda result: result[0].block)
        for block, done in results if schedule.spans else ((block, iter(())) for block in schedule.blocks(replicates)):
            sums: dict[int, np.ndarray] = {}
            for task, gram in done:
                if task.part == block:  # at small d, copies of these matrices cost as much as making them
                    sums[task.span] = sums[task.span] + gram if task.span in sums else gram
                else:
                    total = sums.setdefault(task.span, np.zeros((len(block), *gram.shape[1:])))
                    total[task.part.start - block.start :][: len(gram)] += gram
                advance(task.cost / self.cost)
            totals = running_sums(schedule.mixes, sums)
            yield [_Work(block, totals, indices) for indices in schedule.groups]

    def run(self, replicates: range, advance: Callable[[float], None] = lambda _: None) -> Generator[Batch, None, None]:
        """The replicates in order. `advance` is told of work as it is done, in units of a replicate."""
        schedule = self._schedule
        with contextlib.ExitStack() as stack:
            large = any(layout.n > 32 and layout.route != "limit" for layout in schedule.layouts)
            if self.platform == "cpu" and large and self.threads > 1 and len(replicates) > 1:
                stack.enter_context(single_blas_thread())
            pool = ThreadPoolExecutor(self.threads, "hdlss")
            stack.callback(pool.shutdown, wait=False, cancel_futures=True)
            if schedule.spans or len(self.cells) > 1:  # the kernels then compile side by side
                for index in {key: index for index, key in enumerate(schedule.layouts)}.values():
                    pool.submit(self._compile, index)
            blocks = self._streamed(pool, replicates, advance)
            # A slow block is handed over at once, so that a crash cannot lose it. Fast ones overlap.
            for works in blocks if schedule.slow else [itertools.chain.from_iterable(blocks)]:
                cells: dict[int, dict[str, Any]] = {}
                for work, fields in self._in_order(pool, self._finish, works):
                    cells.update(zip(work.cells, fields, strict=True))
                    advance(len(work.block) * sum(schedule.finish_costs[i] for i in work.cells) / self.cost)
                    if len(cells) == len(self.cells):
                        yield Batch(work.block, [cells.pop(index) for index in range(len(self.cells))])
