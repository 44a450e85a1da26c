"""A batch of replicates, as pure functions that run in JAX or in NumPy: draw W, get T, decompose, measure.

Arguments and results have replicates on the first axis; within, they are on the last.
"""

from typing import NamedTuple

import numpy as np
from jax import Array

from hdlss_jax.backend.namespace import is_numpy, lax, xp
from hdlss_jax.engine.fields import Measurements, field_shape
from hdlss_jax.engine.plan import Constants, Layout, Plan
from hdlss_jax.gram.wishart import band_factor, wishart_sum
from hdlss_jax.linalg.components import solve, spherical_components
from hdlss_jax.linalg.dual import Components, Dual, uncentred
from hdlss_jax.linalg.policy import Solver
from hdlss_jax.linalg.reflections import triangle, without_rounding
from hdlss_jax.model.spiked import SpikedModel
from hdlss_jax.random.rows import LawOfRows, observation_scales, pick_rows

_NUMPY_DRAWS = 2**15  # at once. NumPy passes over them hundreds of times, and is four times slower out of cache.
_LARGEST_SPIKE = 1e290  # in units of the tail. Sums of squares overflow soon after; only a traced spike gets here.


class Parameters(NamedTuple):
    """The model's numbers, for each replicate or (with a first axis of length 1) for all."""

    sigma2: Array
    alpha: Array
    tau2: Array
    tail_factor: Array


def parameters(model: SpikedModel, traced: bool = False) -> Parameters:
    """A model's numbers as float64 arrays: NumPy's, or JAX's if they may be traced."""
    numbers = list(model.variances), list(model.exponents), model.tau2, model.tail_factor
    return Parameters(*((xp if traced else np).asarray(value, np.float64)[None] for value in numbers))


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


def draw_batch(layout: Layout, constants: Constants, keys: Array, streamed: Array | None) -> Draws:
    """The random part of each replicate. `streamed` (R, n, n) is the sum over the plan's streamed rows."""
    if not is_numpy():
        return _draw(layout, constants, keys, streamed)
    entries = layout.n * (layout.n // 2 if layout.route == "wishart" else max(layout.q, 2))
    group = max(_NUMPY_DRAWS // max(entries, 1), 1)
    parts = [
        _draw(layout, constants, keys[at : at + group], None if streamed is None else streamed[at : at + group])
        for at in range(0, len(keys), group)
    ]
    axes = (0 if name == "gram" else -1 for name in Draws._fields)
    return Draws._make(x[0] if x[0] is None else xp.concatenate(x, axis) for *x, axis in zip(*parts, axes, strict=True))


def _draw(layout: Layout, constants: Constants, keys: Array, streamed: Array | None) -> Draws:
    n, m, q, law = layout.n, layout.m, layout.q, layout.law
    spikes, scales = _rows(layout.spike_law, keys, n, np.arange(m)), observation_scales(law, keys, n)
    if layout.route == "limit":
        squares = xp.ones((n, len(keys))) if scales is None else scales**2
        if layout.problem.form == "spherical" and not layout.problem.writes_matrix:  # one entry says all
            squares = squares[:1]
        limit = squares.T[:, None] * np.eye(len(squares)) * constants.tail_sum
        return Draws(spikes, xp.zeros((q - m, n, len(keys))), limit)
    extra = _rows(law, keys, n, np.arange(m, q)) * xp.sqrt(constants.extra_values)[:, None, None]
    if layout.route == "banded":
        factor = band_factor(keys, n - layout.center, q, constants.wishart_dfs[0], layout.order)
        return Draws(spikes, extra, factor=factor * xp.sqrt(constants.wishart_scales[0]))
    gram = xp.zeros((len(keys), n, n)) if streamed is None else streamed
    if layout.route == "wishart":
        gram = gram + wishart_sum(keys, n, xp.asarray(constants.wishart_scales), xp.asarray(constants.wishart_dfs))
    if scales is not None:
        gram = gram * (scales.T[:, None] * scales.T[:, :, None])
    dominant = _rows(law, keys, n, constants.dominant_rows) * xp.sqrt(constants.dominant_values)[:, None, None]
    return Draws(spikes, extra, gram, dominant if len(dominant) else None)


def _decompose(layout: Layout, data: Dual, solver: Solver | None, minor: bool) -> tuple[Components, Array]:
    problem = layout.problem
    if problem.form == "spherical":
        spikes = Dual(data.rows[: layout.m])
        spikes = spikes.centred() if layout.center else spikes
        return spherical_components(spikes.rows, data.tail()[:, 0, 0], problem), xp.zeros(data.replicates)
    dual = data.centred() if layout.center else data
    if problem.form == "band":  # the band is in a basis where the rows are triangular
        dual = dual._replace(rows=without_rounding(triangle(dual.rows), layout.n))
    elif problem.order < dual.n:
        dual = dual.reduced(problem.order)
    components, fell_back = solve(dual, problem, solver, minor)
    if components.vectors is not None and layout.center:
        components = components._replace(vectors=uncentred(components.vectors))
    return components, fell_back


def in_tail_units(constants: Constants, numbers: Parameters) -> tuple[Array, Array, Array]:
    """The tail's factor, as a unit in which no τ² overflows a square; the spikes (m, R); the other rows' scale."""
    unit = lax.stop_gradient(xp.where(numbers.tail_factor == 0, 1, xp.abs(numbers.tail_factor)))
    spikes, noise = (numbers.sigma2 * constants.d**numbers.alpha).T / unit, xp.sqrt(numbers.tail_factor / unit)
    return unit, xp.where(spikes > _LARGEST_SPIKE, np.nan, spikes), noise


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
    unit, spikes, noise = in_tail_units(constants, numbers)
    data = Dual(
        rows=xp.concatenate([draws.spikes * xp.sqrt(spikes)[:, None], draws.extra * noise]),
        gram=None if draws.gram is None else draws.gram * noise[:, None, None] ** 2,
        dominant=None if draws.dominant is None else draws.dominant * noise,
        factor=None if draws.factor is None else draws.factor * noise,
        is_padding=is_padding,
    )
    components, fell_back = _decompose(layout, data, solver, minor)
    measurements = Measurements(components, data, unit, layout.n, layout.k, draws.spikes, constants.d, layout.center)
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
    n, m, q = plan.layout.n, plan.layout.m, plan.layout.q
    windows = {name: map(slice, field_shape(name, n, m, plan.components, q)) for name in plan.reported_fields}
    return {name: fields[name][(slice(None), *window)] for name, window in windows.items()}
