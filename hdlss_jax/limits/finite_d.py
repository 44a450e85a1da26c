"""How far a finite d is from the limit: sphericity, Lemma 1's error, and the first-order spread and bias."""

import dataclasses
import math
from typing import Any

import numpy as np

from hdlss_jax._checks import MAX_N, InputError, integer
from hdlss_jax.limits.arguments import as_numbers, check_plain_model
from hdlss_jax.limits.continuous import ScaledChiSquare
from hdlss_jax.limits.scores import draw_scores, sample
from hdlss_jax.limits.setting import Setting
from hdlss_jax.limits.theorems import eigenvalue_power
from hdlss_jax.model.scores import Gaussian, ScoreLaw
from hdlss_jax.model.shapes import Spectrum, Table
from hdlss_jax.model.spiked import SpikedModel

_LISTED_ROWS = 2**18
_SUMMED_BLOCKS = 128


@dataclasses.dataclass(frozen=True)
class _Shares:
    """The eigenvalues λ_k…λ_d over their sum: the spikes' (0 before k), and the tail's as weight·spectrum."""

    spikes: np.ndarray
    spectrum: Spectrum
    weight: float

    @classmethod
    def of(cls, model: SpikedModel, d: Any, k: Any) -> "_Shares":
        d = check_plain_model(model).check_d(d)
        start = (model.m + 1 if k is None else integer("k", k, 1, d)) - 1
        spikes, spectrum = model.eigenvalues(d) * (np.arange(model.m) >= start), model.spectrum(d).within(start)
        total = float(spikes.sum()) + model.tail_factor * spectrum.total() or math.inf
        return cls(spikes / total, spectrum, model.tail_factor / total)

    @property
    def tail_squares(self) -> float:
        return self.weight**2 * self.spectrum.total(2)

    @property
    def squares(self) -> float:
        return float(self.spikes @ self.spikes) + self.tail_squares


def _block_squares(spectrum: Spectrum, size: int) -> float:
    """Σ (a block's sum)², over the blocks of `size` rows."""
    if not spectrum.runs:
        return 0.0
    start, stop = spectrum.runs[0].start, spectrum.runs[-1].stop
    if stop - start <= _LISTED_ROWS or isinstance(spectrum.shape, Table):
        rows = np.arange(start, stop)
        return float(np.sum(np.bincount(rows // size - start // size, spectrum.values(rows)) ** 2))
    first, last = start // size, (stop - 1) // size
    summed = {*range(first, min(first + _SUMMED_BLOCKS, last)), last}
    ends = math.fsum(spectrum.within(block * size, (block + 1) * size).total() ** 2 for block in summed)
    # Further on, the eigenvalues within a block are nearly equal.
    return ends + size * spectrum.within((first + _SUMMED_BLOCKS) * size, last * size).total(2)


def _diagonal_variance(law: ScoreLaw, shares: _Shares) -> float:
    """Var Σ_i share_i·z_i². Two scores that share a scale have Cov(z², z′²) = κ/3 − 1."""
    if not shares.squares:
        return 0.0
    if not law.scale_rows:
        return (law.kurtosis - 1) * shares.squares
    size, spectrum, weight = law.scale_rows, shares.spectrum, shares.weight
    sums = np.bincount(np.arange(len(shares.spikes)) // size, shares.spikes)
    shared = weight * spectrum.within(0, len(sums) * size).total()  # the tail's part of the last spike's block
    blocks = sums @ sums + 2 * sums[-1] * shared + weight**2 * _block_squares(spectrum, size)
    return float(2 * law.kurtosis / 3 * shares.squares + (law.kurtosis / 3 - 1) * blocks)


def sphericity(model: SpikedModel, d: float, k: int | None = None) -> float:
    """ε_k = (Σ_{i≥k} λ_i)² / (d·Σ_{i≥k} λ_i²), or 0 if these λ are all 0.

    As in the paper, k counts from 1; by default it is m + 1. The ε_k-condition is that d·ε_k → ∞.

    >>> round(sphericity(SpikedModel(), 100), 12)
    0.99
    """
    squares = _Shares.of(model, d, k).squares
    return 1 / (float(d) * squares) if squares else 0.0


def lemma1_error(model: SpikedModel, n: int, d: float, k: int | None = None) -> float:
    """The root mean square of the Frobenius norm of Σ_{i≥k} λ_i Z_i Z_i′ / Σ_{i≥k} λ_i − I_n.

    For independent scores its square is n(n + κ − 2)/(d·ε_k). It does not vanish for multivariate t.

    >>> round(lemma1_error(SpikedModel(), 10, 11_001), 12)
    0.1
    """
    n, shares = integer("n", n, 1, MAX_N), _Shares.of(model, d, k)
    if model.spike_law == model.scores:
        diagonal = _diagonal_variance(model.scores, shares)
    else:
        diagonal = _diagonal_variance(model.scores, dataclasses.replace(shares, spikes=0 * shares.spikes))
        diagonal += _diagonal_variance(model.spike_law, dataclasses.replace(shares, weight=0.0))
    return math.sqrt(n * (diagonal + (n - 1) * shares.squares))


@dataclasses.dataclass(frozen=True)
class FirstOrder:
    """The standard deviation and the mean of an error at finite d: a field less its `limit` from the same W.

    Attributes:
        eigenvalue_spread, eigenvalue_bias: of λ̂_i / max(d^α_i, d).
        angle_spread, angle_bias: of the angle between û_i and the spike subspace, in radians.
        noise_scale: s = √(Σ_{i>m} λ_i²)/d. With Gaussian scores, (nλ̂_j − Σ_{i>m} λ_i)/(d·s) for j > m
            tend to the eigenvalues of a GOE matrix of size n − m.
    """

    eigenvalue_spread: Any
    eigenvalue_bias: Any
    angle_spread: Any
    angle_bias: Any
    noise_scale: float


def _errors(phi: np.ndarray, variance: Any, push: Any) -> np.ndarray:
    """The variances and means of the errors in ℓ and θ, on a last axis, in units where τ_d² = 1.

    With E = T/d − I, `variance` is that of e = v′Ev, and `push` is the mean of the second-order term
    b = Σ_j (v_j′Ev)²/(φ − φ_j). Then ℓ = φ + 1 + e + b and cos²θ = (φ − b)/ℓ.
    """
    share = 1 / (1 + phi)  # sin²θ
    spread = variance * (phi * share) * share / 4
    shift = push * share * (1 + phi * share) - 4 * spread * share  # of sin²θ
    bias = (shift / share - spread * (phi - 1)) / (2 * np.sqrt(phi))
    return np.stack(np.broadcast_arrays(variance, push, spread, bias), -1)


def _given_scores(w: np.ndarray, i: int, center: bool, square: float, excess: float) -> np.ndarray:
    """`_errors` for each W of shape (R, n, m). A null or tied φ_i has no expansion, and gives NaN."""
    _, n, m = w.shape
    vectors, sizes, _ = np.linalg.svd(w - center * w.mean(1, keepdims=True), full_matrices=False)
    gaps = sizes[:, i, None] ** 2 - np.column_stack([sizes**2, np.zeros(len(w))])
    overlaps = np.einsum("rn,rnm->rm", vectors[:, :, i] ** 2, vectors**2)
    couplings = np.column_stack([1 + excess * overlaps, n - center - m + excess * (1 - center / n - overlaps.sum(1))])
    gaps[:, i] = np.inf
    floor = 1e-24 * np.sort(np.sum(w**2, 1))[:, -1 - i] + 1e-12 * sizes[:, i] ** 2
    gaps[np.abs(gaps).min(1) <= floor] = np.nan
    push = square * np.sum(couplings / gaps, 1)
    return _errors(sizes[:, i] ** 2 + 0 * push, square * (2 + excess * overlaps[:, i]) + 0 * push, push)


def _one_gaussian_spike(setting: Setting, size: float, square: float, excess: float) -> np.ndarray:
    """`_errors` averaged over W, whose direction is uniform and independent of its length."""
    n, center, df = setting.n, setting.center, setting.n - setting.center
    fourth = 3 * df / (n * (df + 2))  # E Σv⁴
    coupling = square * (df - 1 + excess * (1 - center / n - fourth)) * (df > 1)
    phi, weights = ScaledChiSquare(df, size)._rule()
    mean = np.average(_errors(phi, square * (2 + excess * fourth), coupling / phi), 0, weights)
    return np.where([False, df == 2, False, df <= 3], np.inf, mean)


def first_order(
    model: SpikedModel,
    n: int,
    d: float,
    *,
    component: int = 0,
    center: bool = False,
    spike_scores: Any = None,
    samples: int | None = None,
    seed: int = 0,
) -> FirstOrder:
    """The leading terms of the spread (of order s) and the bias (of order s²) of a spike component at finite d.

    They hold while s is small beside the gaps between the φ_j, so for α > 1/2 on a flat tail. They are
    averages over W, which are sampled unless there is one Gaussian spike. Given `spike_scores` of
    shape (n, m) or (R, n, m), they are conditional on those.

    >>> round(first_order(SpikedModel(), 10, 20_001).eigenvalue_spread, 6)
    0.001
    """
    setting = Setting.of(model, n, center, samples, seed)
    n, i, d = setting.n, integer("component", component, 0, model.m - 1), model.check_d(d)
    if model.scores.scales_observations or not model.variances[i]:
        raise InputError("model has no first-order terms: they need sigma2 > 0 and scores that meet condition (c1)")
    shares, total = _Shares.of(model, d, None), model.tail_sum(d)
    if not total:
        return FirstOrder(0.0, 0.0, 0.0, 0.0, 0.0)
    square, sizes = shares.squares, model.eigenvalues(d) / total
    excess = _diagonal_variance(model.scores, shares) / square - 2  # κ − 3, if the scores are independent

    def given(z: np.ndarray) -> np.ndarray:
        return _given_scores(z * np.sqrt(sizes), i, setting.center, square, excess)

    if spike_scores is not None:
        z = as_numbers("spike_scores", spike_scores)
        if z.shape[-2:] != (n, model.m) or not np.isfinite(z).all():
            raise InputError(f"spike_scores must be finite, with a shape that ends in {(n, model.m)}, not {z.shape}")
        errors = given(z.reshape(-1, n, model.m)).reshape(*z.shape[:-2], 4)
    elif model.m == 1 and isinstance(model.spike_law, Gaussian):
        errors = _one_gaussian_spike(setting, sizes[0], square, excess)
    else:
        cost = 3000 * model.m + 60 * n * model.m
        errors = sample(setting, lambda count, rng: given(draw_scores(model, n, count, rng)[0].mT), n * model.m, cost)
        if np.isnan(errors).all():
            raise InputError(f"component={i} has no first-order terms: its eigenvalue of W′W is always null or tied")
        errors = np.nanmean(errors, 0)
    unit = total / n / float(d) ** eigenvalue_power(model, i)
    variance, push, spread, bias = np.moveaxis(errors, -1, 0)
    terms = np.sqrt(np.abs(variance)) * unit, push * unit, np.sqrt(np.abs(spread)), bias, math.sqrt(square) * total / d
    return FirstOrder(*(term if np.ndim(term) else float(term) for term in terms))
