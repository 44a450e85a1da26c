"""The compiled functions that the package keeps, and when it lets them go.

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
from typing import Any

import jax

_MOST = 2048  # functions, however small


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

    def jitted(self, function: Callable[..., Any], static: Hashable, **options: Any) -> Any:
        """function(static, ·) under `jit`, with these compiler options. Ask again for each use."""
        key = function, static, *options.items()
        with self._lock:
            if time.monotonic() > self._checked + 1:
                self._make_room()
            if (found := self._kept.get(key)) is None:
                found = self._kept[key] = jax.jit(functools.partial(function, static), compiler_options=options or None)
            return found

    def _make_room(self) -> None:
        used, limit = _mappings()
        if used > 0.75 * limit or len(self._kept) > _MOST:
            # At random: a study uses its kernels in turn, so the oldest is always the next that it needs.
            for key in self._random.sample(list(self._kept), len(self._kept) // 4):
                self._kept.pop(key).clear_cache()
            gc.collect()
        self._checked = time.monotonic()


jitted = _Store().jitted
