"""What PCA tends to when n grows in proportion to d, for any tail."""

import dataclasses
import functools
import math

import numpy as np

from hdlss_jax._checks import MAX_D, InputError, flag, integer
from hdlss_jax._text import aligned
from hdlss_jax.limits.arguments import check_plain_model
from hdlss_jax.limits.bulk import bulk_law
from hdlss_jax.limits.continuous import Mapped, ScaledChiSquare
from hdlss_jax.limits.laws import Law, described
from hdlss_jax.limits.lemma1 import Shares
from hdlss_jax.limits.maps import ToPower
from hdlss_jax.limits.tracy_widom import centre_and_scale, tracy_widom
from hdlss_jax.model.noise_map import NoiseMap
from hdlss_jax.model.spiked import SpikedModel

# These bounds keep the top eigenvalue's law within a Kolmogorov distance of about 0.1 of simulation.
_CLEAR_OF_EDGE = 1.5  # standard deviations between a spike's eigenvalue and the bulk
_CLEAR_OF_NEXT = 3.0  # and between it and the next spike's, which repels it
_MOST_SHIFT = 0.75  # in Tracy–Widom units, of the edge by weak spikes and by kurtosis, which is a first-order term
_MOST_LUMPY = 0.25  # the share of Σr² at the threshold that the tail's largest value may have
# Scores that share a scale in blocks make the observations' lengths vary. The theory needs that to add less than this
# share to the variance of the noise eigenvalues.
_MOST_FROM_LENGTHS = 0.1
_MOST_DEGREES = 2000  # a χ² law with more is normal for any purpose here


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Proportional:
    """The answer of `proportional`. Each array has an entry for each spike, in the model's order.

    A spike at or below the threshold is lost: its entries are those of the largest noise component.

    Attributes:
        threshold: the population eigenvalue that a spike must pass to be seen.
        edge: the upper end of the noise's sample eigenvalues.
        eigenvalues: λ̂, with the divisor n, as `hd.simulate` gives it.
        angles: between û and its own direction, in radians. Spikes that tie above the threshold have NaN.
        subspace_angles: between û and the span of the spikes, which is the same but for ties.
        score_correlations: between the sample's scores and the true ones, not squared. Ties have NaN.
        shrinkage: the root mean square of the scores of new observations over that of the sample's.
        model, n, d, center: what was asked.

    >>> limit = proportional(SpikedModel(sigma2=(), tau2=1), n=100, d=400)
    >>> round(limit.threshold, 9), round(limit.edge, 9)
    (3.0, 9.0)
    """

    threshold: float
    edge: float
    eigenvalues: np.ndarray
    angles: np.ndarray
    subspace_angles: np.ndarray
    score_correlations: np.ndarray
    shrinkage: np.ndarray
    model: SpikedModel
    n: int
    d: int
    center: bool
    _noise: NoiseMap

    @property
    def _rank(self) -> int:
        return self.n - self.center

    def _require_tail(self) -> None:
        if not len(self._noise.values):
            raise InputError("model has no tail at this d, so there are no noise eigenvalues to give a law for")

    @functools.cached_property
    def bulk(self) -> Law:
        """The law of the noise eigenvalues that are not null, pooled. For a flat tail it is Marchenko and Pastur's."""
        self._require_tail()
        law = bulk_law(self._noise, self._rank).moved(0, self._rank / self.n)
        return _named(law, "a noise eigenvalue")

    @functools.cached_property
    def top_eigenvalue(self) -> Law:
        """The law of λ̂₁: nearly normal above the threshold, and Tracy–Widom below it.

        It is refused near the threshold, where neither holds, and if the first two spikes are too close.
        """
        spikes = np.sort(self.model.eigenvalues(self.d))[::-1]
        law = self._spike_law(spikes) if np.any(spikes > self.threshold) else self._edge_law(spikes)
        return _named(law, "the largest eigenvalue")

    def _spread(self, spike: float) -> float:
        """The standard deviation of a spike's sample eigenvalue. With Gaussian scores its square is 2λ²ψ′/n."""
        lost, excess = self._noise.ratio_sum(spike, 2) / self._rank, self.model.spike_law.kurtosis - 3
        return spike * math.sqrt(max((1 - lost) * (2 + excess - excess * lost), 0) * self._rank) / self.n

    def _spike_law(self, spikes: np.ndarray) -> Law:
        """A shifted χ² law with the normal limit's mean and variance. As d/n grows it becomes that of Theorem 2."""
        means, spread = np.sort(self.eigenvalues)[::-1], self._spread(spikes[0])
        if not 0 < spread < math.inf:
            raise InputError("the top eigenvalue has no such law: its variance is 0, or its scores lack four moments")
        if means[0] - self.edge < _CLEAR_OF_EDGE * spread:
            raise self._too_near(spikes[0])
        has_rival = np.any(spikes[1:] > self.threshold)
        if has_rival and means[0] - means[1] < _CLEAR_OF_NEXT * math.sqrt(spread * self._spread(spikes[1])):
            raise InputError(f"the top eigenvalue has no simple law: at n={self.n} the first two spikes are close")
        random_part = spikes[0] * math.sqrt(1 - self._noise.ratio_sum(spikes[0], 2) / self._rank) * self._rank / self.n
        df = min(2 * (random_part / spread) ** 2, _MOST_DEGREES)
        scale = spread / math.sqrt(2 * df)
        return Mapped(ScaledChiSquare(df, scale), ToPower(1, shift=means[0] - df * scale))

    def _edge_law(self, spikes: np.ndarray) -> Law:
        self._require_tail()
        largest, rank = self._noise.values.max(), self._rank
        if (largest / (self.threshold - largest)) ** 2 > _MOST_LUMPY * rank:
            raise InputError("the top eigenvalue has no Tracy–Widom law: the tail's largest values act as spikes")
        centre, scale = centre_and_scale(self._noise, rank)
        # To first order, each weak spike pushes the edge as one more tail value would; and so does kurtosis.
        with np.errstate(divide="ignore"):
            by_spikes = float(np.sum(spikes / (self.threshold - spikes))) * self.threshold / rank
        by_kurtosis = _excess_kurtosis(self.model, self.d) * self.threshold / rank
        if by_spikes > _MOST_SHIFT * scale:
            raise self._too_near(spikes[0])
        if abs(by_kurtosis) > _MOST_SHIFT * scale:
            raise InputError(f"the top eigenvalue is far from its Tracy–Widom law at n={self.n} with these scores")
        return tracy_widom().moved((centre + by_spikes + by_kurtosis) * rank / self.n, scale * rank / self.n)

    def _too_near(self, spike: float) -> InputError:
        return InputError(
            f"the top eigenvalue has no simple law: at n={self.n} the spike {spike:.4g} is too near the threshold "
            f"{self.threshold:.4g}; use hd.simulate"
        )

    def __repr__(self) -> str:
        setting = f"n={self.n}, d={self.d:.12g}{', centred' * self.center}"
        headline = f"The limit as n grows with d, at {setting}: threshold {self.threshold:.6g}, edge {self.edge:.6g}"
        columns = self.model.eigenvalues(self.d), self.eigenvalues, self.angles, self.score_correlations, self.shrinkage
        rows = [[f"{value:.6g}" for value in row] for row in zip(*columns, strict=True)]
        table = aligned([["spike", "eigenvalue", "angle", "score correlation", "shrinkage"], *rows], range(5))
        return f"{headline}\n{table}" if rows else headline


def _named(law: Law, quantity: str) -> Law:
    law.n_grows = True
    return described(law, quantity)


def _excess_kurtosis(model: SpikedModel, d: int) -> float:
    """κ − 3 for the tail's scores; if they share scales in blocks, what the observations' lengths show in its place."""
    if not model.scores.scale_rows or not model.tail_sum(d):
        return model.scores.kurtosis - 3
    shares = Shares.of(model, d, None)
    return shares.diagonal_variance(model.scores) / shares.squares - 2


def proportional(model: SpikedModel, n: int, d: float, center: bool = False) -> Proportional:
    """The limit of PCA as n and d grow together, with the spikes and the tail as they are at this d.

    With tail eigenvalues t_i, let ψ(λ) = λ(1 + Σ t_i/(λ − t_i)/n). The threshold is where ψ′ = 0. A spike above it
    has the sample eigenvalue ψ, cos²θ = λψ′/ψ, the score correlation √ψ′ and the shrinkage λ/ψ.

    Args:
        model: the population. Its tail's scores need four moments, and may not be multivariate t.
        n: the number of observations, which may be past the engine's limit.
        d: the dimension.
        center: whether the sample mean is subtracted. The divisor stays n.

    Returns:
        A `Proportional`, with arrays over the spikes and the laws `bulk` and `top_eigenvalue`.

    >>> limit = proportional(SpikedModel(sigma2=(5, 2), alpha=0), n=100, d=402)
    >>> limit.eigenvalues.round(6).tolist(), limit.angles.round(3).tolist()
    ([10.0, 9.0], [0.912, 1.571])
    """
    model, center = check_plain_model(model), flag("center", center)
    n, d = integer("n", n, model.m + center + 1, MAX_D), model.check_d(d)
    rank, noise, spikes = n - center, NoiseMap.of(model, d), model.eigenvalues(d)
    if not model.has_limit:
        raise InputError(f"model has no proportional limit: scores={model.scores} has no fourth moment")
    if model.scores.scales_observations or (
        model.scores.scale_rows and _excess_kurtosis(model, d) > _MOST_FROM_LENGTHS * rank
    ):
        raise InputError(f"model has no proportional limit: scores={model.scores} gives the observations unequal noise")
    threshold = noise.threshold(rank)
    limits = [noise.limit(spike, rank, threshold) for spike in spikes]
    eigenvalues, angles, correlations, shrinkage = np.reshape(limits, (-1, 4)).T
    tied = (spikes > threshold) & (np.sum(spikes[:, None] == spikes, 1) > 1)
    return Proportional(
        threshold=threshold,
        edge=noise.sample_eigenvalue(threshold, rank) * rank / n,
        eigenvalues=eigenvalues * rank / n,
        angles=np.where(tied, np.nan, angles),
        subspace_angles=angles,
        score_correlations=np.where(tied, np.nan, correlations),
        shrinkage=shrinkage,
        model=model,
        n=n,
        d=d,
        center=center,
        _noise=noise,
    )
