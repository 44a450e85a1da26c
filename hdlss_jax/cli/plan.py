"""`hdlss plan`."""

import dataclasses
import math
import re
from pathlib import Path
from typing import Annotated

import typer

from hdlss_jax._checks import InputError, integer
from hdlss_jax.cli import fit as f
from hdlss_jax.cli import options as o
from hdlss_jax.cli.output import print_json

_MODEL = ("sigma2", "alpha", "tau2", "tail", "scores", "spike_scores")
_FITTING = ("spikes", "transform", "log", *f.READING)


def _radians(text: str) -> float:
    value, degrees = re.subn(r"\s*(°|deg(rees?)?)$", "", text.strip(), flags=re.I)
    angle = math.radians(o.number("angle", value)) if degrees else o.number("angle", value)
    if angle >= math.pi / 2:
        raise InputError(f"--angle must be below 90deg, or 1.57 radians, not {text}; write degrees as 20deg")
    return angle


def plan(
    context: typer.Context,
    angle: Annotated[str, o.text("--angle", "The target: radians, or degrees as 20deg.")],
    file: Annotated[Path | None, typer.Argument(help="Pilot data to fit, in place of a model's flags.")] = None,
    pc: Annotated[str, o.text("--pc", "Which principal component, from 1.")] = "1",
    subspace: Annotated[bool, typer.Option("--subspace", help="Measure to the span of all the spikes.")] = False,
    probability: Annotated[
        str | None, o.text("--probability", "The share of data sets that must meet the target; by default their mean.")
    ] = None,
    d: Annotated[str | None, o.text("--d", "The dimension; by default the file's.")] = None,
    center: Annotated[
        bool | None, typer.Option("--center/--no-center", help="Subtract the mean; by default for a file only.")
    ] = None,
    sigma2: o.Sigma2 = "1",
    alpha: o.Alpha = "1",
    tau2: o.Tau2 = "1",
    tail: o.Tail = "flat",
    scores: o.Scores = "gaussian",
    spike_scores: o.SpikeScores = None,
    spikes: f.Spikes = None,
    transform: f.Transform = None,
    log: f.Log = False,
    columns: f.Columns = None,
    missing: f.Missing = "refuse",
    samples: f.Samples = None,
    labels: f.Labels = None,
    header: f.Header = None,
    skip: f.Skip = None,
    key: f.Key = None,
    separator: f.Separator = None,
    decimal: f.Decimal = None,
    encoding: f.Encoding = "utf-8-sig",
    seed: o.Seed = "0",
    device: o.Device = None,
    json: o.Json = False,
) -> None:
    """The number of samples that brings a component within an angle of the truth, from a model or pilot data."""
    for name in _MODEL if file else _FITTING:
        if getattr(context.get_parameter_source(name), "name", None) == "COMMANDLINE":
            reason = "describes a model, so it cannot go with a file" if file else "needs a file"
            raise InputError(f"--{name.replace('_', '-')} {reason}")
    target, numbers = _radians(angle), o.numbers(d=d, probability=probability, seed=seed)
    pilot = f.fit_file(file, context, spikes=spikes, seed=seed) if file else None
    model = pilot.model if pilot else o.model(sigma2, alpha, tau2, tail, scores, spike_scores)
    component = integer("--pc", o.number("pc", pc), 1, max(model.m, 1)) - 1
    from hdlss_jax import inference

    size = inference.plan(
        pilot or model, target, component=component, subspace=subspace, center=center, device=device, **numbers
    )
    if json:
        fitted = {"transform": pilot.transformation.name} if pilot else {}
        print_json(dataclasses.asdict(size) | {"model": repr(model)} | fitted)
    elif pilot:
        print(f"{pilot.source}\n{pilot.transformation.describe()}\nSpikes fitted: {pilot.spikes}.\n{size}")
    else:
        print(size)
