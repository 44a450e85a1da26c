"""Estimators of spikes as pure functions of a dual. They take NumPy or JAX arrays.

`rank` is n, or n − 1 for centred data. `values` are the leading eigenvalues of the dual, and
`rest` is the sum of the others, on the same scale.
"""

from typing import Any

import numpy as np


def noise_level(values: Any, rest: Any, rank: int) -> Any:
    """The mean of the eigenvalues that follow `values`. For ℓ = nλ̂/d this is Remark 1's τ̂²."""
    return rest / (rank - len(values))


def spike_sizes(values: Any, noise: Any, rank: int) -> Any:
    """Remark 1's σ̂², from ℓ = nλ̂/d and τ̂²."""
    return (values - noise) / rank


def spike_interval(sizes: Any, rank: int, level: float) -> Any:
    """Remark 1's interval for σ² from σ̂², with (lower, upper) on a new last axis. It assumes one Gaussian spike."""
    from scipy import special

    return sizes[..., None] * (rank / special.chdtri(rank, np.array([1 - level, 1 + level]) / 2))


def noise_reduction(values: Any, rest: Any, rank: int) -> Any:
    """Yata and Aoshima's estimates: each eigenvalue less the mean of those below it. Up to rank − 1 of them."""
    below = rest + np.triu(np.ones((len(values),) * 2), 1) @ values
    return values - below / (rank - np.arange(1, len(values) + 1))


def cross_data_matrix(gram: Any, center: bool = True) -> tuple[Any, Any]:
    """Yata and Aoshima's estimates from the n×n matrix XX′, split after ⌈n/2⌉ observations.

    Returns the eigenvalue estimates, and weights (n, k) such that X′·weights points along each
    estimated direction. The order of the observations must be random.
    """
    xp, n = gram.__array_namespace__(), len(gram)
    half = (n + 1) // 2
    first, second = ((np.eye(size) - center / size) / (size - center) ** 0.5 for size in (half, n - half))
    left, values, right = xp.linalg.svd(first @ gram[:half, half:] @ second, full_matrices=False)
    k = n - half - center
    return values[:k], xp.concatenate([first @ left, second @ right.T])[:, :k]
