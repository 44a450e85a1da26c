"""Sampling free of d against NumPy's Bartlett sampler. Run: python benchmarks/exact.py"""

import functools
from collections.abc import Iterator
from typing import Any

import harness
import peers

import hdlss_jax as hd

ONE, THREE = hd.SpikedModel(), hd.SpikedModel((4, 2, 1))
STEPS = hd.SpikedModel(tail=hd.tails.Steps((4, 1), (0.1, 0.9)))
HEAVY = hd.SpikedModel(scores=hd.scores.MultivariateT(6))
WEAK = hd.SpikedModel(alpha=0.3)


def against_bartlett(
    case: str, *, model: hd.SpikedModel, n: int, k: int | None, target: float, d: int = 10**6
) -> dict[str, Any]:
    runners = {
        "hdlss_jax": peers.ours(model, n=n, d=d, components=k),
        "numpy": peers.bartlett(model, n, d, k),
    }
    return harness.compare(case, target, runners, "µs a replicate", 1e6)


def alone(case: str, *, model: hd.SpikedModel, **options: Any) -> dict[str, Any]:
    quartiles = harness.race({"hdlss_jax": peers.ours(model, n=20, **options)})["hdlss_jax"]
    return {
        "case": case,
        "unit": "µs a replicate",
        "quartiles": {"hdlss_jax": [float(f"{t * 1e6:.4g}") for t in quartiles]},
    }


def cases() -> Iterator[tuple[str, Any]]:
    for label, model, k, targets in [
        ("one spike", ONE, 1, {5: 5, 20: 20, 22: 25, 100: 100}),
        ("one weak spike", WEAK, 1, {20: 20}),
        ("three spikes", THREE, 3, {20: 8, 50: 8, 100: 8}),
        ("one spike", ONE, None, {5: 4, 20: 4, 50: 4, 100: 4}),
        ("three spikes", THREE, None, {5: 2, 20: 2, 50: 2, 100: 2}),
        ("stepped tail", STEPS, 1, {5: 2, 20: 2, 100: 2}),
        ("multivariate t", HEAVY, 1, {5: 2, 20: 2, 100: 2}),
    ]:
        for n, target in targets.items():
            yield (
                f"{label} k={k or 'all'} n={n}",
                functools.partial(against_bartlett, model=model, n=n, k=k, target=target),
            )
    for k in (1, None):
        for d in (10**3, 10**15):
            yield (
                f"free of d k={k or 'all'} n=20 d={d:.0e}",
                functools.partial(alone, model=ONE, d=d, components=k),
            )
    yield (
        "binned n=20 d=1e+12",
        functools.partial(alone, model=hd.SpikedModel(tail=hd.tails.PowerLaw(0.5)), d=10**12, method="binned"),
    )


if __name__ == "__main__":
    harness.main("exact", cases)
