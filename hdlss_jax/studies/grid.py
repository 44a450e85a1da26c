"""The cells of a study, and the labels of its dimensions."""

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from hdlss_jax._checks import MAX_D, InputError, brief, integer
from hdlss_jax._ranges import MAX_CELLS, count_cells, spaced, whole
from hdlss_jax.model.spiked import SpikedModel, check_model

MODEL_AXES = ("tail", "scores", "spike_scores", "sigma2", "tau2", "alpha")
AXES = (*MODEL_AXES, "n", "d")
# As xarray takes one: dimensions, values, and perhaps attributes.
Coordinate = tuple[tuple[str, ...], np.ndarray] | tuple[tuple[str, ...], np.ndarray, dict[str, str]]
# One value; or several, to make a dimension, as a list, an array or text such as "1e2:1e8:13".
Numbers = float | str | Sequence[float | tuple[float, ...]] | np.ndarray | jax.Array


class Point(NamedTuple):
    """One cell."""

    model: SpikedModel
    n: int
    d: int


class Grid(NamedTuple):
    """The dimensions with their lengths, and the cells in row-major order."""

    sizes: dict[str, int]
    points: list[Point]

    def array(self, values: Sequence[object]) -> np.ndarray:
        """One value or vector for each cell, laid out over the dimensions."""
        stacked = np.array(values)
        return stacked.reshape((*self.sizes.values(), *stacked.shape[1:]))


def _levels(name: str, value: object) -> Sequence[object] | None:
    """The values along a dimension, or None if `value` is just one."""
    if isinstance(value, str) and name in ("sigma2", "tau2", "alpha", "n", "d"):
        return spaced(name, value)
    if isinstance(value, np.ndarray | jax.Array) and value.ndim:
        rounded = name == "d" and value.dtype.kind == "f" and value.ndim == 1  # np.logspace gives a d such as 316.2
        return whole(np.asarray(value)) if rounded else value.tolist()
    if isinstance(value, list | range) or (isinstance(value, tuple) and name not in ("sigma2", "alpha")):
        return list(value[: MAX_CELLS + 1])
    return None


def make_grid(model: SpikedModel, n: Numbers | Callable[[int], float], d: Numbers, **changes: object) -> Grid:
    """The grid over the arguments that are lists. `n` may be a function of d."""
    given = {name: value for name, value in changes.items() if value is not None} | {"n": n, "d": d}
    axes = {name: levels for name in AXES if name in given and (levels := _levels(name, given[name])) is not None}
    for name, levels in axes.items():
        if not levels:
            raise InputError(f"{name} must not be an empty list")
    count_cells(axes)
    model, points = check_model(model), []
    for values in itertools.product(*axes.values()):
        cell: dict[str, Any] = given | dict(zip(axes, values, strict=True))
        size, count = integer("d", cell.pop("d"), 1, MAX_D), cell.pop("n")
        changed = dataclasses.replace(model, **cell)
        points.append(Point(changed, changed.check_n(count(size) if callable(count) else count), size))
    return Grid({name: len(levels) for name, levels in axes.items()}, points)


def describe(value: object) -> str:
    """Text that tells one of a model's parts from any other, and is the same in every process."""
    return ",".join(f"{x!r}".removesuffix(".0") for x in value) if isinstance(value, tuple) else repr(value)


def coordinates(grid: Grid) -> dict[str, Coordinate]:
    """Each part of the model, n and d, along the dimension that it varies over, if any."""
    result: dict[str, Coordinate] = {}
    for name in AXES:
        values = [getattr(point if name in ("n", "d") else point.model, name) for point in grid.points]
        if not all(isinstance(value, int | float) for value in values):
            labels = {value: describe((value,) if isinstance(value, float) else value) for value in set(values)}
            values = [labels[value] for value in values]
        along = name if name in grid.sizes else "d" if name == "n" and len(set(values)) > 1 else None
        line = grid.array(values)[tuple(slice(None) if axis == along else 0 for axis in grid.sizes)]
        if along == name and len(set(line.tolist())) < len(line):
            raise InputError(f"{name} lists a value twice: {brief(line.tolist())}")
        result[name] = ((along,) if along else (), np.asarray(line))
    return result
