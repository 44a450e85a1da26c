"""Random words to float32 variates, element by element.

NumPy and compiled code give the same bits here, so a seed has the same scores however it is run.
That is why these functions use only arithmetic, and say where a product and a sum are rounded together.
"""

import contextlib
import contextvars
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from jax import Array

from hdlss_jax.backend.namespace import is_numpy, lax, xp
from hdlss_jax.random.bits import U32

F32, I32 = np.float32, np.int32


def _fit(function: Callable[[np.ndarray], np.ndarray], degree: int, low: float, high: float) -> list[np.float32]:
    series = np.polynomial.Chebyshev.interpolate(function, degree, (low, high))
    return [F32(c) for c in series.convert(kind=np.polynomial.Polynomial).coef]


# XLA's own log is slower than these polynomials on a CPU, and its sine and cosine do not vectorise.
_LOG = _fit(lambda f: -2 * np.log1p(f) / f, 9, 0.5**0.5 - 1, 2**0.5 - 1)
_COS = _fit(lambda s: np.cos(np.pi / 2 * np.sqrt(s)), 5, 0, 1)
_SIN = _fit(lambda s: np.sin(np.pi / 2 * np.sqrt(s)) / np.sqrt(s), 4, 0, 1)
_EXP = [F32(c) for c in (0.5, 1.6666665459e-1, 4.1665795894e-2, 8.3334519073e-3, 1.3981999507e-3, 1.98756915e-4)]
_EXPM1 = [F32(1 / math.factorial(power)) for power in range(2, 12)]
_LOG_2_PARTS = F32(0.693359375), F32(-2.12194440e-4)  # the first has so few bits that its multiples are exact
_ROOT_HALF = F32(0.5**0.5).view(I32)
_HARDWARE = contextvars.ContextVar[tuple[str, ...]]("hardware_functions", default=())


@contextlib.contextmanager
def hardware_functions(polynomials: bool = False) -> Iterator[None]:
    """Trace with the functions that a GPU has as instructions. The variates agree to rounding.

    With `polynomials`, the log, sine and cosine stay those of a CPU, which are slower but have no bias to speak of.
    """
    token = _HARDWARE.set(("exp",) if polynomials else ("exp", "log", "sine and cosine"))
    try:
        yield
    finally:
        _HARDWARE.reset(token)


def _multiply_add(a: Array, b: Array | np.float32, c: Array | np.float32) -> Array:
    """a·b + c in float32, rounded once. The compiler fuses the two steps; for NumPy, a float64 product is exact."""
    if not is_numpy():
        return a * b + c
    exact = np.multiply(a, b, dtype=np.float64)
    exact += c
    return exact.astype(F32)  # type: ignore[return-value]


def _horner(x: Array, coefficients: Sequence[np.float32]) -> Array:
    x = x.astype(np.float64) if is_numpy() else x  # once, and not at each step
    value = _multiply_add(x, coefficients[-1], coefficients[-2])
    for coefficient in coefficients[-3::-1]:
        value = _multiply_add(value, x, coefficient)
    return value


def signed(x: Array, word: Array) -> Array:
    """x, negated where the top bit of `word` is set."""
    return lax.bitcast_convert_type(lax.bitcast_convert_type(x, U32) ^ (word & U32(1 << 31)), F32)


def centred_uniform(word: Array) -> Array:
    """Uniform on [−1, 1]."""
    return word.astype(I32).astype(F32) * F32(2.0**-31)


def chi_square_2(word: Array) -> Array:
    """−2 log u, where u is uniform on (0, 1] and made from the word's top 31 bits."""
    u = (word >> U32(1)).astype(I32).astype(F32) * F32(2.0**-31) + F32(2.0**-32)
    if "log" in _HARDWARE.get():  # near u = 1 an approximate log may have the wrong sign
        return xp.abs(lax.log2(u)) * F32(2 * np.log(2))  # type: ignore[attr-defined]
    shifted = lax.bitcast_convert_type(u, I32) - _ROOT_HALF
    fraction = lax.bitcast_convert_type((shifted & I32(0x7FFFFF)) + _ROOT_HALF, F32) - F32(1)
    whole = (shifted >> I32(23)).astype(F32) * F32(-2 * np.log(2))
    return _multiply_add(fraction, _horner(fraction, _LOG), whole)


def polar(radius: Array, word: Array) -> tuple[Array, Array]:
    """radius · (cos θ, sin θ), for θ = 2π · word / 2³²."""
    if "sine and cosine" in _HARDWARE.get():
        angle = word.astype(I32).astype(F32) * F32(np.pi * 2.0**-31)
        return radius * xp.cos(angle), radius * xp.sin(angle)
    radius = signed(radius, word + U32(1 << 30))  # the far half of the circle is the near half, negated
    t = centred_uniform(word << U32(1))
    return radius * _horner(t * t, _COS), radius * t * _horner(t * t, _SIN)


def exp(x: Array) -> Array:
    """eˣ for |x| < 87, as a power of two times a polynomial in the rest, with the coefficients of Cephes."""
    if "exp" in _HARDWARE.get():
        return xp.exp(x)
    power = xp.floor(_multiply_add(x, F32(1 / np.log(2)), F32(0.5)))
    for part in _LOG_2_PARTS:
        x = _multiply_add(power, -part, x)
    mantissa = F32(1) + _multiply_add(_horner(x, _EXP), x * x, x)
    return mantissa * lax.bitcast_convert_type((power.astype(I32) + I32(127)) << I32(23), F32)


def expm1(x: Array) -> Array:
    """eˣ − 1 for x ≥ 0."""
    return xp.where(x < F32(1), _multiply_add(x * x, _horner(x, _EXPM1), x), exp(x) - F32(1))


def normal_pair(first: Array, second: Array) -> tuple[Array, Array]:
    """Two independent standard normals, by Box and Muller's transform. They stay within ±6.67."""
    return polar(xp.sqrt(chi_square_2(first)), second)


NORMAL_RANGE = 6.7  # just past the largest normal that 31 bits give


def normal_series(function: Callable[[np.ndarray], np.ndarray], tolerance: float = 1e-8) -> tuple[float, ...]:
    """A Chebyshev series, for `chebyshev`, that matches a smooth function over the normals' range."""
    series = np.polynomial.Chebyshev.interpolate(function, 400, (-NORMAL_RANGE, NORMAL_RANGE)).coef
    return tuple(series[: max(2, *np.flatnonzero(np.abs(series) > tolerance) + 1)])


def chebyshev(z: Array, series: Sequence[float]) -> Array:
    """The series at normals z, by Clenshaw's rule. In float32 its rounding would bias the variance."""
    twice = z.astype(np.float64) * (2 / NORMAL_RANGE)
    last: Array | float = 0.0
    current: Array | float = series[-1]
    for coefficient in series[-2:0:-1]:
        last, current = current, twice * current + (coefficient - last)
    return (0.5 * twice * current + (series[0] - last)).astype(F32)
