"""The data matrix behind a streamed replicate."""

import itertools
import math

import numpy as np
from jax import Array

from hdlss_jax._checks import MAX_N, MAX_STREAMED_D, check_room, flag, integer
from hdlss_jax.backend.arrays import power_of_two
from hdlss_jax.backend.devices import default_device
from hdlss_jax.backend.namespace import in_jax
from hdlss_jax.backend.threads import side_by_side
from hdlss_jax.engine import costs
from hdlss_jax.engine.replicate import WholeNumbers, whole_numbers
from hdlss_jax.engine.simulate import check_seed
from hdlss_jax.engine.steps import run_step
from hdlss_jax.engine.streams import segment_length
from hdlss_jax.linalg.policy import Processor
from hdlss_jax.model.scores import ScoreLaw
from hdlss_jax.model.spiked import SpikedModel, check_model
from hdlss_jax.random import bits
from hdlss_jax.random.bits import SEGMENT
from hdlss_jax.random.rows import observation_scales, segment_rows

_ENTRIES_AT_ONCE = 2**17  # they stay in cache until they are written out


def _segment(static: tuple[ScoreLaw, int, int], keys: Array, segment: Array) -> Array:
    law, n, rows = static
    z, scales = segment_rows(law, keys, n, segment, rows), observation_scales(law, keys, n)
    return z if scales is None else z * scales.T[:, :, None]


def _fill(out: np.ndarray, law: ScoreLaw, keys: np.ndarray, roots: np.ndarray) -> None:
    """Write the leading rows of Z, each times its root, into `out` (R, n, rows)."""
    (count, n, rows), device = out.shape, default_device()
    saved = costs.numpy_draw_seconds(law, n, 0, rows, count)
    compiles = costs.repays_compiling((law, n, segment_length(rows, "cpu")), saved, costs.DRAW_COMPILE_SECONDS, True)
    processor: Processor = "cpu" if compiles else "numpy"
    length = segment_length(rows, processor)
    batch = power_of_two(_ENTRIES_AT_ONCE / (n * (length if compiles else min(length, bits.CHUNK))))

    def write(corner: tuple[int, int]) -> None:
        at, first = corner
        part = out[at : at + batch, :, first : first + SEGMENT]
        filled = np.resize(keys[at : at + batch], (batch if compiles else len(part), 2))
        with in_jax():
            z = np.asarray(run_step(_segment, (law, n, length), processor, device, filled, np.int64(first // SEGMENT)))
        np.multiply(z[: len(part), :, : rows - first], roots[first : first + SEGMENT], out=part)

    side_by_side(write, itertools.product(range(0, count, batch), range(0, rows, SEGMENT)))


def draw(
    model: SpikedModel, *, n: int, d: float, seed: int, replicate: WholeNumbers = 0, standardized: bool = False
) -> np.ndarray:
    """The (n, d) matrix behind one replicate of `simulate(..., method="stream")`, in float64.

    Args:
        model, n, d, seed: as for `simulate`. A larger n or d contains the smaller Z.
        replicate: its number, or a range or array of them.
        standardized: whether to give the scores Z in place of the data.

    Returns:
        Observations in rows, with the shape (n, d), or (R, n, d) for several replicates. Columns are in the
        population eigenbasis, so u_j is axis j.

    >>> from hdlss_jax import SpikedModel
    >>> draw(SpikedModel(), n=3, d=100, seed=0, replicate=range(2)).shape
    (2, 3, 100)
    """
    n, size = integer("n", n, 1, MAX_N), integer("d", check_model(model).check_d(d), 1, MAX_STREAMED_D)
    model.spectrum(size)  # an explicit tail must match d
    shape = (len(replicate),) if isinstance(replicate, range) else whole_numbers("replicate", replicate).shape
    check_room("the result", math.prod(shape) * n * size, "lower n or d, or use hd.simulate, which never holds X")
    x = np.empty((*shape, n, size))
    seeds, numbers = whole_numbers("seed", [check_seed(seed)]), whole_numbers("replicate", replicate).ravel()
    keys = np.stack(bits.replicate_keys(bits.halves(seeds), bits.halves(numbers)), 1)
    roots = np.broadcast_to(1.0, size) if flag("standardized", standardized) else np.sqrt(model.eigenvalues(size, size))
    _fill(x.reshape(-1, n, size), model.scores, keys, roots)
    if model.spike_law != model.scores:
        _fill(x.reshape(-1, n, size)[:, :, : model.m], model.spike_law, keys, roots[: model.m])
    return x
