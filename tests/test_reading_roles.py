"""Plain tables: where the samples lie, and which rows and columns are not data."""

import numpy as np
import pytest
from small_tables import COUNTS, GENES, IDS, SAMPLES, X, cells, tall, text, wide, with_column
from small_tables import write_and_read as write_and_read

import hdlss_jax as hd


@pytest.mark.parametrize(
    ("rows", "x"),
    [
        (tall(corner="thing", names=IDS), X),
        (tall(names=IDS)[1:], X),
        (tall(COUNTS, "ENTREZ_ID", IDS), COUNTS),
        (tall(COUNTS, "thing", sorted(IDS)), COUNTS),
        (tall(corner="nm", names=[str(400 + i / 2) for i in range(40)]), X),
        (with_column(with_column(tall(), 1, "mz", IDS), 2, "rt", [f"{i}.5" for i in IDS]), X),
        (with_column(tall(), 4, "thing", IDS), X),
        (with_column(wide(), 41, "CLASS", "010011"), X),
        (with_column(wide(), 1, "when", [f"0{i}.02.2024" for i in range(1, 7)]), X),
        (with_column(wide(), 1, "Patient ID", IDS[:6]), X),
    ],
)
def test_numeric_ids_are_set_aside(read, rows, x):
    found = read(text(rows))
    np.testing.assert_array_equal(found, x)
    assert any(values[0][0].isdigit() for values in found.source.labels.values())


@pytest.mark.parametrize(
    ("rows", "x", "place"),
    [(tall(COUNTS, "thing", IDS), COUNTS, 1), (with_column(wide(), 41, "kind", "010011"), X, 42)],
)
def test_a_column_that_may_be_ids_is_asked_about(read, rows, x, place):
    with pytest.raises(hd.InputError, match=f"column {place} .* set labels to {place}"):
        read(text(rows))
    np.testing.assert_array_equal(read(text(rows), labels=place), x)
    np.testing.assert_array_equal(read(text(rows), labels=[rows[0][place - 1].upper()]), x)
    assert read(text(rows), labels=()).size > x.size


FLOATS = [f"{100 + i * 37 % 101 * 1.37:.2f}" for i in range(40)]


@pytest.mark.parametrize("x", [X, COUNTS], ids=["floats", "counts"])
@pytest.mark.parametrize("name", ["Wavelength (nm)", "nm", "Raman shift", "energy"])
def test_a_sorted_first_column_is_an_axis(read, x, name):
    np.testing.assert_array_equal(read(text(tall(x, name, sorted(FLOATS)))), x)


def test_a_table_sorted_by_a_sample_keeps_it(read):
    x = X[:, np.argsort(X[0])]
    np.testing.assert_array_equal(read(text([row[1:] for row in tall(x)])), x)


@pytest.mark.parametrize(
    ("layout", "x", "extra"),
    [
        (tall, COUNTS, {"thing": FLOATS}),
        (tall, COUNTS, {"thing": [IDS[0], *IDS[:-1]]}),
        (wide, X, {"ID": FLOATS[:6]}),
        (wide, X, {"sample_id": ["1.1", "2.1", "1.2", "2.2", "3.2", "3.1"]}),
        (wide, X, {"Age": FLOATS[:6]}),
        (wide, X, {"BMI": FLOATS[:6], "tumour": "010011"}),
        (wide, X, dict.fromkeys(["tumour", "stage", "smoker", "grade", "weeks"], "310211")),
        (wide, X, dict.fromkeys(["q1", "q2", "q3"], "310211")),
        (wide, COUNTS, {"tumour": "010011"}),
    ],
)
def test_annotations_before_the_data_are_asked_about(read, layout, x, extra):
    rows, places = layout(x), range(2, len(extra) + 2)
    for place, (name, values) in enumerate(extra.items(), 1):
        rows = with_column(rows, place, name, values)
    with pytest.raises(hd.InputError, match=f"column 2 .* set labels to {','.join(map(str, places))} if"):
        read(text(rows))
    np.testing.assert_array_equal(read(text(rows), labels=places), x)


def test_labels_add_to_those_recognised(read):
    content = text(tall(corner="ID_REF", names=IDS))
    np.testing.assert_array_equal(read(content, labels="S5"), X[:5])
    assert read(content, labels=["S5", "none"]).source.samples == ("ID_REF", *SAMPLES[:5])
    rows = tall(COUNTS, "Geneid")
    for name in ("Length", "Entrez_Gene", "End", "Start"):
        rows = with_column(rows, 1, name, [IDS[0], *IDS[:-1]])
    np.testing.assert_array_equal(read(text(rows), labels="Length"), COUNTS)


@pytest.mark.parametrize("names", [["ID_001", "ID_002", *SAMPLES[2:]], [f"ID_{j}" for j in range(6)]])
def test_samples_named_like_ids_are_data(read, names):
    np.testing.assert_array_equal(read(text([["gene", *names], *tall(COUNTS)[1:]])), COUNTS)


@pytest.mark.parametrize("x", [X, COUNTS], ids=["floats", "counts"])
@pytest.mark.parametrize(("layout", "axis"), [(wide, 0), (tall, 1)])
def test_summary_and_class_rows_are_skipped(read, x, layout, axis):
    header, *body = layout(x)
    total, mean, sd, top = cells(np.array([f(x, axis) for f in (np.sum, np.mean, np.std, np.max)]).round(2))
    classes = [str(i % 2) for i in range(len(total))]
    for above, below in [
        ([], [["", *total]]),
        ([], [["", *mean]]),
        ([], [["Mean", *mean], ["SD", *sd]]),
        ([], [["Median", *mean], ["std", *sd], ["Max", *top]]),
        ([["class", *classes]], []),
    ]:
        found = read(text([header, *above, *body, *below]))
        np.testing.assert_array_equal(found, x)
        assert len(found.source.skipped_lines) == len(above + below)
    with pytest.raises(hd.InputError, match=rf"line {len(body) + 2} may hold .* totals; set skip"):
        read(text([header, *body, ["All", *total]]))
    with pytest.raises(hd.InputError, match=r"line 5 may hold .* totals; set skip to 5 "):
        read(text([header, *body[:3], ["Subtotal", *total], *body[3:]]))


def test_a_row_that_may_be_classes_is_asked_about(read):
    header, *body = tall()
    content = text([header, ["tumour", *"010011"], *body])
    with pytest.raises(hd.InputError, match="line 2 may hold classes"):
        read(content)
    np.testing.assert_array_equal(read(content, labels=())[:, 1:], X)
    np.testing.assert_array_equal(read(content, skip=2), X)


@pytest.mark.parametrize("name", ["y", "sd", "MAX", "w", "AGE", "Mean"])
@pytest.mark.parametrize("place", [0, 20, 39])
@pytest.mark.parametrize("layout", [wide, tall])
def test_no_variable_is_dropped_for_its_name(read, layout, place, name):
    symbols = [f"{'abcdefgh'[i % 8]}{'klmnp'[i // 8]}" for i in range(40)]
    symbols[place], x = name, COUNTS * 7 + np.arange(6)[:, None]
    rows = tall(x, names=symbols) if layout is tall else [["name", *symbols], *wide(x)[1:]]
    if name in ("Mean", "AGE") and place != 20:
        with pytest.raises(hd.InputError, match="may hold"):
            read(text(rows))
    else:
        np.testing.assert_array_equal(read(text(rows)), x)
    np.testing.assert_array_equal(read(text(rows), labels="none"), x)


@pytest.mark.parametrize("names", [["__no_feature", "__too_low_aQual"], ["N_unmapped", "N_noFeature"]])
@pytest.mark.parametrize("genes", [GENES, IDS])
@pytest.mark.parametrize("place", [0, 20, 40])
def test_the_summary_rows_of_counters_are_not_genes(read, names, genes, place):
    counts = np.insert(COUNTS, [place] * 2, np.arange(12).reshape(6, 2) ** 2 + 9000, 1)
    named = [*genes[:place], *names, *genes[place:]]
    np.testing.assert_array_equal(read(text(tall(counts, "", named))), COUNTS)
    np.testing.assert_array_equal(read(text([["name", *named], *wide(counts)[1:]])), COUNTS)


METABOLITES = ["alanine", "citrate", "glucose", "lactate", "serine", "taurine"]
PEOPLE = [f"P{i}" for i in range(40)]


def frame(corner, header=METABOLITES, names=PEOPLE, x=X):
    return [[corner, *header], *tall(x, names=names)[1:]]


@pytest.mark.parametrize(
    ("rows", "x"),
    [
        (frame("Patient ID"), X.T),
        (frame("SUBJECT", names=IDS), X.T),
        (frame("", names=[f"GSM{i}" for i in IDS]), X.T),
        (frame("sample", [f"TCGA-{name}" for name in SAMPLES], [a + b for a in "ABCDEFGH" for b in "KLMNP"]), X),
        ([["Wavelength (nm)", *PEOPLE], *([str(400 + 5 * j), *row] for j, row in enumerate(cells(X)))], X.T),
        ([["Gene", *PEOPLE], *([name, *row] for name, row in zip(METABOLITES, cells(X), strict=True))], X.T),
    ],
)
def test_labels_settle_the_orientation(read, rows, x):
    np.testing.assert_array_equal(read(text(rows)), x)


@pytest.mark.parametrize(
    "rows",
    [
        with_column(frame(""), 1, "species", ["oak"] * 20 + ["ash"] * 20),
        [row[1:] for row in frame("")],
        frame("")[:9],
        frame("Patient ID", [f"GSM{j}" for j in range(6)]),
    ],
    ids=["groups", "data frame", "nearly square", "conflict"],
)
def test_an_orientation_in_doubt_is_asked_about(read, rows):
    with pytest.raises(hd.InputError, match="set samples to rows or columns"):
        read(text(rows))
    np.testing.assert_array_equal(read(text(rows), samples="rows"), X.T[: len(rows) - 1])


def test_a_header_of_numbers_is_proved_or_asked_about(read):
    ids = ["412", "97", "1033", "58", "260", "771"]
    np.testing.assert_array_equal(read(text(frame("Gene Symbol", ids, GENES, COUNTS))), COUNTS)
    with pytest.raises(hd.InputError, match=r"line 1 may be a header of numbers; set header"):
        read(content := text(frame("Tracking", ids, GENES, COUNTS)))
    np.testing.assert_array_equal(read(content, header=True), COUNTS)
    assert read(content, header=False).shape == (6, 41)


def test_spectra_with_types_and_flags_below_their_wavenumbers(read):
    header = ["kind", *(str(1800.5 - 4 * i) for i in range(40))]
    found = read(text([header, ["d", *"c" * 40], ["class", *[""] * 40], *wide()[1:]]))
    np.testing.assert_array_equal(found, X)
    assert found.source.skipped_lines == (2, 3)
    np.testing.assert_array_equal(read(text(with_column([header, *wide()[1:]], 1, "octane", FLOATS[:6]))), X)


def test_several_measures_of_each_sample_are_asked_about(read):
    names = [f"{sample}_{measure}" for measure in ("TPM", "FPKM") for sample in "abc"]
    with pytest.raises(hd.InputError, match="set columns"):
        read(content := text(frame("gene", names, GENES)))
    np.testing.assert_array_equal(read(content, columns="*_FPKM"), X[3:])


def test_a_shallow_sample_is_data_and_a_score_is_asked_about(read):
    rng = np.random.default_rng(2)
    x = rng.poisson(rng.lognormal(4, 2, 300) * np.array([[0.1], [1], [1], [1], [1], [1]]))
    rows = frame("gene", METABOLITES, [f"g{i}" for i in range(300)], x)
    np.testing.assert_array_equal(read(text(rows)), x)
    with pytest.raises(hd.InputError, match=r"column 8 \('cluster'\)"):
        read(text(with_column(rows, 7, "cluster", rng.integers(1, 6, 300))))
