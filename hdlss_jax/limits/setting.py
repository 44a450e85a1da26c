"""A model at one n, as the limit sees it: groups of spikes that share an exponent."""

import dataclasses
import functools
import itertools
from typing import NamedTuple

from hdlss_jax._checks import InputError, integer
from hdlss_jax.limits.arguments import check_plain_model
from hdlss_jax.limits.conditions import BOUNDARY, CONSISTENT, spike_regime
from hdlss_jax.limits.continuous import PositiveLaw, ScaledChiSquare, Tabulated
from hdlss_jax.limits.two_spikes import Wishart2
from hdlss_jax.model.growth import Growth, tail_growth
from hdlss_jax.model.scores import Gaussian
from hdlss_jax.model.spiked import SpikedModel

MIN_SAMPLES, MAX_SAMPLES = 100, 10**8  # fewer give no density, and more take minutes to draw and sort
_QUADRATURE_RANGE = 1e13  # of variance ratios, beyond which a law of two spikes is sampled


class Group(NamedTuple):
    """Spikes with one exponent, at or above the boundary.

    Attributes:
        first: the sample component that goes with the first of them.
        df: the dimensions that are left when the mean and the earlier groups' scores are projected out.
        noise: τ² at the boundary, and 0 above it.
    """

    spikes: tuple[int, ...]
    variances: tuple[float, ...]
    alpha: float
    first: int
    df: int
    noise: float

    @property
    def unit(self) -> float:
        """The unit in which eigenvalues of W′W are of moderate size."""
        return self.noise or self.variances[0]

    @property
    def wishart(self) -> Wishart2:
        """The law of W′W/unit for two Gaussian spikes."""
        return Wishart2(self.df, *(variance / self.unit for variance in self.variances))

    def eigenvalue(self, component: int, divisor: float = 1.0) -> PositiveLaw:
        """The law of φ/divisor, for one or two Gaussian spikes."""
        if len(self.spikes) == 1:
            return ScaledChiSquare(self.df, self.variances[0] / divisor)
        return Tabulated(functools.partial(self.wishart.eigenvalue, component - self.first), self.unit / divisor)


@dataclasses.dataclass(frozen=True)
class Setting:
    """The checked arguments of a law."""

    model: SpikedModel
    n: int
    center: bool = False
    samples: int | None = None
    seed: int = 0

    @classmethod
    def of(cls, model: SpikedModel, n: int, center: bool, samples: int | None, seed: int) -> "Setting":
        """From a user's arguments."""
        n = check_plain_model(model).check_n(n, center)
        if not model.has_limit:
            raise InputError(f"model has no limit law: scores={model.scores} has no fourth moment, which Lemma 1 needs")
        if not model.m:
            raise InputError("model has no spikes, and these laws need one; a spike with sigma2=0 has the same limit")
        samples = None if samples is None else integer("samples", samples, MIN_SAMPLES, MAX_SAMPLES)
        return cls(model, n, bool(center), samples, integer("seed", seed, 0, 2**64 - 1))

    def component(self, value: int) -> int:
        """The number of a sample component, from 0."""
        return integer("component", value, 0, self.n - self.center - 1)

    @functools.cached_property
    def growth(self) -> Growth:
        """How the tail grows with d."""
        return tail_growth(self.model)

    @functools.cached_property
    def groups(self) -> tuple[Group, ...]:
        """The spikes that leave a trace in the limit."""
        variances, exponents = self.model.variances, self.model.exponents
        regimes = [spike_regime(*spike, self.growth) for spike in zip(variances, exponents, strict=True)]
        seen = (j for j, regime in enumerate(regimes) if regime in (CONSISTENT, BOUNDARY))
        groups, first = [], 0
        for alpha, members in itertools.groupby(seen, exponents.__getitem__):
            spikes = tuple(members)
            noise = self.growth.level if regimes[spikes[0]] == BOUNDARY else 0.0
            sizes = tuple(variances[j] for j in spikes)
            groups.append(Group(spikes, sizes, alpha, first, self.n - self.center - first, noise))
            first += len(spikes)
        return tuple(groups)

    @property
    def noise_is_random(self) -> bool:
        """Whether the tail's Gram matrix tends to τ²·diag(r²), and not to τ²·I."""
        return self.model.scores.scales_observations and self.growth.level > 0

    def group(self, component: int) -> Group | None:
        """The group of a sample component; None if it is noise."""
        return next((g for g in self.groups if g.first <= component < g.first + len(g.spikes)), None)

    def directed_group(self, component: int) -> Group | None:
        """The same, for a law of the component's direction, which a dominated tail may leave unknown."""
        group = self.group(component)
        if group is None and self.growth.dominated:
            raise InputError(
                f"model has no limit law for the direction of component {component}: its tail fails the ε-condition"
            )
        return group

    def has_formula(self, group: Group) -> bool:
        """Whether the group's W′W is χ² or the Wishart matrix of Appendix A, beside noise that is a constant."""
        if not isinstance(self.model.spike_law, Gaussian) or (group.noise and self.noise_is_random):
            return False
        ratios = (variance / group.unit for variance in group.variances)
        moderate = all(1 / _QUADRATURE_RANGE < ratio < _QUADRATURE_RANGE for ratio in ratios)
        return len(group.spikes) == 1 or (len(group.spikes) == 2 and moderate)
