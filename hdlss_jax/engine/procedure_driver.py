"""A driver that also runs users' procedures on each replicate that the engine finishes."""

import contextlib
import math
import time
import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from hdlss_jax.backend.blas import single_blas_thread
from hdlss_jax.backend.threads import cores
from hdlss_jax.engine.driver import Batch, Cell, CellFields, Driver
from hdlss_jax.engine.evaluation import FAILED, STATISTICS, TRUTH
from hdlss_jax.engine.fields import GEOMETRY_AXES
from hdlss_jax.engine.on_card import write
from hdlss_jax.engine.rehearsal import Rehearsal
from hdlss_jax.procedures.running import Outcome, Part, can_be_sent, runner

# Where a procedure runs changes no value, so these choices can go by the clock.
POOL_SECONDS = 2.0  # work that repays starting processes, each of which imports the user's libraries
_SENDING_SECONDS = 3e-8  # for each number of a small data set. A procedure that is quicker than that stays here.
_ROUND_SECONDS = 2.0  # between the batches that are handed on, to a file or a progress bar
_FIRST_ROUND_SECONDS = 0.1  # a short round, which shows how long a replicate really takes
_PARTS_A_PROCESS = 4  # in a round, so that none is left waiting long for the others


class ProcedureDriver(Driver):
    """A driver whose first cells are those of a rehearsal.

    Attributes:
        failures: for each of those cells and each procedure, the message of each replicate that failed.
    """

    def __init__(self, rehearsal: Rehearsal, cells: Sequence[Cell], **options: Any) -> None:
        super().__init__(cells, rehearsal.seed, **options)
        self._rehearsal, self._seconds = rehearsal, max(rehearsal.seconds, 1e-6)
        self._processes = options.get("threads") or cores()
        self.failures: list[dict[str, dict[int, str]]] = [{x: {} for x in forms} for forms in rehearsal.forms]

    def shapes(self, index: int) -> CellFields:
        shapes = {name: shape for name, shape in super().shapes(index).items() if name not in GEOMETRY_AXES}
        for name, form in self._rehearsal.forms[index].items() if index < len(self.failures) else ():
            for role, part in ((STATISTICS, form.values), (TRUTH, form.truths), (FAILED, {name: ()})):
                arrays = {key: jax.ShapeDtypeStruct((1, *shape), np.float64) for key, shape in part.items()}
                shapes[role] = shapes.get(role, {}) | arrays
        return shapes

    def few_seconds(self) -> int:
        return max(1, min(super().few_seconds(), int(2 * _ROUND_SECONDS * self._processes / self._seconds)))

    def _repays_a_pool(self, remaining: int) -> bool:
        rehearsal = self._rehearsal
        sent = sum(math.prod(cell.plan.shapes.get("rest_gram", (0,))) for cell in self.cells)
        worth_it = remaining * self._seconds > POOL_SECONDS and self._seconds > 2 * sent * _SENDING_SECONDS
        return self._processes > 1 and worth_it and can_be_sent(rehearsal.procedures, rehearsal.populations)

    def _parts(self, batch: Batch, pieces: int) -> Iterator[tuple[int, Part]]:
        rehearsal, count = self._rehearsal, len(batch.replicates)
        step = math.ceil(count / math.ceil(pieces / len(rehearsal.sources)))
        for cell, sources in enumerate(rehearsal.sources):
            for invariant, source in sources.items():
                procedures = {name: x for name, x in rehearsal.procedures.items() if x.invariant == invariant}
                for at in range(0, count if procedures else 0, step):
                    arrays = tuple(batch.fields[cell][name][at : at + step] for name in GEOMETRY_AXES if invariant)
                    replicates = batch.replicates[at : at + step]
                    yield cell, Part(source, procedures, rehearsal.forms[cell], self.seed, replicates, arrays)

    def _with_outcomes(self, batch: Batch, outcomes: Iterator[tuple[tuple[int, Part], Outcome]]) -> Batch:
        count, first = len(batch.replicates), batch.replicates.start
        cells = [{name: x for name, x in fields.items() if name not in GEOMETRY_AXES} for fields in batch.fields]
        for (cell, part), outcome in outcomes:
            failed = {name: np.isin(part.replicates, list(messages)) for name, messages in outcome.failures.items()}
            for role, arrays in ((STATISTICS, outcome.values), (TRUTH, outcome.truths), (FAILED, failed)):
                whole = cells[cell].setdefault(role, {})
                for key, values in arrays.items():
                    if key not in whole:
                        whole[key] = np.empty((count, *values.shape[1:]))
                    whole[key][part.replicates.start - first : part.replicates.stop - first] = values
            for name, messages in outcome.failures.items():
                self.failures[cell][name] |= messages
        return Batch(batch.replicates, cells)

    def _warn_of_failures(self, replicates: range) -> None:
        for name, procedure in self._rehearsal.procedures.items():
            failed = [(cell, x) for cell, own in enumerate(self.failures) for x in own[name] if x in replicates]
            if failed:
                (cell, replicate), total = failed[0], len(replicates) * len(self.failures)
                plan = self.cells[cell].plan
                n, test = plan.layout.classes or (plan.layout.n, plan.layout.test)
                call = f"n={n}, d={plan.d}, test={test}, seed={self.seed}, replicate={replicate}"
                call += f", directions={plan.layout.q}"
                call += f", invariant=True, method={plan.method!r}" * procedure.invariant
                warnings.warn(
                    f"statistics[{name!r}] failed on {len(failed):,} of {total:,} data sets, and is NaN there. "
                    f"The first: {self.failures[cell][name][replicate]}. "
                    f"To replay it, call the function on hd.data_set(model, {call})",
                    RuntimeWarning,
                    stacklevel=2,
                )

    def run(
        self,
        replicates: range,
        advance: Callable[[float], None] = lambda _: None,
        into: Sequence[CellFields] | None = None,
    ) -> Generator[Batch, None, None]:
        # Rounds are shorter than the engine's blocks. A resumed run redoes its block, and so gets the same bits.
        blocks = super().run(range(replicates.start - replicates.start % self.block, replicates.stop))
        with contextlib.ExitStack() as stack:
            stack.enter_context(single_blas_thread())
            stack.callback(blocks.close)
            run_parts, processes, rounds = stack.enter_context(runner(1)), 1, 0
            for block in blocks:
                at = max(replicates.start - block.replicates.start, 0)
                while at < len(block.replicates):
                    if processes == 1 and rounds < 2 and self._repays_a_pool(replicates.stop - block.replicates[at]):
                        run_parts, processes = stack.enter_context(runner(self._processes)), self._processes
                    seconds = _ROUND_SECONDS if rounds or processes > 1 else _FIRST_ROUND_SECONDS
                    rows = slice(at, at + processes * max(1, int(seconds / self._seconds)))
                    batch = Batch(block.replicates[rows], jax.tree.map(lambda x, rows=rows: x[rows], block.fields))
                    parts = list(self._parts(batch, _PARTS_A_PROCESS * processes if processes > 1 else 1))
                    start = time.perf_counter()
                    batch = self._with_outcomes(batch, zip(parts, run_parts([part for _, part in parts]), strict=True))
                    self._seconds = (time.perf_counter() - start) * processes / len(batch.replicates)
                    at, rounds = rows.stop, rounds + 1
                    first = batch.replicates.start - replicates.start
                    for out, fields in zip(into or (), batch.fields, strict=False):
                        write(out, slice(first, first + len(batch.replicates)), fields)
                    advance(len(batch.replicates))
                    yield batch
        self._warn_of_failures(replicates)
