"""A card's paths against the CPU's, on many designs, with the CPU posing as the card.

Run: python benchmarks/gpu_values.py. It needs jax 0.11.2 or later and pytest, and no GPU. It fails if any field
differs, and it records how many replicates the card left to the host.
"""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pytest

import hdlss_jax as hd
from hdlss_jax.engine.fields import FIELD_AXES

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from cards import pose_as_a_card

M, S, T = hd.SpikedModel, hd.scores, hd.tails
TOLERANCE = 1e-4  # of an entry's spread
THREE, STEPS = (3, 2, 1), T.Steps((4, 1), (0.1, 0.9))
FUSED = {
    "one spike, n = 2": (M(), {"n": 2}),
    "one spike, n = 100, t scores": (M(spike_scores=S.StudentT(5)), {"n": 100, "components": 3}),
    "two spikes, three directions, n = 64": (M((2, 1)), {"n": 64, "directions": 3}),
    "three spikes": (M(THREE), {}),
    "three spikes, α = 3": (M(THREE, 3), {"d": 1e8}),
    "three spikes, α = 0": (M(THREE, 0), {"d": 30}),
    "three spikes, one component, centred": (M(THREE), {"components": 1, "center": True}),
}
XLA = {
    "one spike": (M(), {}),
    "one spike, n = 150": (M(), {"n": 150, "replicates": 32}),
    "three spikes, ±1": (M(THREE, scores=S.Rademacher()), {"n": 8, "d": 300}),
    "ten directions": (M((2, 1)), {"directions": 10}),
    "twenty directions": (M(), {"n": 30, "directions": 20}),
    "steps and scores": (M((2, 1), 3, tail=STEPS), {"keep": ["scores", "dual"], "d": 1e4}),
    "binned": (M(tail=T.PowerLaw(0.5)), {"method": "binned", "components": 3, "replicates": 256}),
    "streamed": (M(THREE, tail=T.PowerLaw(0.5)), {"d": 3000}),
    "steep tail": (M(tail=T.PowerLaw(2, normalize=False)), {"d": 500}),
    "d = 10": (M(tail=T.PowerLaw(0.5)), {"d": 10}),
    "no spikes": (M(()), {"d": 100}),
    "test observations": (M((2, 1)), {"test": 5, "d": 1e4}),
    "classes": (hd.Classes(M(), means=[(0, 0.1), (0, -0.1)]), {"n": (6, 6), "d": 1e4}),
    "statistics": (M(), {"components": 1, "statistics": hd.statistics.noise_reduction()}),
    "statistics with an SVD": (M(), {"components": 1, "statistics": hd.statistics.cross_data_matrix()}),
}


def compare(model: Any, kernel: str, options: dict[str, Any]) -> dict[str, Any]:
    options = {"n": 20, "d": 1e6, "replicates": 2048, "seed": 1} | options
    expected = hd.simulate(model, compile=False, **options)
    with pytest.MonkeyPatch.context() as patch:
        pose_as_a_card(patch, exact_kernel=kernel == "fused")
        found = hd.simulate(model, kernel=kernel, **options)
    pairs = [(getattr(found, name), getattr(expected, name)) for name in FIELD_AXES]
    pairs += [(found.statistics[name], values) for name, values in expected.statistics.items()]
    errors = [np.max(abs(a - b) / (b.std(0) + 1e-9 * abs(b) + 1e-300), initial=0) for a, b in pairs if b is not None]
    return {"kernel": found.kernel, "replicates": found.replicates, "left": found.fallbacks, "error": np.max(errors)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path(__file__).with_name("results") / "gpu_values.json")
    out, rows = parser.parse_args().out, []
    for kernel, cases in (("xla", XLA), ("fused", FUSED)):
        for name, (model, options) in cases.items():
            rows.append({"design": name} | compare(model, kernel, options))
            print(rows[-1], flush=True)
    out.write_text("[\n" + ",\n".join(json.dumps(row, ensure_ascii=False) for row in rows) + "\n]\n", encoding="utf-8")
    if not all(row["error"] < TOLERANCE for row in rows):
        raise SystemExit("a card's path differs from the CPU's")


if __name__ == "__main__":
    main()
