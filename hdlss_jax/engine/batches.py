"""The solver and batch of one plan in compiled code, within what the device's memory and the stream allow."""

import jax

from hdlss_jax.backend.arrays import VECTOR, power_of_two
from hdlss_jax.engine.plan import FLOAT64_ROWS, Plan
from hdlss_jax.linalg.policy import Solver, choose_solver

_AMPLE_BYTES = 2**33  # a card with more takes the same sizes
_BYTES_AN_ENTRY = 128  # two solvers in flight take about 30, and the rest is for the streams
# A card's batches. With so few sizes a new number of replicates seldom compiles, and more would keep it no busier.
SIZE_CLASSES = (4, 32, 256, 2048, 2**14, 2**17, 2**19)
_LEAST_BLOCK, _LEAST_BLOCK_ENTRIES = 8, 2**19  # enough for tasks of 10 ms, and few enough to stay in the last cache
SMALL_N = 64  # up to here, a whole vector of replicates still fits a short task


def size_class(replicates: float) -> int:
    """The smallest of a card's batches that holds this many replicates, or else the largest."""
    return next((size for size in SIZE_CLASSES if size >= replicates), SIZE_CLASSES[-1])


def size_class_within(replicates: float) -> int:
    """The largest of a card's batches that this many replicates fill, or else the smallest."""
    return next((size for size in reversed(SIZE_CLASSES) if size <= replicates), SIZE_CLASSES[0])


def usable_bytes(device: jax.Device) -> int:
    """The memory that sizes are chosen for. What is in use is ignored, so that they do not vary between calls."""
    return min((device.memory_stats() or {}).get("bytes_limit", _AMPLE_BYTES), _AMPLE_BYTES)


def largest_batch(plan: Plan, device: jax.Device) -> int:
    """The most replicates that are solved at once, so that two such batches fit in the device's memory."""
    layout, problem = plan.layout, plan.layout.problem
    stays_a_band = not problem.writes_matrix and layout.q == 1  # with more rows, it may be written out
    entries = layout.n * (problem.components + 2 * layout.q + (4 if stays_a_band else layout.n))
    entries += layout.test * layout.observations
    return min(power_of_two(usable_bytes(device) / (_BYTES_AN_ENTRY * entries)), SIZE_CLASSES[-1])


def cpu_solver(plan: Plan, replicates: float, alone: bool = True) -> Solver:
    """The solver for a thread's share of the replicates. A plan is not `alone` if several share its stream."""
    n, minor, batch = plan.layout.observations, alone and plan.solving_is_minor, None
    if alone and plan.streamed_rows > FLOAT64_ROWS:  # solving costs next to nothing, and a small batch wastes less
        batch = min(power_of_two(256 / n), 2 * VECTOR) if minor else VECTOR if n <= SMALL_N else 1
    return choose_solver(plan.layout.problem, "cpu", replicates=replicates, batch=batch, minor=minor)


def least_block(plan: Plan) -> int:
    """How many replicates a CPU streams together, however few it solves at once. Short tasks leave threads waiting."""
    is_short = plan.streamed_rows <= FLOAT64_ROWS
    return min(power_of_two(_LEAST_BLOCK_ENTRIES / plan.layout.observations**2), _LEAST_BLOCK) if is_short else 1


def card_solver(plan: Plan, device: jax.Device, replicates: float) -> Solver:
    """The solver on a card, with a batch that holds the whole job if memory allows."""
    return choose_solver(plan.layout.problem, "gpu", batch=min(size_class(replicates), largest_batch(plan, device)))


def compiled_solver(plan: Plan, device: jax.Device, replicates: float, alone: bool = True) -> Solver:
    """Whichever of those two suits the device."""
    return cpu_solver(plan, replicates, alone) if device.platform == "cpu" else card_solver(plan, device, replicates)
