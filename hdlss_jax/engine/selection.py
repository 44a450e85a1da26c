"""Which kernels stream and solve on a device. A fused kernel must earn its place in a trial."""

import dataclasses
import functools
from collections.abc import Callable, Hashable
from typing import NamedTuple

import jax
from jax import Array, lax

from hdlss_jax._checks import InputError
from hdlss_jax.backend.cards import describe_card
from hdlss_jax.engine.card_steps import compiled_size, solve_packed
from hdlss_jax.engine.fused_exact import FusedExact, layout_obstacle
from hdlss_jax.engine.plan import FLOAT64_ROWS, Layout, Plan
from hdlss_jax.engine.schedule import Schedule
from hdlss_jax.engine.streams import Stream, sum_rows
from hdlss_jax.engine.trial import Trial, run_exact_trial, run_trial
from hdlss_jax.gram.gpu.fused import fused_gram
from hdlss_jax.gram.gpu.packing import SIZES, Blocking
from hdlss_jax.model import scores
from hdlss_jax.model.shapes import Constant, Power, Shape

KERNELS = ("auto", "xla", "fused")
FUSED_LAWS = (
    scores.Gaussian,
    scores.Rademacher,
    scores.Uniform,
    scores.Laplace,
    scores.StudentT,
    scores.ChiSquare,
    scores.MultivariateT,
)
OLDEST_JAX = (0, 11, 2)
OLDEST_CARD = 8  # compute capability


class Choice(NamedTuple):
    """A kernel's name, why it was chosen, and a hashable function that is called as `sum_rows` or `solve_packed` is."""

    name: str
    reason: str
    function: Callable[..., Array]


@dataclasses.dataclass(frozen=True)
class Fused:
    """`sum_rows` with the fused kernel. Rows that need float64 products still take XLA."""

    blocking: Blocking = Blocking()  # noqa: RUF009

    def __call__(
        self,
        stream: Stream,
        shape: Shape,
        keys: Array,
        count: Array | int,
        start: Array,
        stop: Array,
        in_float64: Array,
    ) -> Array:
        rows = keys, count, start, stop
        law, n, tiling, _ = stream
        return lax.cond(
            in_float64,
            lambda: sum_rows(stream._replace(has_float32=False), shape, *rows, True),
            lambda: fused_gram(*rows, law=law, n=n, weights=shape.values, tiling=tiling, blocking=self.blocking),
        )


FUSED: Callable[..., Array] = Fused()
POLYNOMIAL: Callable[..., Array] = Fused(Blocking(polynomials=True))  # for a card whose own functions are biased
STAYS_ON_HOST = Choice("xla", "the host does this job sooner than the GPU could compile and run it", sum_rows)


def device_obstacle(device: jax.Device) -> str | None:
    """Why the fused kernel cannot run on a device with this JAX, or None if it can."""
    if device.platform != "gpu":
        return "the device is not a GPU"
    capability = str(getattr(device, "compute_capability", "unknown"))
    major = capability.partition(".")[0]
    if not major.isdecimal() or int(major) < OLDEST_CARD:
        return f"the fused kernel needs an NVIDIA card of compute capability {OLDEST_CARD} or more, not {capability}"
    if jax.__version_info__ < OLDEST_JAX:
        return f"the fused kernel needs jax {'.'.join(map(str, OLDEST_JAX))} or later, not {jax.__version__}"
    return None


def _plan_obstacle(plan: Plan) -> str | None:
    n, law = plan.layout.observations, plan.layout.law
    if all(run.in_float64 for run in plan.streamed):
        return f"all rows need float64 products: there are at most {FLOAT64_ROWS:,}, or the tail or alpha is steep"
    if n not in SIZES:
        return f"the fused kernel takes n from {SIZES[0]} to {SIZES[-1]}, not {n}"
    if type(law) not in FUSED_LAWS:  # a subclass may draw in any way
        return f"the fused kernel does not draw {type(law).__name__} scores"
    return None


@functools.cache
def _first_use(run: Callable[..., Trial], *arguments: Hashable) -> Trial | str:
    """A trial's result if the kernel passed it, or else why it did not."""
    try:
        trial = run(*arguments)
    except Exception as error:  # Pallas is experimental, and its failures have no common class
        return f"the fused kernel failed with {type(error).__name__}: {' '.join(str(error).split())[:200]}"
    return f"the fused kernel failed its trial: {trial.fault}" if trial.fault else trial


def _verdict(request: str, outcome: Trial | str, fused: Callable[..., Array], plain: Callable[..., Array]) -> Choice:
    """The choice between two kernels, after a trial or an obstacle."""
    if isinstance(outcome, str):
        if request == "fused":
            raise InputError(f"kernel='fused' cannot run: {outcome}")
        return Choice("xla", outcome, plain)
    if request == "fused":
        return Choice("fused", f"asked for, and it agrees with {outcome.reference}", fused)
    if outcome.speedup <= 1:
        return Choice("xla", f"the fused kernel has only {outcome.speedup:.2f} of XLA's speed", plain)
    return Choice(
        "fused", f"it agrees with {outcome.reference} and is {outcome.speedup:.1f} times as fast as XLA", fused
    )


def choose_kernel(request: str, plan: Plan, stream: Stream, device: jax.Device) -> Choice:
    """The kernel that streams a plan, for `request`, which is one of KERNELS."""
    if request == "xla":
        return Choice("xla", "asked for", sum_rows)
    # A flat tail has its own trial, since XLA then has a shortcut for ±1 scores.
    setting = stream, Constant() if isinstance(plan.shape, Constant) else Power(0.5), device
    if obstacle := device_obstacle(device) or _plan_obstacle(plan):
        return _verdict(request, obstacle, FUSED, sum_rows)
    first = _first_use(run_trial, FUSED, *setting)
    if isinstance(first, str) and isinstance(second := _first_use(run_trial, POLYNOMIAL, *setting), Trial):
        choice = _verdict(request, second, POLYNOMIAL, sum_rows)
        return choice._replace(reason=f"with polynomials, {choice.reason}; without them, {first}")
    return _verdict(request, first, FUSED, sum_rows)


def choose_exact(request: str, layout: Layout, batch: int, device: jax.Device) -> Choice:
    """The kernel that draws and solves a layout with no streamed rows."""
    if request == "xla":
        return Choice("xla", "asked for", solve_packed)
    if obstacle := device_obstacle(device) or layout_obstacle(layout):
        return _verdict(request, obstacle, solve_packed, solve_packed)
    fused, size = FusedExact(describe_card(device)), compiled_size(layout, batch)
    outcome = _first_use(run_exact_trial, fused, layout, size, device, request == "auto")
    return _verdict(request, outcome, fused, solve_packed)


def choose_kernels(
    request: str, schedule: Schedule, device: jax.Device
) -> tuple[dict[Plan, Choice], dict[Layout, Choice], list[Choice]]:
    """The kernels of a job's streams, those of the layouts that a card draws whole, and the choices to report."""
    streams = {plan: choose_kernel(request, plan, how.stream, device) for plan, how in schedule.streamings.items()}
    # In a study that streams, "fused" is a demand on the streams alone.
    request = "auto" if streams and request == "fused" else request
    solves, reported = {}, list(streams.values())
    for plan, solver in zip(schedule.plans, schedule.solvers, strict=True):
        if plan.layout.route == "limit" or plan.streamed or plan.layout in solves:
            continue
        if solver.processor == "gpu":
            solves[plan.layout] = choose_exact(request, plan.layout, solver.batch, device)
            reported.append(solves[plan.layout])
        elif not streams:
            obstacle = "asked for" if request == "xla" else device_obstacle(device) or "the host solves these sooner"
            reported.append(_verdict(request, obstacle, solve_packed, solve_packed))
    return streams, solves, reported
