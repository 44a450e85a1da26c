"""Checks on what users pass in. Each failure is one line that names the argument."""

import contextlib
import math
import numbers
import os
from collections.abc import Collection
from typing import Any, cast

MAX_N = 2048
MAX_D = 10**18
MAX_STREAMED_D = 10**13
MAX_DIRECTIONS = 2 * MAX_N


class InputError(ValueError):
    """An argument that the library cannot use."""


def brief(value: Any) -> str:
    """A value's repr, cut to fit in a one-line message."""
    text = " ".join(repr(value).split())
    return text if len(text) <= 60 else text[:57] + "..."


def _scalar(value: Any) -> Any:
    """The Python number in a NumPy or JAX scalar; anything else unchanged."""
    try:
        return value.item() if getattr(value, "shape", None) == () else value
    except TypeError:  # a tracer has no value
        return value


def integer(name: str, value: Any, low: int = 1, high: int = 2**63 - 1) -> int:
    """`value` as an int in [low, high]. Whole floats such as 1e6 count."""
    number = _scalar(value)
    whole = isinstance(number, numbers.Integral) or (isinstance(number, float) and number.is_integer())
    if not whole or isinstance(number, bool):
        raise InputError(f"{name} must be a whole number, not {brief(value)}")
    if number < low:
        raise InputError(f"{name} must be at least {low}, not {brief(number)}")
    if number > high:
        limit = f"{high:.0e}" if high >= 10**6 and math.log10(high).is_integer() else high
        raise InputError(
            f"{name}={brief(float(number) if 1e20 <= number <= 1e300 else number)} is past the limit of {limit}"
        )
    return int(number)


def real(name: str, value: Any, low: float = -math.inf, high: float = math.inf, *, strict: bool = False) -> float:
    """`value` as a finite float in [low, high], or in (low, high) if `strict`."""
    number = _scalar(value)
    if not isinstance(number, numbers.Real) or isinstance(number, bool) or not abs(cast(float, number)) <= 1.79e308:
        raise InputError(f"{name} must be a finite number, not {brief(number)}")
    result = float(number)
    if result < low or (strict and result == low):
        raise InputError(f"{name} must be {'above' if strict else 'at least'} {low:g}, not {result:g}")
    if result > high or (strict and result == high):
        raise InputError(f"{name} must be {'below' if strict else 'at most'} {high:g}, not {result:g}")
    return result


def choice(name: str, value: Any, options: Collection[str]) -> str:
    """`value`, if it is one of `options`."""
    if not isinstance(value, str) or value not in options:
        raise InputError(f"{name} must be one of {', '.join(options)}; got {brief(value)}")
    return value


def flag(name: str, value: Any) -> bool:
    """`value`, if it is True or False."""
    if not isinstance(_scalar(value), int) or value not in (0, 1):
        raise InputError(f"{name} must be True or False, not {brief(value)}")
    return bool(value)


def check_room(name: str, entries: float, remedy: str = "") -> None:
    """Refuse now what needs more float64 numbers than the machine, or this process, can hold."""
    import numpy as np  # here, so that `hdlss --help` need not wait for it

    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else 2**62
    with contextlib.suppress(MemoryError):
        if 8 * entries < 0.8 * memory:
            np.empty(int(entries))
            return
    advice = f": {remedy}" if remedy else ""
    raise InputError(f"{name} needs at least {entries / 2**27:,.1f} GiB, more than memory holds{advice}")


def check_replicates(count: int, remedy: str) -> None:
    """Refuse, before any model is planned, more replicates than memory holds at one component each."""
    check_room("the result", 2 * 3 * count, remedy)  # an eigenvalue, an inner product and an angle, and their limits
