"""Directions that the population could have, by a bootstrap that needs no law for the data.

A plain bootstrap fails when d is large. Each sample's own noise lies along the sample's components, though not along
the population's, so the resampled directions stay too close to the sample's. That noise shows only on the diagonal
of the Gram matrix. Once it is taken off there, the matrix is what fresh samples would give, and resampling it works
whether the noise is slight or dominant.
"""

from typing import NamedTuple

import numpy as np

from hdlss_jax.inference.noise import ROUNDING, Split

# With many samples, a resample's components are sought from the sample's own and this many more.
_EXTRA_COMPONENTS = 8
# Resamples leave out this share of the samples, which is a little more than a 95% interval's tail. Random weights alone
# are never 0, and would not show that a component rests on one huge sample.
_LEFT_OUT = 0.07
# The weights alone give about half the variance of the noise along a component. This is the rest.
_UNSEEN_SHARE = 0.5
# A relative error in the noise is taken as no more than this, so that the noise is seldom drawn below 0.
_LARGEST_ERROR = 0.5


class Resamples(NamedTuple):
    """The k leading directions u of each of R resamples."""

    variances: np.ndarray  # (R, k) the resample's eigenvalues, without the noise
    scores: np.ndarray  # (R, n, k) u′(x − x̄) for the samples themselves, without their own noise


def _centred(array: np.ndarray) -> np.ndarray:
    return array - array.mean(-2, keepdims=True)


class Bootstrap:
    """The Bayesian bootstrap of the k leading components of a centred Gram matrix, given the noise in `parts`.

    Attributes:
        noise: (n,) each sample's own noise, as a squared length.
        variances: (k,) the sample's eigenvalues, without the noise.
    """

    def __init__(self, gram: np.ndarray, parts: Split, k: int, d: int) -> None:
        self.noise, self._parts, self._d = parts.noise.mean() * parts.scales**2, parts, d
        self._kernel = _centred(_centred(gram - np.diag(self.noise)).T)
        self._floor = ROUNDING * gram.trace()
        values, vectors = np.linalg.eigh(self._kernel)
        self._start = vectors[:, ::-1][:, : k + _EXTRA_COMPONENTS].copy()
        self.variances = np.maximum(values[::-1][:k], self._floor) / (len(gram) - 1)

    def _noise_errors(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """(R, n) draws of the error in `noise`. The part that lies along the spikes was never seen."""
        parts = self._parts
        error = np.sqrt(2 / parts.draw_dimensions(rng, count, self._d))[:, None]  # of one noise eigenvalue
        common = error * (_UNSEEN_SHARE + 1 / len(parts.noise)) ** 0.5
        relative = np.minimum(common, _LARGEST_ERROR) * rng.standard_normal((count, 1))
        if parts.is_scaled:
            own = np.minimum(error / parts.noise_shares, _LARGEST_ERROR)
            relative = relative + own * rng.standard_normal(own.shape)
        return self.noise * relative

    def draw(self, rng: np.random.Generator, count: int) -> Resamples:
        """PCA of `count` resamples, each of which gives the samples random weights."""
        n, k = len(self.noise), len(self.variances)
        kept = np.maximum(np.floor((1 - _LEFT_OUT) * n + rng.random((count, 1))), k + 1)
        weights = rng.permuted(rng.exponential(size=(count, n)) * (np.arange(n) < kept), axis=1)[:, :, None]
        weights /= weights.sum(1, keepdims=True)
        errors = self._noise_errors(rng, count)[:, :, None]
        roots = np.sqrt(weights)

        def scores_on(vectors: np.ndarray) -> np.ndarray:
            """The samples' products with the directions that these dual vectors of the resamples stand for."""
            blends = roots * vectors - weights * (roots.mT @ vectors)
            return self._kernel @ blends - errors * blends

        def weighted(scores: np.ndarray) -> np.ndarray:
            return roots * (scores - weights.mT @ scores)

        basis = np.eye(n)
        if self._start.shape[1] < n:  # a step of subspace iteration finds a smaller one
            basis = np.linalg.qr(weighted(scores_on(weighted(self._start))))[0]
        scores = scores_on(basis)
        values, vectors = np.linalg.eigh(basis.mT @ weighted(scores))
        values, vectors = values[:, ::-1][:, :k], vectors[:, :, ::-1][:, :, :k]
        # A direction with no variance left lies wholly in the noise, and its scores are 0.
        lengths = np.where(values > self._floor, np.sqrt(np.maximum(values, self._floor)), np.inf)
        # Such weights give a variance that is (kept − 1)/(kept + 1) of the sample's, on average.
        variances = np.maximum(values, self._floor) * (kept + 1) / (kept - 1)
        return Resamples(variances, _centred(scores @ vectors) / lengths[:, None])
