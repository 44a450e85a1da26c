"""A spiked model fitted to a data matrix, and what it says about the sample's components."""

from typing import Any

import numpy as np
from scipy import special

from hdlss_jax import estimators
from hdlss_jax._checks import InputError, integer, real
from hdlss_jax.data.pca import gram_matrix, principal_axes
from hdlss_jax.inference import halves
from hdlss_jax.inference.counting import count_spikes
from hdlss_jax.inference.dependence import check_independent, check_pairs
from hdlss_jax.inference.noise import FLOOR, Split, best_split, scale_law
from hdlss_jax.inference.posterior import Draws, draw_populations
from hdlss_jax.inference.report import Fit, Remark1
from hdlss_jax.inference.sizes import check_data, check_draws, most_spikes
from hdlss_jax.inference.transforms import choose_transformation
from hdlss_jax.model.scores import Gaussian, MultivariateT
from hdlss_jax.model.spiked import SpikedModel
from hdlss_jax.model.tails import Flat, Steps, Tail

_DRAW_CELLS = 2**22
_MOST_EXCESS = 1.1  # of the spikes' variance over that of as many sample components


def _tail(found: Split, d: int) -> Tail:
    """A tail with the effective dimension that was seen: flat if it may be, and else flat over that many rows."""
    rows = d - found.spikes
    if found.dimension >= rows - 1 or special.chdtrc(found.freedom, found.scatter * rows / 2) > 0.05:
        return Flat()
    share = max(1, round(found.dimension)) / rows
    return Steps((1, 0), (share, 1 - share))


def _remark1(values: np.ndarray, vectors: np.ndarray, trace: float, d: int, level: float) -> Remark1:
    """Remark 1 for centred data, from the leading eigenpairs of their dual."""
    rank, ell = len(vectors) - 1, values / d
    tau2 = max(float(estimators.noise_level(ell, trace / d - ell.sum(), rank)), 0.0)
    sigma2 = estimators.spike_sizes(ell, tau2, rank)
    # The standardised scores tend to the eigenvector times a χ variable, the same one that σ̂²/σ² holds.
    lengths = np.sqrt(rank / estimators.spike_interval(np.ones(()), rank, level))
    return Remark1(sigma2, tau2, estimators.spike_interval(sigma2, rank, level), np.sort(vectors[..., None] * lengths))


def fit(
    X: Any,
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
        spikes: how many, up to 20; by default chosen by simulation.
        transform: "none", "log", "log-cpm" or "scale"; by default the usual one for such data.
        level: of the intervals.
        replicates: how many populations are drawn for the means and intervals.
        seed: of the simulations. It is fixed by default, so that the same data give the same report.

    >>> import hdlss_jax as hd
    >>> found = fit(hd.draw(hd.SpikedModel(sigma2=(9, 1)), n=20, d=500, seed=0))
    >>> found.spikes, found.angle_intervals.shape
    (2, (2, 2))
    """
    (x, given), level = check_data(X, spikes), real("level", level, 0, 1, strict=True)
    (n, d), count = x.shape, check_draws(replicates)
    # A stream for each step, so that giving the number of spikes that was chosen changes nothing else.
    counting, drawing, halving = np.random.default_rng(integer("seed", seed, 0, 2**64 - 1)).spawn(3)
    transformation = choose_transformation(x, transform)
    x = transformation.apply(x)
    gram = gram_matrix(x)
    unit = float(gram.trace())
    if not unit > (1e-15 * float(abs(x[0].astype(float)).max())) ** 2 * x.size:
        raise InputError("X has no variation: all its samples are the same")
    gram /= unit
    source = getattr(X, "source", None) if isinstance(X, np.ndarray) else None
    names = source.samples if source else None
    check_independent(gram, max(most_spikes(n), given or 0), d, names)
    values, vectors = principal_axes(gram)
    m = count_spikes(gram, d, counting) if given is None else given
    if m > len(values):
        raise InputError(f"spikes={m} is more than the centred data's rank, {len(values)}")
    found = best_split(gram, m)
    check_pairs(found, names)

    size, weights = max(1, _DRAW_CELLS // (n * max(m, 1))), vectors[:, :m] / np.sqrt(values[:m])
    parts = (draw_populations(drawing, found, weights, d, min(size, count - at)) for at in range(0, count, size))
    draws = Draws(*map(np.concatenate, zip(*parts, strict=True)))
    df, mean_square = scale_law(found, drawing, count)
    angles = np.arccos(np.minimum(abs(np.diagonal(draws.products, axis1=2, axis2=3)), 1))
    subspace = np.arccos(np.minimum(np.linalg.norm(draws.products, axis=3), 1))
    sizes, levels = draws.spikes * unit / d, draws.noise * unit / (d - m)
    draws.scores[...] /= np.sqrt(mean_square)[:, None, None]

    def interval(drawn: np.ndarray) -> np.ndarray:
        if not drawn.size:
            return np.empty((*drawn.shape[1:], 2))
        return np.moveaxis(np.quantile(drawn, [(1 - level) / 2, (1 + level) / 2], axis=0), 0, -1)

    # For one Gaussian spike, the harmonic mean is Remark 1's estimate.
    observed = np.mean(found.scales**2)  # which holds the model's variance to the data's, whatever the scales' law
    sigma2, tau2 = observed / (1 / sizes[:, 0]).mean(0), float(observed * np.median(levels))
    if found.scaled and m:  # dividing by the scales inflates spikes whose scores do not grow with them
        sigma2 *= min(1, _MOST_EXCESS * values[:m].sum() * unit / (n - 1) / d / sigma2.sum())
    law = MultivariateT(float(f"{df:.3g}")) if found.scaled else Gaussian()
    model = SpikedModel(tuple(sigma2.tolist()) or 0.0, 1.0, tau2, _tail(found, d), law)
    order, kept = halving.permutation(n), values[: n - 2]
    shuffled = gram[np.ix_(order, order)] * unit
    return Fit(
        n=n,
        d=d,
        level=level,
        seed=seed,
        chosen=given is None,
        source=source,
        transformation=transformation,
        model=model,
        sigma2=sigma2,
        sigma2_intervals=interval(sizes[:, 1] * mean_square[:, None]),
        tau2=tau2,
        tau2_interval=interval(levels * mean_square),
        effective_dimension=min(found.dimension, d - m) if found.noise[0] > FLOOR * found.values[0] else 0.0,
        effective_dimension_interval=interval(draws.dimension),
        sample_scales=found.scales / np.median(found.scales),
        eigenvalues=values * unit / (n - 1),
        noise_reduction=estimators.noise_reduction(kept, 1 - kept.sum(), n - 1) * unit / (n - 1),
        cross_data_matrix=estimators.cross_data_matrix(shuffled)[0] if n > 3 else np.empty(0),
        angles=angles[:, 0].mean(0),
        angle_intervals=interval(angles[:, 1]),
        subspace_angles=subspace[:, 0].mean(0),
        subspace_angle_intervals=interval(subspace[:, 1]),
        scores=vectors[:, :m] * np.sqrt(n - 1),
        score_intervals=interval(draws.scores),
        observed_agreement=halves.observed_agreement(halving, gram) if n > 3 else np.nan,
        predicted_agreement=halves.predicted_agreement(halving, model, n, d) if n > 3 else np.nan,
        remark1=_remark1(values[:m] * unit, vectors[:, :m], unit, d, level),
    )
