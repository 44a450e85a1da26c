"""Whole scripts, from starting Python to the answer, beside tuned NumPy. Run: python benchmarks/whole_script.py

Each finds all 20 components under one spike at α = 1. NumPy draws in float32 with its fastest generator, on every core,
and uses Bartlett's factor where the tail is flat.
"""

import functools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from typing import Any

import harness

OURS = """
import hdlss_jax as hd
model = hd.SpikedModel(tail=hd.tails.PowerLaw({beta}) if {beta} else hd.tails.Flat())
print(hd.simulate(model, n=20, d={d}, replicates={replicates}, seed=0).angles.mean())
"""
NUMPY = """
from concurrent.futures import ThreadPoolExecutor
import numpy as np
n, d, beta, size = 20, {d}, {beta}, 100
if beta:
    values = np.arange(2, d + 1.0) ** -beta
    roots = np.sqrt(values / values.mean()).astype(np.float32)

def angles(seed):
    rng, tail, i = np.random.Generator(np.random.SFC64(seed)), np.zeros((size, n, n)), np.arange(n)
    if beta:
        for gram in tail:
            for at in range(0, d - 1, 2048):
                x = rng.standard_normal((n, len(roots[at : at + 2048])), np.float32) * roots[at : at + 2048]
                gram += x @ x.T
    else:
        tail[:, *np.tril_indices(n, -1)] = rng.standard_normal((size, n * (n - 1) // 2))
        tail[:, i, i] = np.sqrt(rng.chisquare(d - 1 - i, (size, n)))
        tail = tail @ tail.mT
    w = rng.standard_normal((size, n, 1)) * d**0.5
    values, vectors = np.linalg.eigh(tail + w @ w.mT)
    return np.arccos(abs(vectors.mT @ w)[:, -1, 0] / np.sqrt(values[:, -1]))

with ThreadPoolExecutor({threads}) as pool:
    print(np.mean(list(pool.map(angles, range({replicates} // size)))))
"""


def timed(script: str, **environment: str) -> tuple[float, float]:
    start = time.perf_counter()
    answer = subprocess.check_output([sys.executable, "-c", script], env=os.environ | environment)
    return float(answer), round(time.perf_counter() - start, 2)


def beside_numpy(beta: float, d: int, replicates: int, case: str) -> dict[str, Any]:
    sizes = {"beta": beta, "d": d, "replicates": replicates, "threads": harness.THREADS}
    with tempfile.TemporaryDirectory() as cache:
        (ours, first), (_, again) = (timed(OURS.format(**sizes), XDG_CACHE_HOME=cache) for _ in range(2))
    theirs, numpy = timed(NUMPY.format(**sizes), OPENBLAS_NUM_THREADS="1")
    if abs(ours - theirs) > 0.3 / replicates**0.5:  # five standard errors
        raise SystemExit(f"{case}: NumPy's mean angle is {theirs}, and ours is {ours}")
    return {"case": case, "first s": first, "again s": again, "numpy s": numpy}


def cases() -> Iterator[tuple[str, Any]]:
    for beta, d, replicates in [(0, 10**6, 1000), (0, 10**6, 10**6), (0.5, 10**4, 1000), (0.5, 10**6, 400)]:
        yield f"beta={beta}, d={d:g}, {replicates:g} replicates", functools.partial(beside_numpy, beta, d, replicates)


if __name__ == "__main__":
    harness.main("whole_script", cases)
