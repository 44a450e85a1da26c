"""The CPU's cores, and NumPy work shared among them."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np


def cores() -> int:
    """How many this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def side_by_side(task: Callable[[Any], None], items: Iterable[Any]) -> None:
    """Run a task on each item, sharing the cores."""
    with ThreadPoolExecutor(min(cores(), 8)) as pool:  # more would only wait for the interpreter
        list(pool.map(task, items))


def in_parts(function: Callable[[np.ndarray], np.ndarray], x: np.ndarray, size: int) -> np.ndarray:
    """A function of each row of x, in parts that stay in cache and share the cores."""
    if len(x) <= size:
        return function(x)
    first = function(x[:1])
    out = np.empty((len(x), *first.shape[1:]), first.dtype)

    def fill(at: int) -> None:
        out[at : at + size] = function(x[at : at + size])

    side_by_side(fill, range(0, len(x), size))
    return out
