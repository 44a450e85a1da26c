"""The two halves of the pipeline, for a caller's own generator."""

from collections.abc import Callable, Mapping, Sequence

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from hdlss_jax._checks import MAX_N, InputError, flag, integer
from hdlss_jax.backend.float64 import call_in_float64
from hdlss_jax.backend.namespace import in_jax
from hdlss_jax.engine.fields import FIELDS, Decomposition, Measurements, Sizes
from hdlss_jax.gram.stream import outer
from hdlss_jax.linalg.components import solve
from hdlss_jax.linalg.dual import Dual
from hdlss_jax.linalg.policy import Problem
from hdlss_jax.random.bits import CHUNK

__all__ = ["Decomposition", "decompose", "gram"]


def _product(_: None, chunks: Array) -> Array:
    return outer(chunks).astype(jnp.float64)


def gram(chunk_fn: Callable[[Array], Array], d: int, *, chunk: int = CHUNK) -> Array:
    """Σ_i x_i x_i′ over d rows, without holding the rows.

    Args:
        chunk_fn: takes a vector of `chunk` consecutive row numbers, and returns those rows of X as the columns
            of an (n, chunk) array. Numbers past the end repeat d − 1, and are left out of the sum.
        d: how many rows.
        chunk: how many are made at once.

    Returns:
        An n×n matrix. Products within a chunk keep that array's type; the sum across chunks is float64.

    >>> x = jnp.arange(6.0).reshape(2, 3)
    >>> gram(lambda rows: x[:, rows], 3).tolist()
    [[5.0, 14.0], [14.0, 50.0]]
    """
    index_type = jnp.result_type(int)
    d = integer("d", d, 1, jnp.iinfo(index_type).max)
    chunk = min(integer("chunk", chunk), d)
    offsets = jnp.arange(chunk, dtype=index_type)
    shape = getattr(jax.eval_shape(chunk_fn, offsets), "shape", None)
    if shape is None or len(shape) != 2 or shape[1] != chunk:
        raise InputError(f"chunk_fn must return an array of shape (n, {chunk}) for {chunk} rows, not {shape}")

    def add(index: Array, total: Array) -> Array:
        left = d - 1 - index * chunk
        x = chunk_fn(index * chunk + jnp.minimum(offsets, left))  # under the caller's own settings
        with in_jax():
            x = jnp.where(offsets <= left, x, 0).astype(jnp.promote_types(x.dtype, jnp.float32))
            return total + call_in_float64(_product, None, x[None])[0]

    with in_jax():
        zero = jnp.zeros((shape[0], shape[0]))
    return lax.fori_loop(0, -(-d // chunk), add, zero)


def _decompose(static: tuple[int, bool], spikes: Array, tail: Array) -> Mapping[str, Array]:
    (k, center), (_, n, m) = static, spikes.shape
    rows, tail = spikes.astype(jnp.float64).T, tail.astype(jnp.float64)
    size = lax.stop_gradient(jnp.abs(tail).max((1, 2)))
    unit = jnp.where(size > 0, size, 1)
    data = Dual(rows / jnp.sqrt(unit), tail / unit[:, None, None])
    problem = Problem("matrix", n - center, m, m, max(k, m), vectors=False, repeats=True, writes_matrix=True)
    components, _ = solve(data.centred() if center else data, problem, None)
    return Measurements(components, data, unit, Sizes(n, m, k, m)).of(FIELDS)


def decompose(
    W: ArrayLike | Sequence[Sequence[float]],
    T: ArrayLike | Sequence[Sequence[float]],
    *,
    components: int | None = None,
    center: bool = False,
) -> Decomposition[Array]:
    """PCA of the data whose dual is n·S_D = WW′ + T, in float64.

    Args:
        W: n×m, where column j is the data's coordinate along u_j. It may be traced, and so may T.
        T: n×n and positive semidefinite, the Gram matrix of all the other coordinates.
        components: how many; by default all.
        center: whether to subtract the sample mean.

    Returns:
        The eigenvalues, inner products and angles.

    >>> decompose([[3.0], [0.0]], jnp.eye(2)).eigenvalues.round(9).tolist()
    [5.0, 0.5]
    """
    with in_jax():
        W, T = jnp.asarray(W), jnp.asarray(T)
        if W.ndim != 2 or T.shape != (len(W), len(W)):
            raise InputError(f"W must be n×m and T n×n, not {W.shape} and {T.shape}; use jax.vmap for a batch")
        rank = integer("n", len(W), 1, MAX_N) - flag("center", center)
        if not 1 <= W.shape[1] <= rank:
            raise InputError(f"W must have from 1 to {rank} columns, one for each spike, not {W.shape[1]}")
        k = rank if components is None else integer("components", components, 1, rank)
        fields = call_in_float64(_decompose, (k, bool(center)), W[None], T[None])
        return Decomposition(**{name: value[0] for name, value in fields.items()})
