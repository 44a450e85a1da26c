"""All eigenvalues of a batch of symmetric tridiagonal matrices, by QR steps taken in lockstep.

Only a few combinations of each eigenvector's entries are carried along, as in Golub and Welsch's
method, so the cost is O(n²). The shift is explicit: an implicit one is lost below a large spike.
"""

from jax import Array

from hdlss_jax.backend.arrays import EPS, descending_order, take_along
from hdlss_jax.backend.barrier import computed_once
from hdlss_jax.backend.namespace import lax, xp

_TINY = 1e-140  # below this, squares lose their digits
_SWEEPS = 8  # for each eigenvalue; two or three are usual


def _put(x: Array, row: Array, index: Array) -> Array:
    return lax.dynamic_update_index_in_dim(x, row, index, 0)


def _wilkinson(a: Array, b: Array, last: Array) -> Array:
    """Wilkinson's shift: the eigenvalue of [[a, b], [b, last]] that is nearer to `last`."""
    half = (a - last) / 2
    size = xp.abs(half) + xp.sqrt(half * half + b * b)
    return last - xp.where(half < 0, -b, b) * b / xp.maximum(size, _TINY)


def _sweep(a: Array, b: Array, z: Array, last: Array, shift: Array, ahead: Array) -> tuple[Array, Array, Array]:
    """One QR step on rows 0…last of the diagonal a, the off-diagonal b and the probes z.

    b[j] joins rows j − 1 and j, and b[0] is 0. The replicates marked `ahead` have finished their last row.
    """

    def rotate(j: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
        a, b, z, pivot, cosine, sine, carried = state
        # Fetched apart from their use: XLA does not vectorise a fused fetch.
        diagonal, off, row = computed_once((a[j + 1], b[j + 1], z[j + 1]))
        radius = computed_once(xp.sqrt(pivot * pivot + off * off))
        c, s = computed_once((xp.where(radius < _TINY, 1, pivot / radius), xp.where(radius < _TINY, 0, off / radius)))
        below = c * (diagonal - shift) - s * cosine * off
        a = _put(a, diagonal + (cosine * pivot - c * below), j)
        b = _put(b, sine * radius, j)
        z = _put(z, c * carried + s * row, j)
        return a, b, z, below, c, s, c * row - s * carried

    start = a, b, z, a[0] - shift, xp.ones_like(shift), xp.zeros_like(shift), z[0]
    a, b, z, pivot, cosine, sine, carried = lax.fori_loop(xp.uint32(0), last, rotate, start)
    # The next eigenvalue's shift may be so much larger that adding it back would leave nothing of a finished one.
    bottom = computed_once(xp.where(ahead, a[last], cosine * pivot + shift))
    return _put(a, bottom, last), _put(b, sine * pivot, last), _put(z, carried, last)


def all_eigenpairs(band: Array, probes: Array) -> tuple[Array, Array, Array]:
    """Descending eigenvalues (n, R), each eigenvector times the probes (n, p, R), and which replicates converged.

    `probes` (n, p, R) holds p vectors, one in each column.
    """
    n = len(band)

    def is_negligible(a: Array, b: Array, j: Array) -> Array:
        return ~(xp.abs(b[j]) > EPS * xp.minimum(xp.abs(a[j]), xp.abs(a[xp.maximum(j, 1) - 1])))

    def step(state: tuple[Array, ...]) -> tuple[Array, ...]:
        sweeps, last, a, b, z = state
        # A replicate that is done with this row starts on the next, so that few wait for the slowest.
        ahead, up = is_negligible(a, b, last), xp.maximum(last, 2) - 1
        corner = (xp.where(ahead, x[up - i], x[last - i]) for x, i in ((a, 1), (b, 0), (a, 0)))
        shift = computed_once(_wilkinson(*corner))
        a, b, z = _sweep(
            a, _put(b, computed_once(xp.where(ahead, 0, b[last])), last), z, last, shift, computed_once(ahead)
        )
        return sweeps + 1, last - is_negligible(a, b, last).all().astype(last.dtype), a, b, z

    start: tuple[Array, ...] = xp.int64(0), xp.uint32(n - 1), band[:, 0], xp.roll(band[:, 1], 1, 0), probes
    _, last, values, _, z = lax.while_loop(lambda state: (state[1] > 0) & (state[0] < _SWEEPS * n), step, start)
    order = descending_order(values)
    values = take_along(values, order, 0)
    z = take_along(z, order[:, None], 0)
    return values, z, xp.isfinite(values[0]) & (last == 0)
