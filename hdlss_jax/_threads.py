"""The CPU's cores, and NumPy work shared among them."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np


def cores() -> int:
    """How many this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_parts(function: Callable[[np.ndarray], np.ndarray], x: np.ndarray, size: int) -> np.ndarray:
    """A function of each row of x, in parts that stay in cache and share the cores."""
    if len(x) <= size:
        return function(x)
    first = function(x[:1])
    out = np.empty((len(x), *first.shape[1:]), first.dtype)

    def fill(at: int) -> None:
        out[at : at + size] = function(x[at : at + size])

    with ThreadPoolExecutor(min(cores(), 8)) as pool:  # more would only wait for the interpreter
        list(pool.map(fill, range(0, len(x), size)))
    return out
