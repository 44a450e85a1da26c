"""Appendix A: the eigenvalues and eigenvectors of Wishart_2(df, diag(first, second)), in logarithms.

Each marginal is the log density of t = log y, for the y that its docstring names. It is an integral
over a variable u that covers the real line, so that the ends of the range need no care.
"""

import dataclasses
import math

import numpy as np
from scipy import special

from hdlss_jax.limits.quadrature import log_integral


@dataclasses.dataclass(frozen=True)
class Wishart2:
    """W′W for two Gaussian spikes, with variances first ≥ second in units of τ²."""

    df: int
    first: float
    second: float

    @property
    def _log_constant(self) -> float:
        half = self.df / 2
        volume = half * (math.log(2 * self.first) + math.log(2 * self.second))
        return math.log(math.pi) / 2 - volume - math.lgamma(half) - math.lgamma(half - 0.5)

    def log_joint(self, large: np.ndarray, small: np.ndarray, gap: np.ndarray) -> np.ndarray:
        """A.3. `gap` is large − small, which callers can often get without subtracting."""
        bessel = special.i0e(gap * ((1 / self.second - 1 / self.first) / 4))
        exponent = (large / self.first + small / self.second) / 2
        powers = (self.df - 3) / 2 * (np.log(large) + np.log(small))
        return self._log_constant + powers + np.log(gap * bessel) - exponent

    def eigenvalue(self, rank: int, t: np.ndarray) -> np.ndarray:
        """y = φ_1 for rank 0, or φ_2 for rank 1."""

        def integrand(t: np.ndarray, u: np.ndarray) -> np.ndarray:
            own = np.exp(t)
            if rank:
                gap = np.exp(t + u)
                return self.log_joint(own + gap, own, gap) + 2 * t + u
            small, gap = own * special.expit(u), own * special.expit(-u)
            return self.log_joint(own, small, gap) + np.log(small * gap)

        return log_integral(integrand, t)

    def sines(self, t: np.ndarray) -> np.ndarray:
        """y = Σcos²θ_i / Σsin²θ_i, over the two canonical angles. This is A.5, integrated."""

        def integrand(t: np.ndarray, u: np.ndarray) -> np.ndarray:
            sine, cosine, excess = special.expit(-t), special.expit(t), np.tanh(t / 2)  # the means of the squares
            room = np.minimum(sine, cosine)
            split, rest = room * special.expit(u), room * special.expit(-u)
            low, high = np.maximum(-excess, 0) + rest, sine + split  # the two squared sines
            large, small = (cosine + split) / low, (np.maximum(excess, 0) + rest) / high
            slope = np.log(2 * sine * cosine / room * split * rest) - 2 * np.log(low * high)
            return self.log_joint(large, small, 2 * split / (low * high)) + slope

        return log_integral(integrand, t)

    def _log_turned(self, rank: int, axis: int, own: np.ndarray, turn: np.ndarray) -> np.ndarray:
        """The joint density of one eigenvalue and of turn = −log v², for the loading v of its eigenvector on `axis`.

        It is the integrand of A.2, in which the other eigenvalue integrates to incomplete gamma functions.
        """
        near, far = (self.second, self.first) if axis else (self.first, self.second)
        cosine, sine = np.exp(-turn), -np.expm1(-turn)
        rate, other_rate = (cosine / near + sine / far) / 2, (sine / near + cosine / far) / 2
        shape, x = (self.df - 1) / 2, own * other_rate
        incomplete = special.gammaincc if rank else special.gammainc
        other = np.log(np.abs(x * incomplete(shape, x) - shape * incomplete(shape + 1, x)))
        constant = self._log_constant + math.lgamma(shape) - math.log(math.pi)
        powers = (shape - 1) * np.log(own) - (shape + 1) * np.log(other_rate)
        return constant + powers - own * rate + other - (np.log(sine) + turn) / 2

    def direction(self, rank: int, axis: int, noise: bool, t: np.ndarray) -> np.ndarray:
        """y = cot² Angle(û_rank, u_axis), whose squared cosine is v²/(1 + 1/φ), or v² without `noise`."""

        def integrand(t: np.ndarray, u: np.ndarray) -> np.ndarray:
            total, slope = -special.log_expit(t), special.log_expit(-t)  # −log cos², and its derivative
            if not noise:
                own = self.df * (self.second if rank else self.first) * np.exp(u)
                return self._log_turned(rank, axis, own, total) + np.log(own) + slope
            turn, shrink = total * special.expit(u), total * special.expit(-u)
            own = 1 / np.expm1(shrink)
            return self._log_turned(rank, axis, own, turn) + np.log(own * (1 + own) * turn * shrink / total) + slope

        return log_integral(integrand, t)
