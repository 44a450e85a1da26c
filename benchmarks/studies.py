"""What a study costs beside its largest cell. Run: python benchmarks/studies.py"""

import functools
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import harness

import hdlss_jax as hd

OPTIONS = {"replicates": 256, "seed": 0, "compile": True, "progress": False}


def shared_work(model: hd.SpikedModel, n: int, d: str, alpha: list[float], case: str) -> dict[str, Any]:
    def study(**options: Any) -> None:
        hd.study(model, n=n, d=d, alpha=alpha, **OPTIONS, **options)

    def stored() -> None:
        with tempfile.TemporaryDirectory() as folder:
            study(out=Path(folder, "study.nc"))

    runs: dict[str, Callable[[], Any]] = {
        "largest cell": lambda: hd.simulate(model, n=n, d=float(d.split(":")[1]), **OPTIONS).limit,
        "study": study,
        "stored study": stored,
    }
    times: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(8):  # the first round compiles
        for name, run in runs.items():
            start = time.perf_counter()
            run()
            times[name].append(time.perf_counter() - start)
    cell, study, saved = (statistics.median(values[1:]) for values in times.values())
    found = {"cell seconds": cell, "study over cell": study / cell, "stored over study": saved / study}
    return {"case": case} | {name: round(value, 2) for name, value in found.items()}


def command(case: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        flags = "study --n 20 --d 1e2:1e8:13 --alpha 0.5:1.5:5 --replicates 1e4 --components 1 --plot"
        return {"case": case} | harness.cold_command([*flags.split(), f"{folder}/study.png"])


def cases() -> Iterator[tuple[str, Any]]:
    power, uniform = hd.SpikedModel(tail=hd.tails.PowerLaw(0.5)), hd.SpikedModel(scores=hd.scores.Uniform())
    yield (
        "20 d by 5 alpha, streamed",
        functools.partial(shared_work, power, 20, "1e2:1e6:20", [0.5, 0.75, 1, 1.25, 1.5]),
    )
    yield "17 d by 3 alpha, uniform", functools.partial(shared_work, uniform, 12, "1e2:9e5:17", [0.5, 1, 1.5])
    yield "command, 13 d by 5 alpha, exact", command


if __name__ == "__main__":
    harness.main("studies", cases)
