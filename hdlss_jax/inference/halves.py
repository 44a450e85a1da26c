"""How well the first components of two halves of the samples agree: a check that needs no truth."""

import numpy as np

from hdlss_jax.inference.noise import gaussian_duals
from hdlss_jax.model.scores import MultivariateT
from hdlss_jax.model.spiked import SpikedModel


def agreement(duals: np.ndarray) -> np.ndarray:
    """|û₁ᴬ′û₁ᴮ| for each XX′ in (R, n, n), where A is the first half of the samples and B the rest, each centred."""
    half, weights = duals.shape[1] // 2, []
    for block in (duals[:, :half, :half], duals[:, half:, half:]):
        block = block - block.mean(1, keepdims=True)
        values, vectors = np.linalg.eigh(block - block.mean(2, keepdims=True))
        top = vectors[:, :, -1] - vectors[:, :, -1].mean(1, keepdims=True)
        weights.append(top / np.sqrt(np.where(values[:, -1:] > 0, values[:, -1:], np.inf)))
    return np.minimum(abs(np.einsum("ri,rij,rj->r", weights[0], duals[:, :half, half:], weights[1])), 1)


def _batches(n: int) -> list[int]:
    """Batch sizes for a mean with an error near 0.01, or fewer draws where they are dear."""
    total, size = int(np.clip(1e9 / n**3, 8, 600)), max(1, 2**21 // n**2)
    return [min(size, total - start) for start in range(0, total, size)]


def observed_agreement(rng: np.random.Generator, gram: np.ndarray) -> float:
    """The mean over random halves of the data."""
    found = []
    for count in _batches(len(gram)):
        order = rng.random((count, len(gram))).argsort(1)
        found.append(agreement(gram[order[:, :, None], order[:, None]]))
    return float(np.concatenate(found).mean())


def predicted_agreement(rng: np.random.Generator, model: SpikedModel, n: int, d: int) -> float:
    """The mean over data sets from a fitted model."""
    found = []
    for count in _batches(n):
        duals = gaussian_duals(rng, count, n, model.eigenvalues(d) / model.tail_factor, model.spectrum(d))
        if isinstance(model.scores, MultivariateT):
            scales = rng.chisquare(model.scores.df, (count, n)) ** -0.5
            duals *= scales[:, None] * scales[:, :, None]
        found.append(agreement(duals))
    return float(np.concatenate(found).mean())
