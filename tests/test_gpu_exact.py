"""The exact route's fused kernel, without a GPU. benchmarks/gpu_values.py has many more designs."""

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from cards import needs_mosaic, pose_as_a_card
from oracles import FIELDS, assert_accurate, high_precision, pick

import hdlss_jax as hd
from hdlss_jax.backend.cards import Card
from hdlss_jax.backend.executables import compiled
from hdlss_jax.backend.namespace import in_jax, in_numpy
from hdlss_jax.backend.registers import THREADS, run_in_registers
from hdlss_jax.engine import selection, trial
from hdlss_jax.engine.card_steps import packed_step
from hdlss_jax.engine.fused_exact import FusedExact, layout_obstacle
from hdlss_jax.engine.packed import layout_shapes, unpack
from hdlss_jax.engine.pipeline import parameters
from hdlss_jax.engine.plan import make_plan
from hdlss_jax.engine.steps import numbering
from hdlss_jax.gram.wishart import band_factor
from hdlss_jax.linalg.jacobi import jacobi

M, S = hd.SpikedModel, hd.scores
OPTIONS = {"n": 7, "replicates": 300, "batch_size": 384, "seed": 2}  # three groups of threads, in two blocks


@pytest.fixture
def fusing(monkeypatch):
    pose_as_a_card(monkeypatch, exact_kernel=True)
    monkeypatch.setattr(selection, "describe_card", lambda device: Card(1, 2**15, interpret=True))  # one table fits
    selection._first_use.cache_clear()
    yield
    selection._first_use.cache_clear()


def test_array_code_gives_the_same_in_registers():
    matrices = np.random.default_rng(0).standard_normal((3, 3, THREADS))

    def in_memory(rows):
        memory = jax.new_ref(rows)

        def work():
            values = jacobi(jnp.stack([memory[i] for i in range(9)]).reshape(3, 3, THREADS))[1]
            for i in range(3):
                memory[i] = values[i]

        run_in_registers(work)
        return memory[:3]

    with in_jax():
        found = np.asarray(jax.jit(in_memory)(matrices.reshape(9, THREADS)))
    np.testing.assert_allclose(found.T, np.linalg.svd(matrices.T, compute_uv=False), rtol=1e-11)
    with pytest.raises(NotImplementedError, match="sort"):
        run_in_registers(lambda: jnp.sort(np.ones(3, np.float32)))


@pytest.fixture
def x64_on_every_thread():
    """Pallas's interpreter may call back on a thread of XLA's, which a `with` block does not reach."""
    before = jax.config.jax_enable_x64
    jax.config.update("jax_enable_x64", True)
    yield
    jax.config.update("jax_enable_x64", before)


@needs_mosaic
def test_in_pallas_interpreter(x64_on_every_thread):
    plan, model = make_plan(M(), n=2, d=100), M(alpha=3)
    kernel = compiled(packed_step, (FusedExact(Card(1, 2**16, True)), plan.layout, THREADS), jax.devices()[0])
    vector = np.asarray(kernel(plan.constants, parameters(model), numbering(1, range(THREADS)), None))
    expected = hd.simulate(model, n=2, d=100, replicates=THREADS, seed=1, compile=False)
    for name, values in unpack(vector, layout_shapes(plan.layout), THREADS).items():
        np.testing.assert_allclose(values, getattr(expected, name), rtol=1e-8, err_msg=name)


def band_and_spikes(model, d, replicate):
    """W and T in the basis of the banded sampler, from the raw draws. T is exact."""
    n, m, seed = OPTIONS["n"], model.m, OPTIONS["seed"]
    z = hd.draw(model, n=n, d=m, seed=seed, replicate=replicate, standardized=True)
    w = np.linalg.qr(z, mode="complete")[1] * np.sqrt(model.eigenvalues(d, m))
    keys = np.asarray(jax.random.key_data(hd.key(seed, replicate)))[None]
    with in_numpy():
        rows = band_factor(keys, n, m, np.float64(d - m), n)[..., 0]
    factor = mpmath.matrix(sum(np.diag(rows[: n - i, i], i) for i in range(m + 1)).tolist())
    with mpmath.workdps(120):
        return w, factor.T * factor


@needs_mosaic
def test_three_spikes_against_the_cpu_and_high_precision(fusing):
    for alpha, d in [(1, 10**6), (3, 10**8), (3, 10**15), ((3, 2, 1), 10**10), (0, 12)]:
        model = M((3, 2, 1), alpha)
        result = hd.simulate(model, d=d, kernel="fused", **OPTIONS)
        assert (result.kernel, result.kernel_reason) == ("fused", "asked for, and it agrees with the CPU")
        assert result.fallbacks < 4
        expected = hd.simulate(model, d=d, compile=False, **OPTIONS)
        for name in FIELDS:
            values = getattr(expected, name)
            assert np.all(abs(getattr(result, name) - values) <= 1e-5 * values.std(0) + 1e-12 * abs(values)), name
        for replicate in (0, 299):
            assert_accurate(pick(result, replicate), high_precision(*band_and_spikes(model, d, replicate)), 3)


@needs_mosaic
@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda x: x * 1.0001, "values differ from the CPU's"),
        (lambda x: np.roll(x, 1), "values differ from the CPU's"),
        (lambda x: x * np.nan, "left 100% of its replicates"),
    ],
)
def test_a_wrong_kernel_is_refused(fusing, monkeypatch, spoil, reason):
    monkeypatch.setattr(trial, "to_host", lambda x: spoil(np.asarray(x)))
    with pytest.raises(hd.InputError, match=f"kernel='fused' cannot run.*{reason}"):
        hd.simulate(M((3, 2, 1)), d=1e6, kernel="fused", **OPTIONS)


@pytest.mark.parametrize(("speedup", "name"), [(40.0, "fused"), (0.5, "xla")])
def test_by_default_it_must_also_be_faster(monkeypatch, speedup, name):
    monkeypatch.setattr(selection, "device_obstacle", lambda device: None)
    monkeypatch.setattr(selection, "run_exact_trial", lambda *x: trial.Trial(0, 0, speedup if x[-1] else np.nan))
    choice = selection.choose_exact("auto", make_plan(M(), n=20, d=1e6).layout, 256, jax.devices()[0])
    assert (choice.name, isinstance(choice.function, FusedExact)) == (name, name == "fused")


@pytest.mark.parametrize(
    ("model", "options", "reason"),
    [
        (M(), {"keep": "scores"}, "plain fields"),
        (M(), {"test": 3}, "plain fields"),
        (hd.Classes(M(), means=[(1,), (-1,)]), {"n": (5, 5)}, "plain fields"),
        (M(()), {}, "1 to 3 spikes"),
        (M(), {"directions": 4}, "1 to 3 spikes"),
        (M(), {"n": 101}, "at most d and 100"),
        (M(), {"d": 10}, "at most d and 100"),
        (M(spike_scores=S.Rademacher()), {}, "Rademacher"),
    ],
)
def test_layouts_that_it_does_not_serve(model, options, reason):
    assert reason in layout_obstacle(make_plan(model, **{"n": 20, "d": 1e6} | options).layout)
