"""Bins of tail rows, each replaced by the Wishart matrix that matches its first two moments."""

import heapq
import math
from typing import NamedTuple

from hdlss_jax.model.shapes import Run, Spectrum


class Block(NamedTuple):
    """scale·Wishart_n(df)."""

    scale: float
    df: float


class Bins(NamedTuple):
    """The blocks, the rows that must be streamed, and the error in the skewness of T's diagonal."""

    blocks: tuple[Block, ...]
    streamed: Spectrum
    error: float


def bin_rows(spectrum: Spectrum, n: int, tolerance: float, squares: float) -> Bins:
    """Split the bin with the worst third moment until the error is within `tolerance`.

    `squares` is Σλ² over the whole tail. A bin too small for a Wishart matrix is streamed.
    """
    heap: list[tuple[float, Run, Block]] = []
    streamed: list[Run] = []

    def add(run: Run) -> None:
        first, second, third = (Spectrum(spectrum.shape, (run,)).total(power) for power in (1, 2, 3))
        if second == 0:
            return
        scale = second / first
        if first / scale <= n + 1:
            streamed.append(run)
        else:  # a diagonal entry has variance 2Σλ² and third cumulant 8Σλ³
            error = max(third - scale * second, 0) * 8 / (2 * squares) ** 1.5
            heapq.heappush(heap, (-error, run, Block(scale, first / scale)))

    for run in spectrum.runs:
        add(run)
    while (error := -math.fsum(entry[0] for entry in heap)) > tolerance:
        start, stop, scale = heapq.heappop(heap)[1]
        middle = max(math.isqrt(start * stop), start + 1)
        add(Run(start, middle, scale))
        add(Run(middle, stop, scale))

    merged: list[Run] = []
    for run in sorted(streamed):
        joins = merged and (merged[-1].stop, merged[-1].scale) == (run.start, run.scale)
        merged.append(run._replace(start=merged.pop().start) if joins else run)
    blocks = tuple(block for _, _, block in sorted(heap, key=lambda entry: entry[1]))
    return Bins(blocks, Spectrum(spectrum.shape, tuple(merged)), error + 0.0)
