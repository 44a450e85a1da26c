"""A study's dataset as entries: one number of one variable, in one cell. The study need not fit in memory."""

import ast
import dataclasses
import functools
import itertools
import math
from collections.abc import Iterable, Iterator

import numpy as np
import xarray as xr

from hdlss_jax._checks import InputError, brief, check_room, free_memory
from hdlss_jax.engine.fields import FIELD_AXES, FIELDS
from hdlss_jax.engine.result import at_least_one, chosen_variables
from hdlss_jax.model import scores, tails
from hdlss_jax.montecarlo.moments import EIGENVALUES, Orders, eigenvalue_orders
from hdlss_jax.montecarlo.summary import Entry
from hdlss_jax.studies.control import CONTROL
from hdlss_jax.studies.grid import MODEL_AXES, grid_names
from hdlss_jax.studies.schema import REPLICATE
from hdlss_jax.studies.storage import row_blocks

_PASS_BYTES = 2**30  # the most that one pass over a variable keeps; fewer passes than that would save little
_PASS_SHARE = 0.4  # of free memory; the rest is for the work on one entry
_WORKING_COPIES = 6  # of an entry's replicates: itself, its limit, both sorted, their difference and its square
_BUILT_IN = {name: getattr(module, name) for module in (tails, scores) for name in module.__all__}


@functools.lru_cache(maxsize=256)
def _rebuilt(label: str) -> object:
    """The built-in tail or law that a label such as "StudentT(df=5.0)" names, or None. The label is never run."""
    try:
        match ast.parse(label, mode="eval").body:
            case ast.Call(ast.Name(name), [], keywords):
                return _BUILT_IN[name](**{str(keyword.arg): ast.literal_eval(keyword.value) for keyword in keywords})
    except (SyntaxError, LookupError, TypeError, ValueError):
        pass
    return None


@dataclasses.dataclass(frozen=True)
class Place:
    """One cell of a study, and what the dataset's coordinates say of it."""

    position: dict[str, int]  # along the grid's dimensions
    coordinates: dict[str, tuple[tuple[str, ...], np.ndarray]]  # of the whole dataset, with their dimensions
    names: tuple[str, ...]  # that the cells may differ in

    def __getitem__(self, name: str) -> np.ndarray:
        """A coordinate's value here; NaN if the dataset has dropped it."""
        dims, values = self.coordinates.get(name, ((), np.array(math.nan)))
        return np.asarray(values[tuple(self.position.get(dim, slice(None)) for dim in dims)])

    def labels(self, along: str | None = None) -> dict[str, float | str]:
        """The values of the arguments that vary over the grid, but for those that vary `along` one dimension."""
        dims = {name: self.coordinates[name][0] for name in self.names if name in self.coordinates}
        return {name: self[name].item() for name in dims if dims[name] and along not in dims[name]}

    @property
    def m(self) -> int:
        """The number of spikes."""
        sigma2, alpha = (str(self[name]).partition(" | ")[0] for name in ("sigma2", "alpha"))  # of the first class
        return max(sigma2.count(","), alpha.count(",")) + 1 if sigma2 else 0

    @property
    def is_plain(self) -> bool:
        """Whether the coordinates are those of one spiked model that has a limit, and that is the same at each d."""
        follows_d = any("d" in self.coordinates.get(name, ((),))[0] for name in MODEL_AXES)
        return bool(self["plain_model"] != 0) and not follows_d

    @property
    def tail(self) -> tails.Tail | None:
        """The tail, unless it is explicit or the user's own."""
        tail = _rebuilt(str(self["tail"]))
        return tail if isinstance(tail, tails.Tail) else None

    @property
    def laws(self) -> tuple[scores.ScoreLaw, scores.ScoreLaw] | None:
        """The laws of the spikes' scores and of the tail's, unless either is the user's own."""
        tail_law = _rebuilt(str(self["scores"]))
        spike_law = tail_law if str(self["spike_scores"]) == "None" else _rebuilt(str(self["spike_scores"]))
        if isinstance(spike_law, scores.ScoreLaw) and isinstance(tail_law, scores.ScoreLaw):
            return spike_law, tail_law
        return None


def places(ds: xr.Dataset) -> list[Place]:
    """The cells of a study, with d changing fastest."""
    grid = {dim: ds.sizes[dim] for dim in grid_names(ds) if dim in ds.dims}
    names = grid_names(ds)
    coordinates = {str(key): (tuple(map(str, ds.variables[key].dims)), ds.variables[key].values) for key in ds.coords}
    return [
        Place(dict(zip(grid, position, strict=True)), coordinates, names) for position in np.ndindex(*grid.values())
    ]


@dataclasses.dataclass(frozen=True)
class _Column:
    """Where an entry is: `offset` counts along one replicate of its variable."""

    place: Place
    index: tuple[int, ...]
    offset: int


def _columns(ds: xr.Dataset, name: str, count: int | None) -> list[_Column]:
    """A variable's entries, cell by cell. With a `count`, just that many along its own first axis."""
    sizes = {str(dim): size for dim, size in ds.variables[name].sizes.items() if dim not in (REPLICATE, "bound")}
    grid = [dim for dim in grid_names(ds) if dim in sizes]
    own = FIELD_AXES.get(name) or [dim for dim in sizes if dim not in grid]
    offsets = xr.Variable(tuple(sizes), np.arange(math.prod(sizes.values())).reshape(tuple(sizes.values())))
    by_cell = offsets.transpose(*grid, *(dim for dim in own if dim in sizes)).values
    # A slice of the dataset keeps its numbering in the coordinates, even of an axis that was selected away.
    numbers = (np.ravel(ds[dim]).tolist() if dim in ds.coords or dim in sizes else [0] for dim in own)
    indices = list(itertools.product(*numbers))
    columns = []
    for place in places(ds):
        for index, offset in zip(indices, by_cell[tuple(place.position.values())].ravel().tolist(), strict=True):
            if not (count and index and index[0] >= count):
                columns.append(_Column(place, index, offset))
    return columns


def _read(variable: xr.Variable, offsets: list[int]) -> np.ndarray:
    """Some entries of a variable in one pass over it, with shape (entries, R), or (entries, R, 2) for intervals."""
    bounds = (variable.sizes["bound"],) if "bound" in variable.dims else ()
    values = np.empty((len(offsets), len(variable), *bounds))
    for rows, block in row_blocks(variable):
        values[:, rows] = block.reshape(len(block), -1, *bounds).swapaxes(0, 1)[offsets]
    return values


def _known_orders(name: str, column: _Column) -> Orders | None:
    if name not in EIGENVALUES:
        return Orders() if name in FIELDS else None  # those are bounded
    laws = column.place.laws
    orders = laws and eigenvalue_orders(name, column.index, column.place.m, *laws)
    # Elsewhere the coordinates may not say all of the model, but heavy scores still give an infinite variance.
    return orders if column.place.is_plain or (orders and orders.values <= 2) else None


def _has_padding(ds: xr.Dataset) -> bool:
    """Whether cells differ in size, so that an entry which is always NaN may just not exist."""
    firsts = (ds.variables[name].isel({REPLICATE: 0}) for name in ("eigenvalues", "angles") if name in ds)
    return "n" not in ds.coords or ds.variables["n"].size > 1 or any(np.isnan(first.values).any() for first in firsts)


def has_classes(ds: xr.Dataset) -> bool:
    """Whether a study is of `Classes`. `population_eigenvalues` then leaves out what their means add."""
    return any(part.startswith("means=") for part in ds.attrs.get("model", "").split("; "))


def has_controls(ds: xr.Dataset) -> bool:
    """Whether a study was made with `control=True`, and still has some of its controls."""
    return any(variable.attrs.get("role") == CONTROL for variable in ds.variables.values())


def variable_entries(
    ds: xr.Dataset, name: str, count: int | None = None, along: str | None = None, only: tuple[int, ...] | None = None
) -> Iterator[tuple[Place, Entry]]:
    """One variable's entries, or `only` one index, cell by cell; or with the dimension `along` changing fastest."""
    role = ds.variables[name].attrs["role"]
    columns = [column for column in _columns(ds, name, count) if only in (None, column.index)]
    if along:
        columns.sort(key=lambda x: ([at for dim, at in x.place.position.items() if dim != along], x.index))
    order = [dim for dim in ds.variables[name].dims if dim not in (REPLICATE, "bound")]
    names = {"values": name, "target": f"{'limit' if role == 'field' else 'truth'}_{name}"}
    names |= {CONTROL: f"{CONTROL}_{name}"} if has_controls(ds) else {}
    stored = {part: ds.variables[key].transpose(REPLICATE, *order, ...) for part, key in names.items() if key in ds}
    replicates, padded = ds.sizes[REPLICATE], _has_padding(ds)
    check_room(f"a summary of {name}", _WORKING_COPIES * replicates, "take fewer replicates, with ds.isel")
    entry_bytes = 8 * replicates * (len(stored) + (role == "interval"))
    step = max(1, int(min(_PASS_BYTES, _PASS_SHARE * free_memory()) // entry_bytes))
    for start in range(0, len(columns), step):
        part = columns[start : start + step]
        arrays = {key: _read(variable, [column.offset for column in part]) for key, variable in stored.items()}
        for row, column in enumerate(part):
            # Copies, so that an entry which its user still holds does not keep a whole pass in memory.
            own = {key: array[row].copy() for key, array in arrays.items()}
            values, target = own["values"], own.get("target")
            if padded and any(column.index) and np.isnan(values).all():
                continue
            if role == "field" and target is not None and np.isnan(target).all():  # theory gives this cell no limit
                target = None
            orders = _known_orders(name, column)
            yield column.place, Entry(name, column.index, role, values, target, orders, control=own.get(CONTROL))
        del arrays


def check_study(ds: object) -> None:
    """Refuse anything but a study that has replicates."""
    if not isinstance(ds, xr.Dataset) or REPLICATE not in ds.dims or "d" not in ds.coords:
        raise InputError(f"ds must be a study from hd.study or hd.open_study, not {brief(ds)}")
    if not ds.sizes[REPLICATE]:
        raise InputError("ds has no finished replicates")


def names_with_role(ds: xr.Dataset, *roles: str) -> list[str]:
    """The variables that have one of these roles."""
    return [str(name) for name in ds.data_vars if ds.variables[name].attrs.get("role") in roles]


def entries(
    ds: xr.Dataset, fields: str | Iterable[str] | None = None, along: str | None = None
) -> Iterator[tuple[Place, Entry]]:
    """The entries of the variables that `fields` names; by default the leading ones, and every statistic."""
    check_study(ds)
    stored_fields, statistics = names_with_role(ds, "field"), names_with_role(ds, "statistic", "interval")
    m = int(np.max(ds.variables["spike"].values)) + 1 if "spike" in ds.coords else 1
    for name, count, index in chosen_variables(fields, stored_fields, statistics, m):
        yield from at_least_one(variable_entries(ds, name, count, along, index), name, index)
