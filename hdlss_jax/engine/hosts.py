"""Sharing replicates among the processes of `jax.distributed`. Process 0 decides, and gets the results."""

import contextlib
from collections.abc import Callable, Generator
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from hdlss_jax._checks import InputError
from hdlss_jax.backend.namespace import in_jax
from hdlss_jax.engine.driver import Batch, Driver


def join_cluster() -> None:
    """Start `jax.distributed` from the environment of Slurm or Open MPI, unless it is running."""
    if not jax.distributed.is_initialized():
        try:
            jax.distributed.initialize()
        except (ValueError, RuntimeError) as error:
            raise InputError(f"--distributed found no cluster job to join, such as srun starts: {error}") from None


class Hosts:
    """The processes that run one job: all of those in `jax.distributed`, or this one alone."""

    def __init__(self, distributed: bool) -> None:
        if distributed and not jax.distributed.is_initialized():
            raise InputError("distributed=True needs jax.distributed.initialize() to be called first")
        self.count: int = jax.process_count() if distributed else 1
        self.index: int = jax.process_index() if distributed else 0
        self.leads = self.index == 0

    def _gather(self, array: np.ndarray) -> np.ndarray:
        with in_jax():
            return np.asarray(multihost_utils.process_allgather(array)).reshape(self.count, -1)

    def agree(self, decide: Callable[[], int]) -> int:
        """What `decide` gives on process 0, which alone calls it. If it fails there, every process stops."""
        if self.count == 1:
            return decide()
        answer = np.zeros(2, np.uint64)
        try:
            if self.leads:
                answer[:] = 1, decide()
        finally:
            decided, value = self._gather(answer)[0].tolist()
        if not decided:
            raise InputError("process 0 could not go on; its output gives the reason")
        return value

    def run(self, driver: Driver, replicates: range, advance: Callable[[float], None]) -> Generator[Batch, None, None]:
        """The replicates in order, on process 0. In each round every process runs a few seconds' worth."""
        if self.count == 1:
            yield from driver.run(replicates, advance)
            return
        share = self.agree(driver.few_seconds)
        shapes, tree = jax.tree.flatten([driver.shapes(cell) for cell in range(len(driver.cells))])
        edges = np.cumsum([0, *(np.prod(leaf.shape[1:], dtype=int) for leaf in shapes)])
        for first in range(0, len(replicates), share * self.count):
            turn = replicates[first : first + share * self.count]
            own, table = turn[self.index * share :][:share], np.zeros((min(share, len(turn)), edges[-1]))
            with contextlib.closing(driver.run(own, lambda done: advance(done * self.count))) as batches:
                for done, fields in batches:
                    columns = [leaf.reshape(len(done), -1) for leaf in jax.tree.leaves(fields)]
                    table[done.start - own.start : done.stop - own.start] = np.hstack(columns)
            table = self._gather(table).reshape(-1, edges[-1])[: len(turn)]
            if self.leads:
                parts: Any = zip(np.split(table, edges[1:-1], 1), shapes, strict=True)
                yield Batch(
                    turn, jax.tree.unflatten(tree, [x.reshape(len(turn), *leaf.shape[1:]) for x, leaf in parts])
                )
