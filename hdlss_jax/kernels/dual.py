"""Eigenpairs of the dual W W′ + T, and the entries of û that go with them.

The band solver is tried first. A replicate whose accuracy it cannot vouch for (ties, null
components, a few dominant rows) goes to an SVD of the stacked factor [W′; F′], where FF′ = T.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hdlss_jax.kernels import reduction
from hdlss_jax.kernels.band_solver import leading_eigenpairs
from hdlss_jax.kernels.stream import outer
from hdlss_jax.kernels.svd import EPS, divide, gram_root, norm, root, svd, total

_MAX_WIDTH = 4  # the band solver's cost grows as the square of this
_RANGE = 1e-6  # a result keeps 10 digits if it is at least this share of what it was computed from


class Dual(NamedTuple):
    """The rows of X that are held one by one, and the rest."""

    rows: Array  # (p, n, R): those whose entries of û are wanted, the spikes first
    gram: Array | None = None  # (R, n, n): the sum over the rest
    dominant: Array | None = None  # (h, n, R): rows too large to be added to that sum safely
    factor: Array | None = None  # (n, p + 1, R): in place of `gram`, a banded factor; `rows` is then (p, p, R)


class Components(NamedTuple):
    """The leading k components. Replicates are on the last axis."""

    values: Array  # (k, R): n·λ̂
    loadings: Array  # (k, p, R): û's entries in the p rows
    rest: Array  # (k, R): the length of û's other entries
    outside: Array  # (m, m, R): vectors with the same inner products as those other parts of û_1…û_m
    vectors: Array | None  # (k, n, R): v̂, if asked for


def centred(dual: Dual) -> Dual:
    """The dual of the centred data, in a basis of the n − 1 contrasts. A banded factor is in one already."""
    h = reduction.mean_reflector(dual.rows.shape[1])
    rows, dominant = jax.tree.map(lambda x: reduction.reflect_rows(x, h)[:, 1:], (dual.rows, dual.dominant))
    return Dual(rows, None if dual.gram is None else reduction.reflect_gram(dual.gram, h)[:, 1:, 1:], dominant, dual.factor)


def uncentred(vectors: Array) -> Array:
    """Vectors in the basis of `centred`, as vectors over the n observations."""
    return reduction.reflect_rows(jnp.pad(vectors, ((0, 0), (1, 0), (0, 0))), reduction.mean_reflector(vectors.shape[1] + 1))


def row_gram(rows: Array) -> Array:
    """Σ x x′ over rows (p, n, R), of shape (R, n, n)."""
    x = jnp.moveaxis(rows, -1, 0)
    return total(x[:, :, :, None] * x[:, :, None], 1) if len(rows) <= 8 else outer(x.mT)


def whole_gram(dual: Dual) -> Array:
    """The sum over all but `dual.rows`."""
    gram = row_gram(reduction.band_rows(dual.factor)) if dual.factor is not None else dual.gram
    assert gram is not None
    return gram if dual.dominant is None else gram + row_gram(dual.dominant)


def _cholesky(gram: Array) -> Array:
    index = jnp.arange(len(gram))

    def step(gram: Array, j: Array) -> tuple[Array, Array]:
        column = gram[j] * root(divide(1, gram[j, j])) * (index >= j)[:, None]
        return gram - column[:, None] * column, column

    return root(gram) if len(gram) == 1 else lax.scan(step, gram, index)[1].swapaxes(0, 1)


def _solve(corner: Array, tail: Array, sizes: Array, bounds: tuple[Array, Array], k: int) -> tuple[Array, Array, Array]:
    """Eigenpairs of a band plus corner′corner in its top left. They are Weyl's sizes² + bounds."""
    n, width = len(tail), len(corner)
    square = total(corner[:, :, None] * corner[:, None])
    spikes = jnp.stack([jnp.pad(square[j, j:], ((0, j + 1), (0, 0))) for j in range(width)])
    phi = jnp.pad(sizes**2, ((0, n - len(sizes)), (0, 0)))[: k + 1]
    low, high = phi * (1 - 1e-9) + jnp.maximum(bounds[0], 0) * (1 - 1e-14), phi * (1 + 1e-9) + bounds[1] * (1 + 1e-14)
    values, v, converged = leading_eigenpairs(tail + jnp.pad(spikes, ((0, n - width), (0, 0), (0, 0))), low, high, k)
    exposure = total(spikes[:, :1] * v[:width] ** 2)
    return values, v, converged & jnp.all(values > _RANGE * exposure, 0)


def _assemble(values: Array, v: Array, loadings: Array, tail: Array, inside: Array, level: Array) -> tuple[Components, Array]:
    """The components, and whether their sines are safe. The band holds the rows of `inside` (m, ·, R) too."""
    m = len(inside)
    # The sines of the spike components come from v′Tv: 1 − cos² would leave nothing of a tiny angle.
    lead = v[:, :m] / jnp.sqrt(values[:m])
    outside = _cholesky(total(lead[:, :, None] * reduction.band_times(tail, lead)[:, None]) - total(inside[:, None] * inside, 2))
    rest = jnp.concatenate([norm(outside, 1), root(1 - total(loadings[m:] ** 2, 1))])
    spikes_safe = jnp.diagonal(outside).T ** 2 * values[:m] > _RANGE * level
    others_safe = rest[m:] ** 2 > _RANGE * jnp.maximum(level / values[m:], 1)
    return Components(values, loadings, rest, outside, None), spikes_safe.all(0) & others_safe.all(0)


def _by_band(dual: Dual, k: int, m: int) -> tuple[Components, Array]:
    assert dual.factor is not None
    corner, tail = dual.rows, reduction.band_gram(dual.factor)
    radius = reduction.band_times(jnp.abs(tail), jnp.ones((len(tail), 1, 1)))[:, 0] - tail[:, 0]
    bounds = jnp.min(tail[:, 0] - radius, 0), jnp.max(tail[:, 0] + radius, 0)  # Gershgorin's
    values, v, converged = _solve(corner, tail, svd(corner)[1], bounds, k)
    loadings = total(corner * v[: len(corner)].swapaxes(0, 1)[:, None], 2) / jnp.sqrt(values)[:, None]
    found, safe = _assemble(values, v, loadings, tail, loadings[:m, :0], bounds[1])
    return found, converged & safe


def _by_tridiagonal(dual: Dual, k: int, m: int, vectors: bool) -> tuple[Components, Array]:
    """The first row is kept apart, on axis 0, so it may be of any size. The others are added to T."""
    gram = whole_gram(dual)
    p, n = len(dual.rows), gram.shape[-1]
    rows = jnp.pad(dual.rows, ((0, 0), (0, n - dual.rows.shape[1]), (0, 0)))
    mean = total(jnp.diagonal(gram, axis1=1, axis2=2), 1) / n
    radius = norm((gram - mean[:, None, None] * np.eye(n)).reshape(-1, n * n), 1)
    h = reduction.reflector(rows[0])
    turned = reduction.reflect_rows(rows, h)
    form = reduction.tridiagonalize(reduction.reflect_gram(gram, h) + row_gram(turned[1:]))
    corner = turned[:1, :1]
    sizes = svd(reduction.triangle(rows) if p <= _MAX_WIDTH else rows)[1]
    values, v, converged = _solve(corner, form.band, sizes, (mean - radius, mean + radius), k)

    loadings = (corner[0] * v[0])[:, None]
    if p > 1:
        loadings = jnp.concatenate([loadings, total(v[:, :, None] * form.rotate(turned[1:]).swapaxes(0, 1)[:, None])], 1)
    loadings /= jnp.sqrt(values)[:, None]
    added = total(total(rows[1:] ** 2, 1))
    found, safe = _assemble(values, v, loadings, form.band, loadings[:m, 1:], mean + radius + added)
    if vectors:
        found = found._replace(vectors=reduction.reflect_rows(form.rotate(v.swapaxes(0, 1), back=True), h))
    # The added rows bring rounding errors, which must be small beside the spread of the noise.
    return found, converged & safe & (k == m or 0.01 * _RANGE * added <= radius)


def _by_svd(dual: Dual, k: int, m: int, vectors: bool) -> Components:
    p = len(dual.rows)
    if dual.factor is not None:
        tail = reduction.band_rows(dual.factor)
        stack = jnp.concatenate([jnp.pad(dual.rows, ((0, 0), (0, len(tail) - p), (0, 0))), tail])
    else:
        stack = jnp.concatenate([x for x in (dual.rows, dual.dominant, gram_root(dual.gram)) if x is not None])
    left, values, right = (x[:k] for x in svd(stack))
    # In a row much smaller than the singular value, X v̂/σ has the digits that the left vector lacks.
    sizes = norm(stack, 1)
    left = jnp.where(sizes < values[:, None] / 2, divide(jnp.einsum("pnr,knr->kpr", stack, right), values[:, None]), left)
    null = values <= 8 * EPS * stack.shape[1] * total(jnp.abs(left) * sizes, 1)
    left = jnp.where(null[:, None], 0, left)
    others = jnp.concatenate([left[:m, p:], np.eye(m)[:, :, None] * null[:m]], 1)
    return Components(
        values=jnp.where(null, 0, values**2),
        loadings=left[:, :p],
        rest=jnp.where(null, 1, norm(left[:, p:], 1)),
        outside=jnp.einsum("inr,jnr->ijr", others, svd(others)[2]),
        vectors=right if vectors else None,
    )


@functools.partial(jax.custom_jvp, nondiff_argnums=(1, 2, 3))
def components(dual: Dual, k: int, m: int, vectors: bool) -> Components:
    """The leading k ≥ m components of the dual, where the first m rows are the spikes."""
    p, n = len(dual.rows), dual.rows.shape[1] if dual.factor is None else len(dual.factor)
    if p >= n:
        return _by_svd(dual, k, m, vectors)

    def repair(state: tuple[Components, Array]) -> tuple[Components, Array]:
        found, trusted = state
        index = jnp.argmin(trusted)
        one = jax.tree.map(lambda x: lax.dynamic_slice_in_dim(x, index, 1, -1), dual._replace(gram=None))
        one = _by_svd(one if dual.gram is None else one._replace(gram=dual.gram[index][None]), k, m, vectors)
        found = jax.tree.map(lambda x, y: lax.dynamic_update_slice_in_dim(x, y, index, -1), found, one)
        return found, trusted.at[index].set(True)

    narrow = dual.factor is not None and p <= _MAX_WIDTH
    first = _by_band(dual, k, m) if narrow else _by_tridiagonal(dual, k, m, vectors)
    return lax.while_loop(lambda state: ~state[1].all(), repair, first)[0]


@components.defjvp
def _components_jvp(k: int, m: int, vectors: bool, primals: Any, tangents: Any) -> Any:
    return jax.jvp(lambda dual: _by_svd(dual, k, m, vectors), primals, tangents)


def spherical_components(rows: Array, level: Array, k: int) -> Components:
    """The components when T = level·I, in closed form (Theorem 2). `rows` holds the spikes alone."""
    m = len(rows)
    turn, sizes, _ = svd(rows)
    sizes = jnp.where(sizes <= 8 * EPS * rows.shape[1] * total(jnp.abs(turn) * norm(rows, 1), 1), 0, sizes)
    values = sizes**2 + level
    sines = jnp.where(sizes == 0, 1, divide(root(level), root(values)))

    def padded(x: Array, fill: Any) -> Array:
        return jnp.concatenate([x, jnp.broadcast_to(fill, (k - m, *x.shape[1:]))])

    loadings = turn * divide(sizes, root(values))[:, None]
    return Components(padded(values, level), padded(loadings, 0.0), padded(sines, 1.0), np.eye(m)[:, :, None] * sines, None)
