"""Estimators of spikes as pure functions of a dual. They take NumPy or JAX arrays, and return the same kind."""

from typing import TYPE_CHECKING, TypeVar

import numpy as np

from hdlss_jax._checks import InputError, real
from hdlss_jax.estimators.halves import halves

if TYPE_CHECKING:
    import jax

Array = TypeVar("Array", np.ndarray, "jax.Array")


def _check_rank(values: Array, rank: int) -> None:
    if len(values) >= rank:
        raise InputError(f"rank={rank} must be above the number of values, {len(values)}, to leave some noise")


def noise_level(values: Array, rest: Array, rank: int) -> Array:
    """The mean of the eigenvalues that follow the leading ones. For ℓ = nλ̂/d this is Remark 1's τ̂².

    Args:
        values: the leading eigenvalues of the dual, fewer than `rank`.
        rest: the sum of the others, on the same scale.
        rank: n, or n − 1 for centred data.

    Returns:
        One number, on the scale of `values`.

    >>> values = np.array([21.0, 1.5, 0.5])
    >>> float(noise_level(values[:1], values[1:].sum(), rank=3))
    1.0
    """
    _check_rank(values, rank)
    return rest / (rank - len(values))


def spike_sizes(values: Array, noise: Array | float, rank: int) -> Array:
    """Remark 1's estimate of σ².

    Args:
        values: the leading ℓ = nλ̂/d.
        noise: τ̂², from `noise_level`.
        rank: n, or n − 1 for centred data.

    Returns:
        σ̂² for each of `values`.

    >>> spike_sizes(np.array([21.0]), noise=1.0, rank=10).tolist()
    [2.0]
    """
    return (values - noise) / rank


def spike_interval(sizes: Array, rank: int, level: float) -> Array:
    """Remark 1's confidence interval for σ². It assumes one Gaussian spike.

    Args:
        sizes: σ̂², from `spike_sizes`.
        rank: n, or n − 1 for centred data.
        level: the coverage, between 0 and 1.

    Returns:
        The lower and upper ends, on a new last axis.

    >>> spike_interval(np.array([2.0]), rank=10, level=0.95).round(2).tolist()
    [[0.98, 6.16]]
    """
    from scipy import special

    level = real("level", level, 0, 1, strict=True)
    return sizes[..., None] * (rank / special.chdtri(rank, np.array([1 - level, 1 + level]) / 2))


def noise_reduction(values: Array, rest: Array | float, rank: int) -> Array:
    """Yata and Aoshima's noise-reduced eigenvalues.

    Args:
        values, rest, rank: as for `noise_level`.

    Returns:
        Each of `values`, less the mean of all the eigenvalues below it.

    >>> noise_reduction(np.array([21.0, 10.0]), rest=8.0, rank=10).tolist()
    [19.0, 9.0]
    """
    _check_rank(values, rank)
    below = rest + np.triu(np.ones((len(values),) * 2), 1) @ values
    return values - below / (rank - np.arange(1, len(values) + 1))


def cross_data_matrix(gram: Array, center: bool = True) -> tuple[Array, Array]:
    """Yata and Aoshima's estimates from two halves of the data, split after ⌈n/2⌉ observations.

    Args:
        gram: the n×n matrix XX′. The order of the observations must be random.
        center: whether to subtract each half's mean.

    Returns:
        The k estimated eigenvalues, and weights (n, k) such that X′·weights points along each estimated direction.

    >>> x = np.array([[2.0], [-2.0], [1.0], [-1.0]])
    >>> cross_data_matrix(x @ x.T)[0].round(9).tolist()
    [4.0]
    """
    xp, n = gram.__array_namespace__(), len(gram)
    k = n // 2 - center
    if k < 1:
        raise InputError(f"gram must be of at least {4 if center else 2} observations, not {n}")
    first, second = halves(n, center)
    left, values, right = xp.linalg.svd(first.T @ gram @ second, full_matrices=False)
    return values[:k], (first @ left + second @ right.T)[:, :k]
