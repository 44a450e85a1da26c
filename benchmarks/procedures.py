"""Users' own methods, beside the loop that they would write in NumPy. Run: python benchmarks/procedures.py

Both sides use every core, and are warm. The loop draws with NumPy's fastest generator, on a thread for each core.
"""

import functools
import time
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

import harness
import numpy as np

import hdlss_jax as hd

N, TEST, MODEL = 50, 100, hd.SpikedModel((4, 1))


def shrinkage(data: Any) -> float:
    """The root mean square of the test scores on PC1, over that of the training scores."""
    values, vectors = np.linalg.eigh(data.X @ data.X.T)
    return np.sqrt(N * np.mean((data.X_test @ (vectors[:, -1] @ data.X)) ** 2)) / values[-1]


def thresholded(data: Any) -> float:
    """The cosine between u_1 and PC1 cut to its ten largest entries, which no rotation leaves alone."""
    direction = np.linalg.eigh(data.X @ data.X.T)[1][:, -1] @ data.X
    return abs(direction[0]) / np.linalg.norm(np.partition(abs(direction), -10)[-10:])


def loop(method: Callable[[Any], float], d: int, test: int, replicates: int) -> np.ndarray:
    def batch(seed: int, count: int) -> harness.Outputs:
        rng, values = np.random.Generator(np.random.SFC64(seed)), []
        for _ in range(count):
            x = rng.standard_normal((N + test, d))
            x[:, :2] *= np.sqrt(MODEL.eigenvalues(d))
            values.append(method(SimpleNamespace(X=x[:N], X_test=x[N:])))
        return np.array(values), np.empty(0)

    return harness.threaded(batch, replicates)(replicates)[0]


def procedure(method: Callable[[Any], float], d: float, test: int, invariant: bool, replicates: int) -> np.ndarray:
    chosen = {"value": hd.Procedure(method, invariant=invariant)}
    result = hd.simulate(MODEL, n=N, d=d, test=test, components=2, replicates=replicates, seed=0, statistics=chosen)
    return result.statistics["value"]


def built_in(d: float, replicates: int) -> np.ndarray:
    result = hd.simulate(MODEL, n=N, d=d, test=TEST, components=2, replicates=replicates, seed=0)
    return np.sqrt(np.mean(result.test_scores[:, :, 0] ** 2, 1) / result.eigenvalues[:, 0])


def timed(run: Callable[[int], np.ndarray], replicates: int) -> tuple[np.ndarray, float, float]:
    """The values, and milliseconds a replicate in the first call and in the median of three more."""
    times = []
    for _ in range(4):
        start = time.perf_counter()
        values = run(replicates)
        times.append(1e3 * (time.perf_counter() - start) / replicates)
    return values, round(times[0], 4), round(float(np.median(times[1:])), 4)


def beside(ours: Any, replicates: int, theirs: Any, fewer: int, case: str) -> dict[str, Any]:
    values, first, warm = timed(ours, replicates)
    row = {"case": case, "replicates": replicates, "first ms": first, "warm ms": warm}
    if theirs is None:
        return row
    others, _, slow = timed(theirs, fewer)
    if abs(values.mean() - others.mean()) > 6 * values.std() / fewer**0.5:
        raise SystemExit(f"{case}: the loop's mean is {others.mean()}, and ours is {values.mean()}")
    return row | {"loop ms": slow, "first ratio": round(slow / first, 1), "warm ratio": round(slow / warm, 1)}


def binned(law: Any, beta: float, replicates: int) -> np.ndarray:
    model = hd.SpikedModel(tail=hd.tails.PowerLaw(beta), scores=law)
    return hd.simulate(model, n=20, d=1e12, method="binned", replicates=replicates, seed=0, compile=True).angles


def cases() -> Iterator[tuple[str, Any]]:
    bind, laws = functools.partial, hd.scores
    for d in (1e3, 1e15):
        yield f"invariant, d={d:g}", bind(beside, bind(procedure, shrinkage, d, TEST, True), 5000, None, 0)
    yield "invariant that does nothing", bind(beside, bind(procedure, lambda _: 0.0, 1e5, TEST, True), 5000, None, 0)
    theirs = bind(loop, shrinkage, 10**5, TEST)
    yield "invariant, d=1e5", bind(beside, bind(procedure, shrinkage, 1e5, TEST, True), 5000, theirs, 16)
    theirs = bind(loop, thresholded, 10**4, 0)
    yield "whole matrix, d=1e4", bind(beside, bind(procedure, thresholded, 1e4, 0, False), 2000, theirs, 500)
    yield "test scores, d=1e4", bind(beside, bind(built_in, 1e4), 10_000, bind(loop, shrinkage, 10**4, TEST), 100)
    for law in (laws.Rademacher(), laws.Uniform(), laws.Laplace(), laws.StudentT(9), laws.ChiSquare(3)):
        for beta in (0, 0.5):
            yield f"binned {law}, beta={beta}", bind(beside, bind(binned, law, beta), 1000, None, 0)


if __name__ == "__main__":
    harness.main("procedures", cases)
