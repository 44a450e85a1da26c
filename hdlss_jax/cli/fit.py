"""`hdlss fit`."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hdlss_jax._checks import InputError
from hdlss_jax.cli import options as o
from hdlss_jax.cli.output import print_json

if TYPE_CHECKING:
    from hdlss_jax.inference import Fit

Spikes = Annotated[str | None, o.text("--spikes", "How many spikes; by default chosen by simulation.")]
Transform = Annotated[
    str | None, o.text("--transform", "none, log, log-cpm or scale; by default the usual one for such data.", "NAME")
]
Log = Annotated[bool, typer.Option("--log", help="The same as --transform log.")]
Columns = Annotated[
    str | None, o.text("--columns", "The columns of data: a pattern such as 'LFQ*', names, or positions.", "LIST")
]
Missing = Annotated[str, o.text("--missing", "refuse a missing value, or drop its variable.", "ACTION")]
Samples = Annotated[str | None, o.text("--samples", "rows or columns; by default as the labels say.", "AXIS")]
Labels = Annotated[str | None, o.text("--labels", "More columns to set aside, by name or from 1; or none.", "LIST")]
Header = Annotated[bool | None, typer.Option("--header/--no-header", help="Whether a row names the columns.")]
Skip = Annotated[str | None, o.text("--skip", "Lines to pass over, counted from 1, such as 2,5-7.", "LIST")]
Key = Annotated[str | None, o.text("--key", "The sheet, array or layer, in a file that holds several.", "NAME")]
Separator = Annotated[str | None, o.text("--separator", "Between cells: one character, tab or space.", "TEXT")]
Decimal = Annotated[str | None, o.text("--decimal", "The decimal mark: a point or a comma.", "MARK")]
Encoding = Annotated[str, o.text("--encoding", "Of a text file.", "NAME")]

# The flags that go to `read_matrix` under their own names.
READING = ("columns", "missing", "samples", "labels", "header", "skip", "key", "separator", "decimal", "encoding")
_SEPARATOR_NAMES = {"tab": "\t", r"\t": "\t", "space": " "}


def _entries(text: str) -> list[str]:
    """The entries of a list with commas, in which a range such as 5-7 stands for its numbers."""
    entries: list[str] = []
    for entry in map(str.strip, text.split(",")):
        ends = re.fullmatch(r"(\d{1,7})-(\d{1,7})", entry)
        entries += map(str, range(int(ends[1]), int(ends[2]) + 1)) if ends and int(ends[1]) < int(ends[2]) else [entry]
    return entries


def fit_file(file: Path, context: typer.Context, **numbers: str | None) -> "Fit":
    """Read a file and fit it, as the command's flags say. `numbers` are the flags that go to `fit`."""
    flags, fitting = context.params, o.numbers(**numbers)
    if flags["log"] and flags["transform"] not in (None, "log"):
        raise InputError(f"--log means --transform log, so it cannot go with --transform {flags['transform']}")
    reading = {name: flags[name] for name in READING if flags[name] is not None}
    reading |= {name: _entries(reading[name]) for name in ("columns", "labels") if name in reading}
    if "skip" in reading:
        reading["skip"] = [o.number("skip", entry) for entry in _entries(reading["skip"])]
    if reading.get("separator") in _SEPARATOR_NAMES:
        reading["separator"] = _SEPARATOR_NAMES[reading["separator"]]
    from hdlss_jax import inference
    from hdlss_jax.inference import sizes

    # Sizes that no fit can take are refused before the slower imports.
    if "replicates" in fitting:
        sizes.check_draws(fitting["replicates"])
    x = inference.read_matrix(file, **reading)
    sizes.check_data(x, fitting.get("spikes"))
    return inference.fit(x, transform="log" if flags["log"] else flags["transform"], **fitting)


def fit(
    context: typer.Context,
    file: Annotated[Path, typer.Argument(help="Delimited text, or a .npy, .npz, .mat, .xlsx, .parquet or .h5ad file.")],
    spikes: Spikes = None,
    transform: Transform = None,
    log: Log = False,
    level: Annotated[str, o.text("--level", "Of the intervals.")] = "0.95",
    figure: Annotated[Path | None, o.text("--figure", "Draw the result to a .png, .pdf or .svg.", "FILE")] = None,
    columns: Columns = None,
    missing: Missing = "refuse",
    samples: Samples = None,
    labels: Labels = None,
    header: Header = None,
    skip: Skip = None,
    key: Key = None,
    separator: Separator = None,
    decimal: Decimal = None,
    encoding: Encoding = "utf-8-sig",
    replicates: Annotated[str, o.text("--replicates", "How many populations are drawn.")] = "2000",
    seed: o.Seed = "0",
    json: o.Json = False,
) -> None:
    """Fit a spiked model to a data matrix, and say how far its principal components can be trusted."""
    o.check_picture("--figure", figure)
    fitted = fit_file(file, context, spikes=spikes, level=level, replicates=replicates, seed=seed)
    if json:
        print_json(fitted.to_dict() | {"log": fitted.transformation.name == "log"})
    else:
        print(fitted.report())
    if figure:
        from matplotlib.figure import Figure

        from hdlss_jax.plots.fit import SIZE, fit_report

        fit_report(fitted, Figure(SIZE, layout="constrained")).savefig(figure, dpi=150)
