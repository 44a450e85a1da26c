"""Rows of Z from the random stream: chunk by chunk, or picked out by number."""

import functools
from typing import Protocol

import numpy as np
from jax import Array

from hdlss_jax.backend.arrays import VECTOR, take_along
from hdlss_jax.backend.barrier import computed_once
from hdlss_jax.backend.namespace import lax, xp
from hdlss_jax.backend.waits import avoids_waits
from hdlss_jax.random import bits
from hdlss_jax.random.bits import CHUNK, LANES, SEGMENT, STEPS, U32, Key, Lanes, Use

_FEW_SCALES = 8  # with more in a chunk, it is faster to draw whole vectors of them
_FIRST = U32(0)


class LawOfRows(Protocol):
    """What the kernels need of a score law."""

    @property
    def one_bit(self) -> bool: ...

    @property
    def scale_rows(self) -> int | None: ...

    @property
    def scales_observations(self) -> bool: ...

    def step(self, lanes: Lanes, step: Array) -> tuple[tuple[Array, Array], Lanes]: ...

    def scale(self, first: Array, second: Array) -> Array: ...


def block_scales(law: LawOfRows, key: Key, observation: Array, block: Array) -> Array:
    """The scale that an observation's rows share in the given blocks. The arguments broadcast."""
    high, low = bits.halves(block)
    return law.scale(*bits.hashed(key, Use.SCALES, observation, high, low))


def observation_scales(law: LawOfRows, keys: Array, n: int) -> Array | None:
    """r of shape (n, R), if the law scales whole observations. No other function applies it."""
    if not law.scales_observations:
        return None
    return computed_once(block_scales(law, bits.key_words(keys), bits.iota(n, 1), xp.int64(0)).astype(np.float64))


def _block_size(law: LawOfRows) -> int | None:
    return None if law.scales_observations else law.scale_rows


def pick_rows(law: LawOfRows, keys: Array, n: int, rows: Array | np.ndarray, first: bits.Words = _FIRST) -> Array:
    """The given rows of Z for n observations from `first` on, as float32 of shape (len(rows), n, R)."""
    in_first_step = isinstance(rows, np.ndarray) and rows.max() < CHUNK
    row, key, observation = xp.asarray(rows)[:, None, None], bits.key_words(keys), bits.iota(n, 1) + first
    lanes = bits.seed_lanes(key, Use.ROWS, observation, (row % LANES).astype(U32), (row // SEGMENT).astype(U32))
    wanted = (row // CHUNK % STEPS).astype(U32)

    def advance(step: Array, state: tuple[Array, Lanes]) -> tuple[Array, Lanes]:
        pair, lanes = law.step(state[1], step)
        return xp.where(step == wanted, xp.where(row % CHUNK < LANES, *pair), state[0]), lanes

    start = xp.zeros(lanes[0].shape, np.float32), lanes
    if in_first_step:
        z, _ = advance(xp.uint32(0), start)
    elif avoids_waits():  # one look at the rows, in place of one for each step
        loops = (functools.partial(lax.fori_loop, U32(0), U32(steps), advance) for steps in (STEPS, 1))
        z, _ = lax.cond(wanted.any(), next(loops), next(loops), start)
    else:
        z, _ = lax.fori_loop(U32(0), wanted.max() + U32(1), advance, start)
    size = _block_size(law)
    return computed_once(z if size is None else z * block_scales(law, key, observation, row // size))


def seed_segments(keys: Array, n: int, segments: Array, width: int = LANES) -> Lanes:
    """The first `width` lanes of each replicate and segment, of shape (R, G, n, width)."""
    segment = segments.astype(U32)[:, None, None]
    return bits.seed_lanes(bits.key_words(keys, 3), Use.ROWS, bits.iota(n, 1), bits.iota(width), segment)


def next_chunk(
    law: LawOfRows, keys: Array, segments: Array, lanes: Lanes, step: Array, size: int
) -> tuple[Array, Lanes]:
    """The first `size` rows of one step, as float32 of shape (R, G, n, size), and the lanes after it."""
    pair, lanes = law.step(lanes, step)
    z = pair[0] if size <= LANES else xp.concatenate(pair, -1)
    block = _block_size(law)
    if block is None:
        return z, lanes
    first = segments * SEGMENT + step.astype(np.int64) * CHUNK
    count = (size - 2) // block + 2
    blocks = (first // block)[:, None, None] + xp.arange(count if count < _FEW_SCALES else -(-count // VECTOR) * VECTOR)
    scales = block_scales(law, bits.key_words(keys, 3), bits.iota(z.shape[-2], 1), blocks)
    index = (first[:, None] % block + xp.arange(size)) // block
    spread = computed_once(take_along(computed_once(scales), index[None, :, None], -1))
    return z * spread, lanes


def segment_rows(law: LawOfRows, keys: Array, n: int, segment: Array, rows: int) -> Array:
    """The first rows of one segment of Z, as float32 of shape (R, n, rows): whole chunks, or up to half of one."""

    def advance(lanes: Lanes, step: Array) -> tuple[Lanes, Array]:
        z, lanes = next_chunk(law, keys, segment[None], lanes, step, min(rows, CHUNK))
        return lanes, z[:, 0]

    chunks = lax.scan(advance, seed_segments(keys, n, segment[None], min(rows, LANES)), bits.iota(-(-rows // CHUNK)))[1]
    return xp.moveaxis(chunks, 0, 2).reshape(len(keys), n, -1)
