"""What a study's dataset holds, and where each cell's fields go in it."""

import json
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr

from hdlss_jax._checks import InputError, brief
from hdlss_jax.engine.driver import Batch, CellFields, Driver
from hdlss_jax.engine.evaluation import STATISTICS, TRUTH, TracedStatistic
from hdlss_jax.engine.fields import FIELD_AXES
from hdlss_jax.engine.plan import Plan
from hdlss_jax.engine.simulate import versions
from hdlss_jax.model.growth import tail_growth
from hdlss_jax.model.tails import Explicit
from hdlss_jax.random.bits import STREAM_VERSION
from hdlss_jax.studies.grid import AXES, Coordinate, Grid, coordinates, describe

FORMAT, FORMAT_VERSION = "hdlss_jax study", 1
_STATISTICS_VERSION = 2  # raise it when a built-in statistic is rewritten, so that stored ones are compared by value
REPLICATE, COMPLETED = "replicate", "completed"
# `scores` and `spike_scores` are coordinates too, which name the laws.
_RENAMED = {"scores": "pc_scores", "spike_scores": "spike_z"}


class Variable(NamedTuple):
    """A variable over replicates. `sizes` has its other dimensions, in order."""

    sizes: dict[str, int]
    role: str  # "field", "limit", "statistic", "interval" or "truth"

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one replicate."""
        return tuple(self.sizes.values())


class Schema(NamedTuple):
    """The coordinates and attributes, the variables over replicates, and the cells."""

    frame: xr.Dataset
    variables: dict[str, Variable]
    grid: Grid

    def blank(self, count: int) -> dict[str, np.ndarray]:
        """Every variable for `count` replicates, as NaN. That stays where a cell has fewer entries than another."""
        return {name: np.full((count, *variable.shape), np.nan, "<f8") for name, variable in self.variables.items()}

    def fill(self, arrays: dict[str, np.ndarray], batch: Batch, start: int = 0) -> None:
        """Copy a batch from the driver into the variables, from the row `start` on."""
        rows, cells = slice(start, start + len(batch.replicates)), len(self.grid.points)
        for cell, position in enumerate(np.ndindex(*self.grid.sizes.values())):
            for name, values in _named(batch.fields[cell], batch.fields[cells + cell]).items():
                arrays[name][(rows, *position, *map(slice, values.shape[1:]))] = values


def _named(fields: CellFields, limit: CellFields) -> CellFields:
    """One cell's arrays, by the names of the study's variables."""
    named = {_RENAMED.get(name, name): fields[name] for name in FIELD_AXES if name in fields}
    named |= {f"limit_{_RENAMED.get(name, name)}": limit[name] for name in FIELD_AXES if name in limit}
    return named | fields.get(STATISTICS, {}) | {f"truth_{name}": x for name, x in fields.get(TRUTH, {}).items()}


def _variables(grid: Grid, shapes: list[CellFields], statistics: dict[str, TracedStatistic]) -> dict[str, Variable]:
    axes = {_RENAMED.get(name, name): dims for name, dims in FIELD_AXES.items()}
    variables = {}
    for name in shapes[0]:
        own = [cell[name].shape[1:] for cell in shapes]
        if len(set(map(len, own))) > 1:
            raise InputError(f"statistics[{name!r}] must have the same number of axes in every cell")
        role, _, base = ("statistic", "", name) if name in statistics else name.partition("_")
        role, base = (role, base) if role in ("statistic", "limit", "truth") else ("field", name)
        if base in statistics:
            interval = role == "statistic" and statistics[base].interval
            dims = tuple(f"{base}_axis{i}" for i in range(len(own[0]) - interval)) + ("bound",) * interval
            role = "interval" if interval else role
        else:
            dims = axes[base]
        largest = map(max, zip(*own, strict=True))
        variables[name] = Variable(grid.sizes | dict(zip(dims, largest, strict=True)), role)
    return variables


def _settings(grid: Grid, plans: list[Plan]) -> dict[str, Coordinate]:
    """What is fixed in each cell, as coordinates over the grid."""
    dims, models = tuple(grid.sizes), [point.model for point in grid.points]
    most = max(model.m for model in models)
    growth = {model: tail_growth(model) for model in set(models)}

    def per_spike(rows: Iterable[Sequence[float] | np.ndarray]) -> Coordinate:
        return (*dims, "spike"), grid.array([[*row, *[np.nan] * (most - len(row))] for row in rows])

    settings: dict[str, Coordinate] = {
        "population_eigenvalues": per_spike(point.model.eigenvalues(point.d) for point in grid.points),
        "spike_exponents": per_spike(model.exponents for model in models),
        "tail_exponent": (dims, grid.array([growth[model].power for model in models])),
        "fluctuation_exponent": (dims, grid.array([growth[model].fluctuation for model in models])),
        "cell_method": (dims, grid.array([plan.method for plan in plans])),
        "error_bound": (dims, grid.array([plan.error_bound for plan in plans])),
    }
    for number, tail in enumerate(dict.fromkeys(model.tail for model in models)):
        if isinstance(tail, Explicit):
            settings[f"tail_values{number}"] = (f"tail_row{number}",), tail.values, {"tail": repr(tail)}
    return settings


def make_schema(grid: Grid, plans: list[Plan], driver: Driver, tolerance: float) -> Schema:
    """The schema of a study whose driver runs each plan, and then each plan's limit."""
    layout, statistics = plans[0].layout, {named.name: named for named in plans[0].statistics}
    examples = {(plan.layout, plan.components, plan.statistics): cell for cell, plan in enumerate(plans)}
    shapes = {key: (driver.shapes(cell), driver.shapes(len(plans) + cell)) for key, cell in examples.items()}
    coords = coordinates(grid) | _settings(grid, plans)
    taken = {*coords, *_RENAMED.values(), REPLICATE, COMPLETED, "bound", "."}.union(*FIELD_AXES.values())
    for name in statistics:
        if name in taken or re.search(r"^(limit|truth)_|_axis\d+$", name) or "/" in name or not name.isprintable():
            raise InputError(f"statistics cannot use the name {brief(name)} in a study: it is taken, or holds a '/'")

    every = sorted({(x.name, x.program.digest, x.interval) for plan in plans for x in plan.statistics})
    methods = sorted({plan.method for plan in plans})
    identity = {
        "seed": driver.seed,
        "random stream": STREAM_VERSION,
        **{name: [coords[name][0], coords[name][1].tolist()] for name in AXES},
        "method": [[plan.method for plan in plans], tolerance if "binned" in methods else None],
        "center": layout.center,
        "components": [plan.components for plan in plans],
        "directions": [plan.layout.q for plan in plans],
        "keep": plans[0].keep,
        "statistics": every,
    }
    fixed = (f"{name}={describe(getattr(grid.points[0].model, name))}" for name in AXES[:-2] if name not in grid.sizes)
    attrs = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "random_stream_version": STREAM_VERSION,
        "statistics_version": _STATISTICS_VERSION,
        "model": "; ".join(fixed),
        "seed": driver.seed,
        "method": ", ".join(methods),
        "center": int(layout.center),
        "device": driver.device_kind,
        "kernel": driver.kernel,
        "versions": json.dumps(versions()),
        "identity": json.dumps(identity),
    }
    variables = _variables(grid, [_named(*pair) for pair in shapes.values()], statistics)
    for variable in variables.values():  # so that a slice of the dataset keeps its numbering
        coords |= {
            dim: ((dim,), np.arange(size)) for dim, size in variable.sizes.items() if dim not in (*AXES, "bound")
        }
    return Schema(xr.Dataset(coords=coords, attrs=attrs), variables, grid)
