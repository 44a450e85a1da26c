"""The geometry of §4 at any d: norms, pairwise distances and Figure 4's projection, from W and T alone."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from hdlss_jax._checks import InputError, brief
from hdlss_jax.backend.blas import single_blas_thread
from hdlss_jax.backend.devices import by_name
from hdlss_jax.backend.threads import in_parts
from hdlss_jax.engine import simulate as engine
from hdlss_jax.engine.evaluation import Statistics
from hdlss_jax.engine.plan import check_keep, make_plan
from hdlss_jax.engine.result import Result
from hdlss_jax.limits.lengths import limit_variances
from hdlss_jax.limits.theorems import eigenvalue_power
from hdlss_jax.model.spiked import SpikedModel, check_model

__all__ = ["KEEP", "Geometry", "simulate"]

# Not "dual": above the boundary, T is lost in the rounding of WW′ + T.
KEEP = ("tail_gram", "spike_scores")

_ENTRIES_AT_ONCE = 2**17  # of T, so that one step stays in cache
_Measure = Callable[[np.ndarray, np.ndarray, float], np.ndarray]


def _distances(points: np.ndarray, gram: np.ndarray, factor: float) -> np.ndarray:
    """Between observations that have the coordinates `points` in the spikes, and factor·gram in the tail."""
    n = points.shape[1]
    # With replicates last, each pair is gathered as a whole row.
    coordinates, diagonal = points.T.copy(), np.diagonal(gram, 0, 1, 2).T * factor
    squares = np.empty((n * (n - 1) // 2, len(gram)))
    i, j = np.triu_indices(n, 1)
    np.multiply(gram.reshape(len(gram), -1).take(i * n + j, 1).T, -2 * factor, out=squares)
    squares += diagonal.take(i, 0)
    squares += diagonal.take(j, 0)
    np.maximum(squares, 0, out=squares)
    for x in coordinates:
        apart = x.take(i, 0)
        apart -= x.take(j, 0)
        squares += np.square(apart, out=apart)
    return np.sqrt(squares, out=squares).T


def _norms(points: np.ndarray, gram: np.ndarray, factor: float) -> np.ndarray:
    return np.sqrt(np.sum(points**2, 2) + factor * np.diagonal(gram, 0, 1, 2))


def _simplex(n: int) -> np.ndarray:
    """Helmert's basis of the vectors that sum to 0. Its n rows are a regular simplex with edges of √2."""
    j = np.arange(1, n)
    return (np.triu(np.ones((n, n - 1))) - j * np.eye(n, n - 1, -1)) / np.sqrt(j * (j + 1))


def _projection(points: np.ndarray, gram: np.ndarray, factor: float) -> np.ndarray:
    basis = _simplex(points.shape[1])
    others = basis.T @ points[:, :, 1:]
    # Of all the factors of a Gram matrix, the symmetric root is the nearest to the identity.
    values, vectors = np.linalg.eigh(factor * basis.T @ gram @ basis + others @ others.mT)
    root = vectors * np.sqrt(np.maximum(values, 0))[:, None] @ vectors.mT
    return np.concatenate([basis @ root, points[:, :, :1]], 2)


class Geometry:
    """The shape of each data set in a result that was made with `keep=hd.geometry.KEEP`.

    Lengths are divided by `scale`, and are those of the data before any centring. Replicates are on
    the first axis, and pairs are in the order of `np.triu_indices(n, 1)`, as in SciPy's `pdist`.

    Args:
        result: of `hd.simulate`.

    >>> result = engine.simulate(SpikedModel(), n=4, d=1e6, replicates=10, seed=0, keep=KEEP)
    >>> Geometry(result).distances.shape
    (10, 6)
    """

    def __init__(self, result: Result) -> None:
        if not isinstance(result, Result):
            raise InputError(f"result must come from hd.simulate, not {brief(result)}")
        self._model = check_model(result.model)  # the spike scores say nothing of class means
        if any(getattr(result, name) is None for name in KEEP):
            raise InputError(f"result must be simulated with keep={KEEP}")
        self._data = result
        self._with_pca: Callable[[], Result] | None = None  # set if the data were simulated without it

    def __repr__(self) -> str:
        data = self._data
        return f"<Geometry of {len(data.tail_gram):,} data sets at n={data.n}, d={data.d:.12g}, seed={data.seed}>"

    @functools.cached_property
    def result(self) -> Result:
        """The same data sets with their PCA. After `simulate`, which does no PCA, they are drawn again on first use."""
        return self._with_pca() if self._with_pca else self._data

    @property
    def scale(self) -> float:
        """√max(d^α, d), for the largest α."""
        return float(self._data.d) ** (eigenvalue_power(self._model, 0) / 2)

    def _measured(self, measure: _Measure, roots: np.ndarray, gram: np.ndarray, factor: float) -> np.ndarray:
        """A measure of the data whose spikes' scores are multiplied by `roots`, and whose tail is factor·gram."""

        def part(index: np.ndarray) -> np.ndarray:
            chosen = slice(index[0], index[-1] + 1)
            return measure(self._data.spike_scores[chosen] * roots, gram[chosen], factor)

        return in_parts(part, np.arange(len(gram)), max(1, _ENTRIES_AT_ONCE // gram[0].size))

    def _finite(self, measure: _Measure) -> np.ndarray:
        result, scale = self._data, self.scale
        roots = np.sqrt(self._model.eigenvalues(result.d)) / scale
        return self._measured(measure, roots, result.tail_gram, result.d / scale**2)

    def _limit(self, measure: _Measure) -> np.ndarray:
        result, model = self._data, self._model
        variances, tau2 = limit_variances(model)
        gram, factor = np.broadcast_to(np.eye(result.n), result.tail_gram.shape), tau2
        if tau2 and model.scores.scales_observations and (total := model.tail_sum(result.d)):
            gram, factor = result.limit.tail_gram, tau2 * result.d / total
        return self._measured(measure, np.sqrt(variances), gram, factor)

    @functools.cached_property
    def norms(self) -> np.ndarray:
        """(R, n) ‖X_i‖."""
        return self._finite(_norms)

    @functools.cached_property
    def distances(self) -> np.ndarray:
        """(R, n(n − 1)/2) ‖X_i − X_j‖."""
        return self._finite(_distances)

    @functools.cached_property
    def limit_norms(self) -> np.ndarray:
        """The limit of `norms` in equations 9 to 11, from the same spike scores. Its law is `hd.limits.norm`."""
        return self._limit(_norms)

    @functools.cached_property
    def limit_distances(self) -> np.ndarray:
        """The same for `distances`. Its law is `hd.limits.distance`."""
        return self._limit(_distances)

    @functools.cached_property
    def projection(self) -> np.ndarray:
        """(R, n, n) Figure 4's coordinates of each observation. The last is along u_1.

        The others are in the hyperplane that the data span at right angles to u_1, centred, and
        turned as near as they go to `vertices`, by Procrustes' method.
        """
        with single_blas_thread():
            return self._finite(_projection)

    @property
    def vertices(self) -> np.ndarray:
        """(n, n − 1) the regular simplex to which the tail's part of the data tends. Its edges are √(2Σλ_i)/scale."""
        return _simplex(self._data.n) * self._model.tail_sum(self._data.d) ** 0.5 / self.scale


def simulate(model: SpikedModel, *, n: int, d: float, **options: Any) -> Geometry:
    """The geometry of simulated data sets.

    Args:
        model, n, d: the population, the number of observations and the dimension.
        options: those of `hd.simulate`, such as `replicates` and `seed`. Here `components` is 1 by default.

    Returns:
        A `Geometry`, whose lengths and projection are computed on first use.

    >>> shape = simulate(SpikedModel(alpha=0.5), n=3, d=1e12, replicates=1, seed=0)
    >>> (shape.distances**2).round(3).tolist()
    [[2.0, 2.0, 2.0]]
    """
    model, keep = check_model(model), (*KEEP, *check_keep(options.get("keep", ())))
    options = {"components": 1, **options, "n": n, "d": d, "keep": keep}
    if options.get("statistics"):  # they need the PCA
        return Geometry(engine.simulate(model, **options))
    parameters = inspect.signature(engine.simulate).parameters
    for name in options.keys() - parameters.keys():
        raise TypeError(f"geometry.simulate() got an unexpected keyword argument {name!r}")
    running = {name: x.default for name, x in parameters.items() if x.kind == x.KEYWORD_ONLY} | options
    planning = {name: running.pop(name) for name in inspect.signature(make_plan).parameters if name in running}
    data = engine.run_plan(model, make_plan(model, **planning).without_pca(KEEP), Statistics({}), **running)
    shape = Geometry(data)
    options |= {"seed": data.seed, "device": by_name(options.get("device")), "statistics": None}
    shape._with_pca = functools.partial(engine.simulate, model, **options)
    return shape
