"""Which devices run a job, and how kernels are compiled for them."""

import warnings
from collections.abc import Callable, Hashable
from typing import Any

import jax

from hdlss_jax._checks import InputError, brief
from hdlss_jax.backend.executables import jitted
from hdlss_jax.backend.threads import cores

_CPU_OPTIONS = {
    "xla_cpu_prefer_vector_width": 512,  # XLA stops at 256 bits unless asked
    "xla_cpu_copy_insertion_use_region_analysis": True,  # or loops copy their state at each step
    "xla_cpu_multi_thread_eigen": False,
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",  # the driver's threads already fill the cores
    # Level 1 is as fast as 3. Level 0 fuses no multiply-adds, so its scores would differ in the last bit.
    "xla_backend_optimization_level": 1,
}


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]


def _working(devices: list[Any]) -> tuple[Any, ...]:
    if devices[0].platform != "cpu":
        (jax.device_put(1.0, devices[0]) + 1).block_until_ready()
    return tuple(devices)


def find_devices(device: Any) -> tuple[Any, ...]:
    """The devices that `device` names: a JAX device, a platform such as "gpu", or "gpu:1"."""
    if isinstance(device, jax.Device):
        return (device,)
    if device is None:
        try:
            return _working(jax.local_devices())
        except RuntimeError as error:
            warnings.warn(
                f"The GPU failed to start, so the CPU is used: {_first_line(error)}",
                RuntimeWarning,
                stacklevel=3,
            )
            return tuple(jax.local_devices(backend="cpu"))
    platform, _, index = device.lower().partition(":") if isinstance(device, str) else ("", "", "")
    if not platform or not (index.isdecimal() or not index):
        raise InputError(f"device must be a JAX device or a name such as 'cpu', 'gpu' or 'gpu:1', not {brief(device)}")
    try:
        devices = jax.local_devices(backend=platform)
        if index and int(index) >= len(devices):
            raise InputError(f"device={device!r} does not exist: there are {len(devices)}, numbered from 0")
        return _working([devices[int(index)]] if index else devices)
    except RuntimeError as error:
        raise InputError(f"device={device!r} cannot run: {_first_line(error)}") from None


def default_threads(devices: tuple[Any, ...]) -> int:
    """One thread for each core; or two for each GPU, so that copies overlap with work."""
    if devices[0].platform != "cpu":
        return 2 * len(devices)
    return cores()


def compiled(function: Callable[..., Any], static: Hashable, platform: str) -> Any:
    """function(static, ·), compiled for a platform."""
    return jitted(function, static, **_CPU_OPTIONS if platform == "cpu" else {})
