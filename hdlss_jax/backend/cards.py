"""What a kernel needs to know of an NVIDIA card, and the way back from it to the host."""

from typing import NamedTuple

import jax
import numpy as np
from jax import Array

# KiB of shared memory that one block of threads may have, by compute capability. The cards for desktops have the least.
_SHARED_KIB = {"8.0": 163, "8.7": 163, "9.0": 227, "10.0": 227, "10.3": 227}
_LEAST_SHARED_KIB = 99
_USUAL_CORES = 132  # an H100's


class Card(NamedTuple):
    """A card's multiprocessors, and the bytes of fast memory that each shares among its threads.

    With `interpret`, kernels run in Pallas's interpreter, which needs no GPU.
    """

    cores: int
    shared_bytes: int
    interpret: bool = False


def is_card(device: jax.Device) -> bool:
    """Whether a device has its own memory, so that work on it is kept apart from the host's."""
    return device.platform != "cpu"


def describe_card(device: jax.Device) -> Card:
    """The card behind a device."""
    shared = _SHARED_KIB.get(str(getattr(device, "compute_capability", "")), _LEAST_SHARED_KIB)
    return Card(int(getattr(device, "core_count", _USUAL_CORES)), shared * 1024)


def host_device() -> jax.Device | None:
    """The CPU, unless JAX was told to leave it out."""
    try:
        return jax.local_devices(backend="cpu")[0]
    except RuntimeError:
        return None


def to_host(array: Array) -> np.ndarray:
    """An array from a card, by one copy into pinned memory. A plain `np.asarray` stages it, at a tenth of the speed."""
    (device,) = array.devices()
    if any(memory.kind == "pinned_host" for memory in device.addressable_memories()):
        array = jax.device_put(array, array.sharding.with_memory_kind("pinned_host"))
    return np.asarray(array)
