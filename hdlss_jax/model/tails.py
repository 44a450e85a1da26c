"""The eigenvalues λ_{m+1}, …, λ_d that follow the m spikes."""

import abc
import dataclasses
import functools
import hashlib
import itertools
import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np
from numpy.typing import ArrayLike

from hdlss_jax._checks import InputError, brief, flag, real
from hdlss_jax.model.shapes import Autoregressive, Constant, Power, Run, Shape, Spectrum, Table

__all__ = ["Explicit", "Flat", "PowerLaw", "Steps", "Tail", "Toeplitz"]

_STEEPEST = 20  # β. At d = 1e18 the last eigenvalue of a steeper tail is far below what float64 holds.
_FRACTION_ERROR = 1e-6  # in the sum of the fractions, so that thirds may be written to seven digits
# Newton's method needs fewer steps as a Toeplitz matrix's size outgrows its largest eigenvalue: (ratio above, steps).
_NEWTON_STEPS = (3e4, 1), (300, 2), (1, 6), (-math.inf, 40)


class Tail(abc.ABC):
    """A family of tails, one for each d. Subclasses are frozen dataclasses that give `spectrum`.

    All else follows from the spectrum, including the tail's growth with d, and so the limit laws.

    >>> import hdlss_jax as hd
    >>> from hdlss_jax.model.shapes import Constant, Run, Spectrum
    >>> @dataclasses.dataclass(frozen=True)
    ... class SquareRoot(Tail):  # only √d of the rows have variance
    ...     def spectrum(self, m, d):
    ...         return Spectrum(Constant(), (Run(m, m + math.isqrt(d - m), 1.0),))
    >>> hd.limits.regime(hd.SpikedModel(tail=SquareRoot())).boundary
    0.5
    """

    @abc.abstractmethod
    def spectrum(self, m: int, d: int) -> Spectrum:
        """The eigenvalues of rows m ≤ row < d, for m spikes in dimension d, before `factor` is applied."""

    def factor(self, tau2: float) -> float:
        """What the spectrum is multiplied by, given the model's τ²."""
        return tau2

    def only_d(self, m: int) -> int | None:
        """The one dimension in which the tail exists, or None if it has every d."""
        return None


def _spectrum(shape: Shape, *runs: Run, normalize: bool = False) -> Spectrum:
    """The runs that are not empty or zero, scaled to mean 1 over all the runs if `normalize`."""
    kept = Spectrum(shape, tuple(run for run in runs if run.start < run.stop and run.scale > 0))
    if not (normalize and kept.runs):
        return kept
    mean = kept.total() / Spectrum(shape, runs).rows
    return Spectrum(shape, tuple(run._replace(scale=run.scale / mean) for run in kept.runs))


def _variances(name: str, values: ArrayLike) -> np.ndarray:
    """A read-only copy of a list of numbers that are finite and not negative."""
    try:
        array = np.array(values, float)
    except (TypeError, ValueError):
        array = np.array(math.nan)
    if array.ndim != 1:
        raise InputError(f"{name} must be a list of numbers, not {brief(values)}")
    for index in np.flatnonzero(~(np.isfinite(array) & (array >= 0)))[:1]:
        real(f"{name}[{index}]", array[index], 0)
    array.flags.writeable = False
    return array


@dataclasses.dataclass(frozen=True)
class Flat(Tail):
    """λ_i = τ².

    >>> Flat().spectrum(m=1, d=4).values(np.arange(1, 4)).tolist()
    [1.0, 1.0, 1.0]
    """

    def spectrum(self, m: int, d: int) -> Spectrum:
        return _spectrum(Constant(), Run(m, d, 1.0))


@dataclasses.dataclass(frozen=True)
class PowerLaw(Tail):
    """λ_i ∝ i^−β for i = m+1…d.

    Args:
        beta: β, from 0 to 1, or to 20 with `normalize=False`.
        normalize: whether the tail is scaled to mean τ². If not, λ_i = τ²·i^−β.

    >>> import hdlss_jax as hd
    >>> hd.SpikedModel(tail=PowerLaw(1, normalize=False)).eigenvalues(d=4, count=4).round(3).tolist()
    [4.0, 0.5, 0.333, 0.25]
    """

    beta: float
    normalize: bool = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "beta", real("beta", self.beta, 0, _STEEPEST))
        object.__setattr__(self, "normalize", flag("normalize", self.normalize))
        if self.beta > 1 and self.normalize:
            raise InputError(
                f"beta={self.beta:g} needs normalize=False: at mean tau2, the first tail values would grow like spikes"
            )

    def spectrum(self, m: int, d: int) -> Spectrum:
        return _spectrum(Power(self.beta) if self.beta else Constant(), Run(m, d, 1.0), normalize=self.normalize)


@dataclasses.dataclass(frozen=True)
class Steps(Tail):
    """A tail that is flat in steps, and has mean τ².

    Args:
        levels: the steps' eigenvalues, up to a factor.
        fractions: the share of the rows in each step. A step ends at the row nearest to its cumulative share.

    >>> import hdlss_jax as hd
    >>> hd.SpikedModel(tail=Steps((3, 1), (0.5, 0.5))).eigenvalues(d=5, count=5).tolist()
    [5.0, 1.5, 1.5, 0.5, 0.5]
    """

    levels: Sequence[float]
    fractions: Sequence[float]

    def __post_init__(self) -> None:
        levels, fractions = _variances("levels", self.levels), _variances("fractions", self.fractions)
        if len(levels) != len(fractions):
            raise InputError(f"levels has {len(levels)} entries, but fractions has {len(fractions)}")
        if abs(fractions.sum() - 1) > _FRACTION_ERROR:
            raise InputError(f"fractions must sum to 1, not {fractions.sum():g}")
        if not levels @ fractions > 0:
            raise InputError("levels must not all be 0; for no tail, set tau2=0")
        object.__setattr__(self, "levels", tuple(levels.tolist()))
        object.__setattr__(self, "fractions", tuple(fractions.tolist()))

    def spectrum(self, m: int, d: int) -> Spectrum:
        shares = list(itertools.accumulate(map(Fraction, self.fractions), initial=Fraction(0)))
        edges = [m + round(share / shares[-1] * (d - m)) for share in shares]
        top = max(self.levels)
        runs = (Run(*ends, level / top) for ends, level in zip(itertools.pairwise(edges), self.levels, strict=True))
        return _spectrum(Constant(), *runs, normalize=True)


@dataclasses.dataclass(frozen=True)
class Toeplitz(Tail):
    """τ² times the eigenvalues of the (d−m)×(d−m) matrix ρ^|i−j|, largest first.

    Args:
        rho: ρ, the correlation of neighbouring variables, between −1 and 1.

    >>> import hdlss_jax as hd
    >>> hd.SpikedModel(tail=Toeplitz(0.5)).eigenvalues(d=3, count=3).round(9).tolist()
    [3.0, 1.5, 0.5]
    """

    rho: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "rho", real("rho", self.rho, -1, 1, strict=True))

    def spectrum(self, m: int, d: int) -> Spectrum:
        rho = abs(self.rho)  # ρ and −ρ give similar matrices
        ratio = (d - m) * (1 - rho) / (1 + rho)
        iterations = next(steps for least, steps in _NEWTON_STEPS if ratio > least)
        return _spectrum(Autoregressive(rho, m, d - m, iterations) if rho else Constant(), Run(m, d, 1.0))


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Explicit(Tail):
    """A listed tail, which exists at one d. τ² does not apply.

    Args:
        values: the d − m eigenvalues, which are used as they are and in the order given.

    >>> import hdlss_jax as hd
    >>> hd.SpikedModel(tail=Explicit([1, 2])).eigenvalues(d=3, count=3).tolist()
    [3.0, 1.0, 2.0]
    """

    values: np.ndarray

    def __post_init__(self) -> None:
        object.__setattr__(self, "values", _variances("values", self.values))

    @functools.cached_property
    def _digest(self) -> int:
        return int.from_bytes(hashlib.sha256(self.values.data).digest()[:7])

    @functools.cached_property
    def _scaled(self) -> np.ndarray:  # so that sums of squares neither overflow nor vanish
        return self.values / self.factor(1.0)

    def __hash__(self) -> int:
        return self._digest

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Explicit) and self._digest == other._digest

    def __repr__(self) -> str:
        return f"Explicit(<{len(self.values)} values, {self._digest:014x}>)"

    def factor(self, tau2: float) -> float:
        return float(self.values.max(initial=0)) or 1.0

    def only_d(self, m: int) -> int:
        return m + len(self.values)

    def spectrum(self, m: int, d: int) -> Spectrum:
        if len(self.values) != d - m:
            raise InputError(
                f"d={d} does not match the tail: {m} spikes and {len(self.values)} values make d={m + len(self.values)}"
            )
        return _spectrum(Table(self._scaled, m, self._digest), Run(m, d, float(self.values.any())))
