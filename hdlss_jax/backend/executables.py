"""The compiled kernels that the package keeps, and when it lets them go.

On a CPU each fused loop of a kernel takes its own memory mappings. Linux allows a process 65,530 by default,
which about a hundred kernels fill, and XLA then aborts.
"""

import functools
import gc
import random
import threading
import time
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any, Generic, TypeVar

import jax
import numpy as np

from hdlss_jax.backend import disk_cache
from hdlss_jax.backend.devices import refuse_a_fork
from hdlss_jax.backend.namespace import in_jax

Value = TypeVar("Value")

_MOST_KERNELS = 2048  # however small they are
_FULL = 0.75  # of the mappings. The rest is room for the kernels that are compiled before the next look.
CPU_OPTIONS: dict[str, Any] = {
    "xla_cpu_prefer_vector_width": 512,  # XLA stops at 256 bits unless asked
    "xla_cpu_copy_insertion_use_region_analysis": True,  # or loops copy their state at each step
    "xla_cpu_multi_thread_eigen": False,
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",  # the driver's threads already fill the cores
    # Level 1 is as fast as 3. Level 0 fuses no multiply-adds, so its scores would differ in the last bit.
    "xla_backend_optimization_level": 1,
}
# XLA would time several ways to multiply, and could pick one that rounds differently on another run.
CARD_OPTIONS: dict[str, Any] = {"xla_gpu_autotune_level": 0, "xla_gpu_enable_triton_gemm": False}
_QUICK_OPTIONS: dict[str, Any] = {"xla_backend_optimization_level": 0, "xla_cpu_parallel_codegen_split_count": 1}


@functools.cache
def _is_accepted(name: str, value: Any, device: jax.Device) -> bool:
    """Whether this version of XLA knows an option. They are internal, so any release may rename one."""
    try:
        with jax.default_device(device):
            jax.jit(lambda x: x).lower(np.float32(0)).compile({name: value})
    except jax.errors.JaxRuntimeError:
        return False
    return True


class Kernel(Generic[Value]):
    """function(static, ·) on one device. It is loaded from disk, or compiled, once for each shape of arguments."""

    def __init__(
        self, function: Callable[..., Value], static: Hashable, device: jax.Device, quick: bool = False
    ) -> None:
        self._function, self._static, self._device = function, static, device
        self._options = (CPU_OPTIONS | (_QUICK_OPTIONS if quick else {})) if device.platform == "cpu" else CARD_OPTIONS
        self._ready: dict[Hashable, jax.stages.Compiled] = {}
        self._lock = threading.Lock()

    def _compile(self, shapes: tuple[object, ...]) -> jax.stages.Compiled:
        options = self._options
        entry = disk_cache.entry_for((self._function, self._static, shapes, options), self._device)
        if entry and (loaded := disk_cache.load(entry, self._device)):
            return loaded
        structure = jax.tree.structure(shapes)
        function = jax.jit(lambda *leaves: self._function(self._static, *jax.tree.unflatten(structure, leaves)))
        lowered = function.lower(*jax.tree.leaves(shapes))
        try:
            kernel = lowered.compile(options or None)
        except jax.errors.JaxRuntimeError:
            kernel = lowered.compile(
                {key: value for key, value in options.items() if _is_accepted(key, value, self._device)}
            )
        if entry:
            disk_cache.save(entry, kernel)
        return kernel

    def prepare(self, *arguments: object) -> tuple[jax.stages.Compiled, list[Any]]:
        """The machine code for arguments of these shapes, and their leaves."""
        leaves, structure = jax.tree.flatten(arguments)
        leaves = [leaf if hasattr(leaf, "shape") else np.asarray(leaf) for leaf in leaves]
        signature = structure, *((leaf.shape, leaf.dtype) for leaf in leaves)
        with self._lock:  # so that other threads wait for it, and do not compile it too
            if signature not in self._ready:
                with in_jax(), jax.default_device(self._device), jax.core.eval_context():
                    shapes = jax.tree.unflatten(structure, [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in leaves])
                    self._ready[signature] = self._compile(shapes)
            return self._ready[signature], leaves

    def __call__(self, *arguments: object) -> Value:
        kernel, leaves = self.prepare(*arguments)
        with in_jax():
            return kernel(*leaves)

    def clear_cache(self) -> None:
        """Let the machine code go."""
        self._ready = {}


def _mappings() -> tuple[int, int]:
    """How many this process has, and how many it may have."""
    try:
        return Path("/proc/self/maps").read_bytes().count(b"\n"), int(Path("/proc/sys/vm/max_map_count").read_text())
    except OSError:  # not Linux
        return 0, 1


class _Store:
    def __init__(self) -> None:
        self._kept: dict[Hashable, Any] = {}
        self._lock, self._random, self._checked = threading.RLock(), random.Random(0), 0.0

    def _get(self, key: Hashable, make: Callable[[], Value]) -> Value:
        refuse_a_fork()
        with self._lock:
            if time.monotonic() > self._checked + 1:
                self._make_room()
            if key not in self._kept:
                self._kept[key] = make()
            return self._kept[key]

    def compiled(
        self, function: Callable[..., Value], static: Hashable, device: jax.Device, quick: bool = False
    ) -> Kernel[Value]:
        """function(static, ·), to be called on arrays. Ask again for each use, since it may be let go.

        A `quick` kernel compiles sooner and runs slower, and must draw no scores.
        """
        return self._get((function, static, device, quick), lambda: Kernel(function, static, device, quick))

    def jitted(self, function: Callable[..., Value], static: Hashable) -> Callable[..., Value]:
        """The same under a plain `jit`, for use inside a caller's own transformations."""
        return self._get((function, static), lambda: jax.jit(functools.partial(function, static)))

    def _make_room(self) -> None:
        used, limit = _mappings()
        if used > _FULL * limit or len(self._kept) > _MOST_KERNELS:
            # At random: a study uses its kernels in turn, so the oldest is always the next that it needs.
            for key in self._random.sample(list(self._kept), len(self._kept) // 4):
                self._kept.pop(key).clear_cache()
            gc.collect()
        self._checked = time.monotonic()


_STORE = _Store()
compiled, jitted = _STORE.compiled, _STORE.jitted
