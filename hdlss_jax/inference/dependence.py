"""Samples that bring no noise of their own: copies, pools and blends of the others.

Each leaves an eigenvalue far below the noise. A fit would read that as noise of very few dimensions, which
hides the spikes, or as samples of a tiny scale, which inflates them.
"""

import numpy as np
from scipy import special

from hdlss_jax._checks import InputError, brief
from hdlss_jax.inference.noise import FLOOR, Split, split

Names = tuple[str, ...] | None

_NEIGHBOURS, _SPACINGS = 6, 20  # a gap is plain if it is this many times the mean of the few above it
_PAIR_RISK, _SMALL_SCALE = 3e-3, 0.6
_NAMED = 4
_COPIES = "copies or near copies", "keep one of each, or their average"
_POOLS = "nearly the mean of the others", "drop pooled or filled-in samples"
_BLENDS = "nearly combinations of the others", "drop blank, pooled or filled-in samples, and centre no group by itself"


def _refuse(items: np.ndarray, names: Names, problem: str, remedy: str) -> None:
    """Refuse these samples, or pairs of them, if there are any."""

    def name(j: int) -> str:
        return f"{j + 1} ({brief(names[j])})" if names else str(j + 1)

    if len(items):
        shown = ", ".join(" and ".join(map(name, np.atleast_1d(item))) for item in items[:_NAMED])
        shown += f", with {len(items) - _NAMED} more" * (len(items) > _NAMED)
        raise InputError(f"fit needs independent samples, but these (from 1) are {problem}: {shown}; {remedy}")


def check_independent(gram: np.ndarray, spikes: int, d: int, names: Names) -> None:
    """Refuse a centred Gram matrix with a gap below its noise. The first `spikes` eigenvalues need not be noise."""
    n, found, squares = len(gram), split(gram, spikes), gram.diagonal()
    sums, gaps = squares + squares[:, None], -np.diff(np.log(found.noise))
    distances = sums - 2 * gram
    _refuse(np.argwhere(np.triu(distances <= 1e-14 * sums, 1)), names, *_COPIES)
    # Heavy tails leave wide gaps when n is small, and so does a matrix that is nearly square.
    for i in np.flatnonzero(gaps > np.log(3) + 9 / n + 20 / (d - n + 2)):
        above, level = spikes + i + 1, found.noise[i]
        low = 2 * above >= n - 1  # higher up, it may be the gap of many spikes or of a tail of low rank
        plain = not i or gaps[i] > min(_SPACINGS * gaps[max(i - _NEIGHBOURS, 0) : i].mean(), np.log(1e8))
        pairs = np.argwhere(np.triu(distances < level / 2, 1))
        if low and (plain or len(pairs)):
            _refuse(np.flatnonzero(squares < level / 2), names, *_POOLS)
        _refuse(pairs, names, *_COPIES)
        if low and plain:
            shares = np.sum(found.vectors[:, above:] ** 2, 1)
            _refuse(np.flatnonzero(shares > shares.max() / 2), names, *_BLENDS)


def check_pairs(found: Split, names: Names) -> None:
    """Refuse looser copies, which leave no gap: the noise they share became a spike, and a scale shrank."""
    if not found.scaled or not found.spikes:
        return
    n, size, rest = len(found.scales), len(found.noise), found.vectors[:, found.spikes :]
    rest = rest / np.sqrt(np.sum(rest**2, 1, keepdims=True) + FLOOR)
    # For independent samples, these rows are nearly random directions.
    limit = special.betainccinv(0.5, (size - 1) / 2, _PAIR_RISK / (n * (n - 1) / 2))
    small = found.scales < _SMALL_SCALE * np.median(found.scales)
    _refuse(np.argwhere(np.triu((rest @ rest.T < -(limit**0.5)) & (small | small[:, None]), 1)), names, *_COPIES)
