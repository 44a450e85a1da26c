"""Equations 9 to 11: the limits of an observation's norm, and of the distance between two."""

import numpy as np

from hdlss_jax.limits.arguments import check_plain_model
from hdlss_jax.limits.continuous import Mapped, ScaledChiSquare
from hdlss_jax.limits.laws import Law, PointMass, described, from_sample, with_tail_index
from hdlss_jax.limits.maps import ToPower
from hdlss_jax.limits.scores import draw_scores, sample
from hdlss_jax.limits.setting import Setting
from hdlss_jax.limits.theorems import eigenvalue_power
from hdlss_jax.model.growth import tail_growth
from hdlss_jax.model.scores import Gaussian
from hdlss_jax.model.spiked import SpikedModel


def limit_variances(model: SpikedModel) -> tuple[np.ndarray, float]:
    """What is left of each σ_j², and of τ², when squared lengths are divided by max(d^α, d)."""
    power = eigenvalue_power(model, 0)
    return np.array(model.variances) * (np.array(model.exponents) == power), tail_growth(model).tau2 * (power == 1)


def _length(model: SpikedModel, signs: tuple[int, ...], samples: int | None, seed: int) -> Law:
    """The limit law of the length of Σ_i signs[i]·X_i."""
    setting = Setting.of(model, check_plain_model(model).m, False, samples, seed)
    (variances, tau2), points = limit_variances(model), len(signs)
    sizes, steady = variances[variances > 0], not (tau2 and setting.noise_is_random)
    if steady and not len(sizes):
        return PointMass((points * tau2) ** 0.5)
    if steady and isinstance(model.spike_law, Gaussian) and sizes[0] == sizes[-1]:
        return Mapped(ScaledChiSquare(len(sizes), points * sizes[0]), ToPower(0.5, points * tau2))

    def draw(count: int, rng: np.random.Generator) -> np.ndarray:
        z, squares = draw_scores(model, points, count, rng)
        return np.sqrt((z @ signs) ** 2 @ variances + tau2 * squares.sum(1))

    law = from_sample(sample(setting, draw, points * model.m, 40 * points * model.m))
    spike_index = model.spike_law.tail_index if len(sizes) else np.inf
    return with_tail_index(law, spike_index if steady else min(spike_index, model.scores.tail_index))


def norm(model: SpikedModel, *, samples: int | None = None, seed: int = 0) -> Law:
    """The limit law of ‖X_i‖/√max(d^α, d).

    Args:
        model: the population.
        samples, seed: how many draws, and which, if the law has no formula. By default there are up to 100,000.

    Returns:
        The `Law` of τ for α < 1, √(‖Y_i‖² + τ²) for α = 1, and ‖Y_i‖ for α > 1, where
        Y_i = (σ_1 Z_1i, …, σ_m Z_mi) over the spikes with the largest exponent.

    >>> norm(SpikedModel(alpha=0.5, tau2=4))
    <Law of ‖X_i‖/√max(d^α, d): point mass at 2>
    """
    return described(_length(model, (1,), samples, seed), "‖X_i‖/√max(d^α, d)")


def distance(model: SpikedModel, *, samples: int | None = None, seed: int = 0) -> Law:
    """The limit law of ‖X_i − X_j‖/√max(d^α, d).

    Args:
        model, samples, seed: as for `norm`.

    Returns:
        The `Law` that `norm` gives, with Y_i − Y_j for Y_i and 2τ² for τ².

    >>> distance(SpikedModel(alpha=0.5, tau2=2))
    <Law of ‖X_i − X_j‖/√max(d^α, d): point mass at 2>
    """
    return described(_length(model, (1, -1), samples, seed), "‖X_i − X_j‖/√max(d^α, d)")
