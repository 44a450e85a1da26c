"""The CPU's cores, and NumPy work shared among them."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np

Item = TypeVar("Item")
_MOST_THREADS = 8  # more would only wait for the interpreter


def cores() -> int:
    """How many this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def side_by_side(task: Callable[[Item], None], items: Iterable[Item]) -> None:
    """Run a task on each item, sharing the cores."""
    items = list(items)
    if len(items) == 1:
        return task(items[0])
    with ThreadPoolExecutor(min(cores(), _MOST_THREADS)) as pool:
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
