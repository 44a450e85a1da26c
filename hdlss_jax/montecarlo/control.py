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
_BEND_ALLOWANCE = 12  # fitted, so that intervals for the angle at α = ½ cover 93% or more from 100 replicates on


def _unseen_variance(x: np.ndarray) -> float:
    """What a discrete number may add to the mean's variance by differing from its limit too rarely to be seen."""
    levels = np.unique(x)
    if _REPEATS * len(levels) > len(x):
        return 0.0
    return _UNSEEN_JUMPS * float(np.diff(levels).min() / len(x)) ** 2


def _widening(along: np.ndarray, residuals: np.ndarray) -> float:
    """The factor by which a standard error must grow if the values bend away from the line.

    The largest residuals then lie at the control's extremes, and a run that lacks those looks more precise than it
    is. The factor grows with the share of the residuals that a parabola would explain, and fades as 1/√R.
    """
    bend = along**2 - 1 / len(along)
    bend -= (bend @ along) * along
    sizes = errors.norm(bend), errors.norm(residuals)
    if sizes[0] < _ROUNDING or not sizes[1]:  # a control with two values cannot bend
        return 1.0
    share = float((bend / sizes[0]) @ (residuals / sizes[1])) ** 2
    return 1 + _BEND_ALLOWANCE * share / math.sqrt(len(along))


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
        spread = errors.norm(weights * residuals / (1 - leverages)) * _widening(along, residuals)
    se = math.hypot(spread, math.sqrt(_unseen_variance(x)), _ACCURACY * value)
    return (Estimate(value, se), residuals) if se < plain.se else (plain, x)
