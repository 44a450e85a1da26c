"""A population of several classes, each with its own mean."""

import dataclasses
import math
from collections.abc import Iterable, Sequence

import jax
import numpy as np

from hdlss_jax._checks import MAX_DIRECTIONS, MAX_N, InputError, brief, integer
from hdlss_jax.model.spiked import LOG10_RANGE, SpikedModel, check_model, is_traced, one_number

Counts = int | Sequence[int]  # of observations: one number, or one for each class


@dataclasses.dataclass(frozen=True)
class Classes:
    """Classes whose means are d^(α/2)·Σ_j means[c][j]·u_j. Observations come class by class.

    With these, `n` and `test` are tuples with one count for each class, and PCA is that of the pooled data.

    Args:
        model: the spread within each class; or a list with one for each class, that differ in σ², α and τ² alone.
        means: for each class, its mean's coordinates. Those past the spikes lie along the tail's directions.
        alpha: the exponent of d in the means' squared lengths.

    >>> two = Classes(SpikedModel(), means=[(0, 0.1), (0, -0.1)])
    >>> two.mean_coordinates(d=400).tolist()
    [[0.0, 2.0], [0.0, -2.0]]
    """

    model: SpikedModel | Sequence[SpikedModel]
    means: Sequence[Sequence[float]]
    alpha: float = 1.0

    def __post_init__(self) -> None:
        try:
            rows = [list(mean) if np.iterable(mean) else [mean] for mean in self.means]
        except TypeError:
            rows = []
        width = max(map(len, rows), default=0)
        if not 1 <= len(rows) <= MAX_N or width > MAX_DIRECTIONS or isinstance(self.means, str):
            raise InputError(f"means must list each class's mean, such as [(0, 1), (0, -1)], not {brief(self.means)}")
        means = tuple(
            tuple(one_number("means", x, -math.inf) for x in [*row, *[0.0] * (width - len(row))]) for row in rows
        )
        vars(self).update(means=means, alpha=one_number("alpha", self.alpha, -math.inf))
        if isinstance(self.model, list | tuple):
            vars(self).update(model=tuple(self.model))
            if len(self.model) != len(means):
                raise InputError(f"model lists {len(self.model)} classes, but means lists {len(means)}")
        forms = {(x.m, x.tail, x.scores, x.spike_law, x.vectors) for x in map(check_model, self.models)}
        if len(forms) > 1:
            raise InputError("model: the classes may differ in the values of sigma2, alpha and tau2 alone")

    @property
    def models(self) -> tuple[SpikedModel, ...]:
        """One for each class."""
        return tuple(self.model) if isinstance(self.model, Sequence) else (self.model,) * len(self.means)

    def mean_coordinates(self, d: int) -> np.ndarray:
        """Each class's mean along u_1, u_2, … in dimension d, as the rows of an array."""
        return np.array(self.means).reshape(len(self.means), -1) * float(d) ** (self.alpha / 2)


def _flatten(classes: Classes) -> tuple[tuple[object, ...], None]:
    return (classes.model, classes.means, classes.alpha), None


def _unflatten(_: None, parts: Iterable[object]) -> Classes:
    classes = object.__new__(Classes)  # without the checks, as for a model
    vars(classes).update(zip(("model", "means", "alpha"), parts, strict=True))
    return classes


jax.tree_util.register_pytree_node(Classes, _flatten, _unflatten)

Population = SpikedModel | Classes


def models_of(population: Population) -> tuple[SpikedModel, ...]:
    """The checked model of each class. They share their tail, laws and vectors, so the first speaks for those."""
    return tuple(map(check_model, population.models if isinstance(population, Classes) else [population]))


def mean_directions(population: Population) -> int:
    """How many of the population's directions the class means can have a part in."""
    return len(population.means[0]) if isinstance(population, Classes) else 0


def check_counts(population: Population, name: str, counts: Counts, least: int) -> tuple[int, ...]:
    """A number of observations, as one count for each class. A plain model has one class."""
    if not isinstance(population, Classes):
        return (integer(name, counts, least, MAX_N),)
    classes = len(population.means)
    if not least and np.isscalar(counts) and counts == 0:
        return (0,) * classes
    if not np.iterable(counts) or isinstance(counts, str) or len(counts := list(counts)) != classes:
        raise InputError(f"{name} must be a tuple with a count for each of the {classes} classes, not {brief(counts)}")
    return tuple(integer(name, count, least, MAX_N) for count in counts)


def check_observations(population: Population, n: Counts, test: Counts) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The counts of training and of test observations."""
    training, testing = check_counts(population, "n", n, 1), check_counts(population, "test", test, 0)
    integer("n + test" if any(testing) else "n", sum(training + testing), 1, MAX_N)
    return training, testing


def check_dimension(population: Population, d: float) -> int:
    """d as an int, if every class can have that dimension."""
    size = max(model.check_d(d) for model in models_of(population))
    if size < mean_directions(population):
        raise InputError(f"d={size} is smaller than the {mean_directions(population)} entries of the means")
    if isinstance(population, Classes) and not is_traced(population):
        largest = max((abs(x) for mean in population.means for x in mean), default=0)
        if largest and abs(2 * math.log10(largest) + population.alpha * math.log10(size)) > LOG10_RANGE:
            raise InputError(f"means**2 * d**alpha must be within 1e-{LOG10_RANGE} to 1e{LOG10_RANGE} at d={size:.3g}")
    return size


def class_numbers(*counts: tuple[int, ...]) -> np.ndarray:
    """The class of each observation, from 0, for one or more sets of observations in turn."""
    return np.concatenate([np.repeat(np.arange(len(sizes)), sizes) for sizes in counts])
