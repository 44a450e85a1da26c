"""Writing a study to a NetCDF file that survives a crash.

HDF5's own structures do not survive being killed in mid-write, so they are written once, to a
temporary file that is then renamed. Every variable is one contiguous block, filled with NaN. A
run only overwrites those numbers in place, and raises the count `completed` once they are on disk.
"""

import contextlib
import errno
import math
import os
import shutil
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

import h5netcdf
import h5py
import numpy as np
import xarray as xr

from hdlss_jax._checks import InputError
from hdlss_jax.engine.driver import Batch
from hdlss_jax.engine.hosts import Runner
from hdlss_jax.studies.lock import sole_writer
from hdlss_jax.studies.resuming import check_resumable, rewritten
from hdlss_jax.studies.schema import COMPLETED, REPLICATE, Schema
from hdlss_jax.studies.storage import first_replicates, open_file

_COMMIT_SECONDS = 5.0  # a commit waits for the disk, so it must be rare; a crash loses the work since the last
_COPY_BYTES = 2**23
_HEADER_BYTES = 2**17  # more than HDF5's own structures take


def _offsets(path: Path, schema: Schema) -> dict[str, int]:
    """Where in the file each variable's numbers start."""
    with path.open("rb") as file, h5py.File(file) as h5:
        offsets = {name: h5[name].id.get_offset() for name in (*schema.variables, COMPLETED)}
        # A copy whose replicates were shuffled, or its values converted, has the right shapes and
        # coordinates. But no copy keeps the setting with which `_lay_out` skips HDF5's own filling.
        original = all(
            h5[name].dtype == "<f8" and h5[name].id.get_create_plist().get_fill_time() == h5py.h5d.FILL_TIME_NEVER
            for name in schema.variables
        )
        if None in offsets.values() or not original or h5[COMPLETED].dtype != "<i8":
            raise rewritten(path)
    return offsets


def _write_at(file: BinaryIO, offset: int, data: bytes | memoryview) -> None:
    file.seek(offset)
    file.write(data)


def _sync(file: BinaryIO) -> None:
    file.flush()
    os.fsync(file.fileno())


class FileStore:
    """Replicates written to a file as they come. Use it through `file_store`."""

    def __init__(self, schema: Schema, driver: Runner, path: Path, confirm_lock: Callable[[], None]) -> None:
        self.schema, self.path, self._confirm_lock = schema, path, confirm_lock
        self.completed = self._committed = self._capacity = 0
        self._row_bytes = {name: 8 * math.prod(variable.shape) for name, variable in schema.variables.items()}
        self._commit_time = time.monotonic()
        if path.exists():
            with open_file(path) as stored:
                check_resumable(path, stored, schema, driver)
                self._offsets = _offsets(path, schema)
                self.completed = self._committed = int(stored[COMPLETED])
                self._capacity = stored.sizes[REPLICATE]

    def _lay_out(self, path: Path, count: int) -> None:
        """Write the structure of a file for `count` replicates, and none of their numbers."""
        size = count * sum(self._row_bytes.values()) + self.schema.frame.nbytes + _HEADER_BYTES
        if size > shutil.disk_usage(path.parent).free:
            raise OSError(errno.ENOSPC, f"it needs {size / 2**20:,.1f} MiB, more than is free on its disk")
        with path.open("wb") as file:  # any limit on a file's size is met here, where it is a plain error
            file.truncate(size)
        frame = self.schema.frame.assign({COMPLETED: ((), np.array(self.completed, "<i8"))})
        frame[COMPLETED].attrs["long_name"] = "finished replicates; the study is partial if there are more"
        frame.to_netcdf(path, engine="h5netcdf")
        with h5netcdf.File(path, "a") as nc:
            for name, variable in self.schema.variables.items():
                sizes = {REPLICATE: count} | variable.sizes
                for dim, length in sizes.items():
                    if dim not in nc.dimensions:
                        nc.dimensions[dim] = length
                stored = nc.create_variable(name, tuple(sizes), "<f8", fillvalue=np.nan, fill_time="never")
                stored.attrs["role"] = variable.role
                stored[(-1,) * len(sizes)] = np.nan  # the first write gives the variable its place

    def reserve(self, count: int) -> None:
        """Make room for `count` replicates. The old file stays whole until the new one replaces it."""
        if count <= self._capacity:
            return
        self.commit()
        temporary = self.path.with_name(self.path.name + ".hdlss-new")
        blank = np.full(_COPY_BYTES // 8, np.nan, "<f8")
        try:
            self._lay_out(temporary, count)
            offsets = _offsets(temporary, self.schema)
            with temporary.open("r+b") as new, (self.path if self._capacity else temporary).open("rb") as old:
                for name, row in self._row_bytes.items():
                    kept = self.completed * row
                    for at in range(0, kept, _COPY_BYTES):
                        old.seek(self._offsets[name] + at)
                        _write_at(new, offsets[name] + at, old.read(min(_COPY_BYTES, kept - at)))
                    for at in range(kept, count * row, _COPY_BYTES):
                        _write_at(new, offsets[name] + at, blank[: (count * row - at) // 8].data)
                _sync(new)
            if self._capacity:
                shutil.copymode(self.path, temporary)
            self._confirm_lock()
            temporary.replace(self.path)
        finally:
            temporary.unlink(missing_ok=True)
        self._offsets, self._capacity = offsets, count

    def append(self, batch: Batch) -> None:
        """Add the next replicates."""
        arrays = self.schema.blank(len(batch.replicates))
        self.schema.fill(arrays, batch)
        self._confirm_lock()
        with self.path.open("r+b") as file:
            for name, values in arrays.items():
                _write_at(file, self._offsets[name] + self.completed * self._row_bytes[name], values.data)
        self.completed += len(batch.replicates)
        if time.monotonic() - self._commit_time > _COMMIT_SECONDS:
            self.commit()

    def commit(self) -> None:
        """Count what has been added as finished, once it is on disk."""
        if self.completed > self._committed:
            self._confirm_lock()
            with self.path.open("r+b") as file:
                _sync(file)
                _write_at(file, self._offsets[COMPLETED], self.completed.to_bytes(8, "little"))
                _sync(file)
        self._committed, self._commit_time = self.completed, time.monotonic()

    def dataset(self, count: int) -> xr.Dataset:
        """The first `count` replicates."""
        return first_replicates(open_file(self.path), count, count)


@contextlib.contextmanager
def file_store(schema: Schema, driver: Runner, path: Path) -> Iterator[FileStore]:
    """The store at `path`, for one writer at a time. However the block ends, finished replicates are kept."""
    if not path.parent.is_dir():
        raise InputError(f"out={path} is in a folder that does not exist")
    with sole_writer(path) as confirm_lock:
        store = FileStore(schema, driver, path, confirm_lock)
        try:
            yield store
        except OSError as error:
            failure = f"out={path} could not be written" + ", but keeps its finished replicates" * bool(store.completed)
            raise OSError(error.errno, f"{failure}: {error.strerror or error}") from error
        finally:
            store.commit()
