"""Running until a standard error is met: how many replicates that needs."""

import math
from collections.abc import Collection, Mapping

import numpy as np
import xarray as xr

from hdlss_jax._checks import InputError, choice, real
from hdlss_jax.montecarlo import errors
from hdlss_jax.montecarlo.summary import Entry
from hdlss_jax.studies.entries import variable_entries
from hdlss_jax.studies.schema import REPLICATE

FIRST_ROUND = 256  # enough for a rough standard deviation
_MOST_GROWTH = 16  # in one round, since a rough standard deviation may be far too large
_MARGIN = 1.2  # aim past the target, or half of all rounds would end just short of it
# A statistic must be seen this often before it is believed never to vary, or to have infinite variance.
_CONVINCING = 2**16


def check_targets(standard_error: float | Mapping[str, float], variables: Collection[str]) -> dict[str, float]:
    """The standard error that is wanted of each variable's mean."""
    targets = standard_error if isinstance(standard_error, Mapping) else {"angles": standard_error}
    if not targets or not (isinstance(standard_error, Mapping) or "angles" in variables):
        raise InputError("standard_error must name a field, as {'eigenvalues': 0.1} does; a number is for the angles")
    return {
        choice("each name in standard_error", name, variables): real("standard_error", size, 0, strict=True)
        for name, size in targets.items()
    }


def _growth(entry: Entry, target: float) -> float:
    """By what factor an entry's replicates should grow; 0 if its mean is precise enough."""
    x = entry.values
    if not np.isfinite(x).all():
        raise InputError(f"standard_error cannot be met: {entry.name} is not finite in some replicates")
    (_, se), residuals = entry.controlled_mean()
    spread = errors.standard_deviation(residuals)
    if math.isinf(se) and (entry.known_orders or len(x) >= _CONVINCING):
        raise InputError(f"standard_error cannot be met: {entry.label} has infinite variance; give replicates instead")
    # Allow for twice the standard error's own error, or a run would stop whenever that was low by chance.
    caution = 1 + 2 * spread.se / spread.value if spread.value else 1
    return _MARGIN * min(max(se / target, 1), _MOST_GROWTH) ** 2 if caution * se > target else 0.0


def needed_replicates(ds: xr.Dataset, targets: Mapping[str, float]) -> int:
    """How many replicates the next round should bring the study to; the same number if the targets are met."""
    count, growth = ds.sizes[REPLICATE], 0.0
    if count == 1:
        return FIRST_ROUND
    for name, target in targets.items():
        may_hide_events = True
        for entry in (number for _, whole in variable_entries(ds, name) for number in whole.numbers()):
            growth = max(growth, _growth(entry, target))
            may_hide_events &= entry.is_statistic and errors.is_constant(entry.values)
        if may_hide_events:  # no cell shows how large they are
            growth = max(growth, _CONVINCING / count)
    return count if growth <= 1 else math.ceil(count * min(growth, _MOST_GROWTH))
