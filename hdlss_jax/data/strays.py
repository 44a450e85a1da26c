"""Rows and columns of numbers that are not measurements: ids, classes, axes and totals.

What is plainly one of these is set aside. What is only unlike its neighbours is refused.
"""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from hdlss_jax._checks import InputError, brief

_CLASS_NAME = re.compile(
    r"labels?|class(es)?|groups?|target|batch|condition|diagnosis|outcome|response|status|sex|gender|age|y", re.I
)
LABEL_NAME = re.compile(
    rf"({_CLASS_NAME.pattern}"
    r"|(.*[\W_]|gene|probe(set)?|sample|patient|subject|entrez(gene)?|feature|row)?(ids?|names?|index|length)"
    r"|id[\W_].*|unnamed: 0|#|no\.?|nr\.?|number|rows?|entrez.*|genes?|probes?(et)?|samples?|features?|patient"
    r"|subject|symbol|description|notes?|comments?|remarks?|chr(om(osome)?)?|start|end|pos(ition)?|gweight"
    r"|wavelength|wavenumber|nm|(raman|chemical).shift|(row.)?(m[/.]?z|rt|retention.time)|mass|ppm|time|year|date"
    r")( ?[(\[][^\d]*(-1)?[)\]])?",
    re.I,
)
_TOTAL_NAME = re.compile(r"(((grand|sub) ?)?totals?|sum|mean|average|median):?", re.I)
_SUMMARY_NAME = re.compile(rf"{_TOTAL_NAME.pattern}|(avg|s\.?d\.?|std?\.? ?(dev)?|standard deviation|variance):?", re.I)
_BESIDE_SUMMARY = re.compile(r"min(imum)?|max(imum)?|range|count|n|sem?|cv|var|\d\d%", re.I)  # MAX is also a gene
_DIGITS = re.compile(r"\d+")
_LONG = 30  # with this many rows, a pattern in a column is no accident
_DATA, _ASIDE, _UNLIKE = range(3)


def whole(values: np.ndarray) -> np.ndarray:
    """Whether each column's numbers are all integers."""
    return ~(values > np.floor(values)).any(0)  # which a NaN does not spoil


def ordered(values: np.ndarray) -> bool:
    steps = np.diff(values)
    return bool((steps > 0).all() or (steps < 0).all())


def counts_up(values: np.ndarray) -> bool:
    """Whether the values rise in equal steps, over enough of them to rule out chance."""
    steps = np.diff(values)
    enough = len(steps) >= 5 or (len(steps) >= 2 and values[0] in (0, 1) and steps[0] == 1)
    return bool(enough and steps[0] != 0 and np.allclose(steps, steps[0], rtol=1e-6, atol=0))


def _sums_up(row: np.ndarray, rest: np.ndarray) -> bool:
    """Whether a row holds the sums or the means of the other rows, up to rounding."""
    row, rest = row[:200], rest[:, :200]
    if len(rest) < 3 or not row.any():
        return False
    mean = rest.mean(0)
    slack = 0.03 * np.median(np.abs(rest - mean), axis=0)
    close = (np.abs(row - target)[slack > 0] <= slack[slack > 0] for target in (mean, mean * len(rest)))
    return any(len(hits) >= 3 and hits.mean() >= 0.9 for hits in close)


def _run(flags: np.ndarray) -> int:
    """How many flags at the start are set."""
    return int(np.append(flags, False).argmin())


def named_rows(values: np.ndarray, labels: Sequence[str]) -> int:
    """How many rows at the start are classes or summaries, by their labels."""
    count = 0
    for place, label in enumerate(labels[:-2]):
        classes = _CLASS_NAME.fullmatch(label) and (whole(values[place]) or label.casefold() == "age")
        if classes or _SUMMARY_NAME.fullmatch(label):
            count = place + 1
        elif not _BESIDE_SUMMARY.fullmatch(label):
            break
    return count


def unnamed_rows(values: np.ndarray, labels: Sequence[str] | None, lines: list[int]) -> list[int]:
    """The rows at either end that are totals with an empty label. Other rows that may not be data are refused."""

    def refuse(place: int, fault: str) -> InputError:
        label = f" ({brief(labels[place])})" if labels and labels[place] else ""
        return InputError(f"line {lines[place]}{label} {fault}; delete it, or add none to labels if it is data")

    for place, label in enumerate(labels or ()):
        if _TOTAL_NAME.fullmatch(label):
            raise refuse(place, "is named like a summary of other rows")
    for place, rest in ((len(values) - 1, values[:-1]), (0, values[1:])):
        if _sums_up(values[place], rest):
            if labels and not labels[place]:
                return [place]
            raise refuse(place, "holds the sums or means of the other rows")
    if labels and values.shape[1] > 4:
        fractions = ~whole(values.T)
        integers = ~fractions & (np.ptp(values, axis=1) > 0)
        head, tail = _run(integers), _run(integers[::-1])
        if 0 < head + tail == integers.sum() < fractions.sum():
            raise refuse(0 if head else -1, "holds whole numbers unlike the other rows, so it may be classes")
    return []


def stem(name: str) -> str:
    """What the names of a numbered series, such as S1 and S12, share."""
    return _DIGITS.sub("0", name)


class _Columns:
    """The columns of numbers in a table, each judged against the rest."""

    def __init__(self, values: np.ndarray, names: list[str] | None, first: bool) -> None:
        self.values, self.names, self.first = values, names, first
        self.whole, (height, width) = whole(values), values.shape
        varying = self.whole[np.ptp(values, axis=0) > 0]  # a column of zeros fits in anywhere
        self.counts, self.long = 2 * varying.sum() > len(varying), height >= max(_LONG, width)
        self.stems = list(map(stem, names)) if names else [""] * width
        self.series = Counter(name for name in self.stems if "0" in name)
        self.main, size = (self.series.most_common(1) or [("", 0)])[0]
        self.numbered = not self.long and size >= max(_LONG, 0.8 * width) and self._unbroken(self.main)
        odd = varying != self.counts
        inner = odd[_run(odd) : len(odd) - _run(odd[::-1])]
        self.uniform = height > 4 and inner.sum() <= 0.02 * width + (not self.counts)

    def _unbroken(self, name: str) -> bool:
        return bool((np.diff(np.flatnonzero(np.array(self.stems) == name)) == 1).all())

    def _by_name(self, place: int, edge: bool) -> int | None:
        if self.names is None or self.series[self.stems[place]] > 1:
            return None
        name, cells = self.names[place], self.values[:, place]
        if _SUMMARY_NAME.fullmatch(name):
            return _ASIDE if edge else _UNLIKE if self.long or _TOTAL_NAME.fullmatch(name) else _DATA
        if not (LABEL_NAME.fullmatch(name) or not (name or place)):
            return None
        if self.whole[place] and self.counts and not edge:  # it may be a gene called AGE
            return _UNLIKE
        if self.whole[place] or (ordered(cells) and (edge or len(cells) >= _LONG)):
            return _ASIDE
        return _UNLIKE if edge or (self.long and len(name) > 1) else _DATA

    def _by_values(self, place: int, edge: bool) -> int:
        cells, integers = self.values[:, place], self.whole[place]
        if counts_up(cells):
            return _ASIDE
        if not (integers or edge or ordered(cells)):
            return _DATA
        others = self.values[:, [other for other in range(len(self.whole))[-21:] if other != place]]
        sibling, share = self.series[self.stems[place]] > 1, len(np.unique(cells)) / len(cells)
        if not others.size or not np.ptp(cells):
            return _DATA
        if self.long and integers and share == 1 and (not self.counts or ordered(cells)):
            return _ASIDE
        if sibling and self.stems[place] == self.main:
            return _DATA
        if len(cells) >= _LONG and not sibling and ordered(cells) and not any(map(ordered, others.T)):
            return _ASIDE if self.first and not place else _UNLIKE  # after a label, it may be the key of a sort
        if (edge and self.numbered) or (self.uniform and integers != self.counts and (edge or integers)):
            return _UNLIKE
        if sibling:
            return _DATA
        if self.long:
            repeats = integers and share > 0.9
            most = 0.95 if share == 1 else share - 0.2
            if repeats and all(len(np.unique(other)) < most * len(cells) for other in others.T):
                return _UNLIKE
            if edge and np.median(cells) > np.quantile(others, 0.99):
                return _UNLIKE
        apart = integers and share == 1 and not place and len(cells) > 4 and cells.min() > others.max()
        return _UNLIKE if apart else _DATA

    def verdict(self, place: int, edge: bool) -> int:
        """`edge` says that no data lie between the column and one side of the table."""
        named = self._by_name(place, edge)
        return named if named is not None else self._by_values(place, edge) if edge or self.long else _DATA


def id_columns(values: np.ndarray, names: list[str] | None, first: bool) -> tuple[np.ndarray, np.ndarray]:
    """Which columns name or classify the rows, and which may. `first` says that no label column lies before them."""
    columns, width = _Columns(values, names, first), values.shape[1]
    verdicts: dict[int, int] = {}
    for places in (range(width), range(width)[::-1]):
        for place in places:
            verdicts[place] = columns.verdict(place, True)
            # A constant column tells nothing, so the edge goes on past it.
            if verdicts[place] == _DATA and np.ptp(values[:, place]):
                break
    inner = {place: columns.verdict(place, False) for place in range(width) if place not in verdicts}
    found = np.array([verdict for _, verdict in sorted((verdicts | inner).items())])
    data = np.flatnonzero(found == _DATA)
    if len(data) and _sums_up(values[:200, data[-1]], values[:200, data[:-1]].T):
        found[data[-1]] = _UNLIKE
    return found == _ASIDE, found == _UNLIKE
