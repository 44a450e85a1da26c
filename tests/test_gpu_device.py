"""Tests that need a real GPU. benchmarks/gpu_run.py runs them, and rehearses them on the CPU."""

import os

import jax
import numpy as np
import pytest
from cards import pose_as_a_card

import hdlss_jax as hd
from hdlss_jax.engine import selection
from hdlss_jax.engine.streams import Stream, sum_rows
from hdlss_jax.engine.trial import run_trial
from hdlss_jax.gram.stream import Tiling
from hdlss_jax.model.shapes import Power
from hdlss_jax.random.bits import SEGMENT

S = hd.scores
REHEARSAL = "HDLSS_GPU_REHEARSAL" in os.environ
pytestmark = pytest.mark.skipif(not REHEARSAL and jax.default_backend() != "gpu", reason="needs a GPU")


def cases(values):
    return values[:1] if REHEARSAL else values


@pytest.fixture
def gpu(monkeypatch):
    if REHEARSAL:
        pose_as_a_card(monkeypatch)
    return jax.local_devices()[0]


@pytest.fixture
def fusing(gpu, monkeypatch):
    if REHEARSAL:
        monkeypatch.setattr(selection, "device_obstacle", lambda device: None)
        monkeypatch.setattr(selection, "FUSED", sum_rows)
        monkeypatch.setattr(selection, "POLYNOMIAL", sum_rows)
        monkeypatch.setattr(selection, "FusedExact", lambda card: selection.solve_packed)
    if obstacle := selection.device_obstacle(gpu):
        pytest.skip(obstacle)


def assert_same(ours, theirs, d, tolerance):
    """Eigenvalues within `tolerance` of the noise's spread, apart from float32 rounding in the spike's draws."""
    np.testing.assert_allclose(ours.eigenvalues[..., 0], theirs.eigenvalues[..., 0], rtol=1e-5)
    np.testing.assert_allclose(ours.angles[..., 0], theirs.angles[..., 0], rtol=1e-4)
    np.testing.assert_allclose(ours.eigenvalues[..., 1:], theirs.eigenvalues[..., 1:], rtol=0, atol=tolerance * d**0.5)


@pytest.mark.parametrize(
    ("law", "n"),
    cases([(S.Gaussian(), n) for n in (2, 20, 33, 128, 200)])
    + cases([(law, 20) for law in (S.Rademacher(), S.Uniform(), S.Laplace(), S.StudentT(6), S.ChiSquare(3))]),
    ids=str,
)
def test_fused_kernel_passes_its_trial(gpu, fusing, law, n):
    trial = run_trial(selection.FUSED, Stream(law, n, Tiling(8, 4, SEGMENT), True), Power(0.5), gpu)
    assert trial.fault is None


def test_polynomials_pass_their_trial(gpu, fusing):
    stream = Stream(S.Gaussian(), 20, Tiling(8, 4, SEGMENT), True)
    assert run_trial(selection.POLYNOMIAL, stream, Power(0.5), gpu).fault is None


@pytest.mark.parametrize(("m", "n"), cases([(1, 20), (2, 5), (3, 20), (3, 64)]))  # the last needs the main memory
def test_exact_kernel_passes_its_trial_and_matches_the_cpu(gpu, fusing, m, n):
    model, options = hd.SpikedModel((3, 2, 1)[:m]), {"n": n, "d": 10**6, "replicates": 1000, "seed": 1}
    result, expected = (
        hd.simulate(model, device=gpu, kernel="fused", **options),
        hd.simulate(model, compile=False, **options),
    )
    assert (result.kernel, result.fallbacks < 10) == ("fused", True)
    assert np.all(abs(result.eigenvalues - expected.eigenvalues) < 1e-4 * expected.eigenvalues.std(0))


@pytest.mark.parametrize("kernel", cases(["fused", "xla"]))
def test_a_seed_streams_the_same_replicates_as_on_the_cpu(gpu, fusing, kernel):
    model = hd.SpikedModel(tail=hd.tails.PowerLaw(0.3))
    options = {"n": 10, "d": 600_000, "replicates": 7, "seed": 1, "components": 2}
    result = hd.simulate(model, device=gpu, kernel=kernel, **options)
    assert result.kernel == kernel
    assert_same(result, hd.simulate(model, device="cpu", kernel="xla", **options), options["d"], 1e-3)


@pytest.mark.parametrize(
    ("model", "n", "components"),
    cases(
        [
            (hd.SpikedModel(), 20, 1),
            (hd.SpikedModel(), 20, None),
            (hd.SpikedModel(tail=hd.tails.Steps((4, 1), (0.1, 0.9))), 33, 2),
        ]
    ),
)
def test_exact_samplers_match_the_cpu(gpu, model, n, components):
    options = {"n": n, "d": 10**6, "replicates": 100, "seed": 1, "components": components}
    assert_same(
        hd.simulate(model, device=gpu, kernel="xla", **options),
        hd.simulate(model, device="cpu", threads=1, **options),
        1e6,
        1e-4,
    )


@pytest.mark.parametrize("n", cases([4, 33]))
def test_tied_and_null_components_in_a_stream_of_few_rows(gpu, n):
    model, d = hd.SpikedModel(scores=S.Rademacher()), n + 2
    result = hd.simulate(model, n=n, d=d, replicates=30, seed=1, device=gpu, threads=1)
    exact = np.linalg.svd(hd.draw(model, n=n, d=d, seed=1, replicate=range(30)), compute_uv=False) ** 2 / n
    np.testing.assert_allclose(result.eigenvalues, exact, rtol=1e-8, atol=1e-12)


def test_replicate_matches_simulate(gpu):
    model, options = hd.SpikedModel(), {"n": 20, "d": 10**6, "components": 1}
    mapped = jax.jit(jax.vmap(lambda key: hd.replicate(key, model, **options)))(hd.key(1, range(100)))
    assert_same(jax.device_get(mapped), hd.simulate(model, replicates=100, seed=1, device=gpu, **options), 1e6, 1e-4)
