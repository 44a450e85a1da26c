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
from hdlss_jax.engine import sizes
from hdlss_jax.engine.devices import compiled, default_threads, find_devices
from hdlss_jax.engine.fields import FIELDS
from hdlss_jax.engine.pipeline import Parameters, compute_fields, draw_noise
from hdlss_jax.engine.plan import Constants, Layout, Plan
from hdlss_jax.engine.selection import KERNELS, choose_kernel
from hdlss_jax.engine.streams import Kernel, Span, kernel_for, shared_spans
from hdlss_jax.kernels import bits
from hdlss_jax.kernels.precision import double_precision
from hdlss_jax.model.shapes import Shape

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


class _Task(NamedTuple):
    """Rows of one span, for the replicates `part` of `block`."""

    block: range
    part: range
    span: Span
    start: int
    stop: int


def _which(seed: int, replicates: range) -> np.ndarray:
    return np.array([seed, replicates.start, len(replicates)], np.uint64)


def _keys(which: Array, size: int) -> Array:
    """The replicates' key data, repeated to fill the shape (size, 2)."""
    seed, first, count = which
    return bits.once(
        jnp.stack(bits.replicate_keys(bits.halves(seed), first + jnp.arange(size, dtype=np.uint64) % count), 1)
    )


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
) -> Any:
    """The fields of a batch of the given size, and which replicates are finite."""
    layout, size = static
    fields = compute_fields(layout, constants, draw_noise(layout, constants, _keys(which, size), streamed), numbers)
    return fields, jnp.isfinite(
        sum(fields[name].reshape(size, -1).sum(1) for name in FIELDS[:2]) + fields["sine_distance"]
    )


class Driver:
    """Runs cells over ranges of replicates. Cells share their random draws wherever they can."""

    def __init__(
        self,
        cells: Sequence[Cell],
        seed: int,
        *,
        device: Any = None,
        kernel: Any = "auto",
        threads: Any = None,
        batch_size: Any = None,
    ) -> None:
        self.cells, self.seed = cells, seed
        self.devices = find_devices(device)
        self.platform = self.devices[0].platform
        self.threads = default_threads(self.devices) if threads is None else integer("threads", threads, 1, 1024)
        wide = self.platform != "cpu"
        limit = min(sizes.choose_batch(cell.plan, True, self.devices[0]) for cell in cells)
        chosen = [sizes.choose_batch(cell.plan, wide, self.devices[0]) for cell in cells]
        self._sizes = chosen if batch_size is None else [integer("batch_size", batch_size, 1, limit)] * len(cells)
        self._batch = max(self._sizes) if len(cells) == 1 else min(max(self._sizes), 8 * min(self._sizes))
        self._spans = shared_spans([cell.plan for cell in cells])
        self._kernels = {span.plan: kernel_for(span.plan, self._batch, wide) for span in self._spans}
        request, first = choice("kernel", kernel, KERNELS), self.devices[0]
        streams: Any = self._kernels or {cells[0].plan: None}
        self._choices = {
            plan: choose_kernel(request, plan, static, self._batch, first) for plan, static in streams.items()
        }
        self.kernel = " and ".join(sorted({chosen.name for chosen in self._choices.values()}))
        self.kernel_reason = "; ".join(sorted({chosen.reason for chosen in self._choices.values()}))
        with double_precision():  # copied to each device once
            self._shapes = {
                (plan, device): jax.device_put(plan.shape, device) for plan in self._kernels for device in self.devices
            }
            self._inputs = {
                (index, device): (
                    (plan.layout, self._sizes[index]),
                    *jax.device_put((plan.constants, numbers), device),
                )
                for index, (plan, numbers) in enumerate(cells)
                for device in self.devices
            }
        self._budget = sizes.task_cost(wide)
        self._finish_cost = sum(
            sizes.replicate_cost(c.plan.layout, np.count_nonzero(c.plan.constants.block_dfs)) for c in cells
        )
        self.cost = self._finish_cost + sum((s.stop - s.start) * sizes.row_cost(s.plan.layout) for s in self._spans)

    def _finisher(self, index: int) -> Any:
        return compiled(finish, self.platform, self.cells[index].plan.layout.light)

    def _trace(self, index: int) -> Any:
        size, n = self._sizes[index], self.cells[index].plan.layout.n
        streamed = jax.ShapeDtypeStruct((size, n, n), np.float64) if self.cells[index].plan.pieces else None
        with double_precision(), jax.default_device(self.devices[0]):
            return self._finisher(index).trace(*self._inputs[index, self.devices[0]], _which(0, range(1)), streamed)

    def shapes(self, index: int) -> dict[str, Any]:
        """The fields of one cell, as shapes whose first axis is a batch."""
        return self._trace(index).out_info[0]

    def _compile(self, index: int) -> None:
        with double_precision(), jax.default_device(self.devices[0]):
            self._trace(index).lower().compile()

    def _blocks(self, replicates: range) -> Iterator[range]:
        """Full batches, unless one would take more than a few seconds."""
        group = max((kernel.tiling.replicates for kernel in self._kernels.values()), default=1)
        size = min(self._batch, max(1, int(40 * self._budget * self.threads / self.cost) // group) * group)
        return (replicates[i : i + size] for i in range(0, len(replicates), size))

    def _tasks(self, block: range) -> Iterator[_Task]:
        for span in self._spans:
            tiling, row_cost = self._kernels[span.plan].tiling, sizes.row_cost(span.plan.layout)
            # Many replicates over few rows, so that the rows' weights are computed for all of them at once.
            rows = min(span.stop - span.start, tiling.segments * bits.SEGMENT)
            count = min(
                len(block),
                max(1, int(self._budget / (rows * row_cost * tiling.replicates))) * tiling.replicates,
            )
            affordable = self._budget / (max(count, tiling.replicates) * row_cost)
            unit = (
                tiling.segments * bits.SEGMENT if tiling.segments > 1 or affordable > bits.SEGMENT else 4 * bits.CHUNK
            )
            stride = max(1, int(affordable / unit)) * unit
            origin = span.start - span.start % min(unit, bits.SEGMENT)
            for first in range(0, len(block), count):
                for row in range(origin, span.stop, stride):
                    yield _Task(
                        block,
                        block[first : first + count],
                        span,
                        max(row, span.start),
                        min(row + stride, span.stop),
                    )

    def _stream(self, task: _Task, device: Any) -> np.ndarray:
        plan, which, run = task.span.plan, _which(self.seed, task.part), compiled(stream, self.platform)
        gram = run(
            (self._choices[plan].function, self._kernels[plan], self._batch),
            self._shapes[plan, device],
            which,
            task.start,
            task.stop,
            task.span.double,
        )
        return np.asarray(gram)[: len(task.part)]

    def _finish(self, work: tuple[range, dict[int, np.ndarray]], device: Any) -> Batch:
        block, grams = work
        cells = []
        for index, size in enumerate(self._sizes):
            parts = []
            for first in range(0, len(block), size):
                part, streamed = block[first : first + size], grams.get(index)
                if streamed is not None:  # a short batch is filled with copies, which are as easy to solve
                    streamed = np.resize(streamed[first : first + size], (size, *streamed.shape[1:]))
                fields, finite = self._finisher(index)(*self._inputs[index, device], _which(self.seed, part), streamed)
                if not np.asarray(finite).all():
                    raise FloatingPointError(
                        f"replicate {part[np.argmin(finite)]} of seed {self.seed} is not finite: a score or a solver failed"
                    )
                parts.append(jax.tree.map(itemgetter(slice(len(part))), jax.tree.map(np.asarray, fields)))
            cells.append(parts[0] if len(parts) == 1 else jax.tree.map(lambda *x: np.concatenate(x), *parts))
        return Batch(block, cells)

    def _in_order(
        self, pool: ThreadPoolExecutor, function: Callable[[Item, Any], Value], items: Iterable[Item]
    ) -> Iterator[tuple[Item, Value]]:
        """`function` over the items, on each device in turn, with only a few tasks queued."""

        def run(item: Item, device: Any) -> tuple[Item, Value]:
            with double_precision(), jax.default_device(device):
                return item, function(item, device)

        pending: collections.deque[Future[tuple[Item, Value]]] = collections.deque()
        for item, device in zip(items, itertools.cycle(self.devices), strict=False):
            pending.append(pool.submit(run, item, device))
            while pending and (len(pending) > 2 * self.threads or pending[0].done()):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()

    def _streamed(
        self, pool: ThreadPoolExecutor, replicates: range, advance: Callable[[float], None]
    ) -> Iterator[tuple[range, dict[int, np.ndarray]]]:
        """Each block of replicates, with the streamed sum of each cell that has one."""
        if not self._spans:
            yield from ((block, {}) for block in self._blocks(replicates))
            return
        tasks = itertools.chain.from_iterable(map(self._tasks, self._blocks(replicates)))
        for block, results in itertools.groupby(
            self._in_order(pool, self._stream, tasks), lambda result: result[0].block
        ):
            sums: dict[int, np.ndarray] = {}
            for task, gram in results:
                first = task.part.start - block.start
                for index, scale in task.span.scales.items():
                    if index not in sums:
                        sums[index] = np.zeros((len(block), *gram.shape[1:]))
                    sums[index][first : first + len(gram)] += scale * gram
                advance(len(gram) * (task.stop - task.start) * sizes.row_cost(task.span.plan.layout) / self.cost)
            yield block, sums

    def run(self, replicates: range, advance: Callable[[float], None] = lambda _: None) -> Generator[Batch, None, None]:
        """The replicates in order. `advance` is told of work as it is done, in units of a replicate."""
        with contextlib.ExitStack() as stack:
            pool = ThreadPoolExecutor(self.threads, "hdlss")
            stack.callback(pool.shutdown, wait=False, cancel_futures=True)
            if self._spans:  # the two kernels then compile side by side
                pool.submit(self._compile, 0)
            for _, batch in self._in_order(pool, self._finish, self._streamed(pool, replicates, advance)):
                advance(len(batch.replicates) * self._finish_cost / self.cost)
                yield batch
