"""How replicates are laid over the fused kernel's tiles, and how their Gram matrices are read back.

A pack is a few replicates whose observations lie end to end over whole strips of 64 slots. A pack
of one or two strips is one tile. A longer one has a tile for each pair of its strips.
"""

import dataclasses
import itertools
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from hdlss_jax.random.bits import U32

STRIP = 64  # the rows that four warps multiply at once
GROUP = 16  # the lanes that they draw at once
SIZES = range(2, 257)  # of n


class Blocking(NamedTuple):
    """How a launch is cut into blocks of threads, and how they draw. It changes the sum only by rounding."""

    groups: int = 4  # of 16 lanes, in one block: 1, 2, 4, 8 or 16. Their 2,048 rows each share one float32 sum.
    strips: int | None = None  # of 64 observations, in one pack of replicates; by default the tightest fit
    interpret: bool = False  # run in Pallas's interpreter, which needs no GPU
    polynomials: bool = False  # for the log, sine and cosine, in place of the card's approximate instructions


def lower_pairs(strips: int) -> list[tuple[int, int]]:
    """The blocks of a symmetric matrix that are on or below its diagonal."""
    return [(i, j) for i in range(strips) for j in range(i + 1)]


@dataclasses.dataclass(frozen=True)
class Packing:
    """Replicates of n observations, in packs of `strips` strips."""

    n: int
    strips: int

    @classmethod
    def tightest(cls, n: int) -> "Packing":
        """The fewest strips, unless a second one saves enough empty slots to pay for its registers."""
        one, two = cls(n, -(-n // STRIP)), cls(n, 2)
        return two if one.strips == 1 and two.replicates > 2.4 * one.replicates else one

    @property
    def replicates(self) -> int:
        """How many are in a pack."""
        return self.strips * STRIP // self.n

    @property
    def tiles(self) -> list[tuple[int, ...]]:
        """The strips of each of a pack's tiles."""
        return list(itertools.combinations(range(self.strips), min(self.strips, 2)))

    def slots(self, keys: Array) -> tuple[Array, np.ndarray]:
        """The kernel's slots (tiles, strips, 3, 64) for keys (R, 2), and the first replicate in each tile."""
        firsts = np.arange(0, len(keys), self.replicates, dtype=np.int32)
        position = np.array(self.tiles)[:, :, None] * STRIP + np.arange(STRIP)
        owner = jnp.minimum(jnp.asarray(firsts)[:, None, None, None] + position // self.n, len(keys) - 1)
        observation = jnp.broadcast_to((position % self.n).astype(U32), owner.shape)
        slots = jnp.stack([keys[owner, 0], keys[owner, 1], observation], 3)
        return slots.reshape(-1, *slots.shape[2:]), np.repeat(firsts, len(self.tiles))

    def grams(self, products: Array, squares: Array) -> Array:
        """The matrices (R, n, n) of all the packs' replicates, from the kernel's results."""
        n, step, pairs = self.n, len(self.tiles), lower_pairs(squares.shape[1])
        blocks: dict[tuple[int, int], Array] = {}
        diagonal: dict[int, Array] = {}
        for index, tile in enumerate(self.tiles):
            blocks |= {(tile[i], tile[j]): products[index::step, pair] for pair, (i, j) in enumerate(pairs)}
            diagonal |= {strip: squares[index::step, i] for i, strip in enumerate(tile)}
        strips = range(self.strips)
        whole = jnp.block([[blocks.get((i, j), jnp.zeros_like(blocks[0, 0])) for j in strips] for i in strips])
        starts = range(0, self.replicates * n, n)
        lower = jnp.tril(jnp.stack([whole[:, i : i + n, i : i + n] for i in starts], 1).reshape(-1, n, n), -1)
        middle = jnp.concatenate([diagonal[i] for i in strips], 1)[:, : starts.stop].reshape(-1, n, 1)
        return lower + lower.mT + middle * jnp.eye(n)
