"""The cheapest faithful way to simulate one component's angle at one n, for `plan`.

Costs are rough nanoseconds of one core for one replicate. They come from formulas and not from the clock, so that a
plan is the same on every machine.
"""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hdlss_jax._checks import MAX_N, InputError
from hdlss_jax.backend.devices import Device
from hdlss_jax.engine.plan import make_plan, obstacle
from hdlss_jax.engine.simulate import simulate
from hdlss_jax.limits.lemma1 import lemma1_error
from hdlss_jax.limits.sampling import wishart_factors
from hdlss_jax.limits.scores import draw_scores
from hdlss_jax.model.noise_map import NoiseMap
from hdlss_jax.model.scores import Gaussian
from hdlss_jax.model.spiked import SpikedModel
from hdlss_jax.model.tails import Steps

_CHEAP = 1e5  # a model that costs less than this is always simulated as it is
_STAND_IN_ERROR = 2e-3  # relative, in tan²θ and so in n: less than the simulations can resolve
_STAND_IN_OUTLIERS = 0.01  # a bound on the share of data sets in which one heavy tail score could outweigh the spike
_SMALL_N = 100  # above this, and above 10 times their kurtosis, the scores of a spike have a mean square of over 1/4
_LEFT_OUT = 1e-8  # of an eigenvector's squared length, past the corner of the band that is solved
_DWARFING = 1e12  # a spike this many times larger than another is, to that one, as good as infinite
_ENTRIES_AT_ONCE = 2**20


class Route(NamedTuple):
    """A function from a number of replicates to their angles; its cost; and whether its tail is a stand-in."""

    angles: Callable[[int], np.ndarray]
    cost: float
    stand_in: bool = False


@dataclasses.dataclass(frozen=True)
class Experiment:
    """The angle of one sample component, to its spike or to the spike subspace."""

    model: SpikedModel
    d: int
    component: int
    subspace: bool
    center: bool
    seed: int
    device: Device = None

    @functools.cached_property
    def spike(self) -> float:
        """The population eigenvalue that goes with the component."""
        return float(np.sort(self.model.eigenvalues(self.d))[-1 - self.component])

    @functools.cached_property
    def tail_sums(self) -> tuple[float, ...]:
        """Σt, Σt² and Σt³ over the tail's eigenvalues t, in units of the spike."""
        spectrum, factor = self.model.spectrum(self.d), self.model.tail_factor / self.spike
        return tuple(factor**power * spectrum.total(power) for power in (1, 2, 3))

    @functools.cached_property
    def largest_in_tail(self) -> float:
        """The tail's largest eigenvalue."""
        spectrum = self.model.spectrum(self.d)
        return self.model.tail_factor * float(spectrum.values(spectrum.largest(1)).sum())

    @functools.cached_property
    def noise(self) -> NoiseMap:
        """The tail, as the theory for growing n sees it."""
        return NoiseMap.of(self.model, self.d)

    def route(self, n: int) -> Route:
        """How to simulate at this n. The cost is infinite if there is no way."""
        own = self._own_route(n)
        if own.cost < _CHEAP or self._is_flat_gaussian() or not self._may_stand_in(n):
            return own
        first, second, _ = self.tail_sums
        rows = max(self.d - self.model.m, 1)
        share = min(max(round(first**2 / second), 1) / rows, 1.0) if second else 1.0
        tail, tau2 = Steps((1, 0), (share, 1 - share)), first * self.spike / rows
        model = SpikedModel(self.model.sigma2, self.model.alpha, tau2, tail, Gaussian(), self.model.spike_law)
        return dataclasses.replace(self, model=model)._own_route(n)._replace(stand_in=True)

    def _is_flat_gaussian(self) -> bool:
        spectrum = self.model.spectrum(self.d)
        flat = len(spectrum.runs) <= 1 and not obstacle(self.model, spectrum, "exact")
        return flat and isinstance(self.model.scores, Gaussian)

    def _may_stand_in(self, n: int) -> bool:
        """Whether a flat Gaussian tail with the same Σλ and Σλ² gives the same angle, by the terms that differ."""
        (first, second, third), law = self.tail_sums, self.model.scores
        if law.scales_observations or not second:
            return not law.scales_observations
        room = 1 - self.largest_in_tail / self.spike
        from_shape = 3 * (third - second**2 / first) / first * (1 / room + 1 / first) ** 2
        diagonal = abs(lemma1_error(self.model, 1, self.d) ** 2 - 2 * second / first**2)  # T's, beyond the Gaussian's
        phi = n / first  # the spike's eigenvalue of W′W over the tail's sum
        outliers = n * diagonal / phi**2 if law.tail_index < math.inf else 0  # by Chebyshev's inequality
        return from_shape + diagonal * (1 + 1 / phi) < _STAND_IN_ERROR and outliers < _STAND_IN_OUTLIERS

    def _own_route(self, n: int) -> Route:
        steady = n > MAX_N or (n > _SMALL_N and self.model.spike_law.kurtosis < n / 10)
        order = self._corner_order(n) if steady and self._is_flat_gaussian() else math.inf
        scores = 0 if isinstance(self.model.spike_law, Gaussian) else 20 * n * self.model.m
        corner = Route(functools.partial(self._corner_angles, n), 2e3 + 150 * order**2 + order**3 + scores)
        return corner if n > MAX_N else min(self._engine_route(n), corner, key=lambda route: route.cost)

    def _engine_route(self, n: int) -> Route:
        m, spectrum = self.model.m, self.model.spectrum(self.d)
        solving, wishart, row = 3e3 + 100 * n**2 + 0.15 * n**3, 20 * n**2 + 0.05 * n**3, 20 * n + 0.05 * n**2
        costs = {"stream": solving + row * spectrum.rows}
        if self._is_flat_gaussian():
            costs = {"exact": 1e3 + 800 * n * m}
        elif not obstacle(self.model, spectrum, "exact"):
            costs = {"exact": solving + wishart * len(spectrum.runs)}
        elif not obstacle(self.model, spectrum, "binned"):
            with contextlib.suppress(InputError):  # it may need more rows streamed than can be
                plan = make_plan(self.model, n=n, d=self.d, method="binned")
                costs["binned"] = solving + wishart * plan.wishart_terms + row * plan.streamed_rows
        method = min(costs, key=costs.__getitem__)
        return Route(functools.partial(self._engine_angles, n, method), costs[method])

    def _engine_angles(self, n: int, method: str, replicates: int) -> np.ndarray:
        result = simulate(
            self.model, n=n, d=self.d, replicates=replicates, seed=self.seed, method=method, center=self.center,
            components=self.component + 1, device=self.device, progress=False,
        )  # fmt: skip
        return (result.subspace_angles if self.subspace else result.angles)[:, self.component]

    def _corner_order(self, n: int) -> float:
        """How many columns of the band hold the component. Its squared entries fall by `ratio` in each m of them."""
        ratio, m = self.noise.ratio_sum(self.spike, 2) / n, self.model.m
        ratio *= 16 if n <= MAX_N else 1  # which allows for scores that make the spike a quarter of its size
        steps = math.log(_LEFT_OUT) / math.log(max(ratio, _LEFT_OUT)) if ratio < 1 else math.inf
        order = min(m * (steps + 1), m + self.model.spectrum(self.d).rows)
        return order if order < n - 1 else math.inf

    def _corner_angles(self, n: int, replicates: int) -> np.ndarray:
        """For a flat Gaussian tail at any n, even past the engine's limit.

        Rotations that leave the spikes alone turn X into a lower band matrix with χ variates on its two edges and
        normals between. A spike that stands out of the noise lives in its first corner, whose size is free of n.
        """
        model, rng, m, rank = self.model, np.random.default_rng(self.seed), self.model.m, n - self.center
        columns, tail_rows = math.ceil(self._corner_order(n)), model.spectrum(self.d).rows
        rows = m + min(columns, tail_rows)
        spikes = np.minimum(model.eigenvalues(self.d) / self.spike, _DWARFING)
        roots = np.sqrt(np.append(spikes, np.full(rows - m, self.largest_in_tail / self.spike)))
        steps = np.arange(rows - m)
        own = np.arange(rows) < m if self.subspace else np.arange(rows) == self.component
        gaussian = isinstance(model.spike_law, Gaussian)

        def angles(count: int) -> np.ndarray:
            band = np.zeros((count, rows, columns))
            band[:, :columns] = wishart_factors(rng, np.full(count, rank), columns)
            band[:, columns:] = rng.standard_normal((count, rows - columns, columns))
            band = np.triu(band, 1 - m)
            band[:, m + steps, steps] = np.sqrt(rng.chisquare(tail_rows - steps, (count, len(steps))))
            if not gaussian:
                z = draw_scores(model, n, count, rng)[0]
                band[:, :m, :m] = np.linalg.qr((z - self.center * z.mean(2, keepdims=True)).mT).R.mT
            vectors = np.linalg.svd(roots[:, None] * band, full_matrices=False)[0][:, :, self.component]
            return np.arctan2(np.linalg.norm(vectors[:, ~own], axis=1), np.linalg.norm(vectors[:, own], axis=1))

        batch = max(1, _ENTRIES_AT_ONCE // (rows * columns + (0 if gaussian else n * m)))
        return np.concatenate([angles(min(batch, replicates - done)) for done in range(0, replicates, batch)])
