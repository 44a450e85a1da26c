"""Every path lowers for CUDA at a GPU's sizes. This needs no GPU and no CUDA plugin."""

import functools
import re

import jax
import numpy as np
import pytest
from test_gpu_kernel import needs_mosaic
from test_gpu_selection import card

import hdlss_jax as hd
from hdlss_jax.backend.namespace import in_jax
from hdlss_jax.engine import selection, steps
from hdlss_jax.engine.batches import compiled_solver
from hdlss_jax.engine.pipeline import parameters
from hdlss_jax.engine.plan import make_plan
from hdlss_jax.engine.streams import stream_for, sum_rows

S, T = hd.scores, hd.tails
NUMBERING = np.zeros(3, np.uint64)
STEPS = T.Steps((4, 1), (0.1, 0.9))


def library_calls(function, *arguments):
    """The names of the custom calls in the function's CUDA program."""
    text = jax.jit(function).trace(*arguments).lower(lowering_platforms=("cuda",)).as_text()
    calls = set(re.findall(r"custom_call @(\w+)", text))
    assert not any("lapack" in name or "callback" in name for name in calls)
    return calls


def stream_calls(function, model, n, d):
    plan = make_plan(model, n=n, d=d, method="stream")
    batch = compiled_solver(plan, card(), 1).batch
    with in_jax():
        stream = functools.partial(steps.stream_step, (function, stream_for(plan, batch, "gpu"), batch))
        return library_calls(stream, plan.shape, NUMBERING, 1, d, False)


@needs_mosaic
@pytest.mark.parametrize(
    ("law", "tail", "n", "d"),
    [
        (S.Gaussian(), T.Flat(), 2, 10**5),
        (S.MultivariateT(6), T.PowerLaw(0.5), 256, 10**9),
        (S.Rademacher(), T.Flat(), 33, 10**6),
        (S.Uniform(), T.Toeplitz(0.5), 128, 10**7),
        (S.Laplace(), T.Flat(), 8, 10**13),
        (S.StudentT(6), T.Flat(), 20, 10**6),
        (S.ChiSquare(3), T.Flat(), 64, 10**6),
    ],
    ids=str,
)
def test_fused_stream(law, tail, n, d):
    calls = stream_calls(selection.FUSED, hd.SpikedModel(scores=law, tail=tail), n, d)
    assert any(name.startswith("mosaic_gpu") for name in calls)


@pytest.mark.parametrize(
    ("law", "n", "d"),
    [(S.Gaussian(), 300, 10**9), (S.Rademacher(), 20, 10**6), (S.BlockT(6, 10), 3, 100)],
    ids=str,
)
def test_xla_stream(law, n, d):
    assert not stream_calls(sum_rows, hd.SpikedModel(scores=law), n, d)


@pytest.mark.parametrize(
    ("model", "options", "route"),
    [
        pytest.param(hd.SpikedModel(), {"components": 1}, "banded", id="bisection"),
        pytest.param(hd.SpikedModel(), {"n": 33}, "banded", id="lockstep QR"),
        pytest.param(hd.SpikedModel((3, 2, 1)), {"center": True}, "banded", id="band to tridiagonal"),
        pytest.param(hd.SpikedModel((2, 1), tail=STEPS), {"n": 32, "keep": "scores"}, "wishart", id="vectors"),
        pytest.param(hd.SpikedModel((2, 1), tail=STEPS), {"n": 2048, "components": 2}, "wishart", id="small batch"),
        pytest.param(hd.SpikedModel((2, 1)), {"n": 2, "method": "stream"}, "stream", id="SVD alone"),
        pytest.param(hd.SpikedModel((2, 1)), {}, "limit", id="spherical limit"),
        pytest.param(hd.SpikedModel(scores=S.MultivariateT(6)), {"components": 1}, "limit", id="random limit"),
    ],
)
def test_samplers_and_solvers(model, options, route):
    plan = make_plan(model, **{"n": 20, "d": 10**6} | options)
    plan = plan.limit if route == "limit" else plan
    assert plan.layout.route == route
    solver, n = compiled_solver(plan, card(), 1), plan.layout.n
    size = solver.batch
    streamed = jax.ShapeDtypeStruct((size, n, n), np.float64) if plan.streamed else None
    with in_jax():
        finish = functools.partial(steps.solve_step, (plan.layout, solver, size))
        calls = library_calls(finish, plan.constants, parameters(model), NUMBERING, streamed, 1.0)
    # Only the closed form for two spikes needs no library. Every other solver has the SVD behind it.
    assert all(name.startswith("cu") for name in calls)
    assert any("gesvd" in name for name in calls) == (solver.name != "closed form")


def test_replicate_under_vmap_and_grad():
    def angle(sigma2, key):
        return hd.replicate(key, hd.SpikedModel(sigma2), n=5, d=10**5, method="stream", dtype="float32").angles[0]

    calls = library_calls(jax.vmap(jax.value_and_grad(angle), (None, 0)), 2.0, hd.key(0, range(4)))
    assert any(name.startswith("cusolver") for name in calls)
