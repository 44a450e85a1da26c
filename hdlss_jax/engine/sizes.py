"""How much work goes into one chunk, one batch and one task, on a CPU and on a GPU.

None of these sizes depends on the number of replicates, so a new number compiles nothing.
"""

from typing import Any

from hdlss_jax.engine.plan import DOUBLE_ROWS, Layout, Plan
from hdlss_jax.kernels.bits import CHUNK, SEGMENT
from hdlss_jax.kernels.stream import Tiling


def _power_of_two(limit: float) -> int:
    """The largest power of two that is at most `limit`, and at least 1."""
    return 1 << max(int(limit), 1).bit_length() - 1


def choose_tiling(n: int, stop: int, batch: int, wide: bool) -> Tiling:
    """The tiling for rows up to `stop`: a chunk that stays in a CPU's cache, or that fills a GPU."""
    rows = next((size for size in (32, 128, CHUNK, 8 * CHUNK) if stop <= size), SEGMENT)
    width = _power_of_two((2**25 if wide else 2**14) / (n * max(min(rows, CHUNK), n if wide else 1)))
    # Segments go side by side only when there are enough of them to hide the ragged end.
    classes = (1, 16, 256) if wide else (1, width)
    segments = max(size for size in classes if size == 1 or (size <= width and 8 * size * SEGMENT <= stop))
    return Tiling(min(width // segments, batch & -batch), segments, rows)


def choose_batch(plan: Plan, wide: bool, device: Any) -> int:
    """How many replicates are decomposed at once."""
    layout = plan.layout
    n, k = layout.n, max(layout.k, layout.m)
    dense = layout.route != "banded" and (layout.route != "limit" or layout.keep or layout.law.scales_observations)
    if wide:
        return min(_power_of_two(2**26 / (n * (k + 2 * layout.q + n))), 2**18)
    if sum(piece.stop - piece.start for piece in plan.pieces) > DOUBLE_ROWS:  # solving then costs next to nothing
        return max(1, min(_power_of_two(128 / n), 8)) if layout.light else 32 if n <= 64 else 1
    if 5 * k > n and n <= (180 if dense else 360) and not layout.statistics and "scores" not in layout.keep:
        return max(
            min(_power_of_two(2**21 / n**2), 512) if dense else 512, 128, _power_of_two(2**13 / n)
        )  # for the QR solver
    entries = n * (k + 2 * layout.q + (n if dense else 0))
    batch = min(_power_of_two(2**17 / entries), 2048)
    # The band solver vectorises across 32 or more replicates, or else within a single one.
    return batch if batch >= 32 else 32 if entries <= 2**15 else 1


def row_cost(layout: Layout) -> float:
    """Roughly the nanoseconds of one CPU core that a streamed row takes."""
    return layout.n * (1 + layout.n / 80)


def replicate_cost(layout: Layout, blocks: int) -> float:
    """Roughly the nanoseconds of one CPU core that a replicate takes, apart from streaming."""
    n = layout.n
    dense = 0 if layout.route in ("banded", "limit") else n * n * (n / 4 + blocks * (4 + n / 30))
    return 300 + min(30 * layout.k * layout.m, 8 * n) * n + dense


def task_cost(wide: bool) -> float:
    """The size of a task in those units: about 50 ms, so that progress and Ctrl-C are prompt."""
    return 1e10 if wide else 5e7
