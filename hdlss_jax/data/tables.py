"""Which rows and columns of a table are its header, its labels and its data, and the checks on the data."""

import contextlib
import fnmatch
import re
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from hdlss_jax._checks import InputError, brief, integer
from hdlss_jax.data.cells import EMPTY, JOINT, MISSING, MISTYPED, NUMBER, TEXT, Cells, Lines
from hdlss_jax.data.roles import ASIDE, DOUBTFUL, FEW, find_roles, find_samples, is_axis, is_label, whole

Column = str | int | re.Pattern[str]
Mask = np.ndarray  # of True or False for each column


class Options(NamedTuple):
    samples: str | None
    columns: list[Column]
    labels: list[Column]
    missing: str
    header: bool | None
    skip: set[int]
    separator: str | None
    decimal: str | None


class Contents(NamedTuple):
    values: np.ndarray  # as they lie in the file
    samples_in: str | None = None  # None where only the shape can tell
    row_names: tuple[str, ...] = ()
    column_names: tuple[str, ...] = ()
    layout: dict[str, Any] | None = None  # the fields of Source that only a table has


def matching(option: str, entry: Column, names: list[str]) -> np.ndarray:
    """A mask of the columns given by a name, a position from 1, wildcards or a regular expression."""
    if isinstance(entry, re.Pattern):
        found = [bool(entry.search(name)) for name in names]
    elif not isinstance(entry, str) or (entry.isdecimal() and entry not in names):
        found = [*(np.arange(len(names)) + 1 == integer(option, int(entry) if isinstance(entry, str) else entry))]
    elif not any(found := [name.casefold() == entry.casefold() for name in names]):
        # A star or a question mark is a wildcard, unless it follows what only a regular expression has.
        pattern = "^" + fnmatch.translate(entry) if re.search(r"(?<![.\])])(?<!\\.)[*?]", entry) else entry
        with contextlib.suppress(re.error):
            found = [option == "columns" and bool(re.search(pattern, name, re.I)) for name in names]
    if not any(found):
        raise InputError(f"{option} names {brief(entry)}, which is not in the header")
    return np.array(found)


def pick_columns(options: Options, names: list[str], is_data: Mask) -> tuple[Mask, Mask]:
    """Which columns are data and which are labels, once the user's `columns` and `labels` have overruled `is_data`."""
    named = np.any([matching("labels", entry, names) for entry in options.labels if entry != "none"], 0)
    data = np.any([matching("columns", entry, names) for entry in options.columns], 0) if options.columns else is_data
    return data & ~named, named | ~(is_data | data)


def _column_title(names: list[str], column: int) -> str:
    return f"column {column + 1}" + (f" ({brief(names[column])})" if names[column] else "")


def extract(
    cells: Cells, top: int | None, rows: np.ndarray, names: list[str], data: Mask, aside: Mask, options: Options
) -> Contents:
    """The `data` columns below the header at `top`, less any rows of totals or classes. Bad cells are refused."""
    values, roles, places = cells.values[rows].compress(data, 1), np.zeros(len(rows)), np.flatnonzero(aside).tolist()
    texts = dict(zip(places, cells.columns(rows, places), strict=True))
    row_names = next((texts[column] for column in places if TEXT in cells.kinds[rows, column]), ())
    if "none" not in options.labels and values.size:
        roles = find_roles(values, row_names, options.samples, "rows")
    doubtful, rows = cells.line_numbers[rows[roles == DOUBTFUL]].tolist(), rows[kept := roles != ASIDE]
    for row in rows[(cells.sizes[rows] > cells.width) | (cells.sizes[rows] <= np.flatnonzero(data).max(initial=0))][:1]:
        fault = f"has {cells.sizes[row]} cells, not {cells.width}: it is cut short or mistyped"
        raise InputError(f"line {cells.line_numbers[row]} {fault}; mend it, or name it in skip")
    if (bad := (cells.kinds[rows] > (MISSING if options.missing == "drop" else NUMBER)) & data).any():
        place, column = divmod(int(bad.argmax()), cells.width)
        fault = f"is {brief(text)}, not a number" if (text := cells.row(rows[place])[column]) else "is empty"
        fault += f" ({bad.sum():,} such cells in all)" if bad.sum() > 1 else ""
        fix = "set missing to drop" if cells.kinds[rows[place], column] <= MISSING else "set columns or skip, or fix it"
        raise InputError(f"line {cells.line_numbers[rows[place]]}, {_column_title(names, column)} {fault}; {fix}")
    if options.decimal is None and cells.separator != JOINT:
        cells.refuse_grouped_counts(rows, data)
    if doubtful and not cells.declared_header:
        fix = f"set skip to {','.join(map(str, doubtful[:FEW]))} if so, or add none to labels if it is data"
        raise InputError(f"line {doubtful[0]} may hold classes or totals; {fix}")
    labels: dict[str, tuple[str, ...]] = {}
    for c in (c for c in places if names[c] or any(texts[c])):  # a separator at the end of each line leaves neither
        labels[names[c] if names[c] not in ("", *labels) else f"column {c + 1}"] = tuple(compress(texts[c], kept))
    unused = np.delete(cells.line_numbers, rows if top is None else np.append(rows, top)).tolist()
    layout = dict[str, Any](labels=labels, separator=cells.separator.strip(JOINT) or None, decimal=cells.decimal)
    layout["header_line"], titles = (None, ()) if top is None else (int(cells.line_numbers[top]), compress(names, data))
    layout["skipped_lines"] = tuple(sorted({*range(1, cells.line_numbers[0]), *unused, *options.skip}))
    row_names = next((column for column in labels.values() if len(set(column)) == len(column)), ())
    return Contents(values[kept], options.samples, row_names, tuple(titles), layout)


def _numbers_are_names(cells: Cells, rows: np.ndarray, numeric: np.ndarray) -> bool:
    """Whether the first row of numbers is a header, of sample numbers, gene ids or wavelengths."""
    text, kinds, others = cells.row(rows[0]), cells.kinds[rows[0]], rows[1:FEW]
    own, rest = cells.values[rows[0], numeric & (kinds == NUMBER)], cells.values[others][:, numeric]
    has_titles = any(len(title) > 1 and is_label(title) for title in compress(text, kinds == TEXT))
    if has_titles or len(rows) < 3 or len(own) < 2:
        return has_titles
    no_corner = (not text[0] and whole(cells.values[others, 0])) or cells.sizes[rows[0]] == cells.width - 1
    like_ids = whole(own) and len(set(own)) == len(own) >= 5
    if (no_corner and len(set(own)) > 1) or is_axis(own, rest[0]) or (like_ids and not whole(rest).any()):
        return True
    # Otherwise only a label of another form, in its capitals and digits, or numbers above all the rest give it away.
    labels = "\n".join(cells.columns(rows[:FEW], [0])[0])
    form, *forms = re.sub(r"([A-Z]+)|([a-z]+)|\d+", lambda run: str(run.lastindex), labels).split("\n")
    odd_label = not numeric[0] and form not in forms and (whole(own) or (np.diff(own) >= 0).all())
    if odd_label or (like_ids and own.min() > rest.max()):
        raise InputError(f"line {cells.line_numbers[rows[0]]} may be a header of numbers; set header to say if it is")
    return False


def _find_rows(cells: Cells, header: bool | None) -> tuple[int | None, np.ndarray]:
    """The header's row, if there is one, and the rows of data. Broken rows are kept, to be refused with their place."""
    kinds, full, comment = cells.kinds, cells.sizes == cells.width, np.array([line[0] in "#!" for line in cells.lines])
    usual = full & ~comment & (digits := (kinds == NUMBER) | (kinds == MISTYPED)).any(1)
    numeric = digits[usual].sum(0) > (kinds[usual] == TEXT).sum(0)
    numbers, marks, words = (mask[:, numeric].sum(1) for mask in (digits, kinds == MISSING, kinds == TEXT))
    is_data = (2 * (numbers + marks) > numeric.sum()) & ((numbers > 0) | (words == 0))
    found = np.flatnonzero(is_data & ~comment)
    # Numbers in a preamble, such as a count of rows, lie above the header and do not fill their rows.
    for row in np.flatnonzero((2 * words > numeric.sum()) & (numbers == 0) & ~comment)[:1]:
        found = found[found > row] if (numbers[:row] < numeric.sum()).all() else found
    if len(found) < 2:
        raise InputError("it holds no table of numbers, 2 × 2 or more")

    def belongs(row: int) -> bool:
        """Whether a row next to the data is data: its label may start with #, or it may have lost its numbers."""
        if comment[row] or numbers[row] or words[row] or not full[row] or numeric.all():
            return bool(is_data[row] if comment[row] else numbers[row] and (full[row] or not words[row]))
        own, *others = cells.columns(np.append(row, found[-FEW:]), [int(numeric.argmin())])[0]
        adjacent = np.diff(cells.line_numbers)[row - 1] == 1 and (row - 1 == top or not words[row - 1])
        return bool(adjacent and own and own.count(" ") <= max(label.count(" ") for label in others))  # not a note

    # The header is the full row with most distinct names; the others above the data hold groups or units.
    first, last, top, near = found[0], found[-1], None, range(max(found[0] - FEW, 0), found[0])
    least = cells.width - 1 if cells.separator == " " else max(2, 0.8 * numeric.sum() - 1)  # a few may have no name
    above = [row for row in near if least <= (kinds[row] != EMPTY).sum() and cells.sizes[row] <= cells.width + 1]
    above = [row for row in above if not comment[row]] or [row for row in above if row == first - 1]
    if above := [] if header is False else above[-1:] if cells.separator == " " else above:
        top = max(reversed(above), key=lambda row: len(set(cells.row(row))))
        if header is None and numbers[top] and 2 * len(set(compress(cells.row(top), kinds[top] == TEXT))) < words[top]:
            raise InputError(f"line {cells.line_numbers[top]} mixes numbers with repeated words; mend it or set header")
    elif header or (header is None and _numbers_are_names(cells, found, numeric)):
        top, first = int(first), found[1]
    while last + 1 < len(kinds) and belongs(last + 1):
        last += 1
    broken = [row for row in near if numbers[row] > 1] if top is None else range(top + 1, first)
    rows = np.array([*filter(belongs, broken), *range(first, last + 1)])
    return top, rows[is_data[rows] | ~comment[rows]]


def _column_names(cells: Cells, header: int, rows: np.ndarray) -> list[str]:
    """The header's cells, lined up with the columns. R leaves out the name of the column of row names."""
    names, size, width = cells.row(header), cells.sizes[header], cells.width
    if size > width + (names[0] == "#"):
        raise InputError(f"the header on line {cells.line_numbers[header]} has {size} cells, but rows have {width}")
    short = size == width - 1 or (names[0] and cells.kinds[rows[0], 0] == TEXT)
    shifted = short and not names[np.flatnonzero((cells.kinds[rows] != EMPTY).any(0))[-1]]
    return (["", *names] if shifted else names[int(size > width) :])[:width]


def _word_columns(cells: Cells, rows: np.ndarray, names: list[str]) -> np.ndarray:
    """The columns of words, or of nothing. A column of measurements is never one, however many cells are bad."""
    words, numbers = ((kinds := cells.kinds[rows]) == TEXT).sum(0), (kinds == NUMBER).sum(0)
    found = (words > numbers + (kinds == MISTYPED).sum(0)) | (kinds == EMPTY).all(0)
    for column in np.flatnonzero((words > 0) | (numbers == 0)).tolist():
        values = cells.values[rows, column][kinds[:, column] == NUMBER]
        if is_label(names[column]) and not names[column][-1].isdigit():  # such as chromosomes 1, 2 and X
            found[column] |= whole(values)
        elif found[column] and numbers[column]:  # names vary, whereas a mark for a bad reading repeats
            varied = len(set(cells.columns(rows[kinds[:, column] == TEXT], [column])[0])) >= min(10, len(set(values)))
            found[column] = varied and (whole(values) or words[column] > 9 * numbers[column])
    return found


def read_plain(lines: Lines, options: Options) -> Contents:
    """The matrix in a plain table. What the options leave open is found from the labels, or else asked."""
    header, rows = _find_rows(cells := Cells(lines, options.separator, options.decimal), options.header)
    names = [""] * cells.width if header is None else _column_names(cells, header, rows)
    data, aside = pick_columns(options, names, ~(is_words := _word_columns(cells, rows, names)))
    # The rows are named by the columns of words, or by a first column of ids or wavelengths.
    naming, first = np.flatnonzero(is_words & (cells.kinds[rows] == TEXT).any(0)).tolist(), int(is_words.argmin())
    naming += [first] if is_label(names[first]) and (not naming or whole(cells.values[rows, first])) else []
    labels = dict(zip([names[c] for c in naming], cells.columns(rows[:: len(rows) // FEW + 1], naming), strict=True))
    row_titles = cells.columns(np.flatnonzero(cells.kinds[: rows[0] + 1, -1] != EMPTY)[1:], [0])[0]
    samples = options.samples or find_samples(len(rows), list(compress(names, ~is_words)), labels, row_titles)
    roles, options = np.zeros(cells.width), options._replace(samples=samples)
    if "none" not in options.labels and data.any() and not options.columns:
        roles[data] = find_roles(cells.values[rows].compress(data, 1).T, [*compress(names, data)], samples, "columns")
    if doubtful := (np.flatnonzero(roles == DOUBTFUL) + 1).tolist():
        fix = f"set labels to {','.join(map(str, doubtful[:FEW]))} if so, or columns to those that are data"
        raise InputError(f"{_column_title(names, doubtful[0] - 1)} may hold ids, classes or totals; {fix}")
    return extract(cells, header, rows, names, data & (roles != ASIDE), aside | (roles == ASIDE), options)
