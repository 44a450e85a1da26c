"""Bins of tail rows, each replaced by the Wishart matrix that matches its first two moments."""

import math
from typing import NamedTuple

import numpy as np

from hdlss_jax.model.shapes import Run, Shape, Spectrum, Table

_SHORT_BIN = 512  # rows. Shorter bins are summed together, since one call for each would cost more than its sums.
_MOST_SPLITS = 50_000  # Only a long list in no order needs more, and it would leave most rows to be streamed.
_BIN = np.dtype([("start", "i8"), ("stop", "i8"), ("scale", "f8"), ("sum", "f8"), ("squares", "f8"), ("error", "f8")])


class Block(NamedTuple):
    """scale·Wishart_n(df)."""

    scale: float
    df: float


class Bins(NamedTuple):
    """The blocks, the rows that must be streamed, and the error in the skewness of T's diagonal."""

    blocks: tuple[Block, ...]
    streamed: Spectrum
    error: float


def _power_sums(shape: Shape, start: np.ndarray, stop: np.ndarray) -> np.ndarray:
    """The sums of the shape's first, second and third powers over each range of rows: (3, ranges)."""
    sums, short = np.empty((3, len(start))), stop - start < _SHORT_BIN
    for at in np.flatnonzero(~short):
        sums[:, at] = [shape.total(int(start[at]), int(stop[at]), power) for power in (1, 2, 3)]
    lengths = (stop - start)[short]
    offsets = np.cumsum(lengths) - lengths
    values = shape.values(np.repeat(start[short] - offsets, lengths) + np.arange(lengths.sum()))
    sums[:, short] = [np.add.reduceat(terms, offsets) for terms in (values, values * values, values * values * values)]
    return sums


def _measured(shape: Shape, start: np.ndarray, stop: np.ndarray, scale: np.ndarray, squares: float) -> np.ndarray:
    """A `_BIN` record for each range of rows that holds some variance."""
    first, second, third = _power_sums(shape, start, stop) * scale ** np.arange(1, 4)[:, None]
    with np.errstate(invalid="ignore"):  # a diagonal entry has variance 2Σλ² and third cumulant 8Σλ³
        error = np.maximum(third - second / first * second, 0) * 8 / (2 * squares) ** 1.5
    return np.rec.fromarrays([start, stop, scale, first, second, error], _BIN)[second > 0].view(np.ndarray)


def _joined(bins: np.ndarray) -> tuple[Run, ...]:
    """The bins' rows as runs, with neighbours of one scale made into one."""
    bins = bins[np.argsort(bins["start"])]
    opens = np.ones(len(bins), bool)
    opens[1:] = (bins["start"][1:] != bins["stop"][:-1]) | (bins["scale"][1:] != bins["scale"][:-1])
    first, last = bins[opens], bins[np.roll(opens, -1)]
    return tuple(map(Run, first["start"].tolist(), last["stop"].tolist(), first["scale"].tolist()))


def _bin_by_size(spectrum: Spectrum, n: int, tolerance: float, squares: float) -> Bins:
    """Bins of rows that are alike in size, wherever they lie. The order of the rows does not enter the law of T."""
    rows = np.concatenate([np.arange(run.start, run.stop) for run in spectrum.runs])
    scales = np.repeat([run.scale for run in spectrum.runs], [run.stop - run.start for run in spectrum.runs])
    values = scales * spectrum.shape.values(rows)
    order = np.argsort(-values, kind="stable")
    bins = bin_rows(Spectrum(Table(values[order], 0, 0), (Run(0, len(rows), 1.0),)), n, tolerance, squares, math.inf)
    left = np.concatenate([order[:0], *(order[run.start : run.stop] for run in bins.streamed.runs)])
    single_rows = _measured(spectrum.shape, rows[left], rows[left] + 1, scales[left], squares)
    return bins._replace(streamed=Spectrum(spectrum.shape, _joined(single_rows)))


def bin_rows(spectrum: Spectrum, n: int, tolerance: float, squares: float, splits: float = _MOST_SPLITS) -> Bins:
    """Split the bins with the worst third moments until the error is within `tolerance`.

    `squares` is Σλ² over the whole tail. A bin too small for a Wishart matrix is streamed. A listed tail that needs
    more than `splits` splits is binned by size instead.
    """
    if not spectrum.runs:
        return Bins((), spectrum, 0.0)
    start, stop, scale = (np.array([run[i] for run in spectrum.runs], _BIN[i]) for i in range(3))
    bins, streamed = np.empty(0, _BIN), []
    while True:
        fresh = _measured(spectrum.shape, start, stop, scale, squares)
        small = fresh["sum"] / (fresh["squares"] / fresh["sum"]) <= n + 1
        streamed.append(fresh[small])
        bins = np.concatenate([bins, fresh[~small]])
        bins = bins[np.lexsort((-bins["start"], bins["error"]))]
        # The halves of a bin have less error than it has. So a bin must be split if it and the better ones are
        # over the tolerance by themselves, and splitting all of these at once ends as splitting the worst in turn does.
        over = np.cumsum(bins["error"]) > tolerance
        if not over.any():
            break
        splits -= np.count_nonzero(over)
        if splits < 0 and isinstance(spectrum.shape, Table):
            return _bin_by_size(spectrum, n, tolerance, squares)
        bins, worst = bins[~over], bins[over]
        ends = zip(worst["start"].tolist(), worst["stop"].tolist(), strict=True)
        middle = [max(math.isqrt(low * high), low + 1) for low, high in ends]
        start, stop = np.append(worst["start"], middle), np.append(middle, worst["stop"])
        scale = np.tile(worst["scale"], 2)

    bins = bins[np.argsort(bins["start"])]
    scales = bins["squares"] / bins["sum"]
    blocks = tuple(map(Block, scales.tolist(), (bins["sum"] / scales).tolist()))
    return Bins(blocks, Spectrum(spectrum.shape, _joined(np.concatenate(streamed))), math.fsum(bins["error"]))
