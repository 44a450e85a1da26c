"""The limit laws at 1,000 points, and the four figures from a cold start.

python benchmarks/theory.py [TEXT ...]
"""

import functools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any

from harness import main

import hdlss_jax as hd
from hdlss_jax import limits

MODELS = {
    "one spike": hd.SpikedModel(),
    "two spikes": hd.SpikedModel((2, 1)),
    "five spikes": hd.SpikedModel((5, 4, 3, 2, 1)),
    "two skewed spikes": hd.SpikedModel((2, 1), scores=hd.scores.ChiSquare(3)),
    "two multivariate-t spikes": hd.SpikedModel((2, 1), scores=hd.scores.MultivariateT(5)),
}
LAWS = "angle eigenvalue inner_product subspace_angle gap_distance sine_distance canonical_angles wishart_eigenvalues"


def slowest_law(model: hd.SpikedModel, n: int, case: str) -> dict[str, Any]:
    """Seconds to make a law, and for the first call of its pdf or cdf, each at its slowest over the laws."""
    making, calls = [], []
    for name in LAWS.split():
        start = time.perf_counter()
        law = getattr(limits, name)(model, n)
        making.append(time.perf_counter() - start)
        points = getattr(limits, name)(model, n).rvs(1000, 0) if not law.empirical else law.rvs(1000, 0)
        for method in (law.pdf, law.cdf) if isinstance(law, limits.Law) else (law.pdf,):
            start = time.perf_counter()
            method(points[:, 0] if points.shape[1:] == (1,) else points)
            calls.append(time.perf_counter() - start)
    return {"case": case, "unit": "s", "make": round(max(making), 3), "call": round(max(calls), 3), "target": 1}


def figures(case: str) -> dict[str, Any]:
    """Seconds for `hdlss figures` in a new process, with nothing compiled."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "hdlss_jax", "figures", "--out", folder]
        start = time.perf_counter()
        subprocess.run(command, env=os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "0"}, check=True, capture_output=True)
        return {"case": case, "unit": "s", "time": round(time.perf_counter() - start, 1), "target": 30}


def cases() -> Iterator[tuple[str, Callable[[str], dict[str, Any]]]]:
    for name, model in MODELS.items():
        for n in (10, 2000):
            yield f"{name}, n={n}", functools.partial(slowest_law, model, n)
    yield "four figures", figures


if __name__ == "__main__":
    main("theory", cases)
