"""How near the tail's Gram matrix is to a multiple of I at a finite d: sphericity, and Lemma 1's error."""

import dataclasses
import functools
import math

import numpy as np

from hdlss_jax._checks import MAX_N, integer
from hdlss_jax.limits.arguments import check_plain_model
from hdlss_jax.model.scores import ScoreLaw
from hdlss_jax.model.shapes import Spectrum, Table
from hdlss_jax.model.spiked import SpikedModel

_LISTED_ROWS = 2**18  # a tail of up to this many rows is listed and summed exactly, in milliseconds
_SUMMED_BLOCKS = 128  # after this many, the eigenvalues within a block of a smooth tail differ by about 1% at most


@dataclasses.dataclass(frozen=True)
class Shares:
    """The eigenvalues λ_k…λ_d over their sum: the spikes' (0 before k), and the tail's as weight·spectrum."""

    spikes: np.ndarray
    spectrum: Spectrum
    weight: float

    @classmethod
    def of(cls, model: SpikedModel, d: float, k: int | None) -> "Shares":
        d = check_plain_model(model).check_d(d)
        start = (model.m + 1 if k is None else integer("k", k, 1, d)) - 1
        spikes, spectrum = model.eigenvalues(d) * (np.arange(model.m) >= start), model.spectrum(d).within(start)
        total = float(spikes.sum()) + model.tail_factor * spectrum.total() or math.inf
        return cls(spikes / total, spectrum, model.tail_factor / total)

    @functools.cached_property
    def squares(self) -> float:
        """The sum of the squared shares."""
        return float(self.spikes @ self.spikes) + self.weight**2 * self.spectrum.total(2)

    def diagonal_variance(self, law: ScoreLaw) -> float:
        """Var Σ_i share_i·z_i². Two scores that share a scale have Cov(z², z′²) = κ/3 − 1."""
        if not self.squares:
            return 0.0
        if not law.scale_rows:
            return (law.kurtosis - 1) * self.squares
        size, spectrum, weight = law.scale_rows, self.spectrum, self.weight
        sums = np.bincount(np.arange(len(self.spikes)) // size, self.spikes)
        shared = weight * spectrum.within(0, len(sums) * size).total()  # the tail's part of the last spike's block
        blocks = sums @ sums + 2 * sums[-1] * shared + weight**2 * _block_squares(spectrum, size)
        return float(2 * law.kurtosis / 3 * self.squares + (law.kurtosis / 3 - 1) * blocks)


def _block_squares(spectrum: Spectrum, size: int) -> float:
    """Σ (a block's sum)², over the blocks of `size` rows."""
    if not spectrum.runs:
        return 0.0
    start, stop = spectrum.runs[0].start, spectrum.runs[-1].stop
    if stop - start <= _LISTED_ROWS or isinstance(spectrum.shape, Table):
        rows = np.arange(start, stop)
        return float(np.sum(np.bincount(rows // size - start // size, spectrum.values(rows)) ** 2))
    first, last = start // size, (stop - 1) // size
    summed = {*range(first, min(first + _SUMMED_BLOCKS, last)), last}
    ends = math.fsum(spectrum.within(block * size, (block + 1) * size).total() ** 2 for block in summed)
    # Further on, the eigenvalues within a block are nearly equal.
    return ends + size * spectrum.within((first + _SUMMED_BLOCKS) * size, last * size).total(2)


def sphericity(model: SpikedModel, d: float, k: int | None = None) -> float:
    """How nearly equal the eigenvalues are from the k-th on. The paper's ε_k-condition is that d·ε_k → ∞.

    Args:
        model, d: the population and its dimension.
        k: the first eigenvalue that counts, from 1 as in the paper; by default m + 1.

    Returns:
        ε_k = (Σ_{i≥k} λ_i)² / (d·Σ_{i≥k} λ_i²), or 0 if these λ are all 0.

    >>> round(sphericity(SpikedModel(), 100), 12)
    0.99
    """
    squares = Shares.of(model, d, k).squares
    return 1 / (float(d) * squares) if squares else 0.0


def lemma1_error(model: SpikedModel, n: int, d: float, k: int | None = None) -> float:
    """How far Lemma 1's matrix, Σ_{i≥k} λ_i Z_i Z_i′ / Σ_{i≥k} λ_i, is from its limit I_n.

    Args:
        model, n, d: the population, the number of observations and the dimension.
        k: the first eigenvalue that counts, from 1 as in the paper; by default m + 1.

    Returns:
        The root mean square of the Frobenius distance. For independent scores its square is n(n + κ − 2)/(d·ε_k).
        It does not vanish for multivariate t, and is infinite for scores with no fourth moment.

    >>> round(lemma1_error(SpikedModel(), 10, 11_001), 12)
    0.1
    """
    n, shares = integer("n", n, 1, MAX_N), Shares.of(model, d, k)
    if model.spike_law == model.scores:
        diagonal = shares.diagonal_variance(model.scores)
    else:
        diagonal = dataclasses.replace(shares, spikes=0 * shares.spikes).diagonal_variance(model.scores)
        diagonal += dataclasses.replace(shares, weight=0.0).diagonal_variance(model.spike_law)
    return math.sqrt(n * (diagonal + (n - 1) * shares.squares))
