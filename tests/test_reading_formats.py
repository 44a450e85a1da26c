"""Files that declare their structure."""

import bz2
import gzip
import io
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import scipy
from small_tables import COUNTS, GENES, IDS, SAMPLES, X, cells, tall, text, with_column
from small_tables import write_and_read as write_and_read

import hdlss_jax as hd


def test_gct_with_stray_quotes(read):
    notes = ['"opens', 'B" subunit', "na", 'closes"', 'an "a" form'] + ["a, b; c"] * 35
    found = read("#1.2\n40\t6\n" + text(with_column(tall(corner="Name"), 1, "Description", notes), "\t"), "a.gct")
    np.testing.assert_array_equal(found, X)
    assert (found.source.samples, found.source.variables) == (tuple(SAMPLES), tuple(GENES))
    assert str(found.source) == (
        "Read 6 samples (the file's columns) of 40 variables from a.gct. It has tabs between cells and the header "
        "on line 3. Columns set aside as labels: 'Name', 'Description'. Lines skipped: 1-2."
    )


def gct13():
    header, *body = with_column(with_column(tall(corner="id"), 1, "t_stat", X[0] / 2), 2, "q", X[1] / 3)
    return [["#1.3"], [40, 6, 2, 2], header, ["dose", "na", "na", *"005599"], ["site", "na", "na", *"ababab"], *body]


def series():
    above = [["!Series_title", '"A, B"'], ["!Sample_zip"] + ['"3002"'] * 6, ["!Sample_data_row_count"] + ['"40"'] * 6]
    return [*above, ["!series_matrix_table_begin"], *tall(corner='"ID_REF"', names=IDS), ["!series_matrix_table_end"]]


def soft_data_set():
    table = with_column(with_column(tall(corner="ID_REF"), 1, "IDENTIFIER", IDS), 8, "Gene ID", IDS)
    table[0][2:8] = [f"GSM{j}" for j in range(6)]
    above = [["^DATASET = GDS1"], ["!dataset_feature_count = 40"], ["#ID_REF = probe"], ["!dataset_table_begin"]]
    return [*above, *table, ["!dataset_table_end"]]


def soft_family():
    rows = [["^SERIES = GSE1"], *([f"!Series_sample_id = {name}"] for name in SAMPLES), ["^PLATFORM = GPL1"]]
    rows += [["!platform_table_begin"], ["ID", "START"], *zip(GENES, IDS, strict=True), ["!platform_table_end"]]
    for j, name in enumerate(SAMPLES):
        rows += [[f"^SAMPLE = {name}"], ["!Sample_data_row_count = 40"], ["!sample_table_begin"]]
        rows += [["ID_REF", "VALUE", "P"], *([GENES[i], X[j, i], 0.5] for i in np.roll(range(40), j))]
        rows += [["!sample_table_end"]]
    return rows


def plink():
    header = ["FID", "IID", "PAT", "MAT", "SEX", "PHENOTYPE", *GENES]
    return [header, *([j, j + 1, 0, 0, 1 + j % 2, 160 + j * j, *row] for j, row in enumerate(cells(X)))]


def feature_counts():
    rows = tall(corner="Geneid")
    for name in ("Length", "Strand", "End", "Start", "Chr"):
        rows = with_column(rows, 1, name, [" ".join(IDS[: 1 + i]).replace(" ", ";") for i in range(40)])
    return [['# Program:featureCounts v2.0.6; Command:"featureCounts" "-a"'], *rows]


def maxquant():
    rows = with_column(with_column(tall(corner="Protein IDs"), 1, "Counts", ["4;2", *IDS[1:]]), 2, "Intensity S0", IDS)
    return [[*rows[0][:3], *(f"LFQ intensity {name}" for name in SAMPLES)], *rows[1:]]


def mzmine():
    rows = with_column(with_column(tall(corner="row ID", names=IDS), 1, "row m/z", X[0] / 2), 2, "row CCS", [""] * 40)
    return [[*rows[0][:3], *(f"{name}.mzML Peak area" for name in SAMPLES)], *rows[1:]]


DECLARED = [gct13, series, soft_data_set, soft_family, plink, feature_counts, maxquant, mzmine]


@pytest.mark.parametrize("rows", DECLARED)
@pytest.mark.parametrize(("separator", "end", "case"), [("\t", "\n", str), (",", "\r\n", str), ("\t", "\r", str.upper)])
def test_a_declared_structure_is_followed(read, rows, separator, end, case):
    content = case(text(rows(), separator)).replace("\n", end)
    np.testing.assert_array_equal(read(content), X)
    np.testing.assert_array_equal(read(gzip.compress(content.encode()), "data.TXT.GZ"), X)


@pytest.mark.parametrize("rows", DECLARED)
@pytest.mark.parametrize("missing", ["refuse", "drop"])
def test_a_file_cut_within_a_row_is_refused(read, rows, missing):
    content = text(rows(), "\t")
    with pytest.raises(hd.InputError, match="cut short"):
        read(content[: content.rindex("\t")], missing=missing)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (gct13()[:-3], "37 of the 40 declared GCT rows"),
        ([["#1.3"], [40, 7, 2, 2], *gct13()[2:]], "6 of the 7 declared GCT columns"),
        (series()[:-4], "37 of the 40 declared GEO rows, and no end marker"),
        (series()[:-1], "no end marker"),
        (series()[:3], "empty"),
        ([*soft_data_set()[:-3], ["!dataset_table_end"]], "38 of the 40"),
        (soft_family()[:-45], "5 of the 6 declared GEO samples"),
    ],
)
def test_a_file_with_less_than_it_declares_is_refused(read, rows, message):
    with pytest.raises(hd.InputError, match=message):
        read(text(rows, "\t"))


def test_summary_rows_are_skipped_in_a_declared_table_too(read):
    total = ["Total", *[""] * 5, *X.sum(1)]
    np.testing.assert_array_equal(read(text([*feature_counts(), total], "\t")), X)
    rows = with_column(tall(names=[*GENES[:-1], "__no_feature"]), 1, "Description", IDS)
    np.testing.assert_array_equal(read(text([["#1.2"], [40, 6], *rows], "\t")), X[:, :-1])


def test_a_declared_orientation_beats_the_shape(read):
    np.testing.assert_array_equal(read(text([row[:10] for row in plink()], " ")), X[:, :4])
    np.testing.assert_array_equal(read(text(feature_counts()[:6], "\t")), X[:, :4])


@pytest.mark.parametrize("wrap", [np.asarray, scipy.sparse.coo_array])
def test_matrix_market(read, wrap):
    scipy.io.mmwrite(file := io.BytesIO(), wrap(COUNTS.T))
    np.testing.assert_array_equal(read(file.getvalue(), "a.mtx"), COUNTS)
    np.testing.assert_array_equal(read(gzip.compress(file.getvalue()), "a.mtx.gz"), COUNTS)
    with pytest.raises(hd.InputError, match=r"cannot be read as a \.mtx"):
        read(b"".join(file.getvalue().splitlines(True)[:-5]), "a.mtx")
    with pytest.raises(hd.InputError, match=r"cannot be read as a \.mtx"):
        read(file.getvalue().replace(b" ", "\xa0".encode()), "a.mtx")


TABLE = pd.DataFrame(X.T, pd.Index(GENES, name="gene"), SAMPLES)


def write_h5ad(path):
    import anndata

    data = anndata.AnnData(scipy.sparse.csr_matrix(X), layers={"counts": COUNTS})
    data.obs_names, data.var_names = SAMPLES, GENES
    with anndata.settings.override(allow_write_nullable_strings=True):
        data.write_h5ad(path)


def write_sheets(path):
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"Read me": ["Run of 2024"]}).to_excel(book, sheet_name="notes", index=False)
        TABLE.to_excel(book, sheet_name="data", startrow=2, startcol=1)


WRITERS = {
    "a.xlsx": write_sheets,
    "a.parquet": TABLE.to_parquet,
    "bare.parquet": lambda path: pd.DataFrame(X, columns=IDS).to_parquet(path),
    "a.h5ad": write_h5ad,
    "a.mat": lambda path: scipy.io.savemat(path, {"X": X, "Y": np.arange(6)[:, None], "note": "text"}),
    "sparse.mat": lambda path: scipy.io.savemat(path, {"X": scipy.sparse.csc_matrix(X)}),
    "a.npz": lambda path: np.savez(path, data=X.T, names=np.array(GENES, object)),
    "sparse.npz": lambda path: scipy.sparse.save_npz(path, scipy.sparse.csr_array(X)),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_binary_file_is_read_whole_or_not_at_all(tmp_path, read, name):
    WRITERS[name](path := tmp_path / name)
    found = hd.read_matrix(path)
    np.testing.assert_array_equal(found, X)
    if name in ("a.xlsx", "a.parquet", "a.h5ad"):
        assert (found.source.samples, found.source.variables) == (tuple(SAMPLES), tuple(GENES))
    with pytest.raises(hd.InputError, match=f"cannot be read as a \\{path.suffix} file"):
        read(path.read_bytes()[:-200], name)


def test_key_chooses_among_several_matrices(tmp_path):
    np.savez(tmp_path / "a.npz", logs=X, counts=COUNTS)
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        TABLE.to_excel(book, sheet_name="logs")
        pd.DataFrame(COUNTS, SAMPLES, GENES).to_excel(book, sheet_name="counts")
    write_h5ad(tmp_path / "a.h5ad")
    for name in ("a.npz", "a.xlsx"):
        with pytest.raises(hd.InputError, match="set key to one of logs, counts"):
            hd.read_matrix(tmp_path / name)
    for name in ("a.npz", "a.xlsx", "a.h5ad"):
        np.testing.assert_array_equal(hd.read_matrix(tmp_path / name, key="counts"), COUNTS)
    np.testing.assert_array_equal(hd.read_matrix(tmp_path / "a.h5ad", columns="g1?"), X[:, 10:20])


def test_an_array_can_drop_its_incomplete_variables(tmp_path):
    np.save(tmp_path / "x.npy", np.where(X[2, 7] == X, np.nan, X).T)
    found = hd.read_matrix(tmp_path / "x.npy", missing="drop")
    np.testing.assert_array_equal(found, np.delete(X, 7, 1))
    assert found.source.dropped == ("8",)


def test_a_missing_library_is_named_as_an_extra(read, monkeypatch):
    monkeypatch.setitem(sys.modules, "anndata", None)
    with pytest.raises(hd.InputError, match=r"pip install 'hdlss_jax\[h5ad\]'"):
        read(b"", "a.h5ad")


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
        (gzip.compress(b"X\n\0\0\0\3", mtime=0), "a.rds", {}, "R data"),
        (b"RDX3\nX\n\0\0\0\3", "a.bin", {}, "R data"),
        (b"\x89HDF\r\n\x1a\n\0\0", "a.loom", {}, "HDF5"),
        (b"\xd0\xcf\x11\xe0\0\0", "a.xls", {}, "Excel 97"),
        (pickle.dumps(X), "a.pkl", {}, "pickle"),
        (bz2.compress(text(tall()).encode()), "a.csv.bz2", {}, "bzip2"),
        (b"\0\1\2", "a.cel", {}, r"binary \.cel"),
        ("1,2\n3,4\n", "a.csv", {"missing": "fill"}, "missing must be"),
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
