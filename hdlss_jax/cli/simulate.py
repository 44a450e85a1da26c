"""`hdlss simulate`."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

from hdlss_jax.cli import options as o
from hdlss_jax.cli.output import print_json, print_table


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
    json: o.Json = False,
) -> None:
    """Means and quantiles of PCA under a spiked model, with standard errors, beside the limit."""
    sizes = o.numbers(
        n=n,
        d=d,
        replicates=replicates,
        seed=seed,
        components=components,
        tolerance=tolerance,
        threads=threads,
    )
    sizes |= o.numbers(directions=directions)
    model = o.model(sigma2, alpha, tau2, tail, scores, spike_scores)
    from hdlss_jax.engine import simulate as engine
    from hdlss_jax.engine.plan import make_plan

    shape: dict[str, Any] = {name: sizes[name] for name in ("n", "d", "components", "directions") if name in sizes} | {
        "method": method,
        "center": center,
    }
    with ThreadPoolExecutor(1) as side:  # the limit's kernel compiles beside the main one, which reports any mistake
        side.submit(lambda: engine.simulate_limit(model, make_plan(model, **shape), 1, 0, device=device))
        result = engine.simulate(model, device=device, kernel=kernel, **sizes | shape)
    if json:
        names = (
            "n",
            "d",
            "replicates",
            "seed",
            "center",
            "method",
            "route",
            "error_bound",
            "device",
            "kernel",
            "kernel_reason",
            "versions",
        )
        print_json(
            {"model": repr(model)}
            | {name: getattr(result, name) for name in names}
            | {"summary": result.summary_rows()}
        )
    else:
        print(
            result.headline,
            model,
            "Angles are in radians; se is the Monte Carlo standard error.",
            "",
            sep="\n",
        )
        print_table(result.summary_rows())
