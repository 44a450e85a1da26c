"""Users' arrays: their type, and work on them in parts."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from hdlss_jax._checks import InputError, brief

_THREADS = min(os.cpu_count() or 1, 8)  # more would only wait for the interpreter


def as_numbers(name: str, value: Any) -> np.ndarray:
    """`value` as a float64 array."""
    try:
        array = np.asarray(value)
    except (TypeError, ValueError):
        array = np.asarray(None)
    if array.dtype.kind not in "iuf":
        raise InputError(f"{name} must be a number or an array of numbers, not {brief(value)}")
    return array.astype(float, copy=False)


def in_parts(function: Callable[[np.ndarray], np.ndarray], x: np.ndarray, size: int) -> np.ndarray:
    """A function of each row of x, in parts that stay in cache and share the cores."""
    if len(x) <= size:
        return function(x)
    first = function(x[:1])
    out = np.empty((len(x), *first.shape[1:]), first.dtype)

    def fill(at: int) -> None:
        out[at : at + size] = function(x[at : at + size])

    with ThreadPoolExecutor(_THREADS) as pool:
        list(pool.map(fill, range(0, len(x), size)))
    return out
