"""Whether a study has cells in which n is too large for the fixed-n limit that its summary shows."""

import contextlib

import numpy as np
import xarray as xr

from hdlss_jax._checks import InputError
from hdlss_jax.engine.large_n import fails_for
from hdlss_jax.model.spiked import SpikedModel
from hdlss_jax.studies.entries import Place, places

_MOST_CELLS = 200  # that are looked at, from the largest n/d down, so that a huge grid's summary does not wait


def _fails(place: Place, center: bool, components: range) -> bool:
    """False for classes, and for a tail or law that the coordinates cannot rebuild."""
    spikes = np.atleast_1d(place["population_eigenvalues"])
    if place["plain_model"] != 0 and place.tail and place.laws and spikes.ndim == 1:
        sizes = sorted(spikes[np.isfinite(spikes)].tolist(), reverse=True)
        with contextlib.suppress(InputError):
            model = SpikedModel(sizes, 0, float(place["tau2"]), place.tail, place.laws[1])
            return fails_for(model, int(place["n"]), int(place["d"]), center, components)
    return False


def study_note(ds: xr.Dataset) -> str:
    """One line that names the first cell, by n/d, where the fixed-n limit fails; empty if it serves them all."""
    needed = ("n", "d", "tau2", "population_eigenvalues")
    if not all(name in ds.coords and ds[name].dtype.kind in "iuf" for name in needed):
        return ""
    cells = sorted(places(ds), key=lambda place: float(place["d"] / place["n"]))[:_MOST_CELLS]
    for place in cells:
        if _fails(place, bool(ds.attrs.get("center", 0)), range(ds.sizes.get("component", 1))):
            return f"At d={place['d']:.6g}, n={place['n']} is too large for the limit; see hd.limits.proportional."
    return ""
