"""Sharing replicates among the processes of `jax.distributed`. Process 0 decides, and gets the results."""

import contextlib
import functools
import itertools
import math
import os
import signal
import threading
from collections.abc import Callable, Generator
from typing import Protocol

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from hdlss_jax._checks import InputError
from hdlss_jax.backend.namespace import in_jax
from hdlss_jax.engine.driver import Batch, Cell, CellFields

_RANK_ON_HOST = ("SLURM_LOCALID", "OMPI_COMM_WORLD_LOCAL_RANK")
_VISIBLE_GPUS = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")


class Runner(Protocol):
    """What hosts and studies need of a `Driver`."""

    cells: list[Cell]
    seed: int
    device_kind: str
    kernel: str

    def shapes(self, index: int) -> CellFields: ...

    def few_seconds(self) -> int: ...

    def run(self, replicates: range, advance: Callable[[float], None] = ...) -> Generator[Batch, None, None]: ...


def _first_set(names: tuple[str, ...]) -> str | None:
    return next(filter(None, map(os.environ.get, names)), None)


def _own_gpus() -> list[int] | None:
    """Which of the GPUs that it sees this process should use; None leaves the choice to JAX.

    JAX gives a host's k-th process its k-th GPU. That fails when each process sees only its own,
    as under Slurm's --gpus-per-task, because those are numbered from 0.
    """
    rank, visible = _first_set(_RANK_ON_HOST), _first_set(_VISIBLE_GPUS)
    if rank is None or visible is None or "JAX_LOCAL_DEVICE_IDS" in os.environ:
        return None
    count = len(visible.split(","))
    if os.environ.get("SLURM_GPUS_PER_TASK", "").rpartition(":")[2] == str(count):  # "2", or "a100:2"
        return list(range(count))
    return [int(rank) % count]


def _obey_sigterm() -> None:
    """Let SIGTERM do what it did before `jax.distributed` started, which only takes note of it."""
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, signal.getsignal(signal.SIGTERM) or signal.SIG_DFL)


def join_cluster() -> None:
    """Start `jax.distributed` from the environment of Slurm or Open MPI, unless it is running."""
    if not jax.distributed.is_initialized():
        try:
            jax.distributed.initialize(local_device_ids=_own_gpus())
        except (ValueError, RuntimeError) as error:
            raise InputError(f"--distributed found no cluster job to join, such as srun starts: {error}") from None


def _unchanged(array: jax.Array) -> jax.Array:
    return array


class Hosts:
    """The processes that run one job: all of those in `jax.distributed`, or this one alone."""

    def __init__(self, distributed: bool) -> None:
        if distributed and not jax.distributed.is_initialized():
            raise InputError("distributed=True needs jax.distributed.initialize() to be called first")
        if distributed:
            _obey_sigterm()
        self.count: int = jax.process_count() if distributed else 1
        self.index: int = jax.process_index() if distributed else 0
        self.leads = self.index == 0

    @functools.cached_property
    def _mesh(self) -> Mesh:
        """One device of each process. CPUs, because GPUs that are hidden from each other may fail to connect."""
        try:
            devices = jax.devices("cpu")
        except RuntimeError:  # JAX_PLATFORMS leaves the CPU out
            devices = jax.devices()
        one_each = {device.process_index: device for device in devices}
        return Mesh(np.array([one_each[index] for index in range(self.count)]), ("process",))

    def _gather(self, array: np.ndarray) -> np.ndarray:
        """Every process's array, stacked on a new first axis."""
        split, copied = (NamedSharding(self._mesh, spec) for spec in (PartitionSpec("process"), PartitionSpec()))
        with in_jax():
            parts = jax.make_array_from_process_local_data(split, array[None])
            return np.asarray(jax.jit(_unchanged, out_shardings=copied)(parts).addressable_data(0))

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

    def _shares(self, replicates: range) -> list[range]:
        """The replicates in one range for each process, of lengths that differ by at most 1."""
        edges = (len(replicates) * index // self.count for index in range(self.count + 1))
        return [replicates[start:stop] for start, stop in itertools.pairwise(edges)]

    def run(self, driver: Runner, replicates: range, advance: Callable[[float], None]) -> Generator[Batch, None, None]:
        """The replicates in order, on process 0. In each round every process runs up to a few seconds' worth."""
        if self.count == 1:
            yield from driver.run(replicates, advance)
            return
        round_size = self.count * self.agree(driver.few_seconds)
        # A process's results travel as one table, with a row for each replicate and columns for each array.
        arrays, tree = jax.tree.flatten([driver.shapes(cell) for cell in range(len(driver.cells))])
        edges = np.cumsum([math.prod(array.shape[1:]) for array in arrays])
        for first in range(0, len(replicates), round_size):
            shares = self._shares(replicates[first : first + round_size])
            own, table = shares[self.index], np.zeros((max(map(len, shares)), edges[-1]))
            with contextlib.closing(driver.run(own, lambda done: advance(done * self.count))) as batches:
                for done, fields in batches:
                    columns = [values.reshape(len(done), -1) for values in jax.tree.leaves(fields)]
                    table[done.start - own.start : done.stop - own.start] = np.hstack(columns)
            for share, rows in zip(shares, self._gather(table), strict=True):
                if self.leads and share:
                    parts = zip(np.split(rows[: len(share)], edges[:-1], 1), arrays, strict=True)
                    values = [part.reshape(len(share), *array.shape[1:]) for part, array in parts]
                    yield Batch(share, jax.tree.unflatten(tree, values))
