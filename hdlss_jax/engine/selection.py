"""Which kernel streams a plan on a device. The fused kernel must earn its place in a trial."""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
from jax import Array, lax

from hdlss_jax._checks import InputError
from hdlss_jax.engine.plan import FLOAT64_ROWS, Plan
from hdlss_jax.engine.streams import Stream, sum_rows
from hdlss_jax.engine.trial import Trial, run_trial
from hdlss_jax.gram.gpu.fused import Blocking, fused_gram
from hdlss_jax.gram.gpu.packing import SIZES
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
    """A kernel's name, why it was chosen, and a hashable function that is called as `sum_rows` is."""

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
    n, law = plan.layout.n, plan.layout.law
    if not plan.streamed:
        return "no rows are streamed"
    if all(run.in_float64 for run in plan.streamed):
        return f"all rows need float64 products: there are at most {FLOAT64_ROWS:,}, or the tail or alpha is steep"
    if n not in SIZES:
        return f"the fused kernel takes n from {SIZES[0]} to {SIZES[-1]}, not {n}"
    if type(law) not in FUSED_LAWS:  # a subclass may draw in any way
        return f"the fused kernel does not draw {type(law).__name__} scores"
    return None


@functools.cache
def _first_use(function: Callable[..., Array], stream: Stream, flat: bool, device: jax.Device) -> Trial | str:
    """The trial's result, or why it has none. A flat tail has its own, since XLA then has a shortcut for ±1 scores."""
    try:
        return run_trial(function, stream, Constant() if flat else Power(0.5), device)
    except Exception as error:  # Pallas is experimental, and its failures have no common class
        return f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"


def choose_kernel(request: str, plan: Plan, stream: Stream | None, device: jax.Device) -> Choice:
    """The kernel for `request`, one of KERNELS. `stream` is None if the plan compiles none."""

    def without_fused(reason: str) -> Choice:
        if request == "fused":
            raise InputError(f"kernel='fused' cannot run: {reason}")
        return Choice("xla", reason, sum_rows)

    if request == "xla":
        return Choice("xla", "asked for", sum_rows)
    if obstacle := device_obstacle(device) or _plan_obstacle(plan):
        return without_fused(obstacle)
    if stream is None:
        return without_fused("the job is too small to repay compiling")
    trial = _first_use(FUSED, stream, isinstance(plan.shape, Constant), device)
    if isinstance(trial, str):
        return without_fused(f"the fused kernel failed with {trial}")
    if trial.fault:
        return without_fused(f"the fused kernel failed its trial: {trial.fault}")
    if request == "fused":
        return Choice("fused", "asked for, and it agrees with XLA", FUSED)
    if trial.speedup <= 1:
        return without_fused(f"the fused kernel has only {trial.speedup:.2f} of XLA's speed")
    return Choice("fused", f"it agrees with XLA and is {trial.speedup:.1f} times as fast", FUSED)
