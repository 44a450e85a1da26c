"""Trials of the fused kernels: their values against the plain path's on the same draws, and their speed."""

import functools
import math
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from hdlss_jax.backend.cards import to_host
from hdlss_jax.backend.executables import compiled
from hdlss_jax.backend.namespace import in_jax, in_numpy
from hdlss_jax.engine.card_steps import Solve, card_constants, packed_step, solve_packed
from hdlss_jax.engine.packed import MARK, layout_shapes, unpack
from hdlss_jax.engine.pipeline import parameters
from hdlss_jax.engine.plan import Layout, make_plan
from hdlss_jax.engine.steps import keys_at, numbering, solve_keys
from hdlss_jax.engine.streams import Stream, sum_rows
from hdlss_jax.linalg.policy import last_resort
from hdlss_jax.model.shapes import Shape
from hdlss_jax.model.spiked import SpikedModel
from hdlss_jax.random.bits import SEGMENT

MAX_BIAS = 4e-7  # 1% of the diagonal's sampling spread at d = 1e9
MAX_ERROR = 0.01  # of an entry's sampling spread; float16 products stay well within it
MOST_LEFT = 0.05  # of the exact kernel's replicates to the host. Under 0.001 is usual.
_COMPARED = 64  # replicates, spread over a whole batch, that the host solves too
_EXACT_SETTINGS = ((1.0, 10**6), (3.0, 10**8), (0.0, 10**3))  # α and d: spikes at, far above and within the noise
Window = tuple[int, int]


class Trial(NamedTuple):
    """How a kernel's values compare with a reference's from the same draws, and its speed with XLA's."""

    error: float  # the largest in any entry, in units of the sampling spread
    bias: float  # the relative error of the diagonal's sum
    speedup: float
    reference: str = "XLA"
    left: float = 0.0  # the share of its replicates that it could not finish

    @property
    def fault(self) -> str | None:
        """What is wrong with the values, if anything is."""
        if not self.error <= MAX_ERROR:
            return f"its values differ from {self.reference}'s by {self.error:.2g} of their spread"
        if not abs(self.bias) <= MAX_BIAS:
            return f"its diagonal has a relative bias of {self.bias:.2g}, past the limit of {MAX_BIAS:g}"
        if not self.left <= MOST_LEFT:
            return f"it left {self.left:.0%} of its replicates unfinished"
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


def _speedup(plain: Callable[[], Array], fused: Callable[[], Array]) -> float:
    theirs, mine = np.min([[_seconds(plain), _seconds(fused)] for _ in range(3)], 0)
    return float(theirs / mine)


def run_trial(function: Callable[..., Array], stream: Stream, shape: Shape, device: jax.Device) -> Trial:
    """Try a function that is called as `sum_rows` is."""
    keys = np.arange(2 * stream.tiling.replicates, dtype=np.uint32).reshape(-1, 2)
    short, long = _windows(stream)

    def gram(function: Callable[..., Array], window: Window, in_float64: bool = False) -> Array:
        return compiled(_call, (function, stream), device)(shape, keys, *window, in_float64)

    errors = []
    with in_jax(), jax.default_device(device):
        for window in (short, long):
            ours, exact = to_host(gram(function, window)), to_host(gram(sum_rows, window, True))
            # A large product, as heavy tails give, has a rounding error in proportion.
            spread = shape.total(*window, 2) ** 0.5 + np.abs(exact) * (1 - np.eye(stream.n)) / 8
            errors.append(np.max(np.abs(ours - exact) / spread))
        speedup = _speedup(lambda: gram(sum_rows, long), lambda: gram(function, long))
    bias = np.einsum("rii->", ours - exact) / np.einsum("rii->", exact)
    return Trial(float(np.max(errors)), float(bias), speedup)


def _error(ours: np.ndarray, exact: np.ndarray, done: np.ndarray) -> float:
    """The largest difference in a field, in units of each entry's spread. An entry with none must agree to rounding."""
    errors = np.abs(ours - exact) / (exact.std(0) + 1e-12 * np.abs(exact))
    return float(np.max(errors[done], initial=0))


def run_exact_trial(function: Solve, layout: Layout, size: int, device: jax.Device, timed: bool) -> Trial:
    """Try a function that is called as `solve_packed` is. The host's SVD, which shares no solver with it, checks it.

    Unless it is `timed`, XLA's kernel is not compiled.
    """
    fused, plain = (compiled(packed_step, (solve, layout, size), device) for solve in (function, solve_packed))
    replicates, positions = numbering(0, range(size)), np.linspace(0, size - 1, _COMPARED).astype(np.uint64)
    options = {"center": layout.center, "components": layout.k, "directions": layout.q}
    errors, left = [], []
    with ThreadPoolExecutor(1) as pool:
        for alpha, d in _EXACT_SETTINGS:
            model = SpikedModel(tuple(range(layout.m, 0, -1)), alpha, spike_scores=layout.spike_law)
            plan, numbers = make_plan(model, n=layout.n, d=d, **options), parameters(model)  # type: ignore[arg-type]
            arguments = card_constants(plan), numbers, replicates, None
            if timed:  # the two compile side by side
                pool.submit(plain.prepare, *arguments)
            fields = unpack(to_host(fused(*arguments)), layout_shapes(layout), size)
            left.append(np.isnan(fields[MARK]).mean())
            with in_numpy():
                keys, solver = keys_at(replicates, positions), last_resort(layout.problem, _COMPARED)  # type: ignore[arg-type]
                exact = solve_keys(layout, solver, plan.constants, numbers, keys, None, None).fields
                done = ~np.isnan(fields[MARK][positions])
                errors += [_error(x[positions], np.asarray(exact[name]), done) for name, x in fields.items()]
    speedup = _speedup(*(functools.partial(kernel, *arguments) for kernel in (plain, fused))) if timed else math.inf
    return Trial(float(np.max(errors)), 0.0, speedup, "the CPU", float(max(left)))
