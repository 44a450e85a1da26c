"""Estimators of the leading eigenvalues, directions and scores, as functions of a data matrix."""

import dataclasses

import numpy as np
from numpy.typing import ArrayLike

from hdlss_jax._checks import InputError, check_seed, integer
from hdlss_jax.data.pca import with_largest_positive
from hdlss_jax.estimators.formulas import RESOLUTION, cross_data_matrix, noise_level, noise_reduction, score_inflation
from hdlss_jax.estimators.sample import Centred, Decomposition, Estimate, finite_rows

# A direction has no part outside the references if less than this share of its length is left; the rest is rounding.
_INSIDE_REFERENCES = 1e-10


def pca(X: ArrayLike, spikes: int, *, center: bool = True) -> Estimate:
    """Ordinary PCA, in the form of the other estimators. For a file too large for memory, use `hd.dual_pca`.

    Args:
        X: (n, d), observations in rows.
        spikes: m, how many components.
        center: whether to subtract the mean. The divisor is then n − 1, and otherwise n.

    Returns:
        An `Estimate`.

    >>> pca([[3, 0], [-3, 0], [0, 1], [0, -1]], spikes=1).eigenvalues.round(9).tolist()
    [6.0]
    """
    sample = Decomposition.of(X, center)
    return sample.leading(sample.check_spikes(spikes, needs_noise=False))


def _pca_and_noise(X: ArrayLike, spikes: int, center: bool) -> tuple[Estimate, float]:
    """PCA, and λ̃, the mean of the dual's other eigenvalues."""
    sample = Decomposition.of(X, center)
    m = sample.check_spikes(spikes)
    noise = float(noise_level(sample.values[:m], sample.values[m:].sum(), sample.data.rank))
    if sample.values[m - 1] - noise <= RESOLUTION * noise:
        raise InputError(f"spikes={m} is too many: eigenvalue {m} of X is no larger than those that follow it")
    return sample.leading(m), noise


def noise_reduced_pca(X: ArrayLike, spikes: int, *, center: bool = True) -> Estimate:
    """Yata and Aoshima's noise reduction: each eigenvalue, less the mean of all those below it.

    Args:
        X, spikes, center: as for `pca`.

    Returns:
        An `Estimate` with PCA's directions, and PCA's scores scaled to have the reduced variances.

    >>> noise_reduced_pca([[3, 0], [-3, 0], [0, 1], [0, -1]], spikes=1).eigenvalues.round(3).tolist()
    [5.667]
    """
    sample = Decomposition.of(X, center)
    m = sample.check_spikes(spikes)
    plain = sample.leading(m)
    reduced = np.maximum(noise_reduction(plain.eigenvalues, sample.values[m:].sum(), sample.data.rank), 0)
    return dataclasses.replace(plain, eigenvalues=reduced, scores=plain.scores * np.sqrt(reduced / plain.eigenvalues))


def cross_data_pca(X: ArrayLike, spikes: int, *, center: bool = True, seed: int | None = 0) -> Estimate:
    """Yata and Aoshima's cross data matrix: the SVD of the inner products between two halves of the observations.

    Args:
        X, spikes, center: as for `pca`. Each half is centred by its own mean.
        seed: of the random split. None splits after the first ⌈n/2⌉ rows, which is wrong for a file sorted by class.

    Returns:
        An `Estimate`. Its directions need not be orthogonal. A half's scores are its singular vectors, scaled to have
        the estimated variances.

    >>> cross_data_pca([[2.0], [-2.0], [1.0], [-1.0]], spikes=1, seed=None).eigenvalues.round(9).tolist()
    [4.0]
    """
    data, m = Centred.of(X, center), integer("spikes", spikes)
    n = len(data.x)
    if m > n // 2 - center:
        raise InputError(f"spikes={m} needs at least {2 * (m + center)} observations to halve, and X has {n}")
    order = np.arange(n) if seed is None else np.random.default_rng(check_seed(seed)).permutation(n)
    x = data.x[order]
    values, weights = (part[..., :m] for part in cross_data_matrix(x @ x.T, center))
    if not np.all(values > 0):
        raise InputError(f"spikes={m} is too many: the cross data matrix resolves {np.sum(values > 0)} of X's")
    # The weights are each half's singular vectors over the root of its degrees of freedom.
    freedom = np.concatenate([np.full(len(half), len(half) - center) for half in np.array_split(order, 2)])
    scores = with_largest_positive((weights * freedom[:, None] * np.sqrt(values))[np.argsort(order)])
    directions = (weights * np.sign(np.sum(weights * scores[order], 0))).T @ x
    return Estimate(values, _unit_rows(directions), scores, data.mean, np.ones(m))


def adjusted_pca(X: ArrayLike, spikes: int, *, center: bool = True) -> Estimate:
    """Jung's adjustment of scores: those of the sample are divided by ρ = √(λ̂/(λ̂ − λ̃)), and new ones multiplied.

    λ̃ is the mean of the dual's eigenvalues after the first m.

    Args:
        X, spikes, center: as for `pca`.

    Returns:
        An `Estimate` with PCA's directions, the eigenvalues λ̂ − λ̃, and ρ as its `stretch`.

    >>> adjusted_pca([[3, 0], [-3, 0], [0, 1], [0, -1]], spikes=1).stretch.round(3).tolist()
    [1.029]
    """
    plain, noise = _pca_and_noise(X, spikes, center)
    inflation = score_inflation(plain.eigenvalues, noise)
    return Estimate(plain.eigenvalues - noise, plain.directions, plain.scores / inflation, plain.mean, inflation)


def sparse_pca(X: ArrayLike, spikes: int, *, center: bool = True) -> Estimate:
    """Yata and Aoshima's automatic sparse PCA: keep the largest entries of ρû until their squares sum to 1.

    It has no parameter to tune. ρ is as in `adjusted_pca`.

    Args:
        X, spikes, center: as for `pca`.

    Returns:
        An `Estimate` with the eigenvalues λ̂ − λ̃, the sparse directions scaled to length 1, and the scores on them.

    >>> import hdlss_jax as hd
    >>> X = hd.draw(hd.SpikedModel(0.05), n=20, d=2000, seed=0)  # the true direction is the first axis
    >>> bool(abs(sparse_pca(X, spikes=1).directions[0, 0]) > 0.99 > 0.8 > abs(pca(X, spikes=1).directions[0, 0]))
    True
    """
    adjusted = adjusted_pca(X, spikes, center=center)
    directions = np.zeros_like(adjusted.directions)
    for sparse, entries in zip(directions, adjusted.directions * adjusted.stretch[:, None], strict=True):
        order = np.argsort(-np.abs(entries))
        kept = order[: np.searchsorted(np.cumsum(entries[order] ** 2), 1) + 1]
        sparse[kept] = entries[kept]
    return _along(_unit_rows(directions), adjusted.eigenvalues, Centred.of(X, center))


def shrunk_pca(X: ArrayLike, spikes: int, references: ArrayLike, *, center: bool = True) -> Estimate:
    """Yoon and Jung's shrinkage of the principal subspace toward directions that are thought to lie near it.

    With P the projection on the references and S = Σ λ̂_j û_j û_j′ over the m spikes, the estimate is the span of
    (S − λ̃I)(I − P)Û. As d grows, a reference that is of no use does no harm.

    Args:
        X, spikes, center: as for `pca`.
        references: one vector of length d, or several in rows. Only their span matters.

    Returns:
        An `Estimate` with the eigenvalues λ̂ − λ̃. Its directions are the orthonormal basis of that span which is
        nearest to PCA's, and its scores are those on them.

    >>> import hdlss_jax as hd
    >>> X = hd.draw(hd.SpikedModel(0.05), n=20, d=2000, seed=0)
    >>> bool(abs(shrunk_pca(X, spikes=1, references=np.eye(1, 2000)).directions[0, 0]) > 0.99)
    True
    """
    plain, noise = _pca_and_noise(X, spikes, center)
    u, rows = plain.directions, finite_rows("references", references, len(plain.mean))
    if not len(rows) or not rows.any(1).all():
        raise InputError("references must hold at least one vector, and none that is 0")
    _, sizes, basis = np.linalg.svd(_unit_rows(rows), full_matrices=False)
    basis = basis[sizes > _INSIDE_REFERENCES]
    _, lengths, outside = np.linalg.svd(u - u @ basis.T @ basis, full_matrices=False)
    if lengths[-1] < _INSIDE_REFERENCES:
        raise InputError("references span one of the sample's own directions, which leaves nothing to shrink")
    # Of the bases of (I − P)Û's span, take the one whose inner products with Û are I. Then S acts on each row alone,
    # and a huge spike cannot drown a small one.
    outside = np.linalg.solve(outside @ u.T, outside)
    shrunk = _unit_rows(plain.eigenvalues[:, None] * u - noise * outside)
    span = np.linalg.qr(shrunk.T).Q.T
    left, _, right = np.linalg.svd(u @ span.T)
    return _along(left @ right @ span, plain.eigenvalues - noise, Centred.of(X, center))


def james_stein(X: ArrayLike, reference: ArrayLike | None = None, *, center: bool = True) -> Estimate:
    """Goldberg and Kercheval's James–Stein estimate of the first direction: `shrunk_pca` with one reference.

    Args:
        X, center: as for `pca`.
        reference: a vector of length d. By default all its entries are equal, so loadings shrink toward their mean.

    Returns:
        An `Estimate` of one component.

    >>> import hdlss_jax as hd
    >>> X = hd.draw(hd.SpikedModel(0.05, vectors=hd.vectors.Sparse(1)), n=20, d=2000, seed=0)  # equal loadings
    >>> bool(abs(james_stein(X).directions.sum()) / 2000**0.5 > 0.99)
    True
    """
    equal = np.ones_like(Centred.of(X, center).mean)
    return shrunk_pca(X, 1, equal if reference is None else reference, center=center)


def _unit_rows(rows: np.ndarray) -> np.ndarray:
    rows = rows / np.abs(rows).max(1, keepdims=True)  # so that the squares neither overflow nor vanish
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def _along(directions: np.ndarray, eigenvalues: np.ndarray, data: Centred) -> Estimate:
    """The estimate whose scores are the data's projections on these directions."""
    projections = data.x @ directions.T
    scores = with_largest_positive(projections)
    signs = np.sign(np.sum(scores * projections, 0))
    return Estimate(eigenvalues, directions * signs[:, None], scores, data.mean, np.ones(len(directions)))
