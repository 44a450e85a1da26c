"""Stand-ins for a card: a quick interpreter of Mosaic kernels, and the CPU posing as a GPU."""

import importlib
import types
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from hdlss_jax.backend import cards
from hdlss_jax.engine import selection

needs_mosaic = pytest.mark.skipif(jax.__version_info__ < selection.OLDEST_JAX, reason="Mosaic GPU needs a newer JAX")


def card(capability="9.0", gibibytes=60):
    """Enough of a device to choose sizes and kernels for."""
    stats = {"bytes_limit": int(gibibytes * 2**30)}
    return types.SimpleNamespace(platform="gpu", compute_capability=capability, memory_stats=lambda: stats)


class TransposedMemory:
    """Written whole and read transposed, which JAX's own references cannot be."""

    def __setitem__(self, _, value):
        self.T = value.T


def compiled_interpreter(body, *, out_type, scratch_types, grid, grid_names, **_):
    """Stands in for `plgpu.kernel`. Pallas's interpreter calls Python at each load, too slowly for a long sum."""

    def blank(memory):
        return jax.new_ref(jnp.full(memory.shape, np.nan, memory.dtype))

    def run(*inputs):
        outputs = list(map(blank, out_type))
        shared = [[TransposedMemory() for _ in x] if isinstance(x, list) else blank(x) for x in scratch_types]
        references = [*map(jax.new_ref, inputs), *outputs, *shared]

        def block(index, _):
            position = dict(zip(grid_names, jnp.unravel_index(index, grid), strict=True))
            with mock.patch.object(lax, "axis_index", lambda name: position[name].astype(np.int32)):
                body(*references)

        lax.fori_loop(0, int(np.prod(grid)), block, None)
        return [reference[...] for reference in outputs]

    return run


def interpret_quickly(monkeypatch):
    """From here on, Mosaic kernels are compiled for the CPU."""
    plgpu = importlib.import_module("jax.experimental.pallas.mosaic_gpu")
    monkeypatch.setattr(plgpu, "kernel", compiled_interpreter)
    monkeypatch.setattr(plgpu, "load", lambda ref, **_: ref[...])
    monkeypatch.setattr(plgpu, "layout_cast", lambda x, layout: x)
    monkeypatch.setattr(plgpu, "broadcasted_iota", lambda *args, layout: lax.broadcasted_iota(*args))


def pose_as_a_card(monkeypatch, exact_kernel=False):
    """From here on, the driver treats the CPU as a card. The exact kernel, if it is wanted, is interpreted."""
    monkeypatch.setattr(cards, "is_card", lambda device: True)
    if exact_kernel:
        interpret_quickly(monkeypatch)
        monkeypatch.setattr(selection, "device_obstacle", lambda device: None)
        monkeypatch.setattr(selection, "describe_card", lambda device: cards.Card(1, 2**16, interpret=True))
