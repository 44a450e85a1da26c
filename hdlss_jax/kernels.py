"""The two halves of the pipeline, for a caller's own generator."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from hdlss_jax._checks import MAX_N, InputError, flag, integer
from hdlss_jax.backend.precision import double_precision, sealed
from hdlss_jax.gram.stream import outer
from hdlss_jax.linalg.angles import measure
from hdlss_jax.linalg.components import components
from hdlss_jax.linalg.dual import Dual
from hdlss_jax.random.bits import CHUNK

__all__ = ["Decomposition", "decompose", "gram"]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Decomposition:
    """What PCA finds in one data set, for k components, m spikes and q population directions.

    Attributes:
        eigenvalues: (k,) λ̂_i of XX′/n, descending.
        inner_products: (k, q) û_i′u_j, with û_i′u_i ≥ 0, or û_i′u_1 ≥ 0 for i > q.
        angles: (min(k, q),) between û_i and u_i, in radians.
        subspace_angles: (k,) between û_i and span(u_1…u_m).
        canonical_angles: (m,) between span(û_1…û_m) and span(u_1…u_m), largest first.
        gap_distance: the sine of the largest canonical angle.
        sine_distance: the Euclidean norm of the canonical angles' sines.
    """

    eigenvalues: Any
    inner_products: Any
    angles: Any
    subspace_angles: Any
    canonical_angles: Any
    gap_distance: Any
    sine_distance: Any


def _product(_: None, chunks: Array) -> Array:
    return outer(chunks).astype(jnp.float64)


def gram(chunk_fn: Callable[[Array], Array], d: int, *, chunk: int = CHUNK) -> Array:
    """Σ_i x_i x_i′ over d rows, as an n×n float64 matrix, without holding the rows.

    `chunk_fn(rows)` takes a vector of `chunk` consecutive row numbers, and returns those rows of X
    as the columns of an (n, chunk) array. Numbers past the end repeat d − 1, and are left out of
    the sum. Products within a chunk keep that array's type; the sum across chunks is float64.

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
        with double_precision():
            x = jnp.where(offsets <= left, x, 0).astype(jnp.promote_types(x.dtype, jnp.float32))
            return total + sealed(_product, None, x[None])[0]

    with double_precision():
        zero = jnp.zeros((shape[0], shape[0]))
    return lax.fori_loop(0, -(-d // chunk), add, zero)


def _decompose(static: tuple[int, bool], spikes: Array, tail: Array) -> dict[str, Array]:
    k, center = static
    _, n, m = spikes.shape
    rows, tail = spikes.astype(jnp.float64).T, tail.astype(jnp.float64)
    size = lax.stop_gradient(jnp.abs(tail).max((1, 2)))
    unit = jnp.where(size > 0, size, 1)
    parts = Dual(rows / jnp.sqrt(unit), tail / unit[:, None, None])
    found = components(parts.centred() if center else parts, max(k, m), m, vectors=False, discrete=True, light=False)
    fields = measure(found._replace(values=found.values * unit), n, k)
    return {name: jnp.moveaxis(value, -1, 0) for name, value in fields.items()}


def decompose(W: Any, T: Any, *, components: int | None = None, center: bool = False) -> Decomposition:
    """PCA of the data whose dual is n·S_D = WW′ + T, in float64.

    Column j of W (n×m) is the data's coordinate along u_j, and T (n×n, positive semidefinite) is
    the Gram matrix of all other coordinates. Both may be traced.

    >>> decompose([[3.0], [0.0]], jnp.eye(2)).eigenvalues.round(9).tolist()
    [5.0, 0.5]
    """
    with double_precision():
        W, T = jnp.asarray(W), jnp.asarray(T)
        if W.ndim != 2 or T.shape != (len(W), len(W)):
            raise InputError(f"W must be n×m and T n×n, not {W.shape} and {T.shape}; use jax.vmap for a batch")
        rank = integer("n", len(W), 1, MAX_N) - flag("center", center)
        if not 1 <= W.shape[1] <= rank:
            raise InputError(f"W must have from 1 to {rank} columns, one for each spike, not {W.shape[1]}")
        k = rank if components is None else integer("components", components, 1, rank)
        fields = sealed(_decompose, (k, bool(center)), W[None], T[None])
        return Decomposition(**{name: value[0] for name, value in fields.items()})
