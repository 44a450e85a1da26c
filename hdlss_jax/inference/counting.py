"""The number of spikes: the last eigenvalue that stands out from those below it."""

import numpy as np
from scipy import optimize, special

from hdlss_jax.inference.noise import ROUNDING, Split, scaled_split, split
from hdlss_jax.inference.sizes import most_spikes

# Of a false spike, at the first eigenvalue and at each later one.
_FIRST_RISK, _LATER_RISK = 0.01, 0.003
# Enough draws of the null law to place the smaller risk.
_NULL_DRAWS = 4000
# The steepest power law i^−β that may be noise, at these numbers of samples and in between. With more samples the
# first directions of 1/i come out alike in both halves of the data, so they are no longer noise.
_SAMPLES, _STEEPEST = (24, 36), (1.0, 0.8)
# Correlated noise, such as AR(1), has a plateau of large eigenvalues: up to this many times Σλ²/Σλ of those below.
_PLATEAU = 2.5
# How many of the noise's later directions may overtake the one that is tested.
_RIVALS = 6
# A component is no noise, whatever lies below it, if the squared tangent of its error is under the first of these
# (24°), or is under the second (35°) with 99% confidence. The second is the looser from 20 samples on.
_SETTLED, _SURELY_SETTLED = 0.2, 0.5


def _power_sum(power: float, after: int, d: int) -> float:
    """Σ i^−power for after < i ≤ d, by its integral."""
    start = after + 0.5
    span = np.log((d + 0.5) / start)
    return float(start ** (1 - power) * span * special.exprel((1 - power) * span))


def _dimension(beta: float, after: int, d: int) -> float:
    """The effective dimension of the power law i^−β, for after < i ≤ d."""
    return _power_sum(beta, after, d) ** 2 / _power_sum(2 * beta, after, d)


def _largest_noise(dimension: float, rank: int, d: int, steepest: float) -> np.ndarray:
    """The first eigenvalues of the power law i^−β, β ≤ steepest, nearest to this effective dimension after `rank`.

    They are in units of the root of the sum of squares after `rank`.
    """
    reachable = np.clip(dimension, _dimension(steepest, rank, d), _dimension(0, rank, d))
    beta = optimize.brentq(lambda beta: _dimension(beta, rank, d) - reachable, 0, steepest, xtol=1e-3)
    return np.arange(1.0, rank + _RIVALS) ** -beta / _power_sum(2 * beta, rank, d) ** 0.5


def _exceeds_noise(rng: np.random.Generator, without: Split, parts: Split, d: int) -> bool:
    """Whether the last spike of `parts` is too large to be noise. `without` is the split with one spike fewer.

    Real noise is uneven, and against a flat law its largest direction would count as a spike. So the noise is a power
    law with the spread that is seen below. In units of that spread, a direction with sum of squares θ gives an
    eigenvalue about θ + r/θ above the mean of the r others, or their edge 2√r if θ < √r, with a variance of 2.
    """
    rank, below = parts.spikes, len(parts.noise)
    # A spectrum that is steeper than any noise must not excuse its first eigenvalue by its own spread.
    seen = max(parts.dimension, _dimension(1, 1, d)) if rank == 1 else parts.dimension
    # At the scales fitted without it, since scales can bend to make any component look large.
    observed = (without.values[rank - 1] / without.values[rank:].mean() - 1) * seen**0.5
    dimension, relative_error = min(seen, d - rank), (2 / parts.freedom) ** 0.5
    sizes = _largest_noise(dimension / (1 + relative_error), rank, d, np.interp(len(parts.scales), _SAMPLES, _STEEPEST))
    if rank > 1:
        sizes = np.maximum(sizes, _PLATEAU / dimension**0.5)
    squares = np.sort(sizes * rng.chisquare(below + 1, (_NULL_DRAWS, len(sizes))))[:, -rank]
    skew = below / dimension**0.5  # the eigenvalues of few variables lean upward
    theta = np.maximum(squares - skew, below**0.5)
    null = skew + theta + below / theta + rng.normal(0, 2**0.5, _NULL_DRAWS)
    null /= np.sqrt(rng.chisquare(parts.freedom, _NULL_DRAWS) / parts.freedom)  # the spread is itself an estimate
    return bool(np.mean(null >= observed) < (_FIRST_RISK if rank == 1 else _LATER_RISK))


def _is_settled(values: np.ndarray) -> bool:
    """Whether sampling turns the first of these eigenvalues' directions only a little toward the others."""
    ratios = values[1:] / values[0]
    limit = max(_SETTLED, _SURELY_SETTLED * special.chdtri(len(values), 0.99) / len(values))
    return bool(np.mean(ratios / (1 - ratios + ROUNDING) ** 2) < limit)


def count_spikes(rng: np.random.Generator, gram: np.ndarray, d: int) -> int:
    """Test from the most spikes down, so that close spikes cannot hide one another."""
    most, values = most_spikes(len(gram)), split(gram, 0).values
    rank = int(np.sum(values > ROUNDING * values[0]))
    if rank <= most:
        return rank
    start = scaled_split(gram, 0)
    parts = scaled_split(gram, most, start)
    for spikes in range(most, 0, -1):
        fewer = scaled_split(gram, spikes - 1, start)
        without = fewer if parts.is_scaled else parts
        if _is_settled(parts.values[spikes - 1 :]) or _exceeds_noise(rng, without, parts, d):
            return spikes
        parts = fewer
    return 0
