"""A study's dataset as series: one entry of one variable, in one cell or along d."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import xarray as xr

from hdlss_jax._checks import InputError, brief, choice
from hdlss_jax.engine.fields import entry_name, leading_entries
from hdlss_jax.studies.grid import AXES
from hdlss_jax.studies.schema import FIELD_AXES, REPLICATE

_AT_ONCE = 2**28  # bytes; a larger variable is read one cell at a time


@dataclasses.dataclass(frozen=True)
class Series:
    """One entry's replicates. `target` is its limit or truth, if it has one."""

    cell: dict[str, int]  # positions along the grid's dimensions
    labels: dict[str, Any]  # the coordinates there
    name: str
    index: tuple[int, ...]
    role: str  # "field", "statistic" or "interval"
    values: np.ndarray
    target: np.ndarray | None

    @property
    def entry(self) -> str:
        return entry_name(self.name, self.index)


def _chosen(ds: xr.Dataset, fields: Any) -> dict[str, int | None]:
    """The variables, each with how many entries of its first axis are wanted (None for all)."""
    roles = {str(name): ds[name].attrs.get("role") for name in ds.data_vars}
    known = [name for name, role in roles.items() if role in ("field", "statistic", "interval")]
    if fields is not None:
        names = fields if isinstance(fields, Iterable) and not isinstance(fields, str) else [fields]
        return {choice("fields", name, known): None for name in names}
    spikes = int(ds["spike"].max()) + 1 if "spike" in ds.coords else 1
    leading = {name: count for name, count in leading_entries(spikes).items() if name in known}
    return leading | {name: None for name in known if roles[name] != "field"}


def _numbers(ds: xr.Dataset, dim: Any) -> list[int]:
    """An axis's numbers, which a slice of the dataset keeps. One that was selected away has just one."""
    return np.atleast_1d(ds[dim].values).tolist() if dim in ds.coords or dim in ds.dims else [0]


def series(ds: Any, fields: Any = None, along: str | None = None) -> Iterator[Series]:
    """Each entry in each cell; or, with `along`, with that dimension kept as the second axis."""
    if not isinstance(ds, xr.Dataset) or REPLICATE not in ds.dims or "d" not in ds.coords:
        raise InputError(f"ds must be a study from hd.study or hd.open_study, not {brief(ds)}")
    if not ds.sizes[REPLICATE]:
        raise InputError("ds has no finished replicates")
    dims = [name for name in AXES if name in ds.dims and name != along]
    shown = [name for name in AXES if name in ds.coords and ds[name].ndim and along not in ds[name].dims]
    columns = {name: (str(ds[name].dims[0]), ds[name].values.tolist()) for name in shown}
    for name, count in _chosen(ds, fields).items():
        role = ds[name].attrs["role"]
        pair = [ds[key].variable for key in (name, f"{'limit' if role == 'field' else 'truth'}_{name}") if key in ds]
        own = FIELD_AXES.get(name) or [dim for dim in pair[0].dims if dim not in (REPLICATE, along, "bound", *dims)]
        numbers = {dim: _numbers(ds, dim) for dim in own}
        if own and count:
            wanted = [at for at, number in enumerate(numbers[own[0]]) if number < count]
            numbers[own[0]] = [numbers[own[0]][at] for at in wanted]
            pair = [variable.isel({own[0]: wanted}, missing_dims="ignore") for variable in pair]
        pair = [variable.compute() if variable.nbytes < _AT_ONCE else variable for variable in pair]
        axes = [dim for dim in own if dim in pair[0].dims]
        for position in np.ndindex(*(ds.sizes[dim] for dim in dims)):
            cell = dict(zip(dims, position, strict=True))
            labels = {key: values[cell[dim]] for key, (dim, values) in columns.items()}
            arrays = [variable.isel(cell).transpose(*axes, REPLICATE, ...).values for variable in pair]
            places = np.ndindex(arrays[0].shape[: len(axes)])
            for index, place in zip(itertools.product(*numbers.values()), places, strict=False):
                values, *target = (np.ascontiguousarray(array[place]) for array in arrays)
                if not np.isnan(values).all(0).any():  # or it is padding, where a cell has fewer entries
                    yield Series(cell, labels, name, index, role, values, target[0] if target else None)
