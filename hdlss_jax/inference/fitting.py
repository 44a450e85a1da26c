"""A spiked model fitted to a data matrix, and what it says about the sample's components."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from hdlss_jax import estimators
from hdlss_jax._checks import InputError, integer, real
from hdlss_jax.data.pca import gram_matrix, principal_axes
from hdlss_jax.estimators.formulas import score_inflation
from hdlss_jax.inference import halves
from hdlss_jax.inference.counting import count_spikes
from hdlss_jax.inference.intervals import Components, Estimate, holding, judge_components, widest_interval
from hdlss_jax.inference.noise import Split, best_split, scale_law
from hdlss_jax.inference.replicates import find_replicates, group_means
from hdlss_jax.inference.report import ROUGH, Fit, Projection, Remark1
from hdlss_jax.inference.sizes import FEWEST_SAMPLES, check_data, check_draws, check_samples
from hdlss_jax.inference.transforms import choose_transformation
from hdlss_jax.model.scores import Gaussian, MultivariateT
from hdlss_jax.model.spiked import SpikedModel
from hdlss_jax.model.tails import Flat, Steps, Tail

# The risk of finding that the tail is uneven when it is flat.
_UNEVEN_RISK = 0.05
# Given spikes are counted too, to find any that were left out. With more samples than this, counting is most of the
# cost and sampling turns the components little, so the caller's number is trusted.
_MOST_RECOUNTED = 200
# Each half of the samples needs two to have a component.
_FEWEST_TO_HALVE = 4
# Numbers of the matrix that are held in float64 at once.
_BLOCK_CELLS = 2**20


def _tail(parts: Split, d: int) -> Tail:
    """A tail with the effective dimension that was seen: flat if it may be, and else flat over that many rows."""
    rows = d - parts.spikes
    if parts.dimension >= rows - 1 or special.chdtrc(parts.freedom, parts.scatter * rows / 2) > _UNEVEN_RISK:
        return Flat()
    share = max(1, round(parts.dimension)) / rows
    return Steps((1, 0), (share, 1 - share))


def _noise(
    rng: np.random.Generator, parts: Split, tau2: float, d: int, level: float, count: int
) -> tuple[Estimate, Estimate, float]:
    """τ² and the tail's effective dimension, with their intervals, and the degrees of freedom of the scales' t law."""
    rows = d - parts.spikes
    dimensions = parts.draw_dimensions(rng, count, d)
    df, mean_squares = scale_law(rng, parts.scales, count)
    cells = len(parts.noise) * dimensions
    levels = tau2 * mean_squares * cells / rng.chisquare(cells)
    dimension = holding(min(parts.dimension, rows), widest_interval([dimensions], level))
    if parts.is_noiseless:
        dimension = holding(0.0, np.zeros(2))
    return holding(tau2, widest_interval([levels], level)), dimension, df


def _remark1(values: np.ndarray, vectors: np.ndarray, trace: float, d: int, level: float) -> Remark1:
    """Remark 1 for centred data, from the leading eigenpairs of their dual."""
    rank, ell = len(vectors) - 1, values / d
    tau2 = max(float(estimators.noise_level(ell, trace / d - ell.sum(), rank)), 0.0)
    sigma2 = estimators.spike_sizes(ell, tau2, rank)
    # The standardised scores tend to the eigenvector times a χ variable, the same one that σ̂²/σ² holds.
    lengths = np.sqrt(rank / estimators.spike_interval(np.ones(()), rank, level))
    return Remark1(sigma2, tau2, estimators.spike_interval(sigma2, rank, level), np.sort(vectors[..., None] * lengths))


def _projection(x: np.ndarray, values: np.ndarray, vectors: np.ndarray, noise: float) -> Projection:
    """The mean, directions and stretch for new samples, from the dual's leading eigenpairs and the mean of the rest."""
    n, d = x.shape
    mean, directions, width = np.empty(d), np.empty((len(values), d)), max(1, _BLOCK_CELLS // n)
    for start in range(0, d, width):
        columns = slice(start, start + width)
        mean[columns] = np.mean(x[:, columns], 0, float)
        directions[:, columns] = (vectors / np.sqrt(values)).T @ (x[:, columns] - mean[columns])
    return Projection(mean, directions, score_inflation(values, noise))


def _count(rng: np.random.Generator, gram: np.ndarray, d: int, given: int | None) -> int:
    """How many components stand out from the noise."""
    if given is None or (given and FEWEST_SAMPLES <= len(gram) <= _MOST_RECOUNTED):
        return count_spikes(rng, gram, d)
    return given


def _no_components(n: int) -> Components:
    nothing = Estimate(np.empty(0), np.empty((0, 2)))
    return Components(nothing, nothing, nothing, np.empty((n, 0, 2)), np.empty(0))


def fit(
    X: ArrayLike,
    spikes: int | None = None,
    *,
    transform: str | None = None,
    level: float = 0.95,
    replicates: int = 2000,
    seed: int = 0,
) -> Fit:
    """Fit a spiked model, and find how far each principal component is from the truth.

    Args:
        X: (n, d), samples in rows, as `dual_pca` takes it. The mean sample is subtracted.
        spikes: how many, up to 20; by default as many as stand out from the noise.
        transform: "none", "log", "log-cpm" or "scale". By default counts get "log-cpm", raw intensities "log",
            variables in different units "scale", and all else "none". The report says which.
        level: of the intervals.
        replicates: how many populations are drawn for the means and intervals.
        seed: of those draws. It is fixed by default, so that the same data give the same report.

    Returns:
        A `Fit`, which prints as a report.

    >>> import hdlss_jax as hd
    >>> result = fit(hd.draw(hd.SpikedModel(sigma2=(9, 1)), n=20, d=500, seed=0))
    >>> result.spikes, result.angle_intervals.shape
    (2, (2, 2))
    """
    (x, given), level = check_data(X, spikes), real("level", level, 0, 1, strict=True)
    (n, d), count, seed = x.shape, check_draws(replicates), integer("seed", seed, 0, 2**64 - 1)
    # A stream for each step, so that giving the number of spikes that was chosen changes nothing else.
    counting, drawing, halving = np.random.default_rng(seed).spawn(3)
    transformation = choose_transformation(x, transform)
    x = transformation.apply(x)

    # All that follows works on the Gram matrix scaled to trace 1, so that no units can overflow.
    gram = gram_matrix(x)
    unit = float(gram.trace())
    if not unit > (np.finfo(float).resolution * float(abs(x[0].astype(float)).max())) ** 2 * x.size:
        after = f" after transform={transformation.name!r}" * (transformation.name != "none")
        raise InputError(f"X has no variation{after}: all its samples are the same")
    gram /= unit
    values, vectors = principal_axes(gram)

    # The components are those of all the samples. Their errors are judged from the independent ones.
    groups = find_replicates(gram)
    independent = group_means(gram, groups)
    check_samples(len(independent), given, "distinct samples")
    counted = _count(counting, independent, d, given)
    m = counted if given is None else given
    if m > len(values):
        raise InputError(f"spikes={m} is more than the centred data's rank, {len(values)}")
    parts, components = best_split(independent, m), _no_components(len(independent))
    if m:
        weights = np.zeros((len(independent), m))
        np.add.at(weights, groups, vectors[:, :m] / np.sqrt(values[:m]))
        below_all = parts if counted <= m else best_split(independent, counted)
        components = judge_components(drawing, independent, below_all, weights, d, level, count)

    # No spike exceeds the sample's eigenvalue, and the tail has only the variance that the spikes leave.
    shares = values[:m] / (n - 1)
    sigma2 = holding(np.minimum(components.eigenvalues.value, shares), components.eigenvalues.interval)
    left = 0.0 if parts.is_noiseless else max(1 / (n - 1) - np.minimum(components.variances, shares).sum(), 0.0)
    tau2, dimension, df = _noise(drawing, parts, left * unit / (d - m), d, level, count)
    # A component that is neither counted nor placed within 60° may be any of the noise's directions.
    may_be_noise = (np.arange(m) >= counted) & (components.angles.interval[:, 1] > ROUGH)
    components.angles.interval[may_be_noise, 1] = np.pi / 2
    sigma2.interval[may_be_noise, 0] = np.minimum(sigma2.interval[may_be_noise, 0], left / (d - m))
    law = MultivariateT(float(f"{df:.3g}")) if np.isfinite(df) else Gaussian()
    model = SpikedModel(tuple((sigma2.value * unit / d).tolist()) or 0.0, 1.0, float(tau2.value), _tail(parts, d), law)

    observed, predicted, crossed = np.nan, np.nan, np.empty(0)
    if len(independent) >= _FEWEST_TO_HALVE:
        order = halving.permutation(len(independent))
        crossed = estimators.cross_data_matrix(independent[np.ix_(order, order)])[0] * unit
        observed = halves.observed_agreement(halving, independent)
        predicted = halves.predicted_agreement(seed, model, len(independent), d)
    kept, noise = values[: n - 2], values[m:].sum() / (len(independent) - 1 - m)
    members = (tuple(np.flatnonzero(groups == group).tolist()) for group in range(len(independent)))
    return Fit(
        n=n,
        d=d,
        level=level,
        seed=seed,
        chosen=given is None,
        source=getattr(X, "source", None) if isinstance(X, np.ndarray) else None,
        transformation=transformation,
        replicate_groups=tuple(group for group in members if len(group) > 1),
        model=model,
        sigma2=sigma2.value * unit / d,
        sigma2_intervals=sigma2.interval * unit / d,
        tau2=float(tau2.value),
        tau2_interval=tau2.interval,
        effective_dimension=float(dimension.value),
        effective_dimension_interval=dimension.interval,
        sample_scales=(parts.scales / np.median(parts.scales))[groups],
        eigenvalues=values * unit / (n - 1),
        noise_reduction=estimators.noise_reduction(kept, 1 - kept.sum(), n - 1) * unit / (n - 1),
        cross_data_matrix=crossed,
        angles=components.angles.value,
        angle_intervals=components.angles.interval,
        subspace_angles=components.subspace_angles.value,
        subspace_angle_intervals=components.subspace_angles.interval,
        scores=vectors[:, :m] * np.sqrt(n - 1),
        score_intervals=holding(vectors[:, :m] * np.sqrt(n - 1), components.score_intervals[groups]).interval,
        observed_agreement=observed,
        predicted_agreement=predicted,
        remark1=_remark1(values[:m] * unit, vectors[:, :m], unit, d, level),
        projection=_projection(x, values[:m] * unit, vectors[:, :m], noise * unit),
    )
