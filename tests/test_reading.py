import gzip
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import hdlss_jax as hd

X = np.random.default_rng(0).normal(3, 900, (6, 40)).round(4)
COUNTS = np.random.default_rng(1).poisson(8, (6, 40))
SAMPLES, GENES = [f"S{j}" for j in range(6)], [f"g{i}" for i in range(40)]
IDS = [str(7000 + i * 37 % 101) for i in range(40)]


def cells(x):
    return [[repr(value) for value in row] for row in x.tolist()]


def wide(x=X):
    return [["name", *GENES]] + [[name, *row] for name, row in zip(SAMPLES, cells(x), strict=True)]


def tall(x=X, corner="gene", names=GENES):
    return [[corner, *SAMPLES]] + [[name, *row] for name, row in zip(names, cells(x.T), strict=True)]


def text(rows, separator=",", cell=str):
    return "".join(separator.join(map(cell, row)) + "\n" for row in rows)


def comma(cell):
    return cell.replace(".", ",")


def grouped(cell):
    return f"{float(cell):,}" if "." in cell else cell


def with_column(rows, place, name, values):
    return [[*row[:place], value, *row[place:]] for row, value in zip(rows, [name, *values], strict=True)]


@pytest.fixture
def read(tmp_path):
    def read(content, name="data.txt", **options):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return hd.read_matrix(path, **options)

    return read


FORMS = {
    "commas": text,
    "tabs": lambda rows: text(rows, "\t"),
    "bars": lambda rows: text(rows, "|"),
    "semicolons": lambda rows: text(rows, ";"),
    "aligned": lambda rows: text(rows, " ", lambda cell: cell.rjust(12)),
    "spaces after commas": lambda rows: text(rows, ", "),
    "decimal commas": lambda rows: text(rows, ";", comma),
    "decimal commas and tabs": lambda rows: text(rows, "\t", comma),
    "decimal commas and spaces": lambda rows: text(rows, " ", comma),
    "quoted": lambda rows: text(rows, ",", '"{}"'.format),
    "quoted decimal commas": lambda rows: text(rows, ",", lambda cell: f'"{comma(cell)}"'),
    "thousands": lambda rows: text(rows, "\t", grouped),
    "mark and CRLF": lambda rows: "\ufeff" + text(rows).replace("\n", "\r\n"),
    "title": lambda rows: "Study 7, run of 2024\nMade with 6 arrays\n\n" + text(rows),
    "padded title": lambda rows: text([["Study 7"] + [""] * (len(rows[0]) - 1), *rows]),
    "title and spaces": lambda rows: "Made with 6 arrays in the spring\n" + text(rows, " "),
    "empty rows": lambda rows: text([*rows[:3], [], [""] * len(rows[0]), *rows[3:], []]),
    "footer": lambda rows: text(rows) + "Exported on a Monday\n",
    "totals": lambda rows: text([*rows, ["Total"] + ["1.5"] * (len(rows[0]) - 1)]),
    "trailing separators": lambda rows: text([[*row, ""] for row in rows]),
    "R header": lambda rows: text([rows[0][1:], *rows[1:]], "\t"),
    "R header and spaces": lambda rows: text([rows[0][1:], *rows[1:]], " ", lambda c: c if "." in c else f'"{c}"'),
    "R row numbers": lambda rows: text([rows[0][1:]] + [[str(i), *row[1:]] for i, row in enumerate(rows[1:], 1)]),
    "labels last": lambda rows: text([[*row[1:], row[0]] for row in rows]),
    "labels inside": lambda rows: text([[*row[1:4], row[0], *row[4:]] for row in rows]),
    "line break in a label": lambda rows: text([*rows[:2], ['"two\nlines"', *rows[2][1:]], *rows[3:]]),
    "label like a comment": lambda rows: text([rows[0], ["#1", *rows[1][1:]], *rows[2:]]),
    "numbers for names": lambda rows: text([[rows[0][0], *IDS[: len(rows[0]) - 1]], *rows[1:]]),
    "no header": lambda rows: text(rows[1:]),
    "bare": lambda rows: text([row[1:] for row in rows[1:]], " "),
    "bare decimal commas": lambda rows: text([row[1:] for row in rows[1:]], ";", comma),
}


@pytest.mark.parametrize("layout", [wide, tall])
@pytest.mark.parametrize("form", FORMS)
def test_a_file_as_people_save_it_gives_the_clean_matrix(read, form, layout):
    np.testing.assert_array_equal(read(FORMS[form](layout())), X)


@pytest.mark.parametrize("layout", [wide, tall])
@pytest.mark.parametrize("form", ["commas", "aligned", "title", "R row numbers", "no header", "bare", "labels last"])
def test_counts_are_data(read, form, layout):
    np.testing.assert_array_equal(read(FORMS[form](layout(COUNTS))), COUNTS)


def test_gct_with_stray_quotes(read):
    notes = ['"opens', 'B" subunit', "na", 'closes"', 'an "a" form'] + ["a, b; c"] * 35
    found = read("#1.2\n40\t6\n" + text(with_column(tall(corner="Name"), 1, "Description", notes), "\t"), "a.gct")
    np.testing.assert_array_equal(found, X)
    assert (found.source.samples, found.source.variables) == (tuple(SAMPLES), tuple(GENES))
    assert str(found.source) == (
        "Read 6 samples (the file's columns) of 40 variables from a.gct. It has tabs between cells and the header "
        "on line 3. Columns set aside as labels: 'Name', 'Description'. Lines skipped: 1-2."
    )


def test_series_matrix_with_numbers_above_the_header(read):
    above = text([["!Title", '"A, B"'], ["!Zip"] + ['"3002"'] * 6, ["!Rows"] + ['"40"'] * 6, ["!begin"]], "\t")
    content = above + text(tall(corner='"ID_REF"', names=IDS), "\t") + "!end\n"
    found = read(gzip.compress(content.encode()), "series.TXT.GZ")
    np.testing.assert_array_equal(found, X)
    assert found.source.labels == {"ID_REF": tuple(IDS)}


@pytest.mark.parametrize("index", [False, True])
@pytest.mark.parametrize("header", [False, True])
@pytest.mark.parametrize("x", [X, X.T, COUNTS, COUNTS.T], ids=["wide", "tall", "wide counts", "tall counts"])
def test_what_pandas_writes(read, x, header, index):
    found = read(pd.DataFrame(x).to_csv(header=header, index=index))
    np.testing.assert_array_equal(found, x if len(x) == 6 else x.T)


@pytest.mark.parametrize(
    ("rows", "x"),
    [
        (tall(corner="thing", names=IDS), X),
        (tall(names=IDS)[1:], X),
        (tall(COUNTS, "ENTREZ_ID", IDS), COUNTS),
        (tall(COUNTS, "thing", sorted(IDS)), COUNTS),
        (tall(corner="nm", names=[str(400 + i / 2) for i in range(40)]), X),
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


@pytest.mark.parametrize("layout", [wide, tall])
@pytest.mark.parametrize("bad", ["", "NA", "nan", "inf", "1.2.3", "12,5", "1,234", "7.l5", "<0.1", "1_000", "high"])
@pytest.mark.parametrize(("row", "column"), [(1, 1), (3, 2), (-1, -1)])
def test_a_bad_cell_is_refused_with_its_place(read, layout, bad, row, column):
    rows = layout()
    rows[row][column] = bad
    place = f"line {row % len(rows) + 1}, column {column % len(rows[0]) + 1} \\('{rows[0][column]}'\\)"
    with pytest.raises(hd.InputError, match=place):
        read(text(rows, "\t"))


@pytest.mark.parametrize("bad", ["", "NA", "low", "5%"])
def test_a_mostly_bad_sample_does_not_become_a_label(read, bad):
    rows = tall()
    for row in rows[1:31]:
        row[1] = bad
    with pytest.raises(hd.InputError, match=r"line 2, column 2 \('S0'\) .*30 such cells"):
        read(text(rows))


@pytest.mark.parametrize("row", [1, 3, 6])
@pytest.mark.parametrize("ending", [["NA"] * 36, [], ["1"] * 37], ids=["missing", "short", "long"])
def test_a_broken_row_is_not_skipped(read, row, ending):
    rows = wide()
    rows[row][5:] = ending
    with pytest.raises(hd.InputError, match=f"line {row + 1}\\b"):
        read(text(rows))


@pytest.mark.parametrize("row", [1, 3, 6])
def test_a_sample_with_no_values_is_not_skipped(read, row):
    rows = wide()
    rows[row][1:] = [""] * 40
    with pytest.raises(hd.InputError, match=f"line {row + 1}, column 2 .* is empty"):
        read(text(rows))


def test_a_comma_that_may_group_thousands_is_asked_about(read):
    content = text(wide(COUNTS * 111), "\t", lambda cell: f"{int(cell):,}" if cell.isdigit() else cell)
    with pytest.raises(hd.InputError, match="thousands separator; set decimal"):
        read(content)
    np.testing.assert_array_equal(read(content, decimal="."), COUNTS * 111)


@pytest.mark.parametrize(("separator", "group", "decimal"), [("\t", ".", ","), (",", ".", ","), (";", ",", ".")])
@pytest.mark.parametrize("x", [COUNTS * 111, np.where(COUNTS.max() == COUNTS, 1200, COUNTS)], ids=["many", "rare"])
def test_grouped_thousands_are_never_read_as_fractions(read, x, separator, group, decimal):
    content = text(wide(x), separator, lambda cell: f"{int(cell):,}".replace(",", group) if cell.isdigit() else cell)
    with pytest.raises(hd.InputError, match=r"line \d: .* thousands separator; set decimal"):
        read(content)
    np.testing.assert_array_equal(read(content, decimal=decimal), x)


@pytest.mark.parametrize("style", ["%g", "%.3f"])
def test_floats_with_three_decimals_are_read(read, style):
    x = np.random.default_rng(2).uniform(1, 9, (6, 40)).round(3)
    x[1, :9] = x[1, :9].round()
    np.testing.assert_array_equal(read(pd.DataFrame(x).to_csv(float_format=style)), x)


def test_a_given_decimal_mark_does_not_excuse_a_stray_point(read):
    rows = [[comma(cell) for cell in row] for row in wide()]
    rows[2][3] = "5.123"
    with pytest.raises(hd.InputError, match=r"line 3, column 4 .* '5\.123'"):
        read(text(rows, ";"), decimal=",")
    np.testing.assert_array_equal(read(text(wide(), "\t", grouped), decimal="."), X)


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
        (tall, X, {"mz": FLOATS, "rt": FLOATS[::-1]}),
        (tall, COUNTS, {"thing": FLOATS}),
        (tall, COUNTS, {"thing": [IDS[0], *IDS[:-1]]}),
        (wide, X, {"ID": FLOATS[:6]}),
        (wide, X, {"sample_id": ["1.1", "2.1", "1.2", "2.2", "3.2", "3.1"]}),
        (wide, X, {"Age": FLOATS[:6]}),
        (wide, X, {"BMI": FLOATS[:6], "tumour": "010011"}),
        (wide, X, dict.fromkeys(["tumour", "stage", "smoker", "grade", "days"], "310211")),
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


def test_a_gene_named_like_a_label_is_not_dropped(read):
    rows = wide(COUNTS)
    rows[0][9] = "AGE"
    with pytest.raises(hd.InputError, match=r"column 10 .* or to none"):
        read(text(rows))
    np.testing.assert_array_equal(read(text(rows), labels="none"), COUNTS)


@pytest.mark.parametrize("bad", ["BDL", "<LOD", "LOQ", "Filtered", "low"])
@pytest.mark.parametrize(("x", "count"), [(COUNTS, 24), (X, 37)], ids=["counts", "floats"])
def test_a_sample_below_detection_is_refused(read, x, count, bad):
    rows = tall(x)
    for row in rows[1 : count + 1]:
        row[3] = bad
    with pytest.raises(hd.InputError, match=r"line 2, column 4 \('S2'\)"):
        read(text(rows))
    for row, start in ((1, 0), (6, 0), (1, 1)):
        rows = wide(x)
        rows[row][1:31] = [bad] * 30
        with pytest.raises(hd.InputError, match=f"line {row + 1 - start}\\b"):
            read(text(rows[start:]))


def test_an_empty_sample_is_told_from_a_note(read):
    rows = [[row[0].replace("S", "Patient "), *row[1:]] for row in wide()]
    with pytest.raises(hd.InputError, match=r"line 8, column 2 .* is empty"):
        read(text([*rows, ["Patient 11"] + [""] * 40]))
    np.testing.assert_array_equal(read(text([*rows, ["Exported on a Monday"] + [""] * 40])), X)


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
        ([["class", *classes], ["age", *FLOATS[: len(total)]]], []),
    ]:
        found = read(text([header, *above, *body, *below]))
        np.testing.assert_array_equal(found, x)
        assert len(found.source.skipped_lines) == len(above + below)
    with pytest.raises(hd.InputError, match=rf"line {len(body) + 2} \('All'\) holds the sums or means"):
        read(text([header, *body, ["All", *total]]))
    with pytest.raises(hd.InputError, match=r"line 5 \('Subtotal'\) is named like a summary"):
        read(text([header, *body[:3], ["Subtotal", *total], *body[3:]]))


def test_a_row_that_may_be_classes_is_asked_about(read):
    header, *body = tall()
    content = text([header, ["tumour", *"010011"], *body])
    with pytest.raises(hd.InputError, match=r"line 2 \('tumour'\) holds whole numbers"):
        read(content)
    np.testing.assert_array_equal(read(content, labels=())[:, 1:], X)


@pytest.mark.parametrize("odd", ["−1.5", "inf", "1e999", "1_5", ""])
def test_one_odd_cell_among_many_plain_ones(read, odd):
    x = np.random.default_rng(2).normal(size=(6, 1500))
    rows = tall(x, names=[f"g{i}" for i in range(1500)])
    rows[1000][3], x[2, 999] = odd, -1.5
    if odd == "−1.5":
        np.testing.assert_array_equal(read(text(rows)), x)
    else:
        with pytest.raises(hd.InputError, match="line 1001, column 4"):
            read(text(rows))


def test_sparse_counts_are_data(read):
    x = np.zeros_like(COUNTS)
    x[:, 0] = COUNTS[:, 0]
    np.testing.assert_array_equal(read(text(tall(x))), x)


def test_options_replace_the_guesses(read):
    np.testing.assert_array_equal(read(text(wide()), samples="columns"), X.T)
    np.testing.assert_array_equal(read(text(wide(), ":"), separator=":"), X)
    np.testing.assert_array_equal(read(text(cells(X)), header=True), X[1:])
    np.testing.assert_array_equal(read(text([range(40), *cells(X)]), header=False)[0], np.arange(40))
    np.testing.assert_array_equal(read(text(wide()).encode("utf-16"), encoding="utf-16"), X)


def test_npy_is_mapped_and_behaves_as_an_array(tmp_path, read):
    np.save(tmp_path / "x.npy", X.T)
    found = hd.read_matrix(tmp_path / "x.npy")
    np.testing.assert_array_equal(found, X)
    assert not found.flags.owndata and not found.flags.writeable
    assert type(found + 1) is np.ndarray and type(found.sum()) is np.float64
    assert found.source.samples_in == "columns" and found[:2].source is None
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(found)), X)
    np.testing.assert_array_equal(read(gzip.compress((tmp_path / "x.npy").read_bytes()), "x.npy.gz"), X)


@pytest.mark.parametrize(
    ("content", "name", "options", "message"),
    [
        ("", "a.csv", {}, "is empty"),
        ("a,b\nc,d\n", "a.csv", {}, "no table of numbers"),
        ("1\n2\n3\n", "a.csv", {}, "2 × 2 or more"),
        ("1,2\n3,4\n".encode("utf-16"), "a.csv", {}, "set encoding"),
        ("1,2\n3,4\n", "a.csv.gz", {}, "cannot be read"),
        ("1,2\n3,4\n", "a.npy", {}, "cannot be read"),
        ("1,2\n3,4\n", "a.csv", {"encoding": "nope"}, "unknown encoding"),
        ("1,2\n3,4\n", "a.csv", {"labels": "id"}, "not in the header"),
        ("1,2\n3,4\n", "a.csv", {"samples": "both"}, "samples must be"),
        ("1,2\n3,4\n", "a.csv", {"separator": "::"}, "one character"),
    ],
)
def test_refusals(read, content, name, options, message):
    with pytest.raises(hd.InputError, match=message):
        read(content, name, **options)


def test_reading_and_pca_need_no_jax():
    code = "import sys, hdlss_jax as hd; hd.read_matrix, hd.dual_pca; sys.exit('jax' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
