"""Tables as CSV, Markdown and LaTeX. Text stays text in each."""

import math
import os
import re
from pathlib import Path

import pandas as pd

from hdlss_jax._checks import InputError, brief, check_path

_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "*": "{*}"}
_LATEX |= {sign: "\\" + sign for sign in "&%$#_{}"}
_EXACT = 1e-12  # a smaller relative error is rounding, so the value is shown as exact


def _exponent(value: float, digits: int) -> int:
    """The power of ten of a value's first digit, once it is rounded to so many digits."""
    return int(f"{value:.{digits - 1}e}".partition("e")[2])


def with_error(value: float, error: float) -> str:
    """The value to the second digit of its standard error, and that error in brackets."""
    if math.isfinite(value) and math.isinf(error):
        return f"{value:.3g} (inf)"
    if not (math.isfinite(value) and error > _EXACT * abs(value)):
        return "" if math.isnan(value) else f"{value:.6g}"
    last = _exponent(error, 2) - 1
    value = round(value, -last) + 0.0  # first, since rounding may carry into a new digit; and never −0
    text = f"{value:#.{_exponent(value, 15) - last + 1}g}" if value else "0"
    return f"{text} ({error:#.2g})".replace(". ", " ").replace(".e", "e").replace(".)", ")")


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


def _csv(table: pd.DataFrame) -> str:
    def inert(value: object) -> object:  # a spreadsheet would run it as a formula
        return "'" + value if isinstance(value, str) and value.lstrip().startswith(tuple("=+-@")) else value

    return table.map(inert).rename(columns=inert).to_csv(index=False, lineterminator="\n")


def _markdown(table: pd.DataFrame) -> str:
    header, *rows = ([re.sub(r"([\\`*_\[\]<>|$~&])", r"\\\1", cell) for cell in row] for row in text_rows(table))
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *rows))


def _latex(table: pd.DataFrame) -> str:
    rows, signs = text_rows(table), str.maketrans(_LATEX)
    header, *lines = (" & ".join(cell.translate(signs) for cell in row) + r" \\" for row in rows)
    start, rule = rf"\begin{{tabular}}{{{'l' * len(rows[0])}}}", r"\hline"
    return "\n".join([start, rule, header, rule, *lines, rule, r"\end{tabular}", ""])


_WRITERS = {".csv": _csv, ".md": _markdown, ".tex": _latex}


def check_table_path(name: str, path: str | os.PathLike[str]) -> Path:
    """A path whose ending names one of the formats."""
    if check_path(name, path) and Path(path).suffix.lower() not in _WRITERS:
        raise InputError(f"{name} must end in {', '.join(_WRITERS)}; got {brief(str(path))}")
    return Path(path).expanduser()


def export(table: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    """Write a table from `summarize` or `rates` to a .csv, .md or .tex file.

    CSV keeps every digit. The others round each estimate to its standard error, which follows in brackets.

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
    flat = table.reset_index() if any(table.index.names) else table
    path.write_text(_WRITERS[path.suffix.lower()](flat), encoding="utf-8")
