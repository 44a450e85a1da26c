"""The limit as a control variate.

A replicate's control is its limit less the limit's mean, so the control's own mean is 0. Where the limit's mean has
no formula, each replicate gets an estimate of its own, from extra replicates of the limit alone. That estimate's
error is then part of the control's spread, and any part of a study holds all that its controlled means need.
"""

import contextlib
import dataclasses
import functools
import math
import operator
from collections.abc import Callable, Generator, Iterator, Sequence

import jax
import numpy as np

from hdlss_jax._checks import InputError
from hdlss_jax.backend.arrays import power_of_two
from hdlss_jax.engine import costs
from hdlss_jax.engine.driver import Batch, CellFields, Driver
from hdlss_jax.engine.evaluation import STATISTICS
from hdlss_jax.engine.fields import FIELDS, GEOMETRY_AXES
from hdlss_jax.engine.jobs import Job
from hdlss_jax.engine.plan import Plan
from hdlss_jax.limits.at_dimension import field_law, frozen_model, has_formula
from hdlss_jax.model.classes import Population, models_of
from hdlss_jax.model.spiked import SpikedModel

CONTROL = "control"  # the group of arrays that goes beside a cell's fields
Arrays = dict[str, np.ndarray]

_FIRST_EXTRA = 2**62  # the number of the first extra replicate, which no study reaches
_FEWEST_EXTRAS = 16  # for each replicate. With K of them, no standard error falls more than √K times.
_MOST_TIME = 3  # that the extras take, over that of the study. More would bring a precision at most 25% sooner.
_ALWAYS_ALLOWED = 128  # extras, however quick the study is, so that a good control gains a digit
_PIECE_SECONDS = 2.0  # of extras, between the batches that are handed on to a file or a progress bar
_MOST_ENTRIES = 2**22  # in one replicate's extras, which are held together: 32 MiB
_ENTRY_SECONDS = 5e-9  # to draw one score of an extra replicate, or to write and add up one of its entries
_MOST_TWO_SPIKE_CELLS = 16  # their quadratures take half a second each, so a larger grid is sooner served by extras


def _limit_plan(plan: Plan) -> Plan:
    """The plan of a cell's limit with its statistics, and without the components that are the same every time."""
    if plan.statistics:
        fields = tuple(name for name in plan.layout.fields if name not in GEOMETRY_AXES)
        layout = dataclasses.replace(plan.limit.layout, k=plan.layout.k, fields=fields)
        return dataclasses.replace(plan.limit, layout=layout, statistics=plan.statistics)
    if plan.limit.layout.problem.form == "spherical":
        return dataclasses.replace(plan, components=min(plan.components, max(plan.layout.q, 1))).limit
    return plan.limit


def _extra_seconds(plan: Plan) -> float:
    """The time of one extra replicate. Where the limit has a closed form, that is little more than its draws."""
    layout = plan.layout
    written = _ENTRY_SECONDS * sum(math.prod(layout.sizes.shape(name)) for name in layout.fields)
    if layout.problem.form == "spherical":
        return written + _ENTRY_SECONDS * layout.observations * layout.rows**2 * layout.spike_law.effort
    return written + costs.replicate_seconds(plan)


def _formula_model(population: Population, plan: Plan) -> SpikedModel | None:
    """The model whose laws give the means of a cell's main fields at the limit, if they do so without sampling."""
    frozen = frozen_model(population, plan.d, plan.d) if isinstance(population, SpikedModel) else None
    return frozen if frozen and has_formula(frozen, plan.layout.n, plan.layout.center) else None


@functools.lru_cache(maxsize=1024)
def _mean(frozen: SpikedModel, field: str, n: int, center: bool, index: tuple[int, ...]) -> float:
    return field_law(frozen, field, n, center, *index).mean()


def _means_by_formula(frozen: SpikedModel, plan: Plan) -> Arrays:
    """The means of the spikes' entries of each main field. The other entries of the limit never vary."""
    means = {}
    for name in FIELDS:
        shape = tuple(min(length, frozen.m) for length in plan.shapes[name])
        values = [_mean(frozen, name, plan.layout.n, plan.layout.center, index) for index in np.ndindex(shape)]
        means[name] = np.reshape(values, (1, *shape)) * (plan.d if name == "eigenvalues" else 1)
    return means


def _controlled_names(plan: Plan) -> list[str]:
    """The fields and statistics that have a control. An interval has no mean, and a procedure no limit."""
    return [*plan.reported_fields, *(statistic.name for statistic in plan.statistics if not statistic.interval)]


def _flat(fields: CellFields) -> Arrays:
    """A cell's fields and statistics, by name."""
    return {name: x for name, x in fields.items() if not isinstance(x, dict)} | fields.get(STATISTICS, {})


def _group_means(batches: Iterator[Batch], size: int) -> Callable[[int], list[Arrays]]:
    """A function that gives, for each cell, the means of so many further groups of `size` replicates.

    A group is added up whole, so its mean has the same bits wherever the batches happen to end.
    """
    held: list[list[Arrays]] = []
    available = 0

    def means(x: np.ndarray, groups: int) -> np.ndarray:
        with np.errstate(all="ignore"):  # a statistic may be infinite at the limit
            return np.ascontiguousarray(np.moveaxis(x.reshape(groups, size, *x.shape[1:]), 1, -1)).mean(-1)

    def take(count: int) -> list[Arrays]:
        nonlocal held, available
        parts = []
        while count:
            while available < size:
                batch = next(batches)
                held, available = [*held, list(map(_flat, batch.fields))], available + len(batch.replicates)
            whole, groups = _joined(held), min(available // size, count)
            used = groups * size
            parts.append([{name: means(x[:used], groups) for name, x in cell.items()} for cell in whole])
            held = [[{name: x[used:] for name, x in cell.items()} for cell in whole]]
            available, count = available - used, count - groups
        return _joined(parts)

    return take


def _joined(parts: Sequence[list[Arrays]]) -> list[Arrays]:
    return parts[0] if len(parts) == 1 else jax.tree.map(lambda *x: np.concatenate(x), *parts)


class Controls:
    """Where the limit's mean comes from in each of a job's cells.

    Attributes:
        with_limit: the cells that have a control.
        sampled: for those of them that need extra replicates, the plan of those.
        extra_seconds: about how long one core takes over one extra replicate of all those cells.
    """

    def __init__(self, job: Job) -> None:
        self.job = job
        self.with_limit = [cell for cell, x in enumerate(job.populations) if models_of(x)[0].has_limit]
        if not self.with_limit:
            law = models_of(job.populations[0])[0].scores
            raise InputError(f"control=True needs a limit, and theory gives none: scores={law} has no fourth moment")
        models = {cell: _formula_model(job.populations[cell], job.plans[cell]) for cell in self.with_limit}
        most_spikes = 2 if sum(x is not None and x.m == 2 for x in models.values()) <= _MOST_TWO_SPIKE_CELLS else 1
        self._models = {cell: model for cell, model in models.items() if model and model.m <= most_spikes}
        plans = {cell: job.plans[cell] for cell in self.with_limit}
        self.sampled = {
            cell: _limit_plan(plan)
            for cell, plan in plans.items()
            if cell not in self._models or plan.statistics or plan.reported_fields != FIELDS
        }
        self.extra_seconds = sum(map(_extra_seconds, self.sampled.values()))

    @functools.cached_property
    def by_formula(self) -> dict[int, Arrays]:
        """The means that need no extra replicates, by cell."""
        return {cell: _means_by_formula(model, self.job.plans[cell]) for cell, model in self._models.items()}

    def extras(self, seconds: float) -> int:
        """How many extra replicates each replicate should have, if it takes so many seconds itself.

        With K of them, the variance is in proportion to u + 1/K, where u is the share that the limit leaves
        unexplained. That is about n·Σλ²/(Σλ)² over the tail. The time to a precision is least at K = √(ratio/u),
        where `ratio` is a replicate's time over an extra's.
        """
        if not self.sampled:
            return 0
        entries, unexplained = 0, 1.0
        for cell, plan in self.sampled.items():
            entries += sum(map(math.prod, plan.shapes.values()))
            tail = models_of(self.job.populations[cell])[0].spectrum(plan.d)
            unexplained = min(unexplained, plan.layout.n / max(tail.effective_dimension(), 1))
        ratio = seconds / self.extra_seconds
        best = min(math.sqrt(ratio / unexplained), max(_MOST_TIME * ratio, _ALWAYS_ALLOWED), _MOST_ENTRIES / entries)
        return max(power_of_two(best), _FEWEST_EXTRAS)


class ControlledDriver:
    """A study's driver, whose cells also give their controls.

    Args:
        driver: it runs each of the job's plans, and then each plan's limit.
        extras: how many extra replicates of the limit each replicate has.
        replicates: about how many will be run.
    """

    def __init__(self, driver: Driver, controls: Controls, extras: int, replicates: int) -> None:
        self._driver, self._controls, self._extras = driver, controls, extras
        self.cells, self.seed = driver.cells, driver.seed
        self.device_kind, self.kernel = driver.device_kind, driver.kernel
        self._limits = controls.job.other_driver(controls.sampled, replicates * extras) if controls.sampled else None
        self._extra_seconds = extras * controls.extra_seconds  # for one replicate
        self._own_share = driver.seconds / (driver.seconds + self._extra_seconds)  # of the time

    def shapes(self, index: int) -> CellFields:
        """A cell's fields in one batch, as shapes."""
        shapes = self._driver.shapes(index)
        if index not in self._controls.with_limit:
            return shapes
        return shapes | {CONTROL: {name: _flat(shapes)[name] for name in _controlled_names(self.cells[index].plan)}}

    def few_seconds(self) -> int:
        """How many replicates make a few seconds' work."""
        return math.ceil(self._driver.few_seconds() * self._own_share)

    def _with_controls(self, batch: Batch, limits: dict[int, Arrays], means: dict[int, Arrays]) -> Batch:
        """`limits` has the statistics at each replicate's own limit, and `means` what the extra replicates gave."""
        cells = list(batch.fields)
        for cell in self._controls.with_limit:
            limit = limits.get(cell, {}) | batch.fields[len(self._controls.job.plans) + cell]
            known, controls = means.get(cell, {}) | self._controls.by_formula.get(cell, {}), {}
            for name in _controlled_names(self.cells[cell].plan):
                varying = (slice(None), *map(slice, known[name].shape[1:]))
                controls[name] = np.zeros(limit[name].shape)
                with np.errstate(all="ignore"):
                    controls[name][varying] = limit[name][varying] - known[name]
            cells[cell] = cells[cell] | {CONTROL: controls}
        return Batch(batch.replicates, cells)

    def _pieces(self, batch: Batch) -> Iterator[Batch]:
        """A batch in parts whose extra replicates take a few seconds at most."""
        step = math.ceil(_PIECE_SECONDS / self._extra_seconds) if self._extra_seconds else len(batch.replicates)
        for rows in (slice(at, at + step) for at in range(0, len(batch.replicates), step)):
            yield Batch(batch.replicates[rows], jax.tree.map(operator.itemgetter(rows), batch.fields))

    def run(self, replicates: range, advance: Callable[[float], None] = lambda _: None) -> Generator[Batch, None, None]:
        """The replicates in order. `advance` is told of work as it is done, in units of a replicate."""
        with contextlib.ExitStack() as stack:

            def sampled(numbers: range, size: int) -> Callable[[int], dict[int, Arrays]]:
                if self._limits is None or not numbers:
                    return lambda count: {}
                take = _group_means(stack.enter_context(contextlib.closing(self._limits.run(numbers))), size)
                return lambda count: dict(zip(self._controls.sampled, take(count), strict=True))

            start, stop = (_FIRST_EXTRA + self._extras * end for end in (replicates.start, replicates.stop))
            means = sampled(range(start, stop), self._extras)
            limits = sampled(replicates if self.cells[0].plan.statistics else range(0), 1)
            batches = self._driver.run(replicates, lambda done: advance(done * self._own_share))
            for batch in stack.enter_context(contextlib.closing(batches)):
                for piece in self._pieces(batch):
                    count = len(piece.replicates)
                    yield self._with_controls(piece, limits(count), means(count))
                    advance(count * (1 - self._own_share))
