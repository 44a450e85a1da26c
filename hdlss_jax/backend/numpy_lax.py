"""The parts of `jax.lax` that the package uses, for NumPy arrays. Each does what its namesake does.

One thing differs. An update writes in place, since a copy at each step would make a loop quadratic.
So update only the state of a loop, which is copied when the loop starts, and do not read the old value after.
"""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np
from jax import tree
from numpy.typing import DTypeLike

State = TypeVar("State")
Item = TypeVar("Item")
Value = TypeVar("Value")

population_count = np.bitwise_count
cummin = np.minimum.accumulate


def _copied(state: State) -> State:
    return tree.map(lambda x: x.copy() if isinstance(x, np.ndarray) else x, state)


def fori_loop(first: int, stop: int, step: Callable[[np.integer, State], State], state: State) -> State:
    state = _copied(state)
    for index in np.arange(first, stop, dtype=np.result_type(first, stop)):
        state = step(index, state)
    return state


def while_loop(goes_on: Callable[[State], bool], step: Callable[[State], State], state: State) -> State:
    state = _copied(state)
    while goes_on(state):
        state = step(state)
    return state


def scan(
    step: Callable[[State, Item], tuple[State, Value]], state: State, items: Item, reverse: bool = False
) -> tuple[State, Value]:
    leaves, structure = tree.flatten(items)
    outputs, direction = [], -1 if reverse else 1
    for row in zip(*(leaf[::direction] for leaf in leaves), strict=True):
        state, output = step(state, tree.unflatten(structure, row))
        outputs.append(output)
    return state, tree.map(lambda *rows: np.stack(rows), *outputs[::direction])


def map(function: Callable[[Item], Value], items: Item) -> Value:
    return scan(lambda _, item: (None, function(item)), None, items)[1]


def cond(test: bool, if_true: Callable[..., Value], if_false: Callable[..., Value], *operands: object) -> Value:
    return if_true(*operands) if test else if_false(*operands)


def platform_dependent(*operands: object, cpu: Callable[..., Value], default: Callable[..., Value]) -> Value:
    return cpu(*operands)


def _window(x: np.ndarray, first: int, size: int, axis: int) -> tuple[slice, ...]:
    first = min(int(first), x.shape[axis] - size)  # a window that would pass the end starts early
    return (*[slice(None)] * (axis % x.ndim), slice(first, first + size))


def dynamic_slice_in_dim(x: np.ndarray, first: int, size: int, axis: int = 0) -> np.ndarray:
    return x[_window(x, first, size, axis)]


def dynamic_update_slice_in_dim(x: np.ndarray, values: np.ndarray, first: int, axis: int) -> np.ndarray:
    x[_window(x, first, values.shape[axis], axis)] = values
    return x


def dynamic_update_index_in_dim(x: np.ndarray, values: np.ndarray, index: int, axis: int) -> np.ndarray:
    (x.swapaxes(0, axis) if axis else x)[index] = values
    return x


def pad(x: np.ndarray, value: float, widths: Sequence[tuple[int, int, int]]) -> np.ndarray:
    """A negative width cuts entries off. Nothing is put between entries."""
    axes = list(zip(x.shape, widths, strict=True))
    padded = np.full([before + size + after for size, (before, after, _) in axes], value, x.dtype)
    kept = x[tuple(slice(max(-before, 0), max(size + min(after, 0), 0)) for size, (before, after, _) in axes)]
    starts = (max(before, 0) for before, _, _ in widths)
    padded[tuple(slice(start, start + size) for start, size in zip(starts, kept.shape, strict=True))] = kept
    return padded


def bitcast_convert_type(x: np.ndarray, dtype: DTypeLike) -> np.ndarray:
    return x.view(dtype)


def stop_gradient(x: Value) -> Value:
    return x
