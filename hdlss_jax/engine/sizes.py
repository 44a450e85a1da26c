"""How much work goes into one chunk, one batch and one task, on a CPU and on a GPU.

Up to n = 360 none of these sizes depends on the number of replicates, so a new number compiles nothing.
"""

from typing import Any

from hdlss_jax.engine.plan import DOUBLE_ROWS, Layout, Plan
from hdlss_jax.gram.stream import Tiling
from hdlss_jax.linalg.forms import CHASED
from hdlss_jax.linalg.qr_solver import LOCKSTEP, repays
from hdlss_jax.random.bits import CHUNK, SEGMENT

_SEGMENTS = (1, 4, 32, 256)  # side by side on a GPU
_PROMPT = 360  # past this order, a whole batch of the QR solver is too long a wait for a few replicates
_AMPLE = 2**33  # bytes; a card with more takes the same sizes
_BYTES = 128  # for each entry of a replicate. Two solvers in flight take about 30, and the rest is for the streams.


def power_of_two(limit: float) -> int:
    """The largest power of two that is at most `limit`, and at least 1."""
    return 1 << max(int(limit), 1).bit_length() - 1


def _width(n: int, rows: int, wide: bool) -> int:
    """How many pairs of a replicate and a segment are drawn side by side."""
    return power_of_two((2**25 if wide else 2**14) / (n * max(min(rows, CHUNK), n if wide else 1)))


def segment_length(stop: int) -> int:
    """How many of a segment's rows are made when those up to `stop` are wanted. Few lengths mean few kernels."""
    return next((size for size in (32, 64, 128, 256, CHUNK, 8 * CHUNK) if stop <= size), SEGMENT)


def choose_tiling(n: int, stop: int, batch: int, wide: bool) -> Tiling:
    """The tiling for rows up to `stop`: a chunk that stays in a CPU's cache, or that fills a GPU."""
    rows = segment_length(stop)
    width = _width(n, rows, wide)
    # Segments go side by side only when there are enough of them to hide the ragged end.
    classes, turns = (_SEGMENTS, 4) if wide else ((1, width), 8)
    segments = max(size for size in classes if size == 1 or (size <= width and turns * size * SEGMENT <= stop))
    return Tiling(min(width // segments, batch & -batch), segments, rows)


def _is_dense(layout: Layout) -> bool:
    """Whether each replicate has an n×n matrix."""
    return layout.route != "banded" and (not layout.spherical or bool(layout.keep))


def _needs_svd(plan: Plan) -> bool:
    """Whether most replicates are likely to go to the library's SVD."""
    n, q = plan.layout.n, plan.layout.q
    return q > 6 or q >= n - plan.layout.center or plan.d <= 2 * n or len(plan.constants.dominant_rows) > 0


def _card_memory(device: Any) -> int:
    """The bytes that JAX may use on a device. It ignores what is in use, so that sizes do not vary between calls."""
    return (device.memory_stats() or {}).get("bytes_limit", _AMPLE)


def largest_batch(plan: Plan, device: Any) -> int:
    """The most replicates that are decomposed at once, so that two such batches fit in the device's memory."""
    layout = plan.layout
    n, k = layout.n, max(layout.k, layout.m)
    banded = not _is_dense(layout) and layout.q == 1  # with more rows, the band may be written out
    entries = n * (k + 2 * layout.q + (4 if banded else n))
    return min(power_of_two(min(_card_memory(device), _AMPLE) / (_BYTES * entries)), 2**19)


def _lockstep_batch(layout: Layout, share: float) -> int | None:
    """The batch for the QR solver, whose short steps need many replicates; or None if it does not serve."""
    n, order = layout.n, layout.order
    if layout.vectors or not repays(order, max(layout.k, layout.m), layout.q):
        return None
    batch = min(max(power_of_two(2**15 / order), min(power_of_two(2**18 / order), 512)), 2**14 if n == 1 else 2**12)
    if _is_dense(layout):
        return max(min(batch, power_of_two(2**21 / (n * order))), LOCKSTEP) if n * order <= 2**15 else None
    batch = max(min(batch, power_of_two(2**18 / (order * layout.q))), LOCKSTEP)
    if layout.q > CHASED:  # the band is written out
        return batch if order <= _PROMPT // 2 else None
    return batch if order <= _PROMPT or 3 * layout.q * share >= batch else None


def choose_batch(plan: Plan, wide: bool, device: Any, share: float = 1) -> int:
    """How many replicates are decomposed at once, when each thread has a `share` of them to run."""
    layout = plan.layout
    n, streamed = layout.n, sum(piece.stop - piece.start for piece in plan.pieces)
    if wide and _needs_svd(plan):  # a GPU takes those one by one, the copies that fill a batch included
        return min(largest_batch(plan, device), 256)
    if wide:
        # The solvers are loops of short kernels, which only a large batch keeps busy. But each task
        # of a long stream copies a batch of sums to the host, so that batch just fills one launch.
        return min(largest_batch(plan, device), _width(n, CHUNK, True) if streamed > DOUBLE_ROWS else 2**63)
    if streamed > DOUBLE_ROWS:  # solving then costs next to nothing
        return min(power_of_two(256 / n), 64) if layout.light else 32 if n <= 64 else 1
    if layout.spherical and not layout.keep:  # a closed form, which a small batch would hide in overhead
        return min(power_of_two(2**18 / (layout.q * (n + layout.k))), 2**14)
    if batch := _lockstep_batch(layout, share):
        return batch
    entries = n * (max(layout.k, layout.m) + 2 * layout.q + layout.order * _is_dense(layout))
    batch = min(power_of_two(2**17 / entries), 2**12)
    # The band solver vectorises across 32 or more replicates, or else within a single one.
    return batch if batch >= 32 else 32 if entries <= 2**15 else 1


def row_cost(layout: Layout) -> float:
    """Roughly the nanoseconds of one CPU core that a streamed row takes."""
    return layout.n * (1 + layout.n / 80)


def replicate_cost(layout: Layout, blocks: int) -> float:
    """Roughly the nanoseconds of one CPU core that a replicate takes, apart from streaming."""
    n = layout.order
    dense = 0 if layout.route in ("banded", "limit") else n * n * (n / 4 + blocks * (4 + n / 30))
    return 300 + min(30 * layout.k * layout.m, 8 * n) * layout.n + dense


def task_cost(wide: bool) -> float:
    """The size of a task in those units: about 50 ms of a core, so that progress and Ctrl-C are prompt.

    A GPU's task is about 1e11 entries, so that the copy of its sums to the host is a small part of it.
    """
    return 2e11 if wide else 5e7
