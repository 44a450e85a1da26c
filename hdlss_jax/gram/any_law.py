"""Binning for scores that are not Gaussian: what a bin becomes, how far that is from the truth, and what to stream.

A bin keeps only the correlations of its Wishart matrix. Each diagonal entry is drawn afresh from a shifted gamma law
with the right mean, variance and third cumulant. The result is positive definite, and has the true means and
covariances. What it misses is in the third and fourth cumulants, and falls as the rows become many.
"""

import math
from typing import NamedTuple

import numpy as np
from jax import Array

from hdlss_jax.backend.namespace import xp
from hdlss_jax.gram.binning import Bins, bin_rows
from hdlss_jax.model.cumulants import Cumulants
from hdlss_jax.model.shapes import Spectrum, Table
from hdlss_jax.random import bits
from hdlss_jax.random.bits import U32
from hdlss_jax.random.chi_square import chi_square

_DIAGONAL_SLOTS = 2**17  # the upper half of the χ² counter's slots; Bartlett's factors take the lower
_LEAST_SKEW = 1e-3  # of the gamma law, for one row. It needs some, and this much is far below any tolerance.
_FROM_ZERO = 10  # standard deviations that a diagonal entry's mean must be above 0, so that it is never negative
_GAUSSIAN_SKEW = 8 / 2**1.5  # of z², which is the unit of `bin_rows`' error
_HEAD_PRECISION = 1.05  # the search for the rows to stream stops within this factor


def _gamma_scale(law: Cumulants) -> float:
    """The gamma law's scale for one row, which is negative if z² is skewed to the left."""
    scale = law.third / (2 * law.second)
    return math.copysign(max(abs(scale), _LEAST_SKEW * law.second**0.5), scale)


def with_matched_diagonal(wishart: Array, law: Cumulants, keys: Array, df: Array, term: Array) -> Array:
    """A bin's matrix (R, n, n) for this law, from its Wishart matrix on `df` degrees of freedom."""
    diagonal = df
    if law.second > 0:
        scale = _gamma_scale(law)
        shape = df * law.second / scale**2
        observations, slot = bits.iota(wishart.shape[1]), term.astype(U32) + U32(_DIAGONAL_SLOTS)
        gamma = chi_square(bits.key_words(keys, 1), 2 * shape, observations, slot) / 2
        diagonal = xp.maximum(df + scale * (gamma - shape), 0)
    old = xp.diagonal(wishart, axis1=1, axis2=2)
    ratios = xp.sqrt(diagonal / xp.where(old > 0, old, 1))  # a term that only pads the table is 0
    return wishart * (ratios[:, :, None] * ratios[:, None])


class _Misses(NamedTuple):
    """The largest errors in T's standardised cumulants, as multiples of sums over the rows that are binned.

    Each sum is divided by the matching power of the tail's Σλ².
    """

    uneven: float  # of Σλ³ − (Σλ²)²/Σλ within each bin
    third: float  # of Σλ³
    fourth: float  # of Σλ⁴. It is halved, since a sample resolves a kurtosis half as well as a skewness.
    blocks: float  # of the squared variation of λ, which is an error in the diagonal's variance


def _misses(law: Cumulants) -> _Misses:
    v, (skew, kurtosis) = law.second, (0.0, 0.0)
    third = law.skewness**2  # off the diagonal, and between that and the two diagonal entries
    if v > 0:
        skew, matched = law.third / v**1.5, 2 * _gamma_scale(law) / v**0.5
        third = max(third, third / v, abs(matched - skew))
        if math.isfinite(law.fourth):
            kurtosis = abs(law.fourth / v**2 - 1.5 * matched**2)
        else:  # the third cumulant then comes from rare values, which no gamma law has, so none of it is trusted
            third = max(third, abs(skew))
    off_diagonal = 3 * (law.block + 2) * law.scale_variance**2 if law.block > 1 else (v - 2) ** 2
    blocks = law.scale_variance * law.block**2 / v if law.block > 1 else 0.0
    return _Misses(max(1, v**0.5, abs(skew)), third, max(kurtosis, off_diagonal) / 2, blocks)


def _variation(rest: Spectrum) -> float:
    """A bound on how much λ changes over these rows, from 0 before them to 0 after."""
    if isinstance(rest.shape, Table):
        values = [rest.values(np.arange(run.start, run.stop)) for run in rest.runs]
        return math.fsum(np.abs(np.diff(x, prepend=0, append=0)).sum() for x in values)
    return 2 * float(rest.values(np.array([run.start for run in rest.runs], int)).sum())


def _split(rest: Spectrum, count: int, law: Cumulants) -> tuple[Spectrum, Spectrum]:
    """The head of about `count` rows, and the others. It takes the largest runs first, or else whole blocks."""
    if law.block > 1:
        edge = -(-(rest.runs[0].start + count) // law.block) * law.block
        return rest.within(0, edge), rest.within(edge)
    head, others = [], []
    for run in sorted(rest.runs, key=lambda run: -run.scale):
        edge, count = min(run.start + count, run.stop), max(count - (run.stop - run.start), 0)
        head.append(run._replace(stop=edge))
        others.append(run._replace(start=edge))
    return Spectrum(rest.shape, tuple(sorted(head))).within(0), Spectrum(rest.shape, tuple(sorted(others))).within(0)


def bin_any_law(rest: Spectrum, n: int, law: Cumulants, tolerance: float, squares: float) -> Bins:
    """Stream the fewest rows that bring the error within half the tolerance, and bin the others within what is left.

    Errors are measured against `squares`, a sum of λ² over the tail. If it is 0, every row is streamed.
    """
    if not rest.runs or not squares:
        return Bins((), rest, 0.0)
    misses = _misses(law)

    def error(count: int) -> float:
        binned = _split(rest, count, law)[1]
        cumulant = misses.third * binned.total(3) / squares**1.5 + misses.fourth * binned.total(4) / squares**2
        return cumulant + (misses.blocks and misses.blocks * _variation(binned) ** 2 / squares)

    too_few, enough = 0, 0 if error(0) <= tolerance / 2 else rest.rows
    while enough > max(_HEAD_PRECISION * too_few, too_few + 1):
        middle = max(math.isqrt(max(too_few, 1) * enough), too_few + 1)
        too_few, enough = (too_few, middle) if error(middle) <= tolerance / 2 else (middle, enough)
    (head, binned), missed = _split(rest, enough, law), error(enough)

    least_df = max(_FROM_ZERO**2 * law.second, law.second and _gamma_scale(law) ** 2 / law.second)
    unit = misses.uneven / _GAUSSIAN_SKEW
    bins = bin_rows(binned, max(n, math.ceil(least_df)), (tolerance - missed) / unit, squares)
    runs = sorted(head.runs + bins.streamed.runs)
    for at in range(len(runs) - 1, 0, -1):  # neighbours become one run, which is streamed in one pass
        if (runs[at - 1].stop, runs[at - 1].scale) == (runs[at].start, runs[at].scale):
            runs[at - 1 : at + 1] = [runs[at - 1]._replace(stop=runs[at].stop)]
    return Bins(bins.blocks, Spectrum(rest.shape, tuple(runs)), missed + unit * bins.error)
