"""Flags that several commands share, and the parsing of their text."""

import inspect
from pathlib import Path
from typing import Annotated, Any

import typer

from hdlss_jax._checks import MAX_D, MAX_DIRECTIONS, MAX_N, InputError, brief, check_output, choice, integer

TAILS = "flat, power-law:BETA, power-law:BETA,normalize=false, steps:4/1,0.1/0.9, toeplitz:RHO or explicit:FILE."
LAWS = "gaussian, rademacher, uniform, laplace, student-t:DF, chi-square:DF, block-t:DF,BLOCK or multivariate-t:DF."
_LIMITS = {"n": MAX_N, "d": MAX_D, "components": MAX_N, "directions": MAX_DIRECTIONS, "replicates": 2**63 - 1}


def text(name: str, description: str, metavar: str = "NUMBER") -> Any:
    """A flag that is read as text, so that `1e6` can stand for a whole number."""
    return typer.Option(name, help=description, metavar=metavar)


N = Annotated[str, text("--n", "Observations in each data set.")]
D = Annotated[str, text("--d", "The dimension, such as 1e6.")]
Sigma2 = Annotated[str, text("--sigma2", "Spike sizes with commas, or none: eigenvalue j is sigma2 * d^alpha.", "LIST")]
Alpha = Annotated[str, text("--alpha", "One exponent, or one for each spike.", "LIST")]
Tau2 = Annotated[str, text("--tau2", "The mean of the tail eigenvalues.")]
Tail = Annotated[str, text("--tail", TAILS, "TAIL")]
Scores = Annotated[str, text("--scores", LAWS, "LAW")]
SpikeScores = Annotated[str | None, text("--spike-scores", "Another law for the spike rows alone.", "LAW")]
Replicates = Annotated[str, text("--replicates", "How many data sets.")]
Seed = Annotated[str, text("--seed", "The same seed gives the same replicates.")]
Method = Annotated[str, text("--method", "auto, stream, exact or binned.", "NAME")]
Center = Annotated[bool, typer.Option("--center", help="Subtract the sample mean.")]
Components = Annotated[str | None, text("--components", "How many components. Fewer are faster.")]
Directions = Annotated[str | None, text("--directions", "How many population directions; by default the spikes.")]
Tolerance = Annotated[str | None, text("--tolerance", "For --method binned: the largest error in skewness.")]
Device = Annotated[str | None, text("--device", "cpu, gpu or gpu:1. By default the GPUs, or else the CPU.", "NAME")]
Kernel = Annotated[str, text("--kernel", "auto, xla or fused.", "NAME")]
Threads = Annotated[str | None, text("--threads", "Tasks at once; by default one for each core.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON in place of a table.")]


def number(name: str, value: str) -> int | float:
    """A number. Whole ones stay exact, however large."""
    try:
        return int(value) if value.strip().lstrip("+-").isdecimal() else float(value)
    except ValueError:
        raise InputError(f"--{name.replace('_', '-')} must be a number, not {brief(value)}") from None


def numbers(**values: str | None) -> dict[str, Any]:
    """The flags that were given, as numbers. Sizes past the limits are refused here, before JAX is loaded."""
    return {name: within_limit(name, number(name, value)) for name, value in values.items() if value is not None}


def within_limit(name: str, value: Any) -> Any:
    """A flag's value, unless it is a size that no model allows."""
    return integer(name, value, 1, _LIMITS[name]) if name in _LIMITS else value


def check_picture(flag: str, path: Path | None) -> None:
    """The same for a picture, if one is asked for."""
    if path:
        flag = "--" + flag.lstrip("-")
        choice(f"the ending of {flag}", path.suffix.lower(), (".png", ".pdf", ".svg"))
        check_output(flag, path)


def per_spike(name: str, value: str) -> Any:
    """One number, or a tuple of those that commas separate."""
    if name == "sigma2" and value.strip().lower() == "none":
        return ()
    parts = tuple(number(name, part) for part in value.split(","))
    return parts[0] if len(parts) == 1 else parts


def _argument(name: str, value: str) -> Any:
    if value.strip().lower() in ("true", "false"):
        return value.strip().lower() == "true"
    return [number(name, part) for part in value.split("/")] if "/" in value else number(name, value)


def _listed_values(path: str) -> Any:
    import numpy as np

    if not Path(path).stat().st_size:
        raise InputError(f"--tail explicit was given an empty file, {brief(path)}")
    try:
        return np.load(path) if Path(path).suffix.lower() == ".npy" else np.loadtxt(path, encoding="utf-8-sig", ndmin=1)
    except (ValueError, EOFError) as error:
        raise InputError(f"--tail explicit needs a .npy file, or text with one number on each line: {error}") from None


def _named(name: str, value: str, module: Any, forms: str) -> Any:
    """`kind:1,2` or `Kind(1, 2)` as an instance of one of the module's classes. A unique prefix will do."""
    kind, _, rest = (value.rstrip(") ").replace("(", ":", 1) if ":" not in value else value).partition(":")
    wanted = "".join(filter(str.isalnum, kind)).lower()
    classes = {label.lower(): getattr(module, label) for label in module.__all__ if label != "Custom"}
    found = [
        cls for label, cls in classes.items() if wanted and label.startswith(wanted) and not inspect.isabstract(cls)
    ]
    if len(found) == 1 and found[0].__name__ == "Explicit" and rest:
        return found[0](_listed_values(rest))
    parts = [part.rpartition("=") for part in rest.split(",") if part.strip()]
    positional = [_argument(name, text) for key, _, text in parts if not key]
    keywords = {key.strip(): _argument(name, text) for key, _, text in parts if key}
    try:
        (cls,) = found
        inspect.signature(cls).bind(*positional, **keywords)
    except (ValueError, TypeError):
        raise InputError(f"--{name} cannot be {brief(value)}; use {forms}") from None
    return cls(*positional, **keywords)


def tail(value: str) -> Any:
    """The tail that `--tail` names."""
    from hdlss_jax.model import tails

    return _named("tail", value, tails, TAILS)


def law(name: str, value: str | None) -> Any:
    """The score law that a flag names, or None."""
    from hdlss_jax.model import scores

    return None if value is None else _named(name, value, scores, LAWS)


def model(sigma2: str, alpha: str, tau2: str, tail_text: str, scores: str, spike_scores: str | None) -> Any:
    """The model that the flags describe."""
    from hdlss_jax.model.spiked import SpikedModel

    spikes = per_spike("sigma2", sigma2), per_spike("alpha", alpha)
    laws = law("scores", scores), law("spike-scores", spike_scores)
    return SpikedModel(*spikes, number("tau2", tau2), tail(tail_text), *laws)
