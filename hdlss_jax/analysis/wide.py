"""A study as a paper prints it: a wide table of one measure, which keeps its standard errors."""

import dataclasses
import math
from collections.abc import Hashable, Iterable, Sequence
from typing import Self

import pandas as pd
import xarray as xr

from hdlss_jax._checks import InputError, brief, choice
from hdlss_jax._text import aligned, html_table, with_error
from hdlss_jax.analysis.comparison import FIELD, VALUE, Compared, Comparison, Names
from hdlss_jax.analysis.headings import SYMBOLS, setting, value_texts
from hdlss_jax.analysis.layout import Layout
from hdlss_jax.montecarlo.errors import Estimate
from hdlss_jax.studies.grid import grid_names


@dataclasses.dataclass(frozen=True)
class _Record:
    """What a table was made with: its estimates by (row, column), its estimators' headings, and its caption."""

    estimates: dict[tuple[Hashable, Hashable], Estimate]
    headings: dict[str, str]
    caption: str


class EstimateTable(pd.DataFrame):
    """A data frame of estimates, which prints and exports each with its standard error.

    Those survive selecting, sorting, renaming, transposing and `pd.concat`. A changed column has none.
    """

    _metadata = ["_record"]  # noqa: RUF012, since pandas declares it so
    _record = _Record({}, {}, "")

    @property
    def _constructor(self) -> type["EstimateTable"]:
        return EstimateTable

    def __finalize__(self, other: object, method: str | None = None, **options: object) -> Self:
        """As pandas's own, but tables that `pd.concat` joins all keep their standard errors."""
        super().__finalize__(other, method, **options)
        parts = getattr(other, "input_objs", None) or getattr(other, "objs", ()) if method == "concat" else ()
        if records := [part._record for part in parts if isinstance(part, EstimateTable)]:
            # The parts may share labels, so these estimates are found by their values.
            estimates = [x for record in records for x in record.estimates.values()]
            headings = {label: text for record in records for label, text in record.headings.items()}
            caption = "; ".join(dict.fromkeys(record.caption for record in records))
            self._record = _Record({(None, at): x for at, x in enumerate(estimates)}, headings, caption)
        return self

    @property
    def se(self) -> pd.DataFrame:
        """The Monte Carlo standard errors, in a frame of the same shape."""
        estimates, errors = self._record.estimates, pd.DataFrame(math.nan, self.index, self.columns)
        by_value: dict[float, float] = {}  # for a cell that was renamed. Where equal values disagree, it has none.
        for value, se in estimates.values():
            by_value[value] = se if by_value.get(value, se) == se else math.nan
        for at, column in enumerate(self.columns):
            values = self.iloc[:, at].tolist()
            if all(isinstance(x, float) and (math.isnan(x) or x in by_value) for x in values):
                own = (estimates.get((row, column)) or estimates.get((column, row), Estimate()) for row in self.index)
                pairs = zip(values, own, strict=True)
                errors.iloc[:, at] = [made.se if made.value == x else by_value.get(x, math.nan) for x, made in pairs]
        return errors

    def _level(self, name: Hashable, values: list[object], in_header: bool) -> list[str]:
        if name is None or name == FIELD:
            return [self._record.headings.get(str(value), str(value)) for value in values]
        return [setting(str(name), text) if in_header and name != VALUE else text for text in value_texts(values)]

    def _headings(self, index: pd.Index, in_header: bool) -> list[list[str]]:
        """For each row or column, its heading at each level."""
        levels = (self._level(x, index.get_level_values(at).tolist(), in_header) for at, x in enumerate(index.names))
        return [list(texts) for texts in zip(*levels, strict=True)]

    def layout(self) -> Layout:
        """The table as text, with readable headings."""
        has_rows = any(self.index.names) or not pd.api.types.is_integer_dtype(self.index)
        names = [SYMBOLS.get(str(name), str(name or "")) for name in self.index.names] * has_rows
        stubs = self._headings(self.index, False) if has_rows else [[]] * len(self)
        errors = self.se
        rows = zip(self.to_numpy(object).tolist(), errors.to_numpy().tolist(), strict=True)
        body = [
            [with_error(x, se) if isinstance(x, float) else str(x) for x, se in zip(*row, strict=True)] for row in rows
        ]
        made = {estimate.value for estimate in self._record.estimates.values()}
        is_as_made = errors.notna().any(axis=None) or self.isin(made - {math.nan}).all(axis=None)
        caption = self._record.caption if is_as_made else ""
        return Layout(names, stubs, self._headings(self.columns, True), body, caption)

    def with_error_columns(self) -> pd.DataFrame:
        """A plain frame with one level of headings, in which each column NAME is followed by NAME_se."""
        flat, errors = pd.DataFrame(index=self.index), self.se
        for at, key in enumerate(self.columns.tolist()):
            pairs = zip(self.columns.names, key if self.columns.nlevels > 1 else (key,), strict=True)
            label = " ".join(f"{name}={x}" if name not in (None, FIELD) and x != "" else str(x) for name, x in pairs)
            flat[label], flat[f"{label}_se"] = self.iloc[:, at].to_numpy(), errors.iloc[:, at].to_numpy()
        return flat

    def __repr__(self) -> str:
        if self.empty:
            return super().__repr__()
        layout = self.layout()
        return f"{layout.caption}\n{aligned(layout.header_rows() + layout.body_rows())}".lstrip("\n")

    def _repr_html_(self) -> str:
        layout = self.layout()
        return html_table(layout.header_rows(), layout.body_rows(), [layout.caption])


def _names(argument: str, given: str | Sequence[str] | None, known: Sequence[str]) -> list[str]:
    names = [] if given is None else given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    return [choice(argument, name, known) for name in names]


def _index(cells: Sequence[Compared], names: Sequence[str]) -> tuple[pd.Index, list[Hashable]]:
    """The rows or the columns, with each name's values in the study's order; and each cell's key among them."""
    keys = [tuple(cell.label(name) for name in names) for cell in cells]
    ranks = [{value: at for at, value in enumerate(dict.fromkeys(level))} for level in zip(*keys, strict=True)]
    ordered = sorted(set(keys), key=lambda key: [rank[value] for rank, value in zip(ranks, key, strict=True)])
    if len(names) > 1:
        return pd.MultiIndex.from_tuples(ordered, names=names), list(keys)
    if not names:
        return pd.RangeIndex(1), [0] * len(keys)
    return pd.Index([key[0] for key in ordered], name=names[0]), [key[0] for key in keys]


def table(
    ds: xr.Dataset,
    fields: Names = None,
    rows: str | Sequence[str] | None = None,
    columns: str | Sequence[str] | None = None,
    measure: str = "mean",
    relative: bool = False,
    baseline: str | None = None,
    degrees: bool = False,
) -> EstimateTable:
    """One measure of some estimators over a study's grid, laid out as in a paper.

    Args:
        ds: a study.
        fields: names of statistics and fields, single entries such as "eigenvalues[1]", or limits such as
            "limit_angles". A dictionary gives each its heading. By default, every statistic, or else the angles.
        rows, columns: names of the grid, or "field" for the estimators. By default the estimators are the columns.
            Any other dimension goes to the rows: cells are never pooled.
        measure: "mean", "median" or "sd"; "bias", "mse", "rmse" or "mae", against the truth; "frequency", of each
            value of a count; "coverage" or "width", of an interval; or "controlled", with `control=True`.
            A field's truth is what it estimates: the spike's eigenvalue, or an angle of 0.
        relative: whether each replicate is first divided by its truth.
        baseline: an estimator whose measure is subtracted from the others', replicate by replicate.
        degrees: whether to give angles in degrees, and not radians.

    Returns:
        A data frame of the estimates. Its attribute `se` has their standard errors, which `print` and `hd.export` show.

    >>> import hdlss_jax as hd
    >>> ds = hd.study(hd.SpikedModel(), n=[10, 20], d=[1e3, 1e6], seed=0)
    >>> hd.table(ds, "eigenvalues", rows="d", columns="n", relative=True)
    Mean of the ratio to the truth: Eigenvalue (standard errors)
    d    n = 10         n = 20
    1e3  1.101 (0.014)  1.0493 (0.0099)
    1e6  1.101 (0.014)  1.0493 (0.0099)
    """
    comparison = Comparison(ds, fields, measure, relative, baseline, degrees)
    known = [*(name for name in grid_names(ds) if name in ds.coords), FIELD, *[VALUE] * (measure == "frequency")]
    down, across = _names("rows", rows, known), _names("columns", columns, known)
    if len({*down, *across}) < len(down) + len(across):
        raise InputError(f"rows and columns name something twice: {brief(rows)} and {brief(columns)}")
    cells = comparison.estimates()
    if not cells:
        raise InputError("fields has no values in this study")
    caption, named = comparison.description[0].upper() + comparison.description[1:], down + across
    others = comparison.other_dimensions([cell.place for cell in cells], named)
    down, across = (down, others) if FIELD in down and not across else (others + down, across)
    across += [VALUE] * (measure == "frequency" and VALUE not in named)
    if FIELD not in named and across and len(comparison.headings) == 1:
        caption += f": {comparison.headings[cells[0].field]}"
    elif FIELD not in named:  # counts go side by side under each estimator, and estimators under each dimension
        across.insert(len(across) - (across[-1:] == [VALUE]), FIELD)

    (index, row_keys), (header, column_keys) = _index(cells, down), _index(cells, across)
    if not across:
        header, column_keys = pd.Index([measure]), [measure] * len(cells)
    estimates = {key: cell.estimate for key, cell in zip(zip(row_keys, column_keys, strict=True), cells, strict=True)}
    values = [[estimates.get((row, column), Estimate()).value for column in header] for row in index]
    frame = EstimateTable(values, index, header, dtype=float)
    frame._record = _Record(estimates, comparison.headings, f"{caption} (standard errors)")
    return frame
