"""A data matrix from a file, with a record of how it was read."""

import dataclasses
import gzip
import os
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hdlss_jax._checks import InputError, brief, choice, flag
from hdlss_jax.data.cells import SEPARATORS, read_grid
from hdlss_jax.data.table import find_table


def _listed(items: Sequence[str]) -> str:
    return ", ".join(items[:6]) + (f" and {len(items) - 6} more" if len(items) > 6 else "")


@dataclasses.dataclass(frozen=True, repr=False)
class Source:
    """How a file was read. Printing it says so in words.

    Attributes:
        samples_in: "rows" or "columns" of the file.
        samples, variables: their names, if the file has them.
        labels: the columns that were set aside, by name.
        header_line, skipped_lines: line numbers from 1. Empty lines are not listed.
    """

    path: str
    shape: tuple[int, int]
    samples_in: str
    samples: tuple[str, ...] | None = None
    variables: tuple[str, ...] | None = None
    labels: dict[str, tuple[str, ...]] = dataclasses.field(default_factory=dict)
    separator: str | None = None
    decimal: str | None = None
    header_line: int | None = None
    skipped_lines: tuple[int, ...] = ()

    def __repr__(self) -> str:
        n, d = self.shape
        parts = [f"Read {n:,} samples (the file's {self.samples_in}) of {d:,} variables from {Path(self.path).name}."]
        if self.separator:
            header = f"the header on line {self.header_line}" if self.header_line else "no header"
            marks = ", decimal commas" * (self.decimal == ",")
            parts.append(f"It has {SEPARATORS.get(self.separator, repr(self.separator))} between cells{marks}")
            parts.append(f"and {header}.")
            parts.append(f"Columns set aside as labels: {_listed([brief(name) for name in self.labels]) or 'none'}.")
        if self.skipped_lines:
            runs = np.split(self.skipped_lines, np.flatnonzero(np.diff(self.skipped_lines) > 1) + 1)
            spans = [f"{run[0]}-{run[-1]}" if len(run) > 1 else f"{run[0]}" for run in runs]
            parts.append(f"Lines skipped: {_listed(spans)}.")
        return " ".join(parts)


class Matrix(np.ndarray):
    """A NumPy array with samples in rows, whose `source` says how it was read. Arithmetic gives plain arrays."""

    source: Source | None = None

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else array if array is self else np.asarray(array)


def _read(path: Path, encoding: str) -> np.ndarray | list[str]:
    """The array in a NumPy file, or the lines of any other."""
    zipped = path.suffix.lower() == ".gz"
    opener: Any = gzip.open if zipped else open
    try:
        if path.name.lower().endswith((".npy", ".npy.gz")):
            with opener(path, "rb") as file:
                return np.lib.format.read_array(file) if zipped else np.lib.format.open_memmap(path, "r")
        with opener(path, "rt", encoding=encoding, errors="replace") as file:
            lines = [line.rstrip("\n") for line in file]
    except (ValueError, EOFError, LookupError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"it cannot be read: {error}") from None
    for number, line in enumerate(lines, 1):
        if "\0" in line:
            raise InputError(f"line {number} holds a null byte; save it as CSV, or if it is UTF-16 set encoding")
    return lines


def read_matrix(
    path: str | os.PathLike[str],
    *,
    samples: str | None = None,
    labels: Iterable[str | int] | str | int | None = None,
    header: bool | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8-sig",
) -> Matrix:
    """The (n, d) matrix in a `.npy` file, which is memory-mapped, or in delimited text. Either may end in `.gz`.

    Titles, headers and label columns are found and set aside, and the result's `source` lists them.
    A cell that is missing or mistyped is refused with its line and column.

    Args:
        path: the file.
        samples: "rows" or "columns"; by default the shorter axis.
        labels: columns that are not data, by name or counted from 1, besides those that are recognised.
            With "none" among them, or with (), all other columns of numbers are data.
        header: whether a row names the columns.
        separator: the character between cells; " " stands for any white space.
        decimal: "." or ",".
        encoding: of a text file.
    """
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"path must name a file, not {brief(path)}")
    samples = None if samples is None else choice("samples", samples, ("rows", "columns"))
    decimal = None if decimal is None else choice("decimal", decimal, (".", ","))
    header = None if header is None else flag("header", header)
    if separator is not None and not (isinstance(separator, str) and len(separator) == 1 and separator not in '"\r\n'):
        raise InputError(f"separator must be one character, not {brief(separator)}")
    if labels is not None:
        labels = list(labels) if isinstance(labels, Iterable) and not isinstance(labels, str) else [labels]
    details: dict[str, Any] = {}
    names: tuple[Any, Any] = None, None
    try:
        values = _read(Path(path).expanduser(), encoding)
        if isinstance(values, list):
            grid = read_grid(values, separator, decimal)
            table = find_table(grid, header, labels)
            values, names = table.values, (table.row_names, table.column_names)
            details = {"labels": table.labels, "header_line": table.header_line, "skipped_lines": table.skipped}
            details |= {"separator": grid.separator, "decimal": grid.decimal}
        elif labels:
            raise InputError("labels applies to text files only")
        if values.ndim != 2 or min(values.shape) < 2 or values.dtype.kind not in "biuf":
            raise InputError(f"it must hold a matrix of numbers, 2 × 2 or more, not {values.shape} of {values.dtype}")
    except InputError as error:
        raise InputError(f"{os.fspath(path)}: {error}") from None
    except MemoryError:
        raise InputError(f"{os.fspath(path)}: it does not fit in memory; a plain .npy file need not") from None
    samples = samples or ("rows" if len(values) <= values.shape[1] else "columns")
    if samples == "columns":
        values, names = values.T, names[::-1]
    matrix = values.view(Matrix)
    matrix.source = Source(os.fspath(path), (len(matrix), matrix.shape[1]), samples, *names, **details)
    return matrix
