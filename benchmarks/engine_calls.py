"""The engine's other calls and fields, first and warm, beside plain NumPy. Run: python benchmarks/engine_calls.py"""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import harness
import jax
import jax.numpy as jnp
import numpy as np
import peers
from jobs import Job, measure, spikes

import hdlss_jax as hd

D = 10**9


def batches(function: Callable[[np.random.Generator, int], np.ndarray], count: int, entries: int) -> np.ndarray:
    """function(rng, size) on every core, in batches that stay in cache."""

    def batch(seed: int, size: int) -> Any:
        return function(np.random.Generator(np.random.SFC64(seed)), size), np.empty(0)

    return harness.threaded(batch, max(1, 2 * peers.ENTRIES // entries))(count)[0]


def parts(rng: np.random.Generator, count: int, n: int, m: int) -> tuple[np.ndarray, np.ndarray]:
    """W and T, divided by √d and d, from Bartlett's factor."""
    factor, (i, j) = np.zeros((count, n, n)), np.tril_indices(n, -1)
    factor[:, i, j] = rng.standard_normal((count, len(i)))
    factor[:, range(n), range(n)] = np.sqrt(rng.chisquare(D - m - np.arange(n), (count, n)))
    return rng.standard_normal((count, n, m)) * np.sqrt(spikes(m).variances), factor @ factor.mT / D


def simulated(n: int, m: int, count: int, **options: Any) -> hd.Result:
    return hd.simulate(spikes(m), n=n, d=D, replicates=count, seed=0, progress=False, **options)


def drawing(n: int, d: int, count: int) -> Job:
    roots = np.sqrt(spikes(1).eigenvalues(d, d))

    def numpy() -> float:
        x = batches(lambda rng, size: rng.standard_normal((size, n, d), np.float32) * roots, count, n * d)
        return x[:50, :, 1:1000].std()

    return Job(lambda: hd.draw(spikes(1), n=n, d=d, seed=0, replicate=range(count))[:50, :, 1:1000].std(), numpy, 0.05)


def limit(n: int, m: int, count: int) -> Job:
    """`result.limit`, against the SVD of the spike scores."""
    result = simulated(n, m, count, components=m)

    def angles(rng: np.random.Generator, size: int) -> np.ndarray:
        w = rng.standard_normal((size, n, m)) * np.sqrt(result.model.variances)
        phi, vectors = np.linalg.eigh(w.mT @ w)
        return np.arccos(abs(np.diagonal(vectors[:, :, ::-1], 0, 1, 2)) / np.sqrt(1 + 1 / phi[:, ::-1]))

    def ours() -> np.ndarray:
        vars(result).pop("limit", None)
        return result.limit.angles.mean(0)

    return Job(ours, lambda: batches(angles, count, n * m).mean(0), 0.03)


def sample_scores(n: int, m: int, count: int) -> Job:
    def scores(rng: np.random.Generator, size: int) -> np.ndarray:
        w, tail = parts(rng, size, n, m)
        values, vectors = np.linalg.eigh(w @ w.mT + tail)
        return vectors * np.sqrt(values * D)[:, None]

    def ours() -> float:
        return abs(simulated(n, m, count, keep=["scores"]).scores[:, :, 0]).mean()

    return Job(ours, lambda: abs(batches(scores, count, n * n)[:, :, -1]).mean(), 0.05)


def statistics(n: int, m: int, count: int) -> Job:
    """The noise-reduction and cross-data-matrix eigenvalues."""
    half, chosen = (n + 1) // 2, hd.statistics.noise_reduction() | hd.statistics.cross_data_matrix()

    def estimates(rng: np.random.Generator, size: int) -> np.ndarray:
        w, tail = parts(rng, size, n, m)
        dual = w @ w.mT + tail
        values = np.linalg.eigh(dual)[0]  # both methods' angles need the vectors
        crossed = np.linalg.svd(dual[:, :half, half:], full_matrices=False)[1][:, 0] / (half * (n - half)) ** 0.5
        return np.stack([(values[:, -1] - values[:, :-1].mean(1)) / n, crossed], 1)

    def ours() -> list[float]:
        found = simulated(n, m, count, components=m, statistics=chosen).statistics
        return [found[name][:, 0].mean() / D for name in ("nr_eigenvalues", "cdm_eigenvalues")]

    return Job(ours, lambda: batches(estimates, count, n * n).mean(0), 0.05)


def geometry(n: int, m: int, count: int) -> Job:
    i, j = np.triu_indices(n, 1)

    def distances(rng: np.random.Generator, size: int) -> np.ndarray:
        w, tail = parts(rng, size, n, m)
        dual = w @ w.mT + tail
        return np.sqrt(dual[:, i, i] + dual[:, j, j] - 2 * dual[:, i, j])

    def ours() -> float:
        return hd.geometry.simulate(spikes(m), n=n, d=D, replicates=count, seed=0, progress=False).distances.mean()

    return Job(ours, lambda: batches(distances, count, n * n).mean(), 0.03)


def gram(n: int, d: int) -> Job:
    """Of rows that a formula gives, under the caller's `jit`."""

    def rows(xp: Any, index: Any) -> Any:
        return ((index * xp.arange(1, n + 1, dtype=np.int32)[:, None]) & 255).astype(np.float32) - 128

    def part(first: int, _: int) -> Any:
        x = rows(np, np.arange(first * width, min(d, (first + 1) * width), dtype=np.int32))
        return (x @ x.T)[None], np.empty(0)

    width, ours = max(peers.ENTRIES // n, 1000), jax.jit(lambda: hd.kernels.gram(functools.partial(rows, jnp), d))
    return Job(lambda: np.asarray(ours()), lambda: harness.threaded(part, 1)(-(-d // width))[0].sum(0, float), 1e-5)


def decompose(n: int, m: int, count: int) -> Job:
    """Under the caller's `jit` and `vmap`, with one call for each core."""
    w, tail = parts(np.random.default_rng(0), count, n, m)
    size, whole = max(1, 2 * peers.ENTRIES // n**2), jax.jit(jax.vmap(hd.kernels.decompose))

    def share(i: int, length: int) -> harness.Outputs:
        with jax.enable_x64(True):
            return np.asarray(whole(w[i * length :][:length], tail[i * length :][:length]).eigenvalues), np.empty(0)

    def ours() -> np.ndarray:
        return harness.threaded(share, count)(count)[0]

    def batch(i: int, _: int) -> harness.Outputs:
        return peers.decompose(w[i * size :][:size], tail[i * size :][:size])

    return Job(ours, lambda: harness.threaded(batch, 1)(-(-count // size))[0])


def cases() -> Iterator[tuple[str, Any]]:
    for make, names, shapes in [
        (drawing, "n d replicates", [(7, 33, 400_000), (33, 3000, 1000), (257, 400_000, 1)]),
        (limit, "n m replicates", [(7, 1, 10**7), (257, 3, 200_000), (33, 20, 30_000)]),
        (sample_scores, "n m replicates", [(7, 1, 300_000), (33, 3, 20_000), (257, 1, 300)]),
        (statistics, "n m replicates", [(7, 1, 200_000), (33, 3, 20_000)]),
        (geometry, "n m replicates", [(7, 1, 10**6), (33, 3, 100_000)]),
        (gram, "n d", [(7, 10**8), (257, 10**6)]),
        (decompose, "n m replicates", [(7, 1, 300_000), (33, 3, 20_000), (257, 20, 300)]),
    ]:
        for shape in shapes:
            sizes = " ".join(f"{name}={size:g}" for name, size in zip(names.split(), shape, strict=True))
            yield f"{make.__name__} {sizes}", functools.partial(measure, functools.partial(make, *shape))


if __name__ == "__main__":
    harness.main("engine_calls", cases)
