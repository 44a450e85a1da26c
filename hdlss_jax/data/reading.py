"""A data matrix from a file, with a record of how it was read."""

import dataclasses
import os
from collections.abc import Iterable, Sequence
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from hdlss_jax._checks import InputError, brief, choice, flag, integer
from hdlss_jax.data.cells import SEPARATORS
from hdlss_jax.data.formats import read_file
from hdlss_jax.data.tables import Column, Contents, Options, pick_columns


def _listed(items: Sequence[str]) -> str:
    return ", ".join(items[:6]) + (f" and {len(items) - 6:,} more" if len(items) > 6 else "")


@dataclasses.dataclass(frozen=True, repr=False)
class Source:
    """How a file was read. Printing it says so in words; `hd.read_matrix` has an example."""

    path: str
    shape: tuple[int, ...]
    samples_in: str  # "rows" or "columns" of the file
    samples: tuple[str, ...] | None = None  # their names, if the file has them
    variables: tuple[str, ...] | None = None
    dropped: tuple[str, ...] = ()  # the incomplete variables, by name or else by position from 1
    labels: dict[str, tuple[str, ...]] = dataclasses.field(default_factory=dict)  # the columns set aside
    separator: str | None = None
    decimal: str | None = None
    header_line: int | None = None  # counted from 1
    skipped_lines: tuple[int, ...] = ()  # those within or below the table are not listed if empty

    def __repr__(self) -> str:
        n, d = self.shape
        text = f"Read {n:,} samples (the file's {self.samples_in}) of {d:,} variables from {Path(self.path).name}."
        if self.separator:
            text += f" It has {SEPARATORS.get(self.separator, repr(self.separator))} between cells"
            text += ", decimal commas" if self.decimal == "," else ""
            text += f" and the header on line {self.header_line}." if self.header_line else " and no header."
        text += f" Columns set aside as labels: {_listed(list(map(brief, self.labels)))}." if self.labels else ""
        runs = np.split(self.skipped_lines, np.flatnonzero(np.diff(self.skipped_lines) > 1) + 1)
        spans = [f"{run[0]}-{run[-1]}" if len(run) > 1 else f"{run[0]}" for run in runs if len(run)]
        text += f" Lines skipped: {_listed(spans)}." if spans else ""
        return text + (f" Variables dropped for missing values: {_listed(self.dropped)}." if self.dropped else "")


class Matrix(np.ndarray):
    """A NumPy array with samples in rows, whose `source` says how it was read. Arithmetic gives plain arrays."""

    source: Source | None = None

    def __array_wrap__(self, array: np.ndarray, context: object = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else array if array is self else np.asarray(array)


def _as_list(value: Iterable[Column] | Column | None) -> list[Column]:
    entries = (list(value) or ["none"]) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    return ["none" if str(entry).lower() == "none" else entry for entry in entries if entry is not None]


def _finish(contents: Contents, path: str, options: Options) -> Matrix:
    """The matrix with samples in rows, less the incomplete variables if they are to be dropped."""
    values, samples_in, samples, variables, layout = contents
    if values.ndim != 2 or min(values.shape) < 2 or values.dtype.kind not in "biuf":
        raise InputError(f"it must hold a matrix of numbers, 2 × 2 or more, not {values.shape} of {values.dtype}")
    samples_in = options.samples or samples_in or ("rows" if len(values) <= values.shape[1] else "columns")
    if not layout and (options.columns or options.labels):  # an array; a table has had its columns picked
        kept = pick_columns(options, [*variables] or [""] * values.shape[1], np.ones(values.shape[1], bool))[0]
        values, variables = values[:, kept], tuple(compress(variables, kept))
    if samples_in == "columns":
        values, samples, variables = values.T, variables, samples
    kept = np.isfinite(values).all(0) if options.missing == "drop" else np.ones(1, bool)
    if not kept.any():
        raise InputError(f"no variable is complete; sample {np.isfinite(values).sum(1).argmin() + 1} has the most gaps")
    if dropped := tuple(variables[j] if variables else str(j + 1) for j in np.flatnonzero(~kept)):
        values, variables = values[:, kept], tuple(compress(variables, kept))
    if dropped and layout and samples_in == "columns":
        layout["labels"] = {name: tuple(compress(cells, kept)) for name, cells in layout["labels"].items()}
    matrix = values.view(Matrix)
    matrix.source = Source(path, values.shape, samples_in, samples or None, variables or None, dropped, **layout or {})
    return matrix


def read_matrix(
    path: str | os.PathLike[str],
    columns: Iterable[Column] | Column | None = None,
    missing: str = "refuse",
    *,
    samples: str | None = None,
    labels: Iterable[Column] | Column | None = None,
    header: bool | None = None,
    skip: Iterable[int] | int | None = None,
    key: str | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8-sig",
) -> Matrix:
    """The data matrix in a file. Where its layout is in doubt, the refusal names the option that settles it.

    Args:
        path: delimited text or a .npy file, gzipped or not; or a .npz, .mat, .xlsx, .parquet or .h5ad file.
        columns: those that hold the data, as a pattern such as "LFQ*", or a list of names or positions from 1.
        missing: "refuse" a missing value, or "drop" its variable.
        samples: "rows" or "columns"; by default as the format or the labels say, or else the shorter axis.
        labels: more columns that are not data. With "none" among them, or with (), all other numbers are data.
        header, skip: whether a row names the columns, and which lines to pass over, counted from 1.
        key: the sheet, array or layer, in a file that holds several.
        separator, decimal, encoding: of a text file. A separator of " " stands for any white space.

    Returns:
        An (n, d) NumPy array with samples in rows, whose `source` says how it was read.

    >>> _ = (path := getfixture("tmp_path") / "x.csv").write_text("gene,a,b\\nTP53,1,2\\nMYC,5,3\\nKRAS,4,8")
    >>> read_matrix(path).tolist(), read_matrix(path).source.samples
    ([[1.0, 5.0, 4.0], [2.0, 3.0, 8.0]], ('a', 'b'))
    """
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"path must name a file, not {brief(path)}")
    if separator is not None and not (isinstance(separator, str) and len(separator) == 1 and separator not in '"\r\n'):
        raise InputError(f"separator must be one character, not {brief(separator)}")
    samples = None if samples is None else choice("samples", samples, ("rows", "columns"))
    decimal = None if decimal is None else choice("decimal", decimal, (".", ","))
    missing, header = choice("missing", missing, ("refuse", "drop")), None if header is None else flag("header", header)
    skipped = {integer("skip", line) for line in _as_list(skip) if line != "none"}
    options = Options(samples, _as_list(columns), _as_list(labels), missing, header, skipped, separator, decimal)
    try:
        return _finish(read_file(Path(path).expanduser(), key, encoding, options), os.fspath(path), options)
    except (InputError, MemoryError) as error:
        cause = error if isinstance(error, InputError) else "it does not fit in memory; a plain .npy file need not"
        raise InputError(f"{os.fspath(path)}: {cause}") from None
