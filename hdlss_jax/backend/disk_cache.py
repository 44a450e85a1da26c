"""Compiled kernels on disk, so that a script that is run again neither traces nor compiles them.

A kernel is machine code, so the folder is used only if no other user can reach it. The cache never changes a
result: anything wrong with it, or with an entry, just means that the kernel is compiled.
"""

import contextlib
import dataclasses
import functools
import hashlib
import importlib
import os
import pickle
import platform
import tempfile
from pathlib import Path

import jax
import jaxlib
import numpy as np
from jax.experimental import serialize_executable

from hdlss_jax.backend.programs import Program

LARGEST_SIZE = 2**28  # bytes, or a few hundred kernels. Those unused for longest go first.
_CHECKSUM = hashlib.sha256().digest_size
_PACKAGE = Path(__file__).parents[1]


class _ForeignCodeError(Exception):
    """A kernel depends on code from outside the package, which may have been edited since it was compiled."""


def _spelled_out(value: object) -> str:
    """Text that is the same in every process, and differs for any two values that could compile differently."""
    if value is None or isinstance(value, bool | int | float | str | np.generic | jax.ShapeDtypeStruct):
        return repr(value)
    if isinstance(value, Program) and not value.calls_python:
        return value.digest
    if type(value) is dict:
        return _spelled_out(tuple(value.items()))
    kind = value if hasattr(value, "__qualname__") else type(value)
    name = f"{kind.__module__}.{kind.__qualname__}"  # type: ignore[attr-defined]
    if kind not in (tuple, list) and (not name.startswith(f"{_PACKAGE.name}.") or "<" in name):
        raise _ForeignCodeError
    if dataclasses.is_dataclass(value):
        return name + _spelled_out([getattr(value, field.name) for field in dataclasses.fields(value) if field.repr])
    if isinstance(value, tuple | list):
        return f"{name}({', '.join(map(_spelled_out, value))})"
    if kind is not value:
        raise _ForeignCodeError
    return name


@functools.cache
def _software_and_processor() -> str:
    """All else that the machine code depends on. Machines of different kinds may share one home folder."""
    source = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(_PACKAGE.rglob("*.py")))).hexdigest()
    listing = Path("/proc/cpuinfo")
    lines = listing.read_text().partition("\n\n")[0].splitlines() if listing.exists() else [f"flags {platform.node()}"]
    features = [line for line in lines if line.startswith(("flags", "Features", "model name"))]
    return repr((source, jax.__version__, jaxlib.__version__, np.__version__, platform.python_version(), features))


def entry_for(description: object, device: jax.Device) -> Path | None:
    """Where the kernel with this description is kept; or None if it cannot be, or the cache is off."""
    settings = jax.config.values
    if not settings["jax_enable_compilation_cache"] or settings["jax_compilation_cache_dir"]:  # the user's own serves
        return None
    try:
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "hdlss_jax" / "kernels"
        folder.mkdir(0o700, parents=True, exist_ok=True)
        if os.name == "posix" and (folder.stat().st_uid != os.getuid() or folder.stat().st_mode & 0o077):
            return None
        target = device.device_kind, device.id, device.client.platform_version, os.environ.get("XLA_FLAGS")
        key = _spelled_out((description, target)) + _software_and_processor()
    except (OSError, RuntimeError, _ForeignCodeError):
        return None
    return folder / hashlib.sha256(key.encode()).hexdigest()


@functools.cache
def _start_lapack() -> None:
    """JAX connects its LAPACK routines when it first lowers a call to one. A loaded kernel would crash without."""
    jax.jit(jax.lax.linalg.cholesky).lower(jax.ShapeDtypeStruct((1, 1), np.float32))


def load(entry: Path, device: jax.Device) -> jax.stages.Compiled | None:
    """The kernel, or None if the entry is missing or damaged."""
    with contextlib.suppress(Exception):  # loading has errors of many classes, and each means the same
        stored = entry.read_bytes()
        if hashlib.sha256(stored[_CHECKSUM:]).digest() == stored[:_CHECKSUM]:
            if b"lapack_" in stored:
                _start_lapack()
            if b"mosaic_gpu" in stored:  # this connects a card's fused kernels, likewise
                importlib.import_module("jax.experimental.pallas.mosaic_gpu")
            parts = pickle.loads(stored[_CHECKSUM:])
            kernel = serialize_executable.deserialize_and_load(*parts, device.client, [device])  # type: ignore[call-arg]
            entry.touch()
            return kernel
    return None


def save(entry: Path, kernel: jax.stages.Compiled) -> None:
    """Write an entry, in place of any damaged one, and then bring the folder back within its size."""
    with contextlib.suppress(Exception):  # a full disk, or a kernel that XLA cannot write out
        contents = pickle.dumps(serialize_executable.serialize(kernel))
        with tempfile.NamedTemporaryFile(dir=entry.parent, delete=False) as file:
            file.write(hashlib.sha256(contents).digest() + contents)
        os.replace(file.name, entry)
    with contextlib.suppress(OSError):  # another process may be doing the same
        size = 0
        for path in sorted(entry.parent.iterdir(), key=lambda path: -path.stat().st_mtime):
            size += path.stat().st_size
            if size > LARGEST_SIZE:
                path.unlink()
