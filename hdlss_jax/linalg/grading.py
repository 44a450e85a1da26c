"""What rounding does when several spikes stand far above the noise, and their sines where a difference cancels.

The spike rows after the first are added to T before it is made tridiagonal. If they are triangular
first, each reflection leaves the large entries in the top left corner, and the noise keeps its digits.
That fails when the rows are orthogonal or nearly dependent, so each replicate is checked.
"""

import numpy as np
from jax import Array

from hdlss_jax.backend.arrays import (
    EPS,
    inner_products,
    safe_divide,
    sum_over,
    zero_padded,
)
from hdlss_jax.backend.barrier import computed_once
from hdlss_jax.backend.namespace import lax, xp
from hdlss_jax.backend.waits import avoids_waits
from hdlss_jax.linalg.band_form import BandForm, Unmixed

_HARMLESS = 1e4  # rounding in entries up to this many times T's costs four digits, which the series need not save


def _exposures(form: BandForm, unmixed: Unmixed, heights: Array, scales: Array) -> Array:
    """The size of the added entries whose rounding reaches a quantity of each of the given scales (s, R).

    `heights` (m, R) are how far the spikes' eigenvalues stand above T's.
    """
    m, n, p = len(heights), len(form.band), len(unmixed.rows)
    squares = xp.maximum(sum_over(form.added**2), zero_padded(sum_over(unmixed.rows[1:] ** 2), (0, n - p)))
    beyond = computed_once(
        sum_over(computed_once(squares) * (np.arange(n) >= np.arange(m + 1)[:, None])[:, :, None], 1)
    )
    # What lies from axis j on is held apart by the smaller of that spike's height and the entry that led to it.
    apart = xp.minimum(heights[1:], xp.abs(form.band[: m - 1, 1]))
    apart = xp.concatenate([heights[:1], apart, xp.zeros_like(heights[:1])])
    return xp.max(beyond * xp.where(apart > scales[:, None], scales[:, None] / apart, 1), 1)


def _series(unmixed: Unmixed, centre: Array, values: Array, products: Array) -> Array:
    """v_i′Tv_j (m, m, R) from two terms of v = (λ − T)⁻¹WW′v about T = centre·I. `products` (m, p, R) are W′v."""
    (p, n, _), inverse = unmixed.columns.shape, safe_divide(1, values - centre)[:, None]
    leading = computed_once(inner_products(products, unmixed.rows.swapaxes(0, 1)) * inverse)
    image = computed_once(inner_products(leading, (unmixed.columns - centre * np.eye(p, n)[:, :, None]).swapaxes(0, 1)))
    half = computed_once(
        inner_products(computed_once(zero_padded(leading, (0, 0), (0, n - p)) / 2 + image * inverse), image)
    )
    return half + half.swapaxes(0, 1) + centre * np.eye(len(values))[:, :, None]


def with_rounding(form: BandForm, values: Array, products: Array, quadratic: Array) -> tuple[Array, Array, Array]:
    """The spikes' v′Tv, from a series where that beats the given difference; and what rounds into it and the noise.

    Those last two, (m, R) and (R,), are the sizes of numbers whose own rounding would be as large.
    """
    unmixed, m = form.unmixed, len(values)
    if unmixed is None:
        added = sum_over(sum_over(form.added**2, 1))
        return quadratic, added, added
    heights, radius = values - form.high, (form.high - form.low) / 2
    exposed = _exposures(form, unmixed, heights, xp.concatenate([values, 2 * radius[None]]))
    # The series leaves out a third term, and is only as good as the eigenvalues that it is given.
    error = 3 * radius * safe_divide(radius, heights) ** 2 / EPS + exposed[:m] * (form.high / values)
    better = unmixed.triangular & (heights > 0) & (exposed[:m] > xp.maximum(error, _HARMLESS * form.high))
    needed = avoids_waits() or better.any()
    series = lax.cond(needed, lambda: _series(unmixed, form.low + radius, values, products), lambda: quadratic)
    return xp.where(better[:, None] & better, series, quadratic), xp.where(better, error, exposed[:m]), exposed[m]
