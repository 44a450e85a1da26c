"""`hdlss figures`."""

from typing import Annotated

from hdlss_jax._checks import integer
from hdlss_jax.cli import options as o
from hdlss_jax.cli.output import print_json


def figures(
    out: Annotated[str, o.text("--out", "The folder for figure1 to figure4. It is made if need be.", "DIR")],
    format: Annotated[str, o.text("--format", "png, pdf or svg.", "NAME")] = "png",
    d: Annotated[str | None, o.text("--d", "The dimension simulated in Figures 1 to 3; by default 1e4.")] = None,
    replicates: Annotated[str | None, o.text("--replicates", "Data sets behind each curve; by default 1e5.")] = None,
    seed: o.Seed = "0",
    device: o.Device = None,
    json: o.Json = False,
) -> None:
    """Draw the paper's four figures, with simulation at finite d over the theory."""
    sizes = o.numbers(d=d, replicates=replicates, seed=seed)
    integer("replicates", sizes.get("replicates", 1), 1, 10**9)  # these would take a terabyte
    from hdlss_jax.plots.figures import save_figures

    paths = [str(path) for path in save_figures(out, format=format, device=device, **sizes)]
    if json:
        print_json({"files": paths})
    else:
        print(*paths, sep="\n")
