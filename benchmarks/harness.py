"""Timing beside peers: the same run, the same threads, shuffled order, and outputs checked."""

import argparse
import json
import os
import platform
import random
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

import hdlss_jax as hd

THREADS = len(os.sched_getaffinity(0))
Outputs = tuple[np.ndarray, np.ndarray]  # eigenvalues (R, k) and inner products (R, k, m)
Runner = Callable[[int], Outputs]  # from a number of replicates


def threaded(batch: Callable[[int, int], Outputs], size: int) -> Runner:
    """A runner that hands out (seed, count) batches to one thread for each core."""

    def run(replicates: int) -> Outputs:
        step = min(size, -(-replicates // THREADS))
        counts = [min(step, replicates - first) for first in range(0, replicates, step)]
        with threadpool_limits(1), ThreadPoolExecutor(THREADS) as pool:
            values, products = zip(*pool.map(batch, range(len(counts)), counts), strict=True)
        return np.concatenate(values), np.concatenate(products)

    return run


def check(name: str, theirs: Outputs, ours: Outputs) -> None:
    """Stop unless the means of the first and last eigenvalue and of |û₁′u₁| agree within 6 standard errors."""
    a, b = (
        np.column_stack([values[:, 0], values[:, -1], abs(products[:, 0, 0])]) for values, products in (theirs, ours)
    )
    error = np.maximum(a.std(0), b.std(0)) * (1 / len(a) + 1 / len(b)) ** 0.5
    if not np.all(abs(a.mean(0) - b.mean(0)) <= 6 * error + 1e-12 * abs(b.mean(0))):
        raise SystemExit(f"{name} disagrees with hdlss_jax: {a.mean(0)} against {b.mean(0)} ± {error}")


def race(runners: dict[str, Runner], seconds: float = 0.3, rounds: int = 5) -> dict[str, list[float]]:
    """Quartiles of each runner's seconds a replicate, warm. The first runner is ours."""
    counts, outputs = {}, {}
    for name, run in runners.items():
        count = 4 * THREADS
        run(count)
        while True:
            start = time.perf_counter()
            outputs[name] = run(count)
            elapsed = time.perf_counter() - start
            if elapsed > seconds / 2:
                break
            count = -(-int(count * min(30, seconds / elapsed)) // THREADS) * THREADS
        counts[name] = count
        check(name, outputs[name], next(iter(outputs.values())))
    times: dict[str, list[float]] = {name: [] for name in runners}
    for turn in range(rounds):
        for name in random.Random(turn).sample(list(runners), len(runners)):
            start = time.perf_counter()
            runners[name](counts[name])
            times[name].append((time.perf_counter() - start) / counts[name])
    return {name: np.quantile(values, [0.25, 0.5, 0.75]).tolist() for name, values in times.items()}


def compare(case: str, target: float, runners: dict[str, Runner], unit: str, scale: float) -> dict[str, Any]:
    """One row of results, with times multiplied by `scale`. The ratio is to the fastest peer."""
    times = {name: [float(f"{t * scale:.4g}") for t in quartiles] for name, quartiles in race(runners).items()}
    ours, *peers = (quartiles[1] for quartiles in times.values())
    return {
        "case": case,
        "unit": unit,
        "quartiles": times,
        "ratio": round(min(peers) / ours, 2),
        "target": target,
    }


def cold_command(arguments: list[str]) -> dict[str, Any]:
    """Seconds and peak memory of `hdlss` in a new process, with nothing compiled."""
    program = "from hdlss_jax.cli.main import main\ntry: main()\nfinally: print(*open('/proc/self/status'))"
    command, env = [sys.executable, "-c", program, *arguments], os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "0"}
    start = time.perf_counter()
    words = subprocess.run(command, capture_output=True, text=True, check=True, env=env).stdout.split()
    return {"seconds": round(time.perf_counter() - start, 2), "peak MiB": int(words[words.index("VmHWM:") + 1]) // 1024}


def machine() -> dict[str, Any]:
    """The hardware and versions behind a result."""
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    cpu = next((line.partition(": ")[2] for line in lines if line.startswith("model name")), platform.machine())
    wanted = {"jax", "numpy", "scipy", "torch", "mkl_random", "scikit-learn"}
    versions = {d.name: d.version for d in metadata.distributions() if d.name in wanted}
    versions["hdlss_jax"] = hd.__version__  # of the copy that is imported, which may not be the installed one
    avx512 = any("avx512f" in line for line in lines)
    return {
        "cpu": cpu,
        "avx512": avx512,
        "threads": THREADS,
        "python": platform.python_version(),
        "versions": versions,
    }


def main(name: str, cases: Callable[[], Iterator[tuple[str, Callable[[str], dict[str, Any]]]]]) -> None:
    """Run the cases, print each, and store a whole run under results/."""
    parser = argparse.ArgumentParser(description=f"Run the {name} benchmarks.")
    parser.add_argument("match", nargs="*", help="run only the cases whose names contain one of these")
    parser.add_argument("--store", action="store_true", help="replace those cases' stored rows, and keep the others")
    arguments, rows = parser.parse_args(), []
    match = arguments.match
    for case, run in cases():
        if not match or any(text in case for text in match):
            rows.append(run(case))
            medians = {label: quartiles[1] for label, quartiles in rows[-1].get("quartiles", {}).items()}
            print(
                case,
                medians or "",
                {k: v for k, v in rows[-1].items() if k not in ("case", "quartiles")},
                flush=True,
            )
    path, about = Path(__file__).with_name("results") / f"{name}.json", machine()
    if match and arguments.store:
        stored = json.loads(path.read_text(encoding="utf-8"))
        fresh = {row["case"]: row | {"version": hd.__version__} for row in rows}
        rows, about = list(({row["case"]: row for row in stored["rows"]} | fresh).values()), stored["machine"]
    if not match or arguments.store:
        lines = ",\n".join(json.dumps(row, ensure_ascii=False) for row in rows)
        path.write_text(f'{{"machine": {json.dumps(about)},\n"rows": [\n{lines}\n]}}\n', encoding="utf-8")
