"""The random stream: SFC32 lanes, each seeded by Threefry-2x32-20.

Rows of Z come in segments of 32,768. For one observation a segment has 256 lanes, which take 64
steps. A step gives each lane two rows, 256 apart, so it fills a chunk of 512 rows. A lane's seed
depends on (key, observation, segment, lane) alone. Changing any of this changes STREAM_VERSION.
"""

import enum
from typing import cast

import numpy as np
from jax import Array

from hdlss_jax._checks import MAX_N
from hdlss_jax.backend.barrier import computed_once
from hdlss_jax.backend.namespace import xp

STREAM_VERSION = 1
LANES = 256
CHUNK = 2 * LANES
STEPS = 64
SEGMENT = STEPS * CHUNK
OBSERVATION_BITS = 11  # of the counter. An observation numbered past these would repeat another's draws.
if MAX_N > 2**OBSERVATION_BITS:
    raise ImportError(
        f"MAX_N is {MAX_N}, but stream version {STREAM_VERSION} numbers {2**OBSERVATION_BITS} observations"
    )

U32 = np.uint32
Words = Array | np.uint32  # 32 bits each
Key = tuple[Array, Array]
Lanes = tuple[Array, Array, Array, Array]


class Use(enum.IntEnum):
    """Separate parts of a key's counter space."""

    ROWS = 0
    SCALES = 1
    FACTOR = 2
    CHI_SQUARE = 3


def _rotate(x: Array, by: np.uint32) -> Array:
    return (x << by) | (x >> (U32(32) - by))


def threefry(key: Key, first: Words, second: Words) -> Key:
    """Threefry-2x32-20 (Salmon, Moraes, Dror and Shaw, 2011) of the counter (first, second)."""
    schedule = (key[0], key[1], key[0] ^ key[1] ^ U32(0x1BD11BDA))
    x0, x1 = key[0] + first, key[1] + second
    for group in range(1, 6):
        for by in (13, 15, 26, 6) if group % 2 else (17, 29, 16, 24):
            x0 = x0 + x1
            x1 = _rotate(x1, U32(by)) ^ x0
        x0, x1 = x0 + schedule[group % 3], x1 + schedule[(group + 1) % 3] + U32(group)
    return x0, x1


def sfc32(lanes: Lanes, counter: Words) -> tuple[Array, Lanes]:
    """One word from Doty-Humphrey's SFC32, and the next state. The lanes share the counter."""
    a, b, c, spare = lanes
    word = a + b + counter
    return word, (b ^ (b >> U32(9)), c * U32(9), _rotate(c, U32(21)) + word, spare)


def next_words(lanes: Lanes, step: Array, count: int) -> tuple[list[Array], Lanes]:
    """The words of one step, for a law that takes `count` words a step."""
    words = []
    for i in range(count):
        word, lanes = sfc32(lanes, step * U32(count) + U32(i))
        words.append(word)
    return words, lanes


def halves(x: Array | np.ndarray) -> Key:
    """The high and low words of 64-bit integers."""
    return cast(Key, ((x >> 32).astype(U32), x.astype(U32)))


def replicate_keys(seed: Key, replicates: Key) -> Key:
    """A key for each replicate, from the `halves` of both. Threefry permutes its counter, so no key repeats."""
    return threefry(seed, *replicates)


def hashed(key: Key, use: Use, observation: Array, slot: Words, number: Words, half: int = 0) -> Key:
    """64 fresh bits. The counter holds `number`, then 2 bits of use, 1 of half, 18 of slot and 11 of observation."""
    return computed_once(
        threefry(key, number, U32(use << 30 | half << 29) | slot << U32(OBSERVATION_BITS) | observation)
    )


def seed_lanes(key: Key, use: Use, observation: Array, lane: Words, segment: Words) -> Lanes:
    """128 fresh bits for each lane. The arguments are uint32 and broadcast together."""
    first, second = (hashed(key, use, observation, lane, segment, half) for half in (0, 1))
    return (*first, *second)


def iota(size: int, trailing: int = 0) -> Array:
    """0, 1, … as uint32, followed by `trailing` axes of length 1."""
    return xp.arange(size, dtype=U32).reshape(size, *[1] * trailing)


def key_words(keys: Array, trailing: int = 0) -> Key:
    """Key data of shape (R, 2) as two words of shape (R,), followed by `trailing` axes of length 1."""
    words = xp.expand_dims(keys, tuple(range(2, 2 + trailing)))
    return words[:, 0], words[:, 1]
