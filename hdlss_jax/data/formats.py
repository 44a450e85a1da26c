"""Formats that declare their structure. Each is read by that structure, and refused if it is cut short."""

import gzip
import io
import re
from itertools import islice, product
from pathlib import Path
from typing import TextIO

import numpy as np
import scipy

from hdlss_jax._checks import InputError, choice
from hdlss_jax.data.cells import BLANK, JOINT, Cells, Lines
from hdlss_jax.data.pca import dense
from hdlss_jax.data.tables import Contents, Options, extract, matching, pick_columns, read_plain

# Formats known by their header: how it starts, the columns of data (or how many precede them), and the samples' axis.
_BY_HEADER: dict[str, tuple[int | str, str]] = {
    r"FID\W+IID\W+PAT\W+MAT\W+SEX\W+PHENOTYPE\W": (6, "rows"),  # PLINK .raw
    r"Geneid\W+Chr\W+Start\W+End\W+Strand\W+Length\W": (6, "columns"),  # featureCounts
    r"Protein.IDs\W.*LFQ.intensity": ("LFQ?intensity*", "columns"),  # MaxQuant
    r"row.ID\W+row.m.z\W.*Peak.area": ("*Peak?area", "columns"),  # MZmine
}
_UNREAD = {  # other binary formats, by their first bytes
    b"X\n\0": "R data .rds", b"RDX": "R data .rdata or .rda", b"\x89HDF": "HDF5", b"\xd0\xcf\x11": "Excel 97 .xls",
    b"BZh": "bzip2", b"PK\3": "zip", b"\x1f\x8b": "gzip", b"\xfd7zX": "xz", b"ARROW1": "Feather", b"%PDF": "PDF",
    b"l\x1b\1": "PLINK .bed", b"\x89PNG": "PNG", b"\x80": "pickle", b"SQLite": "SQLite", b"CDF": "netCDF",
}  # fmt: skip


def _declared(lines: Lines, data: int | str, samples: str, options: Options, annotation_rows: int = 0) -> Contents:
    """A table with its header first. `data` is a pattern for the columns of data, or how many precede them."""
    cells = Cells(lines, options.separator, options.decimal, is_declared=True)
    names, rows = cells.row(0)[: cells.width], np.arange(1 + annotation_rows, len(cells.lines))
    is_data = np.arange(cells.width) >= data if isinstance(data, int) else matching("columns", data, names)
    return extract(cells, 0, rows, names, *pick_columns(options, names, is_data), options._replace(samples=samples))


def _check_count(what: str, found: int, declared: int | None, closed: bool = True) -> None:
    if declared not in (None, found) or not closed:
        count = f"{found:,} {what}" if declared is None else f"{found:,} of the {declared:,} declared {what}"
        raise InputError(f"it is cut short or altered: it has {count}" + ("" if closed else ", and no end marker"))


def _read_gct(lines: Lines, options: Options) -> Contents:
    """Line 2 counts the rows and columns of data, and in version 1.3 the annotations of each."""
    if len(sizes := re.findall(r"(?<![.\d])\d+", "".join(islice(lines.values(), 1, 2)))) not in (2, 4):
        raise InputError("a GCT file must give its numbers of rows and columns on line 2")
    height, width, annotation_columns, annotation_rows = (*map(int, sizes), 1, 0)[:4]
    _check_count(
        "GCT rows", max(len(lines) + sum(n > min(lines) for n in options.skip) - 3 - annotation_rows, 0), height
    )
    read = _declared(dict(islice(lines.items(), 2, None)), 1 + annotation_columns, "columns", options, annotation_rows)
    _check_count("GCT columns", read.values.shape[1], None if options.columns or options.labels else width)
    return read


def _read_geo(lines: Lines, options: Options) -> Contents:
    """A series matrix or a SOFT data set has one table. A SOFT family has one for each sample."""
    marks = {number: line.lstrip('"').upper() for number, line in lines.items() if "!" in line[:2] or line[0] == "^"}
    tables, sample, declared, start = {}, "", None, 0
    for number, line in (marks | {max(lines) + 1: ""}).items():
        if re.match("!(SERIES_MATRIX|DATASET|SAMPLE)_TABLE_BEGIN", line):
            start = number + 1
        elif start:
            tables[sample] = {key: lines[key] for key in range(start, number) if key in lines}
            _check_count("GEO rows", len([*tables[sample], *options.skip][1:]), declared, bool(line))
            start, declared = 0, None
        elif re.match("!(SAMPLE_DATA_ROW|DATASET_FEATURE)_COUNT", line):
            declared = int(counts.pop()) if len(counts := set(re.findall(r"\d+", line))) == 1 else None
        elif line.startswith("^SAMPLE"):
            sample = lines[number].rpartition("=")[2].strip()
    if "" in tables or not tables:
        return _declared(tables.get("", {}), "GSM*" if "^DATASET" in "".join(marks.values()) else 1, "columns", options)
    import pandas as pd

    _check_count("GEO samples", len(tables), sum("!SERIES_SAMPLE_ID" in line for line in marks.values()) or None)
    read = [_declared(table, "VALUE", "columns", options._replace(columns=[], labels=[])) for table in tables.values()]
    frame = pd.concat([pd.Series(one.values[:, 0], one.row_names) for one in read], axis=1, sort=False)
    return Contents(frame.to_numpy(), "columns", tuple(frame.index), tuple(tables))


def _choose(key: str | None, is_matrix: dict[str, bool]) -> str:
    """The name that the user gave, or the only one that holds a matrix."""
    if len(found := [name for name in is_matrix if is_matrix[name]] or list(is_matrix)) != 1 and key is None:
        raise InputError(f"it must hold one matrix; set key to one of {', '.join(found)}")
    return choice("key", key or found[0], is_matrix)


def _load(path: Path, text: TextIO, ending: str, key: str | None) -> Contents | list[str]:
    """An array, or the lines of a table, by one call to the library that knows the format."""
    start, _ = (file := text.buffer).read(8), file.seek(0)
    if ending == ".npy":
        return Contents(np.lib.format.open_memmap(path, "r") if path.suffix.lower() == ending else np.load(file))
    if ending == ".h5ad":
        import anndata

        data = anndata.read_h5ad(path)
        values = data.X if key is None else data.layers[choice("key", key, data.layers)]
        return Contents(dense(values), "rows", tuple(data.obs_names), tuple(data.var_names))
    if ending in (".npz", ".mat"):
        held = scipy.io.loadmat(file, spmatrix=False) if ending == ".mat" else np.load(file)
        # |O marks names that NumPy has pickled.
        arrays = {k: held[k] for k in held if ending == ".mat" or b"|O" not in held.zip.open(f"{k}.npy").readline()}
        arrays = {"X": scipy.sparse.load_npz(path)} if "format" in arrays and "shape" in arrays else arrays
        return Contents(dense(arrays[_choose(key, {k: sum(n > 1 for n in np.shape(arrays[k])) > 1 for k in arrays})]))
    if ending in (".xlsx", ".parquet"):
        import pandas as pd

        if ending == ".parquet":
            frame = pd.read_parquet(file)
            frame = frame if isinstance(frame.index, pd.RangeIndex) else frame.reset_index()
            rows = [frame.columns, *frame.to_numpy(object).tolist()]
        else:
            sheets = pd.read_excel(file, sheet_name=None, header=None, dtype=object, keep_default_na=False)
            numbers = {name: sheets[name][:100].apply(pd.to_numeric, errors="coerce").count() for name in sheets}
            rows = sheets[_choose(key, {name: sum(numbers[name] > 1) > 1 for name in sheets})].to_numpy()
        return [JOINT.join(map(str, row)).replace("\n", " ") for row in rows]
    lines = [line.rstrip("\n") for line in text]
    if any("\0" in line for line in lines):
        name = next((name for magic, name in _UNREAD.items() if start.startswith(magic) or ending in name.split()), "")
        kind = f"is a binary {name} file" if name else f"holds null bytes, like a binary {ending} file or UTF-16 text"
        raise InputError(f"it {kind}; save it as CSV" + ("" if name else ", or set encoding"))
    is_market = ending == ".mtx" or "%%matrixmarket" in "".join(lines[:1]).lower()
    return (
        Contents(dense(scipy.io.mmread(io.StringIO("\n".join([*lines, ""])), spmatrix=False))) if is_market else lines
    )


def read_file(path: Path, key: str | None, encoding: str, options: Options) -> Contents:
    """The matrix in a file, by the structure that it declares or else as a plain table."""
    ending, is_zipped = Path(path.name.lower().removesuffix(".gz")).suffix, path.suffix.lower() == ".gz"
    try:
        with (gzip.open if is_zipped else open)(path, "rt", encoding=encoding, errors="replace") as text:
            if isinstance(loaded := _load(path, text, ending, key), Contents):
                return loaded
    except (InputError, MemoryError, FileNotFoundError, PermissionError, IsADirectoryError):
        raise
    except Exception as error:  # each library has its own errors for a damaged file
        advice = f"; pip install 'hdlss_jax[{ending[1:]}]'" if isinstance(error, ImportError) else ""
        raise InputError(f"it cannot be read as a {ending} file: {' '.join(str(error).split())}{advice}") from None
    lines = {number: line for number, line in enumerate(loaded, 1) if line.strip(BLANK) and number not in options.skip}
    start = [line.lstrip('"') for line in islice(lines.values(), 20)]  # comments may precede a header
    if start and re.fullmatch(r"#\W*1[.,][23]\W*", start[0]):
        return _read_gct(lines, options)
    if any(re.match(r"\^(database|dataset|series|sample) |!series_", line, re.I) for line in start):
        return _read_geo(lines, options)
    for (place, line), (header, (data, samples)) in product(enumerate(start), _BY_HEADER.items()):
        if re.match(rf"\W*{header}", line, re.I):
            return _declared(dict(islice(lines.items(), place, None)), data, samples, options)
    return read_plain(lines, options._replace(header=True) if ending == ".parquet" else options)
