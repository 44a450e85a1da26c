"""A table as text, before it is written in any one format."""

import itertools
from typing import NamedTuple


def _runs(keys: list[list[str]], level: int) -> list[tuple[str, int]]:
    """The headings at one level, each with how many neighbours share it and all the levels above."""
    return [(key[-1], len(list(run))) for key, run in itertools.groupby(keys, lambda key: key[: level + 1])]


def _said_once(keys: list[list[str]]) -> list[list[str]]:
    """For each level, the headings, with blanks where an outer one repeats."""
    levels = len(keys[0]) if keys else 0
    outer = [[x for text, span in _runs(keys, at) for x in (text, *[""] * (span - 1))] for at in range(levels - 1)]
    return [*outer, [key[-1] for key in keys]] if levels else []


class Layout(NamedTuple):
    """A table's text.

    Attributes:
        names: of the columns at the left, which say what each row is.
        stubs: for each row, its text in those columns.
        headings: for each of the other columns, its heading at each level, from the outermost.
        body: for each row, its text in those.
    """

    names: list[str]
    stubs: list[list[str]]
    headings: list[list[str]]
    body: list[list[str]]
    caption: str = ""

    def spans(self) -> list[list[tuple[str, int]]]:
        """For each level but the last, its headings, each with how many columns it spans."""
        return [_runs(self.headings, level) for level in range(len(self.headings[0]) - 1)] if self.headings else []

    def header_rows(self) -> list[list[str]]:
        """A row for each level of the headings."""
        *outer, last = _said_once(self.headings) or [[]]
        return [*([""] * len(self.names) + row for row in outer), self.names + last]

    def body_rows(self) -> list[list[str]]:
        """The rows, with their stubs."""
        stubs = _said_once(self.stubs)
        return [[level[at] for level in stubs] + row for at, row in enumerate(self.body)]
