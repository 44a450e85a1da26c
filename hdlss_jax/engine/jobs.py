"""Setting up a run, for `simulate`, `study` and `data_set` alike."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hdlss_jax._checks import check_seed, flag, integer
from hdlss_jax.engine.driver import Cell, Driver
from hdlss_jax.engine.evaluation import Statistics
from hdlss_jax.engine.fields import GEOMETRY_AXES
from hdlss_jax.engine.pipeline import parameters
from hdlss_jax.engine.plan import Plan, make_plan
from hdlss_jax.engine.procedure_driver import ProcedureDriver
from hdlss_jax.engine.rehearsal import Rehearsal
from hdlss_jax.engine.sources import WholeSource, small_source
from hdlss_jax.model.classes import Counts, Population
from hdlss_jax.procedures.procedure import DataSet, Procedure


class Job:
    """Planned cells with a seed. `options` are the driver's: the device, the threads and so on."""

    def __init__(
        self,
        populations: Sequence[Population],
        plans: Sequence[Plan],
        statistics: Statistics,
        seed: int,
        **options: Any,
    ) -> None:
        self.populations, self.plans, self.statistics = populations, plans, statistics
        self.seed, self._options = check_seed(seed), options
        self._cells = [Cell(plan, parameters(population)) for population, plan in zip(populations, plans, strict=True)]

    @functools.cached_property
    def rehearsal(self) -> Rehearsal:
        """Of the procedures. It is made once, however many drivers are."""
        return Rehearsal(
            self.statistics.procedures, self.populations, self._cells, self.seed,
            lambda cells, replicates: Driver(cells, self.seed, replicates=replicates, **self._options),
        )  # fmt: skip

    def driver(self, replicates: int, *, with_limits: bool = False, remember: bool = False) -> Driver:
        """A driver for about so many replicates of each cell, and then perhaps of each cell's limit."""
        cells = self._cells + [Cell(cell.plan.limit, cell.numbers) for cell in self._cells if with_limits]
        options: dict[str, Any] = self._options | {"replicates": replicates, "remember": remember}
        if self.statistics.procedures:
            return ProcedureDriver(self.rehearsal, cells, **options)
        return Driver(cells, self.seed, **options)

    def other_driver(self, plans: Mapping[int, Plan], replicates: int) -> Driver:
        """A driver for some cells' models under other plans, which are given by cell. It runs no procedure."""
        cells = [Cell(plan, self._cells[cell].numbers) for cell, plan in plans.items()]
        options: dict[str, Any] = self._options | {"kernel": "auto", "batch_size": None}  # those are for its own plans
        return Driver(cells, self.seed, replicates=replicates, **options)


def data_set(
    model: Population,
    *,
    n: Counts,
    d: float,
    seed: int,
    replicate: int = 0,
    test: Counts = 0,
    invariant: bool = False,
    method: str = "auto",
    directions: int | None = None,
    tolerance: float | None = None,
) -> DataSet:
    """The data set that a `Procedure` gets in one replicate: to try a function on, or to replay a failure.

    Args:
        model, n, d, seed, test, method, directions, tolerance: as they were given to `simulate` or `study`.
        replicate: its number.
        invariant: as for the procedure.

    Returns:
        The data, and the truth behind them.

    >>> from hdlss_jax import SpikedModel
    >>> data_set(SpikedModel(), n=5, d=100, test=3, seed=0)
    <DataSet: replicate 0 of seed 0 at d=100; X (5, 100), X_test (3, 100), U (1, 100)>
    """
    statistics = Statistics({"data_set": Procedure(lambda data: np.nan, invariant=flag("invariant", invariant))})
    options: dict[str, Any] = {"method": method, "directions": directions, "tolerance": tolerance, "components": 1}
    plan = make_plan(model, n=n, d=d, test=test, statistics=statistics, **options)
    seed, first = check_seed(seed), integer("replicate", replicate, 0)
    if not invariant:
        source = WholeSource(model, plan.layout, plan.d)
        source.check_memory("data_set", 1)
        return next(source.data_sets(seed, range(first, first + 1)))
    ((done, (fields,)),) = Driver([Cell(plan, parameters(model))], seed).run(range(first, first + 1))
    return next(small_source(model, plan).data_sets(seed, done, *(fields[name] for name in GEOMETRY_AXES)))
