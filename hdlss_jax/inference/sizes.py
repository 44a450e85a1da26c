"""The sizes that a fit can take. Nothing here loads JAX, so that a command refuses others at once."""

from typing import Any

import numpy as np

from hdlss_jax._checks import InputError, integer
from hdlss_jax.data.pca import as_matrix

MAX_SPIKES = 20


def most_spikes(n: int) -> int:
    """The most spikes that are looked for in n samples."""
    return min(MAX_SPIKES, (n - 1) // 2)


def check_draws(replicates: Any) -> int:
    """The number of populations to draw."""
    return integer("replicates", replicates, 100, 10**5)


def check_data(X: Any, spikes: Any) -> tuple[np.ndarray, int | None]:
    """The matrix, and the number of spikes if it is given."""
    x = as_matrix(X)
    n, d = x.shape
    if d < n:
        advice = "fit needs d ≥ n, so check which axis is the samples"
        raise InputError(f"X has {n} samples and only {d} variables; {advice}")
    if n < 3 or (n < 5 and spikes is None):
        raise InputError(f"X has {n} samples; fit needs 5, or 3 if spikes is given")
    if spikes is not None and integer("spikes", spikes, 0, MAX_SPIKES) > n - 2:
        raise InputError(f"spikes={spikes} leaves no noise to measure; n={n} allows {n - 2} at most")
    return x, None if spikes is None else int(spikes)
