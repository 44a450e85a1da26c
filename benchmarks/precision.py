"""The time to a given precision with `control=True`, and how often its intervals cover.

Run: python benchmarks/precision.py
"""

import functools
import time
from collections.abc import Callable, Iterator
from typing import Any

import harness
import numpy as np
import pandas as pd
import peers

import hdlss_jax as hd

S = hd.scores
N, STANDARD_ERROR = 20, 1e-5
LIBRARIES = ("numpy", "mkl_random", "torch")
PEER_SECONDS = 3  # of its run, from which the whole is scaled
SEEDS, REPLICATES = 2000, 100  # a coverage of 95% is then measured to 0.5%
GRID = {"n": 10, "d": 10**4, "alpha": [0.5, 1, 2], "compile": True, "progress": False}
COLUMNS = ["mean", "mean_se", "controlled", "controlled_se"]


def clocks(run: Callable[[], Any]) -> tuple[float, float, Any]:
    """A call's seconds by the clock and of the CPU, and what it gives."""
    start, cpu = time.perf_counter(), time.process_time()
    value = run()
    return time.perf_counter() - start, time.process_time() - cpu, value


def time_to_precision(case: str, *, tail: Any, d: int, target: float) -> dict[str, Any]:
    """Our whole call, with its compiling, against the fastest peer's time for the replicates of a plain mean."""
    model = hd.SpikedModel(tail=tail, scores=S.Laplace())

    def ours() -> tuple[int, int, pd.Series]:
        ds = hd.study(
            model, n=N, d=d, standard_error=STANDARD_ERROR, control=True, components=1, seed=0, progress=False
        )
        return ds.sizes["replicate"], ds.control_replicates, hd.summarize(ds, "angles").iloc[0]

    seconds, cpu, (replicates, extras, row) = clocks(ours)
    runners = {"hdlss_jax": peers.ours(model, n=N, d=d)} | {x: peers.streamed(x, model, N, d) for x in LIBRARIES}
    times = harness.race(runners)
    fastest = min(LIBRARIES, key=lambda library: times[library][1])
    count = harness.THREADS * max(4, round(PEER_SECONDS / times[fastest][1] / harness.THREADS))
    peer_seconds, peer_cpu, (_, products) = clocks(lambda: runners[fastest](count))
    theirs = np.arccos(np.abs(products[:, 0, 0])).mean()
    if row.controlled_se > STANDARD_ERROR or abs(theirs - row.controlled) > 6 * row.sd / count**0.5:
        raise SystemExit(f"{case}: {row.controlled} ± {row.controlled_se} against {fastest}'s {theirs}")
    needed = (row.sd / STANDARD_ERROR) ** 2
    scaled = needed * min(peer_seconds / count, times[fastest][1])
    found = {"seconds": seconds, "peer seconds": scaled, "ratio": scaled / seconds}
    found |= {"cpu seconds": cpu, "cpu ratio": needed * peer_cpu / count / cpu, "peer replicates": needed}
    sizes = {"mean angle": round(float(row.controlled), 6), "replicates": replicates, "extras each": int(extras)}
    rounded = {name: float(f"{value:.3g}") for name, value in found.items()}
    return {"case": case, "peer": fastest} | sizes | rounded | {"target": target}


def coverage(case: str, *, model: hd.SpikedModel) -> dict[str, Any]:
    """Of the 95% intervals for the leading eigenvalue and angle at each α, and their error over the plain mean's.

    The truth is the controlled mean of one long run, which must agree with the plain mean of all the short ones.
    """

    def estimates(seed: int, replicates: int) -> np.ndarray:
        ds = hd.study(model, replicates=replicates, control=True, components=model.m, seed=seed, **GRID)
        return hd.summarize(ds.isel(component=0, pair=0), ["eigenvalues", "angles"], ())[COLUMNS].to_numpy().T

    _, _, truth, _ = estimates(SEEDS, 500 * REPLICATES)
    plain, _, controlled, se = np.stack([estimates(seed, REPLICATES) for seed in range(SEEDS)], 1)
    if np.any(np.abs(plain.mean(0) - truth) > 5 * np.hypot(plain.std(0) / SEEDS**0.5, se.mean(0))):
        raise SystemExit(f"{case}: the plain means {plain.mean(0)} disagree with the controlled ones, {truth}")
    covered = np.mean(np.abs(controlled - truth) <= 1.96 * se, 0)
    errors = np.sqrt(np.mean((controlled - truth) ** 2, 0) / np.mean((plain - truth) ** 2, 0))
    row: dict[str, Any] = {"case": case, "alpha": GRID["alpha"]}
    for name, part in (("eigenvalue", slice(3)), ("angle", slice(3, 6))):
        row[f"{name} coverage"] = covered[part].round(3).tolist()
        row[f"{name} error over plain"] = [float(f"{ratio:.2g}") for ratio in errors[part]]
    return row


def cases() -> Iterator[tuple[str, Any]]:
    for d, target in ((10**4, 100), (10**6, 1000)):
        for name, tail in (("flat", hd.tails.Flat()), ("power-law", hd.tails.PowerLaw(0.5))):
            yield f"angle, {name} tail, d={d:.0e}", functools.partial(time_to_precision, tail=tail, d=d, target=target)
    models = {
        "one spike": hd.SpikedModel(),
        "tied spikes": hd.SpikedModel((1, 1)),
        "multivariate t(8)": hd.SpikedModel(scores=S.MultivariateT(8)),
        "Laplace spike": hd.SpikedModel(spike_scores=S.Laplace()),
    }
    for name, model in models.items():
        yield f"coverage, {name}", functools.partial(coverage, model=model)


if __name__ == "__main__":
    harness.main("precision", cases)
