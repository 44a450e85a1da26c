"""Which regime a model is in, and whether it meets the paper's conditions (c1) and (c2)."""

import dataclasses
import math
from typing import Any, NamedTuple

from hdlss_jax._checks import InputError
from hdlss_jax.model.spiked import SpikedModel, check_model, is_traced
from hdlss_jax.model.tails import Explicit, PowerLaw

CONSISTENT, BOUNDARY, INCONSISTENT, UNCOVERED = "consistent", "boundary", "strongly inconsistent", "not covered"
_MEANINGS = {
    CONSISTENT: "û tends to the spike subspace",
    BOUNDARY: "the angle between û and the spike subspace has a limit law on (0, π/2)",
    INCONSISTENT: "û tends to a right angle with the spike subspace",
    UNCOVERED: "neither the spike nor the tail grows with d, so the theorems say nothing",
}


def concrete(model: Any) -> SpikedModel:
    """`model`, if it is one and holds plain numbers."""
    if is_traced(check_model(model)):
        raise InputError(
            "model holds traced values, but hd.limits runs on NumPy; under jit, use hd.replicate(...).limit"
        )
    return model


class Growth(NamedTuple):
    """Σ_{i>m} λ_i ≈ level·d^power. The level is 0 if the sum is no power of d."""

    power: float
    level: float
    summable: bool = False

    @property
    def tau2(self) -> float:
        """The limit of Σ_{i>m} λ_i / d."""
        return self.level if self.power == 1 else 0.0


def tail_growth(model: SpikedModel) -> Growth:
    """How the tail's sum grows. Its power is the boundary between the regimes."""
    tail, level = model.tail, model.tau2
    if isinstance(tail, Explicit):
        level = float(tail.values.sum()) / (model.m + len(tail.values))
    if level == 0:
        return Growth(-math.inf, 0.0)
    if isinstance(tail, PowerLaw) and not tail.normalize:
        return Growth(1 - tail.beta, level / (1 - tail.beta)) if tail.beta < 1 else Growth(0.0, 0.0, tail.beta > 1)
    return Growth(1.0, level)


def spike_regime(sigma2: float, alpha: float, growth: Growth) -> str:
    """The regime of one spike."""
    if sigma2 > 0 and growth.level and abs(alpha - growth.power) < 1e-15:  # 1 − β is rounded
        return BOUNDARY
    if sigma2 > 0 and alpha > growth.power:
        return CONSISTENT
    return UNCOVERED if growth.summable else INCONSISTENT


@dataclasses.dataclass(frozen=True)
class Regime:
    """What the theory says of a model. `str` gives it in words.

    Attributes:
        name: "consistent", "boundary", "strongly inconsistent" or "not covered"; "mixed" if the spikes differ.
        spikes: the regime of each spike.
        boundary: the α between the regimes: 1, unless the tail's sum grows more slowly than d.
        tau2: the limit of Σ_{i>m} λ_i / d.
        c1, c2: whether each condition is met. `c2` is None for an `Explicit` tail, which has only one d.
        notes: why a condition fails, and what holds in its place.
    """

    name: str
    spikes: tuple[str, ...]
    boundary: float
    tau2: float
    c1: bool
    c2: bool | None
    notes: tuple[str, ...]

    def __str__(self) -> str:
        lines = [f"Regime: {self.name}."]
        for name in dict.fromkeys(self.spikes):
            numbers = [j + 1 for j, spike in enumerate(self.spikes) if spike == name]
            label = f"Spike {numbers[0]}" if len(numbers) == 1 else f"Spikes {', '.join(map(str, numbers))}"
            lines.append(f"{label}: {_MEANINGS[name]}.")
        verdicts = {True: "is met", False: "is not met", None: "cannot be judged"}
        return "\n".join([*lines, f"(c1) {verdicts[self.c1]}; (c2) {verdicts[self.c2]}.", *self.notes])


def _holding(*notes: tuple[bool, str]) -> list[str]:
    return [text for holds, text in notes if holds]


def regime(model: SpikedModel) -> Regime:
    """The regime of each spike, and whether the scores meet (c1) and the eigenvalues meet (c2).

    >>> print(regime(SpikedModel(alpha=2)))
    Regime: consistent.
    Spike 1: û tends to the spike subspace.
    (c1) is met; (c2) is met.
    """
    growth = tail_growth(concrete(model))
    spikes = tuple(spike_regime(*spike, growth) for spike in zip(model.variances, model.exponents, strict=True))
    against_c1 = _holding(
        (model.scores.scales_observations, "The scores share a scale and do not mix: τ²·diag(r²) replaces τ²·I."),
        (math.isinf(model.scores.kurtosis + model.spike_law.kurtosis), "Some scores have no fourth moment."),
    )
    against_c2 = _holding(
        (len(set(model.exponents)) > 1, "The exponents differ, so the theorems apply to each group of spikes in turn."),
        (0 in model.variances, "A spike has no variance."),
        (growth.power == -math.inf, "There is no tail, so the data lie in the spike subspace."),
        (growth.summable, "The tail's sum is bounded, so the ε-condition and Lemma 1 fail."),
    )
    explicit = isinstance(model.tail, Explicit)
    remarks = _holding(
        (0 <= growth.power < 1, f"The tail's mean tends to 0, which moves the boundary to α = {growth.power:g}."),
        (explicit, "An explicit tail has one d, and its Σλ/d stands for τ²; lemma1_error says how near the limit is."),
    )
    return Regime(
        name=spikes[0] if len(set(spikes)) == 1 else "mixed",
        spikes=spikes,
        boundary=growth.power,
        tau2=growth.tau2,
        c1=not against_c1,
        c2=False if against_c2 else None if explicit else True,
        notes=(*against_c1, *against_c2, *remarks),
    )
