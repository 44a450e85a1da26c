"""The one place that picks a solver and its batch. The solvers do as they are told.

Every threshold here was found by timing both sides of it, on a CPU unless it says otherwise.
"""

import math
from collections.abc import Iterator
from typing import Literal, NamedTuple

from hdlss_jax.backend.arrays import LONGEST_WRITTEN_SUM, VECTOR, power_of_two

Processor = Literal["numpy", "cpu", "gpu"]  # "cpu" and "gpu" run compiled code
Name = Literal["qr", "bisection", "eigh", "svd", "closed form"]
Form = Literal["band", "matrix", "spherical", "none"]
Reduction = Literal["none", "chase", "lockstep", "lapack"]

QR_BATCH = 128  # with fewer replicates, the QR solver's short steps cost more to start than to do
_WIDEST_BISECTED = 4  # bisection's cost grows as the square of a band's width
_WIDEST_CHASED = 8  # a wider band is reduced faster as a full matrix
_MOST_ROWS_ON_A_CARD = 16  # Jacobi's rotations of p rows are about 30p² launches, which take some 20 ms at this p
_PROMPT_ORDER = 360  # past this, a whole batch of the QR solver is too long a wait for a few replicates
_LARGEST_BATCH = 2**12  # more gains nothing, and a short job pays for a whole batch
_LARGEST_TRIVIAL_BATCH = 2**14  # the same, where there is next to nothing to solve
_FAST_CACHE, _SLOW_CACHE, _LAST_CACHE = 2**15, 2**18, 2**21  # float64 numbers that stay in each level of cache
_NUMPY_ENTRIES = 2**22  # of a batch: enough to hide the cost of a call, in 32 MiB for each array
_EIGH_ENTRIES = 2**19  # the same for `eigh`, whose batches are smaller so that a short job has one for each thread
_NUMPY_LANES = 2**14  # eigenvalues that are bisected at once and still stay in cache
LEAST_GAP = 1e-9  # between eigenvalues, over the largest, at which plain `eigh` gives eigenvectors to seven digits
_EIGH_THREADS = 1.6  # how much sooner two threads run it. Counting more would make a result's rounding depend on them.
FEW_EIGENVALUES = 32  # NumPy isolates so few sooner than it imports SciPy and has LAPACK find them all


class Problem(NamedTuple):
    """The shape of what is solved for each replicate.

    Attributes:
        form: how T comes: as a "band" factor, as a full "matrix", or as a multiple of I, "spherical". It is "none"
            if no PCA is wanted.
        order: of the dual.
        spikes, rows, components: m; the rows of X that are held one by one, p ≥ m; and k ≥ m.
        vectors: whether the dual's eigenvectors are wanted.
        repeats: whether scores can repeat, so that rows can be exactly orthogonal or dependent.
        writes_matrix: whether an n×n matrix is made for each replicate, if only as a result.
        test: how many test observations are carried beside the n.
    """

    form: Form
    order: int
    spikes: int
    rows: int
    components: int
    vectors: bool
    repeats: bool
    writes_matrix: bool
    test: int = 0

    @property
    def needs_solver(self) -> bool:
        """Whether the dual itself must be solved, as it need not be if there is a closed form or no PCA."""
        return self.form in ("band", "matrix")


class Solver(NamedTuple):
    """How a problem is solved.

    Attributes:
        name: "qr" or "bisection", on a band, or NumPy's "eigh" of the whole dual, each with the SVD as its fallback;
            "svd"; or "closed form".
        reduction: how the dual becomes that band: "none", "chase", or Householder's method across
            replicates, "lockstep", or matrix by matrix, "lapack".
        batch: how many replicates are solved at once.
        group: how many of those are reduced at once, so that their matrices stay in cache.
    """

    name: Name
    reduction: Reduction
    processor: Processor
    batch: int
    group: int


def _qr_is_faster(problem: Problem) -> bool:
    """Whether finding all the eigenpairs by QR steps beats finding k by bisection. QR gives no vectors."""
    return not problem.vectors and 25 * problem.components > problem.order * (4 + problem.rows)


def _qr_batch(problem: Problem, replicates: float) -> int | None:
    """The batch that suits the QR solver, or None if no batch that is large enough for it does."""
    order = problem.order
    batch = max(power_of_two(_FAST_CACHE / order), min(power_of_two(_SLOW_CACHE / order), 4 * QR_BATCH))
    batch = min(batch, _LARGEST_TRIVIAL_BATCH if order == 1 else _LARGEST_BATCH)
    if problem.writes_matrix:
        return max(min(batch, power_of_two(_LAST_CACHE / order**2)), QR_BATCH) if order**2 <= _FAST_CACHE else None
    batch = max(min(batch, power_of_two(_SLOW_CACHE / (order * problem.rows))), QR_BATCH)
    if problem.rows > _WIDEST_CHASED:  # the band is written out
        return batch if order <= _PROMPT_ORDER // 2 else None
    # Bisection takes about 3p times as long for each replicate, so that many repay a whole batch.
    return batch if order <= _PROMPT_ORDER or 3 * problem.rows * replicates >= batch else None


def _entries(problem: Problem) -> int:
    """About how many numbers one replicate holds while it is solved."""
    size = problem.order + problem.test
    return size * (problem.components + 2 * problem.rows + size * problem.writes_matrix)


def _bisection_batch(problem: Problem) -> int:
    """Bisection vectorises across a whole vector of replicates, or else across the eigenvalues of a single one."""
    batch = min(power_of_two(_SLOW_CACHE / 2 / _entries(problem)), _LARGEST_BATCH)
    return batch if batch >= VECTOR else VECTOR if _entries(problem) <= _FAST_CACHE else 1


def _with_reduction(problem: Problem, name: Name, processor: Processor, batch: int) -> Solver:
    order, banded = problem.order, problem.form == "band"
    if banded and problem.rows <= (1 if name == "qr" else _WIDEST_BISECTED):
        return Solver(name, "none", processor, batch, batch)
    if processor == "gpu":  # its library takes one matrix at a time
        return Solver(name, "lockstep", processor, batch, batch)
    if _can_be_chased(problem) and batch >= VECTOR:
        return Solver(name, "chase", processor, batch, batch)
    lockstep = order <= 2 or (order <= LONGEST_WRITTEN_SUM and batch >= VECTOR)
    group = power_of_two(max(_FAST_CACHE // order**2, VECTOR if order <= LONGEST_WRITTEN_SUM else 8))
    return Solver(name, "lockstep" if lockstep else "lapack", processor, batch, group)


def _can_be_chased(problem: Problem) -> bool:
    return problem.form == "band" and problem.rows <= min(_WIDEST_CHASED, problem.order // 3)


def _numpy_solvers(problem: Problem, replicates: float, batch: int | None, mild: bool) -> Iterator[Solver]:
    """Every solver that can serve under NumPy, each with the batch that suits it."""

    def solver(name: Name, reduction: Reduction, suitable: int) -> Solver:
        size = batch or int(min(replicates, power_of_two(min(suitable, _NUMPY_ENTRIES / _entries(problem)))))
        return Solver(name, reduction, "numpy", size, power_of_two(_SLOW_CACHE / 2 / problem.order**2))

    if not problem.needs_solver:
        yield solver("closed form", "none", _LARGEST_BATCH)
        return
    yield solver("svd", "none", _SLOW_CACHE // problem.order**2)
    if problem.rows > problem.order:
        return
    if mild:
        yield solver("eigh", "none", min(_EIGH_ENTRIES // problem.order**2, 2 * _LARGEST_BATCH))
    batches: dict[Name, int] = {"qr": _LARGEST_BATCH, "bisection": _NUMPY_LANES // (problem.components + 1)}
    for name, suitable in batches.items():
        if name == "qr" and problem.vectors:
            continue
        if problem.form == "band" and problem.rows <= (1 if name == "qr" else _WIDEST_BISECTED):
            yield solver(name, "none", suitable)
        if _can_be_chased(problem):
            yield solver(name, "chase", suitable)
        yield solver(name, "lockstep", suitable)
        if problem.order > 2:
            yield solver(name, "lapack", suitable)


def numpy_seconds(problem: Problem, solver: Solver, replicates: float) -> float:
    """About how long NumPy takes. The formulas, in microseconds, are fitted to timings from n = 5 to 800."""
    n, p, k = problem.order, problem.rows, problem.components
    if solver.name == "closed form":
        each_batch, each_replicate = 300.0, 0.02 * n * p + 0.3 * p**2
    elif solver.name == "svd":
        each_batch, each_replicate = 500.0, 4 + 0.2 * n**2 + 0.0003 * n**3
    elif solver.name == "eigh":
        each_batch, each_replicate = 700.0, (1 + 0.085 * n**2 + 0.0001 * n**3) / _EIGH_THREADS
    elif solver.name == "qr":
        each_batch, each_replicate = 1000 + 20.0 * n**2, (0.016 + 0.005 * p) * n**2
    else:  # the spikes stand apart from the start, and LAPACK places many others on a tridiagonal band
        width = p if solver.reduction == "none" else 1
        placed = width == 1 and k > problem.spikes + FEW_EIGENVALUES
        steps = n * (0.3 if placed or k == problem.spikes else 1) * (1 + width) / 2
        each_batch, each_replicate = 1000 + 270 * steps, 0.12 * steps * (k + 1) + 0.01 * n**2 * placed
    start = 0.0
    if solver.reduction == "chase":
        each_batch, each_replicate = each_batch + 40 * n**2 / p, each_replicate + 0.01 * p * n**2
    elif solver.reduction == "lockstep":
        each_batch, each_replicate = each_batch + 50 * n, each_replicate + 0.01 * n**2 + 0.002 * n**3
    elif solver.reduction == "lapack":  # it needs SciPy, which takes a while to import
        start, each_replicate = 1e5, each_replicate + 5 + 0.025 * n**2 + 0.00003 * n**3
    return 1e-6 * (start + each_batch * math.ceil(replicates / solver.batch) + each_replicate * replicates)


def choose_solver(
    problem: Problem,
    processor: Processor,
    *,
    replicates: float = math.inf,
    batch: int | None = None,
    minor: bool = False,
    mild: bool = False,
) -> Solver:
    """The fastest solver.

    Args:
        replicates: about how many each thread will solve. On a CPU up to order 360 it changes nothing, so that a new
            number compiles nothing.
        batch: a batch that is already fixed. A GPU needs one, since its memory sets the size.
        minor: whether solving is so small a part of the job that only its time to compile matters.
        mild: whether the spikes are so near the noise that plain `eigh` can be trusted with nearly every replicate.
    """
    if processor == "numpy":
        solvers = _numpy_solvers(problem, replicates, batch, mild)
        return min(solvers, key=lambda x: numpy_seconds(problem, x, replicates))
    if not problem.needs_solver:
        fitting = power_of_two(_SLOW_CACHE / (problem.rows * (problem.order + problem.components)))
        batch = batch or (_bisection_batch(problem) if problem.writes_matrix else min(fitting, _LARGEST_TRIVIAL_BATCH))
        return Solver("closed form", "none", processor, batch, batch)

    suits_qr = _qr_is_faster(problem) and processor != "gpu"  # each of its n² rotations would wait for the host
    if batch is None:
        batch = _qr_batch(problem, replicates) if suits_qr else None
        suits_qr, batch = batch is not None, batch or _bisection_batch(problem)
    if problem.rows > problem.order or (minor and processor == "cpu"):
        return Solver("svd", "none", processor, batch, batch)
    return _with_reduction(problem, "qr" if suits_qr and batch >= QR_BATCH else "bisection", processor, batch)


def suits_a_card(problem: Problem) -> bool:
    """Whether a card can solve a problem without its library, which would take the matrices one at a time."""
    return problem.rows <= _MOST_ROWS_ON_A_CARD and (not problem.needs_solver or problem.rows <= problem.order)


def last_resort(problem: Problem, count: int) -> Solver:
    """NumPy's solver for the replicates that a card could not finish."""
    return Solver("svd" if problem.needs_solver else "closed form", "none", "numpy", count, count)


def solvers_for_a_caller(problem: Problem, count: int, minor: bool) -> tuple[Solver, Solver]:
    """The solvers on a CPU and on a GPU for a caller's own batch. One far larger than a CPU's cache goes in parts."""
    part = power_of_two(max(_FAST_CACHE // problem.order, 4 * QR_BATCH))
    on_cpu = choose_solver(problem, "cpu", batch=part if count >= 4 * part else count, minor=minor)
    return on_cpu, choose_solver(problem, "gpu", batch=count)
