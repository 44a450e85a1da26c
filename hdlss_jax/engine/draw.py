"""The data matrix behind a streamed replicate."""

import functools
import itertools
import math

import numpy as np
from jax import Array

from hdlss_jax._checks import MAX_STREAMED_D, check_room, check_seed, flag, integer
from hdlss_jax.backend.arrays import power_of_two
from hdlss_jax.backend.devices import default_device
from hdlss_jax.backend.namespace import in_jax
from hdlss_jax.backend.threads import side_by_side
from hdlss_jax.engine import costs
from hdlss_jax.engine.replicate import WholeNumbers, whole_numbers
from hdlss_jax.engine.steps import run_step
from hdlss_jax.engine.streams import segment_length
from hdlss_jax.linalg.policy import Processor
from hdlss_jax.model.classes import (
    Classes,
    Counts,
    Population,
    check_dimension,
    check_observations,
    class_numbers,
    models_of,
)
from hdlss_jax.model.scores import ScoreLaw
from hdlss_jax.model.vectors import Rotation
from hdlss_jax.random import bits
from hdlss_jax.random.bits import SEGMENT
from hdlss_jax.random.rows import observation_scales, segment_rows

_ENTRIES_AT_ONCE = 2**17  # they stay in cache until they are written out
_ROWS_STEP = 4 * bits.CHUNK  # a kernel makes all its rows, wanted or not, so its length goes up in small steps


def _segment(static: tuple[ScoreLaw, int, int], keys: Array, segment: Array) -> Array:
    law, n, rows = static
    z, scales = segment_rows(law, keys, n, segment, rows), observation_scales(law, keys, n)
    return z if scales is None else z * scales.T[:, :, None]


def _fill(out: np.ndarray, law: ScoreLaw, keys: np.ndarray, roots: np.ndarray) -> None:
    """Write the leading rows of Z, each times its root, into `out` (R, n, rows)."""
    (count, n, rows), device = out.shape, default_device()
    saved = costs.numpy_draw_seconds(law, n, 0, rows, count)
    compiled_length = min(segment_length(rows, "cpu"), -(-rows // _ROWS_STEP) * _ROWS_STEP)
    compiles = costs.repays_compiling((law, n, compiled_length), saved, costs.DRAW_COMPILE_SECONDS, True)
    processor: Processor = "cpu" if compiles else "numpy"
    length = compiled_length if compiles else segment_length(rows, processor)
    batch = power_of_two(_ENTRIES_AT_ONCE / (n * (length if compiles else min(length, bits.CHUNK))))

    def write(corner: tuple[int, int]) -> None:
        at, first = corner
        part = out[at : at + batch, :, first : first + SEGMENT]
        filled = np.resize(keys[at : at + batch], (batch if compiles else len(part), 2))
        with in_jax():
            z = np.asarray(run_step(_segment, (law, n, length), processor, device, filled, np.int64(first // SEGMENT)))
        np.multiply(z[: len(part), :, : rows - first], roots[:, first : first + SEGMENT], out=part)

    side_by_side(write, itertools.product(range(0, count, batch), range(0, rows, SEGMENT)))


class Drawer:
    """Draws whole data matrices from a population. What all its replicates share is made once."""

    def __init__(self, population: Population, labels: np.ndarray, d: int) -> None:
        self._models, self._labels = models_of(population), labels
        self._means = population.mean_coordinates(d) if isinstance(population, Classes) else np.zeros((1, 0))
        self.d, self.rotation = d, Rotation(self._models[0].vectors, self._models[0].m, d)

    @functools.cached_property
    def eigenvalues(self) -> np.ndarray:
        """(classes, d); or (1, d) if the classes share them."""
        models = self._models if len(set(self._models)) > 1 else self._models[:1]
        return np.array([model.eigenvalues(self.d, self.d) for model in models])

    @functools.cached_property
    def _roots(self) -> np.ndarray:
        roots = np.sqrt(self.eigenvalues)
        return roots[self._labels] if len(roots) > 1 else roots

    def _times(self, roots: np.ndarray, seed: int, replicates: np.ndarray) -> np.ndarray:
        model, x = self._models[0], np.empty((len(replicates), len(self._labels), self.d))
        keys = np.stack(bits.replicate_keys(bits.halves(np.array([seed], np.uint64)), bits.halves(replicates)), 1)
        _fill(x, model.scores, keys, roots)
        if model.m and model.spike_law != model.scores:
            _fill(x[:, :, : model.m], model.spike_law, keys, roots[:, : model.m])
        return x

    def scores(self, seed: int, replicates: np.ndarray) -> np.ndarray:
        """Z, of shape (R, observations, d), for replicates numbered as uint64."""
        return self._times(np.broadcast_to(1.0, (1, self.d)), seed, replicates)

    def data(self, seed: int, replicates: np.ndarray) -> np.ndarray:
        """X, likewise, in the observed variables."""
        x = self._times(self._roots, seed, replicates)
        x[:, :, : self._means.shape[1]] += self._means[self._labels]
        return self.rotation.to_variables(x)


def draw(
    model: Population,
    *,
    n: Counts,
    d: float,
    seed: int,
    replicate: WholeNumbers = 0,
    test: Counts = 0,
    standardized: bool = False,
) -> np.ndarray:
    """The data matrix behind one replicate of `simulate(..., method="stream")`, in float64.

    Args:
        model, n, d, seed, test: as for `simulate`. A larger n or d contains the smaller Z.
        replicate: its number, or a range or array of them.
        standardized: whether to give the scores Z, in the population eigenbasis, in place of the data.

    Returns:
        Observations in rows, with the test ones last: shape (n + test, d), or (R, n + test, d) for several
        replicates. Unless the model has `vectors`, u_j is axis j.

    >>> from hdlss_jax import SpikedModel
    >>> draw(SpikedModel(), n=3, d=100, seed=0, replicate=range(2)).shape
    (2, 3, 100)
    """
    first, size = models_of(model)[0], integer("d", check_dimension(model, d), 1, MAX_STREAMED_D)
    labels = class_numbers(*check_observations(model, n, test))
    first.spectrum(size)  # an explicit tail must match d
    shape = (len(replicate),) if isinstance(replicate, range) else whole_numbers("replicate", replicate).shape
    remedy = "lower n or d, or use hd.simulate, which never holds X"
    check_room("the result", math.prod(shape) * len(labels) * size, remedy)
    drawer, replicates = Drawer(model, labels, size), whole_numbers("replicate", replicate).ravel()
    x = (drawer.scores if flag("standardized", standardized) else drawer.data)(check_seed(seed), replicates)
    return x.reshape(*shape, len(labels), size)
