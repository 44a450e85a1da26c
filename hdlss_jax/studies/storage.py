"""Opening a stored study. One that is larger than memory is read from its file as it is used."""

import contextlib
import importlib.util
import math
import os
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import xarray as xr
from xarray.backends import BackendArray
from xarray.core import indexing

from hdlss_jax._checks import InputError, check_path, free_memory
from hdlss_jax.studies.schema import COMPLETED, FORMAT, FORMAT_VERSION, REPLICATE

_LOADED_BYTES = 2**29  # a smaller study is loaded whole, so that its file can be closed
_BLOCK_BYTES = 2**22  # large beside the cost of one read, and small enough for a processor's cache


def row_blocks(variable: xr.Variable) -> Iterator[tuple[slice, np.ndarray]]:
    """A variable whose first axis is the replicates, a few megabytes of them at a time."""
    step = max(1, _BLOCK_BYTES // (8 * max(1, math.prod(variable.shape[1:]))))
    for start in range(0, len(variable), step):
        rows = slice(start, start + step)
        yield rows, variable[rows].values


class _ReadByRows(BackendArray):
    """A stored variable that reads whole replicates, and picks the wanted cells from them in memory.

    A cell's numbers are scattered through the file, and HDF5 would fetch each one separately.
    """

    def __init__(self, stored: xr.Variable) -> None:
        self.stored, self.shape, self.dtype = stored, stored.shape, stored.dtype

    def __getitem__(self, key: indexing.ExplicitIndexer) -> np.ndarray:
        return indexing.explicit_indexing_adapter(key, self.shape, indexing.IndexingSupport.BASIC, self._read)

    def _read(self, key: tuple[int | slice, ...]) -> np.ndarray:
        replicates, cells = self.stored[key[0]], key[1:]
        if not isinstance(key[0], slice):
            return np.asarray(replicates.values[cells])
        shape = self.stored[key].shape
        if shape == replicates.shape:
            return replicates.values
        values = np.empty(shape, self.dtype)
        for rows, block in row_blocks(replicates):
            values[rows] = block[(slice(None), *cells)]
        return values


def check_file_support() -> None:
    """Refuse, in one line, if the packages that read and write study files are missing."""
    for package in ("h5netcdf", "h5py"):
        if importlib.util.find_spec(package) is None:
            raise InputError(f"a study's file needs the package {package}: run pip install h5netcdf h5py")


def open_file(path: Path) -> xr.Dataset:
    """The whole file, with its unfinished replicates. The caller closes it."""
    check_file_support()
    with contextlib.ExitStack() as stack:
        # Through a file object: by name, HDF5 would share its cached numbers with any other open handle.
        file = stack.enter_context(path.open("rb"))
        try:
            ds = xr.open_dataset(file, engine="h5netcdf", decode_times=False, decode_timedelta=False, phony_dims="sort")
        except (OSError, ValueError, KeyError):
            ds = xr.Dataset()
        stack.enter_context(ds)
        if str(ds.attrs.get("format")) != FORMAT:
            raise InputError(f"{path} is not a study from hdlss_jax, or is damaged; it was left as it is")
        if (version := ds.attrs.get("format_version")) != FORMAT_VERSION:
            raise InputError(f"{path} has format version {version}, which needs a newer hdlss_jax")
        whole = ds.copy()
        for name, stored in ds.variables.items():
            if stored.dims[:1] == (REPLICATE,) and stored.ndim > 1:
                whole.variables[name].data = indexing.LazilyIndexedArray(_ReadByRows(stored))
        whole.set_close(stack.pop_all().close)
    return whole


def first_replicates(ds: xr.Dataset, count: int, wanted: int) -> xr.Dataset:
    """The first `count` replicates of an open file, with a status that says whether they are all the `wanted`."""
    part = ds.drop_vars(COMPLETED, errors="ignore").isel({REPLICATE: slice(count)})
    part = part.assign_attrs(status="complete" if count >= wanted else f"partial: {count} of {wanted} replicates")
    if part.nbytes > min(_LOADED_BYTES, free_memory() / 2):
        part.set_close(ds.close)
        return part
    with ds:
        return part.load()


def open_study(path: str | os.PathLike[str]) -> xr.Dataset:
    """The finished replicates of a stored study. Nothing in the file is run.

    Args:
        path: a file that `hd.study(..., out=path)` wrote, or is writing.

    Returns:
        The dataset that `hd.study` gives. A large one is read from the file as it is used. A partial
        one comes with a warning, and `attrs["status"]` says how far it got.

    >>> import tempfile
    >>> import hdlss_jax as hd
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = hd.study(hd.SpikedModel(), n=10, d=[1e3, 1e6], replicates=50, seed=0, out=f"{folder}/study.nc")
    ...     hd.open_study(f"{folder}/study.nc").status
    'complete'
    """
    ds = open_file(check_path("path", path))
    if REPLICATE not in ds.dims:
        ds.close()
        raise InputError(f"{path} has no replicates: it is a part or a summary of a study; open it with xarray")
    wanted = ds.sizes[REPLICATE]
    study = first_replicates(ds, int(ds[COMPLETED]) if COMPLETED in ds else wanted, wanted)
    if study.attrs["status"] != "complete":
        warnings.warn(f"{path} is {study.attrs['status']}; the same call resumes it", stacklevel=2)
    return study


def stored_number(path: Path | None, name: str, default: int) -> int:
    """An attribute of the study at `path`, such as its seed; or the default, if there is no file or it has none."""
    if path is None or not path.exists():
        return default
    with open_file(path) as ds:
        return int(ds.attrs.get(name, default))
