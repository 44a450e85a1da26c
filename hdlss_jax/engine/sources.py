"""Where a cell's data sets come from: the whole matrix, or the small one with its geometry."""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hdlss_jax._checks import check_room
from hdlss_jax.engine.draw import Drawer
from hdlss_jax.engine.plan import Layout, Plan
from hdlss_jax.model.classes import Classes, Population, class_numbers, models_of
from hdlss_jax.procedures.procedure import DataSet
from hdlss_jax.procedures.small import SmallSource

_COPIES = 3  # of a data set, in each process: itself, a procedure's own, and one for its work
_ENTRIES_AT_ONCE = 2**18  # small data sets are drawn in batches of this size, which hides the cost of a call


def _labels(layout: Layout) -> list[np.ndarray]:
    return [class_numbers(counts) for counts in layout.classes or ((layout.n,), (layout.test,))]


def _means(population: Population, d: int, width: int) -> np.ndarray:
    means = population.mean_coordinates(d) if isinstance(population, Classes) else np.zeros((1, 0))
    return np.pad(means, ((0, 0), (0, width - means.shape[1])))


def small_source(population: Population, plan: Plan) -> SmallSource:
    """For invariant procedures. Its data sets are made from the fields `held_rows` and `rest_gram`."""
    models, d, q = models_of(population), plan.d, plan.layout.q
    rest = models[0].spectrum(d).within(q)
    top = float(rest.values(rest.largest(1)).sum())
    flat = math.isclose(rest.total(), top * (d - q), rel_tol=1e-12)
    eigenvalues = np.array([model.eigenvalues(d, q) if q else [] for model in models])
    levels = np.array([model.tail_factor * top for model in models]) if flat else None
    y, y_test = _labels(plan.layout)
    return SmallSource(y, y_test, d, models[0].m, _means(population, d, q), eigenvalues, levels)


def _variances(drawer: Drawer, w: np.ndarray) -> np.ndarray:
    return drawer.rotation.to_eigenbasis(w) ** 2 @ drawer.eigenvalues.T


class WholeSource(NamedTuple):
    """For all other procedures. Each process draws its own data sets, which is faster than sending them."""

    population: Population
    layout: Layout
    d: int

    def check_memory(self, name: str, processes: int) -> None:
        """Refuse now data sets that would not fit."""
        entries = _COPIES * processes * (self.layout.observations + self.layout.q) * self.d
        check_room(f"statistics[{name!r}]", entries, "lower d; or give it invariant=True, if that is so")

    def data_sets(self, seed: int, replicates: range) -> Iterator[DataSet]:
        """The matrices behind these replicates of `method="stream"`."""
        (y, y_test), n, q = _labels(self.layout), self.layout.n, self.layout.q
        drawer = Drawer(self.population, np.concatenate([y, y_test]), self.d)
        directions = drawer.rotation.to_variables(np.eye(q, self.d))
        means = drawer.rotation.to_variables(_means(self.population, self.d, self.d))
        leading = drawer.eigenvalues[y, :q].mean(0) if len(drawer.eigenvalues) > 1 else drawer.eigenvalues[0, :q]
        variances, step = (
            functools.partial(_variances, drawer),
            max(1, _ENTRIES_AT_ONCE // (self.layout.observations * self.d)),
        )
        for first in range(0, len(replicates), step):
            part = replicates[first : first + step]
            for replicate, x in zip(part, drawer.data(seed, np.array(part, np.uint64)), strict=True):
                truth = directions.copy(), means.copy(), self.d, models_of(self.population)[0].m, leading.copy()
                yield DataSet(x[:n], x[n:], y.copy(), y_test.copy(), *truth, seed, replicate, variances)
