"""What a study's dataset holds, and where each cell's fields go in it."""

import hashlib
import json
import re
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr

from hdlss_jax._checks import InputError, brief
from hdlss_jax.engine.driver import Batch, CellFields
from hdlss_jax.engine.evaluation import FAILED, STATISTICS, TRUTH
from hdlss_jax.engine.fields import FIELD_AXES
from hdlss_jax.engine.hosts import Runner
from hdlss_jax.engine.jobs import Job
from hdlss_jax.engine.plan import Plan
from hdlss_jax.engine.simulate import versions
from hdlss_jax.model.classes import Classes, models_of
from hdlss_jax.model.growth import tail_growth
from hdlss_jax.model.tails import Explicit
from hdlss_jax.random.bits import STREAM_VERSION
from hdlss_jax.studies.control import CONTROL
from hdlss_jax.studies.grid import AXES, MODEL_AXES, Coordinate, Grid, Point, coordinates, describe

FORMAT, FORMAT_VERSION = "hdlss_jax study", 1
_STATISTICS_VERSION = 2  # raise it when a built-in statistic is rewritten, so that stored ones are compared by value
REPLICATE, COMPLETED = "replicate", "completed"
EXTRAS = "control_replicates"  # the attribute of a study with controls: how many extra replicates each one has
# `scores` and `spike_scores` are coordinates too, which name the laws.
_RENAMED = {"scores": "pc_scores", "spike_scores": "spike_z"}


class Variable(NamedTuple):
    """A variable over replicates. `sizes` has its other dimensions, in order."""

    sizes: dict[str, int]
    role: str  # "field", "limit", "statistic", "interval", "truth", "failed" or "control"

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one replicate."""
        return tuple(self.sizes.values())


class Schema(NamedTuple):
    """The coordinates and attributes, the variables over replicates, and the cells."""

    frame: xr.Dataset
    variables: dict[str, Variable]
    grid: Grid
    has_limit: list[bool]  # for each cell. Where theory gives none, the limits stay NaN.

    def blank(self, count: int) -> dict[str, np.ndarray]:
        """Every variable for `count` replicates, as NaN. That stays where a cell has fewer entries than another."""
        return {name: np.full((count, *variable.shape), np.nan, "<f8") for name, variable in self.variables.items()}

    def fill(self, arrays: dict[str, np.ndarray], batch: Batch, start: int = 0) -> None:
        """Copy a batch from the driver into the variables, from the row `start` on."""
        rows, cells = slice(start, start + len(batch.replicates)), len(self.grid.points)
        for cell, position in enumerate(np.ndindex(*self.grid.sizes.values())):
            limit = batch.fields[cells + cell] if self.has_limit[cell] else {}
            for name, values in _named(batch.fields[cell], limit).items():
                if name in arrays:
                    arrays[name][(rows, *position, *map(slice, values.shape[1:]))] = values


def _named(fields: CellFields, limit: CellFields) -> CellFields:
    """One cell's arrays, by the names of the study's variables."""
    named = {_RENAMED.get(name, name): fields[name] for name in FIELD_AXES if name in fields}
    named |= {f"limit_{_RENAMED.get(name, name)}": limit[name] for name in FIELD_AXES if name in limit}
    named |= fields.get(STATISTICS, {})
    named |= {f"{CONTROL}_{_RENAMED.get(name, name)}": x for name, x in fields.get(CONTROL, {}).items()}
    return named | {f"{role}_{name}": x for role in (TRUTH, FAILED) for name, x in fields.get(role, {}).items()}


def _variables(grid: Grid, shapes: list[CellFields], intervals: dict[str, bool]) -> dict[str, Variable]:
    """`intervals` has every variable of a statistic, and whether it is one. A field with no entries is left out."""
    axes = {_RENAMED.get(name, name): dims for name, dims in FIELD_AXES.items()}
    variables = {}
    for name in dict.fromkeys(name for cell in shapes for name in cell):
        own = [cell[name].shape[1:] for cell in shapes if name in cell]
        if len(set(map(len, own))) > 1:
            raise InputError(f"statistics[{name!r}] must have the same number of axes in every cell")
        role, _, base = ("statistic", "", name) if name in intervals else name.partition("_")
        role, base = (role, base) if role in ("statistic", "limit", TRUTH, FAILED, CONTROL) else ("field", name)
        if role in ("field", "limit", CONTROL) and base in axes:
            dims = axes[base]
        else:
            interval = role == "statistic" and intervals[base]
            dims = tuple(f"{base}_axis{i}" for i in range(len(own[0]) - interval)) + ("bound",) * interval
            role = "interval" if interval else role
        if all(largest := list(map(max, zip(*own, strict=True)))):
            variables[name] = Variable(grid.sizes | dict(zip(dims, largest, strict=True)), role)
    return variables


def _is_plain(point: Point) -> bool:
    """Whether a cell's coordinates are those of one spiked model that has a limit, as the theory of rates needs."""
    model = point.model
    if isinstance(model, Classes) or not model.has_limit or not model.m:
        return False
    return all(describe(getattr(model, name)) == describe(point.labels[name]) for name in MODEL_AXES)


def _settings(grid: Grid, plans: Sequence[Plan]) -> dict[str, Coordinate]:
    """What is fixed in each cell, as coordinates over the grid."""
    dims, models = tuple(grid.sizes), [models_of(point.model)[0] for point in grid.points]
    most = max(1, *(model.m for model in models))
    growth = {model: tail_growth(model) for model in set(models)}

    def per_spike(rows: Iterable[Sequence[float] | np.ndarray]) -> Coordinate:
        return (*dims, "spike"), grid.array([[*row, *[np.nan] * (most - len(row))] for row in rows])

    settings: dict[str, Coordinate] = {
        "population_eigenvalues": per_spike(
            model.eigenvalues(plan.d) for model, plan in zip(models, plans, strict=True)
        ),
        "spike_exponents": per_spike(model.exponents for model in models),
        "tail_exponent": (dims, grid.array([growth[model].power for model in models])),
        "fluctuation_exponent": (dims, grid.array([growth[model].fluctuation for model in models])),
        "cell_method": (dims, grid.array([plan.method for plan in plans])),
        "error_bound": (dims, grid.array([plan.error_bound for plan in plans])),
    }
    if not all(plain := list(map(_is_plain, grid.points))):
        settings["plain_model"] = dims, grid.array(plain).astype(np.int8)
    for number, tail in enumerate(dict.fromkeys(model.tail for model in models)):
        if isinstance(tail, Explicit):
            settings[f"tail_values{number}"] = (f"tail_row{number}",), tail.values, {"tail": repr(tail)}
    return settings


def _intervals(job: Job) -> dict[str, bool]:
    """Every variable that a statistic or a procedure gives, and whether it is an interval."""
    intervals = {statistic.name: statistic.interval for statistic in job.plans[0].statistics}
    for name, procedure in job.statistics.procedures.items():
        intervals |= dict.fromkeys(job.rehearsal.forms[0][name].values, procedure.interval)
    return intervals


def _check_names(grid: Grid, job: Job, settings: Collection[str], controlled: bool) -> None:
    taken = {*settings, *AXES, *_RENAMED.values(), REPLICATE, COMPLETED, "bound", "."}.union(*FIELD_AXES.values())
    taken |= {f"{FAILED}_{name}" for name in job.statistics.procedures}
    taken |= {f"{CONTROL}_{_RENAMED.get(name, name)}" for name in (*FIELD_AXES, *_intervals(job)) if controlled}
    users = [(name, "statistics") for name in _intervals(job)] + [(name, "a design") for name in grid.other_names]
    for name, user in users:
        reserved = name in taken or name in FIELD_AXES or re.search(r"^(limit|truth)_|_axis\d+$", name)
        if reserved or "/" in name or not name.isprintable():
            raise InputError(f"{user} cannot use the name {brief(name)} in a study: it is taken, or holds a '/'")
        taken.add(name)


def _populations(grid: Grid) -> dict[str, str]:
    """Where the coordinates may not say all of each cell's population, a digest that does."""
    if all(_is_plain(point) and models_of(point.model)[0].vectors is None for point in grid.points):
        return {}
    return {"model": hashlib.sha256(repr([point.model for point in grid.points]).encode()).hexdigest()[:16]}


def make_schema(grid: Grid, job: Job, driver: Runner, extras: int | None = None) -> Schema:
    """The schema of a study whose driver runs each of the job's plans, and then each plan's limit.

    `extras` is how many extra replicates each replicate's control has, or None for a study with no controls.
    """
    plans, procedures, layout = job.plans, job.statistics.procedures, job.plans[0].layout
    # Cells with one layout have one shape, but for what their procedures give.
    examples = {cell if procedures else (x.layout, x.components, x.statistics): cell for cell, x in enumerate(plans)}
    shapes = [_named(driver.shapes(cell), driver.shapes(len(plans) + cell)) for cell in examples.values()]
    settings = _settings(grid, plans)
    coords = coordinates(grid) | settings
    _check_names(grid, job, settings, extras is not None)

    traced = {(x.name, x.identity, x.interval) for plan in plans for x in plan.statistics}
    every = sorted(traced | {(name, x.identity, x.interval) for name, x in procedures.items()})
    methods = sorted({plan.method for plan in plans})
    tolerances: list[float | None] = [*sorted({plan.tolerance for plan in plans if plan.method == "binned"})]
    identity = {
        "seed": driver.seed,
        "random stream": STREAM_VERSION,
        **{name: [coords[name][0], coords[name][1].tolist()] for name in (*grid.other_names, *AXES)},
        **_populations(grid),
        "method": [[plan.method for plan in plans], *(tolerances or [None])],
        "center": layout.center,
        "components": [plan.components for plan in plans],
        "directions": [plan.layout.q for plan in plans],
        "keep": plans[0].keep,
        "statistics": every,
        **({} if extras is None else {CONTROL: True}),
    }
    first = grid.points[0]
    fixed = [f"{name}={describe(first.labels[name])}" for name in MODEL_AXES if not coords[name][0]]
    if isinstance(first.model, Classes):
        fixed.append(f"means={first.model.means} times d^({first.model.alpha:g}/2) in the first cell")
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
    attrs |= {"design": json.dumps(grid.other_names)} if grid.other_names else {}
    attrs |= {} if extras is None else {EXTRAS: extras}
    variables = _variables(grid, shapes, _intervals(job))
    for variable in variables.values():  # so that a slice of the dataset keeps its numbering
        coords |= {
            dim: ((dim,), np.arange(size)) for dim, size in variable.sizes.items() if dim not in (*grid.sizes, "bound")
        }
    has_limit = [models_of(point.model)[0].has_limit for point in grid.points]
    return Schema(xr.Dataset(coords=coords, attrs=attrs), variables, grid, has_limit)
