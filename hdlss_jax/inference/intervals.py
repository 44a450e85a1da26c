"""How far the sample's components are from the truth, by resampling and by the model. The wider answer stands."""

from typing import NamedTuple

import numpy as np

from hdlss_jax.inference.noise import Split, scale_law
from hdlss_jax.inference.posterior import draw_directions, score_scales
from hdlss_jax.inference.resampling import Bootstrap

# Components after the last spike that are followed too, since one of them may be the true direction.
_RUNNERS_UP = 2
# The share of an angle's risk that goes to its lower end. The verdicts rest on the upper end, which gets the rest.
_LOWER_RISK = 0.2
# Scores held at once for a batch of draws.
_BATCH_CELLS = 2**22
# A resample costs n² operations for each component, so many samples get fewer resamples, each used several times.
_RESAMPLE_BUDGET, _FEWEST_RESAMPLES = 2e7, 200


class Estimate(NamedTuple):
    """Values, and their intervals with (lower, upper) on the last axis."""

    value: np.ndarray
    interval: np.ndarray


class Components(NamedTuple):
    """What is known of the m leading components. Variances are in the units of the Gram matrix."""

    eigenvalues: Estimate
    angles: Estimate
    subspace_angles: Estimate
    score_intervals: np.ndarray  # (independent samples, m, 2)
    variances: np.ndarray  # (m,) the sample's eigenvalues without the noise, before any correction for bias


def widest_interval(draws: list[np.ndarray], level: float, lower_share: float = 0.5) -> np.ndarray:
    """The least interval that holds that of each set of draws, which lie along the first axis."""
    below = lower_share * (1 - level)
    ends = np.array([np.quantile(drawn, [below, below + level], axis=0) for drawn in draws])
    return np.stack([ends[:, 0].min(0), ends[:, 1].max(0)], -1)


def holding(value: np.ndarray | float, interval: np.ndarray) -> Estimate:
    """An estimate with its interval, widened if need be to hold it."""
    ends = np.minimum(interval[..., 0], value), np.maximum(interval[..., 1], value)
    return Estimate(np.asarray(value), np.stack(ends, -1))


def _angles(cosines: list[np.ndarray], least: np.ndarray, level: float) -> Estimate:
    """The mean angle over all the sets of draws, and an interval that reaches down to `least` at least."""
    angles = [np.arccos(np.minimum(abs(drawn), 1)) for drawn in cosines]
    interval = widest_interval(angles, level, _LOWER_RISK)
    interval[:, 0] = np.minimum(interval[:, 0], least)
    return holding(np.mean([drawn.mean(0) for drawn in angles], 0), interval)


def judge_components(
    rng: np.random.Generator, gram: np.ndarray, parts: Split, weights: np.ndarray, d: int, level: float, count: int
) -> Components:
    """Estimates and intervals for the directions û_i = X′·weights[:, i], from `count` draws of the population.

    `gram` is the centred XX′ of independent samples, and `parts` is its split below every spike that it shows.
    """
    n, m = weights.shape
    k = min(parts.spikes + _RUNNERS_UP, n - 2)
    bootstrap, scales = Bootstrap(gram, parts, k, d), score_scales(weights, parts.scales)
    size = max(1, _BATCH_CELLS // (n * k))
    share = min(1, max(_RESAMPLE_BUDGET / n**2, _FEWEST_RESAMPLES) / count)
    batches = []
    for done in range(0, count, size):
        draws = min(size, count - done)
        resampled = bootstrap.draw(rng, int(np.ceil(share * draws)))
        eigenvalues, scores = draw_directions(rng, np.resize(resampled.scores, (draws, n, k)), scales)
        eigenvalues, scores = eigenvalues[:, :m] * scale_law(rng, scales, draws)[1][:, None], scores[:, :, :m]
        products = weights.T @ scores  # û_i′u_j
        signs = np.where(np.diagonal(products, axis1=1, axis2=2) < 0, -1, 1)
        standard = (scores * (signs / np.sqrt(eigenvalues))[:, None]).astype(np.float32)
        batches.append(
            (resampled.variances[:, :m], weights.T @ resampled.scores[:, :, :m], eigenvalues, products, standard)
        )
    resampled_values, resampled_products, values, products, standard = map(np.concatenate, zip(*batches, strict=True))

    # Resampling overstates a leading eigenvalue by about as much as sampling did.
    variances = bootstrap.variances[:m]
    corrected = np.minimum.accumulate(variances * np.minimum(1, variances / resampled_values.mean(0)))
    gaussian = variances * (n - 1) / rng.chisquare(n - 1, (count, 1))  # Remark 1's law
    # White noise forces an angle on every data set. Uneven noise has a few large directions, which by luck may miss
    # the component, so the least angle falls with the noise's evenness. The square is what calibration on real
    # populations asks for, where a sample may be most of its population.
    forced = np.arcsin(np.sqrt(np.minimum(bootstrap.noise @ weights**2, 1)))
    least, both = forced * parts.evenness(d) ** 2, (resampled_products, products)
    return Components(
        eigenvalues=holding(corrected, widest_interval([resampled_values, values, gaussian], level)),
        angles=_angles([np.diagonal(drawn, axis1=1, axis2=2) for drawn in both], least, level),
        subspace_angles=_angles([np.linalg.norm(drawn, axis=2) for drawn in both], least, level),
        score_intervals=widest_interval([standard], level),
        variances=variances,
    )
