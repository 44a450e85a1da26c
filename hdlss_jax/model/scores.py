"""Laws of the standardised scores Z. Each has mean 0 and variance 1.

A law turns the words of one step of the random stream into two scores for each lane.
"""

import abc
import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from hdlss_jax._checks import MAX_D, InputError, brief, integer, real
from hdlss_jax.backend.fingerprint import fingerprint
from hdlss_jax.backend.precision import double_precision
from hdlss_jax.random import bits, variates
from hdlss_jax.random.bits import U32, Lanes
from hdlss_jax.random.variates import F32

__all__ = [
    "BlockT",
    "ChiSquare",
    "Custom",
    "Gaussian",
    "Laplace",
    "MultivariateT",
    "Rademacher",
    "ScoreLaw",
    "StudentT",
    "Uniform",
]

Pair = tuple[Array, Array]
_MAX_DF = 1e6  # SciPy's χ² quantiles lose the digits that the series needs beyond this


class ScoreLaw(abc.ABC):
    """A law of scores. Subclasses are frozen dataclasses that give `transform` and `kurtosis`."""

    words: ClassVar[int] = 2
    one_bit: ClassVar[bool] = False
    discrete: ClassVar[bool] = False  # whether values may repeat, so that rows can be exactly orthogonal or dependent

    @property
    @abc.abstractmethod
    def kurtosis(self) -> float:
        """κ = E z⁴."""

    @property
    def tail_index(self) -> float:
        """The order from which the moments of |z| are infinite."""
        return math.inf

    @abc.abstractmethod
    def transform(self, *words: Array) -> Pair:
        """Two independent float32 scores from `self.words` uint32 words."""

    def step(self, lanes: Lanes, step: Array) -> tuple[Pair, Lanes]:
        """The scores of one step, and the lanes after it."""
        words, lanes = bits.next_words(lanes, step, self.words)
        return self.transform(*words), lanes

    @property
    def scale_rows(self) -> int | None:
        """How many consecutive rows share one random scale, if the law has one."""
        return None

    @property
    def scales_observations(self) -> bool:
        """Whether one scale serves a whole observation, so that Lemma 1's limit is random."""
        return self.scale_rows == MAX_D

    def scale(self, first: Array, second: Array) -> Array:
        """The shared scale, from two words."""
        return jnp.ones(first.shape, F32)


@dataclasses.dataclass(frozen=True)
class Gaussian(ScoreLaw):
    """Standard normal scores."""

    kurtosis: ClassVar[float] = 3.0

    def transform(self, *words: Array) -> Pair:
        return variates.normal_pair(*words)


@dataclasses.dataclass(frozen=True)
class Rademacher(ScoreLaw):
    """Scores of ±1. Each is one of the 128 bits that seed its lane."""

    kurtosis: ClassVar[float] = 1.0
    one_bit: ClassVar[bool] = True
    discrete: ClassVar[bool] = True

    def transform(self, *words: Array) -> Pair:
        first, second = (variates.signed(jnp.ones_like(word, F32), word) for word in words)
        return first, second

    def step(self, lanes: Lanes, step: Array) -> tuple[Pair, Lanes]:
        word = lanes[0]
        for i in (1, 2, 3):
            later = jnp.broadcast_to(step >= U32(16 * i), word.shape)  # Mosaic cannot select by a scalar
            word = jnp.where(later, lanes[i], word)
        word = word << (step & U32(15)) * U32(2)
        return self.transform(word, word << U32(1)), lanes


@dataclasses.dataclass(frozen=True)
class Uniform(ScoreLaw):
    """Scores uniform on ±√3."""

    kurtosis: ClassVar[float] = 1.8

    def transform(self, *words: Array) -> Pair:
        first, second = (variates.centred_uniform(word) * F32(3**0.5) for word in words)
        return first, second


@dataclasses.dataclass(frozen=True)
class Laplace(ScoreLaw):
    """Double exponential scores."""

    kurtosis: ClassVar[float] = 6.0

    def transform(self, *words: Array) -> Pair:
        first, second = (variates.signed(variates.chi_square_2(w) * F32(8**-0.5), w << U32(31)) for w in words)
        return first, second


@dataclasses.dataclass(frozen=True)
class _T(ScoreLaw):
    df: float

    def __post_init__(self) -> None:
        df = real("df", self.df, high=_MAX_DF)
        if df <= 2:
            raise InputError(f"df={df:g} leaves {type(self).__name__} without a variance; df must be above 2")
        object.__setattr__(self, "df", df)

    @property
    def kurtosis(self) -> float:
        return 3 + 6 / (self.df - 4) if self.df > 4 else math.inf

    @property
    def tail_index(self) -> float:
        return self.df


@dataclasses.dataclass(frozen=True)
class StudentT(_T):
    """Independent t scores, scaled to variance 1. In the tail they need df > 4."""

    words: ClassVar[int] = 4

    def transform(self, *words: Array) -> Pair:
        def one(first: Array, second: Array) -> Array:  # Bailey's polar form, which rejects nothing
            square = F32(self.df - 2) * variates.expm1(variates.chi_square_2(first) * F32(1 / self.df))
            return variates.polar(jnp.sqrt(square), second)[1]

        return one(*words[:2]), one(*words[2:])


def _chi_square_quantile(df: float, z: np.ndarray) -> np.ndarray:
    """The χ² quantile at Φ(z), from whichever tail keeps the digits."""
    from scipy import special

    tail = special.ndtr(-np.abs(z))
    return 2 * np.where(z < 0, special.gammaincinv(df / 2, tail), special.gammainccinv(df / 2, tail))


@dataclasses.dataclass(frozen=True)
class ChiSquare(ScoreLaw):
    """Skewed scores (χ²_df − df)/√(2 df), for df ≥ 0.1."""

    df: float
    discrete: ClassVar[bool] = True  # at a small df, many round to the least value

    def __post_init__(self) -> None:
        object.__setattr__(self, "df", real("df", self.df, 0.1, _MAX_DF))

    @property
    def kurtosis(self) -> float:
        return 3 + 12 / self.df

    @functools.cached_property
    def _series(self) -> tuple[float, ...]:
        return variates.normal_series(lambda z: (_chi_square_quantile(self.df, z) - self.df) / (2 * self.df) ** 0.5)

    def transform(self, *words: Array) -> Pair:
        # A quantile transform: with rejection, one rounding could change a score between devices.
        first, second = (variates.chebyshev(z, self._series) for z in variates.normal_pair(*words))
        return first, second


@dataclasses.dataclass(frozen=True)
class _ScaledGaussian(_T):
    def transform(self, *words: Array) -> Pair:
        return variates.normal_pair(*words)

    @functools.cached_property
    def _series(self) -> tuple[float, ...]:
        return variates.normal_series(lambda z: np.log((self.df - 2) / _chi_square_quantile(self.df, z)) / 2)

    def scale(self, first: Array, second: Array) -> Array:
        return jnp.exp(variates.chebyshev(variates.normal_pair(first, second)[0], self._series))


@dataclasses.dataclass(frozen=True)
class BlockT(_ScaledGaussian):
    """Uncorrelated but dependent t scores: in one observation, `block` rows share a χ² scale.

    They are ρ-mixing, so they meet the paper's condition (c1). In the tail they need df > 4.
    """

    block: int

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "block", integer("block", self.block, 1, MAX_D))

    @property
    def scale_rows(self) -> int:
        return self.block


@dataclasses.dataclass(frozen=True)
class MultivariateT(_ScaledGaussian):
    """A whole observation shares one scale r, with r² = (df − 2)/χ²_df. This breaks condition (c1)."""

    @property
    def scale_rows(self) -> int:
        return MAX_D


@dataclasses.dataclass(frozen=True)
class Custom(ScoreLaw):
    """Scores fn(u), where the JAX function `fn` maps float64 uniforms on (0, 1) element by element.

    >>> exponential = Custom(lambda u: -jnp.log(u) - 1)
    >>> round(exponential.kurtosis)
    9
    """

    fn: Callable[[Array], Any] = dataclasses.field(compare=False, repr=False)
    digest: str = dataclasses.field(init=False)  # laws that compute the same are equal
    discrete: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if not callable(self.fn):
            raise InputError(f"fn must be a function of uniforms, not {brief(self.fn)}")
        object.__setattr__(self, "digest", fingerprint("fn", self.fn, jax.ShapeDtypeStruct((2,), np.float64)))
        mean, square, _ = self._moments
        if not (abs(mean) < 0.01 and abs(square - 1) < 0.02):
            raise InputError(f"fn must give mean 0 and variance 1, not {mean:.3g} and {square - mean**2:.3g}")

    @functools.cached_property
    def _moments(self) -> tuple[float, ...]:
        # Midpoints of a grid that crowds toward 0 and 1, where a heavy tail keeps its variance.
        edges = np.sin(np.linspace(0, np.pi / 2, 2**16 + 1)) ** 2
        u = (edges[1:] + edges[:-1]) / 2
        with double_precision(), jax.ensure_compile_time_eval():
            z = np.asarray(jax.jit(lambda u: self.fn(u))(u), float)
        if z.shape != u.shape:
            raise InputError(f"fn must work element by element, but it turned shape {u.shape} into {z.shape}")
        return tuple(float(np.diff(edges) @ z**power) for power in (1, 2, 4))

    @property
    def kurtosis(self) -> float:
        return self._moments[2]

    def transform(self, *words: Array) -> Pair:
        first, second = (self.fn((w.astype(jnp.float64) + 0.5) * 2.0**-32).astype(F32) for w in words)
        return first, second
