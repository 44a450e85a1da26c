"""Bisection and Rayleigh quotient iteration for one replicate in each thread of a card.

The recurrences are those of `bisection`. A thread has few registers, so the band stays in memory and is read a row at
a time, and the eigenpairs are found one after another.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np
from jax import Array, lax
from jax import numpy as jnp

from hdlss_jax.backend.arrays import sum_over, zero_padded
from hdlss_jax.backend.registers import Reference
from hdlss_jax.linalg import bands, bisection
from hdlss_jax.linalg.band_components import Eigenpairs, above_floor, clear_of_the_corner, weyl_bounds
from hdlss_jax.linalg.band_form import BandForm
from hdlss_jax.linalg.reflections import mean_reflector, triangle, without_rounding
from hdlss_jax.linalg.svd import singular_values

State = TypeVar("State")


def over(first: int, stop: int, step: Callable[[Array, State], State], state: State) -> State:
    """A loop whose counter has 32 bits, which is what a card computes addresses in."""
    return lax.fori_loop(np.int32(first), np.int32(stop), step, state) if first < stop else state


class Table(NamedTuple):
    """Rows of `width` numbers for each replicate, in memory of shape (rows·width, R)."""

    memory: Reference
    width: int

    def read(self, row: Array | int) -> Array:
        """One row, (width, R)."""
        return jnp.stack([self.memory[row * self.width + i] for i in range(self.width)])

    def write(self, row: Array | int, values: Array) -> None:
        """The first entries of one row."""
        for i in range(len(values)):
            self.memory[row * self.width + i] = values[i]


def memory_rows(n: int, width: int, kept: int) -> tuple[int, int, int]:
    """The numbers that a replicate holds in the band, its factors and `kept` vectors, the most often read first."""
    return n * (width + 1), n * (width + 1), n * kept


def stored_triangle(columns: Table, n: int, center: bool) -> Array:
    """`triangle` of the p rows whose n columns are stored, after any centring.

    Householder's method sees the columns after the first p only through their inner products. So those are gathered
    one by one into a triangle, which then stands in for them, and the signs come out as they do on a CPU.
    """
    p, shift = columns.width - 1, jnp.zeros(())
    if center:
        first = columns.read(0)[:p]
        others = over(1, n, lambda j, total: total + columns.read(j)[:p], jnp.zeros_like(first))
        h = mean_reflector(n)
        shift = (first * h[0] + others * h[1]) * h[1]

    def column(j: Array | int) -> Array:
        return (columns.read(j)[:p] - shift)[:, None]

    leading = jnp.concatenate([column(center + j) for j in range(p)], 1)
    rest = over(center + p, n, lambda j, rest: triangle(jnp.concatenate([rest, column(j)], 1)), jnp.zeros_like(leading))
    return without_rounding(triangle(jnp.concatenate([leading, rest], 1)), n)


def store_band(band: Table, corner: Array, n: int, factor_row: Callable[[Array], Array]) -> BandForm:
    """Store the dual's band, from the rows (1, width + 1, R) of T's factor. The form holds only T's first rows."""
    width, _, count = corner.shape

    def add_row(j: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
        factor, gram, low, high = state  # the rows just above, which are all that reach this one
        factor = jnp.concatenate([factor, factor_row(j)])
        gram = jnp.concatenate([gram, bands.band_gram(factor)[-1:]])
        band.write(j, gram[-1])
        lows, highs = bands.gershgorin_intervals(zero_padded(gram, (0, width)))
        return factor[1:], gram[1:], jnp.minimum(low, lows[width]), jnp.maximum(high, highs[width])

    above = jnp.zeros((width, width + 1, count))
    start: tuple[Array, ...] = above, above, jnp.full(count, np.inf), jnp.zeros(count)
    _, _, low, high = over(0, n, add_row, start)
    form = BandForm(corner, jnp.stack([band.read(j) for j in range(width)]), corner[:0], low, high)
    _write_top(band, form.matrix())
    return form


def _write_top(band: Table, rows: Array) -> None:
    for j in range(len(rows)):
        band.write(j, rows[j])


class Search(NamedTuple):
    """Where the search for the next eigenvalue stands. Each has shape (1, R), and is counted from T's floor."""

    previous: Array  # the eigenvalue before it
    low: Array
    high: Array


class StoredBand:
    """The eigenpairs of duals of order n whose band has been stored, from the largest down."""

    def __init__(self, form: BandForm, n: int, band: Table, factors: Table, vectors: Table) -> None:
        self._form, self._n, self._band, self._factors, self._vectors = form, n, band, factors, vectors
        self._width, self._squares = len(form.corner), zero_padded(singular_values(form.corner) ** 2, (0, 1))

    def _row(self, j: Array) -> Array:
        return self._form.less_floor(self._band.read(j)[None])[0]

    def _count_above(self, shift: Array) -> Array:
        start = bisection.start_counting(self._width, shift)
        return over(0, self._n, lambda j, state: bisection.count_row(shift, state, self._row(j)), start)[1]

    def _solve(self, slot: Array | int, shift: Array, _: None, size: Array) -> tuple[None, Array, Array]:
        """One step of inverse iteration, which replaces the vector in a slot."""
        n, (top, bottom) = self._n, bisection.start_solving(self._width, shift)

        def down(j: Array, state: bisection.Descending) -> bisection.Descending:
            target = self._vectors.read(slot * n + j)
            state, (y, multipliers) = bisection.down_row(shift, size, state, self._row(j), target)
            self._factors.write(j, jnp.concatenate([y, *multipliers]))
            return state

        def up(turn: Array, state: bisection.Ascending) -> bisection.Ascending:
            j = n - 1 - turn
            y, *multipliers = self._factors.read(j)[:, None]
            state, x = bisection.up_row(state, ((y, multipliers), self._vectors.read(slot * n + j)))
            self._vectors.write(slot * n + j, x)
            return state

        over(0, n, down, top)
        return None, *over(0, n, up, bottom)[1:]

    def _bounds(self, rank: Array | int) -> tuple[Array, Array]:
        squares = lax.dynamic_slice_in_dim(self._squares, jnp.minimum(rank, self._width), 1)
        low, high = above_floor(self._form, *weyl_bounds(self._form, squares))
        return jnp.where(rank < self._n, low, -np.inf), jnp.where(rank < self._n, high, -np.inf)

    def _find(self, rank: Array, slot: Array | int, search: Search) -> tuple[Search, Eigenpairs, Array]:
        """The next search, one eigenpair with no quadratic form, and the scale of the vector that is left in a slot."""
        n, low, high = self._n, *self._bounds(rank + 1)
        low, high = jnp.concatenate([search.low, low]), jnp.concatenate([search.high, jnp.minimum(high, search.high)])
        low, high, gap = bisection.isolate(lambda x: self._count_above(x) - rank, low, high, 1, n, search.previous)

        guess = jnp.asarray(bisection.first_guess(n))
        over(0, n, lambda j, _: self._vectors.write(slot * n + j, jnp.broadcast_to(guess[j], gap[:1].shape)), None)
        solve = functools.partial(self._solve, slot)
        height, _, scale, converged = bisection.refine(solve, low[:1], high[:1], gap[:1], None)
        value = height + self._form.floor

        entries = jnp.stack([self._vectors.read(slot * n + j) for j in range(self._width)]) * scale
        products = sum_over(self._form.corner * entries[:, 0], 1)[None]
        converged = converged[0] & clear_of_the_corner(self._form.matrix(), value, entries)
        return Search(height, low[1:], high[1:]), Eigenpairs(value, products, products[:0], converged), scale

    def _quadratic(self, scales: Array) -> Array:
        """v_i′Tv_j for the first vectors, from the bottom row up. Half of it comes from the band's upper half."""
        m, n = len(scales), self._n
        halved = np.r_[0.5, np.ones(self._width)][:, None]

        def add_row(turn: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            j = n - 1 - turn
            here = jnp.concatenate([self._vectors.read(i * n + j) for i in range(m)]) * scales
            entries = jnp.concatenate([here[None], state[0]])
            image = sum_over((self._band.read(j) * halved)[:, None] * entries)
            return entries[:-1], state[1] + here[:, None] * image

        _write_top(self._band, self._form.band)
        half = over(0, n, add_row, (jnp.zeros((self._width, *scales.shape)), jnp.zeros((m, *scales.shape))))[1]
        _write_top(self._band, self._form.matrix())
        return half + half.swapaxes(0, 1)

    def leading(self, count: int, m: int) -> tuple[Search, Eigenpairs]:
        """The first eigenpairs, of which m are the spikes', and the search for the next."""

        def add(rank: Array, state: tuple[Search, Eigenpairs, Array]) -> tuple[Search, Eigenpairs, Array]:
            search, found, scales = state
            search, pair, scale = self._find(rank, rank, search)
            return search, joined(found, pair, 1), jnp.concatenate([scales[1:], scale])

        low, high = self._bounds(0)
        blank = jnp.zeros((count, self._width, low.shape[1]))  # its rows are pushed out as the eigenpairs come
        found = Eigenpairs(blank[:, 0], blank, blank[:0], jnp.ones(low.shape[1], bool))
        search, found, scales = over(0, count, add, (Search(jnp.full_like(low, np.inf), low, high), found, blank[:, 0]))
        return search, found._replace(quadratic=self._quadratic(scales[:m]))

    def following(self, rank: Array, search: Search) -> tuple[Search, Eigenpairs]:
        """One more eigenpair, after the leading ones, and the search for the next."""
        return self._find(rank, 0, search)[:2]


def joined(first: Eigenpairs, more: Eigenpairs, dropped: int = 0) -> Eigenpairs:
    """The first eigenpairs, less some that are dropped from their start, and then more."""
    return first._replace(
        values=jnp.concatenate([first.values[dropped:], more.values]),
        products=jnp.concatenate([first.products[dropped:], more.products]),
        converged=first.converged & more.converged,
    )
