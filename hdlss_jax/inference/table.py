"""Which rows and columns of a grid are the matrix, and which are titles, headers and labels."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hdlss_jax._checks import InputError, brief, integer
from hdlss_jax.inference.cells import EMPTY, MISSING, MISTYPED, NUMBER, TEXT, Grid

_CLASS_NAMES = r"labels?|class(es)?|groups?|target|batch|condition|outcome|response|status|sex|age|y"
_LABEL_NAME = re.compile(
    rf"{_CLASS_NAMES}|(.*[\W_]|gene|probe(set)?|sample|patient|subject|entrez(gene)?|feature|row)?(ids?|names?|index)"
    r"|id[\W_].*|unnamed: 0|#|no\.?|nr\.?|number|rows?|entrez(gene)?|genes?|probes?(et)?|samples?|features?|patient"
    r"|subject|symbol|description|notes?|comments?|remarks?|chr(om(osome)?)?|start|end|pos(ition)?|length|gweight"
    r"|wavelength|wavenumber|m/?z|ppm|time|year|date",
    re.I,
)
_SUMMARY_NAME = re.compile(r"((grand|sub) ?)?totals?:?|sum|mean|average", re.I)
_LONG = 30  # with this many rows, a pattern in a column is no accident


class Table(NamedTuple):
    """The matrix as it lies in the file, the names along its sides, and what was left out."""

    values: np.ndarray
    row_names: tuple[str, ...] | None
    column_names: tuple[str, ...] | None
    labels: dict[str, tuple[str, ...]]
    header_line: int | None
    skipped: tuple[int, ...]


def _whole(values: np.ndarray) -> np.ndarray:
    """Whether each column's numbers are all integers."""
    return ~(np.abs(values - np.rint(values)) > 0).any(0)


def _ordered(values: np.ndarray) -> bool:
    steps = np.diff(values)
    return bool((steps > 0).all() or (steps < 0).all())


def _counts_up(values: np.ndarray) -> bool:
    """Whether the values rise in equal steps, over enough of them to rule out chance."""
    steps = np.diff(values)
    enough = len(steps) >= 5 or (len(steps) >= 2 and values[0] in (0, 1) and steps[0] == 1)
    return bool(enough and steps[0] != 0 and np.allclose(steps, steps[0], rtol=1e-6, atol=0))


def _body(grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """The rows from the first row of numbers to the last, and which columns are mostly numbers."""
    numeric, width = (grid.kinds == NUMBER) | (grid.kinds == MISTYPED), grid.kinds.shape[1]
    comment = np.array([line.lstrip('" ').startswith(("#", "!")) for line in grid.lines])
    usual = (grid.sizes == width) & ~comment & numeric.any(1)
    usual = usual if usual.any() else grid.sizes == width
    columns = 2 * numeric[usual].sum(0) > usual.sum()
    filled = numeric[:, columns].sum(1)
    # A row of nothing but NA is data too, and is refused later.
    data = 2 * (filled + (grid.kinds[:, columns] == MISSING).sum(1)) > columns.sum()
    found = np.flatnonzero(data & ~comment if (data & ~comment).any() else data)
    if not len(found):
        raise InputError("it holds no table of numbers")
    first, last = found[0], found[-1]
    names = ~data & (2 * (grid.kinds[:, columns] == TEXT).sum(1) > columns.sum())
    # Numbers in a preamble, such as a count of rows, lie above the header.
    for row in np.flatnonzero(names[first:last] & ~comment[first:last])[:1] + first:
        if (grid.kinds[first:row, columns] != NUMBER).any(1).all():
            first = found[found > row][0]

    def belongs(row: int) -> bool:  # a label may start with #, and a row at either end may have lost most cells
        if comment[row] or filled[row]:
            return bool(data[row] if comment[row] else not names[row])
        # With no number at all, only a one-word label in a full row, with no gap before it, tells it from a note.
        adjacent = grid.numbers[row] == grid.numbers[row - 1] + 1 and grid.sizes[row] == width
        label = "".join(grid.row(row)[column] for column in np.flatnonzero(~columns)[:1])
        return bool(adjacent and (grid.kinds[row, columns] == EMPTY).all() and re.fullmatch(r"[\w.-]+", label))

    while last + 1 < len(data) and belongs(last + 1) and (grid.kinds[last + 1, columns] != TEXT).all():
        last += 1
    top = first
    while top and belongs(top - 1):
        top -= 1
    first = top if top and names[top - 1] else first
    rows = np.arange(first, last + 1)
    return rows[data[rows] | ~comment[rows]], columns


def _numbers_are_names(grid: Grid, rows: np.ndarray, columns: np.ndarray) -> bool:
    """Whether the first row of numbers is a header: of sample numbers, gene ids or wavelengths."""
    cells, kinds = grid.row(rows[0]), grid.kinds[rows[0]]
    top, rest = grid.values[rows[0], columns & (kinds == NUMBER)], grid.values[rows[1:]][:, columns]
    if len(rows) < 3 or len(set(top)) < len(top):
        return False
    if any(_LABEL_NAME.fullmatch(cells[column]) for column in np.flatnonzero(kinds == TEXT)):
        return True
    if not cells[0] and (not columns[0] or _whole(rest[:, :1])[0]):
        return True
    sorted_alone = len(top) >= 12 and _ordered(top) and not _ordered(rest[0])
    return _counts_up(top) or sorted_alone or bool(len(top) >= 5 and _whole(top) and not _whole(rest.T).any())


def _header(grid: Grid, rows: np.ndarray, columns: np.ndarray, header: bool | None) -> int | None:
    """The row that names the columns: of the full rows just above the numbers, the one with most distinct names."""
    if header is False:
        return None
    above = []
    for row in range(rows[0] - 1, -1, -1):
        if (grid.kinds[row] != EMPTY).sum() < max(2, 0.8 * columns.sum() - 1) or grid.sizes[row] > len(columns) + 1:
            break
        above.append(row)
    above = [row for row in above if not grid.lines[row].startswith(("#", "!"))] or above[:1]
    if grid.separator == " ":  # where a title is a full row too
        above = [row for row in above[:1] if grid.sizes[row] >= len(columns) - 1]
    if above:
        return max(reversed(above), key=lambda row: len(set(grid.row(row))))
    return int(rows[0]) if header or _numbers_are_names(grid, rows, columns) else None


def _names(grid: Grid, row: int, rows: np.ndarray) -> list[str]:
    names, width = grid.row(row), grid.values.shape[1]
    used = np.flatnonzero((grid.kinds[rows] != EMPTY).any(0))[-1] + 1
    if names[0] == "#" and grid.sizes[row] > width:
        return names[1 : width + 1]
    if grid.sizes[row] > width:
        raise InputError(f"the header on line {grid.numbers[row]} has {grid.sizes[row]} cells, but rows have {width}")
    # R leaves out the name of the column of row names.
    short = grid.sizes[row] == width - 1 or (names[0] and grid.kinds[rows[0], 0] == TEXT)
    return ["", *names[: width - 1]] if short and not names[used - 1] else names[:width]


def _title(names: list[str] | None, column: int) -> str:
    return f"column {column + 1}" + (f" ({brief(names[column])})" if names and names[column] else "")


def _text_columns(values: np.ndarray, kinds: np.ndarray, names: list[str] | None) -> np.ndarray:
    """The columns of words. A column of measurements is never one, however many of its cells are bad."""
    words, numbers = (kinds == TEXT).sum(0), (kinds == NUMBER).sum(0)
    found = (words > numbers + (kinds == MISTYPED).sum(0)) & (_whole(values) | (words > 9 * numbers))
    for column in np.flatnonzero(~found & (numbers < len(kinds))):
        found[column] = bool(names and _LABEL_NAME.fullmatch(names[column]) and _whole(values[:, column]))
    return found


def _id_columns(values: np.ndarray, data: np.ndarray, names: list[str] | None) -> list[int]:
    """The columns of numbers that name or classify the rows. One that may be either is refused."""
    columns, whole, found = np.flatnonzero(data), _whole(values), []
    stems = [re.sub(r"\d+", "0", name) for name in names or []]
    mostly_whole, long = whole[columns].mean() > 0.5, len(values) >= max(_LONG, len(columns))
    for place, column in enumerate(columns.tolist()):
        cells, name = values[:, column], names[column] if names else None
        if name and _SUMMARY_NAME.fullmatch(name):
            found.append(column)
        elif name is not None and (_LABEL_NAME.fullmatch(name) or not (name or place)):
            found += [column] * bool(whole[column] or _ordered(cells))
        elif long or place in (len(found), len(columns) - 1):
            sibling = bool(name) and "0" in stems[column] and stems.count(stems[column]) > 1
            distinct = len(set(cells)) == len(cells)
            if _counts_up(cells) or (long and whole[column] and distinct and (not mostly_whole or _ordered(cells))):
                found.append(column)
            elif whole[column] and not sibling and np.ptp(cells) > 0:
                others = values[:, columns[columns != column][:20]]
                repeats = long and distinct and all(len(set(other)) < 0.95 * len(cells) for other in others.T)
                apart = distinct and not place and len(cells) > 4 and cells.min() > np.nanmax(others, initial=0)
                if repeats or apart or (len(cells) > 4 and whole[columns].sum() <= max(2, 0.02 * len(columns))):
                    raise InputError(
                        f"{_title(names, column)} holds whole numbers unlike the other columns, so it may be ids or "
                        f"classes; set labels to {column + 1} if it is, or to none if it is data"
                    )
    return found


def _chosen(labels: Sequence[str | int], names: list[str] | None, width: int) -> list[int]:
    """The columns that the user named, or counted from 1."""
    folded, found = [name.casefold() for name in names or []], []
    for label in labels:
        if isinstance(label, str) and label.casefold() in folded:
            found.append(folded.index(label.casefold()))
        elif isinstance(label, str) and not label.isdecimal():
            raise InputError(f"labels names {brief(label)}, which is not in the header")
        else:
            found.append(integer("labels", int(label) if isinstance(label, str) else label, 1, width) - 1)
    return found


def _check(grid: Grid, rows: np.ndarray, data: np.ndarray, names: list[str] | None) -> None:
    """Refuse the first row that is too long, or cell that is not a number."""
    for row in rows[grid.sizes[rows] > len(data)][:1]:
        raise InputError(f"line {grid.numbers[row]} has {grid.sizes[row]} cells, but the other rows have {len(data)}")
    bad = (grid.kinds[rows] != NUMBER) & data
    if bad.any():
        place, column = divmod(int(bad.argmax()), len(data))
        row = rows[place]
        fault = "is empty" if grid.kinds[row, column] == EMPTY else f"is {brief(grid.row(row)[column])}, not a number"
        count = f" ({bad.sum():,} such cells in all)" if bad.sum() > 1 else ""
        advice = "; if the column is not data, name it in labels" if bad[:, column].sum() > 1 else ""
        raise InputError(f"line {grid.numbers[row]}, {_title(names, column)} {fault}{count}{advice}")


def find_table(grid: Grid, header: bool | None, labels: Sequence[str | int] | None) -> Table:
    """The matrix in a grid. `header` and `labels`, if given, replace the guesses."""
    rows, columns = _body(grid)
    top = _header(grid, rows, columns, header)
    rows = rows[rows != top]
    if not len(rows):
        raise InputError("it holds no table of numbers")
    names = None if top is None else _names(grid, top, rows)
    values, kinds = grid.values[rows], grid.kinds[rows]
    blank = (kinds == EMPTY).all(0) & np.array([not name for name in names or [""] * len(columns)])
    aside = _text_columns(values, kinds, names)
    aside[_chosen(labels or (), names, len(columns))] = True
    first = np.flatnonzero(aside)[:1]
    for place in {0, len(rows) - 1} if len(first) and len(rows) > 2 else ():  # a row of classes, or of totals
        name = grid.row(rows[place])[first[0]]
        if _SUMMARY_NAME.fullmatch(name) or (re.fullmatch(_CLASS_NAMES, name, re.I) and _whole(values[place])):
            rows[place] = -1
    if (rows < 0).any():
        rows, values = rows[rows >= 0], values[rows >= 0]
    _check(grid, rows, ~aside & ~blank, names)
    if labels is None and (~aside & ~blank).any():
        aside[_id_columns(values, ~aside & ~blank, names)] = True
    data, side = ~aside & ~blank, np.flatnonzero(aside)
    texts = zip(
        *([cells[column] for column in side] for cells in map(grid.row, rows if len(side) else ())), strict=True
    )
    found: dict[str, tuple[str, ...]] = {}
    for column, text in zip(side, texts, strict=True):
        found[names[column] if names and names[column] not in ("", *found) else f"column {column + 1}"] = text
    return Table(
        values if data.all() else values[:, data],
        next((text for text in found.values() if len(set(text)) == len(text)), None),
        None if names is None else tuple(names[column] for column in np.flatnonzero(data)),
        found,
        None if top is None else grid.numbers[top],
        tuple(grid.numbers[row] for row in np.setdiff1d(np.arange(len(grid.lines)), rows) if row != top),
    )
