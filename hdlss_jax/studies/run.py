"""A grid of simulations in one call."""

import contextlib
import math
import secrets
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from hdlss_jax._checks import InputError, check_replicates, choice, flag, integer, real
from hdlss_jax.engine.driver import Cell, Driver
from hdlss_jax.engine.evaluation import Statistic, check_statistics
from hdlss_jax.engine.hosts import Hosts
from hdlss_jax.engine.pipeline import parameters
from hdlss_jax.engine.plan import TOLERANCE, make_plan
from hdlss_jax.engine.progress import show_progress
from hdlss_jax.engine.simulate import binning_advice, check_memory, check_seed
from hdlss_jax.model.spiked import SpikedModel
from hdlss_jax.montecarlo import errors
from hdlss_jax.studies.grid import make_grid
from hdlss_jax.studies.schema import Schema, make_schema
from hdlss_jax.studies.storage import TOO_LARGE, MemoryStore, check_path, file_store, stored_seed

_REPLICATES, _FIRST_ROUND, _MOST = 1000, 256, 10**7


def _targets(standard_error: Any, schema: Schema) -> dict[str, float]:
    targets = standard_error if isinstance(standard_error, Mapping) else {"angles": standard_error}
    if not targets:
        raise InputError("standard_error must be a number, or must name at least one field")
    return {
        choice("each name in standard_error", name, schema.variables): real("standard_error", size, 0, strict=True)
        for name, size in targets.items()
    }


def _next_count(ds: xr.Dataset, targets: dict[str, float]) -> int:
    """How many replicates the targets seem to need; the same number if they are met."""
    count = ds.sizes["replicate"]
    excess = 0.0
    with ds:
        for name, target in targets.items():
            values = ds[name].values
            values = values[:, ~np.isnan(values).all(0)]  # without the padding
            if not values.size or not np.isfinite(values).all():
                raise InputError(f"standard_error cannot be met: {name} is not finite in some replicates")
            excess = max(excess, errors.mean(values)[1].max() / target if count > 1 else math.inf)
    return count if excess <= 1 else math.ceil(count * min(1.1 * min(excess, 4) ** 2, 16))


def study(
    model: SpikedModel,
    *,
    n: Any,
    d: Any,
    alpha: Any = None,
    sigma2: Any = None,
    tau2: Any = None,
    tail: Any = None,
    scores: Any = None,
    spike_scores: Any = None,
    replicates: float | None = None,
    standard_error: float | Mapping[str, float] | None = None,
    seed: int | None = None,
    out: Any = None,
    method: str = "auto",
    center: bool = False,
    components: int | None = None,
    directions: int | None = None,
    keep: Iterable[str] = (),
    statistics: Mapping[str, Statistic] | None = None,
    tolerance: float = TOLERANCE,
    device: Any = None,
    kernel: str = "auto",
    threads: int | None = None,
    batch_size: int | None = None,
    compile: bool | None = None,
    distributed: bool = False,
    progress: bool | None = None,
) -> Any:
    """`simulate` over a grid, as an `xarray.Dataset` with the limit beside each field.

    All cells of a replicate share their random draws, so they are correlated.

    Args:
        model: the population, but for the parts that the next arguments replace.
        n, d, alpha, sigma2, tau2, tail, scores, spike_scores: a list, or a range such as "1e2:1e8:13",
            makes a dimension. A tuple of `alpha` or `sigma2` is per spike. `n` may be a function of d.
        replicates: how many, by default 1,000; with `standard_error`, the most, by default 1e7.
        standard_error: run until the mean of `angles`, or of each named variable, is this precise in every cell.
        seed: if None, that of the file at `out`, or else a new one, which the result records.
        out: a NetCDF file to write as the study runs. The same call resumes it, and more replicates extend it.
        distributed: share the work among the processes of `jax.distributed`. All but process 0 return None.

    The other arguments are those of `simulate`.

    >>> from hdlss_jax import SpikedModel
    >>> ds = study(SpikedModel(), n=10, d=[1e3, 1e6], alpha=[0.5, 1, 2], replicates=50, seed=0)
    >>> dict(ds.angles.sizes)
    {'replicate': 50, 'alpha': 3, 'd': 2, 'pair': 1}
    """
    changes = {"alpha": alpha, "sigma2": sigma2, "tau2": tau2, "tail": tail, "scores": scores}
    grid = make_grid(model, n, d, spike_scores=spike_scores, **changes)
    statistics = check_statistics(statistics)
    keep = tuple(keep) if isinstance(keep, Iterable) and not isinstance(keep, str) else keep
    options: dict[str, Any] = {"method": method, "center": center, "components": components, "directions": directions}
    options |= {"keep": keep, "statistics": statistics, "tolerance": tolerance}
    usual = _REPLICATES if standard_error is None else _MOST
    most = usual if replicates is None else integer("replicates", replicates)
    path, hosts = None if out is None else check_path("out", out), Hosts(flag("distributed", distributed))
    held = most if path is None and standard_error is None else 0
    check_replicates(held * len(grid.points), TOO_LARGE)
    plans = [make_plan(point.model, n=point.n, d=point.d, **options) for point in grid.points]
    check_memory(plans, held, TOO_LARGE, 2)
    if seed is None:
        seed = hosts.agree(lambda: found if path and (found := stored_seed(path)) is not None else secrets.randbits(32))

    cells = [Cell(plan, parameters(point.model)) for plan, point in zip(plans, grid.points, strict=True)]
    cells += [Cell(cell.plan.limit, cell.numbers) for cell in cells]
    running: dict[str, Any] = {
        "device": device,
        "kernel": kernel,
        "threads": threads,
        "batch_size": batch_size,
        "compile": compile,
    }
    driver = Driver(cells, check_seed(seed), replicates=most, **running)
    schema = make_schema(grid, plans, driver, float(tolerance))
    targets = {} if standard_error is None else _targets(standard_error, schema)
    advice = binning_advice(grid.points[-1].model, plans[-1])

    with contextlib.ExitStack() as stack:
        store: Any = None

        def prepare(count: int) -> int:
            nonlocal store
            store = store or (stack.enter_context(file_store(schema, path)) if path else MemoryStore(schema))
            store.reserve(count)
            return store.completed

        # Each count follows from the replicates before it, so a resumed run takes the same steps.
        count = min(_FIRST_ROUND, most) if targets else most
        while True:
            todo = range(hosts.agree(lambda: prepare(count)), count)  # noqa: B023
            bar = show_progress(len(todo), f"Replicates to {count:,}", progress if hosts.leads else False, advice)
            with bar as advance, contextlib.closing(hosts.run(driver, todo, advance)) as batches:
                for batch in batches:
                    store.append(schema.arrange(batch.fields))
            needed = hosts.agree(lambda: _next_count(store.dataset(count), targets)) if targets else count  # noqa: B023
            if needed == count or count == most:
                break
            count = min(needed, most)
        if needed > count:
            warnings.warn(f"standard_error was not met within replicates={most}", stacklevel=2)
        return store.dataset(count) if hosts.leads else None
