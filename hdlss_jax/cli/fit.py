"""`hdlss fit`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from hdlss_jax._checks import InputError
from hdlss_jax.cli import options as o
from hdlss_jax.cli.output import print_json

Spikes = Annotated[str | None, o.text("--spikes", "How many spikes; by default chosen by simulation.")]
Log = Annotated[bool, typer.Option("--log", help="Take natural logarithms first.")]
Samples = Annotated[str | None, o.text("--samples", "rows or columns; by default the shorter axis.", "AXIS")]
Labels = Annotated[str | None, o.text("--labels", "More columns to set aside, by name or from 1; or none.", "LIST")]
Header = Annotated[bool | None, typer.Option("--header/--no-header", help="Whether a row names the columns.")]
Separator = Annotated[str | None, o.text("--separator", "Between cells: one character, tab or space.", "TEXT")]
Decimal = Annotated[str | None, o.text("--decimal", "The decimal mark: a point or a comma.", "MARK")]
Encoding = Annotated[str, o.text("--encoding", "Of a text file.", "NAME")]


def load(file: Path, spikes: Any, log: bool, labels: str | None, separator: str | None, **options: Any) -> Any:
    """The matrix that the flags describe, if it can be fitted."""
    import numpy as np

    from hdlss_jax.inference import Matrix, read_matrix, sizes

    if labels is not None:
        options["labels"] = [] if labels.lower() == "none" else [name.strip() for name in labels.split(",")]
    x = read_matrix(file, separator={"tab": "\t", r"\t": "\t", "space": " "}.get(separator or "", separator), **options)
    sizes.check_data(x, spikes)
    if not log:
        return x
    if x.min() <= 0:
        sample, variable = np.unravel_index(x.argmin(), x.shape)
        cell = f"variable {variable + 1} of sample {sample + 1}"
        raise InputError(f"--log needs positive values, but {cell} is {x.min()}")
    logged = np.log(x, dtype=float).view(Matrix)
    logged.source = x.source
    return logged


def fit(
    file: Annotated[Path, typer.Argument(help="A .npy file or delimited text, gzipped or not.")],
    spikes: Spikes = None,
    log: Log = False,
    level: Annotated[str, o.text("--level", "Of the intervals.")] = "0.95",
    figure: Annotated[Path | None, o.text("--figure", "Draw the result to a .png, .pdf or .svg.", "FILE")] = None,
    samples: Samples = None,
    labels: Labels = None,
    header: Header = None,
    separator: Separator = None,
    decimal: Decimal = None,
    encoding: Encoding = "utf-8-sig",
    replicates: Annotated[str, o.text("--replicates", "How many populations are drawn.")] = "2000",
    seed: o.Seed = "0",
    json: o.Json = False,
) -> None:
    """Fit a spiked model to a data matrix, and say how far its principal components can be trusted."""
    numbers = o.numbers(spikes=spikes, level=level, replicates=replicates, seed=seed)
    o.check_picture("--figure", figure)
    from hdlss_jax.inference.sizes import check_draws

    check_draws(numbers["replicates"])
    reading = {"samples": samples, "header": header, "decimal": decimal, "encoding": encoding}
    x = load(file, numbers.get("spikes"), log, labels, separator, **reading)
    from hdlss_jax.inference import fitting

    found = fitting.fit(x, **numbers)
    if json:
        print_json(found.to_dict() | {"log": log})
    else:
        print(found.report() + "\n\nAll this is for the natural logarithms of the values." * log)
    if figure:
        from matplotlib.figure import Figure

        from hdlss_jax.plots.fit import SIZE, fit_report

        fit_report(found, Figure(SIZE, layout="constrained")).savefig(figure, dpi=150)
