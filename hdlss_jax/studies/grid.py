"""The cells of a study, and the labels of its dimensions."""

import dataclasses
import itertools
import math
from typing import Any, NamedTuple

import jax
import numpy as np

from hdlss_jax._checks import MAX_D, InputError, brief, integer, real
from hdlss_jax.model.spiked import SpikedModel, check_model

MODEL_AXES = ("tail", "scores", "spike_scores", "sigma2", "tau2", "alpha")
AXES = (*MODEL_AXES, "n", "d")
MAX_CELLS = 10_000


class Point(NamedTuple):
    """One cell."""

    model: SpikedModel
    n: int
    d: int


class Grid(NamedTuple):
    """The dimensions with their lengths, and the cells in row-major order."""

    sizes: dict[str, int]
    points: list[Point]

    def array(self, values: list[Any]) -> np.ndarray:
        """One value or vector for each cell, laid out over the dimensions."""
        stacked = np.array(values)
        return stacked.reshape((*self.sizes.values(), *stacked.shape[1:]))


def spaced(name: str, text: str) -> list[float]:
    """`first:last:count` as a list: evenly spaced for alpha, and evenly in the logarithm otherwise."""
    try:
        first, last, count = map(float, text.split(":"))
    except ValueError:
        raise InputError(f"{name} must be numbers or a range first:last:count, not {brief(text)}") from None
    low = -1e300 if name == "alpha" else 0
    first, last = (real(f"each end of the range of {name}", end, low, 1e300, strict=True) for end in (first, last))
    space = np.linspace if name == "alpha" else np.geomspace
    values = space(first, last, integer(f"{name}'s count", count, 1, MAX_CELLS))
    return _whole(values) if name in ("n", "d") else [float(f"{value:.12g}") for value in values]


def _whole(values: np.ndarray) -> list[Any]:
    return list(dict.fromkeys(round(float(f"{x:.14g}")) if math.isfinite(x) else x for x in values.tolist()))


def _levels(name: str, value: Any) -> list[Any] | None:
    """The values along a dimension, or None if `value` is just one."""
    if isinstance(value, str) and name in ("sigma2", "tau2", "alpha", "n", "d"):
        return spaced(name, value)
    if isinstance(value, np.ndarray | jax.Array) and value.ndim:
        rounded = name == "d" and value.dtype.kind == "f" and value.ndim == 1  # np.logspace gives a d such as 316.2
        return _whole(np.asarray(value)) if rounded else value.tolist()
    if isinstance(value, list | range) or (isinstance(value, tuple) and name not in ("sigma2", "alpha")):
        return list(value[: MAX_CELLS + 1])
    return None


def make_grid(model: SpikedModel, n: Any, d: Any, **changes: Any) -> Grid:
    """The grid over the arguments that are lists. `n` may be a function of d."""
    given = {name: value for name, value in changes.items() if value is not None} | {"n": n, "d": d}
    axes = {name: levels for name in AXES if name in given and (levels := _levels(name, given[name])) is not None}
    for name, levels in axes.items():
        if not levels:
            raise InputError(f"{name} must not be an empty list")
    if math.prod(map(len, axes.values())) > MAX_CELLS:
        raise InputError(f"the grid over {', '.join(axes)} is past the limit of {MAX_CELLS:,} cells")
    model, points = check_model(model), []
    for values in itertools.product(*axes.values()):
        cell = given | dict(zip(axes, values, strict=True))
        size, count = integer("d", cell.pop("d"), 1, MAX_D), cell.pop("n")
        changed = dataclasses.replace(model, **cell)
        points.append(Point(changed, changed.check_n(count(size) if callable(count) else count), size))
    return Grid({name: len(levels) for name, levels in axes.items()}, points)


def describe(value: Any) -> str:
    """Text that tells one of a model's parts from any other, and is the same in every process."""
    return ",".join(f"{x!r}".removesuffix(".0") for x in value) if isinstance(value, tuple) else repr(value)


def coordinates(grid: Grid) -> dict[str, tuple[tuple[str, ...], np.ndarray]]:
    """Each part of the model, n and d, along the dimension that it varies over, if any."""
    result: dict[str, Any] = {}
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
