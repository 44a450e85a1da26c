"""Users' statistics: what they see, and how they are traced and run.

They are compiled apart from the draws and the solver, so editing one does not compile those again.
"""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from hdlss_jax._checks import InputError, brief
from hdlss_jax.backend.arrays import one_at_a_time
from hdlss_jax.backend.programs import Program
from hdlss_jax.engine.fields import FIELD_AXES, Fields, field_shape

STATISTICS, TRUTH = "statistics", "truth"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Sample(Fields[Array]):
    """What a `Statistic` sees: every field of one replicate, and the setting behind it.

    The fields hold every component that is not null, whatever `components=` is.

    Attributes:
        n, center, components: as given, or by default. These are Python values, so they can set shapes.
        d, sigma2, alpha, tau2: traced float64 values; `sigma2` and `alpha` have shape (m,).
        population_eigenvalues: (q,) the leading λ.
        tail_sum: Σ_{i>m} λ_i.
    """

    n: int
    center: bool
    components: int
    d: Array
    sigma2: Array
    alpha: Array
    tau2: Array
    population_eigenvalues: Array
    tail_sum: Array

    @property
    def trace(self) -> Array:
        """Σ λ̂_i over all the components. It is faster than adding up `eigenvalues`, which must all be found."""
        return jnp.trace(self.dual) * (self.d / self.n)


Function = Callable[[Sample], ArrayLike | Sequence[ArrayLike]]


@dataclasses.dataclass(frozen=True)
class Statistic:
    """A JAX function of one replicate, for `statistics=` in `simulate`, `study` and `replicate`.

    Args:
        fn: maps a `Sample` to a number or an array. It is traced afresh by each call that uses it.
        truth: the target for bias and coverage: a number, a list, or a function of the same `Sample`.
        interval: whether the last axis of the value is (lower, upper), so that it has a coverage.

    >>> import hdlss_jax as hd
    >>> share = Statistic(lambda s: s.eigenvalues[0] / s.trace)
    >>> hd.simulate(hd.SpikedModel(), n=10, d=1e6, statistics={"share": share}).statistics["share"].shape
    (1000,)
    """

    fn: Function
    truth: Function | float | Sequence[float] | np.ndarray | None = None
    interval: bool = False

    def __post_init__(self) -> None:
        if not callable(self.fn):
            raise InputError(f"fn must be a function of one replicate, not {brief(self.fn)}")
        if self.truth is not None and not callable(self.truth):
            try:
                truth = np.asarray(self.truth, float).tolist()
                object.__setattr__(self, "truth", tuple(map(float, truth)) if isinstance(truth, list) else truth)
            except (TypeError, ValueError):
                raise InputError(
                    f"truth must be a number, a list of numbers or a function, not {brief(self.truth)}"
                ) from None


def _value_and_truth(label: str, statistic: Statistic, sample: Sample) -> tuple[Array, Array | None]:
    def as_array(function: object) -> Array:
        value = function(sample) if callable(function) else function
        try:
            return jnp.asarray(value, jnp.float64)
        except (TypeError, ValueError):
            raise InputError(f"{label} must give a number or an array, not {brief(value)}") from None

    value = as_array(statistic.fn)
    if not value.size:
        raise InputError(f"{label} gives an empty array")
    if statistic.interval and value.shape[-1:] != (2,):
        raise InputError(f"{label} is an interval, so its last axis must be (lower, upper)")
    if statistic.truth is None:
        return value, None
    truth, shape = as_array(statistic.truth), value.shape[: value.ndim - statistic.interval]
    if truth.shape not in ((), shape):
        raise InputError(f"{label} has shape {shape}, but its truth has shape {truth.shape}")
    return value, jnp.broadcast_to(truth, shape)


class Sizes(NamedTuple):
    """All that fixes the shapes in a `Sample`. It holds k components, of which the result reports `components`."""

    n: int
    m: int
    k: int
    q: int
    center: bool
    components: int

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Of each array, in the order of their names, which is JAX's order for a dictionary."""
        shapes = {name: field_shape(name, self.n, self.m, self.k, self.q) for name in FIELD_AXES}
        shapes |= {"d": (), "sigma2": (self.m,), "alpha": (self.m,), "tau2": ()}
        shapes |= {"population_eigenvalues": (self.q,), "tail_sum": ()}
        return dict(sorted(shapes.items()))


class TracedStatistic(NamedTuple):
    """A statistic as the program that gives its value and its truth."""

    name: str
    program: Program
    interval: bool
    sizes: Sizes

    def components_read(self, field: str) -> int:
        """How many leading components of a field can matter to it."""
        axes = [at for at, axis in enumerate(FIELD_AXES[field]) if axis in ("component", "pair")]
        return self.program.entries_read(list(self.sizes.shapes).index(field), axes[0]) if axes else 0


class Statistics(dict[str, Statistic]):
    """The statistics of one call. Each is traced once for each set of sizes, however many cells share them."""

    def __init__(self, statistics: Mapping[str, Statistic]) -> None:
        super().__init__(statistics)
        self.traced = functools.cache(lambda sizes: tuple(self._trace(name, sizes) for name in self))

    def _trace(self, name: str, sizes: Sizes) -> TracedStatistic:
        label, statistic = f"statistics[{name!r}]", self[name]

        def run(arrays: dict[str, Array]) -> tuple[Array, Array | None]:
            sample = Sample(**arrays, n=sizes.n, center=sizes.center, components=sizes.components)
            return _value_and_truth(label, statistic, sample)

        shapes = {key: jax.ShapeDtypeStruct(shape, np.float64) for key, shape in sizes.shapes.items()}
        return TracedStatistic(name, Program(label, run, shapes), statistic.interval, sizes)


def check_statistics(statistics: object) -> Statistics:
    """The statistics of one call, from a user's argument."""
    if isinstance(statistics, Statistics):
        return statistics
    statistics = {} if statistics is None else statistics
    if not isinstance(statistics, Mapping) or not all(isinstance(s, Statistic) for s in statistics.values()):
        raise InputError(f"statistics must map names to hd.Statistic(fn), not {brief(statistics)}")
    for name in statistics:
        if not isinstance(name, str) or not name or name in FIELD_AXES:
            raise InputError(f"statistics need names that are text and are not those of fields; got {brief(name)}")
    return Statistics(statistics)


Value = dict[str, dict[str, Array]]


def by_role(statistics: Sequence[TracedStatistic], pairs: Sequence[tuple[Array, Array | None]]) -> Value:
    """Each statistic's (value, truth), as the values by name and the truths by name."""
    named = [(statistic.name, *pair) for statistic, pair in zip(statistics, pairs, strict=True)]
    truths = {name: truth for name, _, truth in named if truth is not None}
    return {STATISTICS: {name: value for name, value, _ in named}, TRUTH: truths}


def evaluate(statistics: tuple[TracedStatistic, ...], arrays: dict[str, Array]) -> Value:
    """The values and truths of a batch. `arrays` has replicates first, and may lack what no statistic reads."""
    count = len(arrays["eigenvalues"])

    def one_replicate(arrays: dict[str, Array]) -> Value:
        whole = {name: jnp.full(shape, np.nan) for name, shape in statistics[0].sizes.shapes.items()}
        for name, part in arrays.items():
            missing = [(0, full - given, 0) for full, given in zip(whole[name].shape, part.shape, strict=True)]
            whole[name] = jax.lax.pad(part, np.nan, missing)
        return by_role(statistics, [statistic.program(whole) for statistic in statistics])

    return one_at_a_time(
        one_replicate, {name: jnp.broadcast_to(x, (count, *x.shape[1:])) for name, x in arrays.items()}
    )
