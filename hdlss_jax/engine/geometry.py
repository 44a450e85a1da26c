"""The geometry of §4 at any d: norms, pairwise distances and Figure 4's projection, from W and T alone."""

import dataclasses
import functools
from typing import Any

import numpy as np

from hdlss_jax._checks import InputError, brief
from hdlss_jax.engine import simulate as engine
from hdlss_jax.engine.result import Result
from hdlss_jax.limits.geometry import surviving
from hdlss_jax.limits.theorems import eigenvalue_power
from hdlss_jax.model.spiked import SpikedModel

__all__ = ["KEEP", "Geometry", "simulate"]

# Not "dual": above the boundary, T is lost in the rounding of WW′ + T.
KEEP = ("tail_gram", "spike_scores")


def _distances(points: np.ndarray, gram: np.ndarray) -> np.ndarray:
    """Between observations that have the coordinates `points` in the spikes, and `gram` in the tail."""
    i, j = np.triu_indices(points.shape[1], 1)
    squares = np.maximum(gram[:, i, i] + gram[:, j, j] - 2 * gram[:, i, j], 0)
    return np.sqrt(sum(((x[:, i] - x[:, j]) ** 2 for x in np.moveaxis(points, 2, 0)), squares))


def _norms(points: np.ndarray, gram: np.ndarray) -> np.ndarray:
    return np.sqrt(np.sum(points**2, 2) + np.diagonal(gram, 0, 1, 2))


def _simplex(n: int) -> np.ndarray:
    """Helmert's basis of the vectors that sum to 0. Its n rows are a regular simplex with edges of √2."""
    j = np.arange(1, n)
    return (np.triu(np.ones((n, n - 1))) - j * np.eye(n, n - 1, -1)) / np.sqrt(j * (j + 1))


@dataclasses.dataclass(frozen=True)
class Geometry:
    """The shape of each data set in a result that was made with `keep=hd.geometry.KEEP`.

    Lengths are divided by `scale`, and are those of the data before any centring. Replicates are on
    the first axis, and pairs are in the order of `np.triu_indices(n, 1)`, as in SciPy's `pdist`.
    """

    result: Result

    def __post_init__(self) -> None:
        if not isinstance(self.result, Result):
            raise InputError(f"result must come from hd.simulate, not {brief(self.result)}")
        if any(getattr(self.result, name) is None for name in KEEP):
            raise InputError(f"result must be simulated with keep={KEEP}")

    @property
    def scale(self) -> float:
        """√max(d^α, d), for the largest α."""
        return float(self.result.d) ** (eigenvalue_power(self.result.model, 0) / 2)

    @property
    def _parts(self) -> tuple[np.ndarray, np.ndarray]:
        result = self.result
        points = result.spike_scores * (np.sqrt(result.model.eigenvalues(result.d)) / self.scale)
        return points, result.tail_gram * (result.d / self.scale**2)

    @property
    def _limit_parts(self) -> tuple[np.ndarray, np.ndarray]:
        result, model = self.result, self.result.model
        variances, tau2 = surviving(model)
        gram = np.broadcast_to(tau2 * np.eye(result.n), result.tail_gram.shape)
        if tau2 and model.scores.scales_observations and (total := model.tail_sum(result.d)):
            gram = result.limit.tail_gram * (tau2 * result.d / total)
        return result.spike_scores * np.sqrt(variances), gram

    @functools.cached_property
    def norms(self) -> np.ndarray:
        """(R, n) ‖X_i‖."""
        return _norms(*self._parts)

    @functools.cached_property
    def distances(self) -> np.ndarray:
        """(R, n(n − 1)/2) ‖X_i − X_j‖."""
        return _distances(*self._parts)

    @functools.cached_property
    def limit_norms(self) -> np.ndarray:
        """The limit of `norms` in equations 9 to 11, from the same spike scores. Its law is `hd.limits.norm`."""
        return _norms(*self._limit_parts)

    @functools.cached_property
    def limit_distances(self) -> np.ndarray:
        """The same for `distances`. Its law is `hd.limits.distance`."""
        return _distances(*self._limit_parts)

    @functools.cached_property
    def projection(self) -> np.ndarray:
        """(R, n, n) Figure 4's coordinates of each observation. The last is along u_1.

        The others are in the hyperplane that the data span at right angles to u_1, centred, and
        turned as near as they go to `vertices`, by Procrustes' method.
        """
        (points, gram), basis = self._parts, _simplex(self.result.n)
        others = basis.T @ points[:, :, 1:]
        # Of all the factors of a Gram matrix, the symmetric root is the nearest to the identity.
        values, vectors = np.linalg.eigh(basis.T @ gram @ basis + others @ others.mT)
        root = vectors * np.sqrt(np.maximum(values, 0))[:, None] @ vectors.mT
        return np.concatenate([basis @ root, points[:, :, :1]], 2)

    @property
    def vertices(self) -> np.ndarray:
        """(n, n − 1) the regular simplex to which the tail's part of the data tends. Its edges are √(2Σλ_i)/scale."""
        return _simplex(self.result.n) * self.result.model.tail_sum(self.result.d) ** 0.5 / self.scale


def simulate(model: SpikedModel, *, n: int, d: float, **options: Any) -> Geometry:
    """The geometry of simulated data sets. The options are those of `hd.simulate`, such as `replicates` and `seed`.

    >>> shape = simulate(SpikedModel(alpha=0.5), n=3, d=1e12, replicates=1, seed=0)
    >>> (shape.distances**2).round(3).tolist()
    [[2.0, 2.0, 2.0]]
    """
    options = {"components": 1, "keep": KEEP, **options}
    return Geometry(engine.simulate(model, n=n, d=d, **options))
