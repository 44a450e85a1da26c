"""Samples that are replicates of one another, which together count as one.

Independent samples may be close because their scores are, but each still has noise of its own. So replicates are
found by the noise that they share: they differ from each other by less than any blend of the other samples can.
"""

from collections.abc import Iterator

import numpy as np
from scipy.cluster import hierarchy
from scipy.spatial import distance

from hdlss_jax.inference.noise import ROUNDING, split
from hdlss_jax.inference.sizes import FEWEST_SAMPLES

# The variance within a group, as a share of its members' own noise. Chance does not reach the first share. It does
# reach the second, which therefore counts only where the whole study was made in replicate.
_CLOSE_SHARE, _LOOSE_SHARE = 0.4, 0.85
# Repeated scans of a smooth curve share no noise, but are this close, in squared distance, against the next sample.
_SCAN_SHARE = 0.05
# A study was made in replicate if this share of its samples is in such groups.
_MOST_SAMPLES = 0.75
# A larger group in such a study is taken for a class, which is what PCA is meant to find.
_LARGEST_GROUP = 4


def _squared_distances(gram: np.ndarray) -> np.ndarray:
    return np.maximum(gram.diagonal() + gram.diagonal()[:, None] - 2 * gram, 0)


def _clusters(squares: np.ndarray) -> Iterator[list[int]]:
    """The members of each cluster that average linkage forms, up to a quarter of the samples, smaller ones first."""
    members = [[sample] for sample in range(len(squares))]
    for first, second in hierarchy.linkage(distance.squareform(squares, checks=False), "average")[:, :2].astype(int):
        members.append(members[first] + members[second])
        if len(members[-1]) <= max(_LARGEST_GROUP, len(squares) // 4):
            yield members[-1]


def _own_noise(values: np.ndarray, rows: np.ndarray, ridge: float) -> float:
    """The variance that some samples keep after a ridge regression on all the others.

    `values` are the eigenvalues of the dual, and `rows` are these samples' rows of its eigenvectors. The regression's
    residuals are contrasts among the samples; scaled to length 1, their variances are means of the eigenvalues.
    """
    inverse = rows / (values + ridge)
    contrasts = np.linalg.solve(inverse @ rows.T, inverse) ** 2
    return float(np.mean(contrasts @ values / contrasts.sum(1)))


def _labels(n: int, groups: list[list[int]]) -> np.ndarray:
    """Each sample's group, numbered from 0 in order of first appearance. Later groups take in earlier ones."""
    first_member = np.arange(n)
    for group in groups:
        first_member[group] = min(group)
    return np.unique(first_member, return_inverse=True)[1]


def _near_copies(gram: np.ndarray) -> np.ndarray:
    """Each sample's group, for samples of which none is an exact copy."""
    n = len(gram)
    if n <= FEWEST_SAMPLES:
        return np.arange(n)
    squares, parts = _squared_distances(gram), split(gram, 0)
    # A few samples that are as close as the others are to their own neighbours make a small class.
    usual = np.quantile(np.sort(squares)[:, 1], _MOST_SAMPLES) / 2
    lone, close, loose = [], [], []
    for group in _clusters(squares):
        within = squares[np.ix_(group, group)].sum() / (2 * len(group) * (len(group) - 1))
        noise = _own_noise(parts.values, parts.vectors[group], within)
        to_next = np.delete(squares[group], group, 1).min() / 2
        if within < _CLOSE_SHARE * min(noise, usual):
            lone.append(group)
        if len(group) <= _LARGEST_GROUP and within < max(_CLOSE_SHARE * noise, _SCAN_SHARE * to_next):
            close.append(group)
        if within < _LOOSE_SHARE * noise and within < _LOOSE_SHARE * to_next:
            loose.append(group)
    # A study in replicate has close groups throughout, or loose groups that are all of one size.
    designs = [close] + [[group for group in loose if len(group) == size] for size in range(_LARGEST_GROUP, 1, -1)]
    designs = [groups for groups in designs if len(set().union(*groups)) >= _MOST_SAMPLES * n]
    for groups in [*designs, []]:
        labels = _labels(n, sorted(lone + groups, key=len))
        if labels.max() + 1 >= FEWEST_SAMPLES:  # fewer groups are classes
            return labels
    return np.arange(n)


def group_means(gram: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The centred Gram matrix of the groups' means."""
    weights = np.equal.outer(np.arange(labels.max() + 1), labels) / np.bincount(labels)[:, None]
    weights -= weights.mean(0)
    return weights @ gram @ weights.T


def find_replicates(gram: np.ndarray) -> np.ndarray:
    """For each sample of a centred Gram matrix, the number from 0 of its group. Most groups have one sample."""
    is_copy = _squared_distances(gram) <= ROUNDING * (gram.diagonal() + gram.diagonal()[:, None])
    labels = np.unique(is_copy.argmax(1), return_inverse=True)[1]
    return _near_copies(group_means(gram, labels))[labels]
