"""Off the boundary the angle tends to 0 or π/2. Magnified by a power of d, it has a limit law again."""

import dataclasses
import math

import numpy as np
from numpy.typing import ArrayLike

from hdlss_jax._checks import InputError, integer
from hdlss_jax.limits.arguments import as_numbers, check_plain_model
from hdlss_jax.limits.conditions import BOUNDARY, spike_regime
from hdlss_jax.limits.continuous import Mapped, ScaledChiSquare
from hdlss_jax.limits.laws import Law, described, from_sample, with_tail_index
from hdlss_jax.limits.maps import ToPower
from hdlss_jax.limits.moments import eigenvalue_tail_index, inverse_root_tail_index
from hdlss_jax.limits.quadrature import bisect
from hdlss_jax.limits.sampling import Components, sample_limit
from hdlss_jax.limits.scores import sample
from hdlss_jax.limits.setting import Setting
from hdlss_jax.limits.theorems import subspace_angle
from hdlss_jax.model.growth import EXPONENT_TOLERANCE, tail_growth
from hdlss_jax.model.scores import Gaussian
from hdlss_jax.model.spiked import SpikedModel
from hdlss_jax.model.tails import Flat


def _excess(model: SpikedModel, component: int) -> tuple[int, float]:
    """The checked component, and how far its α is above the boundary."""
    i, growth = integer("component", component, 0, check_plain_model(model).m - 1), tail_growth(model)
    if not (growth.level and all(model.variances)):
        raise InputError("model has no rescaled angle: it needs sigma2 > 0 and a tail whose sum grows as a power of d")
    regime = spike_regime(model.variances[i], model.exponents[i], growth)
    return i, 0.0 if regime == BOUNDARY else model.exponents[i] - growth.boundary


def rescale_angle(model: SpikedModel, d: float, angles: ArrayLike, *, component: int = 0) -> np.ndarray:
    """The statistic whose law `rescaled_angle` gives.

    Args:
        model, d: the population and its dimension.
        angles: simulated angles θ between û_i and the spike subspace.
        component: i, from 0.

    Returns:
        d^((α−1)/2)·θ for α ≥ 1, and d^(1−α)·cos²θ for α < 1.

    >>> rescale_angle(SpikedModel(alpha=2), 100, [0.03]).tolist()
    [0.3]
    """
    excess, theta = _excess(model, component)[1], as_numbers("angles", angles)
    size = float(model.check_d(d))
    return size ** (excess / 2) * theta if excess >= 0 else size**-excess * np.cos(theta) ** 2


def _through_eigenvalue(setting: Setting, i: int, power: float) -> Law:
    """The law of (φ_i/τ²)^power."""
    level = setting.growth.level
    bare = dataclasses.replace(setting, model=dataclasses.replace(setting.model, tau2=0, tail=Flat()))
    group = bare.group(i)
    assert group  # with no tail, every spike that has a variance is in one

    def statistic(limit: Components) -> np.ndarray:
        with np.errstate(divide="ignore"):  # a singular W′W leaves an angle that does not shrink
            return (limit.values[:, 0] * (limit.powers[:, 0] == group.alpha) / level) ** power

    law: Law
    if bare.has_formula(group):
        law = Mapped(group.eigenvalue(i, level), ToPower(power))
    else:
        law = from_sample(sample_limit(bare, [i], statistic))
    index = eigenvalue_tail_index(bare, i) if power > 0 else inverse_root_tail_index(bare, group, i)
    return with_tail_index(law, index)


def _against_goe(setting: Setting, ratio: float) -> Law:
    """The law of ratio·(z′v)², where v is the top eigenvector of ratio·zz′ + GOE."""
    df = setting.n - setting.center
    size = min(df, math.ceil(12 * df ** (1 / 3)))  # the top eigenvector has vanished by this row

    def draw(count: int, rng: np.random.Generator) -> np.ndarray:
        # With z along the first axis, the GOE can be taken in its tridiagonal form.
        spike = ratio * rng.chisquare(df, count)
        diagonal = rng.normal(0, 2**0.5, (size, count))
        squares = rng.chisquare(df - np.arange(1, size)[:, None], (size - 1, count))
        diagonal[0] += spike

        def pivots(x: np.ndarray) -> np.ndarray:  # of x − matrix, from the bottom: all positive above its spectrum
            rows = x - diagonal
            for row in range(size - 2, -1, -1):
                rows[row] -= squares[row] / rows[row + 1]
            return rows

        ceiling = diagonal.max(0) + 2 * np.sqrt(squares.max(0, initial=1))
        with np.errstate(divide="ignore"):
            top = bisect(lambda x: pivots(x).min(0) <= 0, diagonal[0], ceiling, 44)  # to about 13 digits
        return spike / (1 + np.cumprod(squares / pivots(top)[1:] ** 2, 0).sum(0))

    return from_sample(sample(setting, draw, min(size, 32), 200 * size))


def rescaled_angle(
    model: SpikedModel, n: int, *, component: int = 0, center: bool = False, samples: int | None = None, seed: int = 0
) -> Law:
    """The limit law of `rescale_angle`, for the angle θ between û_i and the spike subspace.

        α > 1          d^((α−1)/2)·θ  ⇒  τ/√φ_i
        α = 1          θ, as in `subspace_angle`
        1/2 < α < 1    d^(1−α)·cos²θ  ⇒  φ_i/τ²
        α = 1/2        d^(1/2)·cos²θ  ⇒  σ²(z′v)²/τ², for the top eigenvector v of σ²zz′ + τ²·GOE(n)
        α < 1/2        d^(1−α)·cos²θ  ⇒  σ²χ²_1/τ²

    The last two need one spike, Gaussian scores and a flat tail.

    Args:
        model, n: the population, and the number of observations.
        component: i, from 0.
        center: whether the sample mean is subtracted.
        samples, seed: how many draws, and which, if the law has no formula. By default there are up to 100,000.

    Returns:
        The `Law` on the right.

    >>> round(rescaled_angle(SpikedModel(alpha=0.75), 10).mean(), 9)
    10.0
    """
    setting = Setting.of(model, n, center, samples, seed)
    i, excess = _excess(model, component)
    if excess == 0:
        return subspace_angle(model, n, component=i, center=center, samples=samples, seed=seed)
    if setting.noise_is_random:
        raise InputError("model has no rescaled angle: its multivariate-t scores break condition (c1)")
    ratio, alpha = model.variances[i] / setting.growth.level, model.exponents[i]
    # Lemma 1's error falls as d^−decay. A spike above that still sets the dual's eigenvector.
    decay = 0.5 if setting.growth.one_d else setting.growth.power - setting.growth.fluctuation
    gaussian = isinstance(model.scores, Gaussian) and isinstance(model.spike_law, Gaussian)
    if excess > EXPONENT_TOLERANCE - decay or excess > 0:
        law = _through_eigenvalue(setting, i, -0.5 if excess > 0 else 1)
    elif model.m == 1 and gaussian and setting.growth.flat:
        law = (
            _against_goe(setting, ratio)
            if excess >= -0.5 - EXPONENT_TOLERANCE
            else Mapped(ScaledChiSquare(1, ratio), ToPower(1))
        )
    else:
        raise InputError(f"model has no rescaled angle at {alpha=:g}: that needs one Gaussian spike on a flat tail")
    return described(law, f"d^{excess / 2:g}·θ_{i + 1}" if excess > 0 else f"d^{-excess:g}·cos²θ_{i + 1}")
