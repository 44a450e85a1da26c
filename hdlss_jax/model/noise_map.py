"""The map ψ from a population eigenvalue to its sample eigenvalue, when n and d grow together.

With tail eigenvalues t_i and r_i = t_i/(λ − t_i), ψ(λ) = λ(1 + Σr_i/n) and ψ′(λ) = 1 − Σr_i²/n. This file needs only
NumPy, so that every summary can afford to ask it whether n is too large for the fixed-n limit.
"""

import math
from typing import NamedTuple

import numpy as np

from hdlss_jax.model.spiked import SpikedModel

_MOST_STEPS = 100  # of Newton's method, which seldom needs ten
_CONVERGED = 1e-14  # a relative step that is near the rounding of float64


class SpikeLimit(NamedTuple):
    """Where one spike's sample component goes. The angle is to the spike subspace."""

    eigenvalue: float
    angle: float
    score_correlation: float
    shrinkage: float


class NoiseMap(NamedTuple):
    """A tail's positive eigenvalues, with how many rows each stands for. Counts need not be whole."""

    values: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, model: SpikedModel, d: float) -> "NoiseMap":
        """That of a model's tail, in time free of d."""
        values, counts = model.spectrum(d).quadrature()
        values = values * model.tail_factor
        return cls(values[values > 0], counts[values > 0])

    def ratio_sum(self, spike: float, power: int) -> float:
        """Σ r_i^power, for a spike outside the range of the tail."""
        return float(self.counts @ (self.values / (spike - self.values)) ** power)

    def threshold(self, n: float, lower: bool = False) -> float:
        """The λ above the tail at which ψ′ = 0; or the one below it, which gives the bulk's lower edge."""
        if not len(self.values):
            return 0.0
        side, end = (-1, self.values.argmin()) if lower else (1, self.values.argmax())
        unit = float(self.values[end])
        distances = np.abs(self.values - unit)
        # Each value alone reaches Σr² = n at some gap from the end. From the widest of those gaps Newton's method
        # climbs to the root, since (Σr²)^−½ is concave.
        gap = float(np.max(self.values * np.sqrt(self.counts / n) - distances))
        for _ in range(_MOST_STEPS):
            terms = self.counts * (self.values / (distances + gap)) ** 2 / n
            step = terms.sum() * (math.sqrt(terms.sum()) - 1) / np.sum(terms / (distances + gap))
            gap += float(step)
            if step < _CONVERGED * gap:
                break
        return unit + side * gap

    def sample_eigenvalue(self, spike: float, n: float) -> float:
        """ψ(λ). At the threshold it is the bulk's edge."""
        return spike * (1 + self.ratio_sum(spike, 1) / n)

    def limit(self, spike: float, n: float, threshold: float) -> SpikeLimit:
        """The limit for a spike. At or below the threshold, its component is the top of the noise."""
        felt = max(spike, threshold)
        push = self.ratio_sum(felt, 1) / n
        lost = min(self.ratio_sum(felt, 2) / n, 1.0) if spike > threshold else 1.0  # 1 − ψ′
        angle = math.atan2(math.sqrt(push + lost), math.sqrt(1 - lost))  # cos²θ = λψ′/ψ, with no subtraction
        return SpikeLimit(felt * (1 + push), angle, math.sqrt(1 - lost), 1 / (1 + push))

    def samples_for(self, spike: float, angle: float) -> float:
        """The n at which a spike above the tail has this angle in the limit."""
        sine = max(math.sin(angle), 1e-100)
        return (self.ratio_sum(spike, 1) * math.cos(angle) ** 2 + self.ratio_sum(spike, 2)) / sine**2
