"""Checks on what users pass in. Each failure is one line that names the argument."""

import contextlib
import math
import numbers
import os
import sys
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, cast

MAX_N = 2048
MAX_D = 10**18
MAX_STREAMED_D = 10**13
MAX_DIRECTIONS = 2 * MAX_N

_ROOT = Path("/")
_FEW_ENTRIES = 2**20  # 8 MiB fits anywhere, and takes less time to fill than the limits take to read
_USABLE_SHARE = 0.8  # of free memory; the rest is for the work of filling it
_BRIEF = 60  # characters, which leave half a line for the rest of a message


class InputError(ValueError):
    """An argument that the library cannot use. It is a ValueError whose one line names the argument.

    >>> import hdlss_jax as hd
    >>> try:
    ...     hd.SpikedModel(tau2=-1)
    ... except hd.InputError as error:
    ...     print(error)
    tau2 must be at least 0, not -1
    """


def brief(value: object) -> str:
    """A value's repr, cut to fit in a one-line message."""
    text = " ".join(repr(value).split())
    return text if len(text) <= _BRIEF else text[: _BRIEF - 3] + "..."


def _scalar(value: Any) -> Any:
    """The Python number in a NumPy or JAX scalar; anything else unchanged."""
    try:
        return value.item() if getattr(value, "shape", None) == () else value
    except TypeError:  # a tracer has no value
        return value


def integer(name: str, value: object, low: int = 1, high: int = 2**63 - 1) -> int:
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


def real(name: str, value: object, low: float = -math.inf, high: float = math.inf, *, strict: bool = False) -> float:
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


def choice(name: str, value: object, options: Collection[str]) -> str:
    """`value`, if it is one of `options`."""
    if not isinstance(value, str) or value not in options:
        raise InputError(f"{name} must be one of {', '.join(options)}; got {brief(value)}")
    return value


def flag(name: str, value: object) -> bool:
    """`value`, if it is True or False."""
    if not isinstance(_scalar(value), int) or value not in (0, 1):
        raise InputError(f"{name} must be True or False, not {brief(value)}")
    return bool(value)


def check_path(name: str, path: object) -> Path:
    """A file's path with its links followed, so that one file has one name."""
    if not isinstance(path, str | os.PathLike) or not str(path):
        raise InputError(f"{name} must be the path of a file, not {brief(path)}")
    return Path(path).expanduser().resolve()


def check_output(name: str, path: Path) -> None:
    """Refuse now a path that could not be written after the run."""
    if not path.parent.is_dir() or path.is_dir():
        raise InputError(f"{name} must be a file in a folder that exists, not {brief(str(path))}")


def _words(path: Path) -> list[str]:
    """The words in one of Linux's status files; none where there is no such file."""
    try:
        return path.read_text().split()
    except OSError:
        return []


def _cgroup_limits() -> Iterator[int]:
    """The bytes allowed by this process's control group and by those above it, as Slurm and containers set them."""
    for line in _words(_ROOT / "proc/self/cgroup"):
        controllers, _, group = line.partition(":")[2].partition(":")
        if controllers and "memory" not in controllers.split(","):
            continue
        folder, file = ("memory", "memory.limit_in_bytes") if controllers else ("", "memory.max")  # versions 1 and 2
        own = Path(group.lstrip("/"))
        for level in (own, *own.parents):
            limit = _words(_ROOT / "sys/fs/cgroup" / folder / level / file)
            yield from map(int, filter(str.isdecimal, limit))


def free_memory() -> float:
    """The bytes that this process may still take, within the machine, its control group and `ulimit -v`."""
    if sys.platform == "win32":
        return math.inf
    import resource

    page = os.sysconf("SC_PAGE_SIZE")
    mapped, resident = (page * int(pages) for pages in _words(_ROOT / "proc/self/statm")[:2] or "00")
    free = min([page * os.sysconf("SC_PHYS_PAGES"), *_cgroup_limits()]) - resident
    cap = resource.getrlimit(resource.RLIMIT_AS)[0]
    return free if cap == resource.RLIM_INFINITY else min(free, cap - mapped)


def check_room(name: str, entries: float, remedy: str = "") -> None:
    """Refuse now what needs more float64 numbers than this process can hold."""
    if entries < _FEW_ENTRIES:
        return
    import numpy as np  # here, so that `hdlss --help` need not wait for it

    with contextlib.suppress(MemoryError, ValueError):
        if 8 * entries < _USABLE_SHARE * free_memory():
            np.empty(int(entries))
            return
    advice = f": {remedy}" if remedy else ""
    raise InputError(f"{name} needs at least {entries / 2**27:,.1f} GiB, more than memory holds{advice}")


def check_replicates(count: int, remedy: str) -> None:
    """Refuse, before any model is planned, more replicates than memory holds at one component each."""
    check_room("the result", 2 * 3 * count, remedy)  # an eigenvalue, an inner product and an angle, and their limits


def check_seed(seed: object) -> int:
    """A seed as an int."""
    return integer("seed", seed, 0, 2**64 - 1)


def check_version(version: object) -> None:
    """Refuse a `version=` that a file could not store."""
    if not isinstance(version, str | int | None):
        raise InputError(f"version must be text or a whole number, not {brief(version)}")
