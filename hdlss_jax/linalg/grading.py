"""What rounding does when several spikes stand far above the noise, and their sines where a difference cancels.

The spike rows after the first are added to T before it is made tridiagonal. If they are triangular
first, each reflection leaves the large entries in the top left corner, and the noise keeps its digits.
That fails when the rows are orthogonal or nearly dependent, so each replicate is checked.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hdlss_jax.backend.arrays import EPS, divide, pairs, total
from hdlss_jax.backend.barrier import once
from hdlss_jax.linalg.forms import Form, Origin


def _exposures(form: Form, origin: Origin, heights: Array, scales: Array) -> Array:
    """The size of the added entries whose rounding reaches a quantity of each of the given scales (s, R).

    `heights` (m, R) are how far the spikes' eigenvalues stand above T's.
    """
    m, n, p = len(heights), len(form.band), len(origin.rows)
    squares = jnp.maximum(total(form.added**2), jnp.pad(total(origin.rows[1:] ** 2), ((0, n - p), (0, 0))))
    beyond = once(total(once(squares) * (np.arange(n) >= np.arange(m + 1)[:, None])[:, :, None], 1))
    # What lies from axis j on is held apart by the smaller of that spike's height and the entry that led to it.
    apart = jnp.minimum(heights[1:], jnp.abs(form.band[: m - 1, 1]))
    apart = jnp.concatenate([heights[:1], apart, jnp.zeros_like(heights[:1])])
    return jnp.max(beyond * jnp.where(apart > scales[:, None], scales[:, None] / apart, 1), 1)


def _series(origin: Origin, centre: Array, values: Array, products: Array) -> Array:
    """v_i′Tv_j (m, m, R) from two terms of v = (λ − T)⁻¹WW′v about T = centre·I. `products` (m, p, R) are W′v."""
    (p, n, _), inverse = origin.columns.shape, divide(1, values - centre)[:, None]
    leading = once(pairs(products, origin.rows.swapaxes(0, 1)) * inverse)
    image = once(pairs(leading, (origin.columns - centre * np.eye(p, n)[:, :, None]).swapaxes(0, 1)))
    half = once(pairs(once(jnp.pad(leading, ((0, 0), (0, n - p), (0, 0))) / 2 + image * inverse), image))
    return half + half.swapaxes(0, 1) + centre * np.eye(len(values))[:, :, None]


def with_rounding(form: Form, values: Array, products: Array, quadratic: Array) -> tuple[Array, Array, Array]:
    """The spikes' v′Tv, from a series where that beats the given difference; and what rounds into it and the noise.

    Those last two, (m, R) and (R,), are the sizes of numbers whose own rounding would be as large.
    """
    origin, m = form.origin, len(values)
    if origin is None:
        added = total(total(form.added**2, 1))
        return quadratic, added, added
    heights, radius = values - form.high, (form.high - form.low) / 2
    exposed = _exposures(form, origin, heights, jnp.concatenate([values, 2 * radius[None]]))
    # The series leaves out a third term, and is only as good as the eigenvalues that it is given.
    error = 3 * radius * divide(radius, heights) ** 2 / EPS + exposed[:m] * (form.high / values)
    better = origin.triangular & (heights > 0) & (exposed[:m] > jnp.maximum(error, 1e4 * form.high))
    series = lax.cond(better.any(), lambda: _series(origin, form.low + radius, values, products), lambda: quadratic)
    return jnp.where(better[:, None] & better, series, quadratic), jnp.where(better, error, exposed[:m]), exposed[m]
