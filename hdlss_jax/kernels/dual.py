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
from hdlss_jax.kernels.svd import EPS, divide, gram_root, norm, root, svd, total

_MAX_WIDTH = 6  # the band solver's cost grows as the square of this
_RANGE = 1e-6  # the band solver keeps 10 digits of what is at least this share of what it came from


class Dual(NamedTuple):
    """The rows of X that are held one by one, and the rest. Replicates are on the last axis."""

    rows: Array  # (p, n, R): those whose entries of û are wanted, the spikes first
    gram: Array | None = None  # (n, n, R): the sum over the rest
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
    """The dual of the centred data, in a basis of n − 1 contrasts. It has no banded factor."""
    rows, gram, dominant, _ = jax.tree.map(reduction.drop_mean, dual)
    return Dual(rows, reduction.drop_mean(gram.swapaxes(0, 1)), dominant)


def whole_gram(dual: Dual) -> Array:
    """The sum over all but `dual.rows`."""
    assert dual.gram is not None
    return dual.gram if dual.dominant is None else dual.gram + row_gram(dual.dominant)


def row_gram(rows: Array) -> Array:
    """Σ x x′ over rows (p, n, R)."""
    return total(rows[:, :, None] * rows[:, None]) if len(rows) <= 8 else jnp.einsum("pir,pjr->ijr", rows, rows)


def _cholesky(gram: Array) -> Array:
    columns = []
    for j in range(len(gram)):
        columns.append(gram[j] * root(divide(1, gram[j, j])) * (np.arange(len(gram)) >= j)[:, None])
        gram = gram - columns[-1][:, None] * columns[-1]
    return jnp.stack(columns, 1)


def _by_band(dual: Dual, k: int, m: int, vectors: bool) -> tuple[Components, Array]:
    if dual.factor is not None:
        rows, tail = dual.rows, reduction.band_gram(dual.factor)
    else:
        rows, tail, reflectors = reduction.to_band(dual.rows, whole_gram(dual))
    n, p = len(tail), len(rows)
    corner = row_gram(rows)
    spikes = jnp.stack([jnp.pad(corner[j, j:], ((0, j + 1), (0, 0))) for j in range(p)])
    band = tail + jnp.pad(spikes, ((0, n - p), (0, 0), (0, 0)))

    # Weyl's inequalities, with Gershgorin's bounds on the tail's eigenvalues.
    radius = reduction.band_times(jnp.abs(tail), jnp.ones((n, 1, 1)))[:, 0] - tail[:, 0]
    least, most = jnp.maximum(jnp.min(tail[:, 0] - radius, 0), 0), jnp.max(tail[:, 0] + radius, 0)
    phi = jnp.pad(svd(rows)[1] ** 2, ((0, n - p), (0, 0)))[: k + 1]
    low, high = phi * (1 - 1e-9) + least * (1 - 1e-14), phi * (1 + 1e-9) + most * (1 + 1e-14)
    values, v, converged = leading_eigenpairs(band, low, high, k)

    scale = 1 / jnp.sqrt(values)
    top = v[:p].swapaxes(0, 1)
    loadings = total(rows * top[:, None], 2) * scale[:, None]
    # The sines of the spike components come from v′Tv: 1 − cos² would leave nothing of a tiny angle.
    lead = v[:, :m] * scale[:m]
    outside = _cholesky(total(lead[:, :, None] * reduction.band_times(tail, lead)[:, None]))
    rest = jnp.concatenate([norm(outside, 1), root(1 - total(loadings[m:] ** 2, 1))])

    pivots = jnp.concatenate([jnp.stack([outside[j, j] for j in range(m)]), rest[m:]])
    exposure = total(spikes[:, 0] * top**2, 1)
    safe = (pivots**2 * values > _RANGE * most) & (values > _RANGE * exposure) & (pivots**2 > _RANGE * (np.arange(k) >= m)[:, None])
    found = reduction.from_band(v.swapaxes(0, 1), reflectors) if vectors else None
    return Components(values, loadings, rest, outside, found), converged & safe.all(0)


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
    if p > min(_MAX_WIDTH, n - 1):
        return _by_svd(dual, k, m, vectors)

    def repair(state: tuple[Components, Array]) -> tuple[Components, Array]:
        found, trusted = state
        index = jnp.argmin(trusted)
        one = _by_svd(jax.tree.map(lambda x: lax.dynamic_slice_in_dim(x, index, 1, -1), dual), k, m, vectors)
        found = jax.tree.map(lambda x, y: lax.dynamic_update_slice_in_dim(x, y, index, -1), found, one)
        return found, trusted.at[index].set(True)

    return lax.while_loop(lambda state: ~state[1].all(), repair, _by_band(dual, k, m, vectors))[0]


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
