"""Each estimator against its formula written out on the d×d covariance matrix, and against its known behaviour."""

import json

import jax
import numpy as np
import pytest
from scipy import linalg, optimize, stats

import hdlss_jax as hd
from hdlss_jax.cli.main import run

M, E, S = hd.SpikedModel, hd.estimators, hd.statistics
N, D = 11, 60
X = 5 + hd.draw(M((2, 0.7), vectors=hd.vectors.Sparse(0.5)), n=N, d=D, seed=0)


def by_covariance(center):
    """The data as PCA sees them; their eigenvalues; the first two directions; and the mean of the other eigenvalues."""
    x, rank = X - center * X.mean(0), N - center
    values, vectors = np.linalg.eigh(x.T @ x / rank)
    return x, values[::-1][:rank], vectors.T[::-1][:2], values[::-1][2:rank].mean()


def assert_estimate(estimate, eigenvalues, directions, scores):
    directions = directions / np.linalg.norm(directions, axis=1, keepdims=True)
    signs = np.sign(np.sum(estimate.directions * directions, 1))
    np.testing.assert_allclose(estimate.eigenvalues, eigenvalues, rtol=1e-9)
    np.testing.assert_allclose(estimate.directions, directions * signs[:, None], atol=1e-9)
    np.testing.assert_allclose(estimate.scores, scores * signs, atol=1e-8)
    assert (estimate.scores.max(0) > -estimate.scores.min(0)).all()


def simulate(model, statistics, **options):
    return hd.simulate(model, statistics=statistics, **{"seed": 0, "components": 1, "threads": 1} | options)


@pytest.mark.parametrize("center", [False, True])
def test_pca_noise_reduction_adjustment_and_sparse_pca_follow_their_formulas(center):
    x, values, u, noise = by_covariance(center)
    top, reduced = values[:2], np.array([values[j] - values[j + 1 :].mean() for j in (0, 1)])
    rho = np.sqrt(top / (top - noise))
    assert_estimate(E.pca(X, 2, center=center), top, u, x @ u.T)
    assert_estimate(E.noise_reduced_pca(X, 2, center=center), reduced, u, x @ u.T * np.sqrt(reduced / top))
    adjusted = E.adjusted_pca(X, 2, center=center)
    assert_estimate(adjusted, top - noise, u, x @ u.T / rho)
    np.testing.assert_allclose(adjusted.transform(X[:3]), adjusted.scores[:3] * rho**2)

    sparse = np.zeros_like(u)
    for j, entries in enumerate(u * rho[:, None]):
        while sparse[j] @ sparse[j] < 1:
            largest = np.argmax(abs(entries - sparse[j]))
            sparse[j, largest] = entries[largest]
    sparse /= np.linalg.norm(sparse, axis=1, keepdims=True)
    assert_estimate(E.sparse_pca(X, 2, center=center), top - noise, sparse, x @ sparse.T)


@pytest.mark.parametrize("center", [False, True])
@pytest.mark.parametrize("seed", [None, 3])
def test_the_cross_data_matrix_follows_its_formula(center, seed):
    order = np.arange(N) if seed is None else np.random.default_rng(seed).permutation(N)
    a, b = (X[rows] - center * X[rows].mean(0) for rows in (order[:6], order[6:]))
    roots = (6 - center) ** 0.5, (5 - center) ** 0.5
    left, values, right = np.linalg.svd(a @ b.T / np.prod(roots))
    scores = np.empty((N, 2))
    scores[order] = np.vstack([left[:, :2] * roots[0], right[:2].T * roots[1]]) * np.sqrt(values[:2])
    directions = left.T[:2] @ a / roots[0] + right[:2] @ b / roots[1]
    assert_estimate(E.cross_data_pca(X, 2, center=center, seed=seed), values[:2], directions, scores)


def test_a_file_sorted_by_class_needs_the_random_split():
    x = hd.draw(hd.Classes(M(()), [1, -1]), n=(20, 20), d=300, seed=0)
    assert E.cross_data_pca(x, 1, seed=None).eigenvalues[0] < 30 < 270 < E.cross_data_pca(x, 1).eigenvalues[0] < 330


def test_the_cross_data_matrix_is_computed_in_float64():
    x = np.random.default_rng(0).normal(size=(11, 50)) + 3
    gram = (x @ x.T).astype(np.float32)
    values, weights = hd.estimators.cross_data_matrix(gram, center=False)
    expected = np.linalg.svd(gram[:6, 6:].astype(float), compute_uv=False) / 30**0.5
    np.testing.assert_allclose(values, expected, rtol=1e-12)
    assert weights.dtype == float


def test_the_cross_data_matrix_of_a_gram_matrix_is_nan_below_its_resolution():
    for size, hidden in [(1e8, [False, False]), (1e16, [False, True])]:
        x = hd.draw(M((size, 1)), n=10, d=50, seed=0)
        values, weights = E.cross_data_matrix(x @ x.T)
        assert np.isnan(values[:2]).tolist() == np.isnan(weights[0, :2]).tolist() == hidden
    with jax.enable_x64(True):
        np.testing.assert_allclose(jax.jit(E.cross_data_matrix)(x @ x.T)[0], values)
    assert np.isnan(E.cross_data_matrix((X + 1e9) @ (X + 1e9).T)[0]).all()


def test_shrinkage_follows_yoon_and_jungs_formula_and_is_james_steins_for_one_reference():
    x, values, u, noise = by_covariance(True)
    references = np.random.default_rng(0).standard_normal((3, D)) + 3 * u[[0, 1, 1]]
    outside = np.eye(D) - np.linalg.pinv(references) @ references
    span = (u.T * values[:2] @ u - noise * np.eye(D)) @ outside @ u.T
    shrunk = E.shrunk_pca(X, 2, np.vstack([references, references.sum(0)]))
    assert linalg.subspace_angles(span, shrunk.directions.T).max() < 1e-9
    np.testing.assert_allclose(shrunk.directions @ shrunk.directions.T, np.eye(2), atol=1e-12)

    spread = u[0] - u[0].mean()
    direction = u[0].mean() + (1 - values[1:].mean() / (values[0] * spread @ spread)) * spread
    direction = direction[None] / np.linalg.norm(direction)
    assert_estimate(E.james_stein(X), values[0] - values[1:].mean(), direction, x @ direction.T)


def test_adjusted_scores_have_the_true_size_and_shrinkage_never_hurts_at_a_huge_d():
    statistics = S.plain_pca() | S.noise_reduced_pca() | S.cross_data_pca() | S.adjusted_pca()
    statistics |= S.shrunk_pca([0.8, 0.6]) | S.shrunk_pca([0, 1], name="useless")
    result = simulate(M(0.05), statistics, n=20, d=1e15, test=9, directions=2, center=True, replicates=40)
    found = {name: values[:, 0] for name, values in result.statistics.items()}
    np.testing.assert_allclose(found["plain_angles"], result.angles[:, 0], rtol=1e-9)
    np.testing.assert_allclose(found["plain_score_scales"], 1 / np.cos(result.angles[:, 0]), rtol=1e-5)
    np.testing.assert_allclose(found["plain_test_score_scales"], np.cos(result.angles[:, 0]), rtol=1e-5)
    for name in ("adjusted_score_scales", "adjusted_test_score_scales", "reduced_score_scales"):
        np.testing.assert_allclose(found[name], 1, rtol=1e-5)
    np.testing.assert_allclose(found["useless_angles"], found["plain_angles"], rtol=1e-5)
    assert (found["shrunk_angles"] < found["plain_angles"] - 0.1).all()
    bias = hd.summarize(result).set_index("field").eval("bias / truth")
    assert abs(bias["crossed_eigenvalues[0]"]) < 0.2 < 0.8 < bias["plain_eigenvalues[0]"]


def test_a_huge_spike_does_not_drown_a_small_one():
    result = simulate(M(1, (2, 1)), S.adjusted_pca(), n=10, d=1e15, center=True, components=9, replicates=5)
    expected = (result.eigenvalues[:, :2] - result.eigenvalues[:, 2:].mean(1, keepdims=True)) * 10 / 9
    np.testing.assert_allclose(result.statistics["adjusted_eigenvalues"], expected, rtol=1e-7)
    np.testing.assert_allclose(result.statistics["adjusted_angles"], result.angles, rtol=1e-6)


def test_james_stein_gains_where_loadings_are_alike():
    result = simulate(M(0.05, vectors=hd.vectors.Sparse(0.95)), S.james_stein(), n=20, d=500, center=True, replicates=9)
    assert (result.statistics["james_stein_angles"] < result.angles - 0.15).all()


def kritchman_nadler(x, quantile):
    """Their equations as they stand, solved by a general method."""
    n, d = x.shape
    values = np.linalg.svd(x, compute_uv=False) ** 2 / n
    for k in range(1, n):

        def excess(variance, k=k):
            b = values[:k] + variance - variance * (d - k) / n
            spikes = (b + np.sqrt(np.maximum(b**2 - 4 * values[:k] * variance, 0))) / 2
            return (values.sum() - spikes.sum()) / (d - k) - variance

        variance, roots = optimize.newton(excess, values[k:].sum() / (d - k)), np.sqrt([n - 0.5, d - k - 0.5])
        if n * values[k - 1] < variance * roots.sum() * (roots.sum() + quantile * np.sum(1 / roots) ** (1 / 3)):
            return k - 1


def test_the_counts_follow_their_formulas_where_the_answer_is_in_doubt():
    n, d, found, expected = 24, 90, [], []
    for x in hd.draw(M((20, 11, 5), 0), n=n, d=d, seed=0, replicate=range(25)):
        directions = np.linalg.svd(x)[2]
        lengths = [np.sum((x - x @ directions[:k].T @ directions[:k]) ** 2, 1) for k in range(9)]
        penalties = np.array(
            [(n + d) / (n * d) * np.log(n * d / (n + d)), (n + d) / (n * d) * np.log(n), np.log(n) / n]
        )
        criteria = np.log(np.sum(lengths, 1)) + np.outer(penalties, range(9))
        leaning = next(k for k in range(9) if stats.skewtest(lengths[k]).statistic < stats.norm.isf(0.1))
        expected.append([kritchman_nadler(x, 2.0234), leaning, *criteria.argmin(1)])  # Tracy–Widom's 99% point
        options = {"most": 8, "center": False}
        by_information = (E.count_by_information(x, name, **options) for name in ("IC1", "IC2", "IC3"))
        found.append([E.count_by_tracy_widom(x, 0.01, **options), E.count_by_skewness(x, **options), *by_information])
    assert found == expected and np.ptp(found, 0).all()


def test_the_counts_find_strong_spikes_and_few_false_ones(capsys):
    for model, least in [(M(()), 0.8), (M((1, 0.5)), 0.95)]:
        result = simulate(model, S.spike_counts(), n=40, d=1e15, replicates=60)
        assert min(np.mean(counts == result.truth[name]) for name, counts in result.statistics.items()) > least
    null = np.random.default_rng(0).standard_normal((600, 20, 100))
    assert 0 < np.mean([E.count_by_tracy_widom(x) > 0 for x in null]) < 0.03
    command = "study --n 30 --d 1e9 --replicates 5 --statistics spike-counts,adjusted-pca --json"
    assert run(command.split()) == 0
    rows = {row["field"]: row["mean"] for row in json.loads(capsys.readouterr().out)["summary"]}
    assert rows["count_information"] == 1 == round(rows["adjusted_score_scales[0]"], 3)


@pytest.mark.parametrize(
    ("words", "call"),
    [
        ("room for 9 beside the noise", lambda: E.noise_reduced_pca(X, 10)),
        ("room for 1", lambda: E.pca(np.outer(range(5), range(9)), 2)),
        ("no variation", lambda: E.pca(np.full((7, 9), 0.1), 1)),
        ("missing", lambda: E.sparse_pca(np.where(X > 9, np.nan, X), 1)),
        ("no larger", lambda: E.adjusted_pca(np.eye(6), 1)),
        ("12 observations", lambda: E.cross_data_pca(X, 5)),
        ("resolves 1", lambda: E.cross_data_pca(np.outer(range(8), range(9)), 2)),
        ("rows of length 60", lambda: E.shrunk_pca(X, 1, [1, 2])),
        ("none that is 0", lambda: E.james_stein(X, np.zeros(D))),
        ("own directions", lambda: E.shrunk_pca(X, 2, E.pca(X, 1).directions)),
        ("rows of length 60", lambda: E.pca(X, 1).transform(X.T)),
        ("or more", lambda: E.count_by_tracy_widom(X * 3.0 ** np.arange(N)[:, None])),
        ("no noise", lambda: E.count_by_information(np.outer(range(8), range(9)))),
        ("needs 8", lambda: E.count_by_skewness(X[:7])),
        ("directions=2", lambda: simulate(M(), S.shrunk_pca([1, 1]), n=9, d=99)),
        ("spikes must be at least 1", lambda: simulate(M(()), S.adjusted_pca(), n=9, d=99)),
    ],
)
def test_what_an_estimator_cannot_answer_is_refused(words, call):
    with pytest.raises(hd.InputError, match=words):
        call()
