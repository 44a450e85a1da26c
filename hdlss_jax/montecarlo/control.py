"""A mean estimated with a control variate: a second number in each replicate, whose mean is known to be 0."""

import math

import numpy as np

from hdlss_jax.montecarlo import errors
from hdlss_jax.montecarlo.errors import Estimate

_FEWEST = 30  # replicates. Fitting the coefficient adds 1/(R − 3) to the variance, which is then under 4%.
_ACCURACY = 1e-9  # of a limit's mean from a quadrature, against its size. No number of replicates improves on it.
_ROUNDING = 1e-12  # a control that varies less than this, beside the values, holds only rounding error
_OFF_CENTRE = 8  # standard errors. A control this far from 0 shows that replicates were picked by their values.
_REPEATS = 4  # a number is taken to be discrete if its values occur this often on average
_UNSEEN_JUMPS = 2  # as Agresti and Coull add two events


def _unseen_variance(x: np.ndarray) -> float:
    """What a discrete number may add to the mean's variance by differing from its limit too rarely to be seen."""
    levels = np.unique(x)
    if _REPEATS * len(levels) > len(x):
        return 0.0
    return _UNSEEN_JUMPS * float(np.diff(levels).min() / len(x)) ** 2


def controlled_mean(x: np.ndarray, control: np.ndarray, plain: Estimate) -> tuple[Estimate, np.ndarray]:
    """The value of the least-squares line of x on the control, where the control is 0; and the line's residuals.

    The standard error weighs each residual by its own effect on that value, so it holds where their spread varies
    along the line. Where the control is no help, the result is the `plain` mean, and the residuals are x itself.
    """
    count = len(x)
    if count < _FEWEST or not 0 < plain.se < math.inf or errors.is_constant(x) or not np.isfinite(control).all():
        return plain, x
    offset = float(control.mean())
    size = errors.norm(control - offset)
    if size <= _ROUNDING * errors.norm(x) or abs(offset) > _OFF_CENTRE * size / count:
        return plain, x
    along = (control - offset) / size  # of length 1
    slope, distance = float(along @ (x - plain.value)), offset / size
    value, residuals = plain.value - slope * distance, x - plain.value - slope * along
    weights, leverages = 1 / count - distance * along, 1 / count + along**2
    with np.errstate(divide="ignore", invalid="ignore"):  # one replicate alone may set the line
        spread = errors.norm(weights * residuals / (1 - leverages))
    se = math.hypot(spread, math.sqrt(_unseen_variance(x)), _ACCURACY * value)
    return (Estimate(value, se), residuals) if se < plain.se else (plain, x)
