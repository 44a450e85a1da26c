"""Rough times, and the choice that they serve: run in NumPy, or compile.

The times are formulas, fitted on one core of a recent CPU. Nothing is timed as a job runs, and the disk cache is
not consulted, so a script makes the same choices and gives the same bits each time.
"""

import collections
import math
from collections.abc import Hashable

from hdlss_jax.engine.fused_exact import layout_obstacle
from hdlss_jax.engine.plan import Layout, Plan
from hdlss_jax.linalg import policy
from hdlss_jax.model.scores import ScoreLaw
from hdlss_jax.model.shapes import Constant
from hdlss_jax.random.bits import CHUNK, LANES, SEGMENT

STREAM_COMPILE_SECONDS, DRAW_COMPILE_SECONDS = 0.4, 0.25
# A card's figures are estimates. Its kernels compile more slowly, and its trials compile some more.
CARD_STREAM_COMPILE_SECONDS, _CARD_COMPILE_FACTOR = 4.0, 2.5
SLOWEST_CARD, USUAL_CARD = 12, 100  # speeds, in cores. The first is about 1e10 streamed entries a second.
_FEW_ROWS = 6  # with more, the angles between subspaces need a solver of their own, which must be compiled too
NUMPY_SLOWDOWN = 10  # how many times as long NumPy takes to stream
_NUMPY_SCORE, _NUMPY_SEED, _NUMPY_CHI_SQUARE = 1e-8, 2.5e-8, 8e-8  # seconds for one; a seed serves a whole lane
_NUMPY_STEP = 1.5e-4  # the calls that make one chunk, however small

_spent_in_numpy: collections.Counter[Hashable] = collections.Counter()


def row_seconds(layout: Layout) -> float:
    """Compiled: one streamed row, which is n draws and then n² products."""
    return 1e-9 * layout.observations * (1 + layout.observations / 80)


def replicate_seconds(plan: Plan) -> float:
    """Compiled: all of one replicate but its streaming."""
    layout, order = plan.layout, plan.layout.order
    drawn = layout.observations * order * plan.wishart_terms * (4 + order / 30)
    dense = drawn + order**3 / 4 * (layout.problem.form == "matrix")
    return 1e-9 * (300 + min(30 * layout.k * layout.m, 8 * order) * layout.n + dense)


def task_seconds(on_gpu: bool) -> float:
    """The size of a task, in seconds of a core: short enough for progress and Ctrl-C to be prompt.

    A card's takes half a second on the slowest. A faster one is given more replicates, once its pace is known.
    """
    return 0.5 * SLOWEST_CARD if on_gpu else 0.05


def card_solving_speed(layout: Layout) -> int:
    """In cores. To tell the noise's components apart, plain XLA passes over the card's memory hundreds of times."""
    bisects = layout.k > layout.m and layout.problem.needs_solver
    return USUAL_CARD if not bisects or not layout_obstacle(layout) else SLOWEST_CARD


def numpy_draw_seconds(law: ScoreLaw, n: int, start: int, stop: int, replicates: int, counted: bool = False) -> float:
    """NumPy: drawing some rows. Each segment seeds its lanes afresh, and then rows come a chunk at a time."""
    lanes = min(stop, LANES) * (math.ceil(stop / SEGMENT) - start // SEGMENT)
    if counted:  # the bits of ±1 scores are compared, and no score is made
        return replicates * n * lanes * (_NUMPY_SEED + 5e-9 * n)
    chunks = math.ceil(stop / CHUNK) - start // CHUNK
    rows = 2 * stop if stop <= LANES else chunks * CHUNK  # a step makes two rows, wanted or not
    return chunks * _NUMPY_STEP + replicates * n * (lanes * _NUMPY_SEED + rows * _NUMPY_SCORE * law.effort)


def numpy_stream_seconds(plan: Plan, start: int, stop: int, replicates: int) -> float:
    """NumPy: streaming some rows. The products are left out, since compiling does not speed them up."""
    law = plan.layout.law
    return numpy_draw_seconds(
        law, plan.layout.observations, start, stop, replicates, law.one_bit and isinstance(plan.shape, Constant)
    )


def numpy_solve_seconds(plan: Plan, solver: policy.Solver, replicates: int) -> float:
    """NumPy: all of some replicates but their streaming."""
    layout, n = plan.layout, plan.layout.observations
    held = layout.q + layout.dominant
    scores = n * held * (2 if layout.route == "banded" else 1) + 0.75 * plan.wishart_terms * n * n
    chi_squares = n * (2 if layout.route == "banded" else plan.wishart_terms)
    drawing = scores * (_NUMPY_SEED + 2 * _NUMPY_SCORE) + chi_squares * _NUMPY_CHI_SQUARE
    calls = 1e-3 * (1 + plan.wishart_terms) * math.ceil(replicates / solver.batch)
    return calls + replicates * drawing + policy.numpy_seconds(layout.problem, solver, replicates)


def solver_compile_seconds(layout: Layout, processor: policy.Processor) -> float:
    """The time to trace and compile a layout's draws and solver."""
    factor = _CARD_COMPILE_FACTOR if processor == "gpu" else 1
    if not layout.problem.needs_solver:
        return factor * (0.7 if layout.m == 1 and layout.route == "limit" else 1.4)
    seconds = 2.0 if layout.q == 1 else 3.6 if layout.q <= _FEW_ROWS else 5.5
    return factor * seconds * (1.4 if layout.problem.form == "matrix" else 1)


def repays_compiling(kernel: Hashable, saved: float, compile_seconds: float, remember: bool) -> bool:
    """Whether to compile a kernel that would save this many seconds of the present job.

    With `remember`, earlier calls that needed the kernel count too. A loop of small calls then turns to compiled
    code once it has lost as much time as compiling takes, which is never worse than twice the best choice.
    """
    if remember:
        _spent_in_numpy[kernel] += saved  # type: ignore[assignment]
        saved = _spent_in_numpy[kernel]
    return saved > compile_seconds
