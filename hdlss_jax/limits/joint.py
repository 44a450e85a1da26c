"""Joint laws of m ordered numbers: the eigenvalues of W′W (A.3) and the canonical angles (equation 7, A.4)."""

import abc
import dataclasses
import functools
import math

import numpy as np
from numpy.typing import ArrayLike

from hdlss_jax._checks import InputError, check_room
from hdlss_jax.backend.threads import in_parts
from hdlss_jax.limits.arguments import RandomState, Size, as_numbers, draw_arguments
from hdlss_jax.limits.continuous import Mapped
from hdlss_jax.limits.laws import POINTS_AT_ONCE, ROUNDING, Described, Law, described
from hdlss_jax.limits.maps import Map, ToAngle, ToPower
from hdlss_jax.limits.sampling import Components, sample_limit, wishart_factors
from hdlss_jax.limits.setting import Group, Setting
from hdlss_jax.model.spiked import SpikedModel

_DENSITY_DRAWS = 10_000  # in a density estimate, which costs this many terms for each point
_NORMAL_IQR = 1.349  # the interquartile range of a standard normal law


class JointLaw(Described, abc.ABC):
    """The law of m numbers, largest first.

    `pdf(x1, x2)` takes m arrays that broadcast, and `pdf(x)` one array whose last axis has length m. Either
    returns an array of the points' shape, and so does `logpdf`.

    >>> law = canonical_angles(SpikedModel(sigma2=(2, 1)), n=10)
    >>> bool(law.pdf(0.35, 0.2) == law.pdf([0.35, 0.2])), law.rvs(5, random_state=0).shape
    (True, (5, 2))
    """

    m: int
    _top: float
    _points_at_once = POINTS_AT_ONCE

    @abc.abstractmethod
    def _logpdf(self, x: np.ndarray) -> np.ndarray:
        """At ordered points (count, m) in the closed support."""

    @abc.abstractmethod
    def _draw(self, count: int, rng: np.random.Generator) -> np.ndarray: ...

    def _points(self, x: tuple[ArrayLike, ...]) -> np.ndarray:
        arrays = [as_numbers("x", entry) for entry in x]
        try:
            columns = np.broadcast_arrays(*(arrays if len(x) == self.m else np.moveaxis(np.squeeze(arrays, 0), -1, 0)))
        except ValueError:
            columns = ()
        if len(columns) != self.m:
            shapes = ", ".join(str(array.shape) for array in arrays)
            raise InputError(f"x must be {self.m} arrays that broadcast, or one with that many columns; got {shapes}")
        check_room("x", (self.m + 2) * columns[0].size)
        return np.stack(columns, -1)

    def logpdf(self, *x: ArrayLike) -> np.ndarray:
        """The logarithm of the density."""
        points = self._points(x)

        def part(rows: np.ndarray) -> np.ndarray:
            inside = np.all((rows >= 0) & (rows <= self._top) & np.isfinite(rows), 1)
            inside &= np.all(rows[:, 1:] <= rows[:, :-1], 1)
            result = np.where(np.isnan(rows).any(1), np.nan, -np.inf)
            result[inside] = self._logpdf(rows[inside])
            return result

        return in_parts(part, points.reshape(-1, self.m), self._points_at_once).reshape(points.shape[:-1])[()]

    def pdf(self, *x: ArrayLike) -> np.ndarray:
        """The density: 0 outside the support or out of order, and infinite where a degenerate law lives."""
        return np.exp(self.logpdf(*x))

    def rvs(self, size: Size = None, random_state: RandomState = None) -> np.ndarray:
        """Random draws, of shape (*size, m). `random_state` is a seed or a NumPy generator."""
        shape, rng = draw_arguments(size, random_state, self.m)
        return self._draw(math.prod(shape), rng).reshape(*shape, self.m)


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
        squares = wishart_factors(rng, np.full(count, df), 2) ** 2
        a, b, c = first * squares[:, 0, 0], second * squares[:, 1, 0], second * squares[:, 1, 1]
        large = (a + b + c + np.hypot(a - b - c, 2 * np.sqrt(a * b))) / 2  # and the determinant is a·c
        return -np.sort(-self._map.forward(np.column_stack([large, a * c / large])), 1)


class _Sampled(JointLaw):
    """The law of a sample. Its density is a Gaussian kernel estimate with Scott's bandwidths."""

    _points_at_once = 16  # so that the terms of one step stay in cache

    def __init__(self, values: np.ndarray, top: float) -> None:
        self._values, self.m, self._top = values, values.shape[1], top
        self._fixed = np.isclose(values, values[0], ROUNDING, 0).all(0)
        self.kind, self.samples = ("point mass", None) if self._fixed.all() else ("empirical", len(values))

    @functools.cached_property
    def _bumps(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The mean and the widths; and in those units, each bump's centre and its log height at the origin."""
        mean, count = self._values.mean(0), min(_DENSITY_DRAWS, len(self._values))
        quartile_spread = np.ptp(np.quantile(self._values, [0.25, 0.75], 0), 0) / _NORMAL_IQR  # safe under heavy tails
        width = np.minimum(self._values.std(0), quartile_spread) * count ** (-1 / (self.m + 4))
        distinct = len(np.unique(self._values[:count].astype(np.float32), axis=0))
        if not width.all() or 2 * distinct < count:
            raise InputError(f"the law of {self.description} is discrete, so it has no density; use rvs")
        centres = (self._values[:count] - mean) / width
        heights = -np.sum(centres**2, 1) / 2 - np.log(width * (2 * np.pi) ** 0.5).sum() - np.log(count)
        return mean, width, centres, heights

    def _logpdf(self, x: np.ndarray) -> np.ndarray:
        if self._fixed.any():
            return np.where(np.isclose(x, self._values[0], ROUNDING, 0)[:, self._fixed].all(1), np.inf, -np.inf)
        mean, width, centres, heights = self._bumps
        x = np.minimum(x - mean, 1e100 * width) / width  # so that its square is finite
        terms = x @ centres.T
        terms += heights
        top = terms.max(1, keepdims=True)
        terms -= top  # in place, which SciPy's logsumexp is not
        return top[:, 0] + np.log(np.exp(terms, out=terms).sum(1)) - np.sum(x**2, 1) / 2

    def _draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return rng.choice(self._values, count)


def _formula(setting: Setting, angles: bool) -> JointLaw | None:
    """The closed form, if all the spikes make one group that has it."""
    group = setting.group(0)
    if not (group and len(group.spikes) == setting.model.m and setting.has_formula(group)):
        return None
    if angles and not group.noise:
        return _Sampled(np.zeros((1, setting.model.m)), np.pi / 2)
    through = ToAngle() if angles else ToPower(1, 0, group.unit)
    if len(group.spikes) == 1:
        return _Single(Mapped(group.eigenvalue(0, group.unit), through))
    return _Pair(group, through, np.pi / 2 if angles else np.inf)


def wishart_eigenvalues(
    model: SpikedModel, n: int, *, center: bool = False, samples: int | None = None, seed: int = 0
) -> JointLaw:
    """The joint law of φ(W′W), largest first, which α and the tail do not enter. For two Gaussian spikes it is A.3.

    Args:
        model, n: the population, and the number of observations.
        center: whether the sample mean is subtracted.
        samples, seed: how many draws, and which, if the law has no formula. By default there are up to 100,000.

    Returns:
        A `JointLaw` of m numbers.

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
    """The joint limit law of the canonical angles between span(û_1…û_m) and the spike subspace, by equation 7.

    Args:
        model, n: the population, and the number of observations.
        center: whether the sample mean is subtracted.
        samples, seed: how many draws, and which, if the law has no formula. By default there are up to 100,000.

    Returns:
        A `JointLaw` of m angles, largest first. For two Gaussian spikes it is A.4, which prints them in reverse.

    >>> canonical_angles(SpikedModel(sigma2=(2, 1)), 10)
    <Law of the canonical angles: closed form>
    """
    setting = Setting.of(model, n, center, samples, seed)
    setting.directed_group(model.m - 1)
    law = _formula(setting, True)
    law = law or _Sampled(sample_limit(setting, range(model.m), Components.canonical_angles), np.pi / 2)
    return described(law, "the canonical angles")
