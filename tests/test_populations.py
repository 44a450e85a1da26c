"""Test observations, classes, directions and models with no spikes, against brute force on the data."""

import jax
import numpy as np
import pytest
from oracles import FIELDS, brute_force
from scipy import stats

import hdlss_jax as hd

M, S, T = hd.SpikedModel, hd.scores, hd.tails
TWO = hd.Classes(M(2.0), [(0, 0.3), (0.2, -0.3, 0.1)])
UNEQUAL = hd.Classes([M((2, 1), tail=T.PowerLaw(0.5)), M((3, 1), 0.5, 4, T.PowerLaw(0.5))], [0.5, -0.5], alpha=0.8)
HUGE_TAIL = T.Explicit(np.r_[[1e8] * 2, np.ones(297)])
CASES = [
    (M((2, 1)), 7, 300, 5),
    (M(scores=S.MultivariateT(5), tail=T.Toeplitz(0.6)), 7, 300, 4),
    (M(scores=S.StudentT(2.5)), 7, 300, 4),
    (M(tail=HUGE_TAIL), 7, 300, 3),
    (M((2, 1)), 9, 5, 4),
    (TWO, (4, 3), 300, (2, 3)),
    (TWO, (4, 3), 300, 0),
    (TWO, (5, 6), 4, 0),
    (UNEQUAL, (3, 5), 300, (0, 2)),
    (hd.Classes(M((), scores=S.Rademacher()), [1, -1]), (4, 4), 300, (1, 1)),
    (hd.Classes(M((), tau2=0), [(1, 0), (0, 2), (1, 1)]), (2, 2, 3), 30, (1, 1, 1)),
]


def pca_of(x, n, m, k, q, center):
    """The fields of the first n rows, and the test scores of the others."""
    expected = brute_force(x[:n], max(m, 1), k, max(q, 1), center)
    x = x - x[:n].mean(0) * center
    scores = x @ np.linalg.svd(x[:n], full_matrices=False)[2][:k].T
    expected["test_scores"] = scores[n:] * np.sign(np.sum(scores[:n] * expected["scores"], 0))
    return expected if m else {name: expected[name] for name in (*FIELDS[:3], "test_scores")}


def assert_is_pca_of(result, x, replicate):
    _, k, q = result.inner_products.shape
    m = result.canonical_angles.shape[1]
    for name, value in pca_of(x, result.n, m, k, q, result.center).items():
        if getattr(result, name) is not None and name != "dual":
            np.testing.assert_allclose(getattr(result, name)[replicate], value, 1e-6, 1e-6, err_msg=name)


@pytest.mark.parametrize("center", [False, True])
@pytest.mark.parametrize(("model", "n", "d", "test"), CASES)
def test_streamed_fields_are_those_of_the_drawn_matrix(model, n, d, test, center, numpy_solver):
    options = {"n": n, "d": d, "test": test, "seed": 4}
    result = hd.simulate(model, **options, replicates=3, method="stream", center=center, compile=False)
    assert_is_pca_of(result, hd.draw(model, **options, replicate=2), 2)


@pytest.mark.parametrize(("model", "n", "d", "test"), [CASES[0], CASES[8]])
def test_compiled_code_gives_the_same(model, n, d, test):
    options = {"n": n, "d": d, "test": test, "seed": 4}
    result = hd.simulate(model, **options, replicates=3, method="stream", center=True, compile=True)
    assert_is_pca_of(result, hd.draw(model, **options, replicate=2), 2)


def test_test_observations_change_no_training_data():
    for method, keep in [("stream", ()), ("exact", ["spike_scores"])]:
        options = {"n": 7, "d": 300, "seed": 1, "replicates": 9, "method": method, "keep": keep}
        plain, tested = hd.simulate(M((2, 1)), **options), hd.simulate(M((2, 1)), test=5, **options)
        np.testing.assert_allclose(tested.inner_products, plain.inner_products, rtol=1e-8, atol=1e-12)
    z = hd.draw(M((2, 1)), n=7, d=300, test=5, seed=1, replicate=range(9), standardized=True)
    np.testing.assert_array_equal(tested.test_spike_scores, z[:, 7:, :2])
    assert plain.test_scores is None


def test_the_classes_have_their_means_and_spreads():
    x = hd.draw(UNEQUAL, n=(1, 1), d=6, test=(1, 0), seed=0, replicate=range(20_000))
    for row, model in zip((0, 1, 2), (0, 1, 0), strict=True):
        variances = UNEQUAL.models[model].eigenvalues(6, 6)
        mean = np.r_[(0.5, -0.5)[model] * 6**0.4, np.zeros(5)]
        assert (abs(x[:, row].mean(0) - mean) < 5 * np.sqrt(variances / len(x))).all()
        np.testing.assert_allclose(x[:, row].var(0), variances, rtol=0.05)


def by_hand(model, n, d, test, rng):
    """A data matrix with Gaussian or multivariate t scores, with no code of the engine's."""
    models = model.models if isinstance(model, hd.Classes) else [model]
    y = np.concatenate([np.repeat(range(len(models)), counts) for counts in (n, test)])
    x = rng.standard_normal((len(y), d)) * np.sqrt([models[c].eigenvalues(d, d) for c in y])
    if df := getattr(models[0].scores, "df", None):
        x *= np.sqrt((df - 2) / rng.chisquare(df, (len(y), 1)))
    if isinstance(model, hd.Classes):
        x[:, : len(model.means[0])] += np.array(model.means)[y] * d ** (model.alpha / 2)
    return x


@pytest.mark.parametrize(
    ("model", "n", "d", "test", "method"),
    [
        (M(0.2), 5, 14, 3, "exact"),
        (M(0.2, scores=S.MultivariateT(6), tail=T.Steps((4, 1), (0.3, 0.7))), 4, 30, 2, "exact"),
        (hd.Classes(M(0.2), [(0, 0.3), (0, -0.3)]), (3, 2), 12, 0, "exact"),
        (hd.Classes([M(0.2), M(0.2, tau2=3)], [(0, 0.3), (0, -0.3)]), (3, 2), 25, (1, 1), "exact"),
        (M(0.05, tail=T.PowerLaw(0.5)), 4, 400, 2, "binned"),
    ],
)
def test_the_routes_free_of_d_have_the_law_of_brute_force(model, n, d, test, method):
    result = hd.simulate(model, n=n, d=d, test=test, replicates=6000, seed=0, center=True, method=method, compile=False)
    _, k, q = result.inner_products.shape

    def features(fields):
        scores = np.asarray(fields["test_scores"]) if test else np.ones((len(fields["angles"]), 1, k))
        parts = fields["eigenvalues"], fields["inner_products"], scores, scores[:, 0] * scores[:, -1]
        return np.hstack([np.reshape(part, (len(part), -1)) for part in parts])

    def worst_pvalue(size):
        rng = np.random.default_rng(0)
        rows = [pca_of(by_hand(model, n, d, test, rng) * size, result.n, 1, k, q, True) for _ in range(1500)]
        theirs = features({name: np.array([row[name] for row in rows]) for name in rows[0]})
        return stats.ks_2samp(features(vars(result)), theirs, method="asymp").pvalue.min() * theirs.shape[1]

    assert worst_pvalue(1) > 1e-3 > worst_pvalue(1.07)


@pytest.mark.parametrize("center", [False, True])
@pytest.mark.parametrize(
    "model", [TWO, hd.Classes([M(2.0), M(2.0, tau2=3)], [(0, 1), (0, -1)]), hd.Classes(M(2.0, 2), [(1, 0), (0, 1)])]
)
def test_the_limit_with_classes_is_what_a_huge_d_gives(model, center):
    options = {"n": (4, 3), "test": (2, 1), "d": 1e16, "seed": 0, "components": 2, "center": center, "replicates": 9}
    result = hd.simulate(model, **options)
    for name in (*FIELDS, "test_scores"):
        found, limit = getattr(result, name), getattr(result.limit, name)
        np.testing.assert_allclose(found, limit, rtol=1e-5, atol=1e-6 * abs(limit).max(), err_msg=name)


@pytest.mark.parametrize("method", ["exact", "stream"])
@pytest.mark.parametrize("d", [3, 40])
def test_with_no_spikes_the_eigenvalues_are_wisharts(method, d):
    result = hd.simulate(M(sigma2=(), tau2=2), n=5, d=d, replicates=4000, seed=0, method=method, compile=False)
    expected = np.linalg.svd(np.random.default_rng(0).standard_normal((4000, 5, d)), compute_uv=False) ** 2 * 2 / 5
    assert stats.ks_2samp(result.eigenvalues, expected).pvalue.min() > 1e-3
    assert (result.angles.shape, result.inner_products.shape[2], result.sine_distance.any()) == ((4000, 0), 0, False)
    np.testing.assert_allclose(result.limit.eigenvalues, 2 * d / 5)
    assert [row["field"] for row in result.summary_rows(())] == ["eigenvalues[0]"]


def test_with_no_spikes_scores_and_studies_work(tmp_path):
    null = M(sigma2=())
    result = hd.simulate(null, n=5, d=40, test=2, replicates=2, seed=0, method="stream", keep=["scores"])
    x = hd.draw(null, n=5, d=40, test=2, seed=0, replicate=1)
    directions = np.linalg.svd(x[:5], full_matrices=False)[2]
    scores = x @ directions.T * np.sign(directions @ x[0])
    np.testing.assert_allclose(np.vstack([result.scores[1], result.test_scores[1]]), scores, atol=1e-9)
    ds = hd.study(null, n=5, d=[1e3, 1e6], sigma2=[(), (1,)], seed=0, replicates=99, out=tmp_path / "null.nc")
    assert ds.angles.isnull().all(["replicate", "d", "pair"]).values.tolist() == [True, False]
    assert "angles" not in (alone := hd.study(null, n=5, d=[1e3, 1e6], seed=0, out=tmp_path / "alone.nc"))
    assert hd.rates(alone).query("measure == 'error'").slope.iloc[0] == pytest.approx(-0.5, abs=0.02)


def test_vectors_turn_the_data_and_change_no_field():
    rows = np.linalg.qr(np.random.default_rng(0).standard_normal((30, 2))).Q.T
    plain = hd.draw(M((3, 1), tail=T.PowerLaw(1)), n=6, d=30, seed=0)
    sparse = np.kron(np.eye(2, 6), np.ones(5)) / 5**0.5
    for vectors, expected in [(rows, rows), (lambda d: rows, rows), (hd.vectors.Sparse(0.5), sparse)]:
        model = M((3, 1), tail=T.PowerLaw(1), vectors=vectors)
        x = hd.draw(model, n=6, d=30, seed=0)
        np.testing.assert_allclose(x @ expected.T, plain[:, :2], atol=1e-12)
        np.testing.assert_allclose(x @ x.T, plain @ plain.T, atol=1e-11)
        direction = np.linalg.svd(x)[2][0]
        angle = hd.simulate(model, n=6, d=30, seed=0, replicates=1).angles[0, 0]
        assert np.cos(angle) == pytest.approx(abs(direction @ expected[0]))


def test_a_model_from_a_covariance_matrix_has_that_covariance():
    covariance = 0.8 ** abs(np.subtract.outer(range(6), range(6))) * np.outer(range(1, 7), range(1, 7))
    model = M.from_covariance(covariance, spikes=2)
    x = hd.draw(model, n=1000, d=6, seed=0, replicate=range(100)).reshape(-1, 6)
    np.testing.assert_allclose(np.cov(x.T), covariance, rtol=0.05)
    w = np.arange(6.0)
    assert hd.data_set(model, n=3, d=6, seed=0).variance(w) == pytest.approx(w @ covariance @ w)


def test_a_tail_without_four_moments_is_simulated_and_has_no_limit():
    model = M(scores=S.StudentT(3))
    result = hd.simulate(model, n=5, d=100, seed=0, replicates=50)
    assert result.summary().limit.isna().all()
    for refused in (
        lambda: result.limit,
        lambda: hd.limits.angle(model, 5),
        lambda: hd.limits.first_order(model, 5, 9e9),
    ):
        with pytest.raises(hd.InputError, match="fourth moment"):
            refused()
    ds = hd.study(M(), n=5, d=[100, 300], scores=[S.StudentT(3), S.StudentT(9)], seed=0, replicates=50)
    assert hd.summarize(ds, "angles").limit.isna().tolist() == [True, True, False, False]
    assert hd.rates(ds.isel(scores=0)).theory.isna().all()


def test_classes_and_test_observations_under_a_callers_jit_and_grad():
    def classes(size):
        return hd.Classes(M(2.0), [(0, size), (0, -size)])

    options = {"n": (2, 2), "test": (1, 0), "d": 50, "components": 1}
    with jax.enable_x64(True):
        run = jax.jit(jax.value_and_grad(lambda x: hd.replicate(hd.key(3), classes(x), **options).test_scores[0, 0]))
        value, slope = map(float, run(0.5))
    near = [hd.simulate(classes(0.5 + h), seed=3, replicates=1, **options).test_scores.item() for h in (-1e-6, 0, 1e-6)]
    assert (value, slope) == pytest.approx((near[1], (near[2] - near[0]) / 2e-6), rel=1e-6)


def test_a_design_makes_dimensions_of_its_own_names(tmp_path):
    def model(gamma, size=2):
        return M((size * gamma, 1), alpha=0)

    options = {"n": [4, 8], "gamma": [1, 20], "d": lambda n, gamma: n * gamma, "seed": 0, "replicates": 30}
    ds = hd.study(model, **options, out=tmp_path / "design.nc")
    assert ds.angles.dims == ("replicate", "gamma", "n", "pair")
    assert (ds.d.values.tolist(), ds.sigma2.values.tolist()) == ([[4, 8], [80, 160]], ["2,1", "40,1"])
    alone = hd.simulate(model(20), n=4, d=80, seed=0, replicates=30)
    np.testing.assert_allclose(ds.angles.sel(gamma=20, n=4), alone.angles, rtol=1e-8)
    table = hd.summarize(hd.open_study(tmp_path / "design.nc"), "gap_distance")
    assert table[["gamma", "n", "d"]].values.tolist() == [[1, 4, 4], [1, 8, 8], [20, 4, 80], [20, 8, 160]]
    with pytest.raises(hd.InputError, match="different sigma2"):
        hd.study(lambda gamma: model(gamma, 3), **options, out=tmp_path / "design.nc")


def test_a_design_may_follow_d_or_take_a_part_of_the_model_and_then_claims_no_theory():
    ds = hd.study(lambda d: M(d**0.25), n=10, d=[1e4, 1e8], seed=0, replicates=200)
    assert ds.sigma2.values.tolist() == [10, 100]
    assert hd.rates(ds).theory.isna().all()
    ds = hd.study(lambda alpha: M(1, (2, alpha)), n=lambda size: size // 20, d=100, alpha=[0.5, 1], replicates=3)
    assert (ds.n.item(), ds.spike_exponents.values.tolist()) == (5, [[2, 0.5], [2, 1]])
    ds = hd.study(lambda gap: hd.Classes(M(), [gap, -gap]), n=(2, 3), test=(1, 1), d=[9, 99], gap=[1, 2], replicates=3)
    assert (ds.n.item(), ds.test_scores.shape) == ("2,3", (3, 2, 2, 2, 5))
    assert set(hd.summarize(ds, "test_scores").gap) == {1, 2}


@pytest.mark.parametrize(
    ("words", "call"),
    [
        ("gama=", lambda: hd.study(M(), n=5, d=9, gama=[1, 2])),
        ("gamma= must be given", lambda: hd.study(lambda gamma: M(gamma), n=5, d=9)),
        ("functions of each other", lambda: hd.study(M(), n=lambda d: d, d=lambda n: n)),
        ("name 'replicate'", lambda: hd.study(lambda replicate: M(), n=5, d=9, replicate=[1, 2])),
        ("model must be", lambda: hd.study(lambda d: 3, n=5, d=9)),
        ("each of the 2 classes", lambda: hd.simulate(TWO, n=10, d=9)),
        ("test must", lambda: hd.simulate(TWO, n=(5, 5), test=4, d=9)),
        ("n must", lambda: hd.simulate(M(), n=(5, 5), d=9)),
        (r"n \+ test=2049", lambda: hd.simulate(M(), n=2000, test=49, d=9)),
        ("entries of the means", lambda: hd.simulate(TWO, n=(2, 2), d=2)),
        ("means", lambda: hd.Classes(M(), [])),
        ("means", lambda: hd.Classes(M(), [(1, np.nan)])),
        ("alone", lambda: hd.Classes([M(), M(tail=T.PowerLaw(1))], [1, 2])),
        ("lists 1 classes", lambda: hd.Classes([M()], [1, 2])),
        ("orthonormal", lambda: M(vectors=np.ones((1, 5)))),
        (r"need \(1, 6\)", lambda: hd.simulate(M(vectors=np.eye(1, 5)), n=3, d=6)),
        ("supports", lambda: hd.draw(M((2, 1), vectors=hd.vectors.Sparse(1)), n=3, d=6, seed=0)),
        ("semidefinite", lambda: M.from_covariance([[1, 2], [2, 1]], 1)),
        ("symmetric", lambda: M.from_covariance([[1, 0], [0.5, 1]], 1)),
        ("no spikes", lambda: hd.limits.angle(M(()), 5)),
        ("SpikedModel", lambda: hd.limits.angle(TWO, 5)),
        ("random order", lambda: hd.simulate(TWO, n=(4, 4), d=9, statistics=hd.statistics.cross_data_matrix())),
    ],
)
def test_mistakes_are_named(words, call):
    with pytest.raises(hd.InputError, match=words):
        call()
