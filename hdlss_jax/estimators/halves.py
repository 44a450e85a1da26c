"""The two halves of the observations that the cross data matrix compares."""

import numpy as np


def halves(n: int, center: bool) -> tuple[np.ndarray, np.ndarray]:
    """A and B, with n rows each, such that A′XX′B is the cross data matrix. The first ⌈n/2⌉ observations are in A."""
    first, second = (
        np.eye(n)[:, part] @ (np.eye(len(part)) - center / len(part)) / (len(part) - center) ** 0.5
        for part in np.array_split(np.arange(n), 2)
    )
    return first, second
