"""From components to the fields that the paper studies. Every angle comes from a sine and a cosine."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from hdlss_jax.kernels.dual import Components
from hdlss_jax.kernels.svd import norm, root, svd, total


def measure(found: Components, n: int, k: int) -> dict[str, Array]:
    """The fields of the first k components, with replicates on the last axis."""
    count, q, _ = found.loadings.shape
    m = len(found.outside)
    own = (np.arange(q) == np.where(np.arange(count) < q, np.arange(count), 0)[:, None])[:, :, None]
    signs = jnp.where(total(found.loadings * own, 1) < 0, -1.0, 1.0)[:, None]
    products = found.loadings * signs + 0.0  # adding 0 clears the sign of −0

    def angle(inside: np.ndarray, size: int) -> Array:
        squares = products[:size] ** 2
        return jnp.arctan2(root(total(squares * ~inside, 1) + found.rest[:size] ** 2), root(total(squares * inside, 1)))

    sines = svd(jnp.concatenate([found.outside, found.loadings[:m, m:]], 1))[1]
    cosines = svd(found.loadings[:m, :m])[1]
    fields = {
        "eigenvalues": found.values[:k] / n,
        "inner_products": products[:k],
        "angles": angle(own[: min(k, q)], min(k, q)),
        "subspace_angles": angle((np.arange(q) < m)[:, None], k),
        "canonical_angles": jnp.arctan2(sines, cosines[::-1]),
        "gap_distance": jnp.minimum(sines[0], 1),
        "sine_distance": norm(jnp.minimum(sines, 1)),
    }
    if found.vectors is not None:
        fields["scores"] = (found.vectors * signs * root(found.values)[:, None])[:k].swapaxes(0, 1)
    return fields
