"""A Mosaic GPU kernel in which each thread works on one replicate, with some memory of its own."""

# The oldest JAX that the package supports has another Pallas interface, and never imports this module.
# mypy: disable-error-code="attr-defined, call-arg"

import functools
from collections.abc import Callable, Sequence
from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.experimental.pallas import mosaic_gpu as plgpu

from hdlss_jax.backend.cards import Card
from hdlss_jax.backend.registers import THREADS, Reference, run_in_registers

I32 = np.int32
_ONE_EACH = plgpu.Layout.WG_STRIDED((THREADS,), 1)
_ROW_BYTES = 8 * THREADS
_RESERVED_BYTES = 2048  # of shared memory, which Mosaic takes for its tests across a block's threads
_BLOCKS_A_CORE = 2  # when some rows are in the card's main memory. More would crowd each other out of its caches.


def _in_shared_memory(rows: Sequence[int], card: Card) -> list[bool]:
    """Which tables get the fast memory. Each does if it still fits."""
    room, fitting = (card.shared_bytes - _RESERVED_BYTES) // _ROW_BYTES, []
    for count in rows:
        fitting.append(count <= room)
        room -= count * fitting[-1]
    return fitting


def launch(
    work: Callable[[Array, Array, Sequence[Reference], Sequence[Reference], Sequence[Reference]], None],
    inputs: Sequence[Array],
    *,
    count: Array,
    size: int,
    widths: Sequence[int],
    rows: Sequence[int],
    card: Card,
) -> Array:
    """Run some array code on each group of 128 replicates, and give its results end to end in one float64 vector.

    Args:
        work: takes the group's first position and its 128 positions, and then references to the inputs, to the
            results and to its tables.
        count: how many positions are wanted, of the `size` that the kernel is compiled for.
        widths: of each result, which has shape (size, width).
        rows: of each table, which has shape (rows, 128). Those that are read most often come first.
    """
    shared, groups = _in_shared_memory(rows, card), size // THREADS
    # Tables in main memory belong to a block, so there are few blocks, and each takes many groups in turn.
    blocks = groups if all(shared) else min(groups, _BLOCKS_A_CORE * card.cores)

    edges = (np.cumsum([0, *widths]) * size).tolist()
    # The interpreter cannot reshape a reference, so it gets each result apart.
    outputs = [(size, width) for width in widths] if card.interpret else [(edges[-1],)]
    in_main = [(blocks, length, THREADS) for length, fits in zip(rows, shared, strict=True) if not fits]
    in_shared = [(length, THREADS) for length, fits in zip(rows, shared, strict=True) if fits]

    def block(wanted: Reference, *references: Reference) -> None:
        index, rest = lax.axis_index("block"), iter(references)
        given, results, slow = ([next(rest) for _ in part] for part in (inputs, outputs, in_main))
        if not card.interpret:
            results = [results[0].at[a:b].reshape(size, (b - a) // size) for a, b in pairwise(edges)]
        tables = [next(rest) if fits else slow.pop(0).at[index] for fits in shared]

        def one_group(turn: Array, _: None) -> None:
            first = (turn * I32(blocks) + index) * I32(THREADS)
            positions = plgpu.broadcasted_iota(I32, (THREADS,), 0, layout=_ONE_EACH) + first
            group = functools.partial(work, first, positions, given, results, tables)
            run_in_registers(group, lambda vector: plgpu.layout_cast(vector, _ONE_EACH))

        lax.fori_loop(I32(0), lax.div(wanted[0] - index + I32(blocks - 1), I32(blocks)), one_group, None)

    written = plgpu.kernel(
        block,
        out_type=[jax.ShapeDtypeStruct(shape, np.float64) for shape in outputs + in_main],
        scratch_types=[plgpu.SMEM(shape, np.float64) for shape in in_shared],
        grid=(blocks,),
        grid_names=("block",),
        kernel_name="hdlss_exact",
        # A thread reads only what it wrote itself, so no barrier is needed.
        compiler_params=plgpu.CompilerParams(
            lowering_semantics=plgpu.LoweringSemantics.Lane, unsafe_no_auto_barriers=True
        ),
        interpret=plgpu.InterpretGPUParams() if card.interpret else None,
    )(jnp.reshape(-(-count // THREADS), 1).astype(I32), *inputs)
    return jnp.concatenate([result.ravel() for result in written[: len(outputs)]])
