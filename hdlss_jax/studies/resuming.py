"""Whether a stored study is the one that is asked for, as it was written, so that it may be resumed."""

import contextlib
import json
from pathlib import Path

import numpy as np
import xarray as xr

from hdlss_jax._checks import InputError
from hdlss_jax.engine.hosts import Runner
from hdlss_jax.studies.control import CONTROL
from hdlss_jax.studies.grid import grid_names
from hdlss_jax.studies.schema import COMPLETED, REPLICATE, Schema

_SAME_VALUES = 1e-5  # of an entry's size: above what float32 draws change between devices, and below Monte Carlo error
_CHANGES_SEEN = 32  # so that an indicator is compared on its events too, however rare they are


def rewritten(path: Path) -> InputError:
    """The refusal of a file that is not as this package wrote it."""
    return InputError(f"out={path} was rewritten by another program, so it cannot be resumed; it was left as it is")


def _has_layout(stored: xr.Dataset, schema: Schema) -> bool:
    """Whether the cells and shapes are the schema's, which they are not once a file is trimmed or sorted."""
    capacity = stored.sizes.get(REPLICATE, 0)
    same_cells = all(
        name in stored and stored[name].variable.equals(schema.frame[name].variable)
        for name in grid_names(schema.frame)
    )
    same_shapes = all(
        name in stored and tuple(stored[name].sizes.items()) == ((REPLICATE, capacity), *variable.sizes.items())
        for name, variable in schema.variables.items()
    )
    return same_cells and same_shapes and COMPLETED in stored and bool(0 <= stored[COMPLETED] <= capacity)


def _statistics_agree(stored: xr.Dataset, schema: Schema, driver: Runner) -> bool:
    """Whether the statistics give their stored values, when the first replicates are run again."""
    names = [name for name, variable in schema.variables.items() if variable.role not in ("field", "limit", CONTROL)]
    changes = {name: 0 for name in names if schema.variables[name].role != "truth"}  # from one replicate to the next
    with contextlib.closing(driver.run(range(int(stored[COMPLETED])))) as batches:
        for batch in batches:
            fresh = schema.blank(len(batch.replicates))
            schema.fill(fresh, batch)
            for name in names:
                old = stored.variables[name][batch.replicates.start : batch.replicates.stop].values
                size = np.abs(np.nan_to_num(old, posinf=0, neginf=0)).max(0)
                if not np.allclose(fresh[name], old, 0, _SAME_VALUES * size, equal_nan=True):
                    return False
                if name in changes:
                    rows = np.nan_to_num(old).reshape(len(old), -1)
                    changes[name] += int(np.any(rows[1:] != rows[:-1], 1).sum())
            if min(changes.values()) >= _CHANGES_SEEN:
                break
    return True


def check_resumable(path: Path, stored: xr.Dataset, schema: Schema, driver: Runner) -> None:
    """Refuse a file that holds another study, or this one rearranged."""
    theirs, ours = (json.loads(source.attrs.get("identity", "{}")) for source in (stored, schema.frame))
    differing = [name for name in ours | theirs if theirs.get(name) != ours.get(name)]
    # A statistic is known by the code that it compiles to. Another release may compile it differently.
    upgraded = any(stored.attrs.get(name) != schema.frame.attrs[name] for name in ("versions", "statistics_version"))
    if differing == ["statistics"] and upgraded:
        same_names = {name for name, *_ in theirs["statistics"]} == {name for name, *_ in ours["statistics"]}
        if same_names and _has_layout(stored, schema) and _statistics_agree(stored, schema, driver):
            return
    if differing:
        differing = [name for name in differing if name in grid_names(schema.frame)] or differing  # the rest follow
        raise InputError(f"out={path} holds a study with a different {', '.join(differing)}; it was left as it is")
    if not _has_layout(stored, schema):
        raise rewritten(path)
