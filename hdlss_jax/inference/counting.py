"""The number of spikes: the last eigenvalue that stands out from those below it more than noise would."""

import numpy as np

from hdlss_jax.inference.noise import FLOOR, Split, gaussian_duals, scaled_split, split
from hdlss_jax.inference.sizes import most_spikes
from hdlss_jax.model.shapes import Spectrum
from hdlss_jax.model.tails import PowerLaw

_FIRST_RISK, _LATER_RISK = 0.03, 0.01  # of a false spike, at the first eigenvalue and at each later one
# A steeper law is taken for noise only if it explains the whole spectrum; else it would hide real spikes.
_STEEPEST = 0.75


def _exponent(dimension: float, first: int, d: int) -> float:
    """The β up to 1 at which i^−β, for first < i ≤ d, comes closest to that effective dimension."""
    low, high = 0.0, 1.0
    for _ in range(7):
        middle = (low + high) / 2
        too_even = PowerLaw(middle).spectrum(first, d).effective_dimension() > dimension
        low, high = (middle, high) if too_even else (low, middle)
    return high


def _is_rare(rng: np.random.Generator, observed: float, found: Split, tail: Spectrum, above: int) -> bool:
    """Whether noise from `tail` rarely has so large an eigenvalue, after its `above` largest, against the rest."""
    rest, null = len(found.noise), np.empty(0)
    size, entries = above + 1 + rest, rest * (rest + 1) // 2 - 1
    risk, budget = _LATER_RISK if found.spikes > 1 else _FIRST_RISK, np.clip(2e8 / size**3, 16, 1000)
    while True:
        count = min(max(4, len(null)), max(1, 2**22 // size**2))
        values = np.linalg.eigvalsh(gaussian_duals(rng, count, size, np.empty(0), tail))
        below = values[:, :rest]
        scatter = np.sum((below - below.mean(1, keepdims=True)) ** 2, 1)
        if found.scaled:  # fitting the scales takes a random share of the scatter
            scatter *= rng.beta(found.freedom / 2, (entries - found.freedom) / 2, count)
        null = np.append(null, np.log((values[:, rest] - below.mean(1)) / np.sqrt(scatter / 2 / found.freedom)))
        expected, beyond = risk * len(null), np.sum(np.exp(null) >= observed)
        score = (np.log(max(observed, FLOOR)) - null.mean()) / null.std()
        # Stop as soon as the answer is plain, which for most eigenvalues is at once.
        if beyond >= 2 + expected + 3 * expected**0.5:
            return False
        if len(null) >= 16 and score > 9 and not beyond:
            return True
        if len(null) >= budget:
            return bool(beyond <= expected and (expected > 2 or score > 3.5))


def _stands_out(rng: np.random.Generator, without: Split, found: Split, d: int) -> bool:
    """Whether the last spike of `found` is too large to be noise.

    The noise is a power law with the spread that is seen below it. Real noise is uneven, and against a
    flat law its largest direction would count as a spike.
    """
    first = found.spikes - 1
    # At the scales fitted without it, since scales can bend to make any component look large.
    observed = (without.values[first] / without.values[first + 1 :].mean() - 1) * found.dimension**0.5
    beta = _exponent(found.dimension / (1 + 2 * (2 / found.freedom) ** 0.5), found.spikes, d)
    if not _is_rare(rng, observed, found, PowerLaw(min(beta, _STEEPEST)).spectrum(first, d), 0):
        return False
    return beta <= _STEEPEST or _is_rare(rng, observed, found, PowerLaw(beta).spectrum(0, d), first)


def count_spikes(gram: np.ndarray, d: int, rng: np.random.Generator) -> int:
    """Test from the most spikes down, so that close spikes cannot hide one another."""
    most, values = most_spikes(len(gram)), split(gram, 0).values
    rank = int(np.sum(values > FLOOR * values[0]))
    if rank <= most:
        return rank
    start = scaled_split(gram, 0)
    found = scaled_split(gram, most, start)
    for spikes in range(most, 0, -1):
        without = scaled_split(gram, spikes - 1, start)
        if _stands_out(rng, without if found.scaled else found, found, d):
            return spikes
        found = without
    return 0
