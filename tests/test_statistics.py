"""Users' functions: each runs as it was when it was given, and sees the same replicate whatever is reported."""

import copy
import pickle

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest

import hdlss_jax as hd
from hdlss_jax.engine.plan import make_plan

M, S = hd.SpikedModel, hd.scores


def run(fn, model=None, **options):
    options = {"n": 10, "d": 1e4, "replicates": 50, "seed": 0} | options
    return hd.simulate(model or M(), statistics={"x": hd.Statistic(fn)}, **options)


def test_a_statistic_made_in_a_loop_runs_its_own_closure():
    def hits(**options):
        for cut in (0.3, 1.5):
            result = run(lambda s: s.angles[0] < cut, **options)  # noqa: B023
            np.testing.assert_array_equal(result.statistics["x"], result.angles[:, 0] < cut)

    hits(d=10)
    hits(d=1e6)  # a new kernel, for a statistic that equals one whose loop has since moved on


def test_the_same_holds_under_a_callers_vmap():
    def hits(count):
        for cut in (0.3, 1.5):
            statistics = {"x": hd.Statistic(lambda s: s.angles[0] < cut)}  # noqa: B023
            one = lambda key: hd.replicate(key, M(), n=1, d=4, statistics=statistics)  # noqa: B023, E731
            found = jax.vmap(one)(hd.key(0, range(count)))
            np.testing.assert_array_equal(found.statistics["x"], np.asarray(found.angles)[:, 0] < cut)

    hits(8)
    hits(9)


@pytest.mark.parametrize("size", [3, 5000])
def test_an_array_that_is_edited_later_does_not_change_a_traced_function(size):
    weights = np.ones(size)
    law = S.Custom(lambda u: (u - 0.5) * 12**0.5 * jnp.take(weights, (u > 2).astype(int)))
    weights[:] = 7
    assert abs(hd.draw(M(scores=law), n=2, d=1e5, seed=0, standardized=True)).max() < 3**0.5 + 1e-6
    weights[:] = 1
    plan = make_plan(M(), n=2, d=9, statistics={"x": hd.Statistic(lambda s: (weights * s.d).mean())})
    weights[:] = 7
    (statistic,) = plan.statistics
    with jax.enable_x64(True):
        assert statistic.program({name: np.full(shape, 9.0) for name, shape in statistic.shape.shapes.items()})[0] == 9


def test_custom_laws_made_in_a_loop_keep_their_own_parameter():
    laws = [S.Custom(lambda u: ((u < p) - p) / (p * (1 - p)) ** 0.5) for p in (0.5, 0.02)]  # noqa: B023
    for law, p in zip(copy.deepcopy(laws), (0.5, 0.02), strict=True):
        z = hd.simulate(M(scores=law), n=5, d=20, replicates=4000, seed=0, keep=["spike_scores"]).spike_scores
        assert np.mean(z > 0) == pytest.approx(p, abs=0.01)
        np.testing.assert_allclose(np.unique(z), np.array([-p, 1 - p]) / (p * (1 - p)) ** 0.5, rtol=1e-6)


def reduced(s):
    return s.eigenvalues[0] - s.eigenvalues[1:].sum() / (s.n - 1)


@pytest.mark.parametrize(
    "fn",
    [reduced, lambda s: s.eigenvalues[1], lambda s: s.eigenvalues[-1], lambda s: s.scores[:, 2], lambda s: s.angles],
)
def test_components_changes_no_statistic(fn):
    whole, one = run(fn, M((2, 1))), run(fn, M((2, 1)), components=1)
    np.testing.assert_allclose(one.statistics["x"], whole.statistics["x"], rtol=1e-8, atol=1e-9)
    assert (one.eigenvalues.shape, one.angles.shape, one.scores, one.dual) == ((50, 1), (50, 1), None, None)


def test_components_changes_no_shipped_statistic_and_they_all_pickle():
    s = hd.statistics
    statistics = pickle.loads(pickle.dumps(s.pca() | s.noise_reduction() | s.cross_data_matrix() | s.remark_one()))
    whole, one = (hd.simulate(M((4, 1)), n=10, d=1e6, seed=0, components=k, statistics=statistics) for k in (None, 1))
    one = pickle.loads(pickle.dumps(one))
    assert one.statistics["tau2_hat"].mean() == pytest.approx(1, abs=1e-3)
    for name, values in one.statistics.items():
        np.testing.assert_allclose(values, whole.statistics[name][tuple(map(slice, values.shape))], rtol=1e-8)
    np.testing.assert_allclose(one.limit.angles[:, 0], whole.limit.angles[:, 0])


def test_only_the_components_that_are_read_are_found():
    def found(fn):
        layout = make_plan(M(), n=10, d=1e4, components=1, statistics={"x": hd.Statistic(fn)}).layout
        return layout.k, "scores" in layout.fields

    assert found(lambda s: s.eigenvalues[0] / s.trace) == (1, False)
    assert found(lambda s: s.inner_products[2, 0] + s.scores[:, 0]) == (3, True)
    assert found(reduced) == (10, False)


@pytest.mark.parametrize("center", [False, True])
def test_the_trace_is_the_sum_of_all_the_eigenvalues(center):
    result = run(lambda s: s.trace, components=1, center=center, method="stream", d=300, replicates=2)
    x = hd.draw(M(), n=10, d=300, seed=0, replicate=1)
    assert result.statistics["x"][1] == pytest.approx(np.sum((x - center * x.mean(0)) ** 2) / 10)


@pytest.mark.parametrize(
    ("fn", "index"),
    [
        (lambda s: s.eigenvalues[10], 10),
        (lambda s: s.eigenvalues[-11], -11),
        (lambda s: s.angles[1], 1),
        (lambda s: s.inner_products[:, 3], 3),
        (lambda s: s.eigenvalues[np.array([0, 12])], 12),
        (lambda s: jax.jit(lambda x: jnp.log(x)[10])(s.eigenvalues), 10),
    ],
)
def test_an_index_out_of_range_is_refused(fn, index):
    with pytest.raises(hd.InputError, match=f"index {index}, which is out of range"):
        run(fn)


@pytest.mark.parametrize(("n", "center"), [(9, True), (56, False)])
def test_the_cross_data_matrix_resolves_a_spike_far_below_the_first(n, center):
    model, d, half = M((1, 1), (2, 1)), 10**18, (n + 1) // 2
    options = {"keep": ["spike_scores", "tail_gram"], "statistics": hd.statistics.cross_data_matrix()}
    result = hd.simulate(model, n=n, d=d, center=center, replicates=1, seed=0, **options)
    with mpmath.workdps(60):
        w = mpmath.matrix(result.spike_scores[0].tolist()) * mpmath.diag([d, mpmath.sqrt(d)])
        tail = mpmath.matrix(result.tail_gram[0].tolist()) * d
        a, b = ((mpmath.eye(k) - mpmath.ones(k) * center / k) / mpmath.sqrt(k - center) for k in (half, n - half))
        left, values, right = mpmath.svd_r(a * (w * w.T + tail)[:half, half:] * b)
        for j in range(2):
            weights = mpmath.matrix([*(a * left[:, j]), *(b * right[j, :].T)])
            along = w.T * weights
            length = mpmath.sqrt(mpmath.norm(along) ** 2 + (weights.T * tail * weights)[0])
            found = (result.statistics[name][0, j] for name in ("cdm_eigenvalues", "cdm_angles"))
            np.testing.assert_allclose([*found], [float(values[j]), float(mpmath.acos(abs(along[j]) / length))], 1e-6)
