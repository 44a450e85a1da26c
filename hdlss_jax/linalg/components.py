"""Eigenpairs of the dual WW′ + T, and the entries of û that go with them.

The banded solvers are tried first. A replicate that they cannot vouch for (ties, null components,
a few dominant rows) goes to an SVD of the stacked factor [W′; F′], where FF′ = T.
"""

import functools
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hdlss_jax.backend.arrays import divide, norm, repaired, root
from hdlss_jax.linalg import reduction
from hdlss_jax.linalg.banded_dual import banded_components
from hdlss_jax.linalg.dual import Components, Dual
from hdlss_jax.linalg.svd import gram_root, smooth_root, svd, weight


def _null(rows: Array, left: Array, values: Array) -> Array:
    """Which singular values are no more than the rounding of the rows that they combine."""
    return values <= reduction.ROUNDING * rows.shape[1] * weight(rows, left)


def _by_svd(dual: Dual, k: int, m: int, vectors: bool, discrete: bool, factor: Any = gram_root) -> Components:
    p = len(dual.rows)
    tail = factor(dual.gram) if dual.factor is None else reduction.band_rows(dual.factor)
    stack = jnp.concatenate([x for x in (dual.long_rows(), dual.dominant, tail) if x is not None])
    checked = discrete and (dual.factor is None or p > 1)  # one triangular row is the first pivot, and is never mixed
    left, values, right = (x[:k] for x in svd(stack, checked))
    null = _null(stack, left, values)
    left = jnp.where(null[:, None], 0, left)
    return Components(
        values=jnp.where(null, 0, values**2),
        loadings=left[:, :p],
        rest=jnp.where(null, 1, norm(left[:, p:], 1)),
        outside=reduction.triangle(jnp.concatenate([left[:m, p:], np.eye(m)[:, :, None] * null[:m]], 1)),
        vectors=right if vectors else None,
    )


def _banded_or_svd(dual: Dual, k: int, m: int, vectors: bool, discrete: bool) -> Components:
    found, trusted = banded_components(dual, k, m, vectors)
    if dual.spare is not None:
        trusted |= dual.spare
    return repaired(found, trusted, lambda index: _by_svd(dual.take(index, 1), k, m, vectors, discrete))


@functools.partial(jax.custom_jvp, nondiff_argnums=(1, 2, 3, 4, 5))
def components(dual: Dual, k: int, m: int, vectors: bool, discrete: bool, light: bool) -> Components:
    """The leading k ≥ m components of the dual, where the first m rows are the spikes.

    `discrete` is for rows that may be exactly orthogonal or dependent.
    `light` is for when the time to compile matters more than the time to solve.
    """
    p, n, count = len(dual.rows), dual.n, dual.rows.shape[-1]
    if dual.factor is None:
        chex.assert_shape(dual.gram, (count, n, n))
    else:
        chex.assert_shape([dual.rows, dual.factor], [(p, p, count), (n, p + 1, count)])
    fast, sure = (
        functools.partial(solve, k=k, m=m, vectors=vectors, discrete=discrete) for solve in (_banded_or_svd, _by_svd)
    )
    if p > n:
        return sure(dual)
    group = max(2**15 // n, 512)
    if not light and count >= 4 * group:  # a caller's own batch, far larger than a CPU's cache
        return lax.platform_dependent(dual, cpu=lambda dual: dual.in_groups(fast, group), default=fast)
    # A GPU's SVD takes one matrix at a time, so there it is never a small part of the work.
    return lax.platform_dependent(dual, cpu=sure, default=fast) if light else fast(dual)


@components.defjvp
def _components_jvp(k: int, m: int, vectors: bool, discrete: bool, light: bool, primals: Any, tangents: Any) -> Any:
    return jax.jvp(lambda dual: _by_svd(dual, k, m, vectors, discrete, smooth_root), primals, tangents)


def spherical_components(rows: Array, level: Array, k: int, discrete: bool) -> Components:
    """The components when T = level·I, in closed form (Theorem 2). `rows` holds the spikes alone."""
    m, corner = len(rows), reduction.triangle(rows)
    turn, sizes, _ = svd(corner, discrete and m > 2)
    sizes = jnp.where(_null(rows, turn, sizes), 0, sizes)
    values = sizes**2 + level
    sines = jnp.where(sizes == 0, 1, divide(root(level), root(values)))

    def padded(x: Array, fill: Any) -> Array:
        return jnp.concatenate([x, jnp.broadcast_to(fill, (k - m, *x.shape[1:]))])

    loadings = turn * divide(sizes, root(values))[:, None]
    return Components(padded(values, level), padded(loadings, 0.0), padded(sines, 1.0), sines * np.eye(m)[:, :, None])
