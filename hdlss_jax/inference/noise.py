"""What lies below the spikes: each sample's scale, and the level and spread of the noise eigenvalues."""

from typing import NamedTuple

import numpy as np
from scipy import special

ROUNDING = 1e-13  # of the largest eigenvalue; anything below is rounding error

# With fewer degrees of freedom left, the samples' scales cannot be told from the noise's spread.
_FEWEST_DEGREES = 4
# A small scale is drawn toward the usual one by a prior worth this many variables, so that it cannot collapse.
_PRIOR_VARIABLES = 2
# Each round moves the scales this much further than the plain update, which would converge slowly.
_OVERSHOOT, _MOST_ROUNDS = 1.3, 30
# The rounds stop at a change of this share of a scale's standard error.
_TOLERANCE = 0.1
# The risk of finding that the samples differ in scale when they do not.
_SCALE_RISK = 0.005
# The degrees of freedom that the t law may have, evenly spaced in log(df − 2), which is their prior.
_DEGREES = 2 + np.geomspace(0.5, 1e6, 240)


class Split(NamedTuple):
    """The centred dual of the samples divided by their scales, parted into spikes and noise.

    Under the multivariate t law, samples divided by their scales are Gaussian.
    """

    scales: np.ndarray  # (n,) r_j; all 1 unless `is_scaled`
    values: np.ndarray  # (n − 1,) descending
    vectors: np.ndarray  # (n, n − 1)
    spikes: int
    is_scaled: bool

    @property
    def noise(self) -> np.ndarray:
        """The eigenvalues below the spikes."""
        return self.values[self.spikes :]

    @property
    def is_noiseless(self) -> bool:
        """Whether the spikes hold all the variance."""
        return bool(self.noise[0] <= ROUNDING * self.values[0])

    @property
    def noise_shares(self) -> np.ndarray:
        """(n,) the share of each sample's noise that neither the mean nor the spikes take up: 1 − its leverage."""
        return np.sum(self.vectors[:, self.spikes :] ** 2, 1) + ROUNDING

    def evenness(self, d: int) -> float:
        """The least noise eigenvalue over the least that white noise in d variables would leave; at most 1."""
        edge = self.noise.mean() * (1 - (len(self.noise) / (d - self.spikes)) ** 0.5) ** 2  # Marchenko and Pastur's
        return float(self.noise[-1] / max(edge, self.noise[-1]))

    @property
    def freedom(self) -> int:
        """The degrees of freedom in the noise's spread: its matrix's entries, less one for each scale."""
        return len(self.noise) * (len(self.noise) + 1) // 2 - (len(self.scales) if self.is_scaled else 1)

    @property
    def scatter(self) -> float:
        """The noise eigenvalues' squared deviations, relative to their mean."""
        return max(float(np.sum((self.noise / self.noise.mean() - 1) ** 2)), ROUNDING**2)

    @property
    def dimension(self) -> float:
        """The tail's effective dimension, τ̂⁴/ŝ²; infinite if one eigenvalue is all there is."""
        return 2 * self.freedom / self.scatter if self.freedom else np.inf

    def draw_dimensions(self, rng: np.random.Generator, count: int, d: int) -> np.ndarray:
        """Effective dimensions that the tail could have, of its d − m variables."""
        if not self.freedom:
            return np.full(count, float(d - self.spikes))
        return np.clip(2 * rng.chisquare(self.freedom, count) / self.scatter, 1, d - self.spikes)


def split(gram: np.ndarray, spikes: int, scales: np.ndarray | None = None) -> Split:
    """The split at the given scales. The mean that is removed is the one weighted by 1/r²."""
    weights = np.ones(len(gram)) if scales is None else 1 / scales
    unit, scaled = weights / np.linalg.norm(weights), gram * np.outer(weights, weights)
    scaled -= np.outer(unit, unit @ scaled)
    # The mean's direction goes below 0, so that it is the one dropped even if others are null too.
    scaled -= np.outer(scaled @ unit + scaled.trace() / len(gram) * unit, unit)
    values, vectors = np.linalg.eigh(scaled)
    values = np.maximum(values[:0:-1], ROUNDING * values[-1])
    return Split(1 / weights, values, vectors[:, :0:-1], spikes, scales is not None)


def scaled_split(gram: np.ndarray, spikes: int, start: Split | None = None) -> Split:
    """The split at scales that leave each sample the same noise, where there are enough samples to find them."""
    parts = (start or split(gram, spikes))._replace(spikes=spikes, is_scaled=True)
    if parts.freedom < _FEWEST_DEGREES:
        return split(gram, spikes)
    for _ in range(_MOST_ROUNDS):
        residuals = parts.vectors[:, spikes:] ** 2 @ parts.noise / parts.noise_shares / parts.noise.mean()
        variables = parts.dimension * parts.noise_shares**2  # how many each sample's residual is worth
        squares = parts.scales**2 * residuals
        shortfall = np.maximum(np.median(squares) - squares, 0)
        squares += shortfall * _PRIOR_VARIABLES / (variables + _PRIOR_VARIABLES)
        change = np.log(squares / parts.scales**2 + ROUNDING)
        change -= np.median(change)
        if abs(change).max() < _TOLERANCE * (2 / parts.dimension) ** 0.5 + ROUNDING**0.5:
            break
        scales = parts.scales * np.exp(_OVERSHOOT * change / 2)
        parts = split(gram, spikes, scales / np.median(scales))
    return parts


def best_split(gram: np.ndarray, spikes: int) -> Split:
    """The scaled split if the samples' scales differ by more than chance, by an F test; else the plain one."""
    plain = split(gram, spikes)
    if plain.is_noiseless:
        return plain
    scaled = scaled_split(gram, spikes, scaled_split(gram, 0))
    if not scaled.is_scaled:
        return plain
    # The plain split can hide a huge sample among its spikes, so the scales are also judged by themselves.
    spread = np.sum((np.log(scaled.scales**2 / np.median(scaled.scales**2)) * scaled.noise_shares) ** 2)
    ratio = max(plain.scatter - scaled.scatter, spread / 2) / (len(gram) - 1) * scaled.dimension / 2
    return scaled if special.fdtrc(len(gram) - 1, scaled.freedom, ratio) < _SCALE_RISK else plain


def scale_law(rng: np.random.Generator, scales: np.ndarray, count: int) -> tuple[float, np.ndarray]:
    """The degrees of freedom of the t law behind the scales, and draws of E r² over the samples' mean of r².

    Half the draws are the t law's, which knows of large samples that were not seen. It sets E r² by the smallest
    scales, and overstates it for other laws, so the rest are the Bayesian bootstrap of the mean of r².
    """
    if np.ptp(scales) == 0:
        return np.inf, np.ones(count)
    precisions, shapes = scales**-2, _DEGREES / 2
    n, total = len(precisions), precisions.sum()
    # 1/r² is gamma, with the rate integrated out.
    evidence = shapes * np.log(precisions / total).sum() + special.gammaln(n * shapes) - n * special.gammaln(shapes)
    weights = np.exp(evidence - evidence.max())
    drawn = rng.choice(shapes, count, p=weights / weights.sum())
    mean_squares = rng.gamma(n * drawn) / total / (drawn - 1)
    mean_squares[: count // 2] = rng.dirichlet(np.ones(n), count // 2) @ scales**2
    return float(np.median(2 * drawn)), mean_squares / np.mean(scales**2)
