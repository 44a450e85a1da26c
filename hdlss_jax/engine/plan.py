"""From a user's request to a plan: checked sizes, the method, and how each row of the tail is got."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from hdlss_jax._checks import MAX_DIRECTIONS, MAX_STREAMED_D, InputError, brief, choice, integer, real
from hdlss_jax.engine.evaluation import Named, Statistics
from hdlss_jax.engine.fields import FIELDS, KEEP, Statistic
from hdlss_jax.gram.binning import Block, bin_rows
from hdlss_jax.model.scores import Gaussian, MultivariateT, ScoreLaw
from hdlss_jax.model.shapes import Constant, Shape, Spectrum
from hdlss_jax.model.spiked import SpikedModel, check_model, is_traced
from hdlss_jax.random.bits import CHUNK

METHODS = ("auto", "stream", "exact", "binned")
TOLERANCE = 1e-5
DOUBLE_ROWS = 2**16  # up to this d, float64 products cost little beside the eigensolver
_STEEP_ALPHA = 2  # above this, noise components have tiny inner products, whose digits need float64


@dataclasses.dataclass(frozen=True)
class Layout:
    """All that a compiled kernel depends on. Nothing here changes with the seed, σ², τ² or α."""

    n: int
    m: int
    k: int
    q: int
    center: bool
    route: str  # "stream", "banded" or "wishart"; or "limit", for T's limit in Lemma 1
    law: ScoreLaw
    spike_law: ScoreLaw
    keep: tuple[str, ...]
    statistics: tuple[Named, ...]
    order: int  # of the matrix that is solved: n − center, or less if X has fewer rows and no sample scores are wanted
    light: bool  # whether decomposing is so small a part of the work that only its compile time matters

    @property
    def vectors(self) -> bool:
        """Whether the dual's eigenvectors are wanted."""
        return "scores" in self.keep or bool(self.statistics)

    @property
    def spherical(self) -> bool:
        """Whether T is a multiple of I, and the components have a closed form."""
        return self.route == "limit" and not self.vectors and not self.law.scales_observations

    @property
    def limit(self) -> "Layout":
        """The layout of the limit that goes with this one."""
        return dataclasses.replace(self, route="limit", statistics=(), order=self.n - self.center, light=False)


class Constants(NamedTuple):
    """The numbers that a kernel takes, before the tail's factor τ² is applied."""

    d: float
    tail_sum: float
    extra_values: np.ndarray  # of the rows m…q−1, whose entries of û are wanted
    dominant_rows: np.ndarray
    dominant_values: np.ndarray
    block_scales: np.ndarray  # of the Wishart blocks, padded with zeros
    block_dfs: np.ndarray


class Piece(NamedTuple):
    """Rows to be streamed, with products in float64 if `double`."""

    start: int
    stop: int
    scale: float
    double: bool


@dataclasses.dataclass(frozen=True)
class Plan:
    """How to simulate a model's forms at one n and d, whatever its σ², τ² and α."""

    layout: Layout
    d: int
    method: str
    shape: Shape
    pieces: tuple[Piece, ...]
    error_bound: float
    source: Any  # with the fields above, this fixes `constants`, which cannot be hashed
    constants: Constants = dataclasses.field(compare=False)

    @property
    def limit(self) -> "Plan":
        """The plan of the limit from the same spike scores."""
        return dataclasses.replace(self, layout=self.layout.limit, pieces=())


def obstacle(model: SpikedModel, spectrum: Spectrum, method: str) -> str | None:
    """Why a method cannot serve a model, or None if it can."""
    if method != "stream" and not isinstance(model.scores, Gaussian | MultivariateT):
        return f"it needs Gaussian or MultivariateT scores in the tail, not {type(model.scores).__name__}"
    if method == "exact" and not isinstance(spectrum.shape, Constant):
        return f"it needs a Flat or Steps tail, not {type(model.tail).__name__}; method='binned' comes close"
    return None


def _method(model: SpikedModel, spectrum: Spectrum, d: int, method: Any) -> str:
    if choice("method", method, METHODS) == "auto":
        method = "stream" if obstacle(model, spectrum, "exact") else "exact"
    if reason := obstacle(model, spectrum, method):
        raise InputError(f"method={method!r} cannot serve this model: {reason}")
    if method == "stream" and d > MAX_STREAMED_D:
        other = next((name for name in ("exact", "binned") if not obstacle(model, spectrum, name)), None)
        advice = f"; method={other!r} goes further" if other else ""
        raise InputError(f"d={d:.3g} is past the limit of {MAX_STREAMED_D:.0e} for streaming{advice}")
    return method


def _keep(keep: Any) -> tuple[str, ...]:
    names = keep if isinstance(keep, Iterable) and not isinstance(keep, str) else [keep]
    chosen = {choice("keep", name, KEEP) for name in names}
    return tuple(name for name in KEEP if name in chosen)


def check_statistics(statistics: Any) -> Statistics:
    """The statistics of one call."""
    if isinstance(statistics, Statistics):
        return statistics
    statistics = {} if statistics is None else statistics
    if not isinstance(statistics, Mapping) or not all(isinstance(s, Statistic) for s in statistics.values()):
        raise InputError(f"statistics must map names to hd.Statistic(fn), not {brief(statistics)}")
    for name in statistics:
        if not isinstance(name, str) or not name or name in FIELDS + KEEP:
            raise InputError(f"statistics need names that are text and are not those of fields; got {brief(name)}")
    return Statistics(statistics)


def _positive(model: SpikedModel, spectrum: Spectrum, n: int) -> int:
    """How many population eigenvalues are positive, if fewer than n. Traced ones count as positive."""
    spikes = sum(is_traced(variance) or variance > 0 for variance in model.variances)
    if not is_traced(model.tail_factor) and model.tail_factor == 0:
        return spikes
    return spikes + int(np.count_nonzero(spectrum.values(spectrum.largest(n))))


def _ill_conditioned(spectrum: Spectrum, n: int) -> bool:
    """Whether the rows' sum could lose its small eigenvalues: few rows count, and they are too few or uneven."""
    if spectrum.effective_dimension() >= 2 * n:
        return False
    leading = spectrum.values(spectrum.largest(3 * n // 2 + 2))
    return len(leading) < 3 * n // 2 + 2 or leading[0] > 100 * leading[-1]


def _pieces(streamed: Spectrum, n: int, d: int, double: bool) -> tuple[Piece, ...]:
    """Float32 products serve from the row on which the effective dimension is well above n."""
    split = d if double or streamed.rows <= DOUBLE_ROWS else 0
    while split < d and streamed.within(split).effective_dimension() < max(32 * n, 1000):
        split = max(CHUNK, 2 * split)
    parts = (streamed.within(0, split), True), (streamed.within(split), False)
    return tuple(Piece(*run, double) for part, double in parts for run in part.runs)


def make_plan(
    model: SpikedModel,
    *,
    n: Any,
    d: Any,
    method: Any = "auto",
    center: Any = False,
    components: Any = None,
    directions: Any = None,
    keep: Any = (),
    statistics: Any = None,
    tolerance: Any = TOLERANCE,
) -> Plan:
    """Check a request and decide how to serve it. Nothing large is allocated."""
    m, n, d = check_model(model).m, model.check_n(n, center), model.check_d(d)
    spectrum = model.spectrum(d)
    method = _method(model, spectrum, d, method)
    keep, statistics = _keep(keep), check_statistics(statistics)
    tolerance = real("tolerance", tolerance, 1e-8)
    rank = n - bool(center)
    k = max(1, min(rank, _positive(model, spectrum, n))) if components is None else integer("components", components)
    if k > rank:
        raise InputError(f"components={k} is more than the {rank} that n={n}{' and centring' * bool(center)} allow")
    q = m if directions is None else integer("directions", directions, m, min(d, MAX_DIRECTIONS))

    named = statistics.named(n, m, k, q, bool(center))

    rest = spectrum.within(q)
    plain = isinstance(model.scores, Gaussian) and not keep and not statistics and q <= rank
    flat = len(spectrum.runs) <= 1
    route = "stream" if method == "stream" else "banded" if method == "exact" and plain and flat else "wishart"
    dominant = rest.largest(n if route != "banded" and _ill_conditioned(rest, n) else 0)  # held one by one
    dominant_values, rest = rest.values(dominant), rest.without(dominant)

    blocks: tuple[Block, ...] = ()
    streamed, error = rest, 0.0
    if method != "stream" and isinstance(rest.shape, Constant):
        blocks, streamed = tuple(Block(run.scale, run.stop - run.start) for run in rest.runs), rest.within(d)
    elif method == "binned":
        blocks, streamed, error = bin_rows(rest, n, tolerance, spectrum.total(2))
    table = np.zeros((2, 0 if route == "stream" else len(blocks) // 256 * 256 + 256))
    table[:, : len(blocks)] = np.transpose(blocks)

    counted = model.scores.one_bit and isinstance(spectrum.shape, Constant)  # ±1 scores stream ten times as fast
    long = streamed.rows > max(DOUBLE_ROWS, 1500 * n) * (10 if counted else 1)
    steep = is_traced(model.alpha) or max(model.exponents) > _STEEP_ALPHA
    order = rank if named or "scores" in keep else min(rank, max(d, k))
    return Plan(
        layout=Layout(n, m, k, q, bool(center), route, model.scores, model.spike_law, keep, named, order, long),
        d=d,
        method=method,
        shape=spectrum.shape,
        pieces=_pieces(streamed, n, d, steep and k > m),
        error_bound=error,
        source=(model.tail, tolerance),
        constants=Constants(
            float(d), spectrum.total(), spectrum.values(np.arange(m, q)), dominant, dominant_values, *table
        ),
    )
