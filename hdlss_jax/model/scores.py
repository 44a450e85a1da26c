"""Laws of the standardised scores Z. Each has mean 0 and variance 1.

A law turns the words of one step of the random stream into two scores for each lane.
"""

import abc
import dataclasses
import functools
import math
import warnings
from collections.abc import Callable
from fractions import Fraction
from typing import ClassVar

import numpy as np
from jax import Array

from hdlss_jax._checks import MAX_D, InputError, brief, check_version, integer, real
from hdlss_jax.backend.elementwise import ElementwiseProgram
from hdlss_jax.backend.namespace import xp
from hdlss_jax.model.law_profile import Profile, measure_law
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


def _normal_moment(order: int) -> int:
    return math.prod(range(1, order, 2)) * (1 - order % 2)


class ScoreLaw(abc.ABC):
    """A law of scores. A subclass is a frozen dataclass that gives `transform` and `kurtosis`.

    Attributes:
        words: how many random words make two scores.
        one_bit: whether a score is one bit of its lane's seed, so that products can be counted.
        effort: about how long a score takes to draw, where a Gaussian one takes 1.

    >>> isinstance(Gaussian(), ScoreLaw)
    True
    """

    words: ClassVar[int] = 2
    one_bit: ClassVar[bool] = False
    effort: ClassVar[float] = 1.0

    @property
    def largest_atom(self) -> float:
        """A bound on the probability of any one value. Above 0, rows can be exactly orthogonal or dependent."""
        return 0.0

    @property
    @abc.abstractmethod
    def kurtosis(self) -> float:
        """κ = E z⁴."""

    @property
    def tail_index(self) -> float:
        """The order from which the moments of |z| are infinite."""
        return math.inf

    def moment(self, order: int) -> float | Fraction:
        """E z^order, for the orders 2, 3, 4, 6 and 8. Binning needs these, and refuses a law that leaves them NaN."""
        return math.nan

    @abc.abstractmethod
    def transform(self, *words: Array) -> Pair:
        """Two independent float32 scores from `self.words` uint32 words."""

    def step(self, lanes: Lanes, step: Array) -> tuple[Pair, Lanes]:
        """The scores of one step, and the lanes after it."""
        words, lanes = bits.next_words(lanes, step, self.words)
        first, second = map(xp.asarray, self.transform(*words))
        return (first, second), lanes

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
        return xp.ones(first.shape, F32)


@dataclasses.dataclass(frozen=True)
class Gaussian(ScoreLaw):
    """Standard normal scores.

    >>> Gaussian().kurtosis
    3.0
    """

    kurtosis: ClassVar[float] = 3.0

    def moment(self, order: int) -> float:
        return _normal_moment(order)

    def transform(self, *words: Array) -> Pair:
        return variates.normal_pair(*words)


@dataclasses.dataclass(frozen=True)
class Rademacher(ScoreLaw):
    """Scores of ±1. Each is one of the 128 bits that seed its lane.

    >>> Rademacher().kurtosis
    1.0
    """

    kurtosis: ClassVar[float] = 1.0
    one_bit: ClassVar[bool] = True
    largest_atom: ClassVar[float] = 0.5
    effort: ClassVar[float] = 0.3

    def moment(self, order: int) -> float:
        return 1 - order % 2

    def transform(self, *words: Array) -> Pair:
        first, second = (variates.signed(xp.ones_like(word, F32), word) for word in words)
        return first, second

    def step(self, lanes: Lanes, step: Array) -> tuple[Pair, Lanes]:
        word = lanes[0]
        for i in (1, 2, 3):
            later = xp.broadcast_to(step >= U32(16 * i), word.shape)  # Mosaic cannot select by a scalar
            word = xp.where(later, lanes[i], word)
        word = word << (step & U32(15)) * U32(2)
        return self.transform(word, word << U32(1)), lanes


@dataclasses.dataclass(frozen=True)
class Uniform(ScoreLaw):
    """Scores uniform on ±√3.

    >>> Uniform().kurtosis
    1.8
    """

    kurtosis: ClassVar[float] = 1.8
    effort: ClassVar[float] = 0.3

    def moment(self, order: int) -> Fraction:
        return Fraction(3 ** (order // 2) * (1 - order % 2), order + 1)

    def transform(self, *words: Array) -> Pair:
        first, second = (variates.centred_uniform(word) * F32(3**0.5) for word in words)
        return first, second


@dataclasses.dataclass(frozen=True)
class Laplace(ScoreLaw):
    """Double exponential scores.

    >>> Laplace().kurtosis
    6.0
    """

    kurtosis: ClassVar[float] = 6.0

    def moment(self, order: int) -> float:
        return math.factorial(order) / 2 ** (order // 2) * (1 - order % 2)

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

    def moment(self, order: int) -> float | Fraction:
        df = Fraction(self.df)
        if order >= df:
            return math.inf
        return _normal_moment(order) * math.prod((df - 2) / (df - k) for k in range(2, order + 1, 2))


@dataclasses.dataclass(frozen=True)
class StudentT(_T):
    """Independent t scores, scaled to variance 1.

    Args:
        df: above 2. In the tail, theory gives a limit only above 4.

    >>> StudentT(10).kurtosis
    4.0
    """

    words: ClassVar[int] = 4
    effort: ClassVar[float] = 4.0

    def transform(self, *words: Array) -> Pair:
        def one(first: Array, second: Array) -> Array:  # Bailey's polar form, which rejects nothing
            square = F32(self.df - 2) * variates.expm1(variates.chi_square_2(first) * F32(1 / self.df))
            return variates.polar(xp.sqrt(square), second)[1]

        return one(*words[:2]), one(*words[2:])


def _chi_square_quantile(df: float, z: np.ndarray) -> np.ndarray:
    """The χ² quantile at Φ(z), from whichever tail keeps the digits."""
    from scipy import special

    tail = special.ndtr(-np.abs(z))
    return 2 * np.where(z < 0, special.gammaincinv(df / 2, tail), special.gammainccinv(df / 2, tail))


@dataclasses.dataclass(frozen=True)
class ChiSquare(ScoreLaw):
    """Skewed scores (χ²_df − df)/√(2 df).

    Args:
        df: at least 0.1.

    >>> ChiSquare(4).kurtosis
    6.0
    """

    df: float
    largest_atom: ClassVar[float] = 0.5  # at the smallest df, nearly so many round to the least value
    effort: ClassVar[float] = 4.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "df", real("df", self.df, 0.1, _MAX_DF))

    @property
    def kurtosis(self) -> float:
        return 3 + 12 / self.df

    def moment(self, order: int) -> float:
        central = [1.0, 0.0]  # the moments of χ² − df, by their recurrence
        for k in range(1, order):
            central.append(2 * k * (central[k] + self.df * central[k - 1]))
        return central[order] / (2 * self.df) ** (order / 2)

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
        return variates.exp(variates.chebyshev(variates.normal_pair(first, second)[0], self._series))


@dataclasses.dataclass(frozen=True)
class BlockT(_ScaledGaussian):
    """Uncorrelated but dependent t scores: in one observation, `block` rows share a χ² scale.

    They are ρ-mixing, so they meet the paper's condition (c1).

    Args:
        df: above 2. In the tail, theory gives a limit only above 4.
        block: how many consecutive rows share a scale.

    >>> BlockT(10, block=5).kurtosis
    4.0
    """

    block: int
    effort: ClassVar[float] = 3.0

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "block", integer("block", self.block, 1, MAX_D))

    @property
    def scale_rows(self) -> int:
        return self.block


@dataclasses.dataclass(frozen=True)
class MultivariateT(_ScaledGaussian):
    """A whole observation shares one scale r, with r² = (df − 2)/χ²_df. This breaks condition (c1).

    Args:
        df: above 2.

    >>> MultivariateT(3).kurtosis
    inf
    """

    @property
    def scale_rows(self) -> int:
        return MAX_D


@dataclasses.dataclass(frozen=True)
class Custom(ScoreLaw):
    """Scores fn(u) of uniforms u. The law is what `fn` computes when it is made, whatever happens to `fn` later.

    Args:
        fn: a JAX function that maps float64 uniforms on (0, 1), element by element, to mean 0 and variance 1.
        version: a name for this law, which a study file then stores in place of a digest of its compiled code.
            A new JAX cannot then block resuming, but it is for you to change the name when you change the law.

    >>> import jax.numpy as jnp
    >>> exponential = Custom(lambda u: -jnp.log(u) - 1)
    >>> round(exponential.kurtosis)
    9
    """

    fn: Callable[[Array], Array] = dataclasses.field(compare=False, repr=False)
    version: str | int | None = None
    digest: str = dataclasses.field(init=False)  # laws that compute the same are equal
    _program: ElementwiseProgram = dataclasses.field(init=False, compare=False, repr=False)
    _profile: Profile = dataclasses.field(init=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        if not callable(self.fn):
            raise InputError(f"fn must be a function of uniforms, not {brief(self.fn)}")
        check_version(self.version)
        program = ElementwiseProgram("fn", self.fn)
        vars(self).update(digest=program.digest, _program=program, _profile=measure_law(program))
        mean, square = self._profile.moments[1:3]
        if not (abs(mean) < 0.01 and abs(square - 1) < 0.02):  # the grid's own error, with a heavy tail
            raise InputError(f"fn must give mean 0 and variance 1, not {mean:.3g} and {square - mean**2:.3g}")

    def __repr__(self) -> str:
        return f"Custom(digest={self.digest!r})" if self.version is None else f"Custom(version={self.version!r})"

    def __reduce__(self) -> tuple[Callable[..., "Custom"], tuple[object, ...]]:
        return _unpickled, (self.fn, self.version, self.digest)

    def __deepcopy__(self, memo: object) -> "Custom":
        return self

    @property
    def kurtosis(self) -> float:
        return self.moment(4)

    def moment(self, order: int) -> float:
        return self._profile.moments[order]

    @property
    def tail_index(self) -> float:
        return self._profile.tail_index

    @property
    def largest_atom(self) -> float:
        return self._profile.largest_atom

    def transform(self, *words: Array) -> Pair:
        first, second = (self._program((w.astype(np.float64) + 0.5) * 2.0**-32).astype(F32) for w in words)
        return first, second


def _unpickled(fn: Callable[[Array], Array], version: str | int | None, digest: str) -> Custom:
    """A traced program cannot be pickled, so the function is traced again."""
    law = Custom(fn, version)
    if law.digest != digest:
        warnings.warn(f"{brief(fn)} does not compile to what it did when this law was pickled", stacklevel=2)
    return law
