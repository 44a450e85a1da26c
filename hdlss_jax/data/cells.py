"""Lines of delimited text as a grid of cells: the separator, the decimal mark, and what each cell holds."""

import contextlib
import csv
import dataclasses
import functools
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np

from hdlss_jax._checks import InputError, brief

SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}
NUMBER, EMPTY, MISSING, MISTYPED, TEXT = range(5)

_MISSING = re.compile(
    r"n[./]?[ad]\.?|[-+]?(nan|inf(inity)?)|null|none|missing|<na>|#[a-z/0]+[!?]?|[-–—.?*]+"
    r"|[<>]? ?[lu]?lo[dq]|b[dq]l|blq|filtered",
    re.I,
)
_NUMERIC = re.compile(r"[-+−(<>$€£ ]*[.,]?\d[\d.,'\s]*(e[-+]?\d+)?[-)%$€£* ]*", re.I)
_PLAIN = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_DATE = re.compile(r"\d\d?\.\d\d?\.\d{4}")
_WORDS = re.compile(r'"[^"]*"(?!\S)|\S+')
_PART = "\0"  # between the cells of a parted line; no file holds it
_SWAP = str.maketrans(",.", ".,")
_BLOCK_CELLS, _FEW_CELLS = 2**16, 2**9
_CUT = 2000


def split(line: str, separator: str, most: int = -1) -> list[str]:
    """One line's cells. Lines are split one by one, so that a stray quote cannot swallow the rows after it."""
    if '"' not in line or separator == _PART:
        return line.split(None if separator == " " else separator, most)
    if separator != " ":
        with contextlib.suppress(csv.Error):
            return next(csv.reader([line], delimiter=separator, skipinitialspace=True, strict=True))
    return [cell.strip().strip('"') for cell in (_WORDS.findall(line) if separator == " " else line.split(separator))]


def _pick(lines: Iterable[str], separator: str, columns: list[int]) -> Iterator[str]:
    """Some cells of each line in turn. Lines are split no further than need be, and a short one has empty cells."""
    reach = max(columns) + 1
    for line in lines:
        cells = split(line, separator, reach)
        for column in columns:
            yield cells[column].strip() if column < len(cells) else ""


def _spread(lines: list[str]) -> list[str]:
    """Up to 100 lines from all over the file, cut short."""
    return [line[:_CUT] for line in lines[:: -(-len(lines) // 100)]]


def find_separator(lines: list[str]) -> str:
    """The separator that leaves the fewest characters outside numbers, and splits most lines."""
    sample = _spread(lines)

    def merit(separator: str) -> int:
        rows = [split(line, separator) for line in sample]
        cells = (cell.strip() for row in rows if len(row) > 1 for cell in row)
        # "1,5;2,5" split at commas also holds numbers, but fewer of its characters are in them.
        return sum(len(cell) + 1 for cell in cells if _NUMERIC.fullmatch(cell) and " " not in cell)

    merits = {separator: merit(separator) for separator in SEPARATORS}
    # Spaces after commas make both look right, so the earlier one wins a close contest.
    return next(separator for separator, value in merits.items() if value >= 0.7 * max(merits.values()))


def _grouped(mark: str) -> re.Pattern[str]:
    """Numbers with thousands separators, given the decimal mark."""
    other = "," if mark == "." else "."
    return re.compile(rf"[-+]?[1-9]\d{{0,2}}([{other}'\s]\d{{3}})+([{mark}]\d*)?")


def _ambiguous(cell: str, place: str = "") -> InputError:
    doubt = "may hold a decimal mark or a thousands separator"
    return InputError(f"{place}{brief(cell)} {doubt}; set decimal to '.' or ','")


def find_decimal(lines: list[str], separator: str, given: str | None) -> tuple[str, bool]:
    """The decimal mark, and whether thousands are grouped."""
    # A line that was cut short may end in part of a number.
    cells = [cell.strip() for line in _spread(lines) for cell in split(line, separator)[: -(len(line) == _CUT) or None]]
    cells = [cell for cell in cells if _NUMERIC.fullmatch(cell)]
    proof, doubtful, grouped = {}, {}, {}
    for mark, other in (".,", ",."):
        as_decimal, as_group = re.compile(rf"[-+−]?\d*[{mark}]\d+([eE][-+]?\d+)?"), _grouped(other)
        doubtful[mark] = [cell for cell in cells if as_decimal.fullmatch(cell) and as_group.fullmatch(cell)]
        own = _grouped(mark)
        grouped[mark] = sum(bool(own.fullmatch(cell)) and not re.fullmatch(r"[-+]?\d+[.,]\d+", cell) for cell in cells)
        proof[mark] = sum(bool(as_decimal.fullmatch(cell)) for cell in cells) - len(doubtful[mark]) + grouped[mark]
    if given:  # 5.123 among decimal commas is a slip, unless other cells show that thousands are grouped
        return given, grouped[given] > 0 or not (proof[given] or doubtful[given])
    mark = max(".,", key=lambda mark: proof[mark] + len(doubtful[mark]) * (not grouped["," if mark == "." else "."]))
    # Decimal commas go with semicolons. Elsewhere 1,234 may as well be a count.
    if mark == "," and separator != ";" and doubtful[mark] and not proof[mark]:
        raise _ambiguous(doubtful[mark][0])
    return mark, grouped[mark] > 1


_GROUPED = _grouped(".")


def _read_cell(cell: str, grouped: bool) -> tuple[float, int]:
    """The value, or NaN, and the kind of a cell whose decimal mark is a point."""
    text = cell.replace("−", "-")
    if not text[:1].isalpha():
        if (grouped or "." in text) and _GROUPED.fullmatch(text):
            text = re.sub(r"[,'\s]", "", text)
        if _PLAIN.fullmatch(text) and math.isfinite(value := float(text)):
            return value, NUMBER
        if not text or _DATE.fullmatch(text):
            return math.nan, TEXT if text else EMPTY
    return math.nan, MISSING if _MISSING.fullmatch(text) else MISTYPED if _NUMERIC.fullmatch(text) else TEXT


def _parted(line: str, separator: str, decimal: str) -> str:
    """A line without its quotes, with `_PART` between its cells and with points for decimal marks."""
    line = _PART.join(split(line, separator)) if separator == " " or '"' in line else line.replace(separator, _PART)
    return line.translate(_SWAP) if decimal == "," else line


def _load(lines: list[str], columns: list[int]) -> np.ndarray | None:
    """Some columns by NumPy's parser, if they hold nothing but finite numbers."""
    try:
        values = np.loadtxt(lines, delimiter=_PART, comments=None, usecols=columns, ndmin=2)
    except ValueError:
        return None
    return values if len(values) == len(lines) and np.isfinite(values).all() else None


def _convert(lines: list[str], plain: np.ndarray, grouped: bool, values: np.ndarray, kinds: np.ndarray) -> None:
    """Fill in the cells of parted lines. The `plain` columns are read at once, in all but the lines that resist it."""
    loaded = _load(lines, np.flatnonzero(plain).tolist()) if plain.any() and all(lines) else None
    if loaded is None and len(lines) > 1 and values.size > _FEW_CELLS:
        for part in (slice(len(lines) // 2), slice(len(lines) // 2, None)):
            _convert(lines[part], plain, grouped, values[part], kinds[part])
        return
    if loaded is not None:
        values[:, plain], kinds[:, plain] = loaded, NUMBER
    if rest := np.flatnonzero(~plain | (loaded is None)).tolist():
        found = zip(*(_read_cell(cell, grouped) for cell in _pick(lines, _PART, rest)), strict=True)
        values[:, rest], kinds[:, rest] = (np.reshape(part, (len(lines), -1)) for part in found)


def _plain_columns(lines: list[str], width: int) -> np.ndarray:
    """Which columns hold plain numbers in most of a few parted lines. A wide table is judged by its ends."""
    ends = sorted({*range(width)[:_FEW_CELLS], *range(width)[-_FEW_CELLS:]})
    found = [bool(_PLAIN.fullmatch(cell)) for cell in _pick(lines, _PART, ends)]
    plain = np.ones(width, bool)
    plain[ends] = np.reshape(found, (len(lines), -1)).mean(0) > 0.5
    return plain


@dataclasses.dataclass(frozen=True)
class Grid:
    """The lines that are not empty, cut or padded to the width of most rows of numbers.

    Attributes:
        numbers: each line's number in the file, from 1.
        sizes: each line's own count of cells, less any empty ones past the width.
        guessed: whether the decimal mark was found, not given.
        values, kinds: each cell's number or NaN, and what it holds.
    """

    lines: list[str]
    numbers: list[int]
    separator: str
    decimal: str
    guessed: bool
    sizes: np.ndarray
    values: np.ndarray
    kinds: np.ndarray

    def row(self, index: int) -> list[str]:
        """The text of one row, padded to the width."""
        cells = [cell.strip() for cell in split(self.lines[index], self.separator)]
        return cells + [""] * (self.values.shape[1] - len(cells))

    def columns(self, rows: np.ndarray, columns: list[int]) -> list[tuple[str, ...]]:
        """The text of some columns."""
        cells = list(_pick((self.lines[row] for row in rows.tolist()), self.separator, columns))
        return [tuple(cells[place :: len(columns)]) for place in range(len(columns))]

    @functools.cached_property
    def comments(self) -> np.ndarray:
        """Which lines start as comments do."""
        return np.array([line.lstrip('" ').startswith(("#", "!")) for line in self.lines])


def check_thousands(grid: Grid, rows: np.ndarray, columns: np.ndarray) -> None:
    """Refuse data that are all like 741 or 5.837, and of both kinds: they may be counts with grouped thousands."""
    pattern = re.compile(rf"[-+−]?[1-9]\d{{0,2}}[{grid.decimal}]\d{{3}}")
    first, marked = None, 0
    for row in rows if grid.guessed else ():
        if (np.abs(grid.values[row, columns]) >= 1000).any():
            return
        if grid.decimal not in grid.lines[row]:
            continue
        cells = grid.row(row)
        for column in columns:
            if grid.decimal in cells[column]:
                if not pattern.fullmatch(cells[column]):
                    return
                first, marked = first or (cells[column], f"line {grid.numbers[row]}: "), marked + 1
    if first and marked < len(rows) * len(columns):
        raise _ambiguous(*first)


def _width(lines: list[str], separator: str) -> int:
    """The usual number of cells in a row of numbers."""
    votes: Counter[int] = Counter()
    for line in lines[:: -(-len(lines) // 200)]:
        cells = split(line, separator)
        votes[len(cells)] += sum(bool(_NUMERIC.fullmatch(cell.strip())) for cell in cells[:200])
    return votes.most_common(1)[0][0]


def _mend(lines: dict[int, str], separator: str, width: int) -> None:
    """Join the lines of a row in which a quoted cell holds line breaks. Two full rows are never joined."""
    numbers = list(lines)
    for place, number in enumerate(numbers):
        if number not in lines or lines[number].count('"') % 2 == 0:
            continue
        following = numbers[place + 1 : place + 20]
        end = next((i for i, later in enumerate(following, 1) if lines[later].count('"') % 2), 0)
        parts = [lines[line] for line in (number, *following[:end])]
        full = sum(part.count(separator) >= width - 1 for part in parts)
        if end and full <= 1 and len(split(" ".join(parts), separator)) == width:
            lines[number] = " ".join(parts)
            for later in following[:end]:
                del lines[later]


def _size(line: str, width: int) -> int:
    """A parted line's count of cells, less any empty ones past the width."""
    size = line.count(_PART) + 1
    return size if size <= width or "".join(line.split(_PART)[width:]).strip() else width


def read_grid(text: list[str], separator: str | None, decimal: str | None) -> Grid:
    """Split and convert a file's lines."""
    kept = {number: line for number, line in enumerate(text, 1) if line.strip(' \t,;|"\x1a\xa0')}
    lines = list(kept.values())
    if not lines:
        raise InputError("it is empty")
    separator = separator or find_separator(lines)
    guessed = decimal is None
    decimal, grouped = find_decimal(lines, separator, decimal)
    width = _width(lines, separator)
    _mend(kept, separator, width)
    numbers, lines = list(kept), list(kept.values())
    sizes, values = np.empty(len(lines), int), np.empty((len(lines), width))
    kinds, step = np.empty(values.shape, np.int8), max(1, _BLOCK_CELLS // width)
    plain = _plain_columns([_parted(lines[len(lines) * i // 4], separator, decimal) for i in (1, 2, 3)], width)
    for start in range(0, len(lines), step):
        rows = slice(start, start + step)
        block = [_parted(line, separator, decimal) for line in lines[rows]]
        sizes[rows] = [_size(line, width) for line in block]
        _convert(block, plain, grouped, values[rows], kinds[rows])
    return Grid(lines, numbers, separator, decimal, guessed, sizes, values, kinds)
