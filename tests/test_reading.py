"""Plain tables: the ways they are written, and the cells that are refused."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from small_tables import COUNTS, GENES, IDS, SAMPLES, X, cells, tall, text, wide, with_column
from small_tables import write_and_read as write_and_read

import hdlss_jax as hd
from hdlss_jax.cli.main import run


def comma(cell):
    return cell.replace(".", ",")


def grouped(cell):
    return f"{float(cell):,}" if "." in cell else cell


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
    "units": lambda rows: text([rows[0], ["", *["mg/l"] * (len(rows[0]) - 1)], *rows[1:]]),
    "a few units": lambda rows: text([rows[0], ["unit", "%", *[""] * (len(rows[0]) - 2)], *rows[1:]]),
    "no units": lambda rows: text([rows[0], ["-"] * len(rows[0]), *rows[1:]]),
    "empty columns": lambda rows: text(with_column([[*row, ""] for row in rows], 3, "CCS", [""] * (len(rows) - 1))),
    "long preamble": lambda rows: "@attribute x numeric\n" * 300 + text(rows),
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


@pytest.mark.parametrize("index", [False, True])
@pytest.mark.parametrize("header", [False, True])
@pytest.mark.parametrize("x", [X, X.T, COUNTS, COUNTS.T], ids=["wide", "tall", "wide counts", "tall counts"])
def test_what_pandas_writes(read, x, header, index):
    found = read(pd.DataFrame(x).to_csv(header=header, index=index))
    np.testing.assert_array_equal(found, x if len(x) == 6 else x.T)


@pytest.mark.parametrize("layout", [wide, tall])
@pytest.mark.parametrize("bad", ["", "NA", "nan", "inf", "1.2.3", "12,5", "1,234", "7.l5", "<0.1", "1_000", "high"])
@pytest.mark.parametrize(("row", "column"), [(1, 1), (3, 2), (-1, -1)])
def test_a_bad_cell_is_refused_with_its_place(read, layout, bad, row, column):
    rows = layout()
    rows[row][column] = bad
    place = f"line {row % len(rows) + 1}, column {column % len(rows[0]) + 1} \\('{rows[0][column]}'\\)"
    with pytest.raises(hd.InputError, match=place):
        read(text(rows, "\t"))


@pytest.mark.parametrize("bad", ["", "NA", "low", "5%", "2.5 mg"])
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


@pytest.mark.parametrize("mark", ["", "NA", "null", "<LOD", "-inf"])
@pytest.mark.parametrize("layout", [wide, tall])
def test_incomplete_variables_can_be_dropped(read, layout, mark):
    content = text(layout())
    for value in (X[0, 0], X[2, 7], X[5, 39]):
        content = content.replace(str(value), mark)
    with pytest.raises(hd.InputError, match="set missing to drop"):
        read(content)
    found = read(content, missing="drop")
    np.testing.assert_array_equal(found, np.delete(X, [0, 7, 39], 1))
    assert found.source.dropped == ("g0", "g7", "g39") and "missing values: g0, g7, g39" in str(found.source)
    assert found.source.variables[:2] == ("g1", "g2")
    assert len(next(iter(found.source.labels.values()))) == (6 if layout is wide else 37)


def test_dropping_excuses_no_typo_short_row_or_empty_sample(read):
    content = text(tall())
    with pytest.raises(hd.InputError, match="line 9, column 4"):
        read(content.replace(str(X[2, 7]), "7.l5"), missing="drop")
    with pytest.raises(hd.InputError, match="line 41 has 6 cells"):
        read(content[: content.rindex(",")], missing="drop")
    with pytest.raises(hd.InputError, match="sample 3 has the most gaps"):
        read(text(with_column(tall(), 3, "S9", ["NA"] * 40)), missing="drop")


def test_a_long_table_with_gaps_keeps_every_digit(read):
    x = np.random.default_rng(3).lognormal(0, 8, (2500, 4))
    x[np.random.default_rng(4).random(x.shape) < 0.02] = np.nan
    content = pd.DataFrame(x, [f"g{i}" for i in range(2500)], SAMPLES[:4]).to_csv(na_rep="NA")
    np.testing.assert_array_equal(read(content, missing="drop"), x[np.isfinite(x).all(1)].T)


@pytest.mark.parametrize(
    "columns", ["g1?", "G1?", r"^g1\d$", "g1.+", re.compile("g1."), GENES[10:20], range(12, 22), ["g1[0-4]", "g1[5-9]"]]
)
def test_columns_picks_the_data(read, columns):
    found = read(text(with_column(wide(), 41, "mixed", ["4;2", "3", "", "1", "2", "7"])), columns=columns)
    np.testing.assert_array_equal(found, X[:, 10:20])
    assert (found.source.samples, found.source.variables) == (tuple(SAMPLES), tuple(GENES[10:20]))


@pytest.mark.parametrize("columns", ["h*", "g(", ["g1", "h1"], [], 42])
def test_columns_that_match_nothing_are_refused(read, columns):
    with pytest.raises(hd.InputError, match="columns"):
        read(text(wide()), columns=columns)


def test_the_flags_reach_the_reader_and_the_fit(tmp_path, capsys):
    x = np.exp(np.random.default_rng(5).normal(size=(6, 40)) + 3 * np.arange(6)[:, None] % 2)
    rows = with_column(tall(x), 7, "score", IDS)
    rows[5][2], path = "NA", tmp_path / "x.txt"
    path.write_text(text([rows[0], ["dose", *"1122339"], *rows[1:]], "\t"))
    flags = [str(path), "--columns", "2-7", "--missing", "drop", "--skip", "2", "--separator", "tab", "--spikes", "1"]
    for choice, name in ((["--log"], "log"), (["--transform", "scale"], "scale")):
        assert run(["fit", *flags, "--replicates", "100", "--json", *choice]) == 0
        printed = json.loads(capsys.readouterr().out)
        assert (printed["d"], printed["transform"], printed["source"]["dropped"]) == (39, name, ["g4"])
    for command in (["fit"], ["plan", "--angle", "0.5"]):
        assert run([*command, *flags, "--log", "--transform", "none"]) == 2
        assert "--log means --transform log" in capsys.readouterr().err
