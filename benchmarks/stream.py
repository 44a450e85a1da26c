"""Streaming against its peers. Run: python benchmarks/stream.py"""

import functools
from collections.abc import Iterator
from typing import Any

import harness
import peers

import hdlss_jax as hd

S = hd.scores
LIBRARIES = ("numpy", "mkl_random", "torch")
POWER_LAW = hd.tails.PowerLaw(0.5)


def against_peers(case: str, *, law: Any, tail: Any, n: int, d: int, target: float) -> dict[str, Any]:
    model = hd.SpikedModel(tail=tail, scores=law)
    runners = {"hdlss_jax": peers.ours(model, n=n, d=d, method="stream")}
    runners |= {library: peers.streamed(library, model, n, d) for library in LIBRARIES}
    if law == S.Gaussian() and d >= 10**5:
        runners["plain jax"] = peers.plain_jax(model, n, d)
    return harness.compare(case, target, runners, "ns an entry", 1e9 / (n * d))


def signs_against_gaussian(case: str) -> dict[str, Any]:
    laws = {"Rademacher": S.Rademacher(), "Gaussian": S.Gaussian()}
    runners = {
        name: peers.ours(
            hd.SpikedModel(scores=law, spike_scores=S.Gaussian()),
            n=20,
            d=10**6,
            method="stream",
            components=1,
        )
        for name, law in laws.items()
    }
    return harness.compare(case, 5, runners, "ns an entry", 1e9 / 2e7)


def command(case: str, *, flags: str) -> dict[str, Any]:
    return {"case": case} | harness.cold_command(["simulate", *flags.split()])


def cases() -> Iterator[tuple[str, Any]]:
    for n, d in [
        (3, 10**5),
        (3, 3 * 10**6),
        (5, 10**6),
        (10, 10**5),
        (20, 10**5),
        (20, 10**6),
        (33, 10**5),
        (50, 10**5),
        (100, 10**5),
        (200, 10**5),
    ]:
        yield (
            f"Gaussian n={n} d={d:.0e}",
            functools.partial(against_peers, law=S.Gaussian(), tail=POWER_LAW, n=n, d=d, target=2 if n <= 50 else 1.5),
        )
    for law in (
        S.Rademacher(),
        S.Uniform(),
        S.Laplace(),
        S.StudentT(6),
        S.ChiSquare(3),
        S.BlockT(6, 10),
        S.MultivariateT(6),
    ):
        yield (
            f"{law} n=20 d=2e+05",
            functools.partial(against_peers, law=law, tail=POWER_LAW, n=20, d=200_000, target=2),
        )
    yield "flat tail, ±1 against our Gaussian", signs_against_gaussian
    for n, d in [(5, 100), (20, 100), (50, 100), (5, 1000), (20, 1000), (50, 1000)]:
        yield (
            f"small n={n} d={d}",
            functools.partial(against_peers, law=S.Gaussian(), tail=POWER_LAW, n=n, d=d, target=1),
        )
    for flags in (
        "--d 1e5 --replicates 100 --tail power:0.5",
        "--d 1e9 --replicates 1 --tail power:0.5",
        "--d 1e6",
        "--d 1e6 --sigma2 4,1",
    ):
        yield f"command --n 20 {flags}", functools.partial(command, flags=f"--n 20 {flags}")


if __name__ == "__main__":
    harness.main("stream", cases)
