"""Ready-made statistics for `simulate` and `study`. Each function gives a dictionary; join them with `|`.

They estimate the first min(m, components) spikes, with the divisor n − 1 when the data are centred.

>>> sorted(pca() | noise_reduction())
['nr_angles', 'nr_eigenvalues', 'pca_eigenvalues']
"""

import jax.numpy as jnp
import numpy as np
from jax import Array

from hdlss_jax import estimators
from hdlss_jax._checks import InputError, real
from hdlss_jax.backend.arrays import divide, norm, root
from hdlss_jax.engine.fields import Sample, Statistic

__all__ = ["cross_data_matrix", "noise_reduction", "pca", "remark_one"]


def _count(s: Sample) -> int:
    return min(len(s.sigma2), len(s.eigenvalues))


def _rank(s: Sample, needed: int, name: str) -> int:
    if s.n - s.center < needed:
        raise InputError(f"statistics: {name} needs n of at least {needed + s.center} here, not {s.n}")
    return s.n - s.center


def _spikes(s: Sample) -> Array:
    return s.population_eigenvalues[: _count(s)]


def _spike_rows(s: Sample) -> Array:
    """W/√d, of shape (n, m)."""
    return s.spike_scores * jnp.sqrt(s.population_eigenvalues[: len(s.sigma2)] / s.d)


def _split(s: Sample) -> tuple[Array, Array]:
    """The leading ℓ = nλ̂/d, and the sum of the others, which the trace would lose under a large spike."""
    values = s.eigenvalues * (s.n / s.d)
    if len(values) == s.n - s.center:
        return values[: _count(s)], values[_count(s) :].sum()
    v = s.scores[:, : _count(s)]
    v = divide(v, norm(v))
    outside = np.eye(s.n) - s.center / s.n - v @ v.T
    return values[: _count(s)], jnp.sum((outside @ _spike_rows(s)) ** 2) + jnp.sum(outside * s.tail_gram)


def pca() -> dict[str, Statistic]:
    """`pca_eigenvalues`: the sample eigenvalues, as estimates of the spikes."""
    return {"pca_eigenvalues": Statistic(lambda s: s.eigenvalues[: _count(s)] * (s.n / (s.n - s.center)), _spikes)}


def _reduced(s: Sample) -> Array:
    rank = _rank(s, _count(s) + 1, "noise reduction")
    return estimators.noise_reduction(*_split(s), rank) * (s.d / rank)


def noise_reduction() -> dict[str, Statistic]:
    """`nr_eigenvalues` and `nr_angles`. The method rescales PCA's directions, so its angles are PCA's."""
    return {
        "nr_eigenvalues": Statistic(_reduced, _spikes),
        "nr_angles": Statistic(lambda s: s.angles[: _count(s)], 0.0),
    }


def _crossed(s: Sample) -> tuple[Array, Array]:
    _rank(s, 2 * _count(s) + s.center, "the cross data matrix")
    values, weights = estimators.cross_data_matrix(s.dual, s.center)
    return values[: _count(s)], weights[:, : _count(s)]


def _crossed_angles(s: Sample) -> Array:
    weights = _crossed(s)[1]
    along = _spike_rows(s).T @ weights
    own = np.eye(len(along), along.shape[1])
    across = jnp.sum(along**2 * (1 - own), 0) + jnp.sum(weights * (s.tail_gram @ weights), 0)
    return jnp.arctan2(root(across), jnp.abs(jnp.sum(along * own, 0)))


def cross_data_matrix() -> dict[str, Statistic]:
    """`cdm_eigenvalues`, and `cdm_angles` between its directions and the population's."""
    return {
        "cdm_eigenvalues": Statistic(lambda s: _crossed(s)[0] * s.d, _spikes),
        "cdm_angles": Statistic(_crossed_angles, 0.0),
    }


def _tau2(s: Sample) -> Array:
    values, rest = _split(s)
    return estimators.noise_level(values, rest, _rank(s, len(values) + 1, "Remark 1"))


def _sigma2(s: Sample) -> Array:
    return estimators.spike_sizes(_split(s)[0], _tau2(s), s.n - s.center)


def _true_tau2(s: Sample) -> Array:
    return s.tail_sum / jnp.maximum(s.d - len(s.sigma2), 1)


def _true_sigma2(s: Sample) -> Array:
    return _spikes(s) / s.d


def remark_one(level: float = 0.95) -> dict[str, Statistic]:
    """Remark 1's `sigma2_hat`, `tau2_hat` and `sigma2_interval`. The truth for σ² is λ/d, as at α = 1."""
    level = real("level", level, 0, 1, strict=True)

    def interval(s: Sample) -> Array:
        return estimators.spike_interval(_sigma2(s), s.n - s.center, level)

    return {
        "sigma2_hat": Statistic(_sigma2, _true_sigma2),
        "tau2_hat": Statistic(_tau2, _true_tau2),
        "sigma2_interval": Statistic(interval, _true_sigma2, interval=True),
    }
