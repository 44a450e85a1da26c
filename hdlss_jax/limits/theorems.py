"""Theorems 1 to 3 and equations 7 and 8, as laws of one number.

With an exponent for each spike, W holds the spikes of one exponent, after the scores of those with larger exponents
are projected out. For centred data the limit is exact too: W becomes the centred W̃.
"""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from hdlss_jax._checks import MAX_D, InputError, integer
from hdlss_jax.limits.continuous import Mapped, RandomSign, Tabulated
from hdlss_jax.limits.laws import Law, PointMass, described, from_sample, with_tail_index
from hdlss_jax.limits.maps import ToAngle, ToCosine, ToPower, ToSineDistance
from hdlss_jax.limits.moments import eigenvalue_tail_index
from hdlss_jax.limits.sampling import Components, sample_limit
from hdlss_jax.limits.setting import Setting
from hdlss_jax.model.scores import BlockT, Gaussian, Laplace, MultivariateT, Rademacher, StudentT, Uniform
from hdlss_jax.model.spiked import SpikedModel

_SYMMETRIC = Gaussian, Rademacher, Uniform, Laplace, StudentT, BlockT, MultivariateT


def _sampled(
    setting: Setting, wanted: Sequence[int], statistic: Callable[[Components], np.ndarray], directions: bool = False
) -> Law:
    return from_sample(sample_limit(setting, wanted, statistic, directions))


def eigenvalue_power(model: SpikedModel, component: int) -> float:
    """The power of d that divides an eigenvalue: max(α, 1) for a spike, and 1 for the rest."""
    return max(model.exponents[component], 1.0) if component < model.m else 1.0


def eigenvalue(
    model: SpikedModel, n: int, *, component: int = 0, center: bool = False, samples: int | None = None, seed: int = 0
) -> Law:
    """The limit law of λ̂_i / max(d^α_i, d), by Theorems 1(i) and 2(i).

    Args:
        model, n: the population, and the number of observations.
        component: i, from 0.
        center: whether the sample mean is subtracted.
        samples, seed: how many draws, and which, if the law has no formula. By default there are up to 100,000.

    Returns:
        The `Law` of φ_i(W′W)/n above the boundary, (φ_i(W′W) + τ²)/n on it, and τ²/n below it and for i > m.

    >>> round(eigenvalue(SpikedModel(sigma2=4), 10).mean(), 9)
    4.1
    """
    setting = Setting.of(model, n, center, samples, seed)
    i, n = setting.component(component), setting.n
    group, power = setting.group(i), eigenvalue_power(model, i)
    law: Law
    if (group.alpha if group else setting.growth.boundary) < power:
        law = PointMass(0)
    elif group is None and not setting.noise_is_random:
        law = PointMass(setting.growth.level / n)
    elif group and setting.has_formula(group):
        law = Mapped(group.eigenvalue(i, n), ToPower(1, group.noise / n))
    else:
        law = _sampled(setting, [i], lambda limit: limit.values[:, 0] * (limit.powers[:, 0] == power) / n)
        law = with_tail_index(law, eigenvalue_tail_index(setting, i))
    return described(law, f"λ̂_{i + 1}/d{f'^{power:g}' * (power != 1)}")


def _direction(setting: Setting, i: int, j: int, as_angle: bool) -> Law:
    """The law of û_i′u_j, or of its arccosine."""
    group, m, through = setting.directed_group(i), setting.model.m, ToAngle() if as_angle else ToCosine()
    formula = group and setting.has_formula(group) and group.spikes[0] == group.first
    if j >= m or (group is None and not setting.noise_is_random) or (group and formula and j not in group.spikes):
        return PointMass(np.pi / 2 if as_angle else 0)
    if group and formula and len(group.spikes) == 1:
        return Mapped(group.eigenvalue(i, group.noise), through) if group.noise else PointMass(0 if as_angle else 1)
    if group and formula:
        density = functools.partial(group.wishart.direction, i - group.first, j - group.first, group.noise > 0)
        size = Mapped(Tabulated(density), through)
        return size if i == j else RandomSign(size)

    def statistic(limit: Components) -> np.ndarray:
        if as_angle:
            return limit.angle(j)
        signing = i if i < m and setting.model.variances[i] else 0
        signs, loadings = limit.loadings[:, 0, signing], limit.loadings[:, 0, j]
        # A loading that vanishes in the limit still sets the sign, which is a fair coin only for symmetric scores.
        if loadings.any() and not signs.any() and not isinstance(setting.model.spike_law, _SYMMETRIC):
            raise InputError(
                f"model has no limit law for the sign of û_{i + 1}′u_{j + 1}: it is set by û_{i + 1}′u_{signing + 1}, "
                "which tends to 0, and the spike scores may be skewed"
            )
        return np.where(signs < 0, -1, 1) * loadings + 0.0

    return _sampled(setting, [i], statistic, directions=True)


def inner_product(
    model: SpikedModel,
    n: int,
    *,
    component: int = 0,
    direction: int | None = None,
    center: bool = False,
    samples: int | None = None,
    seed: int = 0,
) -> Law:
    """The limit law of û_i′u_j, by Theorem 2(ii).

    As in `hd.simulate`, û_i is signed so that û_i′u_i ≥ 0, or û_i′u_1 ≥ 0 if i > m or spike i has no variance.

    Args:
        model, n: the population, and the number of observations.
        component, direction: i and j, from 0. By default j is i.
        center: whether the sample mean is subtracted.
        samples, seed: how many draws, and which, if the law has no formula. By default there are up to 100,000.

    Returns:
        The `Law` of v_ij(W′W)/√(1 + τ²/φ_i(W′W)). Above the boundary τ² drops out.

    >>> inner_product(SpikedModel(sigma2=(4, 1)), 10, direction=1)
    <Law of û_1′u_2: quadrature>
    """
    setting = Setting.of(model, n, center, samples, seed)
    i = setting.component(component)
    j = i if direction is None else integer("direction", direction, 0, MAX_D)
    return described(_direction(setting, i, j, False), f"û_{i + 1}′u_{j + 1}")


def angle(
    model: SpikedModel, n: int, *, component: int = 0, center: bool = False, samples: int | None = None, seed: int = 0
) -> Law:
    """The limit law of Angle(û_i, u_i) in radians, by Theorems 1(ii) and 2(ii).

    Args:
        model, n: the population, and the number of observations.
        component: i, from 0.
        center: whether the sample mean is subtracted.
        samples, seed: how many draws, and which, if the law has no formula. By default there are up to 100,000.

    Returns:
        A `Law`. For one Gaussian spike it is atan √(τ²/(σ²χ²_n)) on the boundary, 0 above it and π/2 below it.

    >>> round(angle(SpikedModel(), 10).median(), 6)
    0.316201
    >>> angle(SpikedModel(alpha=2), 10)
    <Law of Angle(û_1, u_1): point mass at 0>
    """
    setting = Setting.of(model, n, center, samples, seed)
    i = setting.component(component)
    return described(_direction(setting, i, i, True), f"Angle(û_{i + 1}, u_{i + 1})")


def subspace_angle(
    model: SpikedModel, n: int, *, component: int = 0, center: bool = False, samples: int | None = None, seed: int = 0
) -> Law:
    """The limit law of the angle between û_i and span(u_1…u_m), by Theorem 3.

    Args:
        model, n: the population, and the number of observations.
        component: i, from 0.
        center: whether the sample mean is subtracted.
        samples, seed: how many draws, and which, if the law has no formula. By default there are up to 100,000.

    Returns:
        The `Law` of atan √(τ²/φ_i(W′W)), in radians.

    >>> round(subspace_angle(SpikedModel(sigma2=(1, 1)), 10).mean(), 3)
    0.273
    """
    setting = Setting.of(model, n, center, samples, seed)
    i = setting.component(component)
    group = setting.directed_group(i)
    law: Law
    if group is None and not setting.noise_is_random:
        law = PointMass(np.pi / 2)
    elif group and setting.has_formula(group):
        law = Mapped(group.eigenvalue(i, group.noise), ToAngle()) if group.noise else PointMass(0)
    else:
        law = _sampled(setting, [i], Components.angle)
    return described(law, f"the angle between û_{i + 1} and the spike subspace")


def canonical_angle(
    model: SpikedModel, n: int, *, component: int = 0, center: bool = False, samples: int | None = None, seed: int = 0
) -> Law:
    """The limit law of one canonical angle between span(û_1…û_m) and the spike subspace, by equation 7.

    Args:
        model, n: the population, and the number of observations.
        component: which angle, from 0 for the largest.
        center: whether the sample mean is subtracted.
        samples, seed: how many draws, and which, if the law has no formula. By default there are up to 100,000.

    Returns:
        A `Law` in radians: under condition (c1), those of `subspace_angle` in reverse order.

    >>> round(canonical_angle(SpikedModel(sigma2=(1, 1)), 10, component=1).mean(), 3)
    0.273
    """
    setting = Setting.of(model, n, center, samples, seed)
    i = integer("component", component, 0, model.m - 1)
    if setting.noise_is_random:
        law = _sampled(setting, range(model.m), lambda limit: limit.canonical_angles()[:, i])
    else:
        law = subspace_angle(model, n, component=model.m - 1 - i, center=center, samples=samples, seed=seed)
    return described(law, f"canonical angle {i + 1}")


def _distance(setting: Setting, largest: bool) -> Law:
    """The norm of the sines of the canonical angles, or the largest of them."""
    m, groups = setting.model.m, setting.groups
    lost = m - sum(len(group.spikes) for group in groups)
    setting.directed_group(m - 1)
    if not groups or (lost and largest):
        return PointMass(1 if largest else m**0.5)
    last = groups[-1]
    if setting.has_formula(last) and not last.noise:
        return PointMass(lost**0.5)
    if setting.has_formula(last) and (largest or len(last.spikes) == 1):
        return Mapped(last.eigenvalue(m - lost - 1, last.noise), ToSineDistance(1, lost))
    if setting.has_formula(last):
        return Mapped(Tabulated(last.wishart.sines), ToSineDistance(2, lost))
    order = np.inf if largest else 2
    return _sampled(setting, range(m), lambda limit: np.linalg.norm(np.sin(limit.canonical_angles()), order, 1))


def gap_distance(model: SpikedModel, n: int, *, center: bool = False, samples: int | None = None, seed: int = 0) -> Law:
    """The limit law of the sine of the largest canonical angle (§3.3).

    Args:
        model, n: the population, and the number of observations.
        center: whether the sample mean is subtracted.
        samples, seed: how many draws, and which, if the law has no formula. By default there are up to 100,000.

    Returns:
        The `Law` of 1/√(1 + φ_m(W′W)/τ²).

    >>> round(gap_distance(SpikedModel(sigma2=(2, 1)), 10).median(), 3)
    0.347
    """
    return described(_distance(Setting.of(model, n, center, samples, seed), True), "the gap distance")


def sine_distance(
    model: SpikedModel, n: int, *, center: bool = False, samples: int | None = None, seed: int = 0
) -> Law:
    """The limit law of the Euclidean sine distance, by equation 8 and A.5.

    Args:
        model, n: the population, and the number of observations.
        center: whether the sample mean is subtracted.
        samples, seed: how many draws, and which, if the law has no formula. By default there are up to 100,000.

    Returns:
        The `Law` of √(Σ_i 1/(1 + φ_i(W′W)/τ²)).

    >>> round(float(sine_distance(SpikedModel(sigma2=(2, 1)), 10).cdf(0.42)), 9)
    0.543751984
    """
    return described(_distance(Setting.of(model, n, center, samples, seed), False), "the sine distance")
