"""Lines of delimited text as cells: the separator, the decimal mark, and what each cell holds."""

import contextlib
import csv
import io
import re
from collections import Counter
from itertools import compress, pairwise, repeat

import numpy as np

from hdlss_jax._checks import InputError, brief

SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}
NUMBER, EMPTY, MISSING, MISTYPED, TEXT = range(5)
JOINT = "\x01"  # replaces the separator once quotes are resolved; no cell holds it
BLANK = f' \t,;|"\x1a\xa0{JOINT}-'  # a line of nothing else is empty
Lines = dict[int, str]  # by their numbers in the file, from 1

_UNDETECTED = "[<>]? ?[lu]?lo[dq]|b[dq]l|blq|filtered|missing"
_MISSING = re.compile(rf"<?n[./]?[ad][.>]?|[-+]?(nan|inf)|null|none|#[a-z/0]+[!?]?|[-–—.?*]+|{_UNDETECTED}", re.I)
_DATE, _WITH_UNIT = r"\d\d?\.\d\d?\.\d{4}$", r"-?\d+[.,]\d+ [^\W\d][\w/]{0,5}"
_DIGITS = re.compile(rf"(?!{_DATE})[-+−(<>$€£ ]*[.,]?\d[\d.,'\s]*(e[-+]?\d+)?[-)%$€£* ]*|{_WITH_UNIT}", re.I)
_PLAIN = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([,'\s]\d{3})+(\.\d*)?")
_SWAP_MARKS = str.maketrans(",.", ".,")
_SAMPLE_LINES, _SAMPLE_CHARACTERS = 50, 1000  # enough to show how a file is written, at no cost in time
_FEW_CELLS = 2**9  # this few are read one by one faster than by another call to a parser
_MANY_CELLS, _LONG_TABLE = 2**21, 1000  # the most cells to copy at once, and the fewest lines that repay pandas


def _joined(line: str, separator: str) -> str:
    """A line with JOINT between its cells. Each is split alone, so that a stray quote cannot swallow those after it."""
    if separator == " ":
        return JOINT.join(re.findall(r'"[^"]*"(?!\S)|\S+', line) if '"' in line else line.split()).replace('"', "")
    if '"' in line and separator != JOINT:
        with contextlib.suppress(csv.Error):
            return JOINT.join(next(csv.reader([line], delimiter=separator, skipinitialspace=True, strict=True)))
    return line.replace(separator, JOINT).replace('"', "")


def _numbers_in(line: str, separator: str) -> list[str]:
    """The cells near the start of a line that look like numbers."""
    cells = _joined(line[:_SAMPLE_CHARACTERS], separator).split(JOINT)[: -1 if len(line) > _SAMPLE_CHARACTERS else None]
    return [cell.strip() for cell in cells if _DIGITS.fullmatch(cell.strip())]


def _find_separator(lines: list[str]) -> str:
    """The separator that leaves most characters in numbers, over the lines that it cuts into equally many cells."""
    unquoted, merits = [re.sub('"[^"]*"', "x", line) for line in lines], {}
    for separator in SEPARATORS:
        totals: Counter[int] = Counter()
        for line, bare in zip(lines, unquoted, strict=True):
            if cuts := len(bare.split()) - 1 if separator == " " and " " in bare else bare.count(separator):
                totals[cuts] += sum(len(cell) + 1 for cell in _numbers_in(line, separator) if " " not in cell)
        merits[separator] = max(totals.values(), default=0)
    # Spaces after commas make both look right, so the earlier one wins a close contest. Labels hold no tabs.
    return next(mark for mark in merits if merits[mark] >= (0.1 if mark == "\t" else 0.7) * max(merits.values()))


def _find_decimal(numbers: list[str], given: str | None) -> tuple[str, bool]:
    """The decimal mark that reads most of the numbers, and whether their thousands are grouped."""
    spelt = {".": numbers, ",": [cell.translate(_SWAP_MARKS) for cell in numbers]}
    plain, grouped = ({m: len([*filter(form.fullmatch, spelt[m])]) for m in ".,"} for form in (_PLAIN, _GROUPED))
    mark = given or max(".,", key=lambda mark: (plain[mark] + grouped[mark], plain[mark]))
    # A lone 5.123 among decimal commas is a slip, and not five thousand.
    return mark, grouped[mark] > 1 or bool(given and not any(given in cell for cell in numbers))


def _read_cell(cell: str, grouped: bool) -> tuple[float, int]:
    """The value, or NaN, and the kind of a cell whose decimal mark is a point."""
    if (text := cell.strip().replace("−", "-"))[:1].isalpha():
        return np.nan, MISSING if _MISSING.fullmatch(text) else TEXT
    if (grouped or "." in text) and _GROUPED.fullmatch(text):
        text = re.sub(r"[,'\s]", "", text)
    if _PLAIN.fullmatch(text) and abs(value := float(text)) < np.inf:
        return value, NUMBER
    kind = MISSING if _MISSING.fullmatch(text) else MISTYPED if _DIGITS.fullmatch(text) else TEXT
    return np.nan, kind if text else EMPTY


def _pick(lines: list[str], columns: list[int]) -> list[str]:
    """Some cells of each line in turn. Lines are split no further than need be, and a short one has empty cells."""
    rows = map(str.split, lines, repeat(JOINT), repeat(max(columns) + 1))
    return [row[column] if column < len(row) else "" for row in rows for column in columns]


def _parse(lines: list[str], columns: list[int]) -> np.ndarray:
    """Columns of plain numbers, or a ValueError. pandas takes gaps too, but is slow to load and on wide tables."""
    try:
        return np.loadtxt(lines, delimiter=JOINT, comments=None, usecols=columns, ndmin=2)
    except ValueError:
        if len(lines) < max(_LONG_TABLE, len(columns)):
            raise
    import pandas as pd

    exact = {"float_precision": "round_trip"} if np.lib.NumpyVersion(pd.__version__) < "3.1.0" else {}
    form = {"sep": JOINT, "header": None, "quoting": csv.QUOTE_NONE, "skip_blank_lines": False}
    return pd.read_csv(io.StringIO("\n".join(lines)), usecols=columns, dtype=float, **form, **exact).to_numpy()


def _join_broken_lines(lines: Lines, separator: str, width: int) -> None:
    """Join the lines of a row in which a quoted cell holds line breaks. Two full rows are never joined."""
    unclosed = [number for number, line in lines.items() if '"' in line and line.count('"') % 2]
    for first, last in pairwise(unclosed):
        parts = [number for number in range(first, last + 1) if number in lines]
        if first in lines and sum(lines[part].count(separator) >= width - 1 for part in parts) <= 1:
            lines[first] = " ".join([lines[first], *map(lines.pop, parts[1:])])


class Cells:
    """A table's `values` (NaN for no number) and `kinds`, cut or padded to one `width` from each row's own `sizes`."""

    def __init__(self, lines: Lines, separator: str | None, decimal: str | None, is_declared: bool = False) -> None:
        if len(lines) < 2:
            raise InputError("it holds no table of numbers" if lines else "it is empty, or has no table")
        sample = list(lines.values())[:: -len(lines) // _SAMPLE_LINES]
        header = self.declared_header = next(iter(lines.values())) if is_declared else ""
        separator = separator or next((mark for mark in SEPARATORS if mark in header), None)
        self.separator = separator = JOINT if JOINT in sample[0] else separator or _find_separator(sample)
        numbers = [_numbers_in(line, separator) for line in sample]
        self.decimal, self._grouped = _find_decimal([cell for row in numbers for cell in row[-_SAMPLE_LINES:]], decimal)
        is_rich = 2 * (counts := np.array([len(row) for row in numbers])) >= counts.max()  # unlike a title
        sample = [_joined(line, separator) for line in list(compress(sample, is_rich))[-9:]]
        models = [_joined(header, separator).rstrip(BLANK)] if header else sample
        self.width = width = Counter(line.count(JOINT) + 1 for line in models).most_common(1)[0][0]
        _join_broken_lines(lines, separator, width)
        self.line_numbers, self.lines = np.array(list(lines)), [_joined(line, separator) for line in lines.values()]
        self.sizes = np.array([line.count(JOINT) + 1 for line in self.lines])
        self.sizes[[row for row in np.flatnonzero(self.sizes > width) if not any(self.row(int(row))[width:])]] = width
        self.values, self.kinds = np.empty((len(lines), width)), np.empty((len(lines), width), np.int8)
        # The sample shows which columns hold plain numbers. In a wide table the others lie near the ends.
        ends, plain = sorted({*range(width)[:_FEW_CELLS], *range(width)[-_FEW_CELLS:]}), np.ones(width, bool)
        is_number = [bool(_PLAIN.fullmatch(cell.strip().replace(",", "."))) for cell in _pick(sample, ends)]
        plain[ends] = np.reshape(is_number, (-1, len(ends))).mean(0) > 0.5
        # Titles and notes would spoil a long run of lines for the parser, so the first and last few go apart.
        starts = {0, *range(_SAMPLE_LINES, len(lines), _MANY_CELLS // width + 1), max(len(lines) - _SAMPLE_LINES, 0)}
        for start, stop in pairwise([*sorted(starts), len(lines)]):
            self._convert(start, stop, plain)

    def _convert(self, start: int, stop: int, plain: np.ndarray) -> None:
        """Fill in some rows. The `plain` columns are parsed at once, in all but the lines that resist it."""
        lines, values, kinds = self.lines[start:stop], self.values[start:stop], self.kinds[start:stop]
        lines = [line.translate(_SWAP_MARKS) for line in lines] if self.decimal == "," else lines
        try:
            finite = np.isfinite(parsed := _parse(lines, np.flatnonzero(plain).tolist()))
            values[:, plain], kinds[:, plain] = np.where(finite, parsed, np.nan), ~finite * np.int8(MISSING)
        except ValueError:
            if len(lines) > 1 and values.size > _FEW_CELLS:
                self._convert(start, (start + stop) // 2, plain)
                return self._convert((start + stop) // 2, stop, plain)
            plain = np.zeros_like(plain)
        if rest := np.flatnonzero(~plain).tolist():
            read = zip(*[_read_cell(cell, self._grouped) for cell in _pick(lines, rest)], strict=True)
            values[:, rest], kinds[:, rest] = (np.reshape(part, (len(lines), -1)) for part in read)

    def row(self, row: int) -> list[str]:
        """The text of one row, padded to the width."""
        cells = list(map(str.strip, self.lines[row].split(JOINT)))
        return cells + [""] * (self.width - len(cells))

    def columns(self, rows: np.ndarray, columns: list[int]) -> list[tuple[str, ...]]:
        """The text of some columns."""
        cells = _pick([self.lines[row] for row in rows.tolist()], columns) if columns else []
        return [tuple(map(str.strip, cells[place :: len(columns)])) for place in range(len(columns))]

    def refuse_grouped_counts(self, rows: np.ndarray, columns: np.ndarray) -> None:
        """Refuse data that are all like 741 or 5.837: they may be counts with grouped thousands."""
        either, marked = re.compile(rf"[-+−]?([1-9]\d{{0,2}}[{self.decimal}]\d{{3}}|\d{{1,3}})"), []
        for row in (row for row in rows.tolist() if self.decimal in self.lines[row]):
            cells = list(compress(self.row(row), columns & (self.kinds[row] == NUMBER)))
            if not all(map(either.fullmatch, cells)):
                return
            marked += [f"line {self.line_numbers[row]}: {brief(cell)}" for cell in cells if self.decimal in cell]
        # Three decimals in every cell are a fixed format, except for commas that no semicolons vouch for.
        fixed = len(marked) == (self.kinds[rows][:, columns] == NUMBER).sum()
        if marked and not (fixed and (self.decimal == "." or self.separator == ";")):
            raise InputError(f"{marked[0]} may hold a decimal mark or a thousands separator; set decimal to '.' or ','")
