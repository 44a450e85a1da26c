"""The spread and the bias of a spike component about its limit, from perturbation theory at a finite d.

The units here make the tail's sum 1, so that its Gram matrix is I + E, and s² = Σλ²/(Σλ)² is the variance of an
entry of E off the diagonal. With (φ, v) an eigenpair of WW′, let e = v′Ev and b = Σ_j (v_j′Ev)²/(φ − φ_j). To
second order the eigenvalue is ℓ = φ + 1 + e + b, and its angle to the spike subspace has cos²θ = (φ − b)/ℓ.
"""

import dataclasses
import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from hdlss_jax._checks import InputError, integer
from hdlss_jax.limits.arguments import as_numbers
from hdlss_jax.limits.continuous import ScaledChiSquare
from hdlss_jax.limits.lemma1 import Shares
from hdlss_jax.limits.scores import draw_scores, sample
from hdlss_jax.limits.setting import Setting
from hdlss_jax.limits.theorems import eigenvalue_power
from hdlss_jax.model.scores import Gaussian
from hdlss_jax.model.spiked import SpikedModel

# The expansion is in (‖E‖/gap)². Where the mean of that is under this, the terms are within about a fifth of the truth.
_MOST_DOUBT = 0.25


@dataclasses.dataclass(frozen=True)
class FirstOrder:
    """The standard deviation and the mean of an error at finite d: a field less its `limit` from the same W.

    Attributes:
        eigenvalue_spread, eigenvalue_bias: of λ̂_i / max(d^α_i, d).
        angle_spread, angle_bias: of the angle between û_i and the spike subspace, in radians.
        noise_scale: s = √(Σ_{i>m} λ_i²)/d. With Gaussian scores, (nλ̂_j − Σ_{i>m} λ_i)/(d·s) for j > m
            tend to the eigenvalues of a GOE matrix of size n − m.

    >>> round(first_order(SpikedModel(), n=10, d=10_000).noise_scale, 4)
    0.01
    """

    eigenvalue_spread: float | np.ndarray
    eigenvalue_bias: float | np.ndarray
    angle_spread: float | np.ndarray
    angle_bias: float | np.ndarray
    noise_scale: float


class _Noise(NamedTuple):
    """E, for data of rank n − center: s², and the excess kurtosis κ − 3 that its diagonal shows."""

    n: int
    center: bool
    square: float
    excess: float

    def terms(self, values: np.ndarray, overlaps: np.ndarray, i: int) -> np.ndarray:
        """For eigenvalue i of each W: the variance and mean of the error in ℓ, the same for θ, and the doubt.

        `values` (R, m) are the φ_j, and `overlaps` (R, m) are Σ_k v_ik²·v_jk². The doubt is (‖E‖/gap)², up to 1.
        """
        m, rank = values.shape[1], self.n - self.center
        norm = 2 * math.sqrt(rank * self.square)  # of E, by the semicircle law
        # Each other eigenvector, and then the null space as a whole: its dimension, Σ Var v_j′Ev, and its gap.
        counts = np.append(np.arange(m) != i, rank - m)
        overlaps = np.column_stack([overlaps, 1 - self.center / self.n - overlaps.sum(1)])
        couplings = self.square * (counts + self.excess * overlaps * (counts > 0))
        gaps = np.abs(values[:, i, None] - np.column_stack([values, np.zeros(len(values))]))
        gaps = np.where(counts > 0, np.maximum(gaps, norm), np.inf)  # nearer than ‖E‖, a push grows no further
        pushes = couplings / gaps * np.sign(np.arange(m + 1) - i)
        b_mean, b_variance = pushes.sum(1), np.sum(2 * pushes**2 / np.maximum(counts, 1), 1)
        e_variance = self.square * (2 + self.excess * overlaps[:, i])

        phi = np.maximum(values[:, i], norm if rank > m else np.finfo(float).tiny)
        sine2 = 1 / (1 + phi)
        first_variance = e_variance * (phi * sine2) * sine2 / 4
        slope = (1 + phi * sine2) / (2 * np.sqrt(phi))  # of θ in b. Below α = 3/4, b spreads θ more than e does.
        angle_variance = first_variance + (slope * np.sqrt(b_variance)) ** 2
        angle_mean = slope * b_mean - first_variance * (phi + 3) / (2 * np.sqrt(phi))
        doubt = np.minimum((norm / gaps.min(1)) ** 2 + e_variance, 1)  # θ is also expanded in e
        return np.column_stack([e_variance, b_mean, angle_variance, angle_mean, doubt])

    def given_scores(self, w: np.ndarray, i: int) -> np.ndarray:
        """`terms` for each W of shape (R, n, m)."""
        vectors, roots, _ = np.linalg.svd(w - self.center * w.mean(1, keepdims=True), full_matrices=False)
        return self.terms(roots**2, np.einsum("rn,rnm->rm", vectors[:, :, i] ** 2, vectors**2), i)


def _averaged(setting: Setting, noise: _Noise, sizes: np.ndarray, i: int) -> np.ndarray:
    """The four terms averaged over W, and the doubt of the least sure of them."""
    model, n, rank = setting.model, setting.n, setting.n - setting.center
    if model.m == 1 and isinstance(model.spike_law, Gaussian):  # W's direction is uniform, whatever its length
        values, weights = ScaledChiSquare(rank, sizes[0]).nodes_and_weights()
        terms = noise.terms(values[:, None], np.full((len(values), 1), 3 * rank / (n * (rank + 2))), i)
    else:

        def draw(count: int, rng: np.random.Generator) -> np.ndarray:
            return noise.given_scores(draw_scores(model, n, count, rng)[0].mT * np.sqrt(sizes), i)

        terms = sample(setting, draw, n * model.m, 3000 * model.m + 60 * n * model.m)
        weights = np.ones(len(terms))
    terms, doubts, weights = terms[:, :4], terms[:, 4], weights / weights.sum()
    terms[:, 2] += (terms[:, 3] - weights @ terms[:, 3]) ** 2  # the angle's mean varies with W too
    # The last φ has the density of χ²_df near 0, so the means of b ∝ 1/φ and of b/√φ may be infinite. At df = 2 the
    # rare φ that are within ‖E‖ of 0 also spread θ as much as all the others do, at any d.
    df = rank - i if i == np.count_nonzero(sizes) - 1 and not model.spike_law.largest_atom else math.inf
    divergent = np.array([False, df == 2, df == 2, df <= 3 and rank > 1])
    magnitudes = weights[:, None] * np.abs(terms[:, ~divergent])
    doubt = np.max(doubts @ magnitudes / np.maximum(magnitudes.sum(0), np.finfo(float).tiny))
    means = weights @ terms
    return np.append(np.where(divergent, np.copysign([np.inf, np.inf, np.nan, np.inf], means), means), doubt)


def first_order(
    model: SpikedModel,
    n: int,
    d: float,
    *,
    component: int = 0,
    center: bool = False,
    spike_scores: ArrayLike | None = None,
    samples: int | None = None,
    seed: int = 0,
) -> FirstOrder:
    """The leading terms of the spread (of order s) and the bias (of order s²) of a spike component at finite d.

    They hold while the tail's fluctuation is small beside the gaps between the φ_j, and are refused where it is not.
    On a flat tail a large enough d brings that about only if α > 1/2.

    Args:
        model, n, d: the population, the number of observations and the dimension.
        component: which spike's, from 0.
        center: whether the sample mean is subtracted.
        spike_scores: of shape (n, m) or (R, n, m), for terms that are conditional on them. By default they are
            averaged over W.
        samples, seed: of that average, which is sampled unless there is one Gaussian spike.

    Returns:
        A `FirstOrder`. An averaged bias is infinite if n is so small that it falls more slowly than s², and if
        the eigenvalue's is, the angle's spread is NaN. Of R conditional terms, those with too narrow a gap are NaN.

    >>> round(first_order(SpikedModel(), 10, 20_001).eigenvalue_spread, 6)
    0.001
    """
    setting = Setting.of(model, n, center, samples, seed)
    n, i, d = setting.n, integer("component", component, 0, model.m - 1), model.check_d(d)
    if model.scores.scales_observations or not all(model.variances[: i + 1]):
        raise InputError("model has no first-order terms: they need sigma2 > 0 and scores that meet condition (c1)")
    shares, total = Shares.of(model, d, None), model.tail_sum(d)
    if not total:
        return FirstOrder(0.0, 0.0, 0.0, 0.0, 0.0)
    noise = _Noise(n, setting.center, shares.squares, shares.diagonal_variance(model.scores) / shares.squares - 2)
    sizes = model.eigenvalues(d) / total
    if spike_scores is None:
        terms, most_doubt = _averaged(setting, noise, sizes, i), _MOST_DOUBT
    else:
        z = as_numbers("spike_scores", spike_scores)
        if z.shape[-2:] != (n, model.m) or not np.isfinite(z).all():
            raise InputError(f"spike_scores must be finite, with a shape that ends in {(n, model.m)}, not {z.shape}")
        terms = noise.given_scores(z.reshape(-1, n, model.m) * np.sqrt(sizes), i).reshape(*z.shape[:-2], 5)
        most_doubt = 1.0  # for one W the terms serve until the gap is ‖E‖
    holds = terms[..., 4] < most_doubt
    if holds.size and not holds.any():
        raise InputError(
            f"component={i} has no first-order terms at n={n} and d={d:.3g}: the tail's fluctuation is not small "
            "beside the gaps between the eigenvalues of W′W; use hd.simulate"
        )
    e_variance, b_mean, angle_variance, angle_mean, _ = np.where(holds, np.moveaxis(terms, -1, 0), np.nan)
    unit = total / n / float(d) ** eigenvalue_power(model, i)
    errors = np.sqrt(np.abs(e_variance)) * unit, b_mean * unit, np.sqrt(np.abs(angle_variance)), angle_mean
    plain = [error if np.ndim(error) else float(error) for error in errors]
    return FirstOrder(plain[0], plain[1], plain[2], plain[3], math.sqrt(noise.square) * total / d)
