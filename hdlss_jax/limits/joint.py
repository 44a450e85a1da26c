"""Joint laws of m ordered numbers: the eigenvalues of W′W (A.3) and the canonical angles (equation 7, A.4)."""

import abc
import dataclasses
from typing import Any

import numpy as np
from scipy import special

from hdlss_jax._checks import InputError
from hdlss_jax.limits.continuous import ANGLE, Map, Mapped, power_map
from hdlss_jax.limits.laws import ROUNDING, Described, Law, as_numbers, draw_arguments
from hdlss_jax.limits.sampling import sample_limit
from hdlss_jax.limits.setting import Group, Setting
from hdlss_jax.limits.theorems import described
from hdlss_jax.model.spiked import SpikedModel

_KERNELS = 10_000  # draws in a density estimate, whose cost is this many terms for each point


class JointLaw(Described, abc.ABC):
    """The law of m numbers, largest first.

    `pdf(x1, x2)` takes m arrays that broadcast, and `pdf(x)` one array whose last axis has length m.
    """

    m: int
    _top: float

    @abc.abstractmethod
    def _logpdf(self, x: np.ndarray) -> np.ndarray:
        """At ordered points (count, m) in the closed support."""

    @abc.abstractmethod
    def _draw(self, count: int, rng: np.random.Generator) -> np.ndarray: ...

    def _points(self, x: tuple[Any, ...]) -> np.ndarray:
        arrays = [as_numbers("x", entry) for entry in x]
        try:
            points = np.stack(np.broadcast_arrays(*arrays), -1) if len(arrays) == self.m else np.squeeze(arrays, 0)
        except ValueError:
            points = np.empty(0)
        if points.shape[-1:] != (self.m,):
            shapes = ", ".join(str(array.shape) for array in arrays)
            raise InputError(f"x must be {self.m} arrays that broadcast, or one with that many columns; got {shapes}")
        return points

    def logpdf(self, *x: Any) -> Any:
        """The logarithm of the density."""
        points = self._points(x)
        inside = np.all((points >= 0) & (points <= self._top) & np.isfinite(points), -1)
        inside &= np.all(points[..., 1:] <= points[..., :-1], -1)
        result = np.where(np.isnan(points).any(-1), np.nan, -np.inf)
        result[inside] = self._logpdf(points[inside])
        return result[()]

    def pdf(self, *x: Any) -> Any:
        """The density: 0 outside the support or out of order, and infinite where a degenerate law lives."""
        return np.exp(self.logpdf(*x))

    def rvs(self, size: Any = None, random_state: Any = None) -> np.ndarray:
        """Random draws, with a last axis of length m."""
        shape, rng = draw_arguments(size, random_state)
        return self._draw(int(np.prod(shape)), rng).reshape(*shape, self.m)


class _Single(JointLaw):
    def __init__(self, law: Law) -> None:
        self._law, self.kind, self.m, self._top = law, law.kind, 1, np.inf

    def _logpdf(self, x: np.ndarray) -> np.ndarray:
        return self._law.logpdf(x[:, 0])

    def _draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return self._law.rvs(count, rng)


class _Pair(JointLaw):
    """A map of each eigenvalue of a 2×2 Wishart matrix."""

    kind, m = "closed form", 2

    def __init__(self, group: Group, through: Map, top: float) -> None:
        self._wishart, self._map, self._top = group.wishart, through, top

    def _logpdf(self, x: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            small, large = np.sort(self._map.inverse(x), 1).T
            result = self._wishart.log_joint(large, small, large - small) + self._map.log_slope(x).sum(1)
        return np.where((result < np.inf) & (x[:, 0] < self._top) & (x[:, 1] > 0), result, -np.inf)

    def _draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        df, first, second = dataclasses.astuple(self._wishart)
        a, c = first * rng.chisquare(df, count), second * rng.chisquare(df - 1, count)
        b = second * rng.chisquare(1, count)  # Bartlett's factor is [[√a, 0], [±√b, √c]]
        large = (a + b + c + np.hypot(a - b - c, 2 * np.sqrt(a * b))) / 2
        return -np.sort(-self._map.forward(np.column_stack([large, a * c / large])), 1)


class _Sampled(JointLaw):
    """The law of a sample. Its density is a Gaussian kernel estimate with Scott's bandwidths."""

    def __init__(self, values: np.ndarray, top: float) -> None:
        self._values, self.m, self._top = values, values.shape[1], top
        self._fixed = np.isclose(values, values[0], ROUNDING, 0).all(0)
        self.kind, self.samples = ("point mass", None) if self._fixed.all() else ("empirical", len(values))

    def _logpdf(self, x: np.ndarray) -> np.ndarray:
        if self._fixed.any():
            return np.where(np.isclose(x, self._values[0], ROUNDING, 0)[:, self._fixed].all(1), np.inf, -np.inf)
        centres, mean = self._values[:_KERNELS], self._values.mean(0)
        width = self._values.std(0) * len(centres) ** (-1 / (self.m + 4))
        centres, x = (centres - mean) / width, np.minimum(x - mean, 1e100 * width) / width
        halves = np.sum(centres**2, 1) / 2
        sums = [special.logsumexp(part @ centres.T - halves, 1) for part in np.array_split(x, len(x) // 16 + 1)]
        return (
            np.concatenate(sums) - np.sum(x**2, 1) / 2 - np.log(width * (2 * np.pi) ** 0.5).sum() - np.log(len(centres))
        )

    def _draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return rng.choice(self._values, count)


def _formula(setting: Setting, angles: bool) -> JointLaw | None:
    """The closed form, if all the spikes make one group that has it."""
    group = setting.group(0)
    if not (group and len(group.spikes) == setting.model.m and setting.has_formula(group)):
        return None
    if angles and not group.noise:
        return _Sampled(np.zeros((1, setting.model.m)), np.pi / 2)
    through = ANGLE if angles else power_map(1, 0, group.unit)
    if len(group.spikes) == 1:
        return _Single(Mapped(group.eigenvalue(0, group.unit), through))
    return _Pair(group, through, np.pi / 2 if angles else np.inf)


def wishart_eigenvalues(
    model: SpikedModel, n: int, *, center: bool = False, samples: int | None = None, seed: int = 0
) -> JointLaw:
    """The joint law of φ(W′W), largest first, which α and the tail do not enter. For two Gaussian spikes it is A.3.

    >>> round(float(wishart_eigenvalues(SpikedModel(sigma2=(2, 1)), 10).logpdf(22, 8)), 9)
    -5.315824906
    """
    setting = Setting.of(model, n, center, samples, seed)
    bare = SpikedModel(sorted(model.variances, reverse=True), tau2=0, spike_scores=model.spike_law)
    setting = dataclasses.replace(setting, model=bare)
    law = _formula(setting, False) or _Sampled(sample_limit(setting, range(model.m), lambda x: x.values), np.inf)
    return described(law, "the eigenvalues of W′W")


def canonical_angles(
    model: SpikedModel, n: int, *, center: bool = False, samples: int | None = None, seed: int = 0
) -> JointLaw:
    """The joint limit law of the canonical angles, largest first, by equation 7.

    For two Gaussian spikes it is A.4, which prints its arguments in the other order.
    """
    setting = Setting.of(model, n, center, samples, seed)
    setting.directed_group(model.m - 1)
    law = _formula(setting, True)
    law = law or _Sampled(sample_limit(setting, range(model.m), lambda x: x.canonical_angles()), np.pi / 2)
    return described(law, "the canonical angles")
