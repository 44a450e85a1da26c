"""What is learnt of procedures before a run: the form of their answers, their speed, and whether they are invariant."""

import functools
import time
from collections.abc import Callable, Iterator, Mapping, Sequence

from hdlss_jax._checks import InputError
from hdlss_jax.backend.blas import single_blas_thread
from hdlss_jax.backend.threads import cores
from hdlss_jax.engine.driver import Cell, Driver
from hdlss_jax.engine.fields import FIELD_AXES, GEOMETRY_AXES
from hdlss_jax.engine.sources import WholeSource, small_source
from hdlss_jax.model.classes import Population
from hdlss_jax.procedures.procedure import DataSet, Procedure
from hdlss_jax.procedures.running import Form, Source, describe_error
from hdlss_jax.procedures.small import CHECKED_DATA_SETS, check_invariance

_MOST_FAILURES = 50  # in a row at the start. One that works a tenth of the time gets past this in 99% of runs.
_SLOW_FIRST_CALL = 0.005  # seconds. It may have been imports or compiling, so a second call is timed too.


class Rehearsal:
    """The procedures of a job, tried on the first data sets of each cell.

    Args:
        make_driver: gives a driver of some cells, for about so many replicates.

    Attributes:
        sources: for each cell, that of its whole data sets and that of its small ones, by `invariant`.
        forms: for each cell, each procedure's.
        seconds: about how long one replicate of every cell takes, in one process.
    """

    def __init__(
        self,
        procedures: Mapping[str, Procedure],
        populations: Sequence[Population],
        cells: Sequence[Cell],
        seed: int,
        make_driver: Callable[[Sequence[Cell], int], Driver],
    ) -> None:
        self.procedures, self.populations, self.seed = procedures, populations, seed
        self._cells, self._make_driver, self.seconds = cells, make_driver, 0.0
        self.sources: list[dict[bool, Source]] = []
        for population, (plan, _) in zip(populations, cells, strict=True):
            whole = WholeSource(population, plan.layout, plan.d)
            for name in (name for name, procedure in procedures.items() if not procedure.invariant):
                whole.check_memory(name, cores())
            self.sources.append({False: whole, True: small_source(population, plan)})
        with single_blas_thread():
            self.forms = [{name: self._first_form(cell, name) for name in procedures} for cell in range(len(cells))]
            by_d = sorted(range(len(cells)), key=lambda cell: cells[cell].plan.d)
            for name in (name for name, procedure in procedures.items() if procedure.invariant):
                for cell in {by_d[0], by_d[len(by_d) // 2], by_d[-1]}:
                    check_invariance(name, procedures[name], list(self.data_sets(cell, True, range(CHECKED_DATA_SETS))))
        self._check_names()

    def data_sets(self, cell: int, invariant: bool, replicates: range) -> Iterator[DataSet]:
        """Some of a cell's data sets."""
        source = self.sources[cell][invariant]
        if not invariant:
            yield from source.data_sets(self.seed, replicates)
            return
        for done, (fields,) in self._make_driver([self._cells[cell]], len(replicates)).run(replicates):
            yield from source.data_sets(self.seed, done, *(fields[name] for name in GEOMETRY_AXES))

    def _first_form(self, cell: int, name: str) -> Form:
        procedure, errors = self.procedures[name], []
        answers = functools.partial(procedure.answers, name)
        for replicate in range(_MOST_FAILURES):
            (data,) = self.data_sets(cell, procedure.invariant, range(replicate, replicate + 1))
            try:
                times = [time.perf_counter()]
                while len(times) == 1 or (len(times) == 2 and times[1] - times[0] > _SLOW_FIRST_CALL and not cell):
                    form = Form.of(*answers(data.copy()))
                    times.append(time.perf_counter())
            except Exception as error:
                errors.append(error)
                continue
            self.seconds += times[-1] - times[-2]
            return form
        setting = f"n={len(data.X)}, d={data.d:.12g}"
        message = f"statistics[{name!r}] failed on each of the first {_MOST_FAILURES} data sets at {setting}"
        raise InputError(f"{message}: {describe_error(errors[0])}") from errors[0]

    def _check_names(self) -> None:
        def names(forms: dict[str, Form]) -> list[list[str]]:
            return [
                [key for form in forms.values() for key in part(form)]
                for part in (lambda x: x.values, lambda x: x.truths)
            ]

        variables = names(self.forms[0])[0] + [statistic.name for statistic in self._cells[0].plan.statistics]
        if clashes := [name for name in variables if variables.count(name) > 1 or name in FIELD_AXES]:
            raise InputError(f"statistics give the variable {clashes[0]!r}, but that name is taken")
        if any(list(map(sorted, names(forms))) != list(map(sorted, names(self.forms[0]))) for forms in self.forms):
            raise InputError("statistics: a procedure must give the same keys in every cell")
