"""The number of samples that brings a component within a target angle of the truth.

The search simulates at one n after another, so the n that it reports is one at which it saw the target met.
"""

import bisect
import dataclasses
import math
from typing import NamedTuple

import numpy as np

from hdlss_jax._checks import InputError, brief, flag, integer, real
from hdlss_jax.backend.devices import Device, find_devices
from hdlss_jax.engine.simulate import check_seed
from hdlss_jax.inference.report import Fit
from hdlss_jax.inference.trials import Experiment
from hdlss_jax.model.spiked import SpikedModel

MOST = 10**7  # samples; more than any study has
_MOST_REPLICATES = 20_000  # which tell one n from the next up to about 100
_FEWEST_REPLICATES = 100  # so that a kind of data set that makes up a few per cent is seen
_PAST_QUANTILE = 10  # replicates that are expected beyond a quantile, at the least
# Nanoseconds for one n: to spend on precision, on an error that is still above the slack, and on the fewest replicates.
_USUAL_COST, _NOISY_COST, _MOST_COST = 1e9, 6e9, 3e10
_PRECISION = 1e-3  # a relative standard error of the angle that needs no more replicates
# Two standard errors on the bad side of its estimate, a mean may pass the target by 1%, and the share of data sets
# that miss it may be a tenth too large.
_SLACK, _SHARE_SLACK = 0.01, 0.1
_EXACT_UP_TO = 100  # up to this n the search also sees n − 1 fail; past it, neighbours differ by less than the noise
_NEARLY_TIED = 0.1  # spikes this near, relatively, take over a thousand samples to tell apart
_LONGEST_STEP = 4  # the factor by which n may change from one trial to the next


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class SampleSize:
    """The answer of `plan`. Printing it says it in words.

    Attributes:
        n: the fewest samples that meet the target, within the simulations' error.
        angle, standard_error: at that n, the mean angle or its `probability` quantile, in radians.
        replicates: how many data sets were simulated at that n.
        stand_in: whether their tail was a flat Gaussian one, whose Σλ and Σλ² were all that mattered of the model's.
        target, d, component, subspace, probability, center, seed: what was asked.
        simulated_n: the same as n.

    >>> plan(SpikedModel(sigma2=4), angle=0.2, d=1e6, probability=0.9).n
    12
    """

    n: int
    angle: float
    standard_error: float
    target: float
    d: int
    component: int
    subspace: bool
    probability: float | None
    center: bool
    simulated_n: int
    replicates: int
    stand_in: bool
    seed: int

    def __repr__(self) -> str:
        aim = "the spike space" if self.subspace else "its true direction"
        how = "on average" if self.probability is None else f"in {100 * self.probability:g}% of data sets"
        return (
            f"n = {self.n:,} brings PC{self.component + 1} within {math.degrees(self.target):.3g}° "
            f"({self.target:.3g} radians) of {aim} {how}, at d = {self.d:.12g}{', centred' * self.center}.\n"
            f"The angle there is {math.degrees(self.angle):.3g}° ± {math.degrees(self.standard_error):.1g}°, from "
            f"{self.replicates:,} replicates{' with an equivalent flat Gaussian tail' * self.stand_in}."
        )


class _Trial(NamedTuple):
    """The simulation at one n. It meets the target if `cautious`, the angle with allowance for its error, does."""

    n: int
    angle: float
    standard_error: float
    cautious: float
    replicates: int
    stand_in: bool


@dataclasses.dataclass(frozen=True)
class _Search:
    """For the first n at which the mean angle, or its `probability` quantile, is within the target."""

    experiment: Experiment
    target: float
    probability: float | None

    @property
    def fewest_replicates(self) -> int:
        rarer = 1.0 if self.probability is None else min(self.probability, 1 - self.probability)
        return max(_FEWEST_REPLICATES, round(_PAST_QUANTILE / rarer))

    def is_too_costly(self, n: int) -> bool:
        return n > MOST or self.experiment.route(n).cost * self.fewest_replicates > _MOST_COST

    def measure(self, angles: np.ndarray) -> tuple[float, float, float]:
        """The estimate, its standard error, and the estimate raised by as much as two errors exceed the slack."""
        if self.probability is None:
            mean, error = float(angles.mean()), float(angles.std(ddof=1)) / len(angles) ** 0.5
            return mean, error, mean + max(2 * error - _SLACK * self.target, 0)
        p = self.probability
        reach = 2 * math.sqrt(p * (1 - p) / len(angles))
        steps = np.array([-reach, 0, reach, max(reach - _SHARE_SLACK * min(p, 1 - p), 0)])
        low, middle, high, cautious = np.quantile(angles, np.clip(p + steps, 0, 1)).tolist()
        return middle, (high - middle if middle <= self.target else middle - low) / 2, cautious

    def trial(self, n: int) -> _Trial:
        """Simulate more and more replicates, until it is clear whether n meets the target or no more can be had."""
        route, fewest = self.experiment.route(n), self.fewest_replicates
        usual, most = (int(np.clip(cost / route.cost, fewest, _MOST_REPLICATES)) for cost in (_USUAL_COST, _NOISY_COST))
        count = fewest // 4 if usual == fewest else max(fewest, usual // 64)  # a few can show that a costly n fails
        while True:
            angle, error, cautious = self.measure(route.angles(count))
            fails, meets = angle - 4 * error > self.target, angle + 4 * error < self.target
            precise = error <= _PRECISION * angle or (count >= usual and cautious == angle)
            if fails or count == most or ((meets or precise) and count >= fewest):
                return _Trial(n, angle, error, cautious, count, route.stand_in)
            count = min(8 * count, usual if count < usual else most)

    def first_guess(self) -> float:
        """The n at which the proportional limit meets the target. It only says where to start."""
        return self.experiment.noise.samples_for(self.experiment.spike, self.target) + self.experiment.center

    def next_guess(self, last: _Trial, other: _Trial | None) -> float:
        """Along the line of log tan θ on log n through two trials. With one, the slope is −1/2, as in Theorem 2."""

        def height(angle: float) -> float:
            return math.log(math.tan(min(max(angle, 1e-100), math.pi / 2)))

        slope = -0.5 if other is None else (height(last.cautious) - height(other.cautious)) / math.log(last.n / other.n)
        # Aim half an error inside the target, or noise would make every second trial fall just short.
        aim = self.target - min(last.standard_error / 2, _SLACK * self.target)
        step = (height(aim) - height(last.cautious)) / min(slope, -1e-3)  # noise may give a rising line
        return last.n * math.exp(min(max(step, -math.log(_LONGEST_STEP)), math.log(_LONGEST_STEP)))

    def refusal(self, most: int, failed: _Trial | None) -> InputError:
        seen = f"; at n={failed.n:,} it is {failed.angle:.3g}" if failed else ""
        experiment = self.experiment
        alike = np.isclose(experiment.model.eigenvalues(experiment.d), experiment.spike, _NEARLY_TIED, 0)
        tied = np.count_nonzero(alike) > 1 and not experiment.subspace
        advice = "; of spikes that tie, only the span can be found, so set subspace" if tied else ""
        if most >= MOST:
            return InputError(f"angle={self.target:.3g} needs more than {MOST:,} samples{seen}{advice}")
        reach = f"more than {most:,} samples" if most else "a simulation"
        return InputError(f"cannot answer: angle={self.target:.3g} needs {reach}, too costly to confirm{seen}{advice}")

    def run(self) -> _Trial:
        """The trial at the answer. The angle is taken to fall as n grows."""
        least = self.experiment.model.m + self.experiment.center
        failed = met = last = None
        guess = self.first_guess()
        while True:
            low, high = failed.n + 1 if failed else least, met.n - 1 if met else math.inf
            if met and (low > high or self.is_near_enough(met, failed)):
                return met
            n = math.ceil(min(max(guess, low), high))
            if self.is_too_costly(n):  # go as far as can be afforded
                n = low - 1 + bisect.bisect(range(low, min(n, MOST + 1)), False, key=self.is_too_costly)
                if n < low and met:
                    return met
                if n < low or (last is None and guess > 2 * n):
                    raise self.refusal(n if n >= least else 0, failed)
            trial = self.trial(n)
            failed, met = (failed, trial) if trial.cautious <= self.target else (trial, met)
            if failed and met:  # stay off the ends, so that each trial narrows the range by a tenth or more
                margin = (met.n - failed.n) / 10
                guess = min(max(self.next_guess(met, failed), failed.n + margin), met.n - margin)
            else:  # two trials that are close together give a slope that is mostly noise
                guess = self.next_guess(trial, last if last and abs(math.log(last.n / n)) > 0.2 else None)
            last = trial

    def is_near_enough(self, met: _Trial, failed: _Trial | None) -> bool:
        """Whether a smaller n could not be told from this one."""
        near_in_n = failed is not None and met.n < failed.n * (1 + _SLACK)
        near_in_angle = self.target - met.cautious < max(met.standard_error, 2 * _PRECISION * self.target)
        return met.n > _EXACT_UP_TO and (near_in_n or near_in_angle)


def _check_reachable(experiment: Experiment) -> None:
    """Refuse a component that no n brings to its spike."""
    component, d = experiment.component, experiment.d
    if experiment.spike <= experiment.largest_in_tail:
        raise InputError(f"no n finds PC{component + 1}: at d={d:.3g} its spike is not above the tail's eigenvalues")
    # Spikes are listed in the order of their limit, and components in that of their size at this d.
    spikes = experiment.model.eigenvalues(d)
    swapped = np.flatnonzero(np.sign(spikes - spikes[component]) * (np.arange(len(spikes)) - component) > 0)
    if len(swapped) and not experiment.subspace:
        first, second = sorted((swapped[0] + 1, component + 1))
        raise InputError(
            f"no n brings PC{component + 1} to spike {component + 1}: at d={d:.3g} spike {second} exceeds "
            f"spike {first}; raise d, or set subspace"
        )


def _population(source: SpikedModel | Fit, d: float | None, center: bool | None) -> tuple[SpikedModel, int, bool]:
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
    device: Device = None,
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
        seed, device: of the simulations, as in `simulate`.

    Returns:
        A `SampleSize`, whose n was confirmed by simulation. If no n that can be simulated meets the target, an
        `InputError` says so.

    >>> plan(SpikedModel(sigma2=1), angle=0.3, d=1e6).n
    12
    """
    model, size, center = _population(model, d, center)
    target, seed, subspace = real("angle", angle, 0, strict=True), check_seed(seed), flag("subspace", subspace)
    if target >= math.pi / 2:
        raise InputError(f"angle is in radians, so it must be below π/2; {target:g}° is {math.radians(target):.3g}")
    component = integer("component", component, 0, model.m - 1)
    probability = None if probability is None else real("probability", probability, 0.01, 0.99)
    find_devices(device)  # to refuse a wrong one, even if every n is simulated without the engine
    experiment = Experiment(model, size, component, subspace, center, seed, device)
    _check_reachable(experiment)
    trial = _Search(experiment, target, probability).run()
    return SampleSize(
        n=trial.n,
        angle=trial.angle,
        standard_error=trial.standard_error,
        target=target,
        d=size,
        component=component,
        subspace=subspace,
        probability=probability,
        center=center,
        simulated_n=trial.n,
        replicates=trial.replicates,
        stand_in=trial.stand_in,
        seed=seed,
    )
