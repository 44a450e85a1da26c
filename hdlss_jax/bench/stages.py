"""What is timed at one n and d, each with a check of its result against an independent calculation."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hdlss_jax.backend.devices import default_threads
from hdlss_jax.backend.executables import compiled
from hdlss_jax.backend.namespace import in_jax
from hdlss_jax.bench.timing import Work, kernel_work
from hdlss_jax.engine.batches import compiled_solver
from hdlss_jax.engine.pipeline import Draws, compute_fields, parameters
from hdlss_jax.engine.plan import FLOAT64_ROWS, Plan, make_plan
from hdlss_jax.engine.replicate import key
from hdlss_jax.engine.result import Result
from hdlss_jax.engine.simulate import simulate
from hdlss_jax.engine.streams import side_by_side, stream_for
from hdlss_jax.gram.stream import outer
from hdlss_jax.linalg.policy import Processor, Solver
from hdlss_jax.model.spiked import SpikedModel
from hdlss_jax.random import rows
from hdlss_jax.random.bits import CHUNK, SEGMENT, STEPS, U32, Lanes

MODEL = SpikedModel()
_SEED = 0
_MOST_REPLICATES = 2**24  # their results fit in 1 GiB


class Stage(NamedTuple):
    """Work, the replicates that one unit of it amounts to, and the error of its result, which is right up to 1."""

    name: str
    work: Work
    replicates: float
    error: Callable[[Any], float]


def stream_plan(n: int, d: int) -> Plan:
    """The plan of the streamed job. Its second component, unlike the spike's, shows any error in T."""
    return make_plan(MODEL, n=n, d=d, method="stream", components=2)


def _processor(device: jax.Device) -> Processor:
    return "cpu" if device.platform == "cpu" else "gpu"


def _side_by_side(n: int, device: jax.Device) -> int:
    """The replicates in one chunk of the XLA path."""
    return side_by_side(n, SEGMENT, _processor(device))


def _squares(n: int, keys: Array) -> Array:
    """The sum of z² over one segment, for each place in a chunk."""
    segments = jnp.zeros(1, np.int64)

    def add(step: Array, state: tuple[Array, Lanes]) -> tuple[Array, Lanes]:
        z, lanes = rows.next_chunk(MODEL.scores, keys, segments, state[1], step, CHUNK)
        return state[0] + z * z, lanes

    start = jnp.zeros((len(keys), 1, n, CHUNK), np.float32), rows.seed_segments(keys, n, segments)
    return lax.fori_loop(U32(0), U32(STEPS), add, start)[0]


def draw_stage(n: int, d: int, device: jax.Device) -> Stage:
    """Gaussian scores from the XLA path. Their squares must have the mean and variance of χ², to 5 standard errors."""
    keys = np.arange(2 * _side_by_side(n, device), dtype=U32).reshape(-1, 2)

    def error(sums: Array) -> float:
        z = (np.asarray(sums, float) - STEPS) / (2 * STEPS) ** 0.5
        return np.max(np.abs([z.mean(), (z.var() - 1) / (2 + 12 / STEPS) ** 0.5])) * z.size**0.5 / 5

    return Stage("draw", kernel_work(device, _squares, n, keys), len(keys) * SEGMENT / d, error)


def _products(_: None, chunk: Array, roots: Array) -> Array:
    zero = jnp.zeros((*chunk.shape[:-1], chunk.shape[-2]))
    return lax.scan(lambda total, root: (total + outer(chunk * root), None), zero, roots)[0]


def gram_stage(n: int, d: int, device: jax.Device) -> Stage:
    """The XLA path's weighting and float32 product, which must match NumPy's float64 to 1e-5 of the diagonal."""
    rng = np.random.default_rng(_SEED)
    chunk = rng.standard_normal((_side_by_side(n, device), n, CHUNK), np.float32)
    roots = rng.random((STEPS, CHUNK), np.float32)

    def error(grams: Array) -> float:
        y = chunk[-1] * np.linalg.norm(roots.astype(float), axis=0)
        return np.abs(np.asarray(grams)[-1] - y @ y.T).max() / np.square(y).sum(1).mean() / 1e-5

    return Stage("gram", kernel_work(device, _products, None, chunk, roots), len(chunk) * SEGMENT / d, error)


def _eigenvalue_error(found: np.ndarray, spike: np.ndarray, tail: np.ndarray, d: int, tolerance: float) -> float:
    """The error in one replicate's two eigenvalues, in units of `tolerance` times T's sampling spread."""
    exact = np.linalg.eigvalsh(np.outer(spike, spike) + tail)[::-1][:2]
    rounding = np.array([1e-4 * tolerance, 1e-13]) * exact[0]  # of the spike's float32 draws, and of `eigvalsh`
    return np.max(np.abs(found * len(tail) - exact) / (tolerance * d**0.5 + rounding))


def _solve(static: tuple[Plan, Solver], draws: Draws) -> dict[str, Array]:
    plan, solver = static
    return compute_fields(plan.layout, solver, plan.constants, draws, parameters(MODEL))[0]


def eigensolve_stage(n: int, d: int, device: jax.Device) -> Stage:
    """From dense duals to every field of two components, which must match NumPy's `eigvalsh`."""
    plan = stream_plan(n, d)
    solver = compiled_solver(plan, device, 1, alone=False)
    batch, rng = solver.batch, np.random.default_rng(_SEED)
    spikes: Any = rng.standard_normal((1, n, batch))
    tails: Any = np.resize(_wisharts(rng, n, d, 8), (batch, n, n))

    def error(fields: dict[str, Array]) -> float:
        return _eigenvalue_error(np.asarray(fields["eigenvalues"])[-1], spikes[0, :, -1] * d**0.5, tails[-1], d, 1e-6)

    return Stage(
        "eigensolve", kernel_work(device, _solve, (plan, solver), Draws(spikes, spikes[:0], tails)), batch, error
    )


def _wisharts(rng: np.random.Generator, n: int, d: int, count: int) -> np.ndarray:
    from scipy import stats

    return stats.wishart(d - 1, np.eye(n)).rvs(count, rng)


def _job(device: jax.Device, **options: Any) -> Work:
    """Calls of `simulate`, with counts that leave no chunk or batch part empty."""
    plan = make_plan(MODEL, **{name: value for name, value in options.items() if name != "kernel"})
    batch = compiled_solver(plan, device, 1).batch

    def run(count: int) -> Result:
        return simulate(MODEL, replicates=count, seed=_SEED, device=device, compile=True, progress=False, **options)

    long = plan.streamed and plan.d > FLOAT64_ROWS
    least = (
        stream_for(plan, batch, _processor(device)).tiling.replicates if long else batch * default_threads((device,))
    )
    return Work(run, least, _MOST_REPLICATES)


def _replay(n: int, keys: Array, d: Array) -> tuple[Array, Array]:
    """One replicate's spike scores and T, from whole segments of Z and float64 products."""

    def add(segment: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        z = rows.segment_rows(MODEL.scores, keys, n, segment, SEGMENT)[0].astype(np.float64)
        row = segment * SEGMENT + jnp.arange(SEGMENT)
        return jnp.where(segment == 0, z[:, 0], state[0]), state[1] + (z * ((row > 0) & (row < d))) @ z.T

    return lax.fori_loop(0, -(-d // SEGMENT), add, (jnp.zeros(n), jnp.zeros((n, n))))


def stream_stage(n: int, d: int, device: jax.Device, kernel: str) -> Stage:
    """A whole streamed `simulate` call. Its last replicate is replayed, and must match to 1% of T's spread."""

    def error(result: Result) -> float:
        with in_jax(), jax.default_device(device):
            keys = np.asarray(jax.random.key_data(key(_SEED, result.replicates - 1)))[None]
            spike, tail = map(np.asarray, compiled(_replay, n, device)(keys, d))
        return _eigenvalue_error(result.eigenvalues[-1], spike * d**0.5, tail, d, 0.01)

    return Stage("stream", _job(device, n=n, d=d, method="stream", components=2, kernel=kernel), 1, error)


def exact_stage(n: int, d: int, device: jax.Device) -> Stage:
    """A whole exact `simulate` call for the leading component, whose means must match SciPy's Wishart sampler's."""

    def error(result: Result) -> float:
        count, rng = int(np.clip(2e6 // n**2, 8, 4000)), np.random.default_rng(_SEED)
        spikes = rng.standard_normal((count, n, 1)) * d**0.5
        values, vectors = np.linalg.eigh(spikes * spikes.mT + _wisharts(rng, n, d, count))
        cosines = np.abs((vectors[:, None, :, -1] @ spikes)[:, 0, 0]) / np.sqrt(values[:, -1])
        theirs = np.column_stack([values[:, -1] / n, cosines])
        ours = np.column_stack([result.eigenvalues[:, 0], result.inner_products[:, 0, 0]])
        spread = np.maximum(theirs.std(0), ours.std(0)) * (1 / count + 1 / len(ours)) ** 0.5
        return np.max(np.abs(ours.mean(0) - theirs.mean(0)) / (5 * spread))

    return Stage("exact", _job(device, n=n, d=d, method="exact", components=1), 1, error)
