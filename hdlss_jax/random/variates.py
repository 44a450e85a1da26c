"""Random words to float32 variates, element by element."""

import contextlib
import contextvars
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hdlss_jax.random.bits import U32

F32, I32 = np.float32, np.int32


def _fit(function: Callable[[Any], Any], degree: int, low: float, high: float) -> list[Any]:
    series = np.polynomial.Chebyshev.interpolate(function, degree, (low, high))
    return [F32(c) for c in series.convert(kind=np.polynomial.Polynomial).coef]


# XLA's own log is slower than these polynomials on a CPU, and its sine and cosine do not vectorise.
_LOG = _fit(lambda f: -2 * np.log1p(f) / f, 9, 0.5**0.5 - 1, 2**0.5 - 1)
_COS = _fit(lambda s: np.cos(np.pi / 2 * np.sqrt(s)), 5, 0, 1)
_SIN = _fit(lambda s: np.sin(np.pi / 2 * np.sqrt(s)) / np.sqrt(s), 4, 0, 1)
_ROOT_HALF = F32(0.5**0.5).view(I32)
_HARDWARE = contextvars.ContextVar("hardware_functions", default=False)


@contextlib.contextmanager
def hardware_functions() -> Iterator[None]:
    """Trace with the log, sine and cosine that a GPU has as instructions. The variates agree to rounding."""
    token = _HARDWARE.set(True)
    try:
        yield
    finally:
        _HARDWARE.reset(token)


def _horner(x: Array, coefficients: Sequence[Any]) -> Array:
    total = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


def signed(x: Array, word: Array) -> Array:
    """x, negated where the top bit of `word` is set."""
    return lax.bitcast_convert_type(lax.bitcast_convert_type(x, U32) ^ (word & U32(1 << 31)), F32)


def centred_uniform(word: Array) -> Array:
    """Uniform on [−1, 1]."""
    return word.astype(I32).astype(F32) * F32(2.0**-31)


def chi_square_2(word: Array) -> Array:
    """−2 log u, where u is uniform on (0, 1] and made from the word's top 31 bits."""
    u = (word >> U32(1)).astype(I32).astype(F32) * F32(2.0**-31) + F32(2.0**-32)
    if _HARDWARE.get():  # near u = 1 an approximate log may have the wrong sign
        return jnp.abs(lax.log2(u)) * F32(2 * np.log(2))  # type: ignore[attr-defined]
    shifted = lax.bitcast_convert_type(u, I32) - _ROOT_HALF
    fraction = lax.bitcast_convert_type((shifted & I32(0x7FFFFF)) + _ROOT_HALF, F32) - F32(1)
    return (shifted >> I32(23)).astype(F32) * F32(-2 * np.log(2)) + fraction * _horner(fraction, _LOG)


def polar(radius: Array, word: Array) -> tuple[Array, Array]:
    """radius · (cos θ, sin θ), for θ = 2π · word / 2³²."""
    if _HARDWARE.get():
        angle = word.astype(I32).astype(F32) * F32(np.pi * 2.0**-31)
        return radius * jnp.cos(angle), radius * jnp.sin(angle)
    radius = signed(radius, word + U32(1 << 30))  # the far half of the circle is the near half, negated
    t = centred_uniform(word << U32(1))
    return radius * _horner(t * t, _COS), radius * t * _horner(t * t, _SIN)


def expm1(x: Array) -> Array:
    """eˣ − 1 for x ≥ 0."""
    if not _HARDWARE.get():
        return jnp.expm1(x)
    series = x + x * x * _horner(x, [F32(1 / math.factorial(power)) for power in range(2, 12)])
    return jnp.where(x < F32(1), series, jnp.exp(x) - F32(1))


def normal_pair(first: Array, second: Array) -> tuple[Array, Array]:
    """Two independent standard normals, by Box and Muller's transform. They stay within ±6.67."""
    return polar(jnp.sqrt(chi_square_2(first)), second)


NORMAL_RANGE = 6.7


def normal_series(function: Callable[[Any], Any], tolerance: float = 1e-8) -> tuple[float, ...]:
    """A Chebyshev series, for `chebyshev`, that matches a smooth function over the normals' range."""
    series = np.polynomial.Chebyshev.interpolate(function, 400, (-NORMAL_RANGE, NORMAL_RANGE)).coef
    return tuple(series[: max(2, *np.flatnonzero(np.abs(series) > tolerance) + 1)])


def chebyshev(z: Array, series: Sequence[float]) -> Array:
    """The series at normals z, by Clenshaw's rule. In float32 its rounding would bias the variance."""
    twice = z.astype(jnp.float64) * (2 / NORMAL_RANGE)
    last: Any = 0.0
    current: Any = series[-1]
    for coefficient in series[-2:0:-1]:
        last, current = current, twice * current + (coefficient - last)
    return (0.5 * twice * current + (series[0] - last)).astype(F32)
