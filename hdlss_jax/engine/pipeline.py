"""A batch of replicates, as pure functions that run in JAX or in NumPy: draw W, get T, decompose, measure.

Arguments and results have replicates on the first axis; within, they are on the last.
"""

from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from hdlss_jax.backend.arrays import VECTOR, end_to_end, power_of_two, zero_padded
from hdlss_jax.backend.namespace import is_numpy, lax, xp
from hdlss_jax.engine.fields import Measurements
from hdlss_jax.engine.plan import Constants, Layout, Plan, is_gaussian
from hdlss_jax.gram.wishart import band_factor, wishart_sum
from hdlss_jax.linalg.components import solve, spherical_components
from hdlss_jax.linalg.dual import Components, Dual, uncentred
from hdlss_jax.linalg.policy import Processor, Solver
from hdlss_jax.linalg.reflections import triangle, without_rounding
from hdlss_jax.model.classes import Classes, Population, class_numbers
from hdlss_jax.model.cumulants import cumulants
from hdlss_jax.random.rows import LawOfRows, observation_scales, pick_rows

_DRAWS_AT_ONCE = 2**15  # out of cache, NumPy is four times slower, and XLA takes twice as long over a whole job
_LARGEST_SPIKE = 1e290  # in units of the tail. Sums of squares overflow soon after; only a traced spike gets here.


class ClassNumbers(NamedTuple):
    """The numbers of `Classes`, with the classes on the second axis."""

    sigma2: Array
    alpha: Array
    tail_factor: Array
    means: Array
    exponent: Array  # of the means, which the classes share


class Parameters(NamedTuple):
    """The model's numbers, for each replicate or (with a first axis of length 1) for all.

    With classes, the first four are those of the first class.
    """

    sigma2: Array
    alpha: Array
    tau2: Array
    tail_factor: Array
    classes: ClassNumbers | None = None


def parameters(population: Population, traced: bool = False) -> Parameters:
    """A population's numbers as float64 arrays: NumPy's, or JAX's if they may be traced."""

    def arrays(*values: object) -> list[Array]:
        return [(xp if traced else np).asarray(value, np.float64)[None] for value in values]

    models, classes = population.models if isinstance(population, Classes) else [population], None
    variances, exponents = [list(x.variances) for x in models], [list(x.exponents) for x in models]
    if isinstance(population, Classes):
        factors, means = [x.tail_factor for x in models], list(map(list, population.means))
        classes = ClassNumbers(*arrays(variances, exponents, factors, means, population.alpha))
    return Parameters._make([*arrays(variances[0], exponents[0], models[0].tau2, models[0].tail_factor), classes])


class Draws(NamedTuple):
    """All that is random in a batch, at σ² = τ² = 1. See `Dual` for the last three."""

    spikes: Array  # (m, n, R) of Z
    extra: Array  # (q − m, n, R) of X
    gram: Array | None = None
    dominant: Array | None = None
    factor: Array | None = None


def _rows(law: LawOfRows, keys: Array, n: int, rows: Array | np.ndarray) -> Array:
    if not len(rows):
        return xp.zeros((0, n, len(keys)))
    z, scales = pick_rows(law, keys, n, rows).astype(np.float64), observation_scales(law, keys, n)
    return z if scales is None else z * scales


def _group_size(layout: Layout, count: int, processor: Processor | None) -> int:
    """How many of a batch's replicates are drawn at once, so that the draws stay in a CPU's cache."""
    entries = layout.observations * (layout.n // 2 if layout.route == "wishart" else max(layout.q, 2))
    size = max(_DRAWS_AT_ONCE // max(entries, 1), 1)
    if is_numpy():
        return size
    size = max(power_of_two(size), VECTOR)
    return size if processor == "cpu" and layout.route == "wishart" and count % size == 0 else count


def draw_batch(
    layout: Layout, constants: Constants, keys: Array, streamed: Array | None, processor: Processor | None = None
) -> Draws:
    """The random part of each replicate. `streamed` (R, n, n) is the sum over the plan's streamed rows."""
    count, size = len(keys), _group_size(layout, len(keys), processor)
    if size >= count:
        return _draw(layout, constants, keys, streamed)

    def one_group(first: Array | int, size: int = size) -> Draws:
        part = jax.tree.map(lambda x: lax.dynamic_slice_in_dim(x, first, size), (keys, streamed))
        return _draw(layout, constants, *part)

    axes = Draws._make(0 if name == "gram" else -1 for name in Draws._fields)  # type: ignore[misc]
    if is_numpy():
        groups = [one_group(first, min(size, count - first)) for first in range(0, count, size)]
        return jax.tree.map(lambda axis, *x: None if x[0] is None else xp.concatenate(x, axis), axes, *groups)
    stacked = lax.map(one_group, xp.arange(0, count, size))
    return jax.tree.map(lambda axis, x: None if x is None else end_to_end(x, axis), axes, stacked)


def _draw(layout: Layout, constants: Constants, keys: Array, streamed: Array | None) -> Draws:
    n, size, m, q, law = layout.n, layout.observations, layout.m, layout.q, layout.law
    columns = size if "rest_gram" in layout.fields else n  # PCA needs no product of two test observations
    spikes, scales = _rows(layout.spike_law, keys, size, np.arange(m)), observation_scales(law, keys, size)
    extra = xp.zeros((max(q, 1) - m, size, len(keys)))
    if layout.route == "limit":
        if layout.problem.form == "spherical" and not layout.problem.writes_matrix:  # one entry says all
            size = columns = 1
        squares = xp.ones((size, len(keys))) if scales is None else scales**2
        return Draws(spikes, extra, squares.T[:, :, None] * np.eye(size, columns) * constants.tail_sum)
    if q > m:
        extra = _rows(law, keys, size, np.arange(m, q)) * xp.sqrt(constants.extra_values)[:, None, None]
    if layout.route == "banded":
        factor = band_factor(keys, n - layout.center, layout.rows, constants.wishart_dfs[0], layout.order)
        return Draws(spikes, extra, factor=factor * xp.sqrt(constants.wishart_scales[0]))
    gram = None if streamed is None else streamed[:, :, :columns]
    if layout.route == "wishart":
        table = xp.asarray(constants.wishart_scales), xp.asarray(constants.wishart_dfs)
        terms = wishart_sum(keys, n, *table, layout.test, columns, None if is_gaussian(law) else cumulants(law))
        gram = terms if gram is None else gram + terms
    gram = xp.zeros((len(keys), size, columns)) if gram is None else gram
    if scales is not None:
        gram = gram * (scales.T[:, None, :columns] * scales.T[:, :, None])
    dominant = _rows(law, keys, size, constants.dominant_rows) * xp.sqrt(constants.dominant_values)[:, None, None]
    if layout.test:
        return Draws(spikes, xp.concatenate([extra, dominant]), gram)
    return Draws(spikes, extra, gram, dominant if len(dominant) else None)


def in_tail_units(d: float, sigma2: Array, alpha: Array, factor: Array) -> tuple[Array, Array, Array]:
    """A unit (R,) in which no τ² overflows a square; the spikes (m, n, R); and the other rows' scale (n, R).

    The arguments are a model's numbers for each observation, on the second axis. One may serve for all.
    """
    largest = lax.stop_gradient(xp.abs(factor).max(1))
    unit = xp.where(largest == 0, 1, largest)
    spikes = (sigma2 * d**alpha).T / unit
    return unit, xp.where(spikes > _LARGEST_SPIKE, np.nan, spikes), xp.sqrt(factor.T / unit)


def _scaled(layout: Layout, d: float, draws: Draws, numbers: Parameters) -> tuple[Dual, Array]:
    """The data that the draws stand for, and their unit."""
    sigma2, alpha, factor = (x[:, None] for x in (numbers.sigma2, numbers.alpha, numbers.tail_factor))
    if (classes := numbers.classes) and layout.classes:
        labels = class_numbers(*layout.classes)
        sigma2, alpha = classes.sigma2[:, labels], classes.alpha[:, labels]
        factor = factor if layout.even_noise else classes.tail_factor[:, labels]
    unit, spikes, noise = in_tail_units(d, sigma2, alpha, factor)
    rows = xp.concatenate([draws.spikes * xp.sqrt(spikes), draws.extra * noise])
    if classes and layout.classes:
        means = classes.means[:, labels].T * (d ** (classes.exponent / 2) / xp.sqrt(unit))
        rows = rows + zero_padded(means, (0, len(rows) - len(means)))
    data = Dual(
        rows=rows,
        gram=None
        if draws.gram is None
        else draws.gram * (noise.T[:, :, None] * noise.T[:, None, : draws.gram.shape[2]]),
        dominant=None if draws.dominant is None else draws.dominant * noise,
        factor=None if draws.factor is None else draws.factor * noise,
    )
    return data, unit


def _decompose(layout: Layout, data: Dual, solver: Solver | None, minor: bool) -> tuple[Components | None, Array]:
    problem = layout.problem
    if problem.form == "none":
        return None, xp.zeros(data.replicates)
    if problem.form == "spherical":
        signal = Dual(data.rows[: problem.rows if layout.classes else problem.spikes])  # the other rows are 0
        signal = signal.centred() if layout.center else signal
        return spherical_components(signal.rows, data.tail()[:, 0, 0], problem), xp.zeros(data.replicates)
    dual = data.centred() if layout.center else data
    if problem.form == "band":  # the band is in a basis where the rows are triangular
        dual = dual._replace(rows=without_rounding(triangle(dual.rows), layout.n))
    elif problem.order < dual.n:
        dual = dual.reduced(problem.order)
    components, fell_back = solve(dual, problem, solver, minor)
    if components.vectors is not None and layout.center:
        components = components._replace(vectors=uncentred(components.vectors))
    return components, fell_back


def compute_fields(
    layout: Layout,
    solver: Solver | None,
    constants: Constants,
    draws: Draws,
    numbers: Parameters,
    is_padding: Array | None = None,
    minor: bool = False,
) -> tuple[dict[str, Array], Array]:
    """The layout's fields, and which replicates fell back to the SVD. See `solve` for `solver` and `minor`."""
    data, unit = _scaled(layout, constants.d, draws, numbers)
    training = data.first_observations(layout.n)._replace(is_padding=is_padding)
    components, fell_back = _decompose(layout, training, solver, minor)
    measurements = Measurements(components, data, unit, layout.sizes, draws.spikes, constants.d, layout.center)
    return dict(measurements.of(layout.fields)), fell_back


def setting(constants: Constants, numbers: Parameters) -> dict[str, Array]:
    """What a statistic sees beside the fields, with a first axis like that of the numbers."""
    spikes, factor = numbers.sigma2 * constants.d**numbers.alpha, numbers.tail_factor
    return {
        "d": xp.full(1, constants.d),
        "sigma2": numbers.sigma2,
        "alpha": numbers.alpha,
        "tau2": numbers.tau2,
        "population_eigenvalues": xp.concatenate([spikes, factor[:, None] * constants.extra_values], 1),
        "tail_sum": factor * constants.tail_sum,
    }


def reported(plan: Plan, fields: dict[str, Array]) -> dict[str, Array]:
    """The fields that the user asked for, without what was found only for the statistics."""
    return {name: fields[name][(slice(None), *map(slice, shape))] for name, shape in plan.shapes.items()}
