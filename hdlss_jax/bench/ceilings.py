"""What a device can do at best, measured with the plainest kernels."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hdlss_jax.bench.timing import kernel_work, time_together
from hdlss_jax.random import bits

_WORDS = 32  # for each pass over the generator's state, so that memory is not what is measured
_PASSES = 64


def _words(_: None, lanes: bits.Lanes) -> bits.Lanes:
    def advance(step: Array, lanes: bits.Lanes) -> bits.Lanes:
        return bits.next_words(lanes, step, _WORDS)[1]

    # One output, which depends on every word: a CPU would repeat the work for each of several.
    def mixed(step: Array, state: Array) -> Array:
        a, b, c, _ = advance(step, (state, lanes[1], lanes[2], lanes[3]))
        return a ^ b ^ c

    return lax.fori_loop(bits.U32(0), bits.U32(_PASSES), mixed, lanes[0])


def _product(_: None, a: Array) -> Array:
    return jnp.matmul(a, a, precision=lax.Precision.HIGHEST)


def _largest(_: None, x: Array) -> Array:
    return x.max()


def measure_ceilings(device: jax.Device, seconds: float, rounds: int) -> dict[str, float]:
    """Random words, bytes read from memory, and flops in each type that the device multiplies in, a second."""
    wide = device.platform != "cpu"
    lanes, order, length = (2**22, 4096, 2**27) if wide else (2**12, 512, 2**25)
    rng = np.random.default_rng(0)
    state, matrix = tuple(rng.integers(0, 2**32, (4, lanes), np.uint32)), rng.standard_normal((order, order))
    works = {
        "words": (kernel_work(device, _words, None, state), lanes * _WORDS * _PASSES),
        "bytes": (kernel_work(device, _largest, None, np.ones(length, np.float32)), 4 * length),
    }
    for dtype in ("float64", "float32", "float16")[: 2 + wide]:
        works[dtype] = kernel_work(device, _product, None, matrix.astype(dtype)), 2 * order**3
    timings = time_together([work for work, _ in works.values()], device, seconds, rounds)
    return {name: timing.rates(unit)[2] for (name, (_, unit)), timing in zip(works.items(), timings, strict=True)}


def best_rate(ceilings: dict[str, float], stage: str, n: int, d: int, kernel: str) -> float:
    """The replicates a second that a stage would reach if its least possible work ran at the ceilings."""
    draw = n * d / ceilings["words"]  # one word for each entry
    gram = n * (n + 1) * d / ceilings["float16" if kernel == "fused" else "float32"]  # half of a symmetric product
    solve = 4 / 3 * n**3 / ceilings["float64"]  # the reduction to tridiagonal form
    exact = 4 * n / ceilings["words"]  # 2n χ² draws, of two words each
    stream = draw + gram + solve
    least = {"draw": draw, "gram": gram, "eigensolve": solve, "stream": stream, "exact": exact, "all-components": exact}
    # Three spikes widen the band by two normals a row, and add two rows of their own. A study streams to d = 1e6.
    return 1 / (least | {"three-spikes": 2 * exact, "study": stream * min(1e6 / d, 1)})[stage]
