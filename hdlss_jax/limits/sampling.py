"""Draws of the limit of the sample components: Theorem 2 for each group of spikes, or its multivariate-t form."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from hdlss_jax._checks import InputError
from hdlss_jax.limits.laws import ROUNDING
from hdlss_jax.limits.scores import draw_scores, sample
from hdlss_jax.limits.setting import Group, Setting
from hdlss_jax.limits.updated_diagonal import eigenpairs, search_cost
from hdlss_jax.model.scores import Gaussian

_NULL_VALUE = 1e-14  # in an eigenvalue of W′W, for each observation and unit of variance; smaller ones are null
_NULL_COSINE = 1e-15  # the rounding in a singular value of a matrix whose rows are at most unit vectors


class Components(NamedTuple):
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
        return np.arctan2(sines, cosines * (cosines > _NULL_COSINE))[:, ::-1]


def wishart_factors(rng: np.random.Generator, df: np.ndarray, size: int) -> np.ndarray:
    """Bartlett's lower triangular factors of Wishart matrices, one for each df above size − 1."""
    factors = np.zeros((len(df), size, size))
    factors[:, np.tri(size, k=-1, dtype=bool)] = rng.standard_normal((len(df), size * (size - 1) // 2))
    factors[:, np.eye(size, dtype=bool)] = np.sqrt(rng.chisquare(df[:, None] - np.arange(size)))
    return factors


def _group_eigenpairs(
    gram: np.ndarray, group: Group, n: int, rng: np.random.Generator, directions: bool
) -> tuple[np.ndarray, np.ndarray]:
    """From a group's Z′Z, φ(W′W), descending, and the eigenvectors as rows; without `directions`, their length."""
    matrix = gram * np.outer(np.sqrt(group.variances), np.sqrt(group.variances))
    if not directions:
        values = np.linalg.eigvalsh(matrix)[:, ::-1]
        return values * (values > _NULL_VALUE * n * np.array(group.variances)), np.ones((1, 1))
    values, vectors = np.linalg.eigh(matrix)
    # ±1 scores give ties, which the tail's noise breaks at random however large d is.
    tied = np.any(np.diff(values) < ROUNDING * values[:, 1:], 1)
    noise = rng.standard_normal(matrix[tied].shape)
    vectors[tied] = np.linalg.eigh(matrix[tied] + _NULL_VALUE * n * min(group.variances) * (noise + noise.mT))[1]
    values, vectors = values[:, ::-1], vectors.mT[:, ::-1]
    return values * (values > _NULL_VALUE * n * (vectors**2 @ group.variances)), vectors


def _theorem2(
    setting: Setting, gram: np.ndarray, wanted: Sequence[int], rng: np.random.Generator, directions: bool
) -> Components:
    """The limit when the tail's Gram matrix tends to τ²·I, from Z′Z."""
    count, m, _ = gram.shape
    shape = count, m + 1  # the last stands for all the noise
    values, powers = np.full(shape, setting.growth.level), np.full(shape, setting.growth.boundary)
    loadings, sines, singular = np.zeros((*shape, m if directions else 1)), np.ones(shape), False
    for group in setting.groups:
        spikes, own = slice(group.spikes[0], group.spikes[-1] + 1), slice(group.first, group.first + len(group.spikes))
        sizes, vectors = _group_eigenpairs(gram[:, spikes, spikes], group, setting.n, rng, directions)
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
    pick: tuple[slice | np.ndarray, np.ndarray] = slice(None), np.minimum(wanted, m)
    if singular:  # W′W then has fewer components than spikes, and the later ones move up
        pick = np.arange(count)[:, None], np.argsort(~loadings.any(2), 1, kind="stable")[pick]
    return Components(values[pick], powers[pick], loadings[pick], sines[pick])


def _with_scales(
    limit: Components, setting: Setting, z: np.ndarray, squares: np.ndarray, wanted: Sequence[int]
) -> Components:
    """`limit`, with the components at or below the boundary taken from WW′ + τ²·diag(r²)."""
    spikes = [j for group in setting.groups for j in group.spikes]
    variances = [variance if group.noise else np.inf for group in setting.groups for variance in group.variances]
    above, centre = variances.count(np.inf), int(setting.center)
    rows = np.concatenate([np.ones((centre, setting.n, len(z))), np.moveaxis(z[:, spikes], 0, -1)])
    diagonal = np.ascontiguousarray(setting.growth.level * squares.T)
    rows, weights = np.ascontiguousarray(rows), np.array([np.inf] * centre + variances)
    eigenpair = eigenpairs(diagonal, rows, weights, setting.growth.level, len(wanted))
    outside = np.zeros((len(z), len(wanted), setting.n))
    for i, component in enumerate(wanted):
        if component >= above:
            value, vector, loadings = eigenpair(component + centre)
            limit.values[:, i], limit.loadings[:, i, spikes] = value, loadings[:, centre:]
            outside[:, i] = (vector * np.sqrt(diagonal / value)).T
    return limit._replace(outside=outside @ outside.mT) if len(rows) else limit


def sample_limit(
    setting: Setting, wanted: Sequence[int], statistic: Callable[[Components], np.ndarray], directions: bool = False
) -> np.ndarray:
    """A statistic of the given components, for each draw of the limit.

    Without `directions`, the statistic must not depend on how the components lie within the spike subspace.
    """
    model, m, n = setting.model, setting.model.m, setting.n
    scaled = setting.noise_is_random and not all((group := setting.group(i)) and not group.noise for i in wanted)
    if scaled and model.spike_law.one_bit and not all(group.noise for group in setting.groups):
        raise InputError("model has no limit law here: ±1 spike scores above the boundary, with a multivariate-t tail")
    bartlett = isinstance(model.spike_law, Gaussian) and not scaled
    directions = directions or not bartlett or len(setting.groups) > 1  # ties and projections need the vectors

    def draw(count: int, rng: np.random.Generator) -> np.ndarray:
        if bartlett:
            factors = wishart_factors(rng, np.full(count, n - setting.center), m)  # at a cost free of n
            limit = _theorem2(setting, factors @ factors.mT, wanted, rng, directions)
        else:
            z, squares = draw_scores(model, n, count, rng)
            z = z - z.mean(2, keepdims=True) if setting.center else z
            limit = _theorem2(setting, z @ z.mT, wanted, rng, directions)
            limit = _with_scales(limit, setting, z, squares, wanted) if scaled else limit
        return statistic(limit._replace(loadings=limit.loadings * rng.choice([-1, 1], (count, len(wanted), 1))))

    # Rough nanoseconds for one draw, which set the default number of draws.
    cost = 600 + 350 * m * m + (not bartlett) * 20 * n * m + scaled * len(wanted) * search_cost(n, m + setting.center)
    return sample(setting, draw, m * (m if bartlett else n), cost)
