"""What lies below the spikes: each sample's scale, and the level and spread of the noise eigenvalues."""

from typing import NamedTuple

import numpy as np
from scipy import special

from hdlss_jax.limits.sampling import wishart_factors
from hdlss_jax.model.shapes import Spectrum

FLOOR = 1e-13  # of the largest eigenvalue; anything below is rounding
_MIN_FREEDOM = 4
_SCALE_LIMIT = 1e4
_DFS = 2 + np.geomspace(0.5, 1e6, 240)


class Split(NamedTuple):
    """The centred dual of the samples divided by their scales, parted into spikes and noise.

    Under the multivariate t law, samples divided by their scales are Gaussian.
    """

    scales: np.ndarray  # (n,) r_j; all 1 unless `scaled`
    values: np.ndarray  # (n − 1,) descending
    vectors: np.ndarray  # (n, n − 1)
    spikes: int
    scaled: bool

    @property
    def noise(self) -> np.ndarray:
        """The eigenvalues below the spikes."""
        return self.values[self.spikes :]

    @property
    def freedom(self) -> int:
        """The degrees of freedom in the noise's spread: its matrix's entries, less one for each scale."""
        return len(self.noise) * (len(self.noise) + 1) // 2 - (len(self.scales) if self.scaled else 1)

    @property
    def scatter(self) -> float:
        """The noise eigenvalues' squared deviations, relative to their mean."""
        return max(float(np.sum((self.noise / self.noise.mean() - 1) ** 2)), FLOOR**2)

    @property
    def dimension(self) -> float:
        """The tail's effective dimension, τ̂⁴/ŝ²; infinite if one eigenvalue is all there is."""
        return 2 * self.freedom / self.scatter if self.freedom else np.inf


def split(gram: np.ndarray, spikes: int, scales: np.ndarray | None = None) -> Split:
    """The split at the given scales. The mean that is removed is the one weighted by 1/r²."""
    weights = np.ones(len(gram)) if scales is None else 1 / scales
    unit, scaled = weights / np.linalg.norm(weights), gram * np.outer(weights, weights)
    scaled -= np.outer(unit, unit @ scaled)
    # The mean's direction goes below 0, so that it is the one dropped even if others are null too.
    scaled -= np.outer(scaled @ unit + scaled.trace() / len(gram) * unit, unit)
    values, vectors = np.linalg.eigh(scaled)
    values = np.maximum(values[:0:-1], FLOOR * values[-1])
    return Split(1 / weights, values, vectors[:, :0:-1], spikes, scales is not None)


def scaled_split(gram: np.ndarray, spikes: int, start: Split | None = None) -> Split:
    """The split at scales that leave each sample the same noise, where there are enough samples to find them."""
    found = split(gram, spikes) if start is None else start._replace(spikes=spikes)
    if found._replace(scaled=True).freedom < _MIN_FREEDOM:
        return split(gram, spikes)
    for _ in range(100):
        share = found.vectors[:, spikes:] ** 2 + FLOOR
        change = np.log(share @ found.noise / share.sum(1) / found.noise.mean())
        # A tenth of the scales' own error is close enough; going on lets one sample become a spike.
        if abs(change).max() < 0.15 / found.dimension**0.5 + 1e-9:
            break
        scales = found.scales * np.exp(0.65 * change)
        found = split(gram, spikes, np.clip(scales / np.median(scales), 1 / _SCALE_LIMIT, _SCALE_LIMIT))
    return found._replace(scaled=found._replace(scaled=True).freedom >= _MIN_FREEDOM)


def best_split(gram: np.ndarray, spikes: int) -> Split:
    """The scaled split if the samples' scales differ by more than chance, by an F test; else the plain one."""
    plain, scaled = split(gram, spikes), scaled_split(gram, spikes, scaled_split(gram, 0))
    if not scaled.scaled or plain.noise[0] <= FLOOR * plain.values[0]:
        return plain
    # The plain split can hide a huge sample among its spikes, so the scales are also judged by themselves.
    extra, own = len(gram) - 1, scaled.vectors[:, spikes:] ** 2
    spread = np.sum((np.log(scaled.scales**2 / np.median(scaled.scales**2)) * own.sum(1)) ** 2)
    ratio = max(plain.scatter - scaled.scatter, spread / 2) / extra * scaled.dimension / 2
    return scaled if special.fdtrc(extra, scaled.freedom, ratio) < 0.005 else plain


def scale_law(found: Split, rng: np.random.Generator, count: int) -> tuple[float, np.ndarray]:
    """The degrees of freedom of the t law behind the scales, and draws of E r² given the scales.

    Half the draws are the t law's, which knows of large samples that were not seen. It sets E r² by the smallest
    scales, and overstates it for other laws, so the rest are the Bayesian bootstrap of the mean of r².
    """
    if not found.scaled:
        return np.inf, np.ones(count)
    precisions, shapes = found.scales**-2, _DFS / 2
    # A scale below the error of the others' mean cannot be measured, and may have collapsed.
    precisions = np.minimum(precisions, np.sort(precisions)[:-1].sum())
    n, total = len(precisions), precisions.sum()
    # 1/r² is gamma, with the rate integrated out. The prior is even in log(df − 2).
    evidence = shapes * np.log(precisions / total).sum() + special.gammaln(n * shapes) - n * special.gammaln(shapes)
    weights = np.exp(evidence - evidence.max())
    drawn = rng.choice(shapes, count, p=weights / weights.sum())
    mean_square, shares = rng.gamma(n * drawn) / total / (drawn - 1), np.zeros((2, count // 2))
    for square in found.scales**2:
        shares += np.outer([square, 1], rng.exponential(size=count // 2))
    mean_square[: count // 2] = shares[0] / shares[1]
    return float(np.median(2 * drawn)), mean_square


def gaussian_duals(rng: np.random.Generator, count: int, n: int, spikes: np.ndarray, tail: Spectrum) -> np.ndarray:
    """XX′ for `count` Gaussian samples of size n.

    The engine compiles for each shape, and a fit tries many, so this is its binned method with one bin, in NumPy.
    """
    rows = tail.largest(min(n, 32))
    head, rest = np.append(spikes, tail.values(rows)), tail.without(rows)
    factors, df = rng.standard_normal((count, n, len(head))) * np.sqrt(head), rest.effective_dimension()
    if df:
        df = df if df > n else round(df)
        bulk = wishart_factors(rng, np.full(count, df), n) if df > n else rng.standard_normal((count, n, int(df)))
        factors = np.concatenate([factors, bulk * np.sqrt(rest.total() / df)], 2)
    return factors @ factors.mT
