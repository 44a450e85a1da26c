"""A narrow band made tridiagonal in O(n²), by chasing each reflection's bulge off the end (Murata and Horikoshi)."""

import numpy as np
from jax import Array

from hdlss_jax.backend.arrays import sum_over, zero_padded
from hdlss_jax.backend.barrier import computed_once
from hdlss_jax.backend.namespace import lax, xp
from hdlss_jax.linalg.reflections import reflector


def _step(slab: Array, h: Array) -> tuple[Array, Array]:
    """Reflect w rows (w, 2w, R), held from the diagonal on, and clear the first one's bulge with the next reflector."""
    w = len(h)
    square, beside = slab[:, :w], slab[:, w:]
    across = sum_over((square + square.swapaxes(0, 1) * np.tri(w, k=-1)[:, :, None]) * h[:, None])
    across, down = computed_once((across, sum_over(beside * h[:, None])))
    q = computed_once(across - 0.5 * sum_over(across * h) * h)
    following = reflector(beside[0] - h[0] * down)
    beside = beside - h[:, None] * down
    g = computed_once(sum_over(beside * following, 1))
    slab = xp.concatenate([square - h[:, None] * q - q[:, None] * h, beside - g[:, None] * following], 1)
    kept = np.triu(np.ones((w, 2 * w)))
    kept[0, w + 1 :] = 0
    return computed_once(slab * kept[:, :, None]), following


def narrowed(band: Array, probes: Array) -> tuple[Array, Array]:
    """The band (n, 2, R) of Q′MQ, and Q′ times the probes (n, p, R), for a rotation Q that leaves axis 0 alone."""
    n, w, count = len(band), band.shape[1] - 1, band.shape[2]
    # With rows of 2w + 1 entries end to end, any w rows of the matrix are one slice of shape (w, 2w).
    stride = 2 * w + 1
    flat = zero_padded(band, (0, w), (0, w)).reshape(-1, count)

    def sweep(j: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        def advance(step: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
            flat, probes, h = state
            row = j + 1 + step * w
            # Fetched apart from their use: XLA does not vectorise a fused fetch.
            slab = computed_once(lax.dynamic_slice_in_dim(flat, row * stride, 2 * w * w)).reshape(w, 2 * w, count)
            part = computed_once(lax.dynamic_slice_in_dim(probes, row, w))
            slab, following = _step(slab, h)
            part = computed_once(part - h[:, None] * computed_once(sum_over(part * h[:, None])))
            flat = lax.dynamic_update_slice_in_dim(flat, slab.reshape(-1, count), row * stride, 0)
            return flat, lax.dynamic_update_slice_in_dim(probes, part, row, 0), following

        flat, probes = state
        x = computed_once(lax.dynamic_slice_in_dim(flat, j * stride + 1, w))
        h = reflector(x)
        flat = lax.dynamic_update_slice_in_dim(flat, computed_once(x[:1] - sum_over(x * h) * h[:1]), j * stride + 1, 0)
        return lax.fori_loop(0, (n - 2 - j) // w + 1, advance, (flat, probes, h))[:2]

    start = flat, zero_padded(probes, (0, w))
    flat, probes = lax.fori_loop(0, max(n - 2, 0), sweep, start)
    return flat.reshape(-1, stride, count)[:n, :2], probes[:n]
