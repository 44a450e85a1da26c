"""Shapes that nothing was tuned to, cold and warm, beside plain NumPy. Run: python benchmarks/surface.py"""

import functools
import time
from collections.abc import Iterator
from typing import Any

import harness
import jax
import numpy as np
import peers
from jobs import spikes

import hdlss_jax as hd

M, S, T = hd.SpikedModel, hd.scores, hd.tails


def direct(model: hd.SpikedModel, n: int, d: int, k: int | None) -> harness.Runner:
    """For d ≤ n, `eigh` of the d×d matrix."""

    def batch(seed: int, count: int) -> harness.Outputs:
        x = np.random.default_rng(seed).standard_normal((count, n, d)) * np.sqrt(model.eigenvalues(d, d))
        values, vectors = np.linalg.eigh(x.mT @ x)
        return values[:, ::-1][:, :k] / n, vectors[:, : model.m, ::-1].mT[:, :k]

    return harness.threaded(batch, max(1, 10**5 // (n * d)))


def under_vmap(model: hd.SpikedModel, **options: Any) -> harness.Runner:
    """The caller's own jitted batches of `hd.replicate`, from one thread for each core as the peer's are."""
    size = 512 if options["d"] < 1e4 or options.get("method") != "stream" else 8

    @jax.jit
    def batch(first: int) -> Any:
        found = jax.vmap(lambda i: hd.replicate(hd.key(0, i), model, **options))(first * size + jax.numpy.arange(size))
        return found.eigenvalues, found.inner_products

    return harness.threaded(lambda seed, count: tuple(np.asarray(x)[:count] for x in batch(seed)), size)


def measure(
    case: str, *, model: hd.SpikedModel, n: int, d: int, mapped: bool = False, **options: Any
) -> dict[str, Any]:
    ours, k = (under_vmap if mapped else peers.ours)(model, n=n, d=d, **options), options.get("components")
    exact = isinstance(model.tail, T.Flat | T.Steps) and isinstance(model.scores, S.Gaussian | S.MultivariateT)
    if d <= n:
        numpy = direct(model, n, d, k)
    elif exact and "method" not in options:
        numpy = peers.bartlett(model, n, d, k)
    else:
        numpy = peers.streamed("numpy", model, n, d)
    row: dict[str, Any] = {"case": case}
    for name in ("first call s", "one replicate s"):
        start = time.perf_counter()
        ours(1)
        row[name] = float(f"{time.perf_counter() - start:.2g}")
    # The same job for both: as many replicates as take NumPy over a second.
    count, times = harness.THREADS, {}
    while (found := clock(numpy, count, model.m))[0] < 1:
        count = -(-int(count * min(20, 1.3 / found[0])) // harness.THREADS) * harness.THREADS
    times["numpy"], theirs = found
    if n > 360:  # a long job has its own kernel there
        row["first job s"] = float(f"{clock(ours, count, 1)[0]:.2g}")
    times["hdlss_jax"], mine = clock(ours, count, 1)
    if count >= 8 and max(model.exponents) <= 1:  # under a steeper spike, plain eigh has no digits left for the noise
        harness.check(case, theirs, mine)
    row |= {"replicates": count} | {f"{name} µs": float(f"{t / count * 1e6:.3g}") for name, t in times.items()}
    return row | {"ratio": round(times["numpy"] / times["hdlss_jax"], 2)}


def clock(run: harness.Runner, count: int, m: int) -> tuple[float, harness.Outputs]:
    """The seconds that a runner takes, with the angles that go with m > 1 spikes."""
    start = time.perf_counter()
    outputs = run(count)
    if m > 1:
        cosines = outputs[1][:, :m]
        harness.threaded(lambda i, size: (np.linalg.svd(cosines[:size], compute_uv=False),) * 2, 4096)(count)
    return time.perf_counter() - start, outputs


def cases() -> Iterator[tuple[str, Any]]:
    power, stream = T.PowerLaw(0.5), {"method": "stream"}
    laws = S.Rademacher(), S.Uniform(), S.Laplace(), S.StudentT(5), S.ChiSquare(1), S.BlockT(5, 2), S.MultivariateT(5)
    laws += (peers.EXPONENTIAL,)
    table: list[tuple[str, hd.SpikedModel, int, int, dict[str, Any]]] = [
        *(("exact", M(), n, 10**9, {}) for n in (1, 7, 32, 33, 256, 257, 361, 2048)),
        ("exact", M(), 7, 10**18, {}),
        ("exact k=1", M(), 2048, 10**9, {"components": 1}),
        *((f"exact m={m}", spikes(m), n, 10**9, {}) for m, n in [(7, 7), (5, 33), (20, 33), (20, 257)]),
        *((f"exact m={m}", spikes(m), n, 10**9, {}) for m, n in [(3, 361), (3, 2048), (5, 2048)]),
        ("exact m=20 k=20", spikes(20), 33, 10**9, {"components": 20}),
        ("exact alpha=3,2,1", M(1, (3, 2, 1)), 33, 10**9, {}),
        ("exact steps", M(tail=T.Steps((9, 3, 1), (0.1, 0.2, 0.7))), 33, 10**9, {}),
        ("exact MultivariateT", M(scores=S.MultivariateT(5)), 33, 10**9, {}),
        ("binned", M(tail=power), 33, 300_000, {"method": "binned"}),
        *(("exact", M(), n, d, {}) for n, d in [(33, 9), (257, 100)]),
        *(
            ("stream", M(tail=power), n, d, {})
            for n, d in [(33, 9), (33, 33), (33, 50), (257, 300), (257, 3000), (2048, 5000)]
        ),
        *(
            ("stream", M(tail=power), n, d, {})
            for n, d in [(1, 300), (1, 300_000), (7, 5000), (7, 50_000), (7, 5 * 10**6)]
        ),
        *(("stream", M(tail=power), n, 70_000, {}) for n in (4, 5, 40, 41, 257)),
        ("stream Toeplitz", M(tail=T.Toeplitz(0.9)), 7, 300_000, {}),
        ("stream Explicit", M(tail=T.Explicit(np.random.default_rng(0).exponential(size=299_999))), 7, 300_000, {}),
        ("stream steep", M(tail=T.PowerLaw(2, False)), 33, 70_000, {}),
        *((f"stream {type(law).__name__}", M(tail=power, scores=law), 7, 70_000, {}) for law in laws),
        ("vmap exact", M(), 7, 10**9, {"mapped": True}),
        ("vmap exact m=3", spikes(3), 33, 10**9, {"mapped": True}),
        ("vmap stream", M(), 33, 300, {"mapped": True} | stream),
        ("vmap stream", M(tail=power), 7, 300_000, {"mapped": True} | stream),
    ]
    for label, model, n, d, options in table:
        yield f"{label} n={n} d={d:.3g}", functools.partial(measure, model=model, n=n, d=d, **options)


if __name__ == "__main__":
    harness.main("surface", cases)
