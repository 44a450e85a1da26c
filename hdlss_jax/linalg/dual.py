"""The dual WW′ + T as the solvers take it, and what they give back."""

from collections.abc import Callable
from typing import NamedTuple

import jax
from jax import Array

from hdlss_jax.backend.arrays import (
    end_to_end,
    safe_divide,
    safe_sqrt,
    sum_over,
    zero_padded,
)
from hdlss_jax.backend.barrier import Tree, computed_once
from hdlss_jax.backend.namespace import is_numpy, lax, xp
from hdlss_jax.gram.stream import outer
from hdlss_jax.linalg import bands, reflections

_FEW_ROWS = 8  # up to here, XLA adds outer products faster than it multiplies matrices


class Components(NamedTuple):
    """The leading k components. Replicates are on the last axis."""

    values: Array  # (k, R): n·λ̂
    loadings: Array  # (k, p, R): û's entries in the p rows
    rest: Array  # (k, R): the length of û's other entries
    outside: Array  # (m, m, R): vectors with the same inner products as those other parts of û_1…û_m
    vectors: Array | None = None  # (k, n, R): v̂, if asked for
    canonical: tuple[Array, Array] | None = None  # each (m, R): the canonical sines and cosines, if known already


def row_gram(rows: Array) -> Array:
    """Σ x x′ over rows (p, n, R), of shape (R, n, n)."""
    x = xp.moveaxis(rows, -1, 0)
    if len(rows) <= (1 if is_numpy() else _FEW_ROWS):
        return sum_over(x[:, :, :, None] * x[:, :, None], 1)
    return outer(x.mT)


def root_of_products(gram: Array) -> Array:
    """Triangular vectors (m, m, R) that have these inner products, by Cholesky's method."""
    index = xp.arange(len(gram))

    def step(gram: Array, j: Array) -> tuple[Array, Array]:
        column = computed_once(gram[j] * safe_sqrt(safe_divide(1, gram[j, j])) * (index >= j)[:, None])
        return gram - column[:, None] * column, column

    return safe_sqrt(gram) if len(gram) == 1 else lax.scan(step, gram, index)[1].swapaxes(0, 1)


def from_basis(vectors: Array, basis: Array | None) -> Array:
    """Vectors (n, k, R) as (k, n, R) over the observations, given the rotated `identity` if there was a rotation."""
    if basis is None:
        return vectors.swapaxes(0, 1)
    return xp.moveaxis(vectors.T @ basis.T, 0, -1)


class Dual(NamedTuple):
    """The rows of X that are held one by one, and the rest."""

    rows: Array  # (p, n, R): those whose entries of û are wanted, the spikes first
    gram: Array | None = None  # (R, n, n): the sum over the rest
    dominant: Array | None = None  # (h, n, R): rows too large to be added to that sum safely
    factor: Array | None = None  # (n, p + 1, R): in place of `gram`, a banded factor; `rows` is then (p, p, R)
    is_padding: Array | None = None  # (R,): replicates that only fill the batch, so that any result will do

    @property
    def n(self) -> int:
        """The order of the dual."""
        return self.rows.shape[1] if self.factor is None else len(self.factor)

    @property
    def replicates(self) -> int:
        """R."""
        return self.rows.shape[-1]

    def tail_gram(self) -> Array:
        """The sum over all but `rows` and `dominant`, of shape (R, n, n)."""
        gram = self.gram if self.factor is None else bands.band_matrix(bands.band_gram(self.factor))
        assert gram is not None
        return gram

    def long_rows(self) -> Array:
        """`rows`, of shape (p, n, R) even when there is a banded factor."""
        return zero_padded(self.rows, (0, 0), (0, self.n - self.rows.shape[1]))

    def tail(self) -> Array:
        """The sum over all but `rows`, of shape (R, n, n)."""
        return self.tail_gram() if self.dominant is None else self.tail_gram() + row_gram(self.dominant)

    def first_observations(self, n: int) -> "Dual":
        """The dual without its test observations. One with a banded factor has none."""
        if self.gram is None or self.n == n:
            return self
        dominant = None if self.dominant is None else self.dominant[:, :n]
        return self._replace(rows=self.rows[:, :n], gram=self.gram[:, :n, :n], dominant=dominant)

    def centred(self) -> "Dual":
        """The dual of the centred data, in a basis of the n − 1 contrasts. A banded factor is in one already."""
        n = self.rows.shape[1]
        h = reflections.mean_reflector(n)
        rows = reflections.without_rounding(reflections.reflect_rows(self.rows, h), n)[:, 1:]
        dominant = None if self.dominant is None else reflections.reflect_rows(self.dominant, h)[:, 1:]
        gram = None if self.gram is None else reflections.reflect_gram(self.gram, h)[:, 1:, 1:]
        return self._replace(rows=rows, gram=gram, dominant=dominant)

    def reduced(self, order: int) -> "Dual":
        """The same in a basis of `order` axes, if X has no more rows than that and `gram` holds none of them."""
        p, n, count = self.rows.shape
        stack = self.rows if self.dominant is None else xp.concatenate([self.rows, self.dominant])
        stack = reflections.without_rounding(reflections.triangle(zero_padded(stack, (0, order - len(stack)))), n)
        dominant = stack[p:] if order > p else None
        return self._replace(rows=stack[:p], gram=xp.zeros((count, order, order)), dominant=dominant)

    def picked(self, pick: Callable[[Array, int], Array]) -> "Dual":
        """The replicates that pick(array, axis) takes from each array."""
        part = jax.tree.map(lambda x: pick(x, -1), self._replace(gram=None))
        return part if self.gram is None else part._replace(gram=pick(self.gram, 0))

    def in_groups(self, function: Callable[["Dual"], Tree], size: int) -> Tree:
        """function(self), found for `size` replicates at a time. Its results have replicates last."""
        count = self.replicates
        if size >= count:
            return function(self)

        def one_group(first: Array) -> Tree:
            return function(self.picked(lambda x, axis: lax.dynamic_slice_in_dim(x, first, size, axis)))

        def joined(x: Array) -> Array:
            flat = end_to_end(x, -1)
            return xp.concatenate([flat[..., :-size], x[-1, ..., -count % size :]], -1) if count % size else flat

        # A ragged last group starts early, since a slice stays within its array.
        return jax.tree.map(joined, lax.map(one_group, xp.arange(0, count, size)))


def uncentred(vectors: Array) -> Array:
    """Vectors in the basis of `Dual.centred`, as vectors over the n observations."""
    padded = zero_padded(vectors, (0, 0), (1, 0))
    return reflections.reflect_rows(padded, reflections.mean_reflector(padded.shape[1]))
