"""Which regime a model is in, and whether it meets the paper's conditions (c1) and (c2)."""

import dataclasses
import math

from hdlss_jax.limits.arguments import check_plain_model
from hdlss_jax.model.growth import EXPONENT_TOLERANCE, Growth, tail_growth
from hdlss_jax.model.spiked import SpikedModel

CONSISTENT, BOUNDARY, INCONSISTENT, UNCOVERED = "consistent", "boundary", "strongly inconsistent", "not covered"
_MEANINGS = {
    CONSISTENT: "û tends to the spike subspace",
    BOUNDARY: "the angle between û and the spike subspace has a limit law on (0, π/2)",
    INCONSISTENT: "û tends to a right angle with the spike subspace",
    UNCOVERED: "neither the spike nor the tail grows with d, so the theorems say nothing",
}


def spike_regime(sigma2: float, alpha: float, growth: Growth) -> str:
    """The regime of one spike."""
    if sigma2 > 0 and growth.level and abs(alpha - growth.boundary) < EXPONENT_TOLERANCE:
        return BOUNDARY
    if sigma2 > 0 and alpha > growth.boundary:
        return CONSISTENT
    return UNCOVERED if growth.dominated else INCONSISTENT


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

    >>> regime(SpikedModel(alpha=(2, 1))).spikes
    ('consistent', 'boundary')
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

    Args:
        model: the population.

    Returns:
        A `Regime`, which prints in words.

    >>> print(regime(SpikedModel(alpha=2)))
    Regime: consistent.
    Spike 1: û tends to the spike subspace.
    (c1) is met; (c2) is met.
    """
    growth = tail_growth(check_plain_model(model))
    spikes = tuple(spike_regime(*spike, growth) for spike in zip(model.variances, model.exponents, strict=True))
    heavy = any(law.tail_index <= 4 or math.isinf(law.kurtosis) for law in (model.scores, model.spike_law))
    against_c1 = _holding(
        (model.scores.scales_observations, "The scores share a scale and do not mix: τ²·diag(r²) replaces τ²·I."),
        (heavy, "Some scores have no fourth moment."),
    )
    against_c2 = _holding(
        (len(set(model.exponents)) > 1, "The exponents differ, so the theorems apply to each group of spikes in turn."),
        (0 in model.variances, "A spike has no variance."),
        (growth.boundary == -math.inf, "There is no tail, so the data lie in the spike subspace."),
        (growth.dominated, "A few eigenvalues carry the tail's sum, so the ε-condition and Lemma 1 fail."),
    )
    remarks = _holding(
        (
            -math.inf < growth.boundary < 1,
            f"The tail's mean tends to 0, which moves the boundary to α = {growth.boundary:g}.",
        ),
        (growth.one_d, "The tail has one d, and its Σλ/d stands for τ²; lemma1_error says how near the limit is."),
    )
    return Regime(
        name=spikes[0] if len(set(spikes)) == 1 else "mixed",
        spikes=spikes,
        boundary=growth.boundary,
        tau2=growth.tau2,
        c1=not against_c1,
        c2=False if against_c2 else None if growth.one_d else True,
        notes=(*against_c1, *against_c2, *remarks),
    )
