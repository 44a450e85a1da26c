"""The number of samples that brings a component within a target angle of the truth.

The engine compiles for each n, so the search runs on Theorem 2's law, with the noise's spread allowed
for. The engine then simulates the model at the n that was found, and the search is corrected by it.
"""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import optimize, special

from hdlss_jax._checks import MAX_N, InputError, brief, check_room, flag, integer, real
from hdlss_jax.engine.costs import replicate_seconds, row_seconds
from hdlss_jax.engine.plan import make_plan, obstacle
from hdlss_jax.engine.simulate import check_seed, simulate
from hdlss_jax.inference.report import Fit
from hdlss_jax.model.scores import Gaussian
from hdlss_jax.model.spiked import SpikedModel

MOST = 10**7
_BUDGET = 3e9  # nanoseconds of one core for each simulation
_MAX_DENSE_N = 200  # routes that hold an n×n matrix are simulated up to here
_MAX_STREAMED = 2e6  # scores in one replicate
_FEWEST_REPLICATES = 400


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class SampleSize:
    """The answer of `plan`. Printing it says it in words.

    Attributes:
        n: the fewest samples that meet the target.
        angle: at that n, the mean angle or its `probability` quantile, in radians.
        simulated_n, replicates: the last simulation. From there to n, the angle follows Theorem 2.
    """

    n: int
    angle: float
    target: float
    d: int
    component: int
    subspace: bool
    probability: float | None
    center: bool
    simulated_n: int
    replicates: int
    seed: int

    def __repr__(self) -> str:
        aim = "the spike space" if self.subspace else "its true direction"
        how = "on average" if self.probability is None else f"in {100 * self.probability:g}% of data sets"
        return (
            f"n = {self.n:,} brings PC{self.component + 1} within {math.degrees(self.target):.3g}° "
            f"({self.target:.3g} radians) of {aim} {how}, at d = {self.d:.12g}{', centred' * self.center}.\n"
            f"The angle there is {math.degrees(self.angle):.3g}°, from {self.replicates:,} replicates "
            f"at n = {self.simulated_n:,}{', carried on by Theorem 2' * (self.n != self.simulated_n)}."
        )


def _theory(model: SpikedModel, d: int, component: int, subspace: bool, seed: int) -> Callable[[float], np.ndarray]:
    """Draws of the angle as a smooth function of the rank, n less 1 if centred, for Gaussian scores."""
    m, rng, spikes = model.m, np.random.default_rng(seed), model.eigenvalues(d)
    count = int(np.clip(2e6 / m**3, 20, 2000))
    check_room(f"a model with {m} spikes", 5 * count * m * m)
    lower = np.tril(rng.standard_normal((count, m, m)), -1)
    levels = rng.permuted(np.tile((np.arange(count) + 0.5) / count, (m, 1)), axis=1).T
    first, second = (model.tail_sum(d, power) / spikes[0] ** power for power in (1, 2))

    def angles(rank: float) -> np.ndarray:
        diagonal = np.sqrt(special.chdtri(np.maximum(rank - np.arange(m), 0.5), levels))
        factor = np.sqrt(spikes / spikes[0])[:, None] * (lower + diagonal[:, None] * np.eye(m))
        vectors, singular, _ = np.linalg.svd(factor)
        size = singular[:, component] ** 2
        # Paul's law for the angle when n grows with d; Theorem 2 is its first term.
        outside = np.minimum((first + rank * second / size) / (size + first), 1)
        turned = 0 if subspace else (np.delete(vectors[:, :, component], component, 1) ** 2).sum(1)
        return np.arcsin(np.sqrt(np.minimum(outside + (1 - outside) * turned, 1)))

    return angles


def _solve(curve: Callable[[float], float], angle: float) -> float:
    """The rank at which a falling curve reaches the angle; infinite if it never does."""

    def excess(log_rank: float) -> float:  # nearly a straight line, so that a few steps find its root
        return math.log((curve(math.exp(log_rank)) + 1e-300) / (angle + 1e-300))

    low, high = math.log(0.5), math.log(MOST)
    if excess(high) > 0:
        return math.inf
    return math.exp(optimize.brentq(excess, low, high, xtol=1e-4) if excess(low) > 0 else low)


def _affordable(model: SpikedModel, n: int, d: int, shape: dict[str, Any]) -> tuple[SpikedModel, int, str, int]:
    """The model, n, method and replicate count of a simulation near n that takes seconds."""
    if obstacle(model, model.spectrum(d), "binned") and d * min(n, _MAX_DENSE_N) > _MAX_STREAMED:
        # Too long to stream, and at such a d only the variances of the tail's scores matter.
        model = dataclasses.replace(model, scores=Gaussian(), spike_scores=model.spike_law)
    method = next(name for name in ("exact", "binned", "stream") if not obstacle(model, model.spectrum(d), name))
    job = make_plan(model, n=n, d=d, method=method, **shape)
    if job.layout.route != "banded" and n > max(_MAX_DENSE_N, model.m + 1):
        return _affordable(model, max(_MAX_DENSE_N, model.m + 1), d, shape)
    cost = 1e9 * (replicate_seconds(job) + row_seconds(job.layout) * job.streamed_rows)
    return model, n, method, int(np.clip(_BUDGET / cost, _FEWEST_REPLICATES, 20_000))


def _setting(source: Any, d: Any, center: Any) -> tuple[SpikedModel, int, bool]:
    if isinstance(source, Fit):
        if not source.spikes:
            raise InputError("the fit found no spike, so there is no direction to plan for")
        model, d, usual = source.model, source.d if d is None else d, True
    elif not isinstance(source, SpikedModel):
        raise InputError(f"model must be a SpikedModel or the result of hd.fit, not {brief(source)}")
    elif d is None:
        raise InputError("d must be given with a model")
    else:
        model, usual = source, False
    return model, model.check_d(d), usual if center is None else flag("center", center)


def plan(
    model: SpikedModel | Fit,
    angle: float,
    *,
    d: float | None = None,
    component: int = 0,
    subspace: bool = False,
    probability: float | None = None,
    center: bool | None = None,
    seed: int = 0,
) -> SampleSize:
    """The fewest samples that bring a principal component within `angle` of the truth.

    Args:
        model: a model, or a fit.
        angle: the target, in radians.
        d: the dimension; for a fit, that of its data by default.
        component: which one, from 0.
        subspace: whether to measure to the span of all the spikes, as tied spikes need.
        probability: the share of data sets that must meet the target; by default their mean must.
        center: whether PCA will subtract the mean; by default for a fit only.
        seed: of the simulations.

    >>> plan(SpikedModel(sigma2=1), angle=0.3, d=1e6).n
    12
    """
    model, size, center = _setting(model, d, center)
    target, seed, subspace = real("angle", angle, 0, strict=True), check_seed(seed), flag("subspace", subspace)
    if target >= math.pi / 2:
        raise InputError(f"angle is in radians, so it must be below π/2; {target:g}° is {math.radians(target):.3g}")
    component = integer("component", component, 0, model.m - 1)
    probability = None if probability is None else real("probability", probability, 0.01, 0.99)
    spikes, spectrum = model.eigenvalues(size), model.spectrum(size)
    if np.sort(spikes)[-1 - component] <= model.tail_factor * spectrum.values(spectrum.largest(1)).sum():
        raise InputError(f"no n finds PC{component + 1}: at d={size:.3g} its spike is not above the tail's eigenvalues")
    # Spikes are listed in the order of their limit, and components in that of their size at this d.
    larger, smaller = spikes[component:] > spikes[component], spikes[:component] < spikes[component]
    for other in [] if subspace else [*np.flatnonzero(smaller), *(component + np.flatnonzero(larger))]:
        first, second = sorted((other + 1, component + 1))
        raise InputError(
            f"no n brings PC{component + 1} to spike {component + 1}: at d={size:.3g} spike {second} exceeds "
            f"spike {first}; raise d, or set subspace"
        )

    def measure(angles: np.ndarray) -> float:
        return float(angles.mean() if probability is None else np.quantile(angles, probability))

    theory, fewest = _theory(model, size, component, subspace, seed), model.m + center

    @functools.cache
    def curve(rank: float) -> float:
        return measure(theory(rank))

    def reach(factor: float) -> int:
        if factor * ideal > MOST:
            advice = "; if spikes tie, only their span can be found, so set subspace" * (model.m > 1 and not subspace)
            raise InputError(f"angle={target:.3g} needs more than {MOST:,} samples{advice}")
        return max(fewest, math.ceil(factor * ideal) + center)

    # `factor` is how many of the model's samples are worth one of the theory's.
    ideal, simulated = _solve(curve, target), 0
    factor = min(model.scores.kurtosis / 3, 3) if model.scores.scales_observations else 1.0  # E r⁴, for large n
    shape: dict[str, Any] = {"center": center, "components": component + 1}
    for _ in range(2):
        stand_in, n, method, count = _affordable(model, min(reach(factor), MAX_N), size, shape)
        if abs(n - simulated) <= max(1, 0.25 * simulated) and simulated:
            break
        result = simulate(stand_in, n=n, d=size, method=method, replicates=count, seed=seed, progress=False, **shape)
        found = measure((result.subspace_angles if subspace else result.angles)[:, component])
        simulated, replicates, worth = n, count, _solve(curve, found)
        # At the edge of the noise the theory errs in a way that says nothing about a far larger n.
        telling = 2 * n > reach(factor) or n * spikes[component] ** 2 > 9 * model.tail_sum(size, 2)
        if telling and 0 < curve(n - center) < 1.5 and worth < math.inf:
            factor = (n - center) / worth
    n = reach(factor)
    return SampleSize(
        n=n,
        angle=found if n == simulated else curve((n - center) / factor),
        target=target,
        d=size,
        component=component,
        subspace=subspace,
        probability=probability,
        center=center,
        simulated_n=simulated,
        replicates=replicates,
        seed=seed,
    )
