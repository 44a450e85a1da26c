"""The eigenvalues λ_{m+1}, …, λ_d that follow the m spikes."""

import abc
import dataclasses
import functools
import hashlib
import itertools
import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from hdlss_jax._checks import InputError, brief, flag, real
from hdlss_jax.model.shapes import Autoregressive, Constant, Power, Run, Shape, Spectrum, Table

__all__ = ["Explicit", "Flat", "PowerLaw", "Steps", "Tail", "Toeplitz"]


class Tail(abc.ABC):
    """A family of tails, one for each d. Subclasses are frozen dataclasses that give `spectrum`."""

    @abc.abstractmethod
    def spectrum(self, m: int, d: int) -> Spectrum:
        """Rows m ≤ row < d, before `factor` is applied."""

    def factor(self, tau2: Any) -> Any:
        """What the spectrum is multiplied by."""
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


def _variances(name: str, values: Any) -> np.ndarray:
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
    """λ_i = τ²."""

    def spectrum(self, m: int, d: int) -> Spectrum:
        return _spectrum(Constant(), Run(m, d, 1.0))


@dataclasses.dataclass(frozen=True)
class PowerLaw(Tail):
    """λ_i ∝ i^−β for i = m+1…d, scaled to mean τ². With `normalize=False`, λ_i = τ²·i^−β."""

    beta: float
    normalize: bool = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "beta", real("beta", self.beta, 0, 20))
        object.__setattr__(self, "normalize", flag("normalize", self.normalize))
        if self.beta > 1 and self.normalize:
            raise InputError(
                f"beta={self.beta:g} needs normalize=False: at mean tau2, the first tail values would grow like spikes"
            )

    def spectrum(self, m: int, d: int) -> Spectrum:
        return _spectrum(Power(self.beta) if self.beta else Constant(), Run(m, d, 1.0), normalize=self.normalize)


@dataclasses.dataclass(frozen=True)
class Steps(Tail):
    """A share `fractions[s]` of the rows has eigenvalue ∝ `levels[s]`; the whole has mean τ².

    Each step ends at the row nearest to its cumulative fraction.
    """

    levels: Sequence[float]
    fractions: Sequence[float]

    def __post_init__(self) -> None:
        levels, fractions = _variances("levels", self.levels), _variances("fractions", self.fractions)
        if len(levels) != len(fractions):
            raise InputError(f"levels has {len(levels)} entries, but fractions has {len(fractions)}")
        if abs(fractions.sum() - 1) > 1e-6:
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
    """τ² times the eigenvalues of the (d−m)×(d−m) matrix ρ^|i−j|, largest first."""

    rho: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "rho", real("rho", self.rho, -1, 1, strict=True))

    def spectrum(self, m: int, d: int) -> Spectrum:
        rho = abs(self.rho)  # ρ and −ρ give similar matrices
        # Newton's method needs fewer steps as the size outgrows the largest eigenvalue.
        ratio = (d - m) * (1 - rho) / (1 + rho)
        iterations = 1 if ratio > 3e4 else 2 if ratio > 300 else 6 if ratio > 1 else 40
        return _spectrum(Autoregressive(rho, m, d - m, iterations) if rho else Constant(), Run(m, d, 1.0))


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Explicit(Tail):
    """The d−m values as they are, in the order given. τ² does not apply."""

    values: Any

    def __post_init__(self) -> None:
        object.__setattr__(self, "values", _variances("values", self.values))

    @functools.cached_property
    def _digest(self) -> int:
        return int.from_bytes(hashlib.sha256(self.values).digest()[:7])

    @functools.cached_property
    def _scaled(self) -> np.ndarray:  # so that sums of squares neither overflow nor vanish
        return self.values / self.factor(1.0)

    def __hash__(self) -> int:
        return self._digest

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Explicit) and self._digest == other._digest

    def __repr__(self) -> str:
        return f"Explicit(<{len(self.values)} values, {self._digest:014x}>)"

    def factor(self, tau2: Any) -> float:
        return float(self.values.max(initial=0)) or 1.0

    def only_d(self, m: int) -> int:
        return m + len(self.values)

    def spectrum(self, m: int, d: int) -> Spectrum:
        if len(self.values) != d - m:
            raise InputError(
                f"d={d} does not match the tail: {m} spikes and {len(self.values)} values make d={m + len(self.values)}"
            )
        return _spectrum(Table(self._scaled, m, self._digest), Run(m, d, float(self.values.any())))
