"""The solver and batch of one plan in compiled code, within what the device's memory and the stream allow."""

import jax

from hdlss_jax.backend.arrays import VECTOR, power_of_two
from hdlss_jax.engine.plan import FLOAT64_ROWS, Plan
from hdlss_jax.engine.streams import side_by_side
from hdlss_jax.linalg.policy import Solver, choose_solver
from hdlss_jax.random.bits import CHUNK

_AMPLE_BYTES = 2**33  # a card with more takes the same sizes
_BYTES_AN_ENTRY = 128  # two solvers in flight take about 30, and the rest is for the streams
_MOST_REPLICATES = 2**19  # more would keep a card no busier
_SVD_BATCH = 256  # a GPU takes those one by one, the copies that fill a batch included
_MANY_ROWS = 6  # with more held one by one, the band solvers seldom vouch for a replicate
SMALL_N = 64  # up to here, a whole vector of replicates still fits a short task


def largest_batch(plan: Plan, device: jax.Device) -> int:
    """The most replicates that are solved at once, so that two such batches fit in the device's memory."""
    layout, problem = plan.layout, plan.layout.problem
    # What is in use is ignored, so that sizes do not vary between calls.
    memory = min((device.memory_stats() or {}).get("bytes_limit", _AMPLE_BYTES), _AMPLE_BYTES)
    stays_a_band = not problem.writes_matrix and layout.q == 1  # with more rows, it may be written out
    entries = layout.n * (problem.components + 2 * layout.q + (4 if stays_a_band else layout.n))
    entries += layout.test * layout.observations
    return min(power_of_two(memory / (_BYTES_AN_ENTRY * entries)), _MOST_REPLICATES)


def _mostly_falls_back(plan: Plan) -> bool:
    n, q = plan.layout.n, plan.layout.q
    return q > _MANY_ROWS or q >= n - plan.layout.center or plan.d <= 2 * n or len(plan.constants.dominant_rows) > 0


def compiled_solver(plan: Plan, device: jax.Device, replicates: float, alone: bool = True) -> Solver:
    """The solver for a thread's share of the replicates. A plan is not `alone` if several share its stream."""
    n, problem = plan.layout.observations, plan.layout.problem
    long_stream, minor = alone and plan.streamed_rows > FLOAT64_ROWS, alone and plan.solving_is_minor
    if device.platform == "cpu":
        batch = None
        if long_stream:  # solving costs next to nothing, and a small batch wastes less on a short job
            batch = min(power_of_two(256 / n), 2 * VECTOR) if minor else VECTOR if n <= SMALL_N else 1
        return choose_solver(problem, "cpu", replicates=replicates, batch=batch, minor=minor)
    # The solvers are loops of short kernels, which only a large batch keeps busy. But each task of a long
    # stream copies a batch of sums to the host, so that batch just fills one launch.
    batch = _SVD_BATCH if _mostly_falls_back(plan) else side_by_side(n, CHUNK, "gpu") if long_stream else None
    return choose_solver(problem, "gpu", batch=min(largest_batch(plan, device), batch or _MOST_REPLICATES))
