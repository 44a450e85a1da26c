"""How soon sizes past the limits are refused, under a cap of 2 GiB. Run: python benchmarks/refusals.py"""

import resource
import subprocess
import sys
import time
from collections.abc import Iterator
from typing import Any

import harness

REFUSED = [
    "simulate --n 5000 --d 1e6",
    "simulate --n 5 --d 1e19",
    "simulate --n 5 --d 1e6 --replicates 1e12",
    "simulate --n 5 --d 1e6 --directions 1e5",
    "study --n 5 --d 1e2:1e19:5",
    "study --n 5 --d 1e2:1e9:500 --alpha 0:2:500",
    "study --n 5 --d 1e2:1e9:100 --alpha 0:2:100 --replicates 1e9",
    # These depend on the model, so they wait for JAX to load.
    "simulate --n 5 --d 1e14 --tail power:0.5",
    "simulate --n 2000 --d 1e6 --replicates 1e5",
    "study --n 5 --d 1e2:1e14:5 --tail power:0.5",
]


def timed(case: str, arguments: list[str], status: int) -> dict[str, Any]:
    """The least of three times, each in a new process."""

    def cap() -> None:
        resource.setrlimit(resource.RLIMIT_AS, (2**31, 2**31))

    times = []
    for _ in range(3):
        start = time.perf_counter()
        done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, preexec_fn=cap)
        times.append(time.perf_counter() - start)
        if done.returncode != status:
            raise SystemExit(f"{case} ended with status {done.returncode}: {done.stderr}")
    return {"case": case, "seconds": round(min(times), 2)}


def cases() -> Iterator[tuple[str, Any]]:
    yield "import jax", lambda case: timed(case, ["-c", case], 0)
    yield "--help", lambda case: timed(case, ["-m", "hdlss_jax", case], 0)
    for flags in REFUSED:
        yield flags, lambda case: timed(case, ["-m", "hdlss_jax", *case.split()], 2)


if __name__ == "__main__":
    harness.main("refusals", cases)
