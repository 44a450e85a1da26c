"""The estimators of a data matrix as procedures, each judged against the truth. `hd.statistics` exports them."""

import functools
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from hdlss_jax import estimators
from hdlss_jax._checks import InputError, brief, flag
from hdlss_jax.estimators.counts import usual_most
from hdlss_jax.estimators.sample import Estimate
from hdlss_jax.procedures.procedure import DataSet, Procedure

Estimator = Callable[[DataSet, bool], Estimate]  # of a data set, and of whether to centre it


def _root_mean_square(scores: np.ndarray) -> np.ndarray:
    return np.sqrt(np.mean(scores**2, 0))


def _judged(estimator: Estimator, center: bool, data: DataSet) -> dict[str, np.ndarray]:
    estimate = estimator(data, center)
    w, u = estimate.directions, data.U[: len(estimate.directions)]
    cosines, true_scores = np.sum(w * u, 1), (data.X - estimate.mean) @ u.T
    scores = estimate.scores * np.where(np.sum(estimate.scores * true_scores, 0) < 0, -1, 1)
    spikes = data.U[: data.spikes]
    inside = w @ spikes.T
    answers = {
        "eigenvalues": estimate.eigenvalues,
        "angles": np.arctan2(np.linalg.norm(w - cosines[:, None] * u, axis=1), np.abs(cosines)),
        "subspace_angles": np.arctan2(np.linalg.norm(w - inside @ spikes, axis=1), np.linalg.norm(inside, axis=1)),
        "score_errors": _root_mean_square(scores - true_scores) / _root_mean_square(true_scores),
        "score_scales": _root_mean_square(scores) / _root_mean_square(true_scores),
    }
    if len(data.X_test):
        true_size = _root_mean_square((data.X_test - estimate.mean) @ u.T)
        answers["test_score_scales"] = _root_mean_square(estimate.transform(data.X_test)) / true_size
    return answers


def _truths(most: int | None, data: DataSet) -> dict[str, np.ndarray | float]:
    errors = dict.fromkeys(("angles", "subspace_angles", "score_errors"), 0.0)
    scales = dict.fromkeys(("score_scales", "test_score_scales")[: 1 + bool(len(data.X_test))], 1.0)
    return {"eigenvalues": data.population_eigenvalues[: data.spikes][:most], **errors, **scales}


def _procedure(estimator: Estimator, center: bool, invariant: bool = True, most: int | None = None) -> Procedure:
    """`most` is the number of spikes that the estimator is limited to, if any."""
    judged = functools.partial(_judged, estimator, flag("center", center))
    return Procedure(judged, functools.partial(_truths, most), invariant=invariant)


def _of_matrix(estimator: Callable[..., Estimate], data: DataSet, center: bool) -> Estimate:
    return estimator(data.X, data.spikes, center=center)


def plain_pca(center: bool = True) -> dict[str, Procedure]:
    """`hd.estimators.pca`, judged as the other estimators are. Its cost is free of d.

    Args:
        center: whether the estimator subtracts the mean. This is apart from the `center` of the run's own fields.

    Returns:
        The procedure `plain`. Its variables have an entry for each spike: `plain_eigenvalues`; `plain_angles` and
        `plain_subspace_angles`; `plain_score_errors` and `plain_score_scales`, the root mean squares of the scores'
        errors and of the scores, over that of the true scores; and with `test=`, `plain_test_score_scales`.

    >>> import hdlss_jax as hd
    >>> result = hd.simulate(hd.SpikedModel(), n=10, d=1e12, replicates=5, statistics=plain_pca())
    >>> result.statistics["plain_score_scales"].shape
    (5, 1)
    """
    return {"plain": _procedure(functools.partial(_of_matrix, estimators.pca), center)}


def noise_reduced_pca(center: bool = True) -> dict[str, Procedure]:
    """`hd.estimators.noise_reduced_pca`, with its scores. Its cost is free of d.

    Args:
        center: as for `plain_pca`.

    Returns:
        The procedure `reduced`, with variables like those of `plain_pca`.

    >>> list(noise_reduced_pca())
    ['reduced']
    """
    return {"reduced": _procedure(functools.partial(_of_matrix, estimators.noise_reduced_pca), center)}


def _crossed(data: DataSet, center: bool) -> Estimate:
    return estimators.cross_data_pca(data.X, data.spikes, center=center, seed=int(data.rng.integers(2**63)))


def cross_data_pca(center: bool = True) -> dict[str, Procedure]:
    """`hd.estimators.cross_data_pca`, with its scores and a random split. Its cost is free of d.

    Args:
        center: as for `plain_pca`.

    Returns:
        The procedure `crossed`, with variables like those of `plain_pca`.

    >>> list(cross_data_pca())
    ['crossed']
    """
    return {"crossed": _procedure(_crossed, center)}


def adjusted_pca(center: bool = True) -> dict[str, Procedure]:
    """`hd.estimators.adjusted_pca`. Its cost is free of d.

    Args:
        center: as for `plain_pca`.

    Returns:
        The procedure `adjusted`, with variables like those of `plain_pca`.

    >>> list(adjusted_pca())
    ['adjusted']
    """
    return {"adjusted": _procedure(functools.partial(_of_matrix, estimators.adjusted_pca), center)}


def sparse_pca(center: bool = True) -> dict[str, Procedure]:
    """`hd.estimators.sparse_pca`. It thresholds variables, so it needs whole data sets and its cost grows with d.

    Args:
        center: as for `plain_pca`.

    Returns:
        The procedure `sparse`, with variables like those of `plain_pca`.

    >>> sparse_pca()["sparse"].invariant
    False
    """
    return {"sparse": _procedure(functools.partial(_of_matrix, estimators.sparse_pca), center, invariant=False)}


def _shrunk(coordinates: np.ndarray, data: DataSet, center: bool) -> Estimate:
    count = coordinates.shape[1]
    if count > len(data.U):
        raise InputError(f"references has coordinates along {count} directions, so the run needs directions={count}")
    return estimators.shrunk_pca(data.X, data.spikes, coordinates @ data.U[:count], center=center)


def shrunk_pca(references: ArrayLike, center: bool = True, name: str = "shrunk") -> dict[str, Procedure]:
    """`hd.estimators.shrunk_pca`, toward references that are placed beside the truth. Its cost is free of d.

    Args:
        references: the coordinates along u_1, u_2, … of one reference, or of several in rows. Coordinates past the
            spikes need the run's `directions=`.
        center: as for `plain_pca`.
        name: of the procedure, so that one run can hold several.

    Returns:
        That procedure, with variables like those of `plain_pca`.

    >>> list(shrunk_pca([0.6, 0.8]))
    ['shrunk']
    """
    try:
        coordinates = np.array(references, float, ndmin=2)
    except (TypeError, ValueError):
        raise InputError(f"references must be coordinates along u_1, u_2, …, not {brief(references)}") from None
    return {name: _procedure(functools.partial(_shrunk, coordinates), center)}


def _james_stein(data: DataSet, center: bool) -> Estimate:
    return estimators.james_stein(data.X, center=center)


def james_stein(center: bool = True) -> dict[str, Procedure]:
    """`hd.estimators.james_stein`, toward equal loadings. That reference needs whole data sets.

    `shrunk_pca` with one reference is the same estimator at a cost free of d.

    Args:
        center: as for `plain_pca`.

    Returns:
        The procedure `james_stein`, with variables like those of `plain_pca`, for the first spike.

    >>> list(james_stein())
    ['james_stein']
    """
    return {"james_stein": _procedure(_james_stein, center, invariant=False, most=1)}


def _counts(center: bool, data: DataSet) -> dict[str, int]:
    most = usual_most(min(len(data.X) - center, data.d))
    return {
        "tracy_widom": estimators.count_by_tracy_widom(data.X, most=most, center=center, d=data.d),
        "information": estimators.count_by_information(data.X, most=most, center=center, d=data.d),
        "skewness": estimators.count_by_skewness(data.X, most=most, center=center),
    }


def _true_count(data: DataSet) -> int:
    return int(np.count_nonzero(data.population_eigenvalues[: data.spikes]))


def spike_counts(center: bool = True) -> dict[str, Procedure]:
    """The three counts of `hd.estimators`, each up to 20 or half the rank. They need n ≥ 8, and are free of d.

    Args:
        center: as for `plain_pca`.

    Returns:
        The procedure `count`, with the variables `count_tracy_widom`, `count_information` and `count_skewness`.
        Their truth is the model's number of spikes.

    >>> import hdlss_jax as hd
    >>> result = hd.simulate(hd.SpikedModel((4, 2)), n=30, d=1e12, replicates=3, seed=0, statistics=spike_counts())
    >>> result.statistics["count_tracy_widom"].tolist()
    [2.0, 2.0, 2.0]
    """
    return {"count": Procedure(functools.partial(_counts, flag("center", center)), _true_count, invariant=True)}
