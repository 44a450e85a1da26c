"""From a user's request to a plan: checked sizes, the method, and how each row of the tail is got."""

import dataclasses
import functools
import hashlib
import math
from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple

import numpy as np

from hdlss_jax._checks import MAX_DIRECTIONS, MAX_STREAMED_D, InputError, choice, integer, real
from hdlss_jax.backend.arrays import KEEPS_TEN_DIGITS
from hdlss_jax.engine.evaluation import SampleShape, Statistic, TracedStatistic, check_statistics
from hdlss_jax.engine.fields import FIELDS, GEOMETRY_AXES, KEEP, TEST_FIELDS, VECTOR_FIELDS, Sizes
from hdlss_jax.gram.any_law import bin_any_law
from hdlss_jax.gram.binning import bin_rows
from hdlss_jax.linalg.policy import LEAST_GAP, Form, Problem, Solver
from hdlss_jax.model.classes import (
    Classes,
    Counts,
    Population,
    check_dimension,
    check_observations,
    mean_directions,
    models_of,
)
from hdlss_jax.model.cumulants import cumulants
from hdlss_jax.model.scores import Gaussian, MultivariateT, ScoreLaw
from hdlss_jax.model.shapes import Constant, Shape, Spectrum
from hdlss_jax.model.spiked import SpikedModel, is_traced
from hdlss_jax.procedures.procedure import Procedure
from hdlss_jax.random.bits import CHUNK

METHODS = ("auto", "stream", "exact", "binned")
# R replicates resolve a skewness to √(6/R), so it takes 6e10 to detect the first and 6e6 the second. Gaussian scores
# meet theirs with a few more bins. Others must stream rows to meet one, and skewed ones a great many.
_GAUSSIAN_TOLERANCE, _OTHER_TOLERANCE = 1e-5, 1e-3
FLOAT64_ROWS = 2**16  # up to this d, float64 products cost little beside the eigensolver
_STEEP_ALPHA = 2  # above this, noise components have tiny inner products, whose digits need float64
_FLOAT32_RATIO, _FLOAT32_LEAST = 32, 1000  # float32 needs an effective dimension of this many n, and this large
_UNEVEN = 100  # rows within this ratio in size add up to a matrix whose small eigenvalues keep their digits
_DWARFS = 1e6  # a row this many times another's size would leave it only ten digits in their sum
_NEVER = 1e-15  # a chance that no study will meet
_ROWS_FOR_A_SOLVE = 1500  # streaming this many times n rows takes ten times as long as the slowest solver
_MARGIN = 10  # the chance of a gap this many times smaller than usual is about 1%
_TERMS_AT_ONCE = 256  # the table of Wishart terms grows by this many, so that a new d seldom changes its shape

Route = Literal["stream", "banded", "wishart", "limit"]  # the last is for T's limit in Lemma 1


@dataclasses.dataclass(frozen=True)
class Layout:
    """The shape of a job, which is all that its kernel is compiled for. The seed, σ², τ² and α are not in it.

    Attributes:
        k, fields: the components that are found and the fields that are measured, for the result or for statistics.
        order: of the matrix that is solved: n − center, or less if X has fewer rows and no scores are wanted.
        test: how many test observations follow the n.
        classes: with `Classes`, the counts of training observations in each class, and those of test ones.
        even_noise: whether the classes share one τ².
        dominant: how many of the tail's rows are held one by one beyond the first q.
    """

    n: int
    m: int
    k: int
    q: int
    center: bool
    route: Route
    law: ScoreLaw
    spike_law: ScoreLaw
    fields: tuple[str, ...]
    order: int
    test: int = 0
    classes: tuple[tuple[int, ...], tuple[int, ...]] | None = None
    even_noise: bool = True
    dominant: int = 0

    @property
    def has_pca(self) -> bool:
        """Whether any field is of the PCA. Otherwise they are all of the data."""
        return FIELDS[0] in self.fields

    @property
    def observations(self) -> int:
        """How many are drawn."""
        return self.n + self.test

    @property
    def rows(self) -> int:
        """p, how many of û's entries are found. A test score needs those in the dominant rows too.

        The solvers set one row apart, so a model with no spikes and no directions gets a row of zeros.
        """
        return max(self.q, 1) + self.dominant * bool(self.test)

    @property
    def sizes(self) -> Sizes:
        """Of the fields that are measured."""
        return Sizes(self.n, self.m, self.k, self.q, self.test, max(self.q, 1) + self.dominant)

    @functools.cached_property
    def problem(self) -> Problem:
        """What the solver has to do."""
        even = self.even_noise and not self.law.scales_observations and (not self.classes or self.q <= self.order)
        spherical = self.route == "limit" and even and VECTOR_FIELDS.isdisjoint(self.fields)
        vectors = not VECTOR_FIELDS.isdisjoint(self.fields) or (self.test > 0 and not spherical)
        form: Form = "spherical" if spherical else "band" if self.route == "banded" else "matrix"
        form = form if self.has_pca else "none"
        # Class means repeat too, and in a limit they stand alone in their rows.
        repeats = self.spike_law.largest_atom > 0 or self.law.largest_atom > 0 or bool(self.classes)
        writes_matrix = form == "matrix" or not {"dual", "tail_gram"}.isdisjoint(self.fields)
        m = max(self.m, 1)
        return Problem(form, self.order, m, self.rows, max(self.k, m), vectors, repeats, writes_matrix, self.test)


class Constants(NamedTuple):
    """The numbers that a kernel takes, before the tail's factor τ² is applied."""

    d: float
    tail_sum: float
    extra_values: np.ndarray  # of the rows m…q−1, whose entries of û are wanted
    dominant_rows: np.ndarray  # too large to be added to T, so held one by one
    dominant_values: np.ndarray
    wishart_scales: np.ndarray  # of the terms scale·Wishart(df) in T, padded with zeros
    wishart_dfs: np.ndarray


class StreamedRun(NamedTuple):
    """A run of rows to be streamed, and the precision of their products."""

    start: int
    stop: int
    scale: float
    in_float64: bool


@dataclasses.dataclass(frozen=True)
class Plan:
    """Every decision about how to simulate a model's tail and laws at one n and d, whatever its σ², τ² and α.

    Attributes:
        components, keep: what the result reports.
        mild: whether the model's own numbers let plain `eigh` keep its digits. Only NumPy's choice of solver reads it,
            so it does not tell plans apart, and compiles nothing.
        solver: with its batch and what runs it. It depends on the device and the size of the whole job, so
            `Schedule` fills it in. Under a caller's own `jit` it stays None.
    """

    layout: Layout
    d: int
    method: str
    components: int
    keep: tuple[str, ...]
    statistics: tuple[TracedStatistic, ...]
    shape: Shape
    streamed: tuple[StreamedRun, ...]
    tolerance: float
    error_bound: float
    constants: Constants = dataclasses.field(compare=False)
    mild: bool = dataclasses.field(default=False, compare=False)
    solver: Solver | None = None
    _constants_digest: bytes = dataclasses.field(init=False, repr=False)  # arrays cannot be hashed

    def __post_init__(self) -> None:
        numbers = np.hstack([len(self.constants.dominant_rows), *self.constants])
        object.__setattr__(self, "_constants_digest", hashlib.sha256(numbers.tobytes()).digest())

    @property
    def reported_fields(self) -> tuple[str, ...]:
        """The names of the fields in the result."""
        return tuple(name for name in FIELDS + self.keep + TEST_FIELDS if name in self.layout.fields)

    @functools.cached_property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Of each field that leaves the engine, in one replicate: those of the result, and what procedures need."""
        sizes, geometry = self.layout.sizes._replace(k=self.components), GEOMETRY_AXES.keys() & self.layout.fields
        return {name: sizes.shape(name) for name in (*self.reported_fields, *sorted(geometry))}

    @property
    def streamed_rows(self) -> int:
        """How many rows are streamed."""
        return sum(run.stop - run.start for run in self.streamed)

    @property
    def wishart_terms(self) -> int:
        """How many Wishart matrices are added up."""
        return int(np.count_nonzero(self.constants.wishart_dfs)) if self.layout.route == "wishart" else 0

    @property
    def solving_is_minor(self) -> bool:
        """Whether streaming takes so long that the solver's speed does not matter."""
        counted = self.layout.law.one_bit and isinstance(self.shape, Constant)  # that streams ten times as fast
        return self.streamed_rows > max(FLOAT64_ROWS, _ROWS_FOR_A_SOLVE * self.layout.n) * (10 if counted else 1)

    @property
    def limit(self) -> "Plan":
        """The plan of the limit from the same spike scores."""
        old = self.layout
        layout = dataclasses.replace(
            old, route="limit", k=self.components, fields=self.reported_fields, order=old.n - old.center, dominant=0
        )
        return dataclasses.replace(self, layout=layout, statistics=(), streamed=(), solver=None)

    def without_pca(self, fields: tuple[str, ...]) -> "Plan":
        """The plan of the same draws, with only some of the kept fields, which must need no PCA."""
        return dataclasses.replace(self, layout=dataclasses.replace(self.layout, fields=fields), statistics=())


def is_gaussian(law: ScoreLaw) -> bool:
    """Whether the scores are Gaussian given each observation's scale, so that a flat tail's T is a Wishart matrix."""
    return isinstance(law, Gaussian | MultivariateT)


def obstacle(model: SpikedModel, spectrum: Spectrum, method: str) -> str | None:
    """Why a method cannot serve a model, or None if it can."""
    law = model.scores
    if method == "exact" and not is_gaussian(law):
        advice = "; method='binned' comes close" * (not obstacle(model, spectrum, "binned"))
        return f"it needs Gaussian or MultivariateT scores in the tail, not {type(law).__name__}{advice}"
    if method == "binned" and not is_gaussian(law) and not math.isfinite(law.moment(6)):
        lack = "does not give its moments" if math.isnan(law.moment(6)) else "has no sixth moment"
        return f"{law} {lack}, and without one the error in the skewness of T's diagonal has no bound"
    if method == "exact" and not isinstance(spectrum.shape, Constant):
        return f"it needs a Flat or Steps tail, not {type(model.tail).__name__}; method='binned' comes close"
    return None


def _method(model: SpikedModel, spectrum: Spectrum, d: int, method: str, needs_x: str | None) -> str:
    """`needs_x` names a procedure that needs the whole data matrix, if there is one."""
    if choice("method", method, METHODS) == "auto":
        method = "stream" if needs_x or obstacle(model, spectrum, "exact") else "exact"
    if needs_x and (method != "stream" or d > MAX_STREAMED_D):
        raise InputError(
            f"statistics[{needs_x!r}] gets the whole data matrix, which needs method='stream' and a d that fits "
            "in memory; if no rotation of the variables changes its answer, give it invariant=True"
        )
    if reason := obstacle(model, spectrum, method):
        raise InputError(f"method={method!r} cannot serve this model: {reason}")
    if method == "stream" and d > MAX_STREAMED_D:
        other = next((name for name in ("exact", "binned") if not obstacle(model, spectrum, name)), None)
        advice = f"; method={other!r} goes further" if other else ""
        raise InputError(f"d={d:.3g} is past the limit of {MAX_STREAMED_D:.0e} for streaming{advice}")
    return method


def check_keep(keep: object) -> tuple[str, ...]:
    """The names in a user's `keep`, in the order of the table of fields."""
    names = keep if isinstance(keep, Iterable) and not isinstance(keep, str) else [keep]
    chosen = {choice("keep", name, KEEP) for name in names}
    return tuple(name for name in KEEP if name in chosen)


def _positive_eigenvalues(model: SpikedModel, spectrum: Spectrum, n: int) -> int:
    """How many population eigenvalues are positive, if fewer than n. Traced ones count as positive."""
    spikes = sum(is_traced(variance) or variance > 0 for variance in model.variances)
    if not is_traced(model.tail_factor) and model.tail_factor == 0:
        return spikes
    return spikes + int(np.count_nonzero(spectrum.values(spectrum.largest(n))))


def _dominant_rows(spectrum: Spectrum, n: int, law: ScoreLaw) -> np.ndarray:
    """The rows to hold one by one, because their sum would lose its small eigenvalues."""
    count, enough = 0, 3 * n // 2 + 2  # that many rows of like size are well conditioned
    if spectrum.effective_dimension() < 2 * n:
        leading = spectrum.values(spectrum.largest(enough))
        count = n if len(leading) < enough or leading[0] > _UNEVEN * leading[-1] else 0
    if law.largest_atom:
        # Scores that repeat may leave n rows dependent. Each further row cuts that chance by the atom's, and
        # smaller rows then set the last eigenvalues.
        leading = spectrum.values(spectrum.largest(n + math.ceil(math.log(_NEVER) / math.log(law.largest_atom))))
        leading = leading[leading > 0]
        count = max(count, int(np.sum(leading > _DWARFS * leading.min(initial=np.inf))))
    return spectrum.largest(count)


def _streamed_runs(streamed: Spectrum, n: int, d: int, all_in_float64: bool) -> tuple[StreamedRun, ...]:
    """Float32 products serve from the row on which the effective dimension is well above n."""
    split = d if all_in_float64 or streamed.rows <= FLOAT64_ROWS else 0
    while split < d and streamed.within(split).effective_dimension() < max(_FLOAT32_RATIO * n, _FLOAT32_LEAST):
        split = max(CHUNK, 2 * split)
    parts = (streamed.within(0, split), True), (streamed.within(split), False)
    return tuple(StreamedRun(*run, in_float64) for part, in_float64 in parts for run in part.runs)


def _is_mild(population: Population, n: int, d: int, rest: Spectrum) -> bool:
    """Whether the usual replicate passes the checks of plain `eigh` with a margin. `rest` is what T sums."""
    if is_traced(population) or rest.effective_dimension() < 2 * n:  # T's smallest eigenvalue may then be tiny
        return False
    models = models_of(population)
    means = np.sum(population.mean_coordinates(d) ** 2, 1).max() if isinstance(population, Classes) else 0
    factor = min(model.tail_factor for model in models)
    level, spread = factor * rest.total(), factor * rest.total(2) ** 0.5  # of an entry of T, on the diagonal and off it
    size = n * (max(model.eigenvalues(d).sum() for model in models) + means) + 2 * n**0.5 * spread
    closest_pair = 3 * spread / n  # of the noise's eigenvalues, which lie about √n times as far apart on average
    return bool(closest_pair > _MARGIN * LEAST_GAP * size and level > _MARGIN**2 * KEEPS_TEN_DIGITS * size)


def _fields_to_measure(keep: tuple[str, ...], statistics: tuple[TracedStatistic, ...]) -> tuple[str, ...]:
    """Statistics get every field that is cheap, read or not, so that most edits to them compile no solver."""
    seen = {name for name in KEEP for x in statistics if name not in VECTOR_FIELDS or x.components_read(name)}
    return FIELDS + tuple(name for name in KEEP if name in keep or name in seen)


def make_plan(
    population: Population,
    *,
    n: Counts,
    d: float,
    test: Counts = 0,
    method: str = "auto",
    center: bool = False,
    components: int | None = None,
    directions: int | None = None,
    keep: Iterable[str] = (),
    statistics: Mapping[str, Statistic | Procedure] | None = None,
    tolerance: float | None = None,
) -> Plan:
    """Check a request, whose arguments are those of `simulate`, and decide how to serve it. Nothing large is made."""
    models, (training, testing) = models_of(population), check_observations(population, n, test)
    model, test = models[0], sum(testing)  # the classes share all but their numbers
    m, n, d, center = model.m, model.check_n(sum(training), center), check_dimension(population, d), bool(center)
    spectrum, rank, keep, statistics = model.spectrum(d), n - center, check_keep(keep), check_statistics(statistics)
    procedures = statistics.procedures
    method = _method(model, spectrum, d, method, next((x for x in procedures if not procedures[x].invariant), None))
    usual = _GAUSSIAN_TOLERANCE if is_gaussian(model.scores) else _OTHER_TOLERANCE
    tolerance = usual if tolerance is None else real("tolerance", tolerance, 1e-8)
    classes = (training, testing) if isinstance(population, Classes) else None
    # Each class's mean may add a dimension that its spread lacks.
    positive = max(_positive_eigenvalues(x, spectrum, n) for x in models) + (len(models) if classes else 0)
    not_null = max(1, min(rank, d, positive))
    components = not_null if components is None else integer("components", components)
    if components > rank:
        raise InputError(f"components={components} is more than the {rank} that n={n}{' and centring' * center} allow")
    q = m if directions is None else integer("directions", directions, m, min(d, MAX_DIRECTIONS))
    q = max(q, mean_directions(population))

    # A statistic sees every component, but only those that it reads need be found.
    seen = Sizes(n, m, max(components, not_null), q, test)
    traced = statistics.traced(SampleShape(seen, center, components, classes))
    fields = _fields_to_measure(keep, traced) + TEST_FIELDS * bool(test)
    k = max([components, *(statistic.components_read(name) for statistic in traced for name in fields)])
    fields += tuple(GEOMETRY_AXES) * any(procedure.invariant for procedure in procedures.values())

    rest = spectrum.within(q)
    even_noise = all(x is model or (not is_traced(x, model) and x.tail_factor == model.tail_factor) for x in models)
    has_band = isinstance(model.scores, Gaussian) and len(spectrum.runs) <= 1 and fields == FIELDS and q <= rank
    route: Route = (
        "stream" if method == "stream" else "banded" if method == "exact" and has_band and even_noise else "wishart"
    )
    dominant = rest.largest(0) if route == "banded" else _dominant_rows(rest, n + test, model.scores)
    dominant_values, rest = rest.values(dominant), rest.without(dominant)

    terms: tuple[tuple[float, float], ...] = ()
    streamed, error = rest, 0.0
    if method == "binned" and not is_gaussian(model.scores):
        # The n largest rows can hide the others in T's entries, but not in its smallest eigenvalues.
        squares = spectrum.without(spectrum.largest(n + test)).total(2)
        terms, streamed, error = bin_any_law(rest, n + test, cumulants(model.scores), tolerance, squares)
        if any(run.stop > MAX_STREAMED_D for run in streamed.runs):
            raise InputError(f"tolerance={tolerance:g} needs rows past {MAX_STREAMED_D:.0e} to be streamed; raise it")
    elif method != "stream" and isinstance(rest.shape, Constant):
        terms, streamed = tuple((run.scale, run.stop - run.start) for run in rest.runs), rest.within(d)
    elif method == "binned":
        terms, streamed, error = bin_rows(rest, n + test, tolerance, spectrum.total(2))
    table = np.zeros((2, 0 if route == "stream" else (len(terms) // _TERMS_AT_ONCE + 1) * _TERMS_AT_ONCE))
    table[:, : len(terms)] = np.transpose(terms)

    exponents = [alpha for x in models for alpha in x.exponents] + ([population.alpha] if classes else [])
    steep = is_traced(exponents) or max(exponents, default=0) > _STEEP_ALPHA
    order = rank if VECTOR_FIELDS.intersection(fields) or test else min(rank, max(d + (q == 0), k))
    laws = model.scores, model.spike_law
    return Plan(
        layout=Layout(n, m, k, q, center, route, *laws, fields, order, test, classes, even_noise, len(dominant)),
        d=d,
        method=method,
        components=components,
        keep=keep,
        statistics=traced,
        shape=spectrum.shape,
        streamed=_streamed_runs(streamed, n + test, d, steep and k > m),
        tolerance=tolerance,
        error_bound=error,
        constants=Constants(
            float(d), spectrum.total(), spectrum.values(np.arange(m, q)), dominant, dominant_values, *table
        ),
        mild=not len(dominant) and _is_mild(population, n, d, rest),
    )
