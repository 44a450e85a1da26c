"""The exact route as one kernel: each thread of a card takes one replicate from its random bits to its angles.

Only the results are written out. The draws, the recurrences and the measurements are the ones that a CPU runs, called
here for one row or one component at a time.
"""

import dataclasses
import functools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from hdlss_jax.backend.cards import Card
from hdlss_jax.backend.registers import THREADS, Reference
from hdlss_jax.engine.fields import FIELD_AXES, FIELDS, Measurements
from hdlss_jax.engine.packed import MARK, layout_shapes
from hdlss_jax.engine.pipeline import Parameters, in_tail_units
from hdlss_jax.engine.plan import Constants, Layout
from hdlss_jax.engine.steps import keys_at
from hdlss_jax.gram.wishart import band_factor
from hdlss_jax.linalg import stored_band
from hdlss_jax.linalg.band_components import Eigenpairs, from_eigenpairs
from hdlss_jax.linalg.dual import Dual
from hdlss_jax.linalg.stored_band import Search, StoredBand, Table, over
from hdlss_jax.model import scores
from hdlss_jax.random.bits import U32
from hdlss_jax.random.rows import pick_rows

MOST_ROWS = 3  # held one by one. The registers that a thread needs grow as the square of this.
LARGEST_N = 100  # a thread's tables grow with n, and beyond this they would no longer stay in the card's caches
SPIKE_LAWS = (scores.Gaussian, scores.Uniform, scores.Laplace, scores.StudentT)  # whose scores never repeat
_BY_COMPONENT = tuple(name for name in FIELDS if FIELD_AXES[name][:1] == ("component",))


def layout_obstacle(layout: Layout) -> str | None:
    """Why the kernel cannot serve a layout, or None if it can."""
    shared = {name: getattr(layout, name) for name in ("n", "m", "k", "q", "center", "spike_law", "order")}
    if layout != Layout(**shared, route="banded", law=scores.Gaussian(), fields=FIELDS):
        return "no rows are streamed, and the exact kernel needs a flat Gaussian tail and the plain fields alone"
    if not 1 <= layout.m <= layout.q <= MOST_ROWS:
        return f"the exact kernel takes 1 to {MOST_ROWS} spikes and directions, not {layout.m} and {layout.q}"
    if layout.order < layout.n - layout.center or not layout.q < layout.order <= LARGEST_N:
        return f"the exact kernel needs n above the spikes and directions, and at most d and {LARGEST_N}"
    if type(layout.spike_law) not in SPIKE_LAWS:
        return f"the exact kernel does not draw {type(layout.spike_law).__name__} scores"
    return None


def _leading(layout: Layout) -> int:
    """How many components have a population direction of their own, and so are measured together."""
    return min(layout.problem.components, layout.q)


def table_rows(layout: Layout) -> tuple[int, ...]:
    """The rows of the tables that `solve_group` needs."""
    return stored_band.memory_rows(layout.n, layout.q, _leading(layout))


def kernel_inputs(constants: Constants, numbers: Parameters) -> Array:
    """The unit of the eigenvalues, T's degrees of freedom, the scale of T's factor, and that of each row."""
    for_all = (x[:, None] for x in (numbers.sigma2, numbers.alpha, numbers.tail_factor))
    unit, spikes, (noise,) = in_tail_units(constants.d, *for_all)
    scales = jnp.sqrt(constants.wishart_scales[:1]) * noise, jnp.sqrt(spikes[:, 0, 0])
    return jnp.concatenate([unit, constants.wishart_dfs[:1], *scales, jnp.sqrt(constants.extra_values) * noise])


def solve_group(
    layout: Layout,
    first: Array,
    positions: Array,
    inputs: Sequence[Reference],
    results: Sequence[Reference],
    memory: Sequence[Reference],
) -> None:
    """Write the fields of 128 replicates into results that are in the order of their names. See `launch`."""
    n, m, p, order, leading = layout.n, layout.m, layout.q, layout.order, _leading(layout)
    keys = keys_at(jnp.stack([inputs[0][i] for i in range(3)]), positions.astype(np.uint64))
    unit, df, tail_scale, *row_scales = (inputs[1][i] for i in range(3 + p))
    band, factors, vectors = Table(memory[0], p + 1), Table(memory[1], p + 1), Table(memory[2], 1)

    def draw_column(j: Array, _: None) -> None:
        laws = (layout.spike_law, np.arange(m)), (layout.law, np.arange(m, p))
        z = jnp.concatenate([pick_rows(law, keys, 1, rows, j.astype(U32)) for law, rows in laws if len(rows)])
        factors.write(j, z[:, 0].astype(np.float64) * jnp.stack(row_scales)[:, None])

    def factor_row(j: Array) -> Array:
        return band_factor(keys, order, p, df, 1, j.astype(U32)) * tail_scale

    over(0, n, draw_column, None)
    corner = stored_band.stored_triangle(factors, n, layout.center)
    form = stored_band.store_band(band, corner, order, factor_row)
    solver = StoredBand(form, order, band, factors, vectors)

    def measured(eigenpairs: Eigenpairs, k: int) -> tuple[Measurements, Array]:
        components, trusted = from_eigenpairs(form, corner, eigenpairs)
        return Measurements(components, Dual(corner), unit, layout.sizes._replace(k=k)), trusted

    def write(name: str, entry: Array | int, values: Array) -> None:
        """Some consecutive entries (…, R) of one field."""
        field = results[sorted(FIELDS).index(name)]
        for i, row in enumerate(values.reshape(-1, THREADS)):
            field[jax.ds(first, THREADS), entry + i] = row

    search, pairs = solver.leading(leading, m)
    fields, trusted = measured(pairs, min(layout.k, leading))
    for name in FIELDS:
        if name != MARK:
            write(name, 0, getattr(fields, name)())
    mark = getattr(fields, MARK)()

    def add_component(rank: Array, state: tuple[Search, Array]) -> tuple[Search, Array]:
        search, pair = solver.following(rank, state[0])
        fields, trusted = measured(stored_band.joined(pairs, pair), leading + 1)
        for name in _BY_COMPONENT:
            values = getattr(fields, name)()[-1]
            write(name, rank * (values.size // THREADS), values)
        return search, state[1] & trusted

    _, trusted = over(leading, layout.k, add_component, (search, trusted))
    write(MARK, 0, jnp.where(trusted, mark, np.nan))


@dataclasses.dataclass(frozen=True)
class FusedExact:
    """The kernel for one card. It is called as `card_steps.solve_packed` is."""

    card: Card

    def __call__(
        self, layout: Layout, size: int, constants: Constants, numbers: Parameters, replicates: Array, streamed: None
    ) -> Array:
        from hdlss_jax.backend.mosaic_threads import launch  # it needs a newer JAX than the rest of the package does

        return launch(
            functools.partial(solve_group, layout),
            (replicates, kernel_inputs(constants, numbers)),
            count=replicates[2].astype(np.int64),
            size=size,
            widths=[math.prod(x.shape) for x in jax.tree.leaves(layout_shapes(layout))],
            rows=table_rows(layout),
            card=self.card,
        )
