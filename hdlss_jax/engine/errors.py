"""Monte Carlo estimates with their standard errors. Replicates are on the first axis."""

import numpy as np

Estimate = tuple[np.ndarray, np.ndarray]


def mean(x: np.ndarray) -> Estimate:
    """The mean and its standard error, which is NaN for one replicate."""
    centre = x.mean(0)
    size = np.maximum(np.abs(x).max(0), np.finfo(float).tiny)  # taken out, so that squares stay in range
    spread = size * (x / size).std(0, ddof=1) if len(x) > 1 else np.full_like(centre, np.nan)
    return centre, spread / len(x) ** 0.5


def quantile(x: np.ndarray, p: float) -> Estimate:
    """A quantile and its standard error, from the order statistics that bracket it at 95%."""
    step = (p * (1 - p) / len(x)) ** 0.5
    low, high = max(p - 1.96 * step, 0), min(p + 1.96 * step, 1)
    below, value, above = np.quantile(x, [low, p, high], axis=0)
    return value, (above - below) / (high - low) * step if len(x) > 1 else np.full_like(value, np.nan)
