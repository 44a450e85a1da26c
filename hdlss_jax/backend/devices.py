"""Which devices run a job."""

import os
import warnings
from typing import TypeAlias

import jax

from hdlss_jax._checks import InputError, brief
from hdlss_jax.backend.threads import cores

Device: TypeAlias = jax.Device | str | None  # as a user names one; None is the default

_first_process: int | None = None


def refuse_a_fork() -> None:
    """A fork copies JAX's locks but not the threads that hold them, so any use of JAX after it may hang."""
    global _first_process
    _first_process = _first_process or os.getpid()
    if _first_process != os.getpid():
        raise RuntimeError(
            "hdlss_jax cannot run in a process that was forked after using it; "
            "start workers with multiprocessing.get_context('spawn')"
        )


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]


def _working(devices: list[jax.Device]) -> tuple[jax.Device, ...]:
    if devices[0].platform != "cpu":
        (jax.device_put(1.0, devices[0]) + 1).block_until_ready()
    return tuple(devices)


def find_devices(device: Device) -> tuple[jax.Device, ...]:
    """The devices that `device` names: a JAX device, a platform such as "gpu", or "gpu:1"."""
    refuse_a_fork()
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


def by_name(device: Device) -> str | None:
    """The same choice of device, in a form that can be pickled."""
    if not isinstance(device, jax.Device):
        return device
    return f"{device.platform}:{jax.local_devices(backend=device.platform).index(device)}"


def default_threads(devices: tuple[jax.Device, ...]) -> int:
    """One thread for each core; or four for each GPU, of which two feed it while two write its results out."""
    if devices[0].platform != "cpu":
        return 4 * len(devices)
    return cores()


def default_device() -> jax.Device:
    """Where JAX would put a new array on this thread."""
    chosen = jax.default_device.value
    return find_devices(chosen)[0]
