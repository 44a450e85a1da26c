"""One call timed first and warm, beside plain NumPy's way to the same numbers."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import hdlss_jax as hd


class Job(NamedTuple):
    """Two ways to the same numbers. NumPy's does only `share` of the work, where all of it would take minutes."""

    ours: Callable[[], Any]
    numpy: Callable[[], Any]
    tolerance: float = 1e-9  # of the mean difference, against the mean size
    share: float = 1.0


def clock(run: Callable[[], Any], calls: int = 3) -> tuple[float, Any]:
    """The seconds that the best of some calls takes."""
    times: list[float] = []
    for _ in range(calls):
        start = time.perf_counter()
        value = run()
        times.append(time.perf_counter() - start)
    return min(times), value


def measure(make: Callable[[], Job], case: str) -> dict[str, Any]:
    job = make()
    # A job that is repeated may be compiled on its second or third call.
    first, (warm, ours), (numpy, theirs) = clock(job.ours, 1)[0], clock(job.ours, 4), clock(job.numpy)
    error = np.mean(np.abs(np.subtract(ours, theirs))) / np.mean(np.abs(theirs))
    if not error <= job.tolerance:
        raise SystemExit(f"{case}: NumPy disagrees with hdlss_jax by {error:.2g}")
    found = {"first call s": first, "warm s": warm, "numpy s": numpy / job.share, "ratio": numpy / job.share / warm}
    return {"case": case} | {name: float(f"{value:.3g}") for name, value in found.items()}


def spikes(m: int, **parts: Any) -> hd.SpikedModel:
    return hd.SpikedModel(tuple(range(m, 0, -1)), **parts)
