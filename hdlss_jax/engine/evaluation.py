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

from hdlss_jax._checks import InputError, brief, check_version
from hdlss_jax.backend.arrays import one_at_a_time
from hdlss_jax.backend.programs import Program
from hdlss_jax.engine.fields import FIELD_AXES, GEOMETRY_AXES, Fields, Sizes
from hdlss_jax.model.classes import class_numbers
from hdlss_jax.procedures.procedure import Procedure

STATISTICS, TRUTH, FAILED = "statistics", "truth", "failed"  # the groups of arrays that go beside the fields


@dataclasses.dataclass(frozen=True, kw_only=True)
class Sample(Fields[Array]):
    """What a `Statistic` sees: every field of one replicate, and the setting behind it.

    The fields hold every component that is not null, whatever `components=` is.

    Attributes:
        n, center, components: as given, or by default. These are Python values, so they can set shapes.
        y, y_test: each observation's class, from 0, as NumPy arrays.
        d, sigma2, alpha, tau2: traced float64 values; `sigma2` and `alpha` have shape (m,). Where classes differ in
            their spread, these and the next two are those of the first class.
        population_eigenvalues: (q,) the leading λ.
        tail_sum: Σ_{i>m} λ_i.
    """

    n: int
    center: bool
    components: int
    y: np.ndarray
    y_test: np.ndarray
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
        version: a name for what it computes, which a study file then stores in place of a digest of its compiled
            code. A new JAX cannot then block resuming, but it is for you to change the name when you edit `fn`.

    >>> import hdlss_jax as hd
    >>> share = Statistic(lambda s: s.eigenvalues[0] / s.trace)
    >>> hd.simulate(hd.SpikedModel(), n=10, d=1e6, statistics={"share": share}).statistics["share"].shape
    (1000,)
    """

    fn: Function
    truth: Function | float | Sequence[float] | np.ndarray | None = None
    interval: bool = False
    version: str | int | None = None

    def __post_init__(self) -> None:
        check_version(self.version)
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


class SampleShape(NamedTuple):
    """All that is fixed in a `Sample`. It holds `sizes.k` components, of which the result reports `components`."""

    sizes: Sizes
    center: bool
    components: int
    classes: tuple[tuple[int, ...], tuple[int, ...]] | None

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Of each array, in the order of their names, which is JAX's order for a dictionary."""
        shapes = {name: self.sizes.shape(name) for name in FIELD_AXES}
        shapes |= {"d": (), "sigma2": (self.sizes.m,), "alpha": (self.sizes.m,), "tau2": ()}
        shapes |= {"population_eigenvalues": (self.sizes.q,), "tail_sum": ()}
        return dict(sorted(shapes.items()))

    def filled(self, arrays: dict[str, Array]) -> Sample:
        """The sample that holds these arrays."""
        y, y_test = map(class_numbers, self.classes or ((self.sizes.n,), (self.sizes.test,)))
        return Sample(**arrays, n=self.sizes.n, center=self.center, components=self.components, y=y, y_test=y_test)


class TracedStatistic(NamedTuple):
    """A statistic as the program that gives its value and its truth."""

    name: str
    program: Program
    interval: bool
    shape: SampleShape
    identity: str  # what a study file knows it by

    def components_read(self, field: str) -> int:
        """How many leading components of a field can matter to it."""
        axes = [at for at, axis in enumerate(FIELD_AXES[field]) if axis in ("component", "pair")]
        return self.program.entries_read(list(self.shape.shapes).index(field), axes[0]) if axes else 0


class Statistics(dict[str, Statistic | Procedure]):
    """The statistics and procedures of one call. Each statistic is traced once for each shape of the cells."""

    def __init__(self, statistics: Mapping[str, Statistic | Procedure]) -> None:
        super().__init__(statistics)
        self.procedures = {name: x for name, x in self.items() if isinstance(x, Procedure)}
        compiled = {name: x for name, x in self.items() if isinstance(x, Statistic)}
        self.traced = functools.cache(lambda shape: tuple(_trace(*pair, shape) for pair in compiled.items()))


def _trace(name: str, statistic: Statistic, shape: SampleShape) -> TracedStatistic:
    label = f"statistics[{name!r}]"
    shapes = {key: jax.ShapeDtypeStruct(lengths, np.float64) for key, lengths in shape.shapes.items()}
    remedy = "for ordinary Python, use hd.Procedure"
    program = Program(label, lambda x: _value_and_truth(label, statistic, shape.filled(x)), shapes, remedy=remedy)
    identity = program.digest if statistic.version is None else f"version {statistic.version}"
    return TracedStatistic(name, program, statistic.interval, shape, identity)


def check_statistics(statistics: object) -> Statistics:
    """The statistics of one call, from a user's argument."""
    if isinstance(statistics, Statistics):
        return statistics
    statistics = {} if statistics is None else statistics
    if not isinstance(statistics, Mapping) or not all(
        isinstance(s, Statistic | Procedure) for s in statistics.values()
    ):
        raise InputError(f"statistics must map names to hd.Statistic(fn) or hd.Procedure(fn), not {brief(statistics)}")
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
        whole = {name: jnp.full(shape, np.nan) for name, shape in statistics[0].shape.shapes.items()}
        for name, part in arrays.items():
            missing = [(0, full - given, 0) for full, given in zip(whole[name].shape, part.shape, strict=True)]
            whole[name] = jax.lax.pad(part, np.nan, missing)
        return by_role(statistics, [statistic.program(whole) for statistic in statistics])

    return one_at_a_time(
        one_replicate,
        {name: jnp.broadcast_to(x, (count, *x.shape[1:])) for name, x in arrays.items() if name not in GEOMETRY_AXES},
    )
