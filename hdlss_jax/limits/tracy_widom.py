"""The Tracy–Widom law for real data, and the centre and scale at which the largest noise eigenvalue follows it."""

import functools

import numpy as np
from numpy.polynomial import Chebyshev, legendre
from scipy import special

from hdlss_jax.limits.gridded import Gridded
from hdlss_jax.model.noise_map import NoiseMap

_RANGE = (-8.0, 10.0)  # under 1e-10 of the probability lies outside
_AIRY_REACH = 12.0  # Ai is under 1e-12 past this
_NODES, _DEGREE, _POINTS = 40, 70, 8001  # of the quadrature, series and grid, which give the cdf to about 1e-7


def _distribution(points: np.ndarray) -> np.ndarray:
    """F₁(s) = det(I − K), where K is the operator on (0, ∞) with the kernel Ai(x + y + s)."""
    nodes, weights = legendre.leggauss(_NODES)
    start, half = points[:, None, None], (_AIRY_REACH - points[:, None, None]) / 2
    kernel = special.airy(np.minimum(start + half * (2 + np.add.outer(nodes, nodes)), _AIRY_REACH))[0]
    return np.linalg.det(np.eye(_NODES) - kernel * half * np.sqrt(np.outer(weights, weights)))


@functools.cache
def tracy_widom() -> Gridded:
    """The standard law, whose mean is about −1.21."""
    series, points = Chebyshev.interpolate(_distribution, _DEGREE, _RANGE), np.linspace(*_RANGE, _POINTS)
    return Gridded(points, series(points), series.deriv()(points))


def centre_and_scale(noise: NoiseMap, rank: int) -> tuple[float, float]:
    """Of the largest eigenvalue of Gaussian noise with this many degrees of freedom, which are also its divisor.

    Half an observation and half a variable are left out, which makes the law a good fit even for a small n.
    """
    counts, n = noise.counts.copy(), rank - 0.5
    counts[noise.values.argmax()] -= 0.5
    noise = NoiseMap(noise.values, counts)
    threshold = noise.threshold(n)
    scale = threshold * (n + noise.ratio_sum(threshold, 3)) ** (1 / 3)
    return noise.sample_eigenvalue(threshold, n) * n / rank, scale / rank
