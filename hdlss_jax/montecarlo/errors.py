"""Monte Carlo estimates with their standard errors. Replicates are on the first axis."""

from collections.abc import Sequence

import numpy as np

from hdlss_jax._checks import real

QUANTILES = (0.05, 0.5, 0.95)
Estimate = tuple[np.ndarray, np.ndarray]


def _size(x: np.ndarray) -> np.ndarray:
    """What x is divided by, so that its powers stay in range."""
    return np.maximum(np.abs(x).max(0), np.finfo(float).tiny)


def mean(x: np.ndarray) -> Estimate:
    """The mean and its standard error, which is NaN for one replicate."""
    centre, size = x.mean(0), _size(x)
    spread = size * (x / size).std(0, ddof=1) if len(x) > 1 else np.full_like(centre, np.nan)
    return centre, spread / len(x) ** 0.5


def root_mean_square(x: np.ndarray) -> Estimate:
    """√mean(x²), with its standard error by the delta method."""
    size = _size(x)
    square, error = mean((x / size) ** 2)
    return size * np.sqrt(square), size * error / (2 * np.sqrt(np.maximum(square, np.finfo(float).tiny)))


def standard_deviation(x: np.ndarray) -> Estimate:
    """The sample standard deviation and its standard error."""
    return root_mean_square((x - x.mean(0)) * (np.sqrt(len(x) / (len(x) - 1)) if len(x) > 1 else np.nan))


def quantile(x: np.ndarray, p: float) -> Estimate:
    """A quantile and its standard error, from the order statistics that bracket it at 95%."""
    step = (p * (1 - p) / len(x)) ** 0.5
    low, high = max(p - 1.96 * step, 0), min(p + 1.96 * step, 1)
    below, value, above = np.quantile(x, [low, p, high], axis=0)
    return value, (above - below) / (high - low) * step if len(x) > 1 else np.full_like(value, np.nan)


def named_quantiles(quantiles: Sequence[float]) -> dict[str, float]:
    """Probabilities by their labels, such as "5%"."""
    return {f"{100 * real('quantiles', p, 0, 1, strict=True):g}%": float(p) for p in np.atleast_1d(quantiles)}
