"""How a tail grows with d. This is read from its spectrum at five huge d, so a user's own tail is served too."""

import dataclasses
import functools
import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from hdlss_jax._checks import InputError
from hdlss_jax.model.shapes import Table
from hdlss_jax.model.spiked import SpikedModel
from hdlss_jax.model.tails import Tail

_STEP = 16
_DIMENSIONS = tuple(2**43 * _STEP**k for k in range(5))  # 9e12 to 6e17, the largest that a model may have
# Two estimates of an exponent must agree this well. A stray factor of log d, or log log d, parts them by over 1e-4.
_AGREEMENT = 1e-6
EXPONENT_TOLERANCE = 1e-11  # exponents are kept to 12 decimals, so nearer ones than this count as equal


@dataclasses.dataclass(frozen=True)
class Growth:
    """Σλ ≈ level·d^power and √Σλ² ∝ d^fluctuation, over the tail. The exponents leave out a factor of log d.

    Attributes:
        power, fluctuation: NaN if there is no tail, if it has only one d, or if it follows no power of d.
        level: the constant to which the tail's Gram matrix tends, over d^power. It is 0 if there is none: the sum
            grows as log d, or fails the ε-condition. For a tail with one d it is Σλ/d.
        dominated: whether a bounded number of eigenvalues carry the sum, so that the ε-condition fails.
        flat: whether all the eigenvalues are equal.
        one_d: whether the tail exists at one d alone.
    """

    power: float = math.nan
    fluctuation: float = math.nan
    level: float = math.nan
    dominated: bool = False
    flat: bool = False
    one_d: bool = False

    @property
    def boundary(self) -> float:
        """The α between the regimes: −∞ if there is no tail. It is refused where the theorems do not give one."""
        if math.isnan(self.level):
            raise InputError("model has no limit law: its tail's sum follows no power of d that can be read by d=1e18")
        if math.isnan(self.power):
            return 1.0 if self.level else -math.inf
        if self.power > 1 or (self.power == 1 and not self.level):
            raise InputError("model has no limit law: its tail outgrows d, or holds values that grow like spikes")
        return self.power

    @property
    def tau2(self) -> float:
        """The limit of Σλ/d."""
        return self.level if self.boundary == 1 else 0.0


class _Trend(NamedTuple):
    """A sequence that behaves as level·d^power, or as log d."""

    power: float
    level: float
    logarithmic: bool = False


def _trend(values: np.ndarray) -> _Trend:
    """The leading term of a + b·d^p through values at `_DIMENSIONS`; NaN if they lie on no such curve."""
    steps = np.diff(values)  # free of a, which would hide a small p
    if np.all(np.abs(steps[-2:]) < _AGREEMENT * values[-1]):
        return _Trend(0.0, values[-1])
    with np.errstate(all="ignore"):
        powers = np.log(steps[1:] / steps[:-1]) / math.log(_STEP)
    if not np.ptp(powers[1:]) < _AGREEMENT or not abs(powers[0] - powers[1]) < _STEP * _AGREEMENT:
        return _Trend(math.nan, math.nan)
    simple = float(Fraction(powers[-1]).limit_denominator(1000))
    power = simple if abs(simple - powers[-1]) < max(np.ptp(powers), 1e-12) else float(powers[-1])
    if power == 0:
        return _Trend(0.0, 0.0, logarithmic=True)
    term = steps[-1] / -math.expm1(-power * math.log(_STEP))  # b·d^p at the last d
    if power < 0 and abs(values[-1] - term) > _AGREEMENT * values[-1]:
        return _Trend(0.0, values[-1] - term)
    return _Trend(power, term / float(_DIMENSIONS[-1]) ** power)


@functools.lru_cache(maxsize=256)
def _unit_growth(tail: Tail, m: int) -> Growth:
    """The growth of the tail's spectrum, before its factor."""
    try:
        if isinstance(tail.spectrum(m, m + 1000).shape, Table):  # no list reaches a huge d
            return Growth()
        spectra = [tail.spectrum(m, d) for d in reversed(_DIMENSIONS)][::-1]  # what cannot fit fails at once
        if not any(spectrum.runs for spectrum in spectra):
            return Growth(level=0.0)
        sums, squares = (np.array([spectrum.total(power) for spectrum in spectra]) for power in (1, 2))
        largest = np.array([spectrum.values(spectrum.largest(1))[0] for spectrum in spectra])
    except (ArithmeticError, LookupError, MemoryError, TypeError, ValueError):  # a user's tail may not reach these d
        return Growth()
    # Scaling a tail to a given mean divides by a sum, which is no pure power. Ratios to the largest value undo that.
    total, relative, relative_squares = _trend(sums), _trend(sums / largest), _trend(squares / largest**2)
    fluctuation = total.power - relative.power + relative_squares.power / 2
    dimensions = sums**2 / squares
    if math.isnan(relative.power) and not dimensions[-1] > 2 * dimensions[-2]:  # the ε-condition cannot be judged
        return Growth(round(total.power, 12))
    dominated = relative.power == 0 and not relative.logarithmic
    level = 0.0 if dominated and not math.isnan(total.level) else float(f"{total.level:.13g}")
    flat = math.isclose(dimensions[-1], _DIMENSIONS[-1], rel_tol=1e-12)
    return Growth(round(total.power, 12), round(fluctuation, 12), level, dominated, flat)


def tail_growth(model: SpikedModel) -> Growth:
    """How the model's tail grows with d. It never refuses; `Growth.boundary` does, where no limit follows.

    >>> from hdlss_jax.model.tails import PowerLaw
    >>> growth = tail_growth(SpikedModel(tail=PowerLaw(0.25, normalize=False)))
    >>> growth.power, growth.fluctuation, round(growth.level, 9)
    (0.75, 0.25, 1.333333333)
    """
    d = model.tail.only_d(model.m)
    if d is not None:
        return Growth(level=model.tail_factor * model.tail.spectrum(model.m, d).total() / d, one_d=True)
    if not model.tail_factor:
        return Growth(level=0.0)
    growth = _unit_growth(model.tail, model.m)
    return dataclasses.replace(growth, level=growth.level * model.tail_factor)
