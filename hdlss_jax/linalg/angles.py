"""The angles between sample and population directions. Each comes from a sine and a cosine, so none loses digits."""

import numpy as np
from jax import Array

from hdlss_jax.backend.arrays import safe_divide, safe_sqrt, sum_over
from hdlss_jax.backend.namespace import is_numpy, xp
from hdlss_jax.linalg.dual import Components
from hdlss_jax.linalg.reflections import triangle
from hdlss_jax.linalg.svd import singular_values

_HALVINGS, _LAST_POWER = 3, 23  # after three halvings t < 0.2, and the series' next term is below rounding


def angle(sine: Array, cosine: Array) -> Array:
    """atan2 in the first quadrant, and π/2 if both are 0. XLA's own does not vectorise, so it gets a series."""
    if is_numpy():
        return xp.where(cosine == 0, np.pi / 2, xp.arctan2(sine, cosine))
    t = safe_divide(sine, cosine + safe_sqrt(sine * sine + cosine * cosine))
    for _ in range(_HALVINGS - 1):
        t = t / (1 + xp.sqrt(1 + t * t))
    series = xp.zeros_like(t)
    for power in range(_LAST_POWER, 0, -2):
        series = 1 / power - t * t * series
    return xp.where(cosine == 0, np.pi / 2, xp.minimum(2**_HALVINGS * t * series, np.pi / 2))


def signs(components: Components, q: int) -> Array:
    """The signs (k, 1, R) that make û_i′u_i ≥ 0. Where u_i is not among the q, or its variance is 0, u_1 sets the sign.

    If that too is at a right angle to û_i, as with no spikes, the first observation gets a positive score.
    """
    loadings = components.loadings[:, : max(q, 1)]
    along_own = sum_over(loadings * np.eye(len(loadings), max(q, 1), dtype=bool)[:, :, None], 1)
    guide = xp.where(along_own == 0, components.loadings[:, 0], along_own)
    if components.vectors is not None:
        guide = xp.where(guide == 0, components.vectors[:, 0], guide)
    return xp.where(guide < 0, -1.0, 1.0)[:, None]


def angles_to_spans(components: Components, spans: np.ndarray) -> Array:
    """The angle between each leading û_i and the span of the directions that row i of `spans` marks."""
    squares, inside = components.loadings[: len(spans)] ** 2, spans[:, :, None]
    sines = safe_sqrt(sum_over(squares * ~inside, 1) + components.rest[: len(spans)] ** 2)
    return angle(sines, safe_sqrt(sum_over(squares * inside, 1)))


def canonical_sines_and_cosines(components: Components) -> tuple[Array, Array]:
    """Of the canonical angles between span(û_1…û_m) and span(u_1…u_m), largest angle first: each (m, R)."""
    if components.canonical is not None:
        return components.canonical
    outside, m = components.outside, len(components.outside)
    if components.loadings.shape[1] > m:
        outside = triangle(xp.concatenate([outside, components.loadings[:m, m:]], 1))
    # The two sets of matrices go in one batch, so that one solver is compiled.
    sines, cosines = xp.split(singular_values(xp.concatenate([outside, components.loadings[:m, :m]], 2)), 2, 1)
    return sines, cosines[::-1]
