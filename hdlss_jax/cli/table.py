"""`hdlss table` and `hdlss compare`: estimators side by side, from a stored study."""

import re
from pathlib import Path
from typing import Annotated

import typer

from hdlss_jax._checks import InputError
from hdlss_jax.cli import options as o
from hdlss_jax.cli.output import print_json

_MEASURES = "mean, median, sd, bias, mse, rmse, mae, frequency, coverage, width or controlled."
Study = Annotated[Path, typer.Argument(help="A file from hdlss study --out.", metavar="STUDY")]
Fields = Annotated[str | None, o.text("--fields", "Such as angles,eigenvalues[1]; by default the statistics.", "LIST")]
Measure = Annotated[str, o.text("--measure", _MEASURES, "NAME")]
Relative = Annotated[bool, typer.Option("--relative", help="Divide each replicate by its truth.")]
Degrees = Annotated[bool, typer.Option("--degrees", help="Give angles in degrees.")]
Baseline = Annotated[str | None, o.text("--baseline", "Give paired differences from this estimator.", "NAME")]


def _names(text: str | None) -> list[str] | None:
    """The names that commas separate. A comma within an index, as in inner_products[0,1], is part of the name."""
    return None if text is None else [name.strip() for name in re.split(r",(?![\d, ]*\])", text)]


def _check_not_the_study(study: Path, out: Path) -> None:
    if out.resolve() == study.resolve():
        raise InputError("--out must not be the study's own file")


def table(
    study: Study,
    fields: Fields = None,
    rows: Annotated[str | None, o.text("--rows", "Names of the grid, or field; by default all.", "LIST")] = None,
    columns: Annotated[str | None, o.text("--columns", "The same; by default the estimators.", "LIST")] = None,
    measure: Measure = "mean",
    relative: Relative = False,
    baseline: Baseline = None,
    degrees: Degrees = False,
    out: Annotated[Path | None, o.text("--out", "Write the table as .csv, .md or .tex.", "FILE")] = None,
    json: o.Json = False,
) -> None:
    """A stored study as a paper's table, with standard errors."""
    import hdlss_jax as hd
    from hdlss_jax.analysis.tables import check_table_path

    if out:
        check_table_path("--out", out)
        _check_not_the_study(study, out)
    with hd.open_study(study) as ds:
        frame = hd.table(ds, _names(fields), _names(rows), _names(columns), measure, relative, baseline, degrees)
    if out:
        hd.export(frame, out)
    if json:
        print_json(frame.with_error_columns().reset_index(drop=not any(frame.index.names)).to_dict("records"))
    else:
        print(frame)


def compare(
    study: Study,
    out: Annotated[Path, o.text("--out", "The picture, as .png, .pdf or .svg.", "FILE")],
    fields: Fields = None,
    x: Annotated[str | None, o.text("--x", "The name on the horizontal axis; by default d, or else n.", "NAME")] = None,
    measure: Measure = "mean",
    kind: Annotated[str, o.text("--kind", "line, or box for the replicates themselves.", "NAME")] = "line",
    relative: Relative = False,
    baseline: Baseline = None,
    degrees: Degrees = False,
) -> None:
    """Draw the estimators of a stored study side by side."""
    o.check_picture("--out", out)
    _check_not_the_study(study, out)
    from matplotlib.figure import Figure

    import hdlss_jax as hd

    figure = Figure(layout="constrained")
    with hd.open_study(study) as ds:
        hd.plots.compare(ds, _names(fields), x, measure, kind, relative, baseline, figure.subplots(), degrees)
    figure.savefig(out, dpi=130)
