"""PCA of data against scikit-learn, and the calibration of `hd.fit`.

Run `python benchmarks/data.py [TEXT...]`. Each case that runs replaces its own row in results/data.json.
"""

import json
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from harness import machine
from threadpoolctl import threadpool_limits

import hdlss_jax as hd
from hdlss_jax.data.pca import gram_matrix
from hdlss_jax.inference import halves
from hdlss_jax.inference.counting import count_spikes

D = 1000
RANKS = np.arange(1.0, D + 1)
TAILS = {"flat": np.ones(D), "i^-0.5": RANKS**-0.5, "i^-1": 1 / RANKS, "steps": np.where(RANKS <= D / 10, 10.0, 1)}


def sample(rng: np.random.Generator, n: int, variances: np.ndarray, df: float | None) -> np.ndarray:
    """Data whose true directions are the axes, drawn without the package."""
    scales = np.sqrt((df - 2) / rng.chisquare(df, (n, 1))) if df else 1
    return rng.standard_normal((n, len(variances))) * scales * np.sqrt(variances)


def speed(n: int, d: int, k: int, rounds: int) -> dict[str, Any]:
    """k eigenvalues, scores and loadings. A solver counts only if its eigenvalues agree to 1e-6."""
    from sklearn.decomposition import PCA

    x = sample(np.random.default_rng(0), n, np.append([4.0 * d, d], np.ones(d - 2)), None)

    def theirs(**options: Any) -> np.ndarray:
        pca = PCA(k, random_state=0, **options)
        pca.fit_transform(x)
        return pca.explained_variance_

    runners = {
        "hdlss_jax": lambda: hd.dual_pca(x, components=k, loadings=True).eigenvalues,
        "full": partial(theirs, svd_solver="full"),
        "arpack": partial(theirs, svd_solver="arpack"),
        # The fewest power steps that can agree: none when the sketch spans all the samples.
        "randomized": partial(theirs, svd_solver="randomized", iterated_power=0 if k == n - 1 else 2),
    }
    reference = runners["hdlss_jax"]()
    times: dict[str, list[float]] = {name: [] for name in runners}
    for turn in range(rounds):
        for name in random.Random(turn).sample(list(times), len(times)):
            time.sleep(0.2)  # NumPy and SciPy each have BLAS threads, which spin for a while and slow the other's
            for _ in range(rounds):
                start = time.perf_counter()
                values = runners[name]()
                times[name].append(time.perf_counter() - start)
            if not np.allclose(values, reference, rtol=1e-6, atol=0):
                del times[name]
    medians = {name: float(f"{np.median(values):.3g}") for name, values in times.items()}
    ours, *peers = medians.values()
    return {"seconds": medians, "calls": rounds**2, "ratio": round(min(peers) / ours, 1), "target": 2}


def memory() -> dict[str, Any]:
    """The peak resident memory of a new process that decomposes a mapped 100 × 1e7 float32 file."""
    code = (
        "import re, sys, hdlss_jax as hd; hd.dual_pca(hd.read_matrix(sys.argv[1]));"
        "print(re.search(r'VmHWM:\\s*(\\d+)', open('/proc/self/status').read())[1])"
    )
    with tempfile.TemporaryDirectory() as folder:
        path, rng = Path(folder) / "x.npy", np.random.default_rng(0)
        with path.open("wb") as file:
            np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (100, 10**7)})
            for _ in range(100):
                rng.random(10**7, np.float32).tofile(file)
        start = time.perf_counter()
        peak = int(subprocess.check_output([sys.executable, "-c", code, path]))
        return {"MiB": round(peak / 1024), "seconds": round(time.perf_counter() - start, 1), "target": 1024}


def false_spikes(n: int, tail: str, df: float | None, count: int = 300) -> dict[str, Any]:
    """How often pure noise is reported as such."""
    rng = np.random.default_rng(1)
    with threadpool_limits(1):
        found = [count_spikes(gram_matrix(sample(rng, n, TAILS[tail], df)), D, rng) for _ in range(count)]
    return {"data sets": count, "no spike %": round(100 * found.count(0) / count, 1), "target": 93}


def coverage(n: int, sigma2: tuple[float, ...], df: float | None, count: int = 1000) -> dict[str, Any]:
    """How often each nominal 95% interval holds the truth, given the number of spikes."""
    rng, m = np.random.default_rng(2), len(sigma2)
    variances, rows = np.append(np.multiply(sigma2, D), np.ones(D - m)), []
    skipped = dict.fromkeys(("observed_agreement", "predicted_agreement"), lambda *_: np.nan)  # no interval uses them
    with threadpool_limits(1), mock.patch.multiple(halves, **skipped):
        for seed in range(count):
            x = sample(rng, n, variances, df)
            try:
                fit, centred = hd.fit(x, m, replicates=500, seed=seed), x - x.mean(0)
            except hd.InputError:  # the samples were taken for dependent ones
                continue
            directions = fit.scores.T @ centred
            products = directions[:, :m] / np.linalg.norm(directions, axis=1, keepdims=True)
            angles = np.arccos(abs(products.diagonal()))
            pairs = {
                "sigma2": (np.array(sigma2), fit.sigma2_intervals),
                "tau2": (1, fit.tau2_interval[None]),
                "angles": (angles, fit.angle_intervals),
                "subspace angles": (np.arccos(np.linalg.norm(products, axis=1)), fit.subspace_angle_intervals),
                "scores": (centred[:, :m] * np.sign(products.diagonal()) / variances[:m] ** 0.5, fit.score_intervals),
            }
            hits = {name: (ends[..., 0] <= true) & (true <= ends[..., 1]) for name, (true, ends) in pairs.items()}
            row = {f"{name} %": 100 * np.atleast_2d(hit).mean(0) for name, hit in hits.items()}
            rows.append(row | {"true degrees": np.degrees(angles), "expected degrees": np.degrees(fit.angles)})
    means = {name: np.mean([row[name] for row in rows], 0).round(1).tolist() for name in rows[0]}
    return {"data sets": count, "refused": count - len(rows), **means, "target": [92, 98]}


def cases() -> Iterator[tuple[str, Callable[[], dict[str, Any]]]]:
    for n, d, rounds in ((50, 20_000, 5), (100, 10**6, 1)):
        for k in (n - 1, 2):
            yield f"speed {n}x{d} k={k}", partial(speed, n, d, k, rounds)
    yield "memory", memory
    for n, tail, df in [(10, "flat", None), (10, "flat", 5), (20, "flat", 5)] + [(20, tail, None) for tail in TAILS]:
        yield f"noise n={n} {tail} df={df}", partial(false_spikes, n, tail, df)
    for sigma2 in ((1,), (1.25, 1), (9, 1), (1.5, 1.25, 1), (25, 5, 1)):
        for df in (None, 5):
            yield f"coverage n=20 sigma2={sigma2} df={df}", partial(coverage, 20, sigma2, df)


def main() -> None:
    path = Path(__file__).with_name("results") / "data.json"
    for case, run in cases():
        if len(sys.argv) == 1 or any(text in case for text in sys.argv[1:]):
            found = {"case": case} | run()
            print(found, flush=True)
            stored = json.loads(path.read_text(encoding="utf-8"))["rows"] if path.exists() else []
            rows = {row["case"]: row for row in [*stored, found]}
            lines = ",\n".join(json.dumps(rows[name]) for name, _ in cases() if name in rows)
            path.write_text(f'{{"machine": {json.dumps(machine())},\n"rows": [\n{lines}\n]}}\n', encoding="utf-8")


if __name__ == "__main__":
    main()
