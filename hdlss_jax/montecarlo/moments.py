"""The order from which a number's moments are infinite: from the model's laws, or else judged from its replicates."""

import math
from typing import NamedTuple

import numpy as np

from hdlss_jax.model.scores import ScoreLaw

# The sample eigenvalues, and the ready-made statistics that are huge whenever those are.
EIGENVALUES = ("eigenvalues", "pca_eigenvalues", "plain_eigenvalues", "nr_eigenvalues", "sigma2_hat")
_FEWEST_EXTREMES = 10  # fewer cannot tell one shape of tail from another
_EVIDENCE = 4.5  # the log likelihood ratio that rejects an exponential tail: 3²/2, or three standard errors
# Sizes this near, relatively, differ by rounding alone, as an error rate's do on the two sides of its median.
_TIE = 1e-13
# Trial values of shape/scale, in units of the median excess. They span shapes from 0.04 to 10.
_TRIALS = np.geomspace(0.03, 1000, 48)


class Orders(NamedTuple):
    """The orders from which moments are infinite: of an entry, of its limit or truth, and of their difference."""

    values: float = math.inf
    target: float = math.inf
    error: float = math.inf


def eigenvalue_orders(name: str, index: tuple[int, ...], m: int, spike_law: ScoreLaw, tail_law: ScoreLaw) -> Orders:
    """The orders of an entry of one of the `EIGENVALUES`.

    The k-th eigenvalue is huge only when k squared scores are, in different rows and observations.
    So their orders add, and at most m of them are in spike rows. The limit keeps nothing of the
    tail's scores, unless they share an observation's scale.
    """
    component = index[0] if index else 0

    def order(tail: float) -> float:
        return sum(sorted([spike_law.tail_index] * m + [tail] * (component + 1))[: component + 1]) / 2

    values = order(tail_law.tail_index)
    if name != "eigenvalues":  # a statistic, whose truth is a constant
        return Orders(values, error=values)
    limit = values if tail_law.scales_observations else order(math.inf)
    # By Weyl's inequality, the error is at most the norm of the tail's fluctuation.
    return Orders(values, limit, max(values, tail_law.tail_index / 2))


def order_from_values(x: np.ndarray) -> float:
    """1/shape of a generalised Pareto law fitted to the 3√R most extreme values; ∞ if an exponential tail fits."""
    count = min(len(x) // 5, int(3 * math.sqrt(len(x))))
    if count < _FEWEST_EXTREMES:
        return math.inf
    centre = np.median(x)
    sizes = np.partition(np.abs(x - centre), -count - 1)[-count - 1 :]
    if not np.isfinite(sizes).all():
        return 0.0
    excesses = sizes[sizes > sizes[0] + _TIE * (sizes[0] + abs(centre))] - sizes[0]
    if len(excesses) < _FEWEST_EXTREMES:
        return math.inf
    excesses /= np.median(excesses)
    shapes = np.log1p(_TRIALS[:, None] * excesses).mean(1)  # the likeliest shape for each trial
    gains = len(excesses) * (np.log(_TRIALS * excesses.mean() / shapes) - shapes)
    return float(1 / shapes[gains.argmax()]) if gains.max() > _EVIDENCE else math.inf
