"""The time to a first answer, beside the NumPy that a user would write. Run: python benchmarks/first_call.py

Each time is from a new process with an empty cache, after the imports.
"""

import functools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any

import harness
import jax.numpy as jnp
import numpy as np

import hdlss_jax as hd

M, S, T = hd.SpikedModel, hd.scores, hd.tails
Job = Callable[[], float]  # it gives the mean cosine of the first angle, so that the two sides can be compared


def by_eigh(w: np.ndarray, tail: np.ndarray) -> np.ndarray:
    values, vectors = np.linalg.eigh(tail + w @ w.mT)
    return abs((vectors.mT @ w)[:, -1, 0]) / np.sqrt(values[:, -1])


def bartlett(spikes: list[float], n: int, d: float, replicates: int = 1000, df: float | None = None) -> float:
    rng, cosines, i = np.random.default_rng(0), [], np.arange(n)
    for count in np.diff([*range(0, replicates, max(1, 2**20 // n**2)), replicates]):
        factor = np.tril(rng.standard_normal((count, n, n)), -1)
        factor[:, i, i] = np.sqrt(rng.chisquare(d - len(spikes) - i, (count, n)))
        w = rng.standard_normal((count, n, len(spikes))) * np.sqrt(spikes)
        if df:
            scales = np.sqrt((df - 2) / rng.chisquare(df, (count, n, 1)))
            factor, w = factor * scales, w * scales
        cosines.append(by_eigh(w, factor @ factor.mT))
    return np.concatenate(cosines).mean()


def whole_matrix(model: hd.SpikedModel, n: int, d: int, replicates: int, draw: Callable[..., np.ndarray]) -> float:
    rng, roots, cosines = np.random.default_rng(0), np.sqrt(model.eigenvalues(d, d)), []
    for _ in range(replicates):
        x = draw(rng, (n, d)) * roots
        cosines.append(by_eigh(x[None, :, :1], (x[:, 1:] @ x[:, 1:].T)[None]))
    return np.mean(cosines)


def simulated(model: hd.SpikedModel, **options: Any) -> float:
    return hd.simulate(model, seed=0, **options).inner_products[:, 0, 0].mean()


def exact(model: hd.SpikedModel, n: int, d: float = 1e6, replicates: int = 1000, **options: Any) -> tuple[Job, Job]:
    df = getattr(model.scores, "df", None)
    return (
        functools.partial(simulated, model, n=n, d=d, replicates=replicates, **options),
        functools.partial(bartlett, list(model.eigenvalues(d)), n, d, replicates, df),
    )


def streamed(law: Callable[[], Any], draw: Any, n: int, d: int, replicates: int, tail: Any = None) -> tuple[Job, Job]:
    tail = tail or T.PowerLaw(0.5)
    return (
        lambda: simulated(M(tail=tail, scores=law()), n=n, d=d, replicates=replicates),
        lambda: whole_matrix(M(tail=tail), n, d, replicates, draw),
    )


def normal(rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
    return rng.standard_normal(shape)


def study() -> float:
    return hd.study(M(), n=[13, 20, 40, 80], d=[1e4, 1e6], seed=0).inner_products[..., 0, 0].mean().item()


def loop(one: Callable[[float], float]) -> float:
    return np.mean([one(sigma2) for sigma2 in np.linspace(1, 5, 200)])


def share(power: int) -> dict[str, hd.Statistic]:
    return {"share": hd.Statistic(lambda s: (s.eigenvalues[0] / s.trace) ** power)}


def jobs() -> dict[str, tuple[Job, Job]]:
    every = hd.statistics
    shipped = every.pca() | every.noise_reduction() | every.cross_data_matrix() | every.remark_one()
    table = {
        "one spike, n=10": exact(M(), 10),
        "two spikes, n=30": exact(M((4, 1)), 30),
        "seven spikes, n=61": exact(M(tuple(range(7, 0, -1))), 61),
        "exponents (3, 2, 1), n=47": exact(M(1, (3, 2, 1)), 47, 1e4),
        "one replicate, n=701": exact(M(), 701, replicates=1),
        "multivariate t, n=33": exact(M(scores=S.MultivariateT(6)), 33),
        "a statistic, n=21": exact(M(), 21, statistics=share(1)),
        "all shipped statistics, n=21": exact(M((4, 1)), 21, statistics=shipped),
        "power law, n=17, d=300": streamed(S.Gaussian, normal, 17, 300, 1000),
        "Toeplitz, n=9, d=5e4, R=20": streamed(S.Gaussian, normal, 9, 50_000, 20, T.Toeplitz(0.5)),
        "t, n=11, d=1e3": streamed(lambda: S.StudentT(6), lambda g, s: g.standard_t(6, s) / 1.5**0.5, 11, 1000, 1000),
        "custom, n=11, d=200": streamed(
            lambda: S.Custom(lambda u: -jnp.log(u) - 1), lambda g, s: g.standard_exponential(s) - 1, 11, 200, 1000
        ),
        "study of four n by two d": (
            study,
            lambda: np.mean([bartlett([d], n, d) for n in (13, 20, 40, 80) for d in (1e4, 1e6)]),
        ),
        "200 calls over sigma2, n=10": (
            lambda: loop(lambda sigma2: simulated(M(sigma2), n=10, d=1e6)),
            lambda: loop(lambda sigma2: bartlett([sigma2 * 1e6], 10, 1e6)),
        ),
    }
    # Either side of the size at which a job is compiled.
    for count in (20_000, 60_000, 200_000):
        table[f"switch: two spikes, n=23, R={count}"] = exact(M((4, 1)), 23, replicates=count)
    for count in (3000, 10_000, 30_000):
        table[f"switch: multivariate t, n=43, R={count}"] = exact(M(scores=S.MultivariateT(6)), 43, replicates=count)
    for count in (100, 300, 1000, 3000):
        table[f"switch: power law, n=19, d=5e3, R={count}"] = streamed(S.Gaussian, normal, 19, 5000, count)
    for power in (1, 2):
        table[f"long {power}"] = exact(M((4, 1)), 20, replicates=300_000, statistics=share(power))
    return table


def timed_here(case: str, side: int) -> None:
    """Print the seconds of one job, and then of the same again."""
    job, times = jobs()[case][side], []
    _ = hd.simulate, hd.study if "study" in case else None  # the imports
    for _ in range(1 + case.startswith("long")):
        start = time.perf_counter()
        value = job()
        times.append(time.perf_counter() - start)
    print(json.dumps([float(value), *times]))


def in_a_new_process(case: str, side: int, cache: str | None = None) -> list[float]:
    with tempfile.TemporaryDirectory() as empty:
        command = [sys.executable, "-c", f"import first_call; first_call.timed_here({case!r}, {side})"]
        options = {
            "cwd": os.path.dirname(os.path.abspath(__file__)),
            "env": os.environ | {"XDG_CACHE_HOME": cache or empty},
        }
        return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True, **options).stdout)


def beside_numpy(case: str) -> dict[str, Any]:
    ours, theirs = (in_a_new_process(case, side) for side in (0, 1))
    if abs(ours[0] - theirs[0]) > 0.05:
        raise SystemExit(f"{case}: NumPy's mean cosine is {theirs[0]}, and ours is {ours[0]}")
    return {"case": case, "s": round(ours[1], 3), "numpy s": round(theirs[1], 3)}


def run_again(case: str) -> dict[str, Any]:
    """What a long job's first call takes beyond a second call: new, run again, and with its statistic edited."""
    with tempfile.TemporaryDirectory() as cache:
        runs = [in_a_new_process(name, 0, cache) for name in ("long 1", "long 1", "long 2")]
    extra = (round(first - second, 2) for _, first, second in runs)
    return {"case": case} | dict(zip(("new s", "again s", "edited s"), extra, strict=True))


def command(case: str) -> dict[str, Any]:
    return {"case": case, "s": statistics.median(harness.cold_command(case.split()[1:])["seconds"] for _ in range(3))}


def cases() -> Iterator[tuple[str, Any]]:
    yield from ((case, beside_numpy) for case in jobs() if not case.startswith("long"))
    yield "start-up of a long job", run_again
    yield "hdlss simulate --n 10 --d 1e6", command


if __name__ == "__main__":
    harness.main("first_call", cases)
