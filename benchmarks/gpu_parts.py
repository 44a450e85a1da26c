"""The measurements of gpu_run.py. Each part yields rows, which are appended to a file as they come."""

import dataclasses
import functools
import json
import sys
import timeit
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from typing import Any

import gpu_peers
import numpy as np

import hdlss_jax as hd
from hdlss_jax.backend.devices import find_devices
from hdlss_jax.bench import stages
from hdlss_jax.bench.suite import describe, row_of
from hdlss_jax.bench.timing import Timing, Work, kernel_work, time_together
from hdlss_jax.engine import selection
from hdlss_jax.engine.streams import Stream, choose_tiling, sum_rows
from hdlss_jax.engine.trial import MAX_BIAS, MAX_ERROR
from hdlss_jax.gram.gpu.packing import Blocking
from hdlss_jax.gram.stream import Tiling
from hdlss_jax.model.scores import Gaussian
from hdlss_jax.model.shapes import Constant
from hdlss_jax.random.bits import SEGMENT

Rows = Iterator[dict[str, Any]]


@dataclasses.dataclass
class Parts:
    """The parts, on a GPU or in a rehearsal."""

    gpu: bool

    def __post_init__(self) -> None:
        self.device = find_devices("gpu:0" if self.gpu else "cpu")[0]
        self.failed = False

    def _time(self, works: list[Work], seconds: float, rounds: int) -> list[Timing]:
        return time_together(works, self.device, seconds if self.gpu else 0.002, rounds)

    def _attempt(self, function: Callable[..., dict[str, Any]], *arguments: Any) -> dict[str, Any]:
        """A setting that fails is recorded, and the others go on."""
        try:
            return function(*arguments)
        except Exception as error:
            self.failed = True
            return {"failed": f"{type(error).__name__}: {error}"[:500]}

    def _sum(self, blocking: Blocking | None, kernel: Stream, d: int, double: bool = False) -> Work:
        """One launch's replicates through d rows, with the fused kernel if there is a blocking."""
        function = selection.Fused(blocking) if blocking and self.gpu else sum_rows
        keys = np.arange(2 * kernel.tiling.replicates, dtype=np.uint32).reshape(-1, 2)
        return kernel_work(self.device, _rows_from_one, (function, kernel), keys, d, double)

    def machine(self) -> Rows:
        peers = {d.name: d.version for d in metadata.distributions() if d.name.startswith(("torch", "cupy"))}
        yield describe(self.device) | {"peers": peers, "fused obstacle": selection.device_obstacle(self.device)}

    def bias(self) -> Rows:
        """The diagonal at d = 1e9, against float64 products of the same draws."""
        d, tiling = (10**9, Tiling(2, 256, SEGMENT)) if self.gpu else (10**5, Tiling(2, 1, SEGMENT))

        def trace(blocking: Blocking | None, double: bool = False) -> float:
            work = self._sum(blocking, Stream(Gaussian(), 32, tiling, True), d, double)
            return float(np.einsum("rii->", np.asarray(work.run(work.least))))

        exact = trace(None, True)
        for name, blocking in (
            ("fused", Blocking()),
            ("fused, polynomials", Blocking(polynomials=True)),
            ("xla", None),
        ):
            bias = trace(blocking) / exact - 1
            yield {"kernel": name, "n": 32, "d": d, "bias": bias, "target met": abs(bias) <= MAX_BIAS}

    def _exact_race(self, m: int, every: bool, target: float | None) -> dict[str, Any]:
        n, d, batches = 20, 10**6, (2**12, 2**14) if self.gpu else (256,)
        ours = stages.exact_stage(n, d, self.device, "auto", m, every)
        peers = [(name, batch) for name in gpu_peers.BARTLETT for batch in batches if m == 1]
        theirs = [Work(gpu_peers.BARTLETT[name](n, d, batch, self.gpu), batch) for name, batch in peers]
        mine, *others = self._time([ours.work, *theirs], 0.3, 3)
        row = row_of(ours, mine, n, d) | {"left to the host": mine.result.fallbacks / mine.count}
        if target is None:
            return row
        a = np.column_stack([mine.result.eigenvalues[:, 0], mine.result.inner_products[:, 0, 0]])
        for b in (timing.result for timing in others):
            row["correct"] &= bool(np.all(abs(a.mean(0) - b.mean(0)) < 6 * a.std(0) * (1 / len(a) + 1 / len(b)) ** 0.5))
        rates = {f"{name}, batch {batch}": timing.rates(1) for (name, batch), timing in zip(peers, others, strict=True)}
        rate, ratio = mine.rates(1)[1], mine.rates(1)[1] / max(quartiles[1] for quartiles in rates.values())
        return row | {"peers": rates, "ratio": ratio, "target met": row["correct"] and ratio >= 10 and rate >= target}

    def exact(self) -> Rows:
        """n = 20: one component, all of them, and three spikes. One spike races the libraries' Bartlett samplers."""
        for case in ((1, False, 2e8), (1, True, 3e7), (3, True, None)):
            yield self._attempt(self._exact_race, *case)

    def _against_the_cores(self, call: Callable[..., Any]) -> dict[str, Any]:
        def seconds(device: Any) -> list[float]:
            return [timeit.timeit(lambda: call(seed=0, device=device, progress=False), number=1) for _ in range(2)]

        # The default goes first, so that it finds nothing compiled.
        times = {"default": seconds(None), "cpu": seconds("cpu"), "card": seconds(self.device)}
        met = times["cpu"][0] < 1 or times["default"][0] <= 1.1 * times["cpu"][0]  # the slack is for a tie
        return {"seconds, first call and second": times, "target met": met}

    def jobs(self) -> Rows:
        """Whole calls, the first included: by default, on this machine's cores, and sent to the card."""
        scale, power = 1 if self.gpu else 1e-3, hd.SpikedModel(tail=hd.tails.PowerLaw(0.5))
        study = {"n": 20, "d": "1e2:1e6:5" if self.gpu else [100, 1000], "alpha": "0.5:1.5:3", "replicates": 200}
        calls = {
            "the README's study": lambda **options: hd.study(power, **study, **options),
            "streamed": functools.partial(hd.simulate, power, n=20, d=1e7 * scale, replicates=1 + 1000 * scale),
            "three spikes": functools.partial(
                hd.simulate, hd.SpikedModel((3, 2, 1)), n=20, d=1e6, replicates=1e7 * scale
            ),
        }
        for name, call in calls.items():
            yield {"job": name} | self._attempt(self._against_the_cores, call)

    def _screen(self, peer: gpu_peers.Peer, accuracy: dict[str, Any]) -> dict[str, Any]:
        if "failed" in accuracy or not (accuracy["error"] <= MAX_ERROR and abs(accuracy["bias"]) <= MAX_BIAS):
            return accuracy
        (timing,) = self._time([Work(peer.run, 8)], 0.03, 1)
        return accuracy | {"entries/s": timing.rates(np.prod(peer.shape))[1]}

    def _race(self, n: int) -> dict[str, Any]:
        def accuracy(peer: gpu_peers.Peer) -> dict[str, Any]:
            return dict(zip(("error", "bias"), gpu_peers.accuracy(peer), strict=True))

        d, peers = 10**7 if self.gpu else 10**5, list(gpu_peers.stream_peers(n, self.gpu))
        ours = stages.stream_stage(n, d, self.device, "auto")
        with ThreadPoolExecutor(6) as pool:  # to compile side by side; a failure comes up again below
            for peer in peers:
                if peer.library == "plain JAX":
                    pool.submit(peer.run, 2)
        screened = [(peer, self._attempt(self._screen, peer, self._attempt(accuracy, peer))) for peer in peers]
        passed = sorted((pair for pair in screened if "entries/s" in pair[1]), key=lambda pair: pair[1]["entries/s"])
        best = list({peer.library: peer for peer, _ in passed}.values())
        mine, *others = self._time([ours.work, *(Work(peer.run, 8) for peer in best)], 0.4, 3)
        rates = {peer.library: timing.rates(np.prod(peer.shape)) for peer, timing in zip(best, others, strict=True)}
        rate, correct = mine.rates(n * d)[1], bool(ours.error(mine.result) <= 1)
        ratio = rate / max(quartiles[1] for quartiles in rates.values())
        return {
            "d": d,
            "kernel": f"{mine.result.kernel}: {mine.result.kernel_reason}",
            "entries/s": {"hdlss_jax": mine.rates(n * d)} | rates,
            "ratio": ratio,
            "correct": correct,
            "target met": correct and len(rates) == 3 and ratio >= 2.5 and (n not in (32, 64) or rate >= 1e12),
            "settings": {f"{peer.library}, {peer.setting}, {peer.shape}": result for peer, result in screened},
        }

    def stream(self) -> Rows:
        """A whole `simulate` call, against each library's fastest setting that passes the bias rule."""
        for n in (32, 64, 128, 8, 16) if self.gpu else (32,):
            yield {"n": n} | self._attempt(self._race, n)

    def sweep(self) -> Rows:
        """The fused kernel alone, as its blocks, packs and launches change size."""
        d = 2**23 if self.gpu else 1000
        cases = [(n, Blocking(groups), 1) for n in (32, 128) for groups in (4, 1, 16)]
        cases += [(n, Blocking(strips=strips), 1) for n, strips in ((32, 2), (40, 1), (40, 2), (256, 4))]
        cases += [(32, Blocking(), 0.25), (32, Blocking(polynomials=True), 1), (32, Blocking(), 4)]

        def rate(work: Work, entries: int) -> dict[str, Any]:
            return {"entries/s": self._time([work], 0.05, 3)[0].rates(entries)}

        for n, blocking, scale in cases if self.gpu else cases[-1:]:
            tiling = choose_tiling(n, d, 2**20, "gpu" if self.gpu else "cpu")
            tiling = tiling._replace(replicates=max(1, int(tiling.replicates * scale)))
            work = self._sum(blocking, Stream(Gaussian(), n, tiling, True), d)
            setting = {"n": n, "groups": blocking.groups, "strips": blocking.strips} | tiling._asdict()
            yield setting | self._attempt(rate, work, tiling.replicates * n * d)


def _rows_from_one(static: tuple[Callable[..., Any], Stream], keys: Any, d: Any, double: Any) -> Any:
    function, kernel = static
    return function(kernel, Constant(), keys, len(keys), np.int64(1), d, double)


def main(part: str, saved: str, *flags: str) -> None:
    parts, dumps = Parts("--rehearse" not in flags), functools.partial(json.dumps, default=lambda x: x.item())
    with open(saved, "a", encoding="utf-8") as file:
        for row in getattr(parts, part)():
            print(dumps(row), file=file, flush=True)
    if parts.failed:
        raise SystemExit("some settings failed; their rows say why")


if __name__ == "__main__":
    main(*sys.argv[1:])
