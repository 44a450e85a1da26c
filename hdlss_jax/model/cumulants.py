"""The few cumulants of a score law that the law of a long sum Σ λ_i Z_i Z_i′ depends on."""

import functools
import math
from fractions import Fraction
from typing import NamedTuple

from hdlss_jax.model.scores import ScoreLaw


class Cumulants(NamedTuple):
    """For each row of a flat tail with λ = 1. One that does not exist is infinite.

    Attributes:
        second, third, fourth: of a diagonal entry, which is a sum of z².
        skewness: of z. Its square is the third cumulant of an entry off the diagonal.
        block: how many rows share a scale.
        scale_variance: the variance of that scale's square.
    """

    second: float
    third: float
    fourth: float
    skewness: float
    block: int
    scale_variance: float


@functools.lru_cache(maxsize=64)
def cumulants(law: ScoreLaw) -> Cumulants:
    """From the law's moments, in exact arithmetic, since those of a long block nearly cancel."""
    block, moments = law.scale_rows or 1, []
    for k in (1, 2, 3, 4):
        # A block's sum of z² is its scale's square times a χ², and one score's is that times a χ² of one degree.
        ratio = Fraction(math.prod(range(block, block + 2 * k, 2)), math.prod(range(1, 2 * k, 2)))
        moment = law.moment(2 * k)
        moments.append(Fraction(moment) * ratio if math.isfinite(moment) else moment)
    a, b, c, e = moments
    second, third = b - a**2, c - 3 * a * b + 2 * a**3
    fourth = e - 4 * a * c - 3 * b**2 + 12 * a**2 * b - 6 * a**4
    own = (math.inf if math.isnan(x) else float(x / block) for x in (second, third, fourth))
    return Cumulants._make([*own, float(law.moment(3)), block, (law.kurtosis / 3 - 1) * (block > 1)])
