"""Estimators side by side: one measure of each, in every cell of a study. Tables and plots are made from these."""

import collections
import dataclasses
import functools
import itertools
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr

from hdlss_jax._checks import InputError, brief, choice, flag
from hdlss_jax.analysis import measures
from hdlss_jax.analysis.headings import heading
from hdlss_jax.montecarlo.errors import Estimate
from hdlss_jax.montecarlo.moments import Orders
from hdlss_jax.montecarlo.summary import Entry, entry_label, split_label
from hdlss_jax.studies.entries import Place, check_study, has_classes, has_controls, names_with_role, variable_entries
from hdlss_jax.studies.grid import grid_names

Names = str | Sequence[str] | Mapping[str, str] | None
FIELD, VALUE = "field", "value"  # the names that go beside the grid's: which estimator, and which count


class Compared(NamedTuple):
    """A measure of one estimator in one cell. `value` is the count, if the measure is a frequency."""

    place: Place
    field: str
    estimate: Estimate
    value: int | None = None

    def label(self, name: str) -> float | str:
        """Its place along one of the grid's names, or along `field` or `value`."""
        if name in self.place.names:
            return self.place[name].item()
        return self.field if name == FIELD or self.value is None else self.value


def _field_truth(place: Place, entry: Entry, of_classes: bool) -> float | None:
    """What a field estimates: a spike's eigenvalue, an inner product of 1 or 0, or an angle or a distance of 0."""
    if entry.name == "eigenvalues":  # the classes' means add to the pooled eigenvalues
        if of_classes or entry.index[0] >= place.m:
            return None
        spikes = np.ravel(place["population_eigenvalues"])
        truth = float(spikes[entry.index[0] if place["population_eigenvalues"].ndim else 0])
        return None if np.isnan(truth) else truth
    if entry.name == "inner_products":
        return float(entry.index[0] == entry.index[1])
    return 0.0 if entry.name.endswith(("angles", "distance")) else None


def _truth_as_target(place: Place, entry: Entry, of_classes: bool) -> Entry:
    """A field with its truth in place of its limit, so that it is judged as a statistic is."""
    if entry.role != "field":
        return entry
    truth, known = _field_truth(place, entry, of_classes), entry.known_orders
    target = None if truth is None else np.full(len(entry.values), truth)
    return dataclasses.replace(entry, target=target, known_orders=known and Orders(known.values, error=known.values))


def _in_degrees(entry: Entry) -> Entry:
    target, control = (None if x is None else np.degrees(x) for x in (entry.target, entry.control))
    return dataclasses.replace(entry, values=np.degrees(entry.values), target=target, control=control)


@dataclasses.dataclass
class Comparison:
    """A checked request. The arguments are those of `hd.table`.

    Attributes:
        headings: a readable name for each estimator, by its label. It is filled in as they are read.
    """

    ds: xr.Dataset
    fields: Names
    measure: str
    relative: bool
    baseline: str | None
    degrees: bool = False
    headings: dict[str, str] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        check_study(self.ds)
        choice("measure", self.measure, measures.MEASURES)
        if flag("relative", self.relative) and self.measure in ("frequency", "coverage"):
            raise InputError(f"relative=True does not apply to measure={self.measure!r}")
        if self.measure == "controlled" and not has_controls(self.ds):
            raise InputError("measure='controlled' needs a study that was made with control=True")
        if self.baseline is not None:
            choice("with a baseline, measure", self.measure, measures.PAIRED)
        if clash := {FIELD, *[VALUE] * (self.measure == "frequency")}.intersection(grid_names(self.ds)):
            raise InputError(f"a table uses the name {clash.pop()!r} itself, so the design cannot")

    @property
    def description(self) -> str:
        """The measure, in words."""
        words = measures.description(self.measure, self.relative, self.baseline and heading(self.baseline))
        return words + ", in degrees" * self.degrees

    def _wanted(self) -> list[tuple[str | None, str]]:
        """Each name that was asked for, after the user's own heading for it if there is one."""
        fields = self.fields
        if fields is None:
            role = "interval" if self.measure in measures.OF_INTERVALS else "statistic"
            fields = names_with_role(self.ds, role) or ["angles" if "angles" in self.ds else "eigenvalues"]
        if isinstance(fields, Mapping):
            wanted: list[tuple[str | None, str]] = [(str(title), name) for title, name in fields.items()]
        else:
            names = fields if isinstance(fields, Iterable) and not isinstance(fields, str) else [fields]
            wanted = [(None, name) for name in names]
        if not wanted or not all(isinstance(name, str) for _, name in wanted):
            raise InputError(f"fields must be names of fields or statistics, not {brief(self.fields)}")
        wanted = [pair for pair in dict.fromkeys(wanted) if pair[1] != self.baseline]
        if not wanted:
            raise InputError("fields must name something other than the baseline")
        return wanted

    def _entries(self, text: str, argument: str) -> Iterator[tuple[Place, Entry]]:
        """The entries that a name or a label picks, cell by cell. A field's name picks those of the spikes."""
        ds, known = self.ds, names_with_role(self.ds, "field", "statistic", "interval")
        name, index = (text, None) if str(text) in ds else split_label(str(text))
        is_limit = name in names_with_role(ds, "limit")
        name = choice(argument, name.removeprefix("limit_") if is_limit else name, known)
        if flag("degrees", self.degrees) and (self.relative or not name.endswith(("angle", "angles"))):
            raise InputError(
                "degrees=True is for angles, named so that they end in 'angle' or 'angles', and not ratios"
            )
        is_leading = index is None and "component" in ds[name].dims
        of_classes, found = has_classes(ds), False
        for place, entry in variable_entries(ds, name, self._leading(name) if is_leading else None, only=index):
            if not (is_limit and entry.target is None):
                found, entry = True, _truth_as_target(place, entry.limit() if is_limit else entry, of_classes)
                yield (
                    place,
                    measures.prepared(_in_degrees(entry) if self.degrees else entry, self.measure, self.relative),
                )
        if not found:
            raise InputError(f"{argument} names {brief(text)}, which is in no cell of this study")

    def _leading(self, name: str) -> int:
        """How many components to show of a field: those of the spikes, or the first that a slice has left."""
        spikes = int(np.max(self.ds["spike"].values)) + 1 if "spike" in self.ds.coords else 1
        return max(spikes, int(self.ds[name]["component"].min()) + 1)

    def _less_baseline(self, pairs: Iterator[tuple[Place, Entry]], baseline: str) -> Iterator[tuple[Place, Entry]]:
        """Paired differences, from the baseline's entry with the same index, or else from its only one."""
        cells = itertools.groupby(self._entries(baseline, "baseline"), lambda pair: tuple(pair[0].position.values()))
        position: tuple[int, ...] | None = None
        others: dict[tuple[int, ...], Entry] = {}
        for place, entry in pairs:
            here = tuple(place.position.values())
            while (position is None or position < here) and (cell := next(cells, None)):
                position, others = cell[0], {other.index: other for _, other in cell[1]}
            if position == here:
                if len(others) > 1 and entry.index not in others:
                    raise InputError(f"baseline has no entry to match {entry.label}; name one, as {baseline}[0]")
                other = others.get(entry.index) or next(iter(others.values()))
                yield place, measures.difference(entry, other, self.measure)

    def _label(self, title: str | None, text: str, entry: Entry, is_alone: bool) -> str:
        """An estimator's label: as it was asked for, with the entry's index if that gave several."""
        label = entry_label(title or text, () if is_alone else entry.index)
        self.headings[label] = heading(label) if title is None else label
        return label

    def _is_one_number(self, text: str) -> bool:
        if text not in self.ds:
            return True  # it has an index
        sizes = {dim: size for dim, size in self.ds[text].sizes.items() if dim not in grid_names(self.ds)}
        if "component" in sizes:
            sizes["component"] = int((self.ds["component"] < self._leading(text)).sum())
        return all(size == 1 for dim, size in sizes.items() if dim not in ("replicate", "bound"))

    def entries(self) -> Iterator[tuple[Place, str, Entry]]:
        """Each estimator's label and replicates in each cell. Those that are NaN are left out, with a warning."""
        missing: dict[str, int] = collections.defaultdict(int)
        for title, text in self._wanted():
            pairs, is_alone = self._entries(text, "fields"), self._is_one_number(text)
            for place, whole in pairs if self.baseline is None else self._less_baseline(pairs, self.baseline):
                label, entry = self._label(title, text, whole, is_alone), whole.without_missing()
                if len(entry.values):  # otherwise the cell stays blank
                    missing[label] = max(missing[label], entry.missing)
                yield place, label, entry
        if counts := [f"up to {count:,} of {label}" for label, count in missing.items() if count]:
            message = f"replicates that are NaN are left out: in one cell, {', '.join(counts)}"
            warnings.warn(message, RuntimeWarning, stacklevel=4)

    def estimates(self) -> list[Compared]:
        """The measure of each estimator in each cell; for a frequency, of each count that it takes in any cell."""
        with np.errstate(invalid="ignore", over="ignore"):  # a statistic may be infinite
            if self.measure != "frequency":
                measure = self.measure if self.baseline is None or self.measure == "controlled" else "mean"
                return [Compared(place, label, measures.estimate(x, measure)) for place, label, x in self.entries()]
            cells = [(place, label, measures.counts(entry)) for place, label, entry in self.entries()]
        frequency = functools.cache(measures.frequency)
        values = sorted({value for *_, counts in cells for value in counts})
        return [
            Compared(place, label, frequency(counts.get(value, 0), sum(counts.values())), value)
            for place, label, counts in cells
            for value in values
        ]

    def other_dimensions(self, places: Sequence[Place], named: Sequence[str]) -> list[str]:
        """The dimensions that are needed, beside the `named` ones, to tell the cells apart."""
        known = [name for name in named if name in grid_names(self.ds)]

        def distinct(names: Sequence[str]) -> int:
            return len({tuple(place[name].item() for name in names) for place in places})

        others: list[str] = []
        for name in (name for name in grid_names(self.ds) if name in self.ds.dims):
            if distinct([*known, *others, name]) > distinct([*known, *others]):
                others.append(name)
        return others
