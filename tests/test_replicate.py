"""`hd.replicate` and the public kernels under the caller's transformations."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracles import FIELDS, brute_force

import hdlss_jax as hd
from hdlss_jax.backend.barrier import computed_once

SHAPE = {"n": 4, "d": 600}
THETA = np.array([2.0, 0.5, 1.25], np.float32)


def model(theta, streamed=True):
    return hd.SpikedModel(theta[0], theta[2], theta[1], tail=hd.tails.PowerLaw(0.5) if streamed else hd.tails.Flat())


def simulated(theta, **options):
    return hd.simulate(model(np.asarray(theta, float)), **SHAPE, replicates=3, seed=9, **options)


def angle(key, theta):
    return hd.replicate(key, model(theta), **SHAPE).angles[0]


def scanned(function):
    return lambda xs: jax.lax.scan(lambda carry, x: (carry, function(x)), None, xs)[1]


@pytest.mark.parametrize(
    "over",
    [lambda f: jax.jit(jax.vmap(f)), lambda f: jax.vmap(jax.jit(f)), lambda f: jax.jit(scanned(f))],
    ids=["jit-vmap", "vmap-jit", "jit-scan"],
)
def test_transformations_give_the_values_of_simulate(over, x64):
    found = over(lambda i: hd.replicate(hd.key(9, i), model(THETA), **SHAPE))(jnp.arange(3))
    expected = simulated(THETA)
    for name in FIELDS:
        assert getattr(found, name).dtype == np.float64
        np.testing.assert_allclose(getattr(found, name), getattr(expected, name), rtol=1e-6, atol=1e-9)
        np.testing.assert_allclose(getattr(found.limit, name), getattr(expected.limit, name), rtol=1e-6)


def test_vmap_and_scan_nest_either_way_with_x64_off():
    keys, expected = hd.key(9, np.array([[0, 1, 2]])), simulated(THETA).angles.T
    np.testing.assert_allclose(jax.vmap(scanned(lambda key: angle(key, THETA)))(keys), expected, rtol=1e-6)
    np.testing.assert_allclose(scanned(jax.vmap(lambda key: angle(key, THETA)))(keys), expected, rtol=1e-6)


def differences(function):
    steps = 1e-5 * np.eye(3)
    return np.stack([function(THETA + step) - function(THETA - step) for step in steps], -1) / 2e-5


def test_gradients_match_finite_differences_however_nested(x64):
    keys, expected = hd.key(9, range(3)), differences(lambda theta: simulated(theta).angles[:, 0])

    def small(key, theta):
        return hd.replicate(key, model(theta), **SHAPE, dtype=theta.dtype).angles[0]

    np.testing.assert_allclose(jax.jit(jax.vmap(jax.grad(angle, 1), (0, None)))(keys, THETA), expected, rtol=1e-4)
    if not x64:
        total = jax.grad(lambda theta: jax.jit(scanned(lambda key: small(key, theta)))(keys).sum())
        np.testing.assert_allclose(total(THETA), expected.sum(0), rtol=1e-4)
        total = jax.jit(jax.grad(lambda theta: jax.vmap(small, (0, None))(keys, theta).sum()))
        np.testing.assert_allclose(total(THETA), expected.sum(0), rtol=1e-4)


def test_every_field_has_a_derivative_with_two_spikes_on_the_banded_route():
    def two(theta):
        return hd.SpikedModel((theta[0], theta[0] / 3), theta[2], theta[1])

    def flat(fields, axis):
        parts = [getattr(part, name) for part in (fields, fields.limit) for name in FIELDS]
        return [part.reshape(*part.shape[:axis], -1) for part in parts]

    options = {"n": 5, "d": 50, "center": True}
    expected = differences(lambda t: np.hstack(flat(hd.simulate(two(t), **options, replicates=1, seed=9), 1))[0])
    with jax.enable_x64(True):
        jacobian = jax.jit(jax.jacrev(lambda t: jnp.hstack(flat(hd.replicate(hd.key(9), two(t), **options), 0))))
        np.testing.assert_allclose(jacobian(THETA.astype(float)), expected, rtol=1e-5, atol=1e-7)


def test_only_the_keys_data_matters():
    run = jax.jit(lambda key: angle(key, THETA))
    data = jax.random.key_data(hd.key(9, 1))
    with jax.default_prng_impl("rbg"):
        assert run(data) == run(hd.key(9, 1))
    assert jax.random.key_data(jax.jit(hd.key)(9, 1)).tolist() == data.tolist()


def test_the_public_kernels_serve_a_callers_generator(x64):
    x = np.random.default_rng(0).standard_normal((2, 5, 1003)).astype(np.float32) * np.float32([30, 9] + [1] * 1001)

    def pca(x):
        tail = hd.kernels.gram(lambda rows: x[:, 2 + rows], 1001, chunk=100)
        return hd.kernels.decompose(x[:, :2], tail, center=True)

    found, expected = jax.vmap(jax.jit(pca))(x), brute_force(x[1].astype(float), 2, center=True)
    for name in FIELDS:
        assert getattr(found, name).dtype == np.float64
        np.testing.assert_allclose(np.asarray(getattr(found, name))[1], expected[name], rtol=1e-5, atol=1e-6)


def test_decompose_has_derivatives_in_a_singular_tail_and_to_second_order():
    def top(tail):
        return hd.kernels.decompose(np.ones((2, 1)), tail, components=1).eigenvalues[0]

    with jax.enable_x64(True):
        v = np.linalg.eigh([[2.0, 1.0], [1.0, 1.0]])[1][:, -1]
        np.testing.assert_allclose(jax.grad(top)(np.diag([1.0, 0.0])), np.outer(v, v) / 2, rtol=1e-5)
        curvature = jax.grad(jax.grad(lambda s: top(np.diag([2.0, 1.0]) + s * (1 - np.eye(2)))))(0.0)
        assert float(curvature) == pytest.approx(0.2 / 5**0.5)


def test_a_large_ragged_vmap_keeps_every_replicate_in_place():
    model, count = hd.SpikedModel((3, 1)), 4 * 2048 + 5
    expected = hd.simulate(model, n=16, d=1e6, replicates=count, seed=3, components=2)
    found = jax.jit(jax.vmap(lambda key: hd.replicate(key, model, n=16, d=1e6, components=2)))(hd.key(3, range(count)))
    np.testing.assert_allclose(found.inner_products, expected.inner_products, rtol=1e-7, atol=1e-10)


def test_a_barrier_holds_under_a_callers_jit_and_can_be_exported():
    def loops(barrier):
        text = jax.jit(lambda x: barrier(x * x) + 1).lower(jnp.ones(64)).compile().as_text()
        return text.partition("ENTRY")[2].count(" fusion(")

    assert (loops(lambda x: x), loops(computed_once)) == (1, 2)
    exported = jax.export.export(jax.jit(jax.grad(lambda x: computed_once(x * x))))(3.0)
    assert exported.call(3.0) == 6


def test_a_traced_spike_that_overflows_gives_nan_and_one_that_does_not_is_right():
    run = jax.jit(lambda theta: angle(hd.key(9), theta))
    assert np.isnan(run(np.float32([1, 1, 200])))
    huge, large = (float(run(np.float32([1, 1, alpha]))) for alpha in (100, 10))
    assert huge == pytest.approx(large * 600.0**-45, rel=1e-6, abs=0)
    assert np.isnan(hd.kernels.decompose(np.full((5, 2), np.inf, np.float32), np.eye(5), center=True).eigenvalues).all()
