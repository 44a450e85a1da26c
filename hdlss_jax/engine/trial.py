"""A trial of a kernel against the XLA path, on the same draws and the same device."""

import time
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from hdlss_jax.backend.executables import compiled
from hdlss_jax.backend.namespace import in_jax
from hdlss_jax.engine.streams import Stream, sum_rows
from hdlss_jax.model.shapes import Shape
from hdlss_jax.random.bits import SEGMENT

MAX_BIAS = 4e-7  # 1% of the diagonal's sampling spread at d = 1e9
MAX_ERROR = 0.01  # of an entry's sampling spread; float16 products stay well within it
Window = tuple[int, int]


class Trial(NamedTuple):
    """How a kernel compares with float64 products of the same draws, and with XLA's float32 for speed."""

    error: float  # the largest in any entry, in units of the sampling spread
    bias: float  # the relative error of the diagonal's sum
    speedup: float

    @property
    def fault(self) -> str | None:
        """What is wrong with the values, if anything is."""
        if not self.error <= MAX_ERROR:
            return f"its values differ from XLA's by {self.error:.2g} of their spread"
        if not abs(self.bias) <= MAX_BIAS:
            return f"its diagonal has a relative bias of {self.bias:.2g}, past the limit of {MAX_BIAS:g}"
        return None


def _call(static: tuple[Callable[..., Array], Stream], shape: Shape, keys: Array, *rows: Array) -> Array:
    function, stream = static
    return function(stream, shape, keys, len(keys), *rows)


def _windows(stream: Stream) -> tuple[Window, Window]:
    """Few rows, so that a single wrong one shows; and a whole launch, for the bias and the speed."""
    return (SEGMENT - 700, SEGMENT + 600), (3, stream.tiling.segments * SEGMENT)


def _seconds(run: Callable[[], Array]) -> float:
    start = time.perf_counter()
    run().block_until_ready()
    return time.perf_counter() - start


def run_trial(function: Callable[..., Array], stream: Stream, shape: Shape, device: jax.Device) -> Trial:
    """Try a function that is called as `sum_rows` is."""
    keys = np.arange(2 * stream.tiling.replicates, dtype=np.uint32).reshape(-1, 2)
    short, long = _windows(stream)

    def gram(function: Callable[..., Array], window: Window, in_float64: bool = False) -> Array:
        return compiled(_call, (function, stream), device)(shape, keys, *window, in_float64)

    errors = []
    with in_jax(), jax.default_device(device):
        for window in (short, long):
            ours, exact = np.asarray(gram(function, window)), np.asarray(gram(sum_rows, window, True))
            # A large product, as heavy tails give, has a rounding error in proportion.
            spread = shape.total(*window, 2) ** 0.5 + np.abs(exact) * (1 - np.eye(stream.n)) / 8
            errors.append(np.max(np.abs(ours - exact) / spread))
        rounds = [[_seconds(lambda f=f: gram(f, long)) for f in (sum_rows, function)] for _ in range(3)]  # type: ignore[misc]
    theirs, mine = np.min(rounds, 0)
    bias = np.einsum("rii->", ours - exact) / np.einsum("rii->", exact)
    return Trial(float(np.max(errors)), float(bias), float(theirs / mine))
