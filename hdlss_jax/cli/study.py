"""`hdlss study`."""

import math
import re
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hdlss_jax._checks import InputError, check_output, check_replicates, choice
from hdlss_jax.cli import options as o
from hdlss_jax.cli.output import print_json

if TYPE_CHECKING:
    from hdlss_jax.engine.evaluation import Statistic

_STATISTICS = (
    "pca", "noise-reduction", "cross-data-matrix", "remark-one", "plain-pca", "noise-reduced-pca", "cross-data-pca",
    "adjusted-pca", "sparse-pca", "james-stein", "spike-counts",
)  # fmt: skip
_RANGE = "Repeat the flag, or give FIRST:LAST:COUNT, for a grid."
Many = list[str] | None


def _grid(name: str, texts: Many) -> Any:
    """A flag's value, or the list of them if it makes a grid."""
    from hdlss_jax._ranges import spaced

    values: list[Any] = []
    spikes = name in ("sigma2", "alpha")
    for text in texts or ():
        for part in [text] if spikes else text.split(","):
            values += spaced(name, part) if ":" in part else [o.per_spike(name, part)]
    return _one_or_many([o.within_limit(name, value) for value in values])


def _one_or_many(values: list[Any]) -> Any:
    return values if len(values) > 1 else next(iter(values), None)


def _sample_size(texts: list[str]) -> Any:
    """The grid of n, or ⌈d^power⌉ for `d^power`."""
    match = re.fullmatch(r"d\^\(?(\d*\.?\d+|\d+/[1-9]\d*)\)?", texts[0]) if len(texts) == 1 else None
    if not match:
        return _grid("n", texts)
    power = min(float(Fraction(match[1])), 9)  # any more could overflow, and is far past the limit on n
    return lambda d: math.ceil(round(d**power, 9))  # rounded, so that a whole root stays whole


def _statistics(text: str | None) -> "dict[str, Statistic]":
    from hdlss_jax.engine import statistics

    given = text.replace("_", "-").split(",") if text else []
    names = [choice("--statistics", name.strip(), _STATISTICS) for name in given]
    return {key: value for name in names for key, value in getattr(statistics, name.replace("-", "_"))().items()}


def _check_outputs(out: Path | None, plot: Path | None, **tables: Path | None) -> None:
    """Refuse now what would otherwise fail after the run."""
    from hdlss_jax.analysis.tables import check_table_path

    o.check_picture("--plot", plot)
    given = {name: path.resolve() for name, path in ({"out": out, "plot": plot} | tables).items() if path}
    for name, path in given.items():
        check_output(f"--{name}", path)
        if table := tables.get(name):
            check_table_path(f"--{name}", table)
    if len(set(given.values())) < len(given):
        raise InputError(f"--{', --'.join(given)} must be different files")


def study(
    n: Annotated[list[str], o.text("--n", "Observations: 20, a grid such as 10,20, or a power such as d^1/3.", "GRID")],
    d: Annotated[list[str], o.text("--d", "Dimensions: 1e3,1e6, or a logarithmic range such as 1e2:1e8:13.", "GRID")],
    sigma2: Annotated[Many, o.text("--sigma2", f"Spike sizes, separated by commas [1]. {_RANGE}", "LIST")] = None,
    alpha: Annotated[Many, o.text("--alpha", f"One exponent, or one for each spike [1]. {_RANGE}", "LIST")] = None,
    tau2: Annotated[Many, o.text("--tau2", f"The mean of the tail eigenvalues [1]. {_RANGE}", "GRID")] = None,
    tail: Annotated[Many, o.text("--tail", f"{o.TAILS} Repeat for a grid.", "TAIL")] = None,
    scores: Annotated[Many, o.text("--scores", f"{o.LAWS} Repeat for a grid.", "LAW")] = None,
    spike_scores: Annotated[Many, o.text("--spike-scores", "Another law for the spike rows alone.", "LAW")] = None,
    replicates: Annotated[
        str | None, o.text("--replicates", "How many [1000]; with --standard-error, the most.")
    ] = None,
    standard_error: Annotated[
        str | None, o.text("--standard-error", "Run until each mean angle is this precise.")
    ] = None,
    control: Annotated[
        bool, typer.Option("--control", help="Sharpen each mean, with the limit as a control variate.")
    ] = False,
    statistics: Annotated[str | None, o.text("--statistics", f"Any of {', '.join(_STATISTICS)}.", "LIST")] = None,
    seed: o.Seed = "0",
    method: o.Method = "auto",
    center: o.Center = False,
    components: o.Components = None,
    directions: o.Directions = None,
    tolerance: o.Tolerance = None,
    out: Annotated[Path | None, o.text("--out", "A NetCDF file to write, resume or extend.", "FILE")] = None,
    table: Annotated[Path | None, o.text("--table", "Write the whole summary as .csv, .md or .tex.", "FILE")] = None,
    rates: Annotated[Path | None, o.text("--rates", "Write the slopes in log d as .csv, .md or .tex.", "FILE")] = None,
    plot: Annotated[Path | None, o.text("--plot", "Draw the angle against d or n: .png, .pdf or .svg.", "FILE")] = None,
    device: o.Device = None,
    kernel: o.Kernel = "auto",
    threads: o.Threads = None,
    distributed: Annotated[
        bool, typer.Option("--distributed", help="Share the work among a cluster job's processes.")
    ] = False,
    json: o.Json = False,
) -> None:
    """How PCA behaves as d grows: a grid of simulations, with tables, rates and a plot."""
    sizes = o.numbers(replicates=replicates, standard_error=standard_error, seed=seed, threads=threads)
    sizes |= o.numbers(components=components, directions=directions, tolerance=tolerance)
    from hdlss_jax._ranges import count_cells

    numeric = {"sigma2": sigma2, "tau2": tau2, "alpha": alpha, "d": d}
    grid = {"n": _sample_size(n)} | {name: _grid(name, texts) for name, texts in numeric.items()}
    cells = count_cells({name: values for name, values in grid.items() if isinstance(values, list)})
    if not out and standard_error is None:
        check_replicates(cells * sizes.get("replicates", 1), "lower --replicates or --components, or give --out")
    if rates and not isinstance(grid["d"], list):
        raise InputError("--rates needs two or more values of --d")
    if plot and not any(isinstance(grid[name], list) for name in ("d", "n")):
        raise InputError("--plot needs two or more values of --d or of --n")
    _check_outputs(out, plot, table=table, rates=rates)
    import numpy as np

    import hdlss_jax as hd
    from hdlss_jax.analysis.report import report
    from hdlss_jax.engine.hosts import join_cluster
    from hdlss_jax.model.spiked import SpikedModel

    if distributed:
        join_cluster()
    grid["tail"] = _one_or_many([o.tail(text) for text in tail or ()])
    for name, texts in {"scores": scores, "spike_scores": spike_scores}.items():
        grid[name] = _one_or_many([o.law(name.replace("_", "-"), text) for text in texts or ()])
    options: dict[str, Any] = sizes | {"method": method, "center": center, "device": device, "kernel": kernel}
    options |= {"distributed": distributed, "control": control}
    ds = hd.study(SpikedModel(), out=out, statistics=_statistics(statistics), **grid, **options)
    if ds is None:
        return
    summary, slopes = hd.summarize(ds), hd.rates(ds) if "d" in ds.dims else None
    for frame, path in ((summary, table), (slopes, rates)):
        if path:
            hd.export(frame, path)
    if plot:
        from hdlss_jax.plots.studies import overview

        overview(ds).savefig(plot, dpi=130)
    if json:
        about = {name: np.asarray(value).item() for name, value in ds.attrs.items() if name != "identity"}
        slope_rows = [] if slopes is None else slopes.to_dict("records")
        print_json(about | {"summary": summary.to_dict("records"), "rates": slope_rows})
    else:
        print(report(ds, summary, slopes))
