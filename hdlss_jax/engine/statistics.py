"""Ready-made statistics for `simulate` and `study`. Each function gives a dictionary; join them with `|`.

`pca`, `noise_reduction`, `cross_data_matrix` and `remark_one` are compiled, and suit millions of replicates. They
estimate the first min(m, components) spikes, with the divisor n − 1 when the run centres its data. The others run the
functions of `hd.estimators` as procedures, and judge their scores too.

>>> sorted(pca() | noise_reduction())
['nr_angles', 'nr_eigenvalues', 'pca_eigenvalues']
"""

import functools

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hdlss_jax import estimators
from hdlss_jax._checks import InputError, real
from hdlss_jax.backend.arrays import safe_sqrt
from hdlss_jax.engine.estimator_procedures import (
    adjusted_pca,
    cross_data_pca,
    james_stein,
    noise_reduced_pca,
    plain_pca,
    shrunk_pca,
    sparse_pca,
    spike_counts,
)
from hdlss_jax.engine.evaluation import Sample, Statistic
from hdlss_jax.estimators.formulas import halves, standardised
from hdlss_jax.linalg.reflections import ROUNDING

__all__ = [
    "adjusted_pca", "cross_data_matrix", "cross_data_pca", "james_stein", "noise_reduced_pca", "noise_reduction", "pca",
    "plain_pca", "remark_one", "shrunk_pca", "sparse_pca", "spike_counts",
]  # fmt: skip


def _reported(s: Sample, values: Array) -> Array:
    return values[: min(len(s.sigma2), s.components)]


def _rank(s: Sample, needed: int, name: str) -> int:
    if s.n - s.center < needed:
        raise InputError(f"statistics: {name} needs n of at least {needed + s.center} here, not {s.n}")
    return s.n - s.center


def _spikes(s: Sample) -> Array:
    return _reported(s, s.population_eigenvalues)


def _leading_and_rest(s: Sample, count: int) -> tuple[Array, Array]:
    """The leading ℓ = nλ̂/d, and the sum of the others, which the trace would lose under a large spike."""
    values = jnp.pad(s.eigenvalues * (s.n / s.d), (0, count))  # null components are not in the sample
    return values[:count], values[count:].sum()


def _sample_eigenvalues(s: Sample) -> Array:
    return _reported(s, s.eigenvalues) * (s.n / (s.n - s.center))


def pca() -> dict[str, Statistic]:
    """The sample eigenvalues, as estimates of the spikes.

    Returns:
        `pca_eigenvalues`.

    >>> list(pca())
    ['pca_eigenvalues']
    """
    return {"pca_eigenvalues": Statistic(_sample_eigenvalues, _spikes)}


def _reduced_eigenvalues(s: Sample) -> Array:
    count = len(_spikes(s))
    rank = _rank(s, count + 1, "noise reduction")
    return estimators.noise_reduction(*_leading_and_rest(s, count), rank) * (s.d / rank)


def _sample_angles(s: Sample) -> Array:
    return _reported(s, s.angles)


def noise_reduction() -> dict[str, Statistic]:
    """Yata and Aoshima's noise reduction. It rescales PCA's directions, so its angles are PCA's.

    Returns:
        `nr_eigenvalues` and `nr_angles`.

    >>> list(noise_reduction())
    ['nr_eigenvalues', 'nr_angles']
    """
    return {"nr_eigenvalues": Statistic(_reduced_eigenvalues, _spikes), "nr_angles": Statistic(_sample_angles, 0.0)}


def _crossed(s: Sample) -> tuple[Array, Array, Array]:
    """The estimates over d, and for each estimated direction its entries (m, k) and its squared length in the tail.

    In the dual, a spike far below the first would be lost to rounding. So each half of the observations is first
    turned to make its spike rows triangular, which keeps the large entries in the corner of the cross matrix.
    """
    count, m = len(_spikes(s)), len(s.sigma2)
    if s.y.any():
        raise InputError(
            "statistics: the cross data matrix needs the observations in random order, which classes are not; "
            "use hd.statistics.cross_data_pca"
        )
    _rank(s, 2 * count + s.center, "the cross data matrix")
    roots = jnp.sqrt(s.population_eigenvalues[:m] / s.d)
    bases, triangles = [], []
    for part in halves(s.n):
        half = standardised(np.eye(s.n)[part], s.center).T
        turn, triangle = jnp.linalg.qr(half.T @ s.spike_scores, mode="complete")
        is_rounding = jnp.abs(triangle) < ROUNDING * s.n * jnp.linalg.norm(s.spike_scores, axis=0)
        bases.append(half @ turn)
        triangles.append(jnp.where(is_rounding, 0, triangle) * roots)
    cross = triangles[0] @ triangles[1].T + bases[0].T @ s.tail_gram @ bases[1]
    left, values, right = lax.linalg.svd(cross, full_matrices=False, algorithm=lax.linalg.SvdAlgorithm.QR)
    first, second = left[:, :count], right[:count].T
    weights = bases[0] @ first + bases[1] @ second
    return (
        values[:count],
        triangles[0].T @ first + triangles[1].T @ second,
        jnp.sum(weights * (s.tail_gram @ weights), 0),
    )


def _crossed_eigenvalues(s: Sample) -> Array:
    return _crossed(s)[0] * s.d


def _crossed_angles(s: Sample) -> Array:
    _, entries, in_tail = _crossed(s)
    own = np.eye(len(entries), entries.shape[1])
    return jnp.arctan2(safe_sqrt(jnp.sum(entries**2 * (1 - own), 0) + in_tail), jnp.abs(jnp.sum(entries * own, 0)))


def cross_data_matrix() -> dict[str, Statistic]:
    """Yata and Aoshima's cross data matrix, with the observations split in their order.

    Returns:
        `cdm_eigenvalues`, and `cdm_angles` between its directions and the population's.

    >>> list(cross_data_matrix())
    ['cdm_eigenvalues', 'cdm_angles']
    """
    return {"cdm_eigenvalues": Statistic(_crossed_eigenvalues, _spikes), "cdm_angles": Statistic(_crossed_angles, 0.0)}


def _tau2(s: Sample) -> Array:
    m = len(s.sigma2)
    return estimators.noise_level(*_leading_and_rest(s, m), _rank(s, m + 1, "Remark 1"))


def _sigma2(s: Sample) -> Array:
    return estimators.spike_sizes(_leading_and_rest(s, len(_spikes(s)))[0], _tau2(s), s.n - s.center)


def _sigma2_interval(level: float, s: Sample) -> Array:
    return estimators.spike_interval(_sigma2(s), s.n - s.center, level)


def _true_tau2(s: Sample) -> Array:
    return s.tail_sum / jnp.maximum(s.d - len(s.sigma2), 1)


def _true_sigma2(s: Sample) -> Array:
    return _spikes(s) / s.d


def remark_one(level: float = 0.95) -> dict[str, Statistic]:
    """The estimates of the paper's Remark 1. The truth for σ² is λ/d, as at α = 1.

    Args:
        level: of the interval, which assumes one Gaussian spike well above the noise.

    Returns:
        `sigma2_hat`, `tau2_hat` and `sigma2_interval`.

    >>> remark_one(0.9)["sigma2_interval"].interval
    True
    """
    interval = functools.partial(_sigma2_interval, real("level", level, 0, 1, strict=True))
    return {
        "sigma2_hat": Statistic(_sigma2, _true_sigma2),
        "tau2_hat": Statistic(_tau2, _true_tau2),
        "sigma2_interval": Statistic(interval, _true_sigma2, interval=True),
    }
