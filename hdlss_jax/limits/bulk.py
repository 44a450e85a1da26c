"""The law of the noise eigenvalues when n and d grow together: Marchenko and Pastur's, for any tail.

The sample eigenvalue x has a complex λ = u + iv with ψ(λ) = x. It is easier to go the other way: for each u, one real
equation gives the v that makes ψ(λ) real, and then x, the density and the mass above x all have formulas in λ.
"""

import numpy as np

from hdlss_jax.limits.gridded import Gridded
from hdlss_jax.model.noise_map import NoiseMap

_BIN_WIDTH = 0.02  # tail values this near, relatively, are merged. That changes Σt³ by about 3e-5.
_FIRST_POINTS = 65
_ROUGHNESS = 2e-6  # an interval of the grid is halved until a line across it misses less mass than this
_MOST_HALVINGS = 60  # after which float64 has no points left between
_MOST_STEPS, _CONVERGED = 60, 1e-13  # of Newton's method


def _merged(noise: NoiseMap) -> NoiseMap:
    """Fewer values, with the same Σt and Σt², in units of the largest. Bins are finer near that one."""
    values = noise.values / noise.values.max()
    with np.errstate(divide="ignore"):
        bins = np.unique(np.floor(np.log(values / (1 - values)) / _BIN_WIDTH), return_inverse=True)[1]
    first, second = (np.bincount(bins, noise.counts * values**power) for power in (1, 2))
    first, second = first[second > 0], second[second > 0]
    return NoiseMap(second / first, first / (second / first))


def _heights(weights: np.ndarray, squared_gaps: np.ndarray) -> np.ndarray:
    """For each row of gaps (u − t)², the v² at which Σ weights/(gap + v²) = 1; or 0 if u is outside the bulk."""
    heights = np.maximum(np.max(weights - squared_gaps, 1), 0)  # below the root, to which Newton's method climbs
    for _ in range(_MOST_STEPS):
        inverses = 1 / (squared_gaps + heights[:, None])
        terms = inverses * weights
        total = terms.sum(1)
        step = np.maximum(total * (total - 1) / np.sum(terms * inverses, 1), 0)
        heights += step
        if np.all((total - 1 < _CONVERGED) | (step <= _CONVERGED * heights)):
            break
    return heights


def _at(noise: NoiseMap, n: int, u: np.ndarray) -> np.ndarray:
    """Four rows: u; x less the mean Σt/n; and, of all n eigenvalues of the dual, the density and the share above x."""
    t, weights = noise.values, noise.counts / n
    gaps = u[:, None] - t
    height = _heights(weights * t**2, gaps**2)
    v, distances, size = np.sqrt(height), gaps**2 + height[:, None], u**2 + height
    x = u + (gaps / distances) @ (weights * t**2)
    turns = np.arctan2(v[:, None] * t, u[:, None] * gaps + height[:, None]) - v[:, None] * t / distances
    density = np.divide(v, size, out=np.zeros_like(v), where=size > 0)
    return np.array([u, x, density / np.pi, (np.arctan2(v, u) + turns @ weights) / np.pi])


def bulk_law(noise: NoiseMap, n: int) -> Gridded:
    """The law of one of the noise eigenvalues that are not null, chosen at random, with the divisor n."""
    unit, share = float(noise.values.max()), min(float(noise.counts.sum()) / n, 1.0)
    noise = _merged(noise)
    low, high = noise.threshold(n, lower=True), noise.threshold(n)
    table = _at(noise, n, low + (high - low) * np.sin(np.linspace(0, np.pi / 2, _FIRST_POINTS)) ** 2)
    table[2:, 0], table[2:, -1] = (0, share), 0
    for _ in range(_MOST_HALVINGS):
        u, x, density, above = table
        missed = np.abs(np.diff(above) + np.diff(x) * (density[1:] + density[:-1]) / 2)
        mass = -np.diff(above)
        rough = np.minimum(missed + np.abs(np.diff(x) * np.diff(density)), mass) > _ROUGHNESS * share
        if not rough.any():
            break
        table = np.insert(table, np.flatnonzero(rough) + 1, _at(noise, n, (u[1:] + u[:-1])[rough] / 2), axis=1)
    _, x, density, above = table
    return Gridded(np.maximum(x + noise.counts @ noise.values / n, 0), -above, density / share).moved(0, unit)
