"""The engine converges to each theorem."""

import dataclasses
import functools

import numpy as np
import pytest
from scipy import stats
from test_limits import dense_limit, fits

import hdlss_jax as hd
from hdlss_jax import SpikedModel as Model
from hdlss_jax import limits

N, NEAR, FAR = 6, 520, 4096
OTHER_SCORES = {"skewed": hd.scores.ChiSquare(3), "dependent": hd.scores.BlockT(9, 4)}
SAMPLES = {"samples": 20_000}


def gaussian(model, n, d, replicates=20_000):
    return hd.simulate(model, n=n, d=d, replicates=replicates, seed=0, components=model.m)


@functools.cache
def streamed(model, d, replicates=4000):
    options = {"components": 3, "directions": 3, "keep": ["spike_scores"], "method": "stream"}
    return hd.simulate(model, n=N, d=d, replicates=replicates, seed=0, **options)


def assert_spikes_fit(result, **options):
    """Theorems 2 and 3, and equations 7 and 8."""
    model, n, options = result.model, result.n, SAMPLES | options
    for i, alpha in enumerate(model.exponents):
        fields = {
            limits.eigenvalue: result.eigenvalues[:, i] / result.d ** max(alpha, 1.0),
            limits.angle: result.angles[:, i],
            limits.subspace_angle: result.subspace_angles[:, i],
            limits.canonical_angle: result.canonical_angles[:, i],
            functools.partial(limits.inner_product, direction=0): result.inner_products[:, i, 0],
        }
        for function, values in fields.items():
            assert_follows(values, function(model, n, component=i, **options))
    assert_follows(result.gap_distance, limits.gap_distance(model, n, **options))
    assert_follows(result.sine_distance, limits.sine_distance(model, n, **options))


def assert_follows(values, law):
    if law.kind == "point mass":
        assert np.median(np.abs(values - law.mean())) < 0.01, law
    else:
        assert fits(values, law), law


@pytest.mark.parametrize("alpha", [0.25, 0.75, 1, 2])
def test_theorem_1(alpha):
    model = Model(0.5, alpha, 2)
    assert_spikes_fit(gaussian(model, 10, 1e18))
    with pytest.raises(AssertionError):
        assert_spikes_fit(gaussian(model, 10, 10))


@pytest.mark.parametrize("scores", OTHER_SCORES)
def test_theorem_1_with_other_scores(scores):
    def one_spike(alpha):
        return Model((1, 0), alpha, scores=OTHER_SCORES[scores])

    for alpha in (1, 2):
        result = streamed(one_spike(alpha), FAR)
        assert fits(result.eigenvalues[:, 0] / FAR**alpha, limits.eigenvalue(result.model, N, **SAMPLES))
        assert_follows(result.angles[:, 0], limits.angle(result.model, N, **SAMPLES))
    near, far = (streamed(one_spike(0.2), d, 500) for d in (NEAR, FAR))
    for field, law in (("eigenvalues", limits.eigenvalue), ("angles", limits.angle)):
        limit = law(far.model, N).mean()
        errors = [
            abs(getattr(r, field)[:, 0].mean() / (r.d if field == "eigenvalues" else 1) - limit) for r in (near, far)
        ]
        assert errors[1] < min(0.55 * errors[0], 0.1 * limit)


@pytest.mark.parametrize("alpha", [1, 2, 0.5, (2, 1), (1, 0.5), (3, 2)])
def test_theorems_2_and_3_and_an_exponent_for_each_spike(alpha):
    assert_spikes_fit(gaussian(Model((2, 1), alpha, 1.5), 10, 1e15))


def test_a_later_group_needs_the_projection():
    result = gaussian(Model((2, 1), (2, 1)), 10, 1e15)
    assert not fits(result.angles[:, 1], limits.angle(Model(), 10))


@pytest.mark.parametrize("scores", OTHER_SCORES)
def test_theorems_2_and_3_with_other_scores(scores):
    model = Model((4, 2), scores=OTHER_SCORES[scores])
    near, far = streamed(model, NEAR), streamed(model, FAR)
    assert_spikes_fit(far)
    assert not fits(far.eigenvalues[:, 0] / FAR, limits.eigenvalue(Model((4, 2)), N))
    values, loadings = dense_limit(far.spike_scores * np.sqrt(model.sigma2), np.ones((1, N)))

    def errors(result):
        spikes = np.abs(result.inner_products[:, :2, :2] - loadings).max((1, 2))
        eigenvalues = np.abs(N * result.eigenvalues / result.d - values[:, :3])
        return np.median(np.column_stack([spikes, eigenvalues, result.inner_products[:, 2, 2]]), 0)

    np.testing.assert_allclose(errors(far) / errors(near), (NEAR / FAR) ** 0.5, rtol=0.2)


@pytest.mark.parametrize("alpha", [1, (2, 1, 1), (3, 2, 1)])
def test_the_centred_limit_is_exact_for_three_spikes(alpha):
    model = Model((3, 2, 1), alpha)
    result = hd.simulate(model, n=5, d=1e12, replicates=10_000, seed=0, center=True, directions=4)
    assert_spikes_fit(result, center=True)
    assert not fits(result.sine_distance, limits.sine_distance(model, 5, **SAMPLES))
    assert_follows(result.eigenvalues[:, 3] / 1e12, limits.eigenvalue(model, 5, component=3, center=True))
    assert_follows(result.angles[:, 3], limits.angle(model, 5, component=3, center=True))
    noise = (
        (5 * result.eigenvalues[:, 3] - model.tail_sum(1e12))
        / 1e12
        / limits.first_order(model, 5, 1e12, samples=100).noise_scale
    )
    assert stats.kstest(noise, stats.norm(0, 2**0.5).cdf).statistic < 0.025  # a GOE matrix of size 1


def test_remark_2():
    model, errors = Model(), []
    for n in (2, 10, 40):
        result = gaussian(model, n, 1e12)
        squares = np.column_stack([result.eigenvalues[:, 0] / 1e12 - 1, result.angles[:, 0]]) ** 2
        expected = limits.eigenvalue(model, n).expect(lambda x: (x - 1) ** 2), limits.angle(model, n).expect(np.square)
        assert np.all(np.abs(squares.mean(0) - expected) < 5 * stats.sem(squares))
        errors.append(squares.mean(0))
    assert np.all(np.divide(errors[1:], errors[:-1]) < 0.3)
    # With two spikes it needs distinct variances.
    assert limits.angle(Model((2, 1)), 2000).mean() < 0.05
    assert limits.angle(Model((1, 1)), 2000).mean() == pytest.approx(np.pi / 4, abs=0.01)


@pytest.mark.parametrize("scores", OTHER_SCORES)
def test_remark_2_with_other_scores(scores):
    model, errors = Model((4, 1), scores=OTHER_SCORES[scores]), []
    for n in (10, 40, 160):
        eigenvalue, angle = (law(model, n, samples=2000) for law in (limits.eigenvalue, limits.angle))
        errors.append([eigenvalue.expect(lambda x: (x / 4 - 1) ** 2), angle.expect(np.square)])
    assert np.all(np.divide(errors[1:], errors[:-1]) < 0.4)
    # The engine's own matrices, in which a larger n contains the smaller.
    x = hd.draw(model, n=160, d=512, seed=0, replicate=range(40))
    found = []
    for n in (10, 160):
        values, vectors = np.linalg.eigh(x[:, :n] @ x[:, :n].mT)
        cosines = np.sum(vectors[:, :, -1] * x[:, :n, 0], 1) ** 2 / values[:, -1]
        found.append([np.mean((values[:, -1] / n / 2048 - 1) ** 2), 1 - cosines.mean()])
    assert np.all(np.divide(*found[::-1]) < 0.25)


@pytest.mark.parametrize("alpha", [1, (2, 1), (1, 0.2), 0.2])
def test_multivariate_t_has_its_own_limit(alpha):
    model = Model((1, 0.5), alpha, scores=hd.scores.MultivariateT(5))
    result = hd.simulate(model, n=5, d=1e12, replicates=10_000, seed=0, center=True, components=3)
    assert_spikes_fit(result, center=True, samples=4000)
    assert_follows(result.eigenvalues[:, 2] / 1e12, limits.eigenvalue(model, 5, component=2, center=True, samples=4000))
    # Theorem 2 with the same law of W has τ²·I where this model has τ²·diag(r²).
    theorem2 = dataclasses.replace(model, scores=hd.scores.Gaussian(), spike_scores=model.scores)
    assert not fits(
        result.eigenvalues[:, 1] / 1e12, limits.eigenvalue(theorem2, 5, component=1, center=True, **SAMPLES)
    )
    if alpha == 1:
        assert not fits(result.subspace_angles[:, 0], limits.subspace_angle(theorem2, 5, center=True, **SAMPLES))


@pytest.mark.parametrize("n", [2, 40])
@pytest.mark.parametrize(("alpha", "wrong"), [(2, 1), (1, 2), (0.75, 0.5), (0.5, 0.25), (0.2, 0.75)])
def test_rescaled_angles(alpha, wrong, n):
    model = Model(0.3, alpha, 2)
    values = limits.rescale_angle(model, 1e18, gaussian(model, n, 1e18).angles[:, 0])
    assert fits(values, limits.rescaled_angle(model, n, **SAMPLES))
    assert not fits(values, limits.rescaled_angle(Model(0.3, wrong, 2), n, **SAMPLES))


@pytest.mark.parametrize("alpha", [2, (2, 0.75), 0.75])
def test_rescaled_angles_of_two_spikes(alpha):
    result = gaussian(Model((2, 1), alpha), 10, 1e18)
    for i in range(2):
        values = limits.rescale_angle(result.model, 1e18, result.subspace_angles[:, i], component=i)
        assert fits(values, limits.rescaled_angle(result.model, 10, component=i))


def test_a_vanishing_tail_moves_the_boundary():
    model, rng = Model(alpha=0.75, tail=hd.tails.PowerLaw(0.25, normalize=False)), np.random.default_rng(0)
    x = rng.standard_normal((3000, 2, 1000)) * np.sqrt(model.eigenvalues(1000, 1000))
    values, vectors = np.linalg.eigh(x @ x.mT)
    angles = np.arccos(np.abs(np.sum(vectors[:, :, -1] * x[:, :, 0], 1)) / np.sqrt(values[:, -1]))
    assert fits(angles, limits.angle(model, 2)) and not fits(angles, limits.angle(Model(), 2))


@pytest.mark.parametrize("scores", OTHER_SCORES)
@pytest.mark.parametrize("i", [0, 1])
def test_first_order_spread_and_bias(scores, i):
    model = Model((4, 0.4), scores=OTHER_SCORES[scores])
    result, level = streamed(model, NEAR, 40_000), model.tail_sum(NEAR) / NEAR
    phi = np.linalg.svd(result.spike_scores * np.sqrt(model.sigma2), compute_uv=False) ** 2
    apart = np.minimum(phi[:, 1], phi[:, 0] - phi[:, 1]) > 0.6  # or the next order matters
    expected = limits.first_order(model, N, NEAR, component=i, spike_scores=result.spike_scores[apart])
    errors = {
        "eigenvalue": result.eigenvalues[:, i] / NEAR - (phi[:, i] + level) / N,
        "angle": result.subspace_angles[:, i] - np.arctan(np.sqrt(level / phi[:, i])),
    }
    for name, error in errors.items():
        bias, spread = getattr(expected, f"{name}_bias"), getattr(expected, f"{name}_spread")
        scaled, noise = (error[apart] - bias) / spread, apart.sum() ** -0.5
        assert abs(scaled.mean()) < 5 * noise and scaled.std() == pytest.approx(1, abs=0.03)
        assert i == 0 or abs(np.mean(error[apart] / spread)) > 5 * noise


@pytest.mark.parametrize(("alpha", "n", "d"), [(1, 1, 1e3), (1, 5, 1e4), (0.75, 10, 1e4), (0.62, 14, 1e8)])
def test_first_order_averages_match_the_engine(alpha, n, d):
    model = Model(alpha=alpha)
    result = hd.simulate(model, n=n, d=d, replicates=20_000, seed=0, components=1, keep=["spike_scores"])
    expected = limits.first_order(model, n, d)
    limit = np.arctan(np.sqrt((d - 1) / d**alpha / np.sum(result.spike_scores**2, (1, 2))))
    error = result.subspace_angles[:, 0] - limit
    assert error.std() == pytest.approx(expected.angle_spread, rel=0.08)
    assert abs(error.mean() - expected.angle_bias) < 5 * stats.sem(error) + 0.02 * abs(error.mean())


def test_a_spike_with_no_variance_is_signed_as_the_engine_signs_it():
    model = Model((1, 0), scores=hd.scores.MultivariateT(5))
    result = hd.simulate(model, n=5, d=1e12, replicates=10_000, seed=0, center=True, components=3)
    for i in (1, 2):
        law = limits.inner_product(model, 5, component=i, direction=0, center=True, samples=4000)
        assert fits(result.inner_products[:, i, 0], law) and law.support()[0] >= 0
