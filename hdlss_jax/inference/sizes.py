"""The sizes that a fit can take. Nothing here loads JAX, so that a command refuses others at once."""

import numpy as np
from numpy.typing import ArrayLike

from hdlss_jax._checks import InputError, integer
from hdlss_jax.data.pca import as_matrix

MAX_SPIKES = 20  # the posterior's cost grows as the cube of this
FEWEST_SAMPLES = 5  # for counting spikes: two spikes then leave two eigenvalues to show the noise's spread
_FEWEST_WITH_SPIKES = 3  # one spike and one eigenvalue of noise


def most_spikes(n: int) -> int:
    """The most spikes that are looked for in n samples."""
    return min(MAX_SPIKES, (n - 1) // 2)


def check_draws(replicates: float) -> int:
    """The number of populations to draw."""
    return integer("replicates", replicates, 100, 10**5)


def check_data(X: ArrayLike, spikes: float | None) -> tuple[np.ndarray, int | None]:
    """The matrix, and the number of spikes if it is given."""
    x = as_matrix(X)
    n, d = x.shape
    if d < n:
        advice = "fit needs d ≥ n, so check which axis is the samples"
        raise InputError(f"X has {n} samples and only {d} variables; {advice}")
    given = None if spikes is None else integer("spikes", spikes, 0, MAX_SPIKES)
    check_samples(n, given, "samples")
    return x, given


def check_samples(n: int, spikes: int | None, noun: str) -> None:
    """Refuse too few samples, which the message calls `noun`."""
    if n < (FEWEST_SAMPLES if spikes is None else _FEWEST_WITH_SPIKES):
        raise InputError(f"X has {n} {noun}; fit needs {FEWEST_SAMPLES}, or {_FEWEST_WITH_SPIKES} if spikes is given")
    if spikes is not None and spikes > n - 2:
        raise InputError(f"spikes={spikes} leaves no noise to measure; X has {n} {noun}, which allows {n - 2} at most")
