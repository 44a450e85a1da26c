"""Shapes that nothing was tuned to, cold and warm, beside plain NumPy. Run: python benchmarks/surface.py

The first call has the default options, so it compiles only if that should repay. The warm ones are compiled.
"""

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
    # The same job for both: as many replicates as take NumPy over a second.
    count = harness.THREADS
    while (found := clock(numpy, count, model.m))[0] < 1:
        count = -(-int(count * min(20, 1.3 / found[0])) // harness.THREADS) * harness.THREADS
    theirs, numpy_seconds = found[1], min(found[0], clock(numpy, count, model.m)[0])
    first, mine = clock(ours if mapped else peers.ours(model, None, n=n, d=d, **options), count, 1)
    warm = min(clock(ours, count, 1)[0] for _ in range(3))  # the first of these may compile
    if count >= 8 and max(model.exponents) <= 1:  # under a steeper spike, plain eigh has no digits left for the noise
        harness.check(case, theirs, mine)
    figures = {"numpy s": numpy_seconds, "first call s": first, "warm s": warm, "ratio": numpy_seconds / warm}
    return {"case": case, "replicates": count} | {name: float(f"{x:.3g}") for name, x in figures.items()}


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
        *(("exact", M(), n, 10**9, {}) for n in (1, 2, 9, 26, 71, 190, 450, 1500)),
        ("exact", M(), 11, 10**18, {}),
        *(("exact k=1", M(), n, 10**7, {"components": 1}) for n in (3, 22, 1500)),
        *((f"exact m={m}", spikes(m), n, 10**7, {}) for m, n in [(2, 5), (4, 52), (6, 6), (9, 28), (3, 450)]),
        *((f"exact m={m}", spikes(m), n, 10**7, {}) for m, n in [(16, 41), (20, 190), (4, 1500)]),
        *((f"exact m={m} k={m}", spikes(m), n, 10**7, {"components": m}) for m, n in [(5, 18), (10, 36), (20, 41)]),
        ("exact alpha=2.5,1.5,1", M(1, (2.5, 1.5, 1)), 26, 10**7, {}),
        ("exact steps", M(tail=T.Steps((9, 3, 1), (0.1, 0.2, 0.7))), 14, 10**7, {}),
        *(("exact MultivariateT", M(scores=S.MultivariateT(5)), n, 10**7, {}) for n in (6, 52)),
        ("binned", M(tail=power), 26, 400_000, {"method": "binned"}),
        *(("exact", M(), n, d, {}) for n, d in [(26, 14), (190, 80)]),
        *(
            ("stream", M(tail=power), n, d, {})
            for n, d in [(26, 14), (26, 26), (52, 120), (190, 450), (190, 7000), (1500, 4000)]
        ),
        *(
            ("stream", M(tail=power), n, d, {})
            for n, d in [(1, 700), (2, 400_000), (9, 2000), (14, 40_000), (9, 3 * 10**6)]
        ),
        *(("stream", M(tail=power), n, 90_000, {}) for n in (3, 26, 71, 190)),
        ("stream Toeplitz", M(tail=T.Toeplitz(0.9)), 11, 200_000, {}),
        ("stream Explicit", M(tail=T.Explicit(np.random.default_rng(0).exponential(size=199_999))), 11, 200_000, {}),
        ("stream steep", M(tail=T.PowerLaw(2, False)), 17, 90_000, {}),
        *((f"stream {type(law).__name__}", M(tail=power, scores=law), 13, 90_000, {}) for law in laws),
        ("vmap exact", M(), 9, 10**7, {"mapped": True}),
        ("vmap exact m=4", spikes(4), 26, 10**7, {"mapped": True}),
        ("vmap stream", M(), 26, 450, {"mapped": True} | stream),
        ("vmap stream", M(tail=power), 9, 200_000, {"mapped": True} | stream),
    ]
    for label, model, n, d, options in table:
        yield f"{label} n={n} d={d:.3g}", functools.partial(measure, model=model, n=n, d=d, **options)


if __name__ == "__main__":
    harness.main("surface", cases)
