"""The dual WW′ + T as the solvers take it, and what they give back."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from hdlss_jax.backend.arrays import total
from hdlss_jax.gram.stream import outer
from hdlss_jax.linalg import reduction


class Components(NamedTuple):
    """The leading k components. Replicates are on the last axis."""

    values: Array  # (k, R): n·λ̂
    loadings: Array  # (k, p, R): û's entries in the p rows
    rest: Array  # (k, R): the length of û's other entries
    outside: Array  # (m, m, R): vectors with the same inner products as those other parts of û_1…û_m
    vectors: Array | None = None  # (k, n, R): v̂, if asked for


def row_gram(rows: Array) -> Array:
    """Σ x x′ over rows (p, n, R), of shape (R, n, n)."""
    x = jnp.moveaxis(rows, -1, 0)
    return total(x[:, :, :, None] * x[:, :, None], 1) if len(rows) <= 8 else outer(x.mT)


def from_basis(vectors: Array, basis: Array | None) -> Array:
    """Vectors (n, k, R) as (k, n, R) over the observations, given the rotated `identity` if there was a rotation."""
    return vectors.swapaxes(0, 1) if basis is None else jnp.einsum("ijr,jkr->kir", basis, vectors)


class Dual(NamedTuple):
    """The rows of X that are held one by one, and the rest."""

    rows: Array  # (p, n, R): those whose entries of û are wanted, the spikes first
    gram: Array | None = None  # (R, n, n): the sum over the rest
    dominant: Array | None = None  # (h, n, R): rows too large to be added to that sum safely
    factor: Array | None = None  # (n, p + 1, R): in place of `gram`, a banded factor; `rows` is then (p, p, R)
    spare: Array | None = None  # (R,): replicates that only fill the batch, so that any result will do

    @property
    def n(self) -> int:
        """The order of the dual."""
        return self.rows.shape[1] if self.factor is None else len(self.factor)

    def long_rows(self) -> Array:
        """`rows`, of shape (p, n, R) even when there is a banded factor."""
        return jnp.pad(self.rows, ((0, 0), (0, self.n - self.rows.shape[1]), (0, 0)))

    def tail(self) -> Array:
        """The sum over all but `rows`, of shape (R, n, n)."""
        gram = self.gram if self.factor is None else reduction.band_matrix(reduction.band_gram(self.factor))
        assert gram is not None
        return gram if self.dominant is None else gram + row_gram(self.dominant)

    def centred(self) -> "Dual":
        """The dual of the centred data, in a basis of the n − 1 contrasts. A banded factor is in one already."""
        n = self.rows.shape[1]
        h = reduction.mean_reflector(n)
        rows = reduction.flushed(reduction.reflect_rows(self.rows, h), n)[:, 1:]
        dominant = None if self.dominant is None else reduction.reflect_rows(self.dominant, h)[:, 1:]
        gram = None if self.gram is None else reduction.reflect_gram(self.gram, h)[:, 1:, 1:]
        return self._replace(rows=rows, gram=gram, dominant=dominant)

    def reduced(self, order: int) -> "Dual":
        """The same in a basis of `order` axes, if X has no more rows than that and `gram` holds none of them."""
        p, n, count = self.rows.shape
        stack = self.rows if self.dominant is None else jnp.concatenate([self.rows, self.dominant])
        stack = reduction.flushed(reduction.triangle(jnp.pad(stack, ((0, order - len(stack)), (0, 0), (0, 0)))), n)
        dominant = stack[p:] if order > p else None
        return self._replace(rows=stack[:p], gram=jnp.zeros((count, order, order)), dominant=dominant)

    def take(self, first: Array, count: int) -> "Dual":
        """Some consecutive replicates."""
        part = jax.tree.map(lambda x: lax.dynamic_slice_in_dim(x, first, count, -1), self._replace(gram=None))
        return part if self.gram is None else part._replace(gram=lax.dynamic_slice_in_dim(self.gram, first, count))

    def in_groups(self, function: Callable[["Dual"], Any], size: int) -> Any:
        """function(self), found for up to `size` replicates at a time. Its results have replicates last."""
        count = self.rows.shape[-1]
        if size >= count:
            return function(self)
        size = 1 << size.bit_length() - 1  # whole vectors, and a divisor of the driver's batches

        def joined(x: Array) -> Array:
            flat = jnp.moveaxis(x, 0, -2).reshape(*x.shape[1:-1], len(x) * size)
            return jnp.concatenate([flat[..., :-size], x[-1, ..., -count % size :]], -1) if count % size else flat

        # A ragged last group starts early, since a slice stays within its array.
        return jax.tree.map(joined, lax.map(lambda first: function(self.take(first, size)), jnp.arange(0, count, size)))


def uncentred(vectors: Array) -> Array:
    """Vectors in the basis of `Dual.centred`, as vectors over the n observations."""
    padded = jnp.pad(vectors, ((0, 0), (1, 0), (0, 0)))
    return reduction.reflect_rows(padded, reduction.mean_reflector(padded.shape[1]))
