"""How a job is cut into blocks of replicates, and blocks into tasks of about 50 ms."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from hdlss_jax._checks import integer
from hdlss_jax.engine import sizes
from hdlss_jax.engine.plan import Plan
from hdlss_jax.engine.streams import kernel_for, shared_spans
from hdlss_jax.random.bits import CHUNK, SEGMENT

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
    """The sizes for running some plans together.

    Attributes:
        spans, mixes: the rows that are streamed, and how each plan's tail is made of them.
        cost, finish_costs: of one replicate of all the plans, and of solving each.
        layouts, sizes: each plan's kernel, and how many replicates it takes at once.
        batch, kernels: the same for the streams.
        groups: the plans that one task solves.
        slow: whether a block takes so long, and so many threads, that blocks need not overlap.
    """

    def __init__(self, plans: Sequence[Plan], device: Any, threads: int, batch_size: Any, replicates: int) -> None:
        wide = device.platform != "cpu"
        (self.spans, self.mixes), self._budget = shared_spans(plans), sizes.task_cost(wide)
        self.finish_costs = [sizes.replicate_cost(p.layout, int(np.sum(p.constants.block_dfs > 0))) for p in plans]
        streaming = sum((span.stop - span.start) * sizes.row_cost(span.plan.layout) for span in self.spans)
        self.cost = streaming + sum(self.finish_costs)
        block_budget = _TASKS_A_BLOCK * self._budget * threads
        self._affordable = max(1, int(block_budget / self.cost))

        solved = [_for_a_grid(plan) for plan in plans] if len(plans) > 2 else plans
        self.layouts = [plan.layout for plan in solved]
        if batch_size is None:
            wanted = [sizes.choose_batch(plan, wide, device, replicates / threads) for plan in solved]
        else:
            limit = min(sizes.largest_batch(plan, device) for plan in plans)
            wanted = [integer("batch_size", batch_size, 1, limit)] * len(plans)
        wanted = self._shared(wanted, wide) if len(plans) > 1 else wanted
        self.batch = max(size for size, plan in zip(wanted, plans, strict=True) if plan.pieces or not self.spans)
        self.sizes = [min(size, self.batch) for size in wanted]
        self.kernels = {span.plan: kernel_for(span.plan, self.batch, wide) for span in self.spans}

        self._block = self.batch
        if self.spans:  # only streaming costs less for a batch that is not full
            side_by_side = max(kernel.tiling.replicates for kernel in self.kernels.values())
            self._block = min(self.batch, max(1, self._affordable // side_by_side) * side_by_side)
        self.groups = self._grouped()
        self.slow = self._block * self.cost > 2 * block_budget and (bool(self.spans) or len(self.groups) > 2)

    def _shared(self, batches: list[int], wide: bool) -> list[int]:
        """The batches, cut so that a block of every plan's results fits in memory and takes a few seconds."""
        held = sum(layout.n * (layout.n if layout.keep else layout.q + 2) for layout in self.layouts)
        held += sum(span.plan.layout.n**2 for span in self.spans)
        cap = sizes.power_of_two(min(self._affordable, (2**27 if wide else 2**24) // held))
        caps = (max(cap, 32) if layout.n <= 64 else cap for layout in self.layouts)
        return list(map(min, batches, caps))

    def _grouped(self) -> list[list[int]]:
        """The plans in groups of about one task. Those with one mix of spans go together, so that it is made once."""
        groups: list[list[int]] = [[]]
        spent = 0.0
        for index in sorted(range(len(self.mixes)), key=self.mixes.__getitem__):
            if spent > self._budget:
                groups, spent = [*groups, []], 0.0
            groups[-1].append(index)
            spent += 2e5 + self.finish_costs[index] * max(self._block, self.sizes[index])
        return groups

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
