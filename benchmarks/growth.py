"""Whether one more observation, or ten times a size, costs what the method allows. Run: python benchmarks/growth.py

A row's `excess` is its growth in time, divided by the growth that docs/methods.md states. The target is 1.5.
"""

import functools
import itertools
import math
import time
from collections.abc import Callable, Iterator
from typing import Any

import harness
import jax
import peers

import hdlss_jax as hd
from hdlss_jax.engine.batches import compiled_solver, least_block
from hdlss_jax.engine.plan import make_plan

M, T = hd.SpikedModel, hd.tails
POWER = M(tail=T.PowerLaw(0.5))
# The model and options, the power of n, and the n after which a kernel changes though its batch does not.
FAMILIES: dict[str, tuple[dict[str, Any], int, tuple[int, ...]]] = {
    "exact": ({"model": M(), "d": 1e9}, 2, (1, 2, 8, 360)),
    "exact k=1": ({"model": M(), "d": 1e9, "components": 1}, 1, (4, 8)),
    "exact m=3": ({"model": M((4, 2, 1)), "d": 1e9}, 2, (8, 12, 32, 256)),
    "exact m=3 k=3": ({"model": M((4, 2, 1)), "d": 1e9, "components": 3}, 1, (8,)),
    "exact steps k=1": ({"model": M(tail=T.Steps((4, 1), (0.2, 0.8))), "d": 1e9, "components": 1}, 3, (4, 12, 40)),
    "stream d=5e3": ({"model": POWER, "d": 5000}, 3, (4, 12, 32, 40, 128, 256)),
    "stream d=2e5": ({"model": POWER, "d": 200_000}, 2, (4, 16, 32, 40, 64, 128)),
}


def timer(setting: dict[str, Any]) -> Callable[[], float]:
    """A function that gives the warm seconds a replicate, on a job of whole batches for every thread."""
    run, count = peers.ours(**setting), harness.THREADS * batch(setting)

    def seconds() -> float:
        start = time.perf_counter()
        run(count)
        return (time.perf_counter() - start) / count

    seconds()
    count *= math.ceil(0.08 / (seconds() * count))
    return seconds


def compare(case: str, small: dict[str, Any], large: dict[str, Any], allowed: float) -> dict[str, Any]:
    """The least of up to nine alternating times for each setting."""
    timers, rounds, start = (timer(small), timer(large)), [], time.perf_counter()
    while len(rounds) < 9 and time.perf_counter() < start + 3:
        rounds.append([seconds() for seconds in timers])
    first, second = map(min, zip(*rounds, strict=True))
    times = [float(f"{t * 1e6:.3g}") for t in (first, second)]
    return {"case": case, "µs": times, "excess": round(second / first / allowed, 2)}


def batch(setting: dict[str, Any]) -> int:
    """How many replicates a thread is given together."""
    plan = make_plan(setting["model"], **{name: x for name, x in setting.items() if name != "model"})
    solved = compiled_solver(plan, jax.devices("cpu")[0], math.inf).batch
    return max(solved, least_block(plan)) if plan.streamed else solved


def replicates(case: str) -> dict[str, Any]:
    """Microseconds a replicate from 1e4 to 1e7 of them."""
    run, times = peers.ours(M(), n=7, d=10**9, components=1), []
    run(1)
    for count in (10**4, 10**5, 10**6, 10**7):
        start = time.perf_counter()
        run(count)
        times.append(round((time.perf_counter() - start) / count * 1e6, 2))
    return {"case": case, "µs": times, "excess": round(max(b / a for a, b in itertools.pairwise(times)), 2)}


def cases() -> Iterator[tuple[str, Any]]:
    def case(label: str, setting: dict[str, Any], name: str, sizes: tuple[Any, Any], allowed: float) -> tuple[str, Any]:
        small, large = (setting | {name: size} for size in sizes)
        run = functools.partial(compare, small=small, large=large, allowed=allowed)
        return f"{label}: {name} {sizes[0]:g} to {sizes[1]:g}", run

    for label, (setting, power, changes) in FAMILIES.items():
        batches = {n: batch(setting | {"n": n}) for n in range(setting["model"].m, 2049)}
        # A batch that only halves has the same code, on arrays of the same size as before.
        jumps = [n for n in list(batches)[:-1] if not batches[n] / 2 <= batches[n + 1] <= batches[n]]
        for n in sorted({*jumps, *changes}):
            yield case(label, setting, "n", (n, n + 1), (1 + 1 / n) ** power)
        for n in (7, 20, 200):
            yield case(label, setting, "n", (n, 10 * n), 10**power)
    for d in (33, 660, 6600, 66_000, 660_000):
        yield case("stream n=33", {"model": POWER, "n": 33}, "d", (d, 10 * d), 10)
    for d in (32, 33, 49, 50, 64, 128, 256, 512, 4096, 65_537):
        yield case("stream n=33", {"model": POWER, "n": 33}, "d", (d, d + 1), 1 + 1 / d)
    yield case("exact n=33", {"model": M(), "n": 33}, "d", (1e17, 1e18), 1)
    yield case("binned n=33", {"model": POWER, "n": 33, "method": "binned"}, "d", (1e17, 1e18), 18 / 17)
    yield "replicates", replicates


if __name__ == "__main__":
    harness.main("growth", cases)
