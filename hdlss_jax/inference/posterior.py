"""Populations that could have given the data, drawn from the fitted model.

Given the data, the true directions are random. Their parts outside the sample's spike space are nearly
Gaussian, with variances that the noise sets; their turn inside it depends on the spikes' sizes.
"""

import itertools
from typing import NamedTuple

import numpy as np

from hdlss_jax.inference.noise import FLOOR, Split
from hdlss_jax.limits.sampling import wishart_factors

_SWEEPS = 10
# The prior's weight on two spikes being equal, against a unit of their log ratio. Intervals need the larger
# one to cover when spikes are close; it would bias the estimates when they are not.
_TIES_FOR_ESTIMATES, _TIES_FOR_INTERVALS = 0.15, 1.5


class Draws(NamedTuple):
    """Draws on the first axis, in the units of the scaled samples. An axis of 2 is for (estimates, intervals)."""

    noise: np.ndarray  # (R,) the sum of the tail's eigenvalues
    dimension: np.ndarray  # (R,) the tail's effective dimension
    spikes: np.ndarray  # (R, 2, m) the population eigenvalues, descending
    products: np.ndarray  # (R, 2, m, m) û_i′u_j
    scores: np.ndarray  # (R, n, m) u_j′(x − x̄)/√λ_j, signed so that û_j′u_j ≥ 0; for intervals


def _outside(rng: np.random.Generator, found: Split, noise: np.ndarray, dimension: np.ndarray) -> np.ndarray:
    """Orthonormal bases of the true spike space, as coordinates (R, n − 1, m) on the sample's directions."""
    m, top, count = found.spikes, found.values[: found.spikes], len(noise)
    level = (noise / dimension)[:, None]
    excess = np.maximum(top - found.noise.mean(), FLOOR * top[0])
    spread = level / np.maximum(1 - level * len(found.values) / excess, 0.5)
    # With few effective dimensions, the last sample directions are not there to lean on.
    used = np.arange(len(found.noise)) < (dimension - m)[:, None]
    gaps = np.maximum(top - found.noise[:, None], FLOOR * top[0])
    leaning = rng.standard_normal((count, *gaps.shape)) * np.sqrt(np.minimum(spread[:, None] / gaps, 1))
    leaning *= used[:, :, None]
    if found.scaled:  # the scales have errors of their own, which the spikes' directions inherit
        rest, weights = found.vectors[:, m:], found.vectors[:, :m] ** 2
        information = (rest @ rest.T) ** 2 + 1e-3 * np.eye(len(rest))
        variance = np.minimum((weights * np.linalg.solve(information, weights)).sum(0) * 2 / dimension[:, None], 1)
        spread = spread * np.exp(rng.standard_normal(spread.shape) * np.sqrt(variance))
    unseen = wishart_factors(rng, np.maximum(dimension - used.sum(1), m), m) * np.sqrt(spread / top)[:, :, None]
    sines, axes = np.linalg.eigh(leaning.mT @ leaning + unseen @ unseen.mT)
    # A spike at the edge of the noise can be lost altogether, and is then no closer than a random direction.
    cosines = np.maximum(1 - sines, np.minimum(rng.chisquare(1, sines.shape) / dimension[:, None], 0.5))
    inside = axes * np.sqrt(cosines)[:, None]
    leaning = leaning @ axes * np.sqrt(np.minimum(1, (1 - cosines) / np.maximum(sines, FLOOR)))[:, None]
    return np.concatenate([inside, leaning], 1) @ axes.mT


def _turn(rng: np.random.Generator, scatter: np.ndarray, turns: np.ndarray, spikes: np.ndarray) -> None:
    """Draw each pair of directions' angle in their plane, given the spikes. `turns` is (m, m, R), by direction."""
    for a, b in itertools.combinations(range(len(spikes)), 2):
        first, second = turns[a], turns[b]
        half, cross = (scatter * (first**2 - second**2)).sum(0) / 2, (scatter * first * second).sum(0)
        pull = (1 / spikes[b] - 1 / spikes[a]) / 2
        angle = rng.vonmises(np.arctan2(cross * pull, half * pull), np.hypot(half, cross) * abs(pull)) / 2
        cos, sin = np.cos(angle), np.sin(angle)
        turns[a], turns[b] = cos * first + sin * second, cos * second - sin * first


def _resize(rng: np.random.Generator, squares: np.ndarray, spikes: np.ndarray, rank: int, tie_weight: float) -> None:
    """Draw each spike given the sum of squares along its direction. It may tie with another.

    A sample always pulls equal spikes apart, so a prior without ties would be too sure of their order.
    """
    m, count = spikes.shape
    for a in range(m):
        ratios = squares[a] / spikes
        weights = tie_weight * np.exp(rank / 2 * (np.log(ratios / rank) + 1) - ratios / 2) * (rank / 4 / np.pi) ** 0.5
        weights[a], spikes[a] = 1, squares[a] / rng.chisquare(rank, count)
        totals = weights.cumsum(0)
        spikes[a] = spikes[(totals < rng.random(count) * totals[-1]).sum(0), np.arange(count)]
    tied = spikes[:, None] == spikes
    shared = (tied * squares).sum(1) / (tied * rng.chisquare(rank, (m, count))).sum(1)
    spikes[:] = np.take_along_axis(shared, tied.argmax(1), 0)


def draw_populations(rng: np.random.Generator, found: Split, weights: np.ndarray, d: int, count: int) -> Draws:
    """`count` draws, given the split of a data set in dimension d whose û_i is X′·weights[:, i]."""
    m, rank = found.spikes, len(found.values)
    dimension = np.full(count, d - m, float)
    if found.freedom:
        dimension = np.clip(2 * rng.chisquare(found.freedom, count) / found.scatter, 1, d - m)
    mean = found.noise.mean()
    # Each spike draws a little of the noise into itself, but no more than one at the edge of the noise would.
    pull = mean / np.maximum(found.values[:m] - mean, mean * np.sqrt(rank / dimension.mean()))
    cells = len(found.noise) * dimension
    noise = mean * (1 + pull.sum() / dimension) * cells / rng.chisquare(cells)
    spikes, products = np.empty((count, 2, m)), np.empty((count, 2, m, m))
    if not m:
        return Draws(noise, dimension, spikes, products, np.empty((count, rank + 1, 0)))
    basis = _outside(rng, found, noise, dimension) * np.sqrt(found.values)[:, None]
    scatter, axes = np.linalg.eigh(basis.mT @ basis)
    scatter = np.maximum(scatter, FLOOR**2 * found.values[0]).T.copy()
    projections = np.einsum("jk,rki->rji", found.scales[:, None] * found.vectors, basis @ axes, optimize=True)
    projections -= projections.mean(1, keepdims=True)
    sizes, turns = scatter / rank, np.repeat(np.eye(m)[:, :, None], count, 2)
    for stage, tie_weight in enumerate((_TIES_FOR_ESTIMATES, _TIES_FOR_INTERVALS)):
        for _ in range(_SWEEPS if m > 1 else 1):  # Gibbs sampling, with one short chain for each draw
            _turn(rng, scatter, turns, sizes)
            _resize(rng, (scatter * turns**2).sum(1), sizes, rank, tie_weight)
        order = np.lexsort((rng.random((count, m)), -sizes.T))  # tied spikes come in any order
        turned = projections @ np.take_along_axis(turns.T, order[:, None], 2)
        spikes[:, stage], products[:, stage] = np.take_along_axis(sizes.T, order, 1), weights.T @ turned
    signs = np.where(np.diagonal(products[:, 1], axis1=1, axis2=2) < 0, -1, 1)
    return Draws(noise, dimension, spikes, products, (turned * (signs / np.sqrt(spikes[:, 1]))[:, None]).astype("f4"))
