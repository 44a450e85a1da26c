"""What the names and values in a plain table say of it: where the samples lie, and which numbers are not data."""

import re
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from hdlss_jax._checks import MAX_N, InputError

DATA, ASIDE, DOUBTFUL = range(3)
FEW = 50  # this many names, numbers or rows show what kind they are
_LONG = 30  # in this many values, a pattern is no accident
_SORTED = 12  # this many are sorted by chance once in 2e8
_OVERLAP = 0.4  # a sample with a tenth of the usual depth still covers this share of what the others do


def _title(words: str) -> Callable[[str], object]:
    """A test for any of the words as a whole title, however it is spaced, and with or without a unit in brackets."""
    return re.compile(rf" ({words}) ([(\[].*[)\]])?".replace(" ", r"[\W_]*"), re.I).fullmatch


_ID = "( (ids?|names?|no|nr|number|code|symbol))?"
_SAMPLE = _title(f"(patient|subject|sample|specimen|participant|individual|animal|mouse|donor|cell line)s?{_ID}")
_VARIABLE = _title(f"(gene|probe( set)?|transcript|protein|peptide|metabolite|compound|lipid|feature|otu|snp)s?{_ID}")
_AXIS = _title("wave (length|number)s?( (nm|cm 1))?|nm|(raman|chemical) shift|ppm|(row )?m z|entrez.*|id ref")
_CLASS = _title("(label|class|group|target|batch|condition|diagnosis|outcome|response|status|sex|gender|tissue)s?|y")
_INDEX = _title(r"(.*[\W_]|row)?(ids?|names?|index|symbol)|id[\W_].*|unnamed 0|number|rows|description")
_PLACE = _title(r"(.*[\W_])?length|chr(om(osome)?)?|(gene )?(start|end|stop|width)|strand|pos(ition)?|gc|no|nr|row")
_NOTE = _title("notes?|comments?|age|year|date|hours|days|dose|bmi|[eg]?weight|mass|(row )?(rt|(retention )?time)")
_TEST = _title(r"log2? (fc|fold change)|fdr|(adj )?[pq] (val(ue)?|adj)|ave expr|lfc se")
_TOTAL = _title("((grand|sub|row|column|base) )?(totals?|sum|mean|average|median)")
_STATISTIC = _title("avg|s d|std? (dev)?|standard deviation|var(iance)?|min(imum)?|max(imum)?|sem?|cv")
_MEASURE = re.compile(r"(?<![a-z])(count|[fr]pkm|[tc]pm|pval|intensity|signal|area|peptide|ratio|norm|raw)s?(?![a-z])")
# The reads that HTSeq and STAR could not give to a gene. R puts an X before underscores.
_UNCOUNTED = r"(N_)?(no_?feature|ambiguous|unmapped|multimapping)|too_low_aQual|not_aligned|alignment_not_unique"
_COUNTER_SUMMARY = re.compile(rf"X?__[a-z_]+|{_UNCOUNTED}", re.I).fullmatch
_SAMPLE_NAMES = r"(GSM|[SED]RR|sample|patient|subject)[\W_]?\d.*|TCGA\W.*"
_VARIABLE_NAMES = r"(ENS[A-Z]*[GT]|FBgn|ILMN|cg|rs|gene|otu)_?\d.*|.*_at|\d{3,}[.,]\d*[1-9]"  # the last, wavelengths


def is_label(name: str) -> bool:
    return any(test(name) for test in (_SAMPLE, _VARIABLE, _AXIS, _CLASS, _INDEX, _PLACE, _NOTE, _TEST))


def whole(values: np.ndarray) -> np.ndarray:
    """Whether the numbers along the last axis are all integers. A NaN does not count against it."""
    return ~(values > np.floor(values)).any(-1)


def is_axis(values: np.ndarray, peer: np.ndarray, sorted_length: float = _SORTED) -> bool:
    """Whether the values move in equal steps, or are sorted over enough of them, when those of a peer are not."""
    steps, peer_steps = np.diff(values), np.diff(peer)
    enough = len(steps) >= 5 or (len(steps) >= 2 and values[0] in (0, 1) and steps[0] == 1)  # to rule out chance
    even = enough and steps[0] and np.allclose(steps, steps[0], atol=0) and not np.array_equal(steps, peer_steps)
    in_order = abs(np.sign(steps).sum()) == len(steps) > abs(np.sign(peer_steps).sum())
    return bool(even or (len(values) >= sorted_length and in_order))


def _stems(names: Sequence[str]) -> list[str]:
    """The names with each number replaced by 0, which makes a numbered series such as S1 and S12 equal."""
    return re.sub(r"\d[\d.,]*", "0", "\n".join(names)).split("\n")


def _mostly(pattern: str, names: Sequence[str]) -> bool:
    return 2 * sum(bool(re.fullmatch(pattern, name, re.I)) for name in names[:FEW]) > len(names[:FEW])


def find_samples(height: int, header: list[str], labels: dict[str, tuple[str, ...]], top_rows: Sequence[str]) -> str:
    """The axis that the names prove, or else the shorter one. Names that only hint at the other stop the reading."""
    shorter, longer = ("rows", "columns") if height <= (width := len(header)) else ("columns", "rows")
    row_names, proofs, hints, numbered = next(iter(labels.values()), ()), set(), set(), {}
    for axis, other, names in (("rows", "columns", row_names), ("columns", "rows", header[:FEW])):
        proofs |= {axis} if _mostly(_SAMPLE_NAMES, names) else {other} if _mostly(_VARIABLE_NAMES, names) else set()
        hints |= {axis} if _mostly(r"S_?\d+", names) else set()
        numbered[axis] = 3 * len(set(_stems(names))) <= len(names)
    # The corner may name the header instead, as "Sample" often does. Samples are the likelier to be numbered.
    lead = numbered["rows"] - numbered["columns"]
    proofs |= {"columns"} if "rows" not in hints and any(len(t) > 1 and _CLASS(t) for t in top_rows) else set()
    for title, cells in labels.items():
        is_bare = title.lower() in ("sample", "samples") and cells is row_names
        if _SAMPLE(title) and not (is_bare and lead < 0):
            (proofs if lead >= is_bare else hints).add("rows")
        elif _VARIABLE(title) or (_AXIS(title) and _mostly(r"[-+\d.,e]+", cells)):
            (proofs if _AXIS(title) or lead <= 0 else hints).add("columns")
        elif _CLASS(title) or 1 < len(set(cells) - {""}) <= len(cells) // 4:  # groups are given for samples
            hints.add("rows")
    # The shape says little if it is nearly square, or if there are words over the columns and no names for the rows.
    if (
        any(header)
        and not hints | proofs
        and (0.5 < width / height < 2 or (_mostly(r"\D{3,}", header) and not row_names))
    ):
        hints.add("columns" if row_names and lead < 0 else "rows")
    if proofs == {shorter} or (proofs == {longer} and shorter not in hints):
        return proofs.pop()
    if not proofs and (hints != {longer} or max(height, width) > MAX_N):  # too many to be samples
        return shorter
    raise InputError(f"the samples may be its {height:,} rows or its {width:,} columns; set samples to rows or columns")


def _sums_up(own: np.ndarray, rest: np.ndarray, named: bool) -> bool:
    """Whether a series holds the sums or means of the rest, or if `named` another statistic, up to rounding."""
    targets = [np.nansum(rest, 0), mean := np.nansum(rest, 0) / len(rest)]
    targets += [rest.std(0, ddof=ddof) ** power for ddof in (0, 1) for power in (1, 2) if named]
    targets += [np.median(rest, 0), rest.min(0), rest.max(0)] if named else []
    slack = 0.03 * np.median(abs(rest[:: len(rest) // FEW + 1] - mean), 0)  # far below the spread of data
    hits = (abs(own - targets) <= slack)[:, slack > 0]
    return bool(own.any() and hits.shape[1] >= 3 and hits.mean(1).max() >= 0.9)


def find_roles(values: np.ndarray, names: Sequence[str], samples: str | None, axis: str) -> np.ndarray:
    """The role of each series in `values`, which holds a table's rows or its columns, as `axis` says.

    A series is set ASIDE if its name and its values agree that it is not data, and DOUBTFUL if only one says so.
    """
    (count, length), are_samples, are_columns = values.shape, samples == axis, axis == "columns"
    integers, varies = whole(values), np.fmax.reduce(values, 1) > np.fmin.reduce(values, 1)
    odd = varies & (integers != (2 * integers[varies].sum() > varies.sum()))  # integers among fractions or the reverse,
    odd &= (~np.trim_zeros(~odd)).sum() <= (0.02 * count + 1) * are_columns  # unless others lie inside the table
    stems, peers = _stems(names) if are_columns else [""] * count, values[count // 4 : count - count // 4][:FEW]
    (main, main_size), has_names = (sizes := Counter(stems)).most_common(1)[0], any(names)

    def judge(place: int, at_edge: bool) -> int:
        own, alone = values[place], sizes[stems[place]] == 1 or not stems[place]  # ID_001 is one of a series
        name, levels = names[place] if has_names and alone else "", len(np.unique(own, equal_nan=False))
        if at_edge and ((named := bool(_TOTAL(name) or _STATISTIC(name))) or place in (0, count - 1)):
            ends = {*range(count)[:FEW], *range(count)[-FEW:]} if named else ()
            others = {place, *(end for end in ends if any(test(names[end]) for test in (_TOTAL, _STATISTIC, is_label)))}
            if count - len(others) > 2 and _sums_up(own[:FEW], np.delete(values[:, :FEW], [*others], 0), named):
                return ASIDE if named or (has_names and not names[place]) else DOUBTFUL
        if _TOTAL(name):
            return ASIDE if at_edge and (are_samples or levels == 1 or (own >= values.max(0)).all()) else DOUBTFUL
        like_classes = integers[place] and levels <= max(2, length // 2) and own.max() <= length
        like_ids = are_columns and integers[place] and levels == length
        like_axis = are_columns and (at_edge or are_samples) and is_axis(own, peers[-1], _LONG if alone else np.inf)
        if is_label(name) or (like_ids and has_names and not (place or names[0])):
            plain = like_classes and len(name) > 1 if _CLASS(name) else like_ids and not (_PLACE(name) or _NOTE(name))
            no_sample = are_samples and are_columns and not (_CLASS(name) or _SAMPLE(name))  # none is called Length
            if (at_edge and (plain or no_sample or like_axis)) or (integers[place] and odd[place]):
                return ASIDE
            if like_classes or no_sample or (at_edge and (len(name) > 1 or (are_columns and not integers[place]))):
                return DOUBTFUL
        if like_axis or (like_ids and odd[place] and length >= _LONG):
            return ASIDE if integers[place] or not place else DOUBTFUL  # after a label, it may be the key of a sort
        if stems[place] == main and not alone:
            return DATA
        if at_edge and not are_samples and main and main_size >= max(_LONG, 0.8 * count):
            return ASIDE if main == "0" else DOUBTFUL  # a word among wavelengths, or among X1, X2 and so on
        if odd[place] and length > 4 and (at_edge or are_samples) and (are_columns or has_names or like_classes):
            return DOUBTFUL
        if not (are_columns and alone and varies[place] and count > 2 and length > 4):
            return DATA
        if are_samples and length >= _LONG:  # the bulk of one sample's values covers much of the others'
            ranges = np.nanquantile([own, peers[-1]], (0.1, 0.9), 1).T
            covered = [np.mean((low <= peers) & (peers <= high)) for low, high in ranges]
            return DOUBTFUL if covered[0] < _OVERLAP * covered[1] else DATA
        suspect = at_edge and count > 4 and (like_ids or (has_names and count >= _LONG))
        return DOUBTFUL if suspect and own.min() > values[2:-2].max() else DATA

    inside = odd | (are_samples and are_columns) | np.array([name[-5:].lower() == "total" for name in names] or False)
    roles, is_uncounted = np.zeros(count), np.array([bool(_COUNTER_SUMMARY(name)) for name in names] or [False] * count)
    for places in (range(count), range(count)[::-1]):
        for place in places[:FEW]:
            roles[place], inside[place] = judge(place, True), False
            if roles[place] == DATA and varies[place] and not is_uncounted[place]:  # a constant tells nothing
                break
    roles[inside] = [judge(place, False) for place in np.flatnonzero(inside).tolist()]
    if are_columns and are_samples:  # a table may give several measures of each sample, such as counts and TPM
        measures = Counter("".join(_MEASURE.findall(name.lower())[:1]) for name in np.array(names)[roles != ASIDE])
        for word in (word for word, size in measures.items() if word and 1 < size < measures.total()):
            raise InputError(f"only some of its columns are named for {word}; set columns to the measure that you want")
    return np.where(is_uncounted, ASIDE, roles)
