"""The benchmark's shapes, and the record of one run."""

import os
import platform
import time
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path
from typing import Any

import jax

from hdlss_jax._checks import MAX_N, InputError, choice, flag, integer
from hdlss_jax.backend.devices import default_threads, find_devices
from hdlss_jax.bench import stages
from hdlss_jax.bench.ceilings import best_rate, measure_ceilings
from hdlss_jax.bench.records import FORMAT
from hdlss_jax.bench.timing import Timing, time_together
from hdlss_jax.engine.progress import show_progress
from hdlss_jax.engine.selection import KERNELS
from hdlss_jax.engine.simulate import versions

SIZES, QUICK_SIZES = (8, 32, 64, 128), (20,)  # of n
CARD_SIZES = (32,)  # each n costs a card about half a minute of compiling
USUAL_N = 20  # of the jobs that are timed once
DIMENSION = 10**6


def _processor() -> str:
    listing = Path("/proc/cpuinfo")
    lines = listing.read_text().splitlines() if listing.exists() else []
    return next((line.partition(":")[2].strip() for line in lines if line.startswith("model name")), platform.machine())


def describe(device: jax.Device) -> dict[str, Any]:
    """The hardware and the versions that a measurement belongs to."""
    hardware = {
        "platform": device.platform,
        "device": _processor() if device.platform == "cpu" else device.device_kind,
        "runtime": " ".join(device.client.platform_version.split()),
        "processor": _processor(),
        "cores": os.cpu_count(),
        "threads": default_threads((device,)),
        "system": f"{platform.system()} {platform.machine()}",
    }
    software = versions() | {"jaxlib": metadata.version("jaxlib"), "python": platform.python_version()}
    return {"hardware": hardware, "versions": software}


def row_of(stage: stages.Stage, timing: Timing, n: int, d: int) -> dict[str, Any]:
    """The record of one stage."""
    rates, error = timing.rates(stage.replicates), float(stage.error(timing.result))
    # A result has these as attributes, and so has a study's dataset its kernel.
    kernel, reason = getattr(timing.result, "kernel", "xla"), getattr(timing.result, "kernel_reason", None)
    return {
        "stage": stage.name,
        "n": n,
        "d": d,
        "kernel": kernel,
        "kernel_reason": reason,
        "replicates_per_s": rates,
        "entries_per_s": [rate * n * d for rate in rates] if stage.name in ("draw", "gram", "stream") else None,
        "first_call_s": timing.first_seconds,
        "compile_s": timing.compile_seconds,
        "peak_bytes": timing.peak_bytes,
        "error": error,
        "correct": error <= 1,
    }


def _shapes(ns: Any, ds: Any) -> list[tuple[int, int]]:
    def listed(values: Any) -> Iterable[Any]:
        return values if isinstance(values, Iterable) and not isinstance(values, str) else [values]

    shapes = sorted({(integer("n", n, 2, MAX_N), integer("d", d)) for n in listed(ns) for d in listed(ds)})
    for n, d in shapes:
        if d <= n:
            raise InputError(f"d={d} must be above n={n} for the benchmark")
        stages.stream_plan(n, d)  # refuse now what cannot be streamed
    return shapes


def usual_jobs(n: int, d: int, device: jax.Device, kernel: str) -> list[stages.Stage]:
    """Three more whole calls that users make: all components, three spikes, and a study."""
    exact = (stages.exact_stage(n, d, device, kernel, m, every=True) for m in (1, 3) if m < n <= d - m)
    return [*exact, stages.study_stage(n, d, device, kernel)]


def run_bench(
    *,
    device: jax.Device | str | None = None,
    kernel: str = "auto",
    n: int | Iterable[int] | None = None,
    d: float | Iterable[float] | None = None,
    quick: bool = False,
    progress: bool | None = None,
) -> dict[str, Any]:
    """Time one device, and check what was timed. The result holds only what JSON can.

    Args:
        device: as for `simulate`. Of several, the first is timed.
        kernel: for the whole jobs: "auto", "xla" or "fused".
        n, d: a number or several; every pair is timed. By default a fixed set. All components, three spikes
            and a study are timed once, at the first pair or by default at n = 20.
        quick: fewer and shorter rounds, and by default one shape.
        progress: whether to show a progress bar; by default on a terminal only.
    """
    started, (seconds, rounds) = time.perf_counter(), (0.04, 3) if flag("quick", quick) else (0.12, 5)
    device = find_devices(device)[0]
    assert not isinstance(device, str)
    sizes = QUICK_SIZES if quick else SIZES if device.platform == "cpu" else CARD_SIZES
    shapes = _shapes(sizes if n is None else n, DIMENSION if d is None else d)
    usual = min(USUAL_N, shapes[0][1] - 1) if n is None else shapes[0][0], shapes[0][1]
    kernel, rows = choice("kernel", kernel, KERNELS), []
    seconds *= 1 if device.platform == "cpu" else 2  # a GPU's batches take longer to fill and drain
    with show_progress(len(shapes) + 1.5, "Timing", progress) as advance:
        for shape in shapes:
            # The streamed job starts first, so that a kernel that cannot run is refused at once.
            job = stages.stream_stage(*shape, device, kernel)
            others = stages.draw_stage, stages.gram_stage, stages.eigensolve_stage
            timed = [job, *(make(*shape, device) for make in others), stages.exact_stage(*shape, device, kernel)]
            timings = time_together([stage.work for stage in timed], device, seconds, rounds)
            first, *parts, last = (row_of(*pair, *shape) for pair in zip(timed, timings, strict=True))
            rows += [*parts, first, last]
            advance(1)
        timed = usual_jobs(*usual, device, kernel)
        timings = time_together([stage.work for stage in timed], device, seconds, rounds)
        rows += [row_of(*pair, *usual) for pair in zip(timed, timings, strict=True)]
        advance(1)
        ceilings = measure_ceilings(device, seconds, rounds)  # last, or its arrays would set the peak of memory
    for row in rows:
        best = best_rate(ceilings, *(row[name] for name in ("stage", "n", "d", "kernel")))
        row["share_of_ceiling"] = row["replicates_per_s"][1] / best
    measured = {"quick": quick, "seconds": time.perf_counter() - started, "ceilings": ceilings, "rows": rows}
    return {"format": FORMAT} | describe(device) | measured
