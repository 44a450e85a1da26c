"""A batch of replicates, as pure functions: draw W, get T, decompose, measure.

Arguments and results have replicates on the first axis; within, they are on the last.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hdlss_jax.backend.arrays import each
from hdlss_jax.engine.evaluation import evaluate
from hdlss_jax.engine.fields import FIELDS, Sample
from hdlss_jax.engine.plan import Constants, Layout
from hdlss_jax.gram.wishart import band_factor, wishart_sum
from hdlss_jax.linalg import dual, reduction
from hdlss_jax.linalg.angles import measure
from hdlss_jax.linalg.components import components, spherical_components
from hdlss_jax.linalg.dual import Components, Dual
from hdlss_jax.model.spiked import SpikedModel
from hdlss_jax.random.rows import Law, observation_scales, pick_rows

TRUTH = "truth"
STATISTICS = "statistics"


class Parameters(NamedTuple):
    """The model's numbers, for each replicate or (with a first axis of length 1) for all."""

    sigma2: Any
    alpha: Any
    tau2: Any
    tail_factor: Any


def parameters(model: SpikedModel, xp: Any = np) -> Parameters:
    """A model's numbers as float64 arrays of the module `xp`."""
    numbers = list(model.variances), list(model.exponents), model.tau2, model.tail_factor
    return Parameters(*(xp.asarray(value, np.float64)[None] for value in numbers))


class Noise(NamedTuple):
    """All that is random in a batch, at σ² = τ² = 1. See `Dual` for the last three."""

    spikes: Array  # (m, n, R) of Z
    extra: Array  # (q − m, n, R) of X
    gram: Array | None = None
    dominant: Array | None = None
    factor: Array | None = None


def _rows(law: Law, keys: Array, n: int, rows: Any) -> Array:
    if not len(rows):
        return jnp.zeros((0, n, len(keys)))
    z, scales = pick_rows(law, keys, n, rows).astype(jnp.float64), observation_scales(law, keys, n)
    return z if scales is None else z * scales


def draw_noise(layout: Layout, constants: Constants, keys: Array, streamed: Array | None) -> Noise:
    """The random part of each replicate. `streamed` (R, n, n) is the sum over the plan's pieces."""
    n, m, q, law = layout.n, layout.m, layout.q, layout.law
    spikes, scales = _rows(layout.spike_law, keys, n, np.arange(m)), observation_scales(law, keys, n)
    if layout.route == "limit":
        spread = jnp.ones((n, len(keys))) if scales is None else scales**2
        return Noise(spikes, jnp.zeros((q - m, n, len(keys))), spread.T[:, None] * np.eye(n) * constants.tail_sum)
    extra = _rows(law, keys, n, np.arange(m, q)) * jnp.sqrt(constants.extra_values)[:, None, None]
    if layout.route == "banded":
        factor = band_factor(keys, n - layout.center, q, constants.block_dfs[0], layout.order)
        return Noise(spikes, extra, factor=factor * jnp.sqrt(constants.block_scales[0]))
    gram = jnp.zeros((len(keys), n, n)) if streamed is None else streamed
    if layout.route == "wishart":
        gram += wishart_sum(keys, n, jnp.asarray(constants.block_scales), jnp.asarray(constants.block_dfs))
    if scales is not None:
        gram *= scales.T[:, None] * scales.T[:, :, None]
    dominant = _rows(law, keys, n, constants.dominant_rows) * jnp.sqrt(constants.dominant_values)[:, None, None]
    return Noise(spikes, extra, gram, dominant if len(dominant) else None)


def _components(layout: Layout, parts: Dual) -> Components:
    m, k, vectors = layout.m, max(layout.k, layout.m), layout.vectors
    discrete = layout.spike_law.discrete or layout.law.discrete
    level = parts.tail()[:, 0, 0] if layout.spherical else None
    parts = parts.centred() if layout.center else parts
    if level is not None:
        found = spherical_components(parts.rows[:m], level, k, discrete)
        return found._replace(loadings=jnp.pad(found.loadings, ((0, 0), (0, layout.q - m), (0, 0))))
    if parts.factor is not None:
        parts = parts._replace(rows=reduction.flushed(reduction.triangle(parts.rows), layout.n))
    elif layout.order < parts.n:
        parts = parts.reduced(layout.order)
    found = components(parts, k, m, vectors, discrete, layout.light)
    if found.vectors is None or not layout.center:
        return found
    return found._replace(vectors=dual.uncentred(found.vectors))


def compute_fields(
    layout: Layout, constants: Constants, noise: Noise, numbers: Parameters, spare: Array | None = None
) -> dict[str, Any]:
    """Every field that the layout asks for, and any statistics and their truths. See `Dual` for `spare`."""
    count, d = noise.spikes.shape[-1], constants.d
    spikes = (numbers.sigma2 * d**numbers.alpha).T
    # Work in units of the tail's factor, so that no τ² overflows a square.
    unit = lax.stop_gradient(jnp.where(numbers.tail_factor == 0, 1, jnp.abs(numbers.tail_factor)))
    size = jnp.sqrt(numbers.tail_factor / unit)
    parts = Dual(
        rows=jnp.concatenate([noise.spikes * jnp.sqrt(spikes / unit)[:, None], noise.extra * size]),
        gram=None if noise.gram is None else noise.gram * size[:, None, None] ** 2,
        dominant=None if noise.dominant is None else noise.dominant * size,
        factor=None if noise.factor is None else noise.factor * size,
        spare=spare,
    )
    found = _components(layout, parts)
    fields = measure(found._replace(values=found.values * unit), layout.n, layout.k)
    fields["spike_scores"] = noise.spikes.swapaxes(0, 1)
    fields = {name: jnp.moveaxis(value, -1, 0) for name, value in fields.items()}
    if layout.keep or layout.statistics:
        tail = parts.tail() + dual.row_gram(parts.rows[layout.m :])
        whole = tail + dual.row_gram(parts.rows[: layout.m])
        for axis in (1, 2) if layout.center else ():
            whole -= whole.mean(axis, keepdims=True)
        fields |= {"dual": whole * (unit / d)[:, None, None], "tail_gram": tail * (unit / d)[:, None, None]}
    result: dict[str, Any] = {name: fields[name] for name in FIELDS + layout.keep}
    if not layout.statistics:
        return result

    def one(fields: dict[str, Array], numbers: Parameters, spikes: Array) -> dict[str, Any]:
        leading = jnp.concatenate([spikes, numbers.tail_factor * constants.extra_values])
        setting = {"d": d, "sigma2": numbers.sigma2, "alpha": numbers.alpha, "tau2": numbers.tau2}
        setting |= {"population_eigenvalues": leading, "tail_sum": numbers.tail_factor * constants.tail_sum}
        sample = Sample(**fields, **setting, n=layout.n, center=layout.center)
        found = {named.name: evaluate(named.name, named.statistic, sample) for named in layout.statistics}
        truths = {name: truth for name, (_, truth) in found.items() if truth is not None}
        return {STATISTICS: {name: value for name, (value, _) in found.items()}, TRUTH: truths}

    spread = jax.tree.map(lambda x: jnp.broadcast_to(x, (count, *x.shape[1:])), (numbers, spikes.T))
    return result | each(one, fields, *spread)
