"""How a job is cut into blocks of replicates, and blocks into tasks of about 50 ms."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from hdlss_jax._checks import integer
from hdlss_jax.engine import sizes
from hdlss_jax.engine.plan import Plan
from hdlss_jax.engine.streams import kernel_for, shared_spans
from hdlss_jax.kernels.bits import CHUNK, SEGMENT

_TASKS_A_BLOCK = 40  # for each thread, so that a block takes a few seconds at most


class Task(NamedTuple):
    """Rows of one span, for the replicates `part` of `block`."""

    block: range
    part: range
    span: int
    start: int
    stop: int
    cost: float


def _for_a_grid(plan: Plan) -> Plan:
    """When many cells share one stream, solving them is no longer a small part of the work."""
    return dataclasses.replace(plan, layout=dataclasses.replace(plan.layout, light=False), pieces=())


class Schedule:
    """The sizes for running some plans together. None depends on the number of replicates."""

    def __init__(self, plans: Sequence[Plan], device: Any, threads: int, batch_size: Any) -> None:
        wide = device.platform != "cpu"
        (self.spans, self.mixes), self._budget = shared_spans(plans), sizes.task_cost(wide)
        self.finish_costs = [sizes.replicate_cost(p.layout, int(np.sum(p.constants.block_dfs > 0))) for p in plans]
        streaming = sum((span.stop - span.start) * sizes.row_cost(span.plan.layout) for span in self.spans)
        self.cost = streaming + sum(self.finish_costs)
        self._affordable = max(1, int(_TASKS_A_BLOCK * self._budget * threads / self.cost))

        grid = len(plans) > 2
        solved = [_for_a_grid(plan) for plan in plans] if grid else plans
        self.layouts = [plan.layout for plan in solved]
        self.sizes = [sizes.choose_batch(plan, wide, device) for plan in solved]
        if batch_size is not None:
            limit = min(sizes.largest_batch(plan, device) for plan in plans)
            self.sizes = [integer("batch_size", batch_size, 1, limit)] * len(plans)
        # A block holds every cell's results at once, and with costly replicates it is not filled.
        held = sum(layout.n * (layout.n if layout.keep else layout.q + 2) for layout in self.layouts)
        held += sum(span.plan.layout.n**2 for span in self.spans)
        most = max(1, min(self._affordable, (2**27 if wide else 2**24) // held))
        if len(plans) > 1:
            cap = 1 << (most.bit_length() - 1)
            self.sizes = [
                min(size, max(cap, 32) if layout.n <= 64 else cap)
                for size, layout in zip(self.sizes, self.layouts, strict=True)
            ]
        self.batch = max(size for size, plan in zip(self.sizes, plans, strict=True) if plan.pieces or not self.spans)

        self.kernels = {span.plan: kernel_for(span.plan, self.batch, wide) for span in self.spans}
        group = max((kernel.tiling.replicates for kernel in self.kernels.values()), default=1)
        self._block = min(self.batch, max(1, self._affordable // group) * group)
        self.sizes = [min(size, self.batch) for size in self.sizes]
        self.slow = self._block * self.cost > 2 * _TASKS_A_BLOCK * self._budget * threads

        # Plans with one mix of spans are finished together, so that it is made once.
        self.groups: list[list[int]] = [[]]
        spent = 0.0
        for index in sorted(range(len(plans)), key=self.mixes.__getitem__):
            if spent > self._budget:
                self.groups, spent = [*self.groups, []], 0.0
            self.groups[-1].append(index)
            spent += 2e5 + self.finish_costs[index] * max(self._block, self.sizes[index])

    def few_seconds(self) -> int:
        """How many replicates make a few seconds' work, in whole blocks."""
        return self._block * max(1, min(self._affordable // self._block, 64))

    def blocks(self, replicates: range) -> Iterator[range]:
        """Full batches, unless one would take more than a few seconds."""
        return (replicates[at : at + self._block] for at in range(0, len(replicates), self._block))

    def tasks(self, block: range) -> Iterator[Task]:
        """The streaming that a block needs."""
        for number, span in enumerate(self.spans):
            tiling, row_cost = self.kernels[span.plan].tiling, sizes.row_cost(span.plan.layout)
            # Many replicates over few rows, so that the rows' weights are computed for all of them at once.
            tile = tiling.segments * SEGMENT
            groups = self._budget / (min(span.stop - span.start, tile) * row_cost * tiling.replicates)
            count = max(1, int(groups)) * tiling.replicates
            rows = self._budget / (max(min(count, len(block)), tiling.replicates) * row_cost)
            unit = tile if tiling.segments > 1 or rows > SEGMENT else 4 * CHUNK
            stride = max(1, int(rows / unit)) * unit
            for at in range(0, len(block), count):
                part = block[at : at + count]
                for row in range(span.start - span.start % min(unit, SEGMENT), span.stop, stride):
                    start, stop = max(row, span.start), min(row + stride, span.stop)
                    yield Task(block, part, number, start, stop, len(part) * (stop - start) * row_cost)
