"""All eigenvalues of a batch of symmetric tridiagonal matrices, by QR steps taken in lockstep.

Only a few combinations of each eigenvector's entries are carried along, as in Golub and Welsch's
method, so the cost is O(n²). The shift is explicit: an implicit one is lost below a large spike.
"""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from hdlss_jax.backend.arrays import EPS
from hdlss_jax.backend.barrier import once

LOCKSTEP = 128  # with fewer replicates, the short steps cost more to start than to do
_TINY = 1e-140  # below this, squares lose their digits
_SWEEPS = 8  # for each eigenvalue; two or three are usual


def repays(n: int, k: int, probes: int) -> bool:
    """Whether finding all n eigenpairs here is faster than finding k by bisection."""
    return 25 * k > n * (4 + probes)


def _put(x: Array, row: Array, index: Array) -> Array:
    return lax.dynamic_update_index_in_dim(x, row, index, 0)


def _wilkinson(a: Array, b: Array, last: Array) -> Array:
    half = (a - last) / 2
    size = jnp.abs(half) + jnp.sqrt(half * half + b * b)
    return last - jnp.where(half < 0, -b, b) * b / jnp.maximum(size, _TINY)


def _sweep(a: Array, b: Array, z: Array, last: Array, shift: Array, ahead: Array) -> tuple[Array, Array, Array]:
    """One QR step on rows 0…last. b[j] joins rows j − 1 and j, and b[0] is 0."""

    def rotate(j: Array, state: Any) -> Any:
        a, b, z, pivot, cosine, sine, carried = state
        # Fetched apart from their use: XLA does not vectorise a fused fetch.
        diagonal, off, row = once((a[j + 1], b[j + 1], z[j + 1]))
        radius = once(jnp.sqrt(pivot * pivot + off * off))
        c, s = once((jnp.where(radius < _TINY, 1, pivot / radius), jnp.where(radius < _TINY, 0, off / radius)))
        below = c * (diagonal - shift) - s * cosine * off
        a = _put(a, diagonal + (cosine * pivot - c * below), j)
        b = _put(b, sine * radius, j)
        z = _put(z, c * carried + s * row, j)
        return a, b, z, below, c, s, c * row - s * carried

    start = a, b, z, a[0] - shift, jnp.ones_like(shift), jnp.zeros_like(shift), z[0]
    a, b, z, pivot, cosine, sine, carried = lax.fori_loop(jnp.uint32(0), last, rotate, start)
    # The next eigenvalue's shift may be so much larger that adding it back would leave nothing of a finished one.
    bottom = once(jnp.where(ahead, a[last], cosine * pivot + shift))
    return _put(a, bottom, last), _put(b, sine * pivot, last), _put(z, carried, last)


def _descending(values: Array) -> Array:
    """The order (n, R) that sorts each column. Counting is several times faster than XLA's sort."""
    index = jnp.arange(len(values), dtype=jnp.float64)[:, None]

    def count(j: Array, ranks: Array) -> Array:
        value = once(values[j])
        return jnp.where((value > values) | ((value == values) & (j < index)), ranks + 1, ranks)

    ranks = lax.fori_loop(0, len(values), count, jnp.zeros_like(values)).astype(jnp.int32)
    return jnp.put_along_axis(ranks, ranks, index.astype(jnp.int32), 0, inplace=False, mode="promise_in_bounds")


def all_eigenpairs(band: Array, probes: Array) -> tuple[Array, Array, Array]:
    """Descending eigenvalues (n, R), each eigenvector times the probes (n, p, R), and which replicates converged.

    `probes` (n, p, R) holds p vectors, one in each column.
    """
    n = len(band)

    def small(a: Array, b: Array, j: Array) -> Array:
        return ~(jnp.abs(b[j]) > EPS * jnp.minimum(jnp.abs(a[j]), jnp.abs(a[jnp.maximum(j, 1) - 1])))

    def step(state: Any) -> Any:
        sweeps, last, a, b, z = state
        # A replicate that is done with this row starts on the next, so that few wait for the slowest.
        ahead, up = small(a, b, last), jnp.maximum(last, 2) - 1
        corner = (jnp.where(ahead, x[up - i], x[last - i]) for x, i in ((a, 1), (b, 0), (a, 0)))
        shift = once(_wilkinson(*corner))
        a, b, z = _sweep(a, _put(b, once(jnp.where(ahead, 0, b[last])), last), z, last, shift, once(ahead))
        return sweeps + 1, last - small(a, b, last).all(), a, b, z

    start = jnp.int64(0), jnp.uint32(n - 1), band[:, 0], jnp.roll(band[:, 1], 1, 0), probes
    _, last, values, _, z = lax.while_loop(lambda state: (state[1] > 0) & (state[0] < _SWEEPS * n), step, start)
    order = _descending(values)
    values = jnp.take_along_axis(values, order, 0, mode="promise_in_bounds")
    z = jnp.take_along_axis(z, order[:, None], 0, mode="promise_in_bounds")
    return values, z, jnp.isfinite(values[0]) & (last == 0)
