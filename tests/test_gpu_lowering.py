"""Every path lowers for CUDA at a GPU's sizes. This needs no GPU and no CUDA plugin."""

import functools
import re

import jax
import numpy as np
import pytest
from cards import card, needs_mosaic

import hdlss_jax as hd
from hdlss_jax.backend.cards import describe_card
from hdlss_jax.backend.namespace import in_jax
from hdlss_jax.engine import selection, steps
from hdlss_jax.engine.batches import card_solver
from hdlss_jax.engine.card_steps import card_constants, solve_packed
from hdlss_jax.engine.fused_exact import FusedExact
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
    batch = card_solver(plan, card(), 10**6).batch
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


def solving(solve, model, limit=False, **options):
    """A full batch's function, and its arguments."""
    plan = make_plan(model, **{"n": 20, "d": 10**6} | options)
    plan = plan.limit if limit else plan
    size, n = card_solver(plan, card(), 10**6).batch, plan.layout.n
    streamed = jax.ShapeDtypeStruct((size, n, n), np.float64) if plan.streamed else None
    return functools.partial(solve, plan.layout, size), card_constants(plan), parameters(model), NUMBERING, streamed


@needs_mosaic
def test_the_exact_kernel():
    with in_jax():
        (call,) = library_calls(*solving(FusedExact(describe_card(card("8.0"))), hd.SpikedModel(), n=64))
    assert call.startswith("mosaic_gpu")


@pytest.mark.parametrize(
    ("model", "options"),
    [
        pytest.param(hd.SpikedModel((3, 2, 1), spike_scores=S.Rademacher()), {"directions": 8}, id="wide band"),
        pytest.param(hd.SpikedModel((2, 1), tail=STEPS), {"n": 2048, "components": 2}, id="Wishart terms"),
        pytest.param(hd.SpikedModel((2, 1), tail=T.PowerLaw(2, False)), {"keep": "scores"}, id="steep stream"),
        pytest.param(hd.SpikedModel((3, 2, 1), scores=S.Rademacher()), {"limit": True}, id="limit"),
    ],
)
def test_other_solves_call_no_library_and_seldom_wait(model, options):
    with in_jax():
        function, *arguments = solving(solve_packed, model, **options)
        function = jax.jit(function)
        steps = str(function.trace(*arguments).jaxpr)
        assert not library_calls(function, *arguments)
    assert "while[" not in steps
    assert steps.count(" cond[") - steps.count("branches_platforms") <= 4


def test_replicate_under_vmap_and_grad():
    def angle(sigma2, key):
        return hd.replicate(key, hd.SpikedModel(sigma2), n=5, d=10**5, method="stream", dtype="float32").angles[0]

    calls = library_calls(jax.vmap(jax.value_and_grad(angle), (None, 0)), 2.0, hd.key(0, range(4)))
    assert any(name.startswith("cusolver") for name in calls)
