"""Many replicates of one model at one n and d."""

import contextlib
import functools
import math
import secrets
from collections.abc import Iterable, Mapping
from typing import Any

import jax
import numpy as np

from hdlss_jax._checks import InputError, check_room, check_seed, integer
from hdlss_jax._version import __version__
from hdlss_jax.backend.devices import by_name
from hdlss_jax.engine.driver import CellFields, Driver
from hdlss_jax.engine.evaluation import FAILED, STATISTICS, TRUTH, Statistic, Statistics, check_statistics
from hdlss_jax.engine.fields import FIELDS, Fields
from hdlss_jax.engine.jobs import Job
from hdlss_jax.engine.plan import FLOAT64_ROWS, Plan, make_plan
from hdlss_jax.engine.procedure_driver import ProcedureDriver
from hdlss_jax.engine.progress import Advice, show_progress
from hdlss_jax.engine.result import Result
from hdlss_jax.model.classes import Counts, Population
from hdlss_jax.model.spiked import is_traced
from hdlss_jax.procedures.procedure import Procedure
from hdlss_jax.random.bits import STREAM_VERSION


def versions() -> dict[str, str]:
    """The versions that a result depends on."""
    return {
        "hdlss_jax": __version__,
        "random_stream": str(STREAM_VERSION),
        "jax": jax.__version__,
        "numpy": np.__version__,
    }


def allocate(shapes: Any, remedy: str, copies: int = 1) -> Any:
    """Empty float64 arrays for a pytree of shapes, unless `copies` of them would not fit in memory."""
    check_room("the result", copies * sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(shapes)), remedy)
    return jax.tree.map(lambda leaf: np.empty(leaf.shape), shapes)


def check_memory(plans: list[Plan], replicates: int, remedy: str, copies: int) -> None:
    """Refuse, before anything is run, results whose fields would not fit."""
    entries = sum(math.prod(plan.shapes[name]) for plan in plans for name in plan.reported_fields)
    check_room("the result", copies * replicates * entries, remedy)


def binning_advice(population: Population, plan: Plan, statistics: Statistics) -> Advice | None:
    """What to tell a user whose long streamed job another method could serve."""
    if plan.method != "stream" or plan.streamed_rows < FLOAT64_ROWS:
        return None
    if not all(procedure.invariant for procedure in statistics.procedures.values()):
        return None
    n, test = plan.layout.classes or (plan.layout.n, plan.layout.test)
    for method in ("exact", "binned"):
        with contextlib.suppress(InputError):
            other = make_plan(population, n=n, d=plan.d, test=test, method=method)
            share = 1 - other.streamed_rows / plan.streamed_rows
            bound = f", with an error_bound of {other.error_bound:.1g}" * (method == "binned")
            return Advice(f"method='{method}' would save {math.floor(100 * share)}% of the streaming{bound}.", share)
    return None


def _collect(job: Job, replicates: int, progress: bool | None) -> tuple[CellFields, Driver]:
    (model,), (plan,) = job.populations, job.plans
    remedy = f"ask for fewer components or fields, or fewer than {replicates:,} replicates; or write a study to disk"
    copies = 1 if plan.layout.route == "limit" else 2  # room for the limit too
    check_memory([plan], replicates, remedy, copies)
    driver = job.driver(replicates, remember=True)
    shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct((replicates, *x.shape[1:]), float), driver.shapes(0))
    fields = allocate(shapes, remedy, copies)
    with (
        show_progress(replicates, "Simulating", progress, binning_advice(model, plan, job.statistics)) as advance,
        contextlib.closing(driver.run(range(replicates), advance, into=[fields])) as batches,
    ):
        for _ in batches:  # each has been written into the fields
            pass
    return dict.fromkeys(FIELDS) | fields, driver  # a plan with no PCA leaves those None


def _simulate_limit(
    model: Population, limit: Plan, replicates: int, seed: int, **options: object
) -> Fields[np.ndarray]:
    fields, _ = _collect(Job([model], [limit], Statistics({}), seed, **options), replicates, False)
    return Fields(**fields)


def simulate(
    model: Population,
    *,
    n: Counts,
    d: float,
    test: Counts = 0,
    replicates: float = 1000,
    seed: int | None = None,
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
    progress: bool | None = None,
) -> Result:
    """PCA of many data sets of n observations in dimension d, drawn from a model.

    Args:
        model: the population: a `SpikedModel`, or `Classes`.
        n: observations in each data set, up to 2,048 with the test ones. For `Classes`, a count for each class.
        test: fresh observations that PCA does not see, likewise. They add `test_scores` and `test_spike_scores`.
        d: the dimension, up to 1e18, or 1e13 when streamed.
        replicates: how many data sets.
        seed: from 0 to 2⁶⁴ − 1. If None, one is drawn, and the result records it.
        method: "stream", "exact", "binned", or "auto" for "exact" where it serves and else "stream".
        center: whether to subtract the sample mean. The divisor stays n.
        components: k; by default all that are not null. Fewer are faster.
        directions: q, how many population directions û is compared with; by default the m spikes.
        keep: any of "dual", "tail_gram", "spike_scores" and "scores".
        statistics: each `Statistic` and `Procedure`, by name.
        tolerance: for "binned", the largest error in a skewness of T's entries. By default it is 1e-5 for
            Gaussian and multivariate t scores, and 1e-3 for others.
        device: a JAX device, or a name such as "cpu", "gpu" or "gpu:1". By default the GPUs, or else the CPU.
        kernel: "auto", "xla" or "fused".
        threads: how many tasks run at once; by default one for each core, where that helps.
        batch_size: how many replicates are decomposed at once; by default chosen for the device.
        compile: whether to compile the job or run it in NumPy; by default whichever should finish sooner.
        progress: whether to show a progress bar; by default on a terminal only.

    Returns:
        The fields of every replicate as NumPy arrays, with their limits and a record of how they were made.

    >>> from hdlss_jax import SpikedModel
    >>> simulate(SpikedModel(sigma2=4), n=10, d=1e6, replicates=100, seed=0).angles.shape
    (100, 1)
    """
    statistics = check_statistics(statistics)
    plan = make_plan(
        model, n=n, d=d, test=test, method=method, center=center, components=components, directions=directions,
        keep=keep, statistics=statistics, tolerance=tolerance,
    )  # fmt: skip
    return run_plan(
        model, plan, statistics, replicates=replicates, seed=seed, progress=progress, device=device, kernel=kernel,
        threads=threads, batch_size=batch_size, compile=compile,
    )  # fmt: skip


def run_plan(
    model: Population,
    plan: Plan,
    statistics: Statistics,
    *,
    replicates: float,
    seed: int | None,
    progress: bool | None,
    device: jax.Device | str | None,
    kernel: str,
    **options: int | bool | None,
) -> Result:
    """`simulate`, once it is planned. If the plan has no PCA, the fields of the PCA are None."""
    if is_traced(model):
        raise InputError("model holds traced values; under jit, vmap or grad, use hd.replicate")
    count = integer("replicates", replicates)
    seed = secrets.randbits(32) if seed is None else check_seed(seed)
    fields, driver = _collect(
        Job([model], [plan], statistics, seed, device=device, kernel=kernel, **options), count, progress
    )
    fields.pop(FAILED, None)
    solver = driver.cells[0].plan.solver
    assert solver is not None
    named = None if device is None else by_name(driver.devices[0])
    return Result(
        statistics=fields.pop(STATISTICS, {}),
        truth=fields.pop(TRUTH, {}),
        failures=driver.failures[0] if isinstance(driver, ProcedureDriver) else {},
        **fields,
        model=model,
        n=plan.layout.n,
        d=plan.d,
        center=plan.layout.center,
        seed=seed,
        method=plan.method,
        route=plan.layout.route,
        error_bound=plan.error_bound,
        solver=solver.name,
        fallbacks=driver.fallbacks[0],
        compiled=driver.compiles,
        device=driver.device_kind,
        kernel=driver.kernel,
        kernel_reason=driver.kernel_reason,
        versions=versions(),
        _limit=functools.partial(_simulate_limit, model, plan.limit, count, seed, device=named, **options),
    )
