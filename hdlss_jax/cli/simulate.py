"""`hdlss simulate`."""

from typing import Annotated

import typer

from hdlss_jax._checks import check_replicates
from hdlss_jax.cli import options as o
from hdlss_jax.cli.output import print_json, print_table

_ABOUT = (
    "n d replicates seed center method route error_bound solver fallbacks compiled device kernel kernel_reason versions"
)
_PROPORTIONAL = "Show the limit as n grows with d, even where the fixed-n limit serves."


def simulate(
    n: o.N,
    d: o.D,
    sigma2: o.Sigma2 = "1",
    alpha: o.Alpha = "1",
    tau2: o.Tau2 = "1",
    tail: o.Tail = "flat",
    scores: o.Scores = "gaussian",
    spike_scores: o.SpikeScores = None,
    replicates: o.Replicates = "1000",
    seed: o.Seed = "0",
    method: o.Method = "auto",
    center: o.Center = False,
    components: o.Components = None,
    directions: o.Directions = None,
    tolerance: o.Tolerance = None,
    device: o.Device = None,
    kernel: o.Kernel = "auto",
    threads: o.Threads = None,
    proportional: Annotated[bool, typer.Option("--proportional", help=_PROPORTIONAL)] = False,
    json: o.Json = False,
) -> None:
    """Means and quantiles of PCA under a spiked model, with standard errors, beside the limit."""
    shape = o.numbers(n=n, d=d, components=components, directions=directions, tolerance=tolerance)
    shape |= {"method": method, "center": center}
    running = o.numbers(replicates=replicates, seed=seed, threads=threads)
    check_replicates(running["replicates"], "lower --replicates or --components, or use hdlss study with --out")
    model = o.model(sigma2, alpha, tau2, tail, scores, spike_scores)
    from hdlss_jax.engine import simulate as engine
    from hdlss_jax.montecarlo.summary import LIMIT_MEANING

    result = engine.simulate(model, device=device, kernel=kernel, **shape, **running)
    rows = result.summary_rows(proportional=proportional or None)
    if json:
        about = {name: getattr(result, name) for name in _ABOUT.split()}
        print_json({"model": repr(model), **about, "note": result.note, "summary": rows})
    else:
        print(result.headline, model, "Angles are in radians; se is the Monte Carlo standard error.", sep="\n")
        print(f"The limit has {LIMIT_MEANING}.\n")
        print_table(rows)
        if result.note:
            print(f"\n{result.note}")
