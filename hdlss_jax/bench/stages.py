"""What is timed at one n and d, each with a check of its result against an independent calculation."""

import contextlib
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hdlss_jax.backend.devices import default_threads
from hdlss_jax.backend.executables import compiled
from hdlss_jax.backend.namespace import in_jax
from hdlss_jax.backend.waits import without_waits
from hdlss_jax.bench.timing import Work, kernel_work
from hdlss_jax.engine.batches import compiled_solver
from hdlss_jax.engine.draw import draw
from hdlss_jax.engine.pipeline import Draws, compute_fields, parameters
from hdlss_jax.engine.plan import FLOAT64_ROWS, Plan, make_plan
from hdlss_jax.engine.replicate import key
from hdlss_jax.engine.result import Result
from hdlss_jax.engine.simulate import simulate
from hdlss_jax.engine.streams import side_by_side, stream_for
from hdlss_jax.gram.stream import outer
from hdlss_jax.linalg.policy import Processor, Solver
from hdlss_jax.model.spiked import SpikedModel
from hdlss_jax.model.tails import PowerLaw
from hdlss_jax.random import rows
from hdlss_jax.random.bits import CHUNK, SEGMENT, STEPS, U32, Lanes

MODEL = SpikedModel()
_SEED = 0
_MOST_ENTRIES = 2**27  # of one call's result: 1 GiB
_CARD_MATRICES = 2048  # in a batch of full matrices, which is enough to fill a card
_STUDY_D, _STUDY_REPLICATES = 10**6, {"gpu": 200, "cpu": 8}  # the README's, of which a CPU would take too long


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
    with without_waits() if solver.processor == "gpu" else contextlib.nullcontext():
        return compute_fields(plan.layout, solver, plan.constants, draws, parameters(MODEL))[0]


def eigensolve_stage(n: int, d: int, device: jax.Device) -> Stage:
    """From dense duals to every field of two components, which must match NumPy's `eigvalsh`."""
    plan = stream_plan(n, d)
    solver = compiled_solver(plan, device, 1 if device.platform == "cpu" else _CARD_MATRICES, alone=False)
    batch, rng = solver.batch, np.random.default_rng(_SEED)
    spikes: Any = rng.standard_normal((1, n, batch))
    tails: Any = np.resize(_wisharts(rng, n, d - 1, 8), (batch, n, n))

    def error(fields: dict[str, Array]) -> float:
        return _eigenvalue_error(np.asarray(fields["eigenvalues"])[-1], spikes[0, :, -1] * d**0.5, tails[-1], d, 1e-6)

    return Stage(
        "eigensolve", kernel_work(device, _solve, (plan, solver), Draws(spikes, spikes[:0], tails)), batch, error
    )


def _wisharts(rng: np.random.Generator, n: int, df: int, count: int) -> np.ndarray:
    from scipy import stats

    return stats.wishart(df, np.eye(n)).rvs(count, rng)


def _job(model: SpikedModel, device: jax.Device, kernel: str, **options: Any) -> Work:
    """Calls of `simulate`, with counts that leave no chunk or batch part empty."""
    plan, on_card = make_plan(model, **options), device.platform != "cpu"
    batch = compiled_solver(plan, device, (_CARD_MATRICES if plan.streamed else math.inf) if on_card else 1).batch
    # A card's batch would follow the count, and each new size would compile.
    options |= {"device": device, "kernel": kernel, "batch_size": batch if on_card else None}

    def run(count: int) -> Result:
        return simulate(model, replicates=count, seed=_SEED, compile=True, progress=False, **options)

    least = batch * default_threads((device,))
    if plan.streamed and plan.d > FLOAT64_ROWS:
        least = stream_for(plan, batch, _processor(device)).tiling.replicates
    return Work(run, least, max(least, _MOST_ENTRIES // sum(map(math.prod, plan.shapes.values()))))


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

    return Stage("stream", _job(MODEL, device, kernel, n=n, d=d, method="stream", components=2), 1, error)


def exact_stage(n: int, d: int, device: jax.Device, kernel: str = "auto", m: int = 1, every: bool = False) -> Stage:
    """A whole exact `simulate` call, whose means must match those of SciPy's Wishart sampler.

    It finds the leading component of m spikes, or `every` component.
    """
    sigma2, k = np.arange(m, 0, -1), n if every else 1

    def error(result: Result) -> float:
        count, rng = int(np.clip(2e6 // n**2, 8, 4000)), np.random.default_rng(_SEED)
        spikes = rng.standard_normal((count, n, m)) * np.sqrt(sigma2 * d)
        values, vectors = np.linalg.eigh(spikes @ spikes.mT + _wisharts(rng, n, d - m, count))
        cosines = np.abs((vectors[:, None, :, -1] @ spikes)[:, 0, 0]) / np.sqrt(values[:, -1])
        theirs = np.column_stack([values[:, ::-1][:, :k] / n, cosines])
        ours = np.column_stack([result.eigenvalues, result.inner_products[:, 0, 0]])
        spread = np.maximum(theirs.std(0), ours.std(0)) * (1 / count + 1 / len(ours)) ** 0.5
        return np.max(np.abs(ours.mean(0) - theirs.mean(0)) / (5 * spread))

    name = "three-spikes" if m == 3 else "all-components" if every else "exact"
    # Only the streamed job insists on a fused kernel, since the exact one serves fewer n.
    job = _job(SpikedModel(tuple(sigma2)), device, "xla" if kernel == "xla" else "auto", n=n, d=d, components=k)
    return Stage(name, job, 1, error)


def study_stage(n: int, d: int, device: jax.Device, kernel: str) -> Stage:
    """The README's study of five d by three α. One cell of its last replicate must match the SVD of its data."""
    from hdlss_jax.studies.run import study  # only here, so that the other stages need no xarray

    dimensions = np.unique(np.geomspace(min(100, d), min(d, _STUDY_D), 5).round()).tolist()
    model, count = SpikedModel(tail=PowerLaw(0.5)), _STUDY_REPLICATES[_processor(device)]
    options: dict[str, Any] = {"device": device, "kernel": "xla" if kernel == "xla" else "auto", "compile": True}

    def run(count: int) -> Any:
        return study(
            model, n=n, d=dimensions, alpha=[0.5, 1, 1.5], replicates=count, seed=_SEED, progress=False, **options
        )

    def error(ds: Any) -> float:
        middle = dimensions[len(dimensions) // 2]
        x = draw(model, n=n, d=middle, seed=_SEED, replicate=count - 1)
        exact = np.linalg.svd(x, compute_uv=False) ** 2 / n
        found = ds.eigenvalues.sel(d=middle, alpha=1).values[-1, : len(exact)]
        return np.max(np.abs(found / exact - 1)) / 1e-5  # a card's float32 draws differ in the last bit

    return Stage("study", Work(run, count, count), 1, error)
