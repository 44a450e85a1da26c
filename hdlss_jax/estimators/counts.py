"""Three published ways to count the spikes in a data matrix. `hd.fit` has its own, which allows for uneven noise."""

import math

import numpy as np
from numpy.typing import ArrayLike

from hdlss_jax._checks import MAX_D, InputError, choice, integer, real
from hdlss_jax.estimators.sample import Decomposition
from hdlss_jax.model.noise_map import NoiseMap

_USUAL_MOST = 20  # spikes; and no more than half the rank, so that the noise has the other half
_MOST_ROUNDS, _CONVERGED = 200, 1e-14  # for the noise variance, whose error about halves in a round at the worst
_LEAST_RISK = 1e-6  # past this, the table of the Tracy–Widom law has few digits
_FEWEST_FOR_SKEWNESS = 8  # observations, below which D'Agostino's approximation is not defined


def usual_most(rank: int) -> int:
    """The most spikes that are looked for by default, where the data could have this rank."""
    return min(_USUAL_MOST, rank // 2)


def _dimension(sample: Decomposition, d: float | None) -> int:
    return sample.data.x.shape[1] if d is None else integer("d", d, len(sample.values), MAX_D)


def _checked_most(sample: Decomposition, most: int | None, d: int) -> int:
    """The most spikes to look for, if the data have noise beyond that many."""
    rank = min(sample.data.rank, d)
    if rank < 2:
        raise InputError("X has too few observations or variables to tell spikes from noise")
    most = usual_most(rank) if most is None else integer("most", most, 1, rank - 1)
    if len(sample.values) <= most:
        raise InputError(f"X has only {len(sample.values)} components above rounding, so no noise to count against")
    return most


def _reported(count: int, most: int, given: int | None) -> int:
    """A count that reaches a limit which the caller did not set is no count at all."""
    if count == most and given is None:
        raise InputError(f"X shows {most} spikes or more, so its noise may be uneven; set most= to accept such a bound")
    return count


def _stands_out(values: np.ndarray, k: int, rank: int, d: int, quantile: float) -> bool:
    """Whether eigenvalue k, from 1, is too large to be noise, if it and those before it are taken for spikes."""
    from hdlss_jax.limits.tracy_widom import centre_and_scale

    centre, scale = centre_and_scale(NoiseMap(np.ones(1), np.full(1, float(d - k))), rank)
    spikes, rest, ratio = values[:k], values[k:].sum(), (d - k) / rank
    variance = rest / (d - k)
    # Each spike's sample eigenvalue has taken some of the noise, and ψ says how much. The variance only rises.
    for _ in range(_MOST_ROUNDS):
        if spikes[-1] <= variance * (centre + quantile * scale):
            return False
        low, high = (np.maximum(spikes - variance * (1 + sign * ratio**0.5) ** 2, 0) for sign in (-1, 1))
        taken = 2 * ratio * variance * (spikes / (spikes + (ratio - 1) * variance + np.sqrt(low) * np.sqrt(high)))
        variance, before = (rest + taken.sum()) / (d - k), variance
        if variance - before < _CONVERGED * variance:
            break
    return True


def count_by_tracy_widom(
    X: ArrayLike, risk: float = 0.005, *, most: int | None = None, center: bool = True, d: float | None = None
) -> int:
    """Kritchman and Nadler's count: test each eigenvalue in turn against the largest that noise would give.

    It assumes Gaussian noise with a flat tail, and counts too many under any other.

    Args:
        X: (n, d), observations in rows.
        risk: the nominal level of each test, up to 0.1. At a small n false spikes are two or three times as common.
        most: the most spikes to look for. By default it is 20 or half the rank, and reaching it is an `InputError`.
        center: whether to subtract the mean.
        d: the true dimension, if X is the small data set of an invariant procedure.

    Returns:
        The number of spikes.

    >>> import hdlss_jax as hd
    >>> count_by_tracy_widom(hd.draw(hd.SpikedModel((1, 0.5)), n=40, d=500, seed=0))
    2
    """
    from hdlss_jax.limits.tracy_widom import tracy_widom  # here, since the other estimators need not wait for SciPy

    sample, quantile = Decomposition.of(X, center), float(tracy_widom().isf(real("risk", risk, _LEAST_RISK, 0.1)))
    d = _dimension(sample, d)
    limit, count = _checked_most(sample, most, d), 0
    while count < limit and _stands_out(sample.values, count + 1, sample.data.rank, d, quantile):
        count += 1
    return _reported(count, limit, most)


def count_by_information(
    X: ArrayLike, criterion: str = "IC2", *, most: int | None = None, center: bool = True, d: float | None = None
) -> int:
    """Bai and Ng's count: the k that minimises log(variance left by k components) + k·penalty.

    With h = nd/(n + d) and c = min(n, d), the penalty is log(h)/h for "IC1", log(c)/h for "IC2" and log(c)/c for
    "IC3". It finds only spikes of the order of d, and the three agree when d is far above n.

    Args:
        X, most, center, d: as for `count_by_tracy_widom`.
        criterion: "IC1", "IC2" or "IC3".

    Returns:
        The number of spikes.

    >>> import hdlss_jax as hd
    >>> count_by_information(hd.draw(hd.SpikedModel((1, 0.5)), n=40, d=500, seed=0))
    2
    """
    sample = Decomposition.of(X, center)
    n, d = len(sample.vectors), _dimension(sample, d)
    limit, h, c = _checked_most(sample, most, d), n * d / (n + d), min(n, d)
    penalties = {"IC1": math.log(h) / h, "IC2": math.log(c) / h, "IC3": math.log(c) / c}
    left = np.cumsum(sample.values[::-1])[::-1][: limit + 1]
    scores = np.log(left) + np.arange(limit + 1) * penalties[choice("criterion", criterion, penalties)]
    return _reported(int(scores.argmin()), limit, most)


def count_by_skewness(X: ArrayLike, risk: float = 0.1, *, most: int | None = None, center: bool = True) -> int:
    """Jung, Lee and Ahn's count: remove components until the residuals' squared lengths no longer lean to the right.

    Each step is D'Agostino's test of skewness. It needs some 50 observations to have power.

    Args:
        X, most, center: as for `count_by_tracy_widom`.
        risk: the level of each one-sided test.

    Returns:
        The number of spikes.

    >>> import hdlss_jax as hd
    >>> count_by_skewness(hd.draw(hd.SpikedModel((1, 0.5)), n=60, d=2000, seed=0))
    2
    """
    from scipy import stats

    sample, risk = Decomposition.of(X, center), real("risk", risk, 0, 1, strict=True)
    if len(sample.vectors) < _FEWEST_FOR_SKEWNESS:
        raise InputError(f"X has {len(sample.vectors)} observations; a test of skewness needs {_FEWEST_FOR_SKEWNESS}")
    limit = _checked_most(sample, most, _dimension(sample, None))
    squares = sample.vectors**2 * (sample.values / sample.values[0])
    lengths = np.cumsum(squares[:, ::-1], 1)[:, ::-1][:, :limit]  # column k is what k components leave
    lengths = lengths / lengths.mean(0) - 1
    leans = stats.skewtest(lengths, alternative="greater").pvalue < risk
    return _reported(int(np.argmin(np.append(leans, False))), limit, most)
