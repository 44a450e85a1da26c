"""A grid of simulations in one call."""

import contextlib
import functools
import math
import os
import secrets
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

import jax
import xarray as xr

from hdlss_jax._checks import check_path, check_replicates, check_room, flag, integer
from hdlss_jax.engine.driver import Batch
from hdlss_jax.engine.evaluation import Statistic, check_statistics
from hdlss_jax.engine.hosts import Hosts, Runner
from hdlss_jax.engine.jobs import Job
from hdlss_jax.engine.plan import make_plan
from hdlss_jax.engine.progress import show_progress
from hdlss_jax.engine.simulate import binning_advice, check_memory
from hdlss_jax.model.classes import Counts, Population
from hdlss_jax.model.scores import ScoreLaw
from hdlss_jax.model.tails import Tail
from hdlss_jax.procedures.procedure import Procedure
from hdlss_jax.studies.control import ControlledDriver, Controls
from hdlss_jax.studies.grid import Numbers, make_grid
from hdlss_jax.studies.schema import EXTRAS, REPLICATE, Schema, make_schema
from hdlss_jax.studies.stopping import FIRST_ROUND, check_targets, needed_replicates
from hdlss_jax.studies.storage import check_file_support, stored_number

_USUAL_REPLICATES = 1000
_MOST_REPLICATES = 10**7  # with `standard_error`, so that a target that is out of reach still ends
_TOO_LARGE = "lower replicates or components, or write the study to a file with out="


class Store(Protocol):
    """Where a study's replicates go."""

    completed: int

    def reserve(self, count: int) -> None:
        """Make room for `count` replicates."""

    def append(self, batch: Batch) -> None:
        """Add the next replicates."""

    def dataset(self, count: int) -> xr.Dataset:
        """The first `count` replicates."""


class MemoryStore:
    """The store of a study that has no file."""

    def __init__(self, schema: Schema) -> None:
        self.schema, self.completed, self._arrays = schema, 0, schema.blank(0)

    def reserve(self, count: int) -> None:
        check_room("the result", count * sum(math.prod(v.shape) for v in self.schema.variables.values()), _TOO_LARGE)
        old, self._arrays = self._arrays, self.schema.blank(count)
        for name, values in old.items():
            self._arrays[name][: len(values)] = values

    def append(self, batch: Batch) -> None:
        self.schema.fill(self._arrays, batch, self.completed)
        self.completed += len(batch.replicates)

    def dataset(self, count: int) -> xr.Dataset:
        variables = self.schema.variables.items()
        data = {name: ((REPLICATE, *v.sizes), self._arrays[name][:count], {"role": v.role}) for name, v in variables}
        return self.schema.frame.assign(data).assign_attrs(status="complete")


def _open_store(schema: Schema, driver: Runner, path: Path | None) -> contextlib.AbstractContextManager[Store]:
    if path is None:
        return contextlib.nullcontext(MemoryStore(schema))
    check_file_support()
    from hdlss_jax.studies.writing import file_store  # only here, so that a study in memory needs no HDF5

    return file_store(schema, driver, path)


def study(
    model: Population | Callable[..., Population],
    *,
    n: Numbers | Callable[..., float | Counts],
    d: Numbers | Callable[..., float],
    test: Numbers | Callable[..., float | Counts] = 0,
    alpha: Numbers | None = None,
    sigma2: Numbers | None = None,
    tau2: Numbers | None = None,
    tail: Tail | Sequence[Tail] | None = None,
    scores: ScoreLaw | Sequence[ScoreLaw] | None = None,
    spike_scores: ScoreLaw | Sequence[ScoreLaw | None] | None = None,
    replicates: float | None = None,
    standard_error: float | Mapping[str, float] | None = None,
    control: bool = False,
    seed: int | None = None,
    out: str | os.PathLike[str] | None = None,
    method: str = "auto",
    center: bool = False,
    components: int | None = None,
    directions: int | None = None,
    keep: Iterable[str] = (),
    statistics: Mapping[str, Statistic | Procedure] | None = None,
    tolerance: float | None = None,
    device: jax.Device | str | None = None,
    kernel: str = "auto",
    threads: int | None = None,
    batch_size: int | None = None,
    compile: bool | None = None,
    distributed: bool = False,
    progress: bool | None = None,
    **design: object,
) -> xr.Dataset | None:
    """`simulate` over a grid, as an `xarray.Dataset` with the limit beside each field.

    All cells of a replicate share their random draws, so they are correlated.

    Args:
        model: the population, but for the parts that the next arguments replace.
        n, d, test, alpha, sigma2, tau2, tail, scores, spike_scores: a list, or a range such as "1e2:1e8:13",
            makes a dimension. A tuple of `alpha` or `sigma2` is per spike, and with `Classes` one of `n` or
            `test` is per class. The model, `n`, `d` and `test` may each be a function of the others, by name.
        design: any further names that those functions take, each with a value or a list of them.
        replicates: how many, by default 1,000; with `standard_error`, the most, by default 1e7.
        standard_error: run until the mean of `angles`, or of each named variable, is this precise in every cell.
        control: also estimate each mean with the limit as a control variate, which needs far fewer replicates
            where d is large. `hd.summarize` gives it as `controlled`, and `standard_error` then applies to it.
        seed: if None, that of the file at `out`, or else a new one, which the result records.
        out: a NetCDF file to write as the study runs. The same call resumes it, and more replicates extend it.
        distributed: share the work among the processes of `jax.distributed`. All but process 0 return None.
        method, center, components, directions, keep, statistics, tolerance, device, kernel, threads,
            batch_size, compile, progress: as in `simulate`.

    Returns:
        A dataset over `replicate` and the grid's dimensions. It has each field and its `limit_NAME`,
        and each statistic and its `truth_NAME`. With `control`, `control_NAME` is the limit less its mean.

    >>> from hdlss_jax import SpikedModel
    >>> ds = study(SpikedModel(), n=10, d=[1e3, 1e6], alpha=[0.5, 1, 2], replicates=50, seed=0)
    >>> dict(ds.angles.sizes)
    {'replicate': 50, 'alpha': 3, 'd': 2, 'pair': 1}
    """
    changes = {"alpha": alpha, "sigma2": sigma2, "tau2": tau2, "tail": tail, "scores": scores}
    grid = make_grid(model, design, n=n, d=d, test=test, spike_scores=spike_scores, **changes)
    statistics = check_statistics(statistics)
    keep = tuple(keep) if isinstance(keep, Iterable) and not isinstance(keep, str) else keep
    options: dict[str, Any] = {"method": method, "center": center, "components": components, "directions": directions}
    options |= {"keep": keep, "statistics": statistics, "tolerance": tolerance}
    usual = _USUAL_REPLICATES if standard_error is None else _MOST_REPLICATES
    most = usual if replicates is None else integer("replicates", replicates)
    path, hosts = None if out is None else check_path("out", out), Hosts(flag("distributed", distributed))
    held = most if path is None and standard_error is None else 0
    check_replicates(held * len(grid.points), _TOO_LARGE)
    plans = [make_plan(point.model, n=point.n, d=point.d, test=point.test, **options) for point in grid.points]
    check_memory(plans, held, _TOO_LARGE, 2 + flag("control", control))
    if seed is None:
        seed = hosts.agree(lambda: stored_number(path, "seed", secrets.randbits(32)))

    job = Job(
        [point.model for point in grid.points], plans, statistics, seed,
        device=device, kernel=kernel, threads=threads, batch_size=batch_size, compile=compile,
    )  # fmt: skip
    controls, extras = Controls(job) if control else None, None
    if controls:  # a file keeps its own number of extra replicates, whatever a later release would choose
        best = controls.extras(job.driver(1, with_limits=True).seconds)
        extras = hosts.agree(lambda: stored_number(path, EXTRAS, best) or best)

    def make_driver(replicates: int) -> Runner:
        driver = job.driver(replicates, with_limits=True)
        return ControlledDriver(driver, controls, extras or 0, replicates) if controls else driver

    count = most if standard_error is None else min(FIRST_ROUND, most)
    driver = make_driver(replicates=count)
    schema = make_schema(grid, job, driver, extras)
    targets = {} if standard_error is None else check_targets(standard_error, schema.variables)
    advice = binning_advice(grid.points[-1].model, plans[-1], statistics)

    with contextlib.ExitStack() as stack:

        @functools.cache
        def store() -> Store:
            """Opened on first use, which is by process 0 alone, and within `agree` so that a refusal stops all."""
            return stack.enter_context(_open_store(schema, driver, path))

        def first_missing(count: int) -> int:
            store().reserve(count)
            return store().completed

        def next_count(count: int) -> int:
            with store().dataset(count) as ds:
                return needed_replicates(ds, targets)

        # Each count follows from the replicates before it, so a resumed run takes the same steps.
        while True:
            todo = range(hosts.agree(functools.partial(first_missing, count)), count)
            bar = show_progress(len(todo), f"Replicates to {count:,}", progress if hosts.leads else False, advice)
            with bar as advance, contextlib.closing(hosts.run(driver, todo, advance)) as batches:
                for batch in batches:
                    store().append(batch)
            needed = hosts.agree(functools.partial(next_count, count)) if targets else count
            if needed == count or count == most:
                break
            count = min(needed, most)
            driver = make_driver(replicates=count)  # a longer round may repay compiling, or a GPU
            schema.frame.attrs |= {"device": driver.device_kind, "kernel": driver.kernel}
        if needed > count:
            warnings.warn(f"standard_error was not met for certain within replicates={most}", stacklevel=2)
        return store().dataset(count) if hosts.leads else None
