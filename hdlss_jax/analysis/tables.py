"""Tables as CSV, Markdown and LaTeX. Text stays text in each."""

import math
import os
import re
from pathlib import Path

import pandas as pd

from hdlss_jax._checks import InputError, brief, check_output, check_path
from hdlss_jax._text import with_error
from hdlss_jax.analysis.latex import booktabs
from hdlss_jax.analysis.layout import Layout
from hdlss_jax.analysis.wide import EstimateTable


def text_rows(table: pd.DataFrame) -> list[list[str]]:
    """The header and rows as text, with each standard error beside its estimate."""
    errors = {name: f"{name}_se" for name in table if f"{name}_se" in table}
    errors |= {name: "se" for name in ("slope", "value") if {name, "se"} <= set(table)}
    columns = []
    for name in (name for name in table if name not in errors.values()):
        spread = table[errors[name]] if name in errors else [math.nan] * len(table)
        cells = (with_error(x, se) if isinstance(x, float) else x for x, se in zip(table[name], spread, strict=True))
        columns.append([" ".join(str(cell).split()) for cell in (name, *cells)])
    return [list(row) for row in zip(*columns, strict=True)]


def _layout(table: pd.DataFrame) -> Layout:
    if isinstance(table, EstimateTable):
        return table.layout()
    header, *rows = text_rows(_with_index(table))
    return Layout([], [[]] * len(rows), [[name] for name in header], rows)


def _with_index(table: pd.DataFrame) -> pd.DataFrame:
    return table.reset_index() if any(table.index.names) else table


def _csv(table: pd.DataFrame) -> str:
    def inert(value: object) -> object:  # a spreadsheet would run it as a formula
        return "'" + value if isinstance(value, str) and value.lstrip().startswith(tuple("=+-@")) else value

    flat = _with_index(table.with_error_columns() if isinstance(table, EstimateTable) else table)
    return flat.map(inert).rename(columns=inert).to_csv(index=False, lineterminator="\n")


def _markdown(table: pd.DataFrame) -> str:
    layout = _layout(table)
    header = layout.names + [", ".join(filter(None, levels)) for levels in layout.headings]  # it allows one row of them
    header, *rows = (
        [re.sub(r"([\\`*_\[\]<>|$~&])", r"\\\1", " ".join(cell.split())) for cell in row]
        for row in (header, *layout.body_rows())
    )
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *rows))


def _latex(table: pd.DataFrame) -> str:
    return booktabs(_layout(table), as_math=isinstance(table, EstimateTable))


_WRITERS = {".csv": _csv, ".md": _markdown, ".tex": _latex}


def check_table_path(name: str, path: str | os.PathLike[str]) -> Path:
    """A path whose ending names one of the formats."""
    if check_path(name, path) and Path(path).suffix.lower() not in _WRITERS:
        raise InputError(f"{name} must end in {', '.join(_WRITERS)}; got {brief(str(path))}")
    path = Path(path).expanduser()
    check_output(name, path)
    return path


def export(table: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    """Write a table from `table`, `summarize` or `rates` to a .csv, .md or .tex file.

    CSV keeps every digit. The others round each estimate to its standard error, which follows in brackets.
    LaTeX needs the package booktabs.

    Args:
        table: a data frame. A column `NAME_se` holds the standard errors of the column `NAME`.
        path: the file to write or replace. Its ending gives the format.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     export(pd.DataFrame({"mean": [0.33217], "mean_se": [0.0026]}), f"{folder}/table.md")
    ...     Path(folder, "table.md").read_text().splitlines()[-1]
    '| 0.3322 (0.0026) |'
    """
    if not isinstance(table, pd.DataFrame):
        raise InputError(f"table must be a data frame, such as hd.summarize(ds), not {brief(table)}")
    path = check_table_path("path", path)
    path.write_text(_WRITERS[path.suffix.lower()](table), encoding="utf-8")
