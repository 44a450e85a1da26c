"""A trial of a kernel against the XLA path, on the same draws and the same device."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from hdlss_jax.backend.devices import compiled
from hdlss_jax.backend.precision import double_precision
from hdlss_jax.engine.streams import Kernel, sum_rows
from hdlss_jax.model.shapes import Shape
from hdlss_jax.random.bits import SEGMENT

MAX_BIAS = 4e-7  # 1% of the diagonal's sampling spread at d = 1e9
MAX_ERROR = 0.01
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


def _call(static: tuple[Callable[..., Array], Kernel], shape: Shape, keys: Array, *rows: Array) -> Array:
    function, kernel = static
    return function(kernel, shape, keys, len(keys), *rows)


def _windows(kernel: Kernel) -> tuple[Window, Window]:
    """Few rows, so that a single wrong one shows; and a whole launch, for the bias and the speed."""
    return (SEGMENT - 700, SEGMENT + 600), (3, kernel.tiling.segments * SEGMENT)


def _seconds(run: Callable[[], Array]) -> float:
    start = time.perf_counter()
    run().block_until_ready()
    return time.perf_counter() - start


def run_trial(function: Callable[..., Array], kernel: Kernel, shape: Shape, device: Any) -> Trial:
    """Try a function that is called as `sum_rows` is."""
    keys = np.arange(2 * kernel.tiling.replicates, dtype=np.uint32).reshape(-1, 2)
    short, long = _windows(kernel)

    def gram(function: Callable[..., Array], window: Window, double: bool = False) -> Array:
        return compiled(_call, (function, kernel), device.platform)(shape, keys, *window, double)

    errors = []
    with double_precision(), jax.default_device(device):
        for window in (short, long):
            ours, exact = np.asarray(gram(function, window)), np.asarray(gram(sum_rows, window, True))
            # A large product, as heavy tails give, has a rounding error in proportion.
            spread = shape.total(*window, 2) ** 0.5 + np.abs(exact) * (1 - np.eye(kernel.n)) / 8
            errors.append(np.max(np.abs(ours - exact) / spread))
        rounds = [[_seconds(lambda f=f: gram(f, long)) for f in (sum_rows, function)] for _ in range(3)]  # type: ignore[misc]
    theirs, mine = np.min(rounds, 0)
    bias = np.einsum("rii->", ours - exact) / np.einsum("rii->", exact)
    return Trial(float(np.max(errors)), float(bias), float(theirs / mine))
