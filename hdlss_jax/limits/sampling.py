"""Draws of the limit of the sample components: Theorem 2 for each group of spikes, or its multivariate-t form."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from hdlss_jax._checks import InputError
from hdlss_jax.limits.quadrature import bisect
from hdlss_jax.limits.scores import draw_scores, sample
from hdlss_jax.limits.setting import Group, Setting
from hdlss_jax.model.scores import Gaussian


class Limit(NamedTuple):
    """R draws of k sample components.

    Attributes:
        values, powers: (R, k), with nλ̂ ≈ value·d^power.
        loadings: (R, k, m) û_i′u_j, of either sign.
        outside: (R, k, k) the Gram matrix of the parts of û outside the spike subspace.
    """

    values: np.ndarray
    powers: np.ndarray
    loadings: np.ndarray
    outside: np.ndarray

    def angle(self, inside: np.ndarray) -> np.ndarray:
        """Between the first component and the span of the spike directions that the mask picks."""
        squares = self.loadings[:, 0] ** 2
        return np.arctan2(np.sqrt(self.outside[:, 0, 0] + squares @ ~inside), np.sqrt(squares @ inside))

    def canonical_angles(self) -> np.ndarray:
        """(R, k), largest first."""
        sines = np.diagonal(self.outside, 0, 1, 2)
        if np.count_nonzero(self.outside) == np.count_nonzero(sines):  # equation 7
            return -np.sort(-np.arctan2(np.sqrt(sines), np.linalg.norm(self.loadings, axis=2)), 1)
        sines = np.sqrt(np.maximum(np.linalg.eigvalsh(self.outside), 0))
        cosines = np.linalg.svd(self.loadings, compute_uv=False)
        return np.arctan2(sines, cosines * (cosines > 1e-15))[:, ::-1]


def wishart_factors(rng: np.random.Generator, df: np.ndarray, size: int) -> np.ndarray:
    """Bartlett's lower triangular factors of Wishart matrices, one for each df above size − 1."""
    factors = np.zeros((len(df), size, size))
    factors[:, np.tri(size, k=-1, dtype=bool)] = rng.standard_normal((len(df), size * (size - 1) // 2))
    factors[:, np.eye(size, dtype=bool)] = np.sqrt(rng.chisquare(df[:, None] - np.arange(size)))
    return factors


def _eigenpairs(block: np.ndarray, group: Group, n: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """φ(W′W), descending, and the eigenvectors as rows, from the group's block of Z′Z."""
    matrix = block * np.outer(np.sqrt(group.variances), np.sqrt(group.variances))
    values, vectors = np.linalg.eigh(matrix)
    # ±1 scores give ties, which the tail's noise breaks at random however large d is.
    tied = np.any(np.diff(values) < 1e-12 * values[:, 1:], 1)
    noise = rng.standard_normal(matrix[tied].shape)
    vectors[tied] = np.linalg.eigh(matrix[tied] + 1e-14 * n * min(group.variances) * (noise + noise.mT))[1]
    values, vectors = values[:, ::-1], vectors.mT[:, ::-1]
    return values * (values > 1e-14 * n * (vectors**2 @ group.variances)), vectors


def _theorem2(setting: Setting, gram: np.ndarray, which: Sequence[int], rng: np.random.Generator) -> Limit:
    """The limit when the tail's Gram matrix tends to τ²·I, from Z′Z."""
    count, m, _ = gram.shape
    values, powers = np.full((count, m + 1), setting.growth.level), np.full((count, m + 1), setting.growth.power)
    loadings, sines = np.zeros((count, m + 1, m)), np.ones((count, m + 1))  # the last stands for all the noise
    for group in setting.groups:
        spikes, own = list(group.spikes), slice(group.first, group.first + len(group.spikes))
        sizes, vectors = _eigenpairs(gram[:, spikes][:, :, spikes], group, setting.n, rng)
        live = sizes > 0
        whole = np.where(live, sizes + group.noise, 1)
        np.copyto(values[:, own], whole, where=live)
        np.copyto(powers[:, own], group.alpha, where=live)
        np.copyto(sines[:, own], group.noise / whole, where=live)
        loadings[:, own, spikes] = vectors * np.sqrt(sizes / whole)[:, :, None]
        if group is not setting.groups[-1]:  # project this group's scores out of the later ones
            weights = vectors * np.sqrt(group.variances) * (live / np.sqrt(whole))[:, :, None]
            along = weights @ gram[:, spikes]
            gram = gram - along.mT @ along
    # A singular W′W has fewer components than spikes, and the later ones move up.
    order = np.argsort(~loadings.any(2), 1, kind="stable")[:, np.minimum(which, m)]
    pick = np.arange(count)[:, None], order
    return Limit(values[pick], powers[pick], loadings[pick], sines[pick][:, :, None] * np.eye(len(which)))


def _positives(matrix: np.ndarray) -> np.ndarray:
    """How many eigenvalues of each (p, p, R) matrix are positive, by Sylvester's law of inertia."""
    count = np.zeros(matrix.shape[-1], int)
    while len(matrix):
        count += matrix[0, 0] > 0
        matrix = matrix[1:, 1:] - matrix[1:, :1] * (matrix[:1, 1:] / matrix[0, 0])
    return count


def _updated_eigenpair(
    diagonal: np.ndarray, rows: np.ndarray, variances: np.ndarray, index: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Eigenpair `index` of D + Σ_j variances[j]·z_j z_j′, and its loadings, in time that grows as n and not n³.

    D is (n, R) and the z_j are (p, n, R). An infinite variance projects its row out. The number of
    eigenvalues above x is that of D, plus the number of positive ones of Z(x − D)⁻¹Z′ − diag(1/variances).
    """
    if not len(rows):
        return -np.sort(-diagonal, 0)[index], np.zeros_like(diagonal), np.zeros((diagonal.shape[1], 0))
    finite = np.isfinite(variances)

    def secular(x: np.ndarray) -> np.ndarray:
        return np.einsum("pnr,qnr->pqr", rows / (x - diagonal), rows) - np.diag(1 / variances)[:, :, None]

    def too_low(t: np.ndarray) -> np.ndarray:
        x = np.exp(t)
        return np.count_nonzero(diagonal > x, 0) + _positives(secular(x)) > index

    top = diagonal.max(0) + variances[finite] @ np.sum(rows[finite] ** 2, 1)
    with np.errstate(divide="ignore", invalid="ignore"):
        value = np.exp(bisect(too_low, np.log(diagonal.min(0)), np.log(2 * top), 46))
    value = np.where((diagonal == value).any(0), np.nextafter(value, np.inf), value)
    sizes, vectors = np.linalg.eigh(np.moveaxis(secular(value), -1, 0))
    null = vectors[np.arange(len(value)), :, np.abs(sizes).argmin(1)]
    vector = np.einsum("pnr,rp->nr", rows, null) / (value - diagonal)
    length = np.linalg.norm(vector, axis=0)
    return value, vector / length, null / np.sqrt(variances) / (length * np.sqrt(value))[:, None]


def _with_scales(limit: Limit, setting: Setting, z: np.ndarray, squares: np.ndarray, which: Sequence[int]) -> Limit:
    """`limit`, with the components at or below the boundary taken from WW′ + τ²·diag(r²)."""
    spikes = [j for group in setting.groups for j in group.spikes]
    variances = [variance if group.noise else np.inf for group in setting.groups for variance in group.variances]
    above, centre = variances.count(np.inf), int(setting.center)
    rows = np.concatenate([np.ones((centre, setting.n, len(z))), np.moveaxis(z[:, spikes], 0, -1)])
    diagonal = np.ascontiguousarray(setting.growth.level * squares.T)
    rows, weights = np.ascontiguousarray(rows), np.array([np.inf] * centre + variances)
    outside = np.zeros((len(z), len(which), setting.n))
    for i, component in enumerate(which):
        if component >= above:
            value, vector, loadings = _updated_eigenpair(diagonal, rows, weights, component + centre)
            limit.values[:, i], limit.loadings[:, i, spikes] = value, loadings[:, centre:]
            outside[:, i] = (vector * np.sqrt(diagonal / value)).T
    return limit._replace(outside=outside @ outside.mT) if len(rows) else limit


def sample_limit(setting: Setting, which: Sequence[int], statistic: Callable[[Limit], np.ndarray]) -> np.ndarray:
    """A statistic of the given components, for each draw of the limit."""
    model, m, n = setting.model, setting.model.m, setting.n
    scaled = setting.random_noise and not all((group := setting.group(i)) and not group.noise for i in which)
    if scaled and model.spike_law.one_bit and not all(group.noise for group in setting.groups):
        raise InputError("model has no limit law here: ±1 spike scores above the boundary, with a multivariate-t tail")
    bartlett = isinstance(model.spike_law, Gaussian) and not scaled

    def draw(count: int, rng: np.random.Generator) -> np.ndarray:
        if bartlett:
            factors = wishart_factors(rng, np.full(count, n - setting.center), m)  # at a cost free of n
            limit = _theorem2(setting, factors @ factors.mT, which, rng)
        else:
            z, squares = draw_scores(model, n, count, rng)
            z = z - z.mean(2, keepdims=True) if setting.center else z
            limit = _theorem2(setting, z @ z.mT, which, rng)
            limit = _with_scales(limit, setting, z, squares, which) if scaled else limit
        return statistic(limit._replace(loadings=limit.loadings * rng.choice([-1, 1], (count, len(which), 1))))

    p = m + setting.center
    cost = 600 + 350 * m * m + (not bartlett) * 20 * n * m + scaled * len(which) * 50 * (n + 4) * (2 + p * p)
    return sample(setting, draw, m * (m if bartlett else n), cost)
