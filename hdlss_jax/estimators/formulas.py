"""Estimators of spikes as pure functions of a dual. They take NumPy or JAX arrays, and return the same kind."""

from typing import TYPE_CHECKING, TypeVar

import numpy as np

from hdlss_jax._checks import InputError, real

if TYPE_CHECKING:
    import jax

Array = TypeVar("Array", np.ndarray, "jax.Array")

RESOLUTION = 1e-13  # a float64 Gram matrix loses to rounding what is below this share of its entries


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


def score_inflation(values: np.ndarray, noise: float) -> np.ndarray:
    """Jung's ρ = √(λ̂/(λ̂ − λ̃)): sample scores are too large by this factor, and predicted ones too small."""
    return np.sqrt(values / np.maximum(values - noise, RESOLUTION * values))


def halves(n: int) -> tuple[slice, slice]:
    """The observations that the cross data matrix compares: the first ⌈n/2⌉, and the others."""
    return slice(0, (n + 1) // 2), slice((n + 1) // 2, n)


def standardised(half: Array, center: bool) -> Array:
    """A matrix with a row for each observation of one half: centred if asked, and over the root of its freedom."""
    return (half - half.mean(0, keepdims=True) if center else half) / (len(half) - center) ** 0.5


def cross_data_matrix(gram: Array, center: bool = True) -> tuple[Array, Array]:
    """Yata and Aoshima's estimates from two halves of the data, split after ⌈n/2⌉ observations.

    Args:
        gram: the n×n matrix XX′. The order of the observations must be random.
        center: whether to subtract each half's mean.

    Returns:
        The k estimated eigenvalues, and weights (n, k) such that X′·weights points along each estimated direction.
        Both are NaN for an eigenvalue that rounding in `gram` hides: one below about 1e-13 of the first, in float64.

    >>> x = np.array([[2.0], [-2.0], [1.0], [-1.0]])
    >>> cross_data_matrix(x @ x.T)[0].round(9).tolist()
    [4.0]
    """
    xp, n = gram.__array_namespace__(), len(gram)
    k = n // 2 - center
    if k < 1:
        raise InputError(f"gram must be of at least {4 if center else 2} observations, not {n}")
    cross = standardised(standardised(gram[halves(n)].astype(float), center).T, center).T
    left, values, right = xp.linalg.svd(cross, full_matrices=False)
    precision = xp.finfo(values.dtype if gram.dtype.kind != "f" else gram.dtype).eps / np.finfo(float).eps
    # The diagonal counts too, since a large mean leaves its rounding behind when it is subtracted.
    hidden = values[:k] < RESOLUTION * float(precision) * xp.maximum(values[0], xp.trace(gram) / n)
    weights = xp.concatenate([standardised(x[:, :k], center) for x in (left, right.T)])
    return xp.where(hidden, xp.nan, values[:k]), xp.where(hidden[None], xp.nan, weights)
