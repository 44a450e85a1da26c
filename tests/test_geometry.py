import pickle

import jax
import numpy as np
import pytest
from scipy.linalg import orthogonal_procrustes
from scipy.spatial.distance import pdist
from test_limits import fits

import hdlss_jax as hd
from hdlss_jax import SpikedModel as Model


def test_lengths_and_projection_match_the_data_matrix():
    model = Model((3, 1), (1.5, 1), scores=hd.scores.MultivariateT(6))
    shape = hd.geometry.simulate(model, n=4, d=600, replicates=3, seed=0, method="stream")
    np.testing.assert_allclose(pdist(shape.vertices), (2 * 598 / 600**1.5) ** 0.5)
    for r, x in enumerate(hd.draw(model, n=4, d=600, seed=0, replicate=range(3)) / 600**0.75):
        np.testing.assert_allclose(shape.norms[r], np.linalg.norm(x, axis=1), rtol=1e-6)
        np.testing.assert_allclose(shape.distances[r], pdist(x), rtol=1e-6)
        left, sizes, _ = np.linalg.svd(x[:, 1:] - x[:, 1:].mean(0), full_matrices=False)
        plane = (left * sizes)[:, :3]
        turned = plane @ orthogonal_procrustes(plane, shape.vertices)[0]
        np.testing.assert_allclose(shape.projection[r], np.column_stack([turned, x[:, 0]]), atol=1e-6)


def test_multivariate_t_lengths_keep_their_scales():
    model = Model((1, 0.5), scores=hd.scores.MultivariateT(6))
    shape = hd.geometry.simulate(model, n=4, d=4096, replicates=4000, seed=0, method="stream")
    assert fits(shape.norms[:, 0], hd.limits.norm(model)) and fits(shape.distances[:, 0], hd.limits.distance(model))
    assert not fits(shape.norms[:, 0], hd.limits.norm(Model((1, 0.5), spike_scores=model.scores)))
    assert np.abs(shape.distances / shape.limit_distances - 1).max() < 0.06


@pytest.mark.parametrize("alpha", [0.5, 1, 2])
def test_equations_9_to_11(alpha):
    model = Model(2, alpha, 3)
    near, far = (hd.geometry.simulate(model, n=3, d=d, replicates=5000, seed=0) for d in (100, 1e18))
    for name, law in (("norms", hd.limits.norm(model)), ("distances", hd.limits.distance(model))):
        errors = [np.abs(getattr(shape, name) - getattr(shape, f"limit_{name}")).max() for shape in (near, far)]
        assert errors[1] < 1e-7 and errors[0] > 0.01
        values = getattr(far, name)[:, 0]
        assert np.allclose(values, law.mean()) if alpha < 1 else fits(values, law) and not fits(1.1 * values, law)


@pytest.mark.parametrize("d", [30, 1e12])
def test_lemma_1(d):
    model = Model(tau2=3)
    gram = hd.geometry.simulate(model, n=3, d=d, replicates=5000, seed=0).result.tail_gram
    squares = np.sum((gram * d / model.tail_sum(d) - np.eye(3)) ** 2, (1, 2))
    assert abs(squares.mean() - hd.limits.lemma1_error(model, 3, d) ** 2) < 5 * squares.std() / 5000**0.5


def test_the_triangle_survives_a_huge_spike():
    shape = hd.geometry.simulate(Model(alpha=3), n=3, d=1e15, replicates=5, seed=0)
    plane = shape.projection[:, :, :2] * shape.scale / 1e15**0.5
    np.testing.assert_allclose(np.linalg.norm(plane, axis=2), (2 / 3) ** 0.5, rtol=1e-6)


@pytest.mark.parametrize(
    "options", [{"d": 1e9, "device": jax.devices("cpu")[0]}, {"d": 9, "test": 2, "keep": "scores"}]
)
def test_the_geometry_is_that_of_its_result(options, compile):
    model = Model((3, 1), scores=hd.scores.MultivariateT(6))
    shape = hd.geometry.simulate(model, n=4, replicates=40, compile=compile, **options)
    same = hd.geometry.Geometry(pickle.loads(pickle.dumps(shape)).result)
    assert same.result.eigenvalues.shape == (40, 1) and f"seed={same.result.seed}>" in repr(shape)
    for name in ("norms", "distances", "limit_norms", "limit_distances"):
        np.testing.assert_allclose(getattr(shape, name), getattr(same, name), rtol=1e-9)


def test_statistics_are_run_at_once_and_a_misspelt_option_is_named():
    statistics = {"first": hd.Statistic(lambda s: s.eigenvalues[0])}
    shape = hd.geometry.simulate(Model(), n=4, d=1e4, replicates=5, statistics=statistics)
    statistics.clear()
    result = pickle.loads(pickle.dumps(shape)).result
    np.testing.assert_array_equal(result.statistics["first"], result.eigenvalues[:, 0])
    with pytest.raises(TypeError, match=r"geometry\.simulate.*'replicate'"):
        hd.geometry.simulate(Model(), n=4, d=1e4, replicate=5)


def test_a_result_needs_the_kept_fields():
    for result in (hd.simulate(Model(), n=10, d=100, components=1, replicates=2), None):
        with pytest.raises(hd.InputError, match="result"):
            hd.geometry.Geometry(result)
