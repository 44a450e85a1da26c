"""Timing on one device: compile time apart, warm rounds in shuffled order, and quartiles."""

import dataclasses
import math
import random
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np

from hdlss_jax.backend.devices import default_threads
from hdlss_jax.backend.executables import compiled
from hdlss_jax.backend.namespace import in_jax


class Work(NamedTuple):
    """Something to time. `run(count)` does `count` units of it, and returns a result when all are done."""

    run: Callable[[int], Any]
    least: int = 1  # counts are multiples of this
    most: int = 2**31 - 1


@dataclasses.dataclass
class Timing:
    """The measurements of one piece of work."""

    first_seconds: float  # of the first call, which compiles
    compile_seconds: float
    count: int
    result: Any  # of the last round
    peak_bytes: int | None
    seconds: list[float] = dataclasses.field(default_factory=list)

    def rates(self, unit: float) -> list[float]:
        """The quartiles of the rate, where one unit of the work is `unit` things."""
        return np.quantile(self.count * unit / np.array(self.seconds), [0.25, 0.5, 0.75]).tolist()


def kernel_work(device: jax.Device, function: Callable[..., Any], static: Any, *arguments: Any) -> Work:
    """Calls of function(static, *arguments), compiled and spread over threads as the engine's own are."""
    threads = default_threads((device,))
    with in_jax():
        arguments = jax.device_put(arguments, device)

    def call(count: int) -> Any:
        with in_jax():
            for _ in range(count):
                result = jax.block_until_ready(compiled(function, static, device)(*arguments))
        return result

    def run(count: int) -> Any:
        with ThreadPoolExecutor(threads) as pool:
            return list(pool.map(call, [count // threads] * threads))[0]  # noqa: RUF015

    return Work(run, threads)


def peak_bytes(device: Any) -> int | None:
    """The most memory that this process has used so far: the card's on a GPU, and the host's on a CPU."""
    if device.platform != "cpu":
        return (device.memory_stats() or {}).get("peak_bytes_in_use")
    if sys.platform == "win32":
        return None
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _timed(work: Work, count: int) -> tuple[float, Any]:
    start = time.perf_counter()
    result = work.run(count)
    return time.perf_counter() - start, result


def _warm_up(work: Work, device: jax.Device, seconds: float) -> Timing:
    """Compile, and find a count that takes about `seconds`."""
    count = work.least
    cold, (warm, result) = _timed(work, count)[0], _timed(work, count)
    compiling = max(cold - warm, 0)
    while warm < 0.7 * seconds and count + work.least <= work.most:
        count = min(math.ceil(count * min(seconds / warm, 64) / work.least), work.most // work.least) * work.least
        warm, result = _timed(work, count)
    return Timing(cold, compiling, count, result, peak_bytes(device))


def time_together(works: Sequence[Work], device: jax.Device, seconds: float, rounds: int) -> list[Timing]:
    """Time each piece of work for `rounds` rounds of about `seconds`. The order changes, so drift hits all alike."""
    timings = [_warm_up(work, device, seconds) for work in works]
    for turn in range(rounds):
        for work, timing in random.Random(turn).sample(list(zip(works, timings, strict=True)), len(works)):
            elapsed, timing.result = _timed(work, timing.count)
            timing.seconds.append(elapsed)
    return timings
