"""The cells of a study, and the labels of its dimensions."""

import dataclasses
import inspect
import itertools
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import xarray as xr

from hdlss_jax._checks import MAX_D, InputError, brief, integer
from hdlss_jax._ranges import MAX_CELLS, count_cells, spaced, whole
from hdlss_jax.model.classes import Classes, Population, check_observations, models_of

MODEL_AXES = ("tail", "scores", "spike_scores", "sigma2", "tau2", "alpha")
AXES = (*MODEL_AXES, "n", "d")
# As xarray takes one: dimensions, values, and perhaps attributes.
Coordinate = tuple[tuple[str, ...], np.ndarray] | tuple[tuple[str, ...], np.ndarray, dict[str, str]]
# One value; or several, to make a dimension, as a list, an array or text such as "1e2:1e8:13".
Numbers = float | str | Sequence[float | tuple[float, ...]] | np.ndarray | jax.Array
_MAY_BE_FUNCTIONS = ("model", "n", "d", "test")


class Point(NamedTuple):
    """One cell. `labels` has its value of each of the grid's names."""

    model: Population
    n: int | tuple[int, ...]
    d: int
    test: int | tuple[int, ...]
    labels: dict[str, object]


class Grid(NamedTuple):
    """The dimensions with their lengths, the cells in row-major order, and the names beyond `AXES`."""

    sizes: dict[str, int]
    points: list[Point]
    other_names: tuple[str, ...]

    def array(self, values: Sequence[object]) -> np.ndarray:
        """One value or vector for each cell, laid out over the dimensions."""
        stacked = np.array(values)
        return stacked.reshape((*self.sizes.values(), *stacked.shape[1:]))


def grid_names(ds: xr.Dataset) -> tuple[str, ...]:
    """The names that a study's cells may differ in, in the order of its dimensions."""
    return *json.loads(ds.attrs.get("design", "[]")), *AXES


def varying_names(ds: xr.Dataset) -> list[str]:
    """Those that do differ: d and n first, if they are dimensions, then the other dimensions, then the rest."""
    names = dict.fromkeys(("d", "n", *grid_names(ds)))
    varying = [name for name in names if name in ds.coords and len(np.unique(ds[name].values)) > 1]
    return sorted(varying, key=lambda name: name not in ds.dims)


def _levels(name: str, value: object, per_class: bool) -> Sequence[object] | None:
    """The values along a dimension, or None if `value` is just one."""
    if isinstance(value, str) and (name in ("sigma2", "tau2", "alpha", "n", "d") or value.count(":") == 2):
        return spaced(name, value)
    if isinstance(value, np.ndarray | jax.Array) and value.ndim:
        rounded = name == "d" and value.dtype.kind == "f" and value.ndim == 1  # np.logspace gives a d such as 316.2
        return whole(np.asarray(value)) if rounded else value.tolist()
    holds_one = name in ("sigma2", "alpha") or (per_class and name in ("n", "test"))
    if isinstance(value, list | range) or (isinstance(value, tuple) and not holds_one):
        return list(value[: MAX_CELLS + 1])
    return None


def _arguments(name: str, function: Any, known: Sequence[str]) -> dict[str, str]:
    """The names of the grid that a function takes, by the names of its parameters."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # a built-in that does not say
        return {"": "d"}
    named = [x for x in parameters if x.kind not in (x.VAR_POSITIONAL, x.VAR_KEYWORD)]
    taken = {x.name: x.name for x in named if x.name in known and x.name != name and x.kind != x.POSITIONAL_ONLY}
    needed = [x.name for x in named if x.default is x.empty and x.name not in taken]
    if name == "n" and not taken and len(needed) <= 1:  # a function of d, whatever it calls it
        return {"": "d"}
    if needed:
        raise InputError(f"{name} is a function of {needed[0]}, so {needed[0]}= must be given")
    return taken


def _resolved(
    given: dict[str, Any], functions: Mapping[str, dict[str, str]], until: str | None = None
) -> dict[str, Any]:
    """One cell's values, with each function called once those that it takes are known; or just `until` one is."""
    values, waiting = {name: value for name, value in given.items() if name not in functions}, dict(functions)
    while waiting and until not in values:
        if "d" in values:
            values["d"] = integer("d", values["d"], 1, MAX_D)
        name = next((name for name, taken in waiting.items() if values.keys() >= set(taken.values())), None)
        if name is None:
            raise InputError(f"{' and '.join(waiting)} are functions of each other")
        keywords = {parameter: values[key] for parameter, key in waiting.pop(name).items()}
        values[name] = given[name](*[keywords.pop("")] if "" in keywords else [], **keywords)
    return values


def _point(values: dict[str, Any], changes: Sequence[str]) -> Point:
    population, parts = values.pop("model"), {name: values[name] for name in changes}
    models = [dataclasses.replace(model, **parts) for model in models_of(population)]
    if not isinstance(population, Classes):
        population = models[0]
    elif parts:
        population = dataclasses.replace(population, model=models)
    training, testing = check_observations(population, values["n"], values["test"])
    n, test = (training, testing) if isinstance(population, Classes) else (training[0], testing[0])
    d = integer("d", values["d"], 1, MAX_D)
    labels = values | {"n": n, "d": d, "test": test}
    for name in (name for name in MODEL_AXES if name in changes or name not in values):
        own = [getattr(model, name) for model in models]
        labels[name] = own[0] if len(set(own)) == 1 else " | ".join(map(describe, own))
    return Point(population, n, d, test, labels)


def make_grid(model: Population | Callable[..., Population], design: Mapping[str, object], **given: Any) -> Grid:
    """The grid over the arguments that are lists.

    `given` has n, d, test and the model's parts, and `design` the user's own names. The model, n, d and test may
    be functions of any of those. A part that the model's function does not take replaces that part of its result.
    """
    everything: dict[str, Any] = {"model": model, **design}
    given = everything | {k: v for k, v in given.items() if v is not None or k not in MODEL_AXES}
    known = [name for name in given if name != "model"]
    functions = {x: _arguments(x, given[x], known) for x in _MAY_BE_FUNCTIONS if callable(given[x])}
    for name in design.keys() - {name for taken in functions.values() for name in taken.values()}:
        raise InputError(f"{name}= is not an option of study, and no function for the model, n, d or test takes it")
    changes = [name for name in MODEL_AXES if name in given and name not in functions.get("model", {})]

    def axes(per_class: bool) -> dict[str, Sequence[object]]:
        names = [name for name in (*design, "test", *AXES) if name in given]
        found = {name: levels for name in names if (levels := _levels(name, given[name], per_class)) is not None}
        for name in (name for name, levels in found.items() if not levels):
            raise InputError(f"{name} must not be an empty list")
        return found

    # A tuple of n is one count for each class, if the model has classes.
    if "model" in functions:
        first = given | {name: levels[0] for name, levels in axes("n" not in functions["model"]).items()}
        model = _resolved(first, functions, until="model")["model"]
    levels = axes(isinstance(model, Classes))
    count_cells(levels)
    cells = (given | dict(zip(levels, values, strict=True)) for values in itertools.product(*levels.values()))
    points = [_point(_resolved(cell, functions), changes) for cell in cells]
    has_test = "test" in levels or any(np.any(point.test) for point in points)
    return Grid({name: len(x) for name, x in levels.items()}, points, (*design, *["test"] * has_test))


def describe(value: object) -> str:
    """Text that tells one of a model's parts from any other, and is the same in every process."""
    if isinstance(value, str):
        return value
    if inspect.isfunction(value) or inspect.isclass(value):
        return value.__qualname__
    if isinstance(value, float | tuple | list):
        return ",".join(f"{x!r}".removesuffix(".0") for x in (value if not isinstance(value, float) else [value]))
    return repr(value)


def coordinates(grid: Grid) -> dict[str, Coordinate]:
    """Each of the grid's names, over the dimensions that it varies along."""
    result: dict[str, Coordinate] = {}
    for name in (*grid.other_names, *AXES):
        values = [x.item() if isinstance(x := point.labels[name], np.generic) else x for point in grid.points]
        if not all(isinstance(value, int | float) for value in values):
            labels = {id(value): describe(value) for value in {id(value): value for value in values}.values()}
            values = [labels[id(value)] for value in values]
        table = grid.array([int(x) if isinstance(x, bool) else x for x in values])
        varies = [name] if name in grid.sizes else [
            dim for axis, dim in enumerate(grid.sizes) if np.any(table != table.take([0], axis))
        ]  # fmt: skip
        line = np.asarray(table[tuple(slice(None) if dim in varies else 0 for dim in grid.sizes)])
        if name in grid.sizes and len(set(line.tolist())) < len(line):
            raise InputError(f"{name} lists a value twice: {brief(line.tolist())}")
        result[name] = tuple(varies), line
    return result
