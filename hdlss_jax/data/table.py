"""Which rows and columns of a grid are the matrix, and which are titles, headers and labels."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hdlss_jax._checks import InputError, brief, integer
from hdlss_jax.data.cells import EMPTY, MISSING, MISTYPED, NUMBER, TEXT, Grid, check_thousands
from hdlss_jax.data.strays import (
    LABEL_NAME,
    counts_up,
    id_columns,
    named_rows,
    ordered,
    stem,
    unnamed_rows,
    whole,
)


class Table(NamedTuple):
    """The matrix as it lies in the file, the names along its sides, and what was left out."""

    values: np.ndarray
    row_names: tuple[str, ...] | None
    column_names: tuple[str, ...] | None
    labels: dict[str, tuple[str, ...]]
    header_line: int | None
    skipped: tuple[int, ...]


def _body(grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """The rows from the first row of numbers to the last, and which columns are mostly numbers."""
    numeric, width = (grid.kinds == NUMBER) | (grid.kinds == MISTYPED), grid.kinds.shape[1]
    comment = grid.comments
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
        # With no number at all, only a label like the others, in a full row with no gap above, tells it from a note.
        adjacent = grid.numbers[row] == grid.numbers[row - 1] + 1 and grid.sizes[row] == width
        if not adjacent or columns.all() or (grid.kinds[row, columns] != EMPTY).any():
            return False
        own, *others = (len(grid.row(line)[columns.argmin()].split()) for line in (row, *found[-20:]))
        return 0 < own <= max(1, *others)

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
    if any(LABEL_NAME.fullmatch(cells[column]) for column in np.flatnonzero(kinds == TEXT)):
        return True
    if not cells[0] and (not columns[0] or whole(rest[:, :1])[0]):
        return True
    sorted_alone = len(top) >= 12 and ordered(top) and not ordered(rest[0])
    return counts_up(top) or sorted_alone or bool(len(top) >= 5 and whole(top) and not whole(rest.T).any())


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
        top = max(reversed(above), key=lambda row: len(set(grid.row(row))))
        words = [cell for cell, kind in zip(grid.row(top), grid.kinds[top], strict=False) if kind == TEXT]
        if header is None and (grid.kinds[top, columns] == NUMBER).any() and 2 * len(set(words)) < len(words):
            raise InputError(f"line {grid.numbers[top]} mixes numbers with repeated words; mend it, or set header")
        return top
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


def _text_columns(grid: Grid, rows: np.ndarray, names: list[str] | None) -> np.ndarray:
    """The columns of words. A column of measurements is never one, however many of its cells are bad."""
    kinds = grid.kinds[rows]
    words, numbers = (kinds == TEXT).sum(0), (kinds == NUMBER).sum(0)
    found = words > numbers + (kinds == MISTYPED).sum(0)
    for column in np.flatnonzero(numbers < len(rows)):
        cells = grid.values[rows, column]
        if names and LABEL_NAME.fullmatch(names[column]) and whole(cells):
            found[column] |= words[column] > 0 or sum(stem(name) == stem(names[column]) for name in names) == 1
        elif found[column] and numbers[column]:
            # Names vary, whereas a mark for a bad reading repeats among numbers that vary.
            marks = {grid.row(row)[column] for row in rows[kinds[:, column] == TEXT][:200]}
            varied = len(marks) >= min(10, len(set(cells[kinds[:, column] == NUMBER])))
            found[column] = varied and (whole(cells) or words[column] > 9 * numbers[column])
    return found


def _chosen(labels: Sequence[str | int], names: list[str] | None, width: int) -> tuple[list[int], bool]:
    """The columns that the user named or counted from 1, and whether to look for more."""
    folded, found, more = [name.casefold() for name in names or []], [], bool(labels)
    for label in labels:
        if isinstance(label, str) and label.casefold() in folded:
            found.append(folded.index(label.casefold()))
        elif isinstance(label, str) and label.casefold() == "none":
            more = False
        elif isinstance(label, str) and not label.isdecimal():
            raise InputError(f"labels names {brief(label)}, which is not in the header")
        else:
            found.append(integer("labels", int(label) if isinstance(label, str) else label, 1, width) - 1)
    return found, more


def _with_broken(grid: Grid, rows: np.ndarray, columns: np.ndarray, top: int | None) -> np.ndarray:
    """The rows, and the full rows next to them that hold some numbers among words, which will be refused."""
    near = list(range(rows[0] if top is None else top + 1, rows[0]))
    for row in range(rows[-1] + 1, len(grid.lines)):
        if grid.numbers[row] > grid.numbers[row - 1] + 1 or grid.sizes[row] != len(columns):
            break
        near.append(row)
    full = (row for row in near if grid.sizes[row] == len(columns) and not grid.comments[row])
    broken = [row for row in full if (grid.kinds[row, columns] == NUMBER).any()]
    return np.union1d(rows, np.array(broken, int))


def _unlike(unlike: np.ndarray, known: np.ndarray, names: list[str] | None) -> InputError:
    """The refusal of columns that may not be data, given the columns of numbers that are known not to be."""
    listed, rest = ",".join(map(str, np.union1d(unlike, known)[:20] + 1)), ",".join([*map(str, known + 1), "none"])
    more = f", as are {len(unlike) - 1} more" if len(unlike) > 1 else ""
    return InputError(
        f"{_title(names, unlike[0])} is unlike the other columns{more}, and may hold ids, classes or totals; "
        f"set labels to {listed} if so, or to {rest} to read as data"
    )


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
    """The matrix in a grid. `header` replaces the guess; `labels` adds to it, unless it is empty or holds "none"."""
    rows, columns = _body(grid)
    top = _header(grid, rows, columns, header)
    rows = rows[rows != top]
    if not len(rows):
        raise InputError("it holds no table of numbers")
    rows = _with_broken(grid, rows, columns, top)
    names = None if top is None else _names(grid, top, rows)
    blank = (grid.kinds[rows] == EMPTY).all(0) & np.array([not name for name in names or [""] * len(columns)])
    words = _text_columns(grid, rows, names)
    chosen, guess = ([], True) if labels is None else _chosen(labels, names, len(columns))
    aside = words.copy()
    aside[chosen] = True
    data, side = ~aside & ~blank, np.flatnonzero(aside)
    titles = grid.columns(rows, [side[0]])[0] if len(side) else None
    if titles:
        head = named_rows(grid.values[rows[:50]][:, data], titles[:50])
        end = len(rows) - named_rows(grid.values[rows[head:][::-1][:50]][:, data], titles[head:][::-1][:50])
        rows, titles = rows[head:end], titles[head:end]
    _check(grid, rows, data, names)
    unlike, places = np.zeros_like(data), np.flatnonzero(data)
    if guess and len(places) > 1:
        own = None if names is None else [names[column] for column in places]
        aside[places], unlike[places] = id_columns(grid.values[np.ix_(rows, places)], own, places[0] == 0)
    data, side = ~aside & ~blank, np.flatnonzero(aside)
    if not data.any():
        raise InputError("every column looks like labels; set labels to none to read the numbers as data")
    check_thousands(grid, rows, np.flatnonzero(data & ~unlike))
    if unlike.any():
        raise _unlike(np.flatnonzero(unlike), np.flatnonzero(aside & ~words), names)
    values = grid.values[np.ix_(rows, data)]
    if guess and (totals := unnamed_rows(values, titles, [grid.numbers[row] for row in rows])):
        rows, values = np.delete(rows, totals), np.delete(values, totals, 0)
    texts = grid.columns(rows, side.tolist()) if len(side) else []
    found: dict[str, tuple[str, ...]] = {}
    for column, text in zip(side, texts, strict=True):
        found[names[column] if names and names[column] not in ("", *found) else f"column {column + 1}"] = text
    return Table(
        values,
        next((text for text in found.values() if len(set(text)) == len(text)), None),
        None if names is None else tuple(names[column] for column in np.flatnonzero(data)),
        found,
        None if top is None else grid.numbers[top],
        tuple(grid.numbers[row] for row in np.delete(np.arange(len(grid.lines)), rows) if row != top),
    )
