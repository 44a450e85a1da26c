"""From components to the fields that the paper studies. Every angle comes from a sine and a cosine."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from hdlss_jax.backend.arrays import divide, norm, root, total
from hdlss_jax.linalg.dual import Components
from hdlss_jax.linalg.reduction import triangle
from hdlss_jax.linalg.svd import singular_values


def _angle(sine: Array, cosine: Array) -> Array:
    """atan2 in the first quadrant, by three halvings and a series. XLA's own does not vectorise."""
    t = divide(sine, cosine + root(sine * sine + cosine * cosine))
    for _ in range(2):
        t = t / (1 + jnp.sqrt(1 + t * t))
    series = jnp.zeros_like(t)
    for power in range(23, 0, -2):
        series = 1 / power - t * t * series
    return jnp.where(cosine == 0, np.pi / 2, jnp.minimum(8 * t * series, np.pi / 2))


def measure(found: Components, n: int, k: int) -> dict[str, Array]:
    """The fields of the first k components, with replicates on the last axis."""
    count, q, _ = found.loadings.shape
    m = len(found.outside)
    own = (np.arange(q) == np.where(np.arange(count) < q, np.arange(count), 0)[:, None])[:, :, None]
    along = total(found.loadings * own, 1)  # exactly 0 for a direction of variance 0, and then u_1 sets the sign
    signs = jnp.where(jnp.where(along == 0, found.loadings[:, 0], along) < 0, -1.0, 1.0)[:, None]
    products = found.loadings * signs

    def angle(inside: np.ndarray, size: int) -> Array:
        squares = products[:size] ** 2
        return _angle(root(total(squares * ~inside, 1) + found.rest[:size] ** 2), root(total(squares * inside, 1)))

    outside = triangle(jnp.concatenate([found.outside, found.loadings[:m, m:]], 1)) if q > m else found.outside
    sines, cosines = jnp.split(singular_values(jnp.concatenate([outside, found.loadings[:m, :m]], 2)), 2, 1)
    fields = {
        "eigenvalues": found.values[:k] / n,
        "inner_products": products[:k],
        "angles": angle(own[: min(k, q)], min(k, q)),
        "subspace_angles": angle((np.arange(q) < m)[:, None], k),
        "canonical_angles": _angle(sines, cosines[::-1]),
        "gap_distance": jnp.minimum(sines[0], 1),
        "sine_distance": norm(jnp.minimum(sines, 1)),
    }
    if found.vectors is not None:
        fields["scores"] = (found.vectors * signs * root(found.values)[:, None])[:k].swapaxes(0, 1)
    return fields
