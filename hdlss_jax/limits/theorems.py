"""Theorems 1 to 3 and equations 7 and 8, as laws of one number.

Every function takes a model and n, and then:

    center: whether the sample mean is subtracted. The limit is exact: W becomes the centred W̃.
    samples, seed: for a law that has to be sampled. By default there are up to 100,000 draws.

Components count from 0. With an exponent for each spike, W holds the spikes of one exponent, after
the scores of those with larger exponents are projected out.
"""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from hdlss_jax._checks import MAX_D, integer
from hdlss_jax.limits.continuous import ANGLE, COSINE, Mapped, RandomSign, Tabulated, power_map, sine_map
from hdlss_jax.limits.laws import Law, PointMass, described, from_sample
from hdlss_jax.limits.sampling import Limit, sample_limit
from hdlss_jax.limits.setting import Setting
from hdlss_jax.model.spiked import SpikedModel


def _sampled(
    setting: Setting, which: Sequence[int], statistic: Callable[[Limit], np.ndarray], directions: bool = False
) -> Law:
    return from_sample(sample_limit(setting, which, statistic, directions))


def eigenvalue_power(model: SpikedModel, component: int) -> float:
    """The power of d that divides an eigenvalue: max(α, 1) for a spike, and 1 for the rest."""
    return max(model.exponents[component], 1.0) if component < model.m else 1.0


def eigenvalue(
    model: SpikedModel, n: int, *, component: int = 0, center: bool = False, samples: int | None = None, seed: int = 0
) -> Law:
    """The limit law of λ̂_i / max(d^α_i, d), by Theorems 1(i) and 2(i).

    It is φ_i(W′W)/n above the boundary, (φ_i(W′W) + τ²)/n on it, and τ²/n below it and for i > m.

    >>> round(eigenvalue(SpikedModel(sigma2=4), 10).mean(), 9)
    4.1
    """
    setting = Setting.of(model, n, center, samples, seed)
    i, n = setting.component(component), setting.n
    group, power = setting.group(i), eigenvalue_power(model, i)
    law: Law
    if (group.alpha if group else setting.growth.boundary) < power:
        law = PointMass(0)
    elif group is None and not setting.random_noise:
        law = PointMass(setting.growth.level / n)
    elif group and setting.has_formula(group):
        law = Mapped(group.eigenvalue(i, n), power_map(1, group.noise / n))
    else:
        law = _sampled(setting, [i], lambda limit: limit.values[:, 0] * (limit.powers[:, 0] == power) / n)
    return described(law, f"λ̂_{i + 1}/d{f'^{power:g}' * (power != 1)}")


def _direction(setting: Setting, i: int, j: int, as_angle: bool) -> Law:
    """The law of û_i′u_j, or of its arccosine."""
    group, m, through = setting.directed_group(i), setting.model.m, ANGLE if as_angle else COSINE
    formula = group and setting.has_formula(group) and group.spikes[0] == group.first
    if j >= m or (group is None and not setting.random_noise) or (group and formula and j not in group.spikes):
        return PointMass(np.pi / 2 if as_angle else 0)
    if group and formula and len(group.spikes) == 1:
        return Mapped(group.eigenvalue(i, group.noise), through) if group.noise else PointMass(0 if as_angle else 1)
    if group and formula:
        density = functools.partial(group.wishart.direction, i - group.first, j - group.first, group.noise > 0)
        size = Mapped(Tabulated(density), through)
        return size if i == j else RandomSign(size)

    def statistic(limit: Limit) -> np.ndarray:
        if as_angle:
            return limit.angle(j)
        return np.where(limit.loadings[:, 0, i if i < m else 0] < 0, -1, 1) * limit.loadings[:, 0, j] + 0.0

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
    """The limit law of û_i′u_j, by Theorem 2(ii): v_ij(W′W)/√(1 + τ²/φ_i(W′W)), with û_i′u_i ≥ 0.

    `component` is i, and `direction` is j, by default i. Above the boundary τ² drops out.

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

    For one Gaussian spike it is atan √(τ²/(σ²χ²_n)) on the boundary, 0 above it and π/2 below it.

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
    """The limit law of the angle between û_i and span(u_1…u_m), by Theorem 3: atan √(τ²/φ_i(W′W))."""
    setting = Setting.of(model, n, center, samples, seed)
    i = setting.component(component)
    group = setting.directed_group(i)
    law: Law
    if group is None and not setting.random_noise:
        law = PointMass(np.pi / 2)
    elif group and setting.has_formula(group):
        law = Mapped(group.eigenvalue(i, group.noise), ANGLE) if group.noise else PointMass(0)
    else:
        law = _sampled(setting, [i], Limit.angle)
    return described(law, f"the angle between û_{i + 1} and the spike subspace")


def canonical_angle(
    model: SpikedModel, n: int, *, component: int = 0, center: bool = False, samples: int | None = None, seed: int = 0
) -> Law:
    """The limit law of one canonical angle, where 0 is the largest: by equation 7, Theorem 3's in reverse order."""
    setting = Setting.of(model, n, center, samples, seed)
    i = integer("component", component, 0, model.m - 1)
    if setting.random_noise:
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
        return Mapped(last.eigenvalue(m - lost - 1, last.noise), sine_map(1, lost))
    if setting.has_formula(last):
        return Mapped(Tabulated(last.wishart.sines), sine_map(2, lost))
    order = np.inf if largest else 2
    return _sampled(setting, range(m), lambda limit: np.linalg.norm(np.sin(limit.canonical_angles()), order, 1))


def gap_distance(model: SpikedModel, n: int, *, center: bool = False, samples: int | None = None, seed: int = 0) -> Law:
    """The limit law of the sine of the largest canonical angle (§3.3): 1/√(1 + φ_m(W′W)/τ²)."""
    return described(_distance(Setting.of(model, n, center, samples, seed), True), "the gap distance")


def sine_distance(
    model: SpikedModel, n: int, *, center: bool = False, samples: int | None = None, seed: int = 0
) -> Law:
    """The limit law of the Euclidean sine distance, by equation 8 and A.5: √(Σ_i 1/(1 + φ_i(W′W)/τ²)).

    >>> round(float(sine_distance(SpikedModel(sigma2=(2, 1)), 10).cdf(0.42)), 9)
    0.543751984
    """
    return described(_distance(Setting.of(model, n, center, samples, seed), False), "the sine distance")
