"""Draws of the limit of the sample components: Theorem 2 for each group of spikes, or its multivariate-t form."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from hdlss_jax._checks import InputError
from hdlss_jax.limits.quadrature import bisect
from hdlss_jax.limits.scores import draw_scores, sample
from hdlss_jax.limits.setting import Group, Setting
from hdlss_jax.model.scores import Gaussian

_DENSE_RANGE = 1e4  # of σ²/τ², within which a dense solver keeps the digits of the small eigenvalues


class Limit(NamedTuple):
    """R draws of k sample components.

    Attributes:
        values, powers: (R, k), with nλ̂ ≈ value·d^power.
        loadings: (R, k, m) û_i′u_j, of either sign; or (R, k, 1), just the length of each row of those.
        outside: (R, k, k) the Gram matrix of the parts of û outside the spike subspace; or (R, k), if it is diagonal.
    """

    values: np.ndarray
    powers: np.ndarray
    loadings: np.ndarray
    outside: np.ndarray

    def angle(self, spike: int | None = None) -> np.ndarray:
        """Between the first component and one spike's direction, or by default the spike subspace."""
        squares, beyond = self.loadings[:, 0] ** 2, self.outside.reshape(len(self.outside), -1)[:, 0]
        inside = np.ones(squares.shape[1], bool) if spike is None else np.arange(squares.shape[1]) == spike
        return np.arctan2(np.sqrt(beyond + squares @ ~inside), np.sqrt(squares @ inside))

    def canonical_angles(self) -> np.ndarray:
        """(R, k), largest first."""
        if self.outside.ndim == 2:  # equation 7
            return np.sort(np.arctan2(np.sqrt(self.outside), np.linalg.norm(self.loadings, axis=2)), 1)[:, ::-1]
        sines = np.sqrt(np.maximum(np.linalg.eigvalsh(self.outside), 0))
        cosines = np.linalg.svd(self.loadings, compute_uv=False)
        return np.arctan2(sines, cosines * (cosines > 1e-15))[:, ::-1]


def wishart_factors(rng: np.random.Generator, df: np.ndarray, size: int) -> np.ndarray:
    """Bartlett's lower triangular factors of Wishart matrices, one for each df above size − 1."""
    factors = np.zeros((len(df), size, size))
    factors[:, np.tri(size, k=-1, dtype=bool)] = rng.standard_normal((len(df), size * (size - 1) // 2))
    factors[:, np.eye(size, dtype=bool)] = np.sqrt(rng.chisquare(df[:, None] - np.arange(size)))
    return factors


def _eigenpairs(
    block: np.ndarray, group: Group, n: int, rng: np.random.Generator, directions: bool
) -> tuple[np.ndarray, np.ndarray]:
    """From a block of Z′Z, φ(W′W), descending, and the eigenvectors as rows; without `directions`, their length."""
    matrix = block * np.outer(np.sqrt(group.variances), np.sqrt(group.variances))
    if not directions:
        values = np.linalg.eigvalsh(matrix)[:, ::-1]
        return values * (values > 1e-14 * n * np.array(group.variances)), np.ones((1, 1))
    values, vectors = np.linalg.eigh(matrix)
    # ±1 scores give ties, which the tail's noise breaks at random however large d is.
    tied = np.any(np.diff(values) < 1e-12 * values[:, 1:], 1)
    noise = rng.standard_normal(matrix[tied].shape)
    vectors[tied] = np.linalg.eigh(matrix[tied] + 1e-14 * n * min(group.variances) * (noise + noise.mT))[1]
    values, vectors = values[:, ::-1], vectors.mT[:, ::-1]
    return values * (values > 1e-14 * n * (vectors**2 @ group.variances)), vectors


def _theorem2(
    setting: Setting, gram: np.ndarray, which: Sequence[int], rng: np.random.Generator, directions: bool
) -> Limit:
    """The limit when the tail's Gram matrix tends to τ²·I, from Z′Z."""
    count, m, _ = gram.shape
    shape = count, m + 1  # the last stands for all the noise
    values, powers = np.full(shape, setting.growth.level), np.full(shape, setting.growth.boundary)
    loadings, sines, singular = np.zeros((*shape, m if directions else 1)), np.ones(shape), False
    for group in setting.groups:
        spikes, own = slice(group.spikes[0], group.spikes[-1] + 1), slice(group.first, group.first + len(group.spikes))
        sizes, vectors = _eigenpairs(gram[:, spikes, spikes], group, setting.n, rng, directions)
        live = sizes > 0
        whole, singular = np.where(live, sizes + group.noise, 1), singular or not live.all()
        np.copyto(values[:, own], whole, where=live)
        np.copyto(powers[:, own], group.alpha, where=live)
        np.copyto(sines[:, own], group.noise / whole, where=live)
        loadings[:, own, spikes if directions else slice(1)] = vectors * np.sqrt(sizes / whole)[:, :, None]
        if group is not setting.groups[-1]:  # project this group's scores out of the later ones
            weights = vectors * np.sqrt(group.variances) * (live / np.sqrt(whole))[:, :, None]
            along = weights @ gram[:, spikes]
            gram = gram - along.mT @ along
    pick: Any = slice(None), np.minimum(which, m)
    if singular:  # W′W then has fewer components than spikes, and the later ones move up
        pick = np.arange(count)[:, None], np.argsort(~loadings.any(2), 1, kind="stable")[pick]
    return Limit(values[pick], powers[pick], loadings[pick], sines[pick])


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


def _dense_eigenpairs(diagonal: np.ndarray, rows: np.ndarray, variances: np.ndarray) -> Callable[[int], Any]:
    """`_updated_eigenpair` by index, from the whole matrix: faster for many spikes, and accurate for moderate ones."""
    z, finite = np.moveaxis(rows, -1, 0), np.isfinite(variances)
    w = z * np.sqrt(np.where(finite, variances, 0))[:, None]
    matrix = w.mT @ w + diagonal.T[:, :, None] * np.eye(len(diagonal))
    if not finite.all():
        basis = np.linalg.qr(z[:, ~finite].mT).Q
        matrix -= basis @ (basis.mT @ matrix)
        matrix -= matrix @ basis @ basis.mT
    values, vectors = np.linalg.eigh(matrix)

    def eigenpair(index: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        column = np.count_nonzero(~finite) - 1 - index
        value, vector = values[:, column], vectors[:, :, column]
        return value, vector.T, np.einsum("rpn,rn->rp", w, vector) / np.sqrt(value)[:, None]

    return eigenpair


def _search_cost(n: int, p: int) -> int:
    """Roughly the nanoseconds of `_updated_eigenpair` for one draw."""
    return 50 * (n + 4) * (2 + p * p)


def _with_scales(limit: Limit, setting: Setting, z: np.ndarray, squares: np.ndarray, which: Sequence[int]) -> Limit:
    """`limit`, with the components at or below the boundary taken from WW′ + τ²·diag(r²)."""
    spikes = [j for group in setting.groups for j in group.spikes]
    variances = [variance if group.noise else np.inf for group in setting.groups for variance in group.variances]
    above, centre = variances.count(np.inf), int(setting.center)
    rows = np.concatenate([np.ones((centre, setting.n, len(z))), np.moveaxis(z[:, spikes], 0, -1)])
    diagonal = np.ascontiguousarray(setting.growth.level * squares.T)
    rows, weights = np.ascontiguousarray(rows), np.array([np.inf] * centre + variances)
    n, moderate = setting.n, all(v == np.inf or v < _DENSE_RANGE * setting.growth.level for v in variances)
    eigenpair: Callable[[int], Any] = functools.partial(_updated_eigenpair, diagonal, rows, weights)
    if len(rows) and moderate and n * n * (150 + n / 3) < len(which) * _search_cost(n, len(rows)):
        eigenpair = _dense_eigenpairs(diagonal, rows, weights)
    outside = np.zeros((len(z), len(which), n))
    for i, component in enumerate(which):
        if component >= above:
            value, vector, loadings = eigenpair(component + centre)
            limit.values[:, i], limit.loadings[:, i, spikes] = value, loadings[:, centre:]
            outside[:, i] = (vector * np.sqrt(diagonal / value)).T
    return limit._replace(outside=outside @ outside.mT) if len(rows) else limit


def sample_limit(
    setting: Setting, which: Sequence[int], statistic: Callable[[Limit], np.ndarray], directions: bool = False
) -> np.ndarray:
    """A statistic of the given components, for each draw of the limit.

    Without `directions`, the statistic must not depend on how the components lie within the spike subspace.
    """
    model, m, n = setting.model, setting.model.m, setting.n
    scaled = setting.random_noise and not all((group := setting.group(i)) and not group.noise for i in which)
    if scaled and model.spike_law.one_bit and not all(group.noise for group in setting.groups):
        raise InputError("model has no limit law here: ±1 spike scores above the boundary, with a multivariate-t tail")
    bartlett = isinstance(model.spike_law, Gaussian) and not scaled
    directions = directions or not bartlett or len(setting.groups) > 1  # ties and projections need the vectors

    def draw(count: int, rng: np.random.Generator) -> np.ndarray:
        if bartlett:
            factors = wishart_factors(rng, np.full(count, n - setting.center), m)  # at a cost free of n
            limit = _theorem2(setting, factors @ factors.mT, which, rng, directions)
        else:
            z, squares = draw_scores(model, n, count, rng)
            z = z - z.mean(2, keepdims=True) if setting.center else z
            limit = _theorem2(setting, z @ z.mT, which, rng, directions)
            limit = _with_scales(limit, setting, z, squares, which) if scaled else limit
        return statistic(limit._replace(loadings=limit.loadings * rng.choice([-1, 1], (count, len(which), 1))))

    cost = 600 + 350 * m * m + (not bartlett) * 20 * n * m + scaled * len(which) * _search_cost(n, m + setting.center)
    return sample(setting, draw, m * (m if bartlett else n), cost)
