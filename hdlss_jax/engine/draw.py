"""The data matrix behind a streamed replicate."""

import itertools
import math
from typing import Any

import jax
import numpy as np
from jax import Array

from hdlss_jax._checks import MAX_N, MAX_STREAMED_D, check_room, flag, integer
from hdlss_jax.backend.devices import compiled
from hdlss_jax.backend.precision import double_precision
from hdlss_jax.backend.threads import side_by_side
from hdlss_jax.engine.replicate import key, whole_numbers
from hdlss_jax.engine.simulate import check_seed
from hdlss_jax.engine.sizes import power_of_two, segment_length
from hdlss_jax.model.scores import ScoreLaw
from hdlss_jax.model.spiked import SpikedModel, check_model
from hdlss_jax.random.bits import SEGMENT
from hdlss_jax.random.rows import observation_scales, segment_rows


def _segment(static: tuple[ScoreLaw, int, int], keys: Array, segment: Array) -> Array:
    law, n, rows = static
    z, scales = segment_rows(law, keys, n, segment, rows), observation_scales(law, keys, n)
    return z if scales is None else z * scales.T[:, :, None]


def _fill(out: np.ndarray, law: ScoreLaw, keys: np.ndarray, roots: np.ndarray) -> None:
    """Write the leading rows of Z, each times its root, into `out` (R, n, rows)."""
    count, n, rows = out.shape
    length = segment_length(rows)
    run = compiled(_segment, (law, n, length), jax.default_backend())
    batch = power_of_two(2**17 / (n * length))
    device = jax.default_device.value  # the caller's choice, which other threads do not see

    def write(corner: tuple[int, int]) -> None:
        at, first = corner
        part = out[at : at + batch, :, first : first + SEGMENT]
        with double_precision(), jax.default_device(device):
            z = np.asarray(run(np.resize(keys[at : at + batch], (batch, 2)), first // SEGMENT))
        np.multiply(z[: len(part), :, : rows - first], roots[first : first + SEGMENT], out=part)

    corners = itertools.product(range(0, count, batch), range(0, rows, SEGMENT))
    for corner in itertools.islice(corners, 1):  # alone, so that one thread compiles
        write(corner)
    side_by_side(write, corners)


def draw(
    model: SpikedModel, *, n: int, d: float, seed: int, replicate: Any = 0, standardized: bool = False
) -> np.ndarray:
    """The (n, d) matrix behind one replicate of `simulate(..., method="stream")`, in float64.

    Columns are in the population eigenbasis, so u_j is axis j. A range of replicates gives shape
    (R, n, d), and `standardized=True` gives the scores Z. A larger n or d contains the smaller Z.

    >>> from hdlss_jax import SpikedModel
    >>> draw(SpikedModel(), n=3, d=100, seed=0, replicate=range(2)).shape
    (2, 3, 100)
    """
    n, size = integer("n", n, 1, MAX_N), integer("d", check_model(model).check_d(d), 1, MAX_STREAMED_D)
    model.spectrum(size)  # an explicit tail must match d
    shape = (len(replicate),) if isinstance(replicate, range) else whole_numbers("replicate", replicate).shape
    check_room("the result", math.prod(shape) * n * size, "lower n or d, or use hd.simulate, which never holds X")
    x = np.empty((*shape, n, size))
    keys = np.asarray(jax.random.key_data(key(check_seed(seed), replicate))).reshape(-1, 2)
    roots = np.broadcast_to(1.0, size) if flag("standardized", standardized) else np.sqrt(model.eigenvalues(size, size))
    _fill(x.reshape(-1, n, size), model.scores, keys, roots)
    if model.spike_law != model.scores:
        _fill(x.reshape(-1, n, size)[:, :, : model.m], model.spike_law, keys, roots[: model.m])
    return x
