"""The plot of `hdlss bench`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from hdlss_jax.plots.style import line_style, plain

_PANELS = {
    "entries_per_s": ("Streaming", "entries of Z a second", ("draw", "gram", "stream")),
    "replicates_per_s": ("Free of d", "replicates a second", ("eigensolve", "exact", "all-components", "three-spikes")),
}
_LABELS = {
    "draw": "drawing alone",
    "gram": "Gram product alone",
    "stream": "whole streamed job",
    "eigensolve": "eigensolve alone",
    "exact": "whole exact job",
    "all-components": "exact, all components",
    "three-spikes": "exact, three spikes",
}


def bench_figure(runs: Mapping[str, Mapping[str, Any]]) -> Figure:
    """Median rates against n, with bars between the quartiles. Each named run is a row, on shared scales."""
    figure = Figure((9, 3.7 * len(runs)), layout="constrained")
    grid = figure.subplots(len(runs), len(_PANELS), sharex=True, sharey="col", squeeze=False)
    sizes = sorted({row["n"] for run in runs.values() for row in run["rows"]})
    for panels, (name, run) in zip(grid, runs.items(), strict=True):
        for ax, (column, (title, unit, stages)) in zip(panels, _PANELS.items(), strict=True):
            series: dict[tuple[str, int], list[Any]] = {}
            for row in run["rows"]:
                if row["stage"] in stages and row[column]:
                    series.setdefault((row["stage"], row["d"]), []).append(row)
            for index, ((stage, d), rows) in enumerate(series.items()):
                low, middle, high = np.transpose([row[column] for row in rows])
                kernels = f" ({', '.join(sorted({row['kernel'] for row in rows}))})" * (
                    stage not in ("draw", "gram", "eigensolve")
                )
                failed = ", FAILED its check" * (not all(row["correct"] for row in rows))
                label = plain(f"{_LABELS[stage]}{kernels}, d = {d:g}{failed}")
                n = [row["n"] for row in rows]
                ax.errorbar(n, middle, (middle - low, high - middle), capsize=3, label=label, **line_style(index))
            ax.set(xscale="log", yscale="log", xlabel="n", ylabel=unit)
            ax.set_title(plain(f"{title}: {name}"), fontsize="medium")
            ax.set_xticks(sizes, map(str, sizes))
            ax.set_xticks([], minor=True)
            ax.grid(alpha=0.3)
            if series:
                ax.legend(fontsize="small")
    return figure
