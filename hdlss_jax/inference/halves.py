"""How well the first components of two halves of the samples agree: a check that needs no truth."""

import numpy as np

from hdlss_jax.engine.simulate import simulate
from hdlss_jax.model.spiked import SpikedModel

# This many splits give a mean to about 0.015. With many samples they are dear and vary less, so fewer are made.
_MOST_SPLITS, _FEWEST_SPLITS, _SPLIT_BUDGET = 300, 4, 1e8


def agreement(duals: np.ndarray) -> np.ndarray:
    """|û₁ᴬ′û₁ᴮ| for each XX′ in (R, n, n), where A is the first half of the samples and B the rest, each centred."""
    half, weights = duals.shape[1] // 2, []
    for block in (duals[:, :half, :half], duals[:, half:, half:]):
        block = block - block.mean(1, keepdims=True)
        values, vectors = np.linalg.eigh(block - block.mean(2, keepdims=True))
        top = vectors[:, :, -1] - vectors[:, :, -1].mean(1, keepdims=True)
        weights.append(top / np.sqrt(np.where(values[:, -1:] > 0, values[:, -1:], np.inf)))
    return np.minimum(abs(np.einsum("ri,rij,rj->r", weights[0], duals[:, :half, half:], weights[1])), 1)


def _splits(n: int) -> int:
    return int(np.clip(_SPLIT_BUDGET / n**3, _FEWEST_SPLITS, _MOST_SPLITS))


def observed_agreement(rng: np.random.Generator, gram: np.ndarray) -> float:
    """The mean over random halves of the data."""
    order = rng.random((_splits(len(gram)), len(gram))).argsort(1)
    return float(agreement(gram[order[:, :, None], order[:, None]]).mean())


def predicted_agreement(seed: int, model: SpikedModel, n: int, d: int) -> float:
    """The mean over data sets from a fitted model."""
    result = simulate(model, n=n, d=d, replicates=_splits(n), seed=seed, components=1, keep=["dual"], method="exact")
    return float(agreement(np.asarray(result.dual)).mean())
