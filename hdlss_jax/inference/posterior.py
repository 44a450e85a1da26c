"""The true directions within the span of the leading components, and their eigenvalues, under Gaussian or t scores.

A small sample pulls equal eigenvalues apart, and resampling it cannot bring them back together. The model can: here
the directions and eigenvalues are drawn from their posterior, under a prior that lets eigenvalues tie.
"""

import itertools

import numpy as np

from hdlss_jax.inference.noise import ROUNDING

# Rounds of Gibbs sampling. Each draw has a short chain of its own, which starts at the sample's components.
_SWEEPS = 10
# Until the last round a direction turns only toward this many neighbours, as one round is enough for distant ones.
_NEIGHBOURS = 3
# The prior's weight on two eigenvalues being equal, against a unit of their log ratio. With less, the intervals fall
# short of their level when eigenvalues are close.
_TIE_WEIGHT = 1.5
# Only the first few components say how the scores' sizes follow the noise's: later ones are partly noise themselves.
_TELLING_COMPONENTS = 3


def score_scales(scores: np.ndarray, noise_scales: np.ndarray) -> np.ndarray:
    """The scale of each sample's (n, m) scores: that of its noise, or 1, whichever makes the scores likelier.

    Under the multivariate t law they are the same. In spectra a noisy scan is seldom an extreme one.
    """
    scores = scores[:, :_TELLING_COMPONENTS]

    def deviance(scales: np.ndarray) -> float:
        standard = scores / scales[:, None]
        return len(scores) * np.linalg.slogdet(standard.T @ standard)[1] + 2 * scores.shape[1] * np.log(scales).sum()

    return min(noise_scales, np.ones(len(scores)), key=deviance)


def _turn(rng: np.random.Generator, scatter: np.ndarray, turns: np.ndarray, spikes: np.ndarray, reach: int) -> None:
    """Draw the angle in their plane of directions up to `reach` apart. `turns` is (k, k, R), by direction."""
    for a, b in itertools.combinations(range(len(spikes)), 2):
        if b - a > reach:
            continue
        first, second = turns[a], turns[b]
        half, cross = (scatter * (first**2 - second**2)).sum(0) / 2, (scatter * first * second).sum(0)
        pull = (1 / spikes[b] - 1 / spikes[a]) / 2
        angle = rng.vonmises(np.arctan2(cross * pull, half * pull), np.hypot(half, cross) * abs(pull)) / 2
        cos, sin = np.cos(angle), np.sin(angle)
        turns[a], turns[b] = cos * first + sin * second, cos * second - sin * first


def _resize(rng: np.random.Generator, squares: np.ndarray, spikes: np.ndarray, freedom: int) -> None:
    """Draw each spike given the sum of squares along its direction. It may tie with another."""
    k, count = spikes.shape
    for a in range(k):
        ratios = squares[a] / spikes
        densities = np.exp(freedom / 2 * (np.log(ratios / freedom) + 1) - ratios / 2) * (freedom / 4 / np.pi) ** 0.5
        weights = _TIE_WEIGHT * densities
        weights[a], spikes[a] = 1, squares[a] / rng.chisquare(freedom, count)
        totals = weights.cumsum(0)
        spikes[a] = spikes[(totals < rng.random(count) * totals[-1]).sum(0), np.arange(count)]
    is_tied = spikes[:, None] == spikes
    shared = (is_tied * squares).sum(1) / (is_tied * rng.chisquare(freedom, (k, count))).sum(1)
    spikes[:] = np.take_along_axis(shared, is_tied.argmax(1), 0)


def draw_directions(rng: np.random.Generator, scores: np.ndarray, scales: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Draw eigenvalues and directions once for each (n, k) table of scores on a basis of the directions' span.

    Returns the eigenvalues (R, k), descending, and the scores (R, n, k) on the directions. The eigenvalues are those
    of a population whose scales have the mean square of these samples'.
    """
    count, n, k = scores.shape
    precisions = np.mean(scales**2) / scales**2
    gaussian = (scores - (precisions @ scores)[:, None] / precisions.sum()) * np.sqrt(precisions)[:, None]
    scatter, axes = np.linalg.eigh(gaussian.mT @ gaussian)
    scatter = np.maximum(scatter, ROUNDING * (scatter.max() or 1)).T.copy()
    spikes, turns = scatter / (n - 1), np.repeat(np.eye(k)[:, :, None], count, 2)
    for reach in [_NEIGHBOURS] * (_SWEEPS - 1) + [k]:
        _turn(rng, scatter, turns, spikes, reach)
        _resize(rng, (scatter * turns**2).sum(1), spikes, n - 1)
    order = np.lexsort((rng.random((count, k)), -spikes.T))  # tied spikes come in any order
    return np.take_along_axis(spikes.T, order, 1), scores @ (axes @ np.take_along_axis(turns.T, order[:, None], 2))
