"""`hd.dual_pca` against scikit-learn, and the calibration and speed of `hd.fit`.

Run `python benchmarks/data.py [TEXT...]` for the cases whose names hold any TEXT. Each replaces its own row in
results/data.json. `--populations FILE...` runs real matrices in place of the synthetic cases: each file is taken as a
population, and samples drawn from its rows are compared with the PCA of the whole.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
from harness import machine
from threadpoolctl import threadpool_limits

import hdlss_jax as hd
from hdlss_jax.data.pca import gram_matrix
from hdlss_jax.inference import Fit, halves
from hdlss_jax.inference.counting import count_spikes

Row = dict[str, object]
Case = tuple[str, Callable[[], Row]]
Sampler = Callable[[np.random.Generator], np.ndarray]

D = 1000
RANKS = np.arange(1.0, D + 1)
AR1 = 0.19 / (1.81 - 1.8 * np.cos(np.pi * RANKS / (D + 1)))  # close to the eigenvalues of 0.9^|i−j|
TAILS = {
    "flat": np.ones(D),
    "i^-0.5": RANKS**-0.5,
    "i^-1": 1 / RANKS,
    "steps": np.where(RANKS <= D / 10, 10.0, 1),
    "AR(1)": AR1,
}
# Populations for which the spiked model is wrong, as their eigenvalues.
SPECTRA = {
    "smooth i^-2": RANKS**-2,
    "smooth exp(-i/3)": np.exp(-RANKS / 3) + 1e-6,
    "AR(1) 0.9": AR1,
    "AR(1) 0.99": 0.0199 / (1.9801 - 1.98 * np.cos(np.pi * RANKS / (D + 1))),
    "AR(1) 0.9 and a spike": np.append(0.3 * D, AR1[:-1]),
}
SAMPLE_SIZES = (12, 24, 48)
DRAWS = 500  # of the population in each fit, a quarter of the default


def sample(rng: np.random.Generator, n: int, variances: np.ndarray, df: float | None = None) -> np.ndarray:
    """Data whose true directions are the axes, drawn without the package."""
    scales = np.sqrt((df - 2) / rng.chisquare(df, (n, 1))) if df else 1
    return rng.standard_normal((n, len(variances))) * scales * np.sqrt(variances)


def quick_fit(x: np.ndarray, spikes: int | None, seed: int) -> Fit:
    """A fit without the check on halves, which no interval uses."""
    skipped = dict.fromkeys(("observed_agreement", "predicted_agreement"), lambda *_: np.nan)
    with mock.patch.multiple(halves, **skipped):
        return hd.fit(x, spikes, transform="none", replicates=DRAWS, seed=seed)


def inside(value: np.ndarray | float, intervals: np.ndarray) -> np.ndarray:
    return (intervals[..., 0] <= value) & (value <= intervals[..., 1])


def pca_speed(n: int, d: int, k: int, rounds: int) -> Row:
    """k eigenvalues, scores and loadings. A solver counts only if its eigenvalues agree to 1e-6."""
    from sklearn.decomposition import PCA

    x = sample(np.random.default_rng(0), n, np.append([4.0 * d, d], np.ones(d - 2)), None)

    def theirs(**options: str | int) -> np.ndarray:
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


def pca_memory() -> Row:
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


def fit_speed(n: int, d: int, spikes: int) -> Row:
    """The CPU time of a whole fit with the default settings."""
    x = sample(np.random.default_rng(0), n, np.append(np.geomspace(4 * d, d / 4, spikes), np.ones(d - spikes)))
    start = time.process_time()
    fit = hd.fit(x)
    return {"spikes": fit.spikes, "seconds": round(time.process_time() - start, 2), "target": 3}


def false_spikes(n: int, tail: str, df: float | None, count: int = 500) -> Row:
    """How often pure noise is reported as such."""
    rng = np.random.default_rng(1)
    samples = (sample(rng, n, TAILS[tail], df) for _ in range(count))
    counts = [count_spikes(rng, gram_matrix(x), D) for x in samples]
    return {"data sets": count, "no spike %": round(100 * counts.count(0) / count, 1), "target": 93}


def coverage(n: int, sigma2: tuple[float, ...], df: float | None, count: int = 500) -> Row:
    """How often each nominal 95% interval holds the truth under the model, given the number of spikes."""
    rng, m = np.random.default_rng(2), len(sigma2)
    variances, rows = np.append(np.multiply(sigma2, D), np.ones(D - m)), []
    for seed in range(count):
        x = sample(rng, n, variances, df)
        fit, centred = quick_fit(x, m, seed), x - x.mean(0)
        directions = fit.scores.T @ centred
        products = directions[:, :m] / np.linalg.norm(directions, axis=1, keepdims=True)
        angles = np.arccos(abs(products.diagonal()))
        hits = {
            "sigma2": inside(np.array(sigma2), fit.sigma2_intervals),
            "tau2": inside(1, fit.tau2_interval[None]),
            "angles": inside(angles, fit.angle_intervals),
            "subspace angles": inside(np.arccos(np.linalg.norm(products, axis=1)), fit.subspace_angle_intervals),
            "scores": inside(centred[:, :m] * np.sign(products.diagonal()) / variances[:m] ** 0.5, fit.score_intervals),
        }
        row = {f"{name} %": 100 * np.atleast_2d(hit).mean(0) for name, hit in hits.items()}
        rows.append(row | {"true degrees": np.degrees(angles), "expected degrees": np.degrees(fit.angles)})
    means = {name: np.mean([row[name] for row in rows], 0).round(1).tolist() for name in rows[0]}
    return {"data sets": count, **means, "target": 92}


def first_component(draw: Sampler, direction: np.ndarray, eigenvalue: float, count: int) -> Row:
    """How often PC1's intervals hold the truth. Where no spike is found, one is asked for."""
    rng, rows = np.random.default_rng(3), []
    for seed in range(count):
        x = draw(rng)
        chosen = quick_fit(x, None, seed)
        fit = chosen if chosen.spikes else quick_fit(x, 1, seed)
        angle = np.arccos(min(1, abs(np.linalg.svd(x - x.mean(0), full_matrices=False)[2][0] @ direction)))
        hits = [chosen.spikes > 0, inside(angle, fit.angle_intervals[0])]
        hits.append(inside(eigenvalue, fit.sigma2_intervals[0] * fit.d))
        rows.append([*100 * np.array(hits), *np.degrees([angle, fit.angles[0], *fit.angle_intervals[0]])])
    names = ("a spike %", "angle %", "eigenvalue %", "true degrees", "expected degrees", "lower end", "upper end")
    return {"data sets": count, **dict(zip(names, np.mean(rows, 0).round(1).tolist(), strict=True)), "target": 88}


def synthetic_cases() -> Iterator[Case]:
    for n, d, rounds in ((50, 20_000, 5), (100, 10**6, 1)):
        for k in (n - 1, 2):
            yield f"pca speed {n}x{d} k={k}", partial(pca_speed, n, d, k, rounds)
    yield "pca memory", pca_memory
    for n, spikes in ((20, 2), (100, 2), (100, 20)):
        yield f"fit speed {n}x20000 spikes={spikes}", partial(fit_speed, n, 20_000, spikes)
    for n, tail, df in [(10, "flat", None), (10, "flat", 5), (20, "flat", 5)] + [(20, tail, None) for tail in TAILS]:
        yield f"noise n={n} {tail} df={df}", partial(false_spikes, n, tail, df)
    for sigma2 in ((1,), (1.25, 1), (9, 1), (1.5, 1.25, 1), (25, 5, 1)):
        for df in (None, 5):
            yield f"coverage n=20 sigma2={sigma2} df={df}", partial(coverage, 20, sigma2, df)
    for name, variances in SPECTRA.items():
        for n in SAMPLE_SIZES:
            draw = partial(sample, n=n, variances=variances)
            yield f"spectrum {name} n={n}", partial(first_component, draw, np.eye(1, D)[0], variances[0], 150)


def population_cases(path: Path) -> Iterator[Case]:
    """Samples without replacement from a matrix with samples in rows, raw and, if it is positive, logged."""
    raw = np.array(np.load(path) if path.suffix == ".npy" else hd.read_matrix(path), float)
    for form, x in {"raw": raw, **({"logged": np.log(raw)} if raw.min() > 0 else {})}.items():
        _, singular, directions = np.linalg.svd(x - x.mean(0), full_matrices=False)
        for n in (n for n in SAMPLE_SIZES if n < len(x)):
            draw = partial(lambda rng, x, n: rng.choice(x, n, replace=False), x=x, n=n)
            run = partial(first_component, draw, directions[0], singular[0] ** 2 / (len(x) - 1), 100)
            yield f"population {path.stem} {form} n={n} of {len(x)}", run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", nargs="*")
    parser.add_argument("--populations", nargs="+", type=Path, default=[])
    arguments = parser.parse_args()
    cases = [case for path in arguments.populations for case in population_cases(path)] or synthetic_cases()
    path = Path(__file__).with_name("results") / "data.json"
    for case, run in cases:
        if not arguments.text or any(text in case for text in arguments.text):
            with threadpool_limits(None if case.startswith("pca") else 1):
                measured = {"case": case} | run()
            print(measured, flush=True)
            stored = json.loads(path.read_text(encoding="utf-8"))["rows"] if path.exists() else []
            lines = ",\n".join(map(json.dumps, {row["case"]: row for row in [*stored, measured]}.values()))
            path.write_text(f'{{"machine": {json.dumps(machine())},\n"rows": [\n{lines}\n]}}\n', encoding="utf-8")


if __name__ == "__main__":
    main()
