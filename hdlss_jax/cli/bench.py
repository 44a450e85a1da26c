"""`hdlss bench`."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from hdlss_jax._checks import MAX_N, MAX_STREAMED_D, InputError, integer
from hdlss_jax.cli import options as o
from hdlss_jax.cli.output import print_json, print_table

_CEILINGS = {"words": "random words", "bytes": "bytes read"}

Sizes = Annotated[list[str] | None, o.text("--n", "Observations; several by commas or by repeating the flag.", "LIST")]
Dimensions = Annotated[list[str] | None, o.text("--d", "Dimensions, likewise; by default 1e6.", "LIST")]
Device = Annotated[str | None, o.text("--device", "cpu, gpu or gpu:1. By default the first GPU, or the CPU.", "NAME")]
Quick = Annotated[bool, typer.Option("--quick", help="One shape, and fewer and shorter rounds.")]
Plot = Annotated[Path | None, o.text("--plot", "Also draw the rates, to a .png, .svg or .pdf file.", "FILE")]
Compare = Annotated[
    tuple[Path, Path] | None, o.text("--compare", "Time nothing; compare two files saved from --json.", "FIRST SECOND")
]


def _listed(name: str, values: list[str] | None, most: int) -> list[int] | None:
    parts = (part for value in values or () for part in value.split(","))
    return [integer(name, o.number(name, part), 2, most) for part in parts] or None


def _measure(**options: Any) -> dict[str, Any]:
    import jax

    from hdlss_jax.bench import run_bench

    cached = jax.config.values["jax_enable_compilation_cache"]
    jax.config.update("jax_enable_compilation_cache", False)  # or the compile times would be those of the cache
    try:
        return run_bench(**options)
    finally:
        jax.config.update("jax_enable_compilation_cache", cached)


def _rounded(value: float) -> float:
    return float(f"{value:.3g}")


def _line(row: dict[str, Any]) -> dict[str, Any]:
    low, middle, high = row["replicates_per_s"]
    return {
        "stage": row["stage"],
        "n": row["n"],
        "d": f"{row['d']:g}",
        "kernel": row["kernel"],
        "entries/s": f"{row['entries_per_s'][1]:.2e}" if row["entries_per_s"] else "",
        "replicates/s": f"{middle:.2e}",
        "quartiles": f"{low / middle - 1:+.0%} {high / middle - 1:+.0%}",
        "ceiling %": float(f"{100 * row['share_of_ceiling']:.2g}"),
        "first call s": round(row["first_call_s"], 1),
        "compile s": round(row["compile_s"], 1),
        "peak MiB": (row["peak_bytes"] or float("nan")) // 2**20,
        "check": "ok" if row["correct"] else "FAILED",
    }


def _print_run(run: dict[str, Any]) -> None:
    hardware, versions = run["hardware"], run["versions"]
    software = f"hdlss_jax {versions['hdlss_jax']}, jax {versions['jax']}"
    print(f"{hardware['device']}, {hardware['threads']} threads; {software}")
    ceilings = (f"{rate:.2e} {_CEILINGS.get(name, name + ' flops')}" for name, rate in run["ceilings"].items())
    print("Ceilings a second:", ", ".join(ceilings), end="\n\n")
    print_table([_line(row) for row in run["rows"]])
    print()
    for kernel, reason in dict.fromkeys((row["kernel"], row["kernel_reason"]) for row in run["rows"]):
        if reason:
            print(f"Ran with {kernel}: {reason}.")


def _print_comparison(comparison: dict[str, Any]) -> None:
    for difference in comparison["differences"]:
        print("Note:", difference)
    print("Rates are in replicates a second; the ratio is second to first.\n")
    rounded = ("first", "second", "ratio")
    print_table([row | {name: _rounded(row[name]) for name in rounded} for row in comparison["rows"]])


def bench(
    device: Device = None,
    kernel: o.Kernel = "auto",
    n: Sizes = None,
    d: Dimensions = None,
    quick: Quick = False,
    json: o.Json = False,
    plot: Plot = None,
    compare: Compare = None,
) -> None:
    """Time drawing, the Gram product, the eigensolver and whole jobs on one device, and check the results."""
    o.check_picture("--plot", plot)
    if compare:
        if device or n or d or quick or kernel != "auto":
            raise InputError("--compare reads saved runs, so it takes no --device, --kernel, --n, --d or --quick")
        from hdlss_jax.bench import records

        saved = [records.read_run(path) for path in compare]
        (print_json if json else _print_comparison)(records.compare(*saved))
        runs = {f"{i}. {path.name}": run for i, (path, run) in enumerate(zip(compare, saved, strict=True), 1)}
    else:
        shapes = {"n": _listed("n", n, MAX_N), "d": _listed("d", d, MAX_STREAMED_D)}
        run = _measure(device=device, kernel=kernel, quick=quick, **shapes)
        (print_json if json else _print_run)(run)
        runs = {run["hardware"]["device"]: run}
    if plot:
        from hdlss_jax.plots.bench import bench_figure

        bench_figure(runs).savefig(plot, dpi=150)
    if not compare and not all(row["correct"] for row in run["rows"]):
        print("hdlss: a result failed its check, so its timing means nothing", file=sys.stderr)
        raise typer.Exit(1)
