"""Where a study's replicates go: memory, or a NetCDF file that survives a crash.

HDF5's own structures do not survive being killed in mid-write, so they are written once, to a
temporary file that is then renamed. Every variable is one contiguous block, filled with NaN. A
run only overwrites those numbers in place, and raises the count `completed` once they are on disk.
"""

import contextlib
import errno
import json
import math
import os
import shutil
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import filelock
import h5netcdf
import h5py
import jax
import numpy as np
import xarray as xr

from hdlss_jax._checks import InputError, brief
from hdlss_jax.engine.simulate import allocate
from hdlss_jax.studies.schema import COMPLETED, FORMAT, FORMAT_VERSION, REPLICATE, Schema

TOO_LARGE = "lower replicates or components, or write the study to a file with out="
_COMMIT_SECONDS = 5.0
_IN_MEMORY = 2**29  # bytes; a larger study is read from its file as it is used
_BLOCK = 2**23


def check_path(name: str, path: Any) -> Path:
    """A path with its links followed, so that one file has one lock."""
    if not isinstance(path, str | os.PathLike) or not str(path):
        raise InputError(f"{name} must be the path of a file, not {brief(path)}")
    return Path(path).expanduser().resolve()


def _open(path: Path) -> xr.Dataset:
    """The whole file, with its unfinished replicates."""
    # Through a file object: by name, HDF5 would share its cached numbers with any other open handle.
    file = path.open("rb")
    try:
        ds = xr.open_dataset(file, engine="h5netcdf", decode_times=False, decode_timedelta=False, phony_dims="sort")
    except (OSError, ValueError, KeyError):
        ds = xr.Dataset()
    version = ds.attrs.get("format_version")
    if str(ds.attrs.get("format")) != FORMAT or version != FORMAT_VERSION:
        file.close()
        if str(ds.attrs.get("format")) == FORMAT:
            raise InputError(f"{path} has format version {version}, which needs a newer hdlss_jax")
        raise InputError(f"{path} is not a study from hdlss_jax, or is damaged; it was left as it is")
    whole, closing = ds.copy(), contextlib.ExitStack()
    closing.enter_context(file)
    closing.enter_context(ds)
    whole.set_close(closing.close)
    return whole


def _first(ds: xr.Dataset, count: int, wanted: int) -> xr.Dataset:
    """The first `count` replicates of a file or of memory, marked as whole or not."""
    part = ds.drop_vars(COMPLETED, errors="ignore").isel({REPLICATE: slice(count)})
    part = part.assign_attrs(status="complete" if count >= wanted else f"partial: {count} of {wanted} replicates")
    if part.nbytes > _IN_MEMORY:
        part.set_close(ds.close)
        return part
    with ds:
        return part.load()


def open_study(path: Any) -> xr.Dataset:
    """The finished replicates of a stored study.

    A partial study gives a warning, and `attrs["status"]` says how far it got. A large study is
    read from the file as it is used. Nothing in the file is run.
    """
    ds = _open(check_path("path", path))
    wanted = ds.sizes[REPLICATE]
    study = _first(ds, int(ds[COMPLETED]) if COMPLETED in ds else wanted, wanted)
    if study.attrs["status"] != "complete":
        warnings.warn(f"{path} is {study.attrs['status']}; the same call resumes it", stacklevel=2)
    return study


def stored_seed(path: Path) -> int | None:
    """The seed of the study at `path`, if there is a file."""
    if not path.exists():
        return None
    with _open(path) as ds:
        return int(ds.attrs["seed"])


class MemoryStore:
    """Replicates held in memory."""

    def __init__(self, schema: Schema) -> None:
        self.schema, self.completed = schema, 0
        self._arrays: dict[str, np.ndarray] = {}

    def reserve(self, count: int) -> None:
        """Make room for `count` replicates."""
        shapes = {name: jax.ShapeDtypeStruct((count, *v.shape), float) for name, v in self.schema.variables.items()}
        arrays = allocate(shapes, TOO_LARGE)
        for name, old in self._arrays.items():
            arrays[name][: len(old)] = old
        self._arrays = arrays

    def append(self, arrays: dict[str, np.ndarray]) -> None:
        """Add the next replicates."""
        for name, values in arrays.items():
            self._arrays[name][self.completed : self.completed + len(values)] = values
        self.completed += len(values)

    def dataset(self, count: int) -> xr.Dataset:
        """The first `count` replicates."""
        variables = self.schema.variables.items()
        data = {name: ((REPLICATE, *v.dims), self._arrays[name][:count], v.attrs) for name, v in variables}
        return self.schema.frame.assign(data).assign_attrs(status="complete")


def _offsets(path: Path, schema: Schema) -> dict[str, int]:
    """Where in the file each variable's numbers start."""
    with path.open("rb") as file, h5py.File(file) as h5:
        offsets: dict[str, Any] = {}
        for name in (*schema.variables, COMPLETED):
            plain = name in h5 and h5[name].dtype == ("<i8" if name == COMPLETED else "<f8")
            offsets[name] = h5[name].id.get_offset() if plain else None
        rows = schema.variables.items()
        fits = None not in offsets.values() and all(h5[name].shape[1:] == row.shape for name, row in rows)
    if not fits:
        raise InputError(f"{path} was rewritten by another program, so it cannot be resumed; it was left as it is")
    return offsets


def _put(file: BinaryIO, offset: int, data: bytes) -> None:
    file.seek(offset)
    file.write(data)


def _sync(file: BinaryIO) -> None:
    file.flush()
    os.fsync(file.fileno())


class FileStore:
    """Replicates written to a file as they come. Use it through `file_store`."""

    def __init__(self, schema: Schema, path: Path) -> None:
        self.schema, self.path = schema, path
        self.completed = self._committed = self._capacity = 0
        self._row = {name: 8 * math.prod(variable.shape) for name, variable in schema.variables.items()}
        self._time = time.monotonic()
        if path.exists():
            with _open(path) as ds:
                stored, ours = (json.loads(source.attrs.get("identity", "{}")) for source in (ds, schema.frame))
                if differing := [name for name in ours if stored.get(name) != ours[name]]:
                    other = f"a study with a different {', '.join(differing)}"
                    raise InputError(f"out={path} holds {other}; it was left as it is")
                self._offsets = _offsets(path, schema)
                self.completed = self._committed = int(ds[COMPLETED])
                self._capacity = ds.sizes[REPLICATE]

    def _lay_out(self, path: Path, count: int) -> None:
        """Write the structure of a file for `count` replicates, and none of their numbers."""
        size = count * sum(self._row.values()) + self.schema.frame.nbytes + 2**17
        if size > shutil.disk_usage(path.parent).free:
            raise OSError(errno.ENOSPC, f"it needs {size / 2**20:,.1f} MiB, more than is free on its disk")
        with path.open("wb") as file:  # any limit on a file's size is met here, where it is a plain error
            file.truncate(size)
        frame = self.schema.frame.assign({COMPLETED: ((), np.array(self.completed, "<i8"))})
        frame[COMPLETED].attrs["long_name"] = "finished replicates; the study is partial if there are more"
        frame.to_netcdf(path, engine="h5netcdf")
        with h5netcdf.File(path, "a") as nc:
            for name, variable in self.schema.variables.items():
                dims = (REPLICATE, *variable.dims)
                for dim, length in zip(dims, (count, *variable.shape), strict=True):
                    if dim not in nc.dimensions:
                        nc.dimensions[dim] = length
                stored = nc.create_variable(name, dims, "<f8", fillvalue=np.nan, fill_time="never")
                stored.attrs.update(variable.attrs)
                stored[(-1,) * len(dims)] = np.nan  # the first write gives the variable its place

    def reserve(self, count: int) -> None:
        """Make room for `count` replicates. The old file stays whole until the new one replaces it."""
        if count <= self._capacity:
            return
        self.commit()
        temporary, blank = self.path.with_name(self.path.name + ".hdlss-new"), np.full(_BLOCK // 8, np.nan, "<f8")
        try:
            self._lay_out(temporary, count)
            offsets = _offsets(temporary, self.schema)
            with temporary.open("r+b") as new, (self.path if self._capacity else temporary).open("rb") as old:
                for name, row in self._row.items():
                    kept = self.completed * row
                    for at in range(0, kept, _BLOCK):
                        old.seek(self._offsets[name] + at)
                        _put(new, offsets[name] + at, old.read(min(_BLOCK, kept - at)))
                    for at in range(kept, count * row, _BLOCK):
                        _put(new, offsets[name] + at, blank[: (count * row - at) // 8].tobytes())
                _sync(new)
            if self._capacity:
                shutil.copymode(self.path, temporary)
            temporary.replace(self.path)
        finally:
            temporary.unlink(missing_ok=True)
        self._offsets, self._capacity = offsets, count

    def append(self, arrays: dict[str, np.ndarray]) -> None:
        """Add the next replicates."""
        with self.path.open("r+b") as file:
            for name, values in arrays.items():
                _put(file, self._offsets[name] + self.completed * self._row[name], values.astype("<f8").tobytes())
        self.completed += len(values)
        if time.monotonic() - self._time > _COMMIT_SECONDS:
            self.commit()

    def commit(self) -> None:
        """Count what has been added as finished, once it is on disk."""
        if self.completed > self._committed:
            with self.path.open("r+b") as file:
                _sync(file)
                _put(file, self._offsets[COMPLETED], self.completed.to_bytes(8, "little"))
                _sync(file)
        self._committed, self._time = self.completed, time.monotonic()

    def dataset(self, count: int) -> xr.Dataset:
        """The first `count` replicates."""
        return _first(_open(self.path), count, count)


@contextlib.contextmanager
def file_store(schema: Schema, path: Path) -> Iterator[FileStore]:
    """The store at `path`, for one writer at a time. However the block ends, finished replicates are kept."""
    if not path.parent.is_dir():
        raise InputError(f"out={path} is in a folder that does not exist")
    marker = path.with_name(path.name + ".hdlss-lock")
    try:
        lock = filelock.FileLock(marker).acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(f"out={path} is being written by another run; it was left as it is") from None
    with lock, contextlib.ExitStack() as stack:
        if os.name == "posix":  # on Windows, filelock removes it
            stack.callback(marker.unlink, missing_ok=True)
        store = FileStore(schema, path)
        stack.callback(store.commit)
        try:
            yield store
        except OSError as error:
            failure = f"out={path} could not be written" + ", but keeps its finished replicates" * bool(store.completed)
            raise OSError(error.errno, f"{failure}: {error.strerror or error}") from error
