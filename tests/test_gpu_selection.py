"""The choice of kernel, with the CPU posing as a GPU."""

import dataclasses
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from cards import card, needs_mosaic

import hdlss_jax as hd
from hdlss_jax.backend.namespace import in_jax
from hdlss_jax.engine import selection, trial
from hdlss_jax.engine.plan import make_plan
from hdlss_jax.engine.streams import Stream, sum_rows
from hdlss_jax.gram.gpu.packing import Blocking
from hdlss_jax.gram.stream import Tiling, stream_gram
from hdlss_jax.model.shapes import Power
from hdlss_jax.random.bits import SEGMENT

S = hd.scores
MODEL = hd.SpikedModel(tail=hd.tails.PowerLaw(0.3), scores=S.Uniform())
PLAN = make_plan(MODEL, n=3, d=10**5)
KERNEL = Stream(S.Uniform(), 3, Tiling(2, 1, SEGMENT), True)


@pytest.fixture
def choose(monkeypatch):
    """choose_kernel on the CPU, with a given fused kernel and a clock that gives it a given speed."""
    monkeypatch.setattr(selection, "device_obstacle", lambda device: None)
    selection._first_use.cache_clear()

    def run(function, request="auto", speedup=3.0, plan=PLAN, kernel=KERNEL, second=crashes):
        clock = iter([speedup, 1.0] * 6)
        monkeypatch.setattr(trial, "_seconds", lambda run: next(clock))
        monkeypatch.setattr(selection, "FUSED", function)
        monkeypatch.setattr(selection, "POLYNOMIAL", second)
        return selection.choose_kernel(request, plan, kernel, jax.devices("cpu")[0])

    yield run
    selection._first_use.cache_clear()


def single(kernel, shape, keys, count, start, stop):
    options = {"law": kernel.law, "n": kernel.n, "tiling": kernel.tiling}
    return stream_gram(keys, count, start, stop, weights=shape.values, dtype=np.float32, **options)


def drops_a_row(kernel, shape, keys, count, start, stop, double):
    return single(kernel, shape, keys, count, start, stop - 1)


def truncates(*arguments):
    return single(*arguments[:-1]) * (1 - 1e-6)


def gives_nan(kernel, shape, keys, *rest):
    return jnp.full((len(keys), kernel.n, kernel.n), np.nan)


def crashes(*arguments):
    raise NotImplementedError("no lowering\nfor this")


def test_a_right_and_faster_kernel_is_used_and_tried_once(choose):
    choice = choose(sum_rows)
    assert (choice.name, choice.reason) == ("fused", "it agrees with XLA and is 3.0 times as fast as XLA")
    assert choose(sum_rows, speedup=0.1) == choice


def test_a_slow_kernel_is_used_only_on_request(choose):
    assert choose(sum_rows, speedup=0.5)[:2] == ("xla", "the fused kernel has only 0.50 of XLA's speed")
    assert choose(sum_rows, "fused").name == "fused"


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (drops_a_row, "values differ"),
        (truncates, "relative bias of -"),
        (gives_nan, "values differ from XLA's by nan"),
        (crashes, "NotImplementedError: no lowering for this"),
    ],
)
def test_a_wrong_kernel_is_never_used(choose, function, reason):
    choice = choose(function)
    assert (choice.name, choice.function) == ("xla", sum_rows)
    assert reason in choice.reason
    with pytest.raises(hd.InputError, match=f"kernel='fused' cannot run.*{reason}"):
        choose(function, "fused")


def test_a_biased_kernel_gives_way_to_the_polynomials(choose):
    choice = choose(truncates, second=sum_rows)
    assert choice.name == "fused"
    assert choice.reason.startswith("with polynomials, it agrees with XLA") and "relative bias of -" in choice.reason


@needs_mosaic
def test_the_interpreted_kernel_passes_and_keeps_float64_rows(choose, monkeypatch):
    monkeypatch.setattr(trial, "_windows", lambda kernel: ((3, 300), (1, 512)))
    interpreted = selection.Fused(Blocking(16, interpret=True))
    assert choose(interpreted).function is interpreted
    with in_jax():
        arguments = Power(0.5), np.arange(4, dtype=np.uint32).reshape(2, 2), 1, 512, True
        ours, exact = (
            trial.compiled(trial._call, (f, KERNEL), jax.devices()[0])(*arguments) for f in (interpreted, sum_rows)
        )
    np.testing.assert_allclose(ours, exact, rtol=1e-13)


def test_simulate_runs_the_chosen_kernel_and_says_so(choose, monkeypatch):
    def doubles(*arguments):
        return 2 * sum_rows(*arguments)

    monkeypatch.setattr(selection, "FUSED", doubles)
    monkeypatch.setattr(selection, "run_trial", lambda *_: trial.Trial(0.0, 0.0, 2.0))
    result = hd.simulate(MODEL, n=3, d=10**5, replicates=1, seed=0, compile=True)
    assert (result.kernel, result.kernel_reason) == ("fused", "it agrees with XLA and is 2.0 times as fast as XLA")
    assert result.eigenvalues[0, -1] == pytest.approx(2 * 10**5 / 3, rel=0.02)


class Shifted(S.Gaussian):
    pass


@pytest.mark.parametrize(
    ("model", "options", "reason"),
    [
        (MODEL, {"d": 1000}, "float64"),
        (dataclasses.replace(MODEL, alpha=3), {}, "float64"),
        (MODEL, {"n": 1}, "n from 2 to 256, not 1"),
        (MODEL, {"n": 257}, "n from 2 to 256, not 257"),
        (hd.SpikedModel(scores=S.BlockT(6, 10)), {}, "BlockT"),
        (hd.SpikedModel(scores=S.Custom(lambda u: (u - 0.5) * 12**0.5)), {}, "Custom"),
        (hd.SpikedModel(scores=Shifted()), {"method": "stream"}, "Shifted"),
    ],
)
def test_plans_that_take_xla(choose, model, options, reason):
    plan = make_plan(model, **{"n": 3, "d": 10**6} | options)
    assert choose(crashes, plan=plan).name == "xla"
    with pytest.raises(hd.InputError, match=reason):
        choose(crashes, "fused", plan=plan)


@pytest.mark.parametrize(
    ("device", "version", "reason"),
    [
        (card("7.5"), (0, 12, 2), "compute capability 8 or more, not 7.5"),
        (card("gfx942"), (0, 12, 2), "NVIDIA"),
        (card(), (0, 10, 2), "needs jax 0.11.2 or later"),
        (types.SimpleNamespace(platform="cpu"), (0, 12, 2), "not a GPU"),
    ],
)
def test_devices_that_take_xla(monkeypatch, device, version, reason):
    monkeypatch.setattr(jax, "__version_info__", version)
    assert reason in selection.choose_kernel("auto", PLAN, KERNEL, device).reason
    with pytest.raises(hd.InputError, match=reason):
        selection.choose_kernel("fused", PLAN, KERNEL, device)


@pytest.mark.parametrize("capability", ["8.0", "9.0", "12.0"])
def test_devices_that_may_fuse(monkeypatch, capability):
    monkeypatch.setattr(jax, "__version_info__", (0, 11, 2))
    assert selection.device_obstacle(card(capability)) is None
    assert selection.choose_kernel("xla", PLAN, KERNEL, card(capability))[:2] == ("xla", "asked for")
