"""Draws of the spike rows of Z, in batches, for limits that have no formula."""

import functools
from collections.abc import Callable

import jax
import numpy as np

from hdlss_jax._checks import check_room
from hdlss_jax.backend.namespace import in_jax
from hdlss_jax.limits.setting import Setting
from hdlss_jax.model.scores import Gaussian, ScoreLaw
from hdlss_jax.model.spiked import SpikedModel

_WORDS = 2**16  # one shape for every n and m, so that a law's small kernel compiles once
_BUDGET = 6e8  # nanoseconds, as estimated, so that the default sample does not depend on the machine
_FEWEST, _MOST = 1000, 100_000


@functools.partial(jax.jit, static_argnums=(0, 1))
def _kernel(law: ScoreLaw, method: str, words: jax.Array) -> jax.Array:
    return getattr(law, method)(*words)


def _through(law: ScoreLaw, method: str, words: np.ndarray) -> np.ndarray:
    """A law's own map of words (batches, words, _WORDS), so that any law is served, `Custom` too."""
    with in_jax():
        return np.array([_kernel(law, method, batch) for batch in words], float).ravel()


def _words(rng: np.random.Generator, width: int, count: int) -> np.ndarray:
    return rng.bit_generator.random_raw((-(-count // _WORDS), width, _WORDS // 2)).view(np.uint32)


def draw_scores(model: SpikedModel, n: int, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The spike rows (count, m, n), and the squared scales r² (count, n) of the tail, which are mostly 1."""
    law, m, size = model.spike_law, model.m, count * model.m * n
    if isinstance(law, Gaussian):
        z = rng.standard_normal((count, m, n))
    else:
        z = _through(law, "transform", _words(rng, law.words, -(-size // 2)))[:size].reshape(count, m, n)
    squares = np.ones((count, n))
    if law.scale_rows or model.scores.scales_observations:
        blocks = np.arange(m) // (law.scale_rows or m)
        size = (blocks[-1] + 1) * count * n
        words = _words(rng, 2, size)
        if law.scale_rows:
            z *= _through(law, "scale", words)[:size].reshape(-1, count, n)[blocks].swapaxes(0, 1)
        if model.scores.scales_observations:  # from the first block's words, as in the engine
            squares = _through(model.scores, "scale", words)[: count * n].reshape(count, n) ** 2
    return z, squares


def sample(
    setting: Setting, draw: Callable[[int, np.random.Generator], np.ndarray], entries: int, cost: float
) -> np.ndarray:
    """The setting's sample, in batches. A draw holds about `entries` numbers and takes about `cost` nanoseconds."""
    total = setting.samples or int(np.clip(round(_BUDGET / cost, -3), _FEWEST, _MOST))
    rng, batch = np.random.default_rng(setting.seed), max(1, 2 * _WORDS // entries)
    first = draw(min(batch, total), rng)
    check_room(f"samples={total}", 4 * total * first[0].size)  # a law sorts and copies its sample
    return np.concatenate([first, *(draw(min(batch, total - start), rng) for start in range(batch, total, batch))])
