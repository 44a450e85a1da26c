"""The laws against reference values, SciPy and plain NumPy sampling. Nothing here runs the engine."""

import csv
import functools
import math
import pickle
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, stats

import hdlss_jax as hd
from hdlss_jax import SpikedModel as Model
from hdlss_jax import limits
from hdlss_jax.limits import lookup
from hdlss_jax.limits.laws import Empirical

# Closed forms from mpmath at 30 digits; quadratures to 11 digits, each by two routes.
REFERENCES = list(csv.DictReader(Path(__file__).with_name("limit_values.csv").read_text().splitlines()))
PAIR = Model((2, 0.5), tau2=1.5)
ONE_BIT = Model((1, 1), scores=hd.scores.Rademacher())
SKEWED = Model(1, (1, 0.5), scores=hd.scores.MultivariateT(5), spike_scores=hd.scores.ChiSquare(3))
LAWS = {
    "angle": limits.angle,
    "second angle": functools.partial(limits.angle, component=1),
    "eigenvalue": limits.eigenvalue,
    "second eigenvalue": functools.partial(limits.eigenvalue, component=1),
    "inner product": limits.inner_product,
    "cross product": functools.partial(limits.inner_product, direction=1),
    "subspace angle": limits.subspace_angle,
    "gap": limits.gap_distance,
    "sine": limits.sine_distance,
}


def fits(values, law):
    """Whether the two distribution functions stay within five standard errors."""
    grid = np.quantile(values, np.linspace(0.01, 0.99, 99)) + 1e-9
    gap = np.abs(np.searchsorted(np.sort(values), grid) / len(values) - law.cdf(grid)).max()
    return gap < 2.5 * (1 / len(values) + 1 / (law.samples or np.inf)) ** 0.5


def dense_limit(w, noise):
    """Eigenvalues and signed loadings of WW′ + diag(noise), by a dense solver."""
    m = w.shape[2]
    values, vectors = np.linalg.eigh(w @ w.mT + noise[:, :, None] * np.eye(w.shape[1]))
    values = values[:, ::-1]
    loadings = vectors.mT[:, : -m - 1 : -1] @ w / np.sqrt(values[:, :m, None])
    return values, loadings * np.sign(np.diagonal(loadings, 0, 1, 2))[:, :, None]


def assert_all_laws_fit(model, values, loadings, n, **options):
    sines = np.sqrt(1 - np.linalg.svd(loadings, compute_uv=False) ** 2)
    samples = {
        "angle": np.arccos(loadings[:, 0, 0]),
        "second angle": np.arccos(loadings[:, 1, 1]),
        "eigenvalue": values[:, 0] / n,
        "second eigenvalue": values[:, 1] / n,
        "inner product": loadings[:, 0, 0],
        "cross product": loadings[:, 0, 1],
        "subspace angle": np.arccos(np.linalg.norm(loadings[:, 0], axis=1)),
        "gap": sines.max(1),
        "sine": np.linalg.norm(sines, axis=1),
    }
    for name, sample in samples.items():
        law = LAWS[name](model, n, **options)
        assert fits(sample, law), name
        assert not fits(sample * 1.5, law), name


def test_reference_values():
    assert len(REFERENCES) > 90
    for row in REFERENCES:
        model = Model([float(x) for x in row["sigma2"].split()], tau2=float(row["tau2"]))
        law = getattr(limits, row["law"])(model, int(row["n"]))
        found = getattr(law, row["method"])(*map(float, row["x"].split()))
        assert found == pytest.approx(float(row["value"]), rel=1e-9, abs=0), row


def test_theorem_1_is_a_chi_square():
    x = np.linspace(-1, 9, 41)
    for alpha, shift in ((1, 0.3), (2, 0)):
        law, exact = limits.eigenvalue(Model(2, alpha, 3), 10), stats.chi2(10, shift, 0.2)
        for method in ("pdf", "cdf", "sf"):
            np.testing.assert_allclose(getattr(law, method)(x), getattr(exact, method)(x), rtol=1e-12)
        assert (law.mean(), law.var(), *law.interval(0.9)) == pytest.approx((*exact.stats(), *exact.interval(0.9)))
        assert law.kind == "closed form" and not law.empirical


@pytest.mark.parametrize(
    ("law", "model", "options", "value"),
    [
        (limits.angle, Model(alpha=2), {}, 0),
        (limits.angle, Model(alpha=0.5), {}, np.pi / 2),
        (limits.angle, Model(alpha=0.5, tau2=0), {}, 0),
        (limits.angle, Model(0), {}, np.pi / 2),
        (limits.angle, Model(), {"component": 3}, np.pi / 2),
        (limits.angle, Model(scores=hd.scores.Rademacher()), {}, np.arctan(0.5)),
        (limits.angle, Model(tail=hd.tails.PowerLaw(0.5, normalize=False)), {}, 0),
        (limits.eigenvalue, Model(alpha=0.5, tau2=3), {}, 0.75),
        (limits.eigenvalue, Model(alpha=2, tau2=3), {"component": 1}, 0.75),
        (limits.eigenvalue, Model(alpha=0.5, tau2=0), {}, 0),
        (limits.inner_product, Model((1, 1), (2, 1)), {"direction": 1}, 0),
        (limits.subspace_angle, Model((2, 1), 2), {}, 0),
        (limits.gap_distance, Model(1, (1, 0.5)), {}, 1),
        (limits.sine_distance, Model((3, 2, 1), 0.5), {}, 3**0.5),
        (limits.sine_distance, Model((3, 2, 1), 2), {"samples": 100}, 0),
    ],
)
def test_a_degenerate_limit_is_a_point_mass(law, model, options, value):
    law = law(model, 4, **options)
    assert law.kind == "point mass" and "point mass" in repr(law)
    assert [law.mean(), *law.ppf([0, 0.3, 1]), *law.rvs(2)] == pytest.approx([value] * 6)
    x = value + np.array([-1e-6, 0, 1e-6])
    assert law.cdf(x).tolist() == [0, 1, 1] and law.pdf(x).tolist() == [0, np.inf, 0] and law.var() == 0


@pytest.mark.parametrize("name", LAWS)
@pytest.mark.parametrize("model", [PAIR, Model((3, 2, 1))], ids=["quadrature", "empirical"])
def test_a_law_agrees_with_itself(name, model):
    law = LAWS[name](model, 5, samples=20_000)
    assert law.empirical == (model.m > 2) == ("empirical" in repr(law))
    tolerance = 0.01 if law.empirical else 1e-6
    p = np.array([[0.05, 0.3], [0.6, 0.95]])
    np.testing.assert_allclose(law.cdf(law.ppf(p)), p, atol=tolerance / 100)
    np.testing.assert_allclose(law.sf(law.isf(p)), p, atol=tolerance / 100)
    assert integrate.fixed_quad(law.pdf, *law.ppf([0.1, 0.8]), n=60)[0] == pytest.approx(0.7, abs=tolerance)
    draws = law.rvs(10_000, random_state=1)
    assert fits(draws, law) and abs(draws.mean() - law.mean()) < 5 * law.std() / 100
    outside = [-np.inf, law.support()[0] - 0.1, law.support()[1] + 0.1, np.inf]
    assert law.pdf(outside).tolist() == [0] * 4 and law.cdf(outside).tolist() == [0, 0, 1, 1]
    assert tuple(law.ppf([0, 1])) == law.support()
    assert np.ndim(law.pdf(0.5)) == np.ndim(law.rvs()) == 0 and law.pdf([]).shape == law.cdf([]).shape == (0,)


@pytest.mark.parametrize(("n", "sigma2"), [(2, (1e6, 1)), (2000, (1e6, 1)), (2000, (1, 1e-6)), (2000, (1e6, 1e6))])
def test_laws_hold_their_mass_at_extremes(n, sigma2):
    laws = [LAWS[name](Model(sigma2), n) for name in ("angle", "second angle", "eigenvalue", "gap", "sine")]
    for law in [*laws, limits.angle(Model(sigma2[0]), n)]:
        x = law.ppf([0.4, 0.6])
        assert integrate.fixed_quad(law.pdf, *x, n=20)[0] == pytest.approx(0.2, abs=1e-7)
        assert np.isfinite([law.mean(), law.std(), *law.pdf(np.linspace(-1, 2, 30))]).all()
    for joint in (limits.wishart_eigenvalues(Model(sigma2), n), limits.canonical_angles(Model(sigma2), n)):
        assert np.isfinite(joint.logpdf(joint.rvs(100, random_state=0))).all()


@pytest.mark.parametrize(("sigma2", "center"), [((2, 0.5), False), ((1, 1), True), ((3, 2, 1), False)])
def test_theorems_2_and_3_against_dense_sampling(sigma2, center):
    w = np.random.default_rng(0).standard_normal((20_000, 5, len(sigma2))) * np.sqrt(sigma2)
    limit = dense_limit(w - center * w.mean(1, keepdims=True), np.full((1, 5), 1.5))
    assert_all_laws_fit(Model(sigma2, tau2=1.5), *limit, 5, center=center, samples=20_000)


def test_multivariate_t_against_dense_sampling():
    rng, model = np.random.default_rng(0), Model((2, 0.5), tau2=1.5, scores=hd.scores.MultivariateT(5))
    squares = 3 / rng.chisquare(5, (10_000, 4))
    values, loadings = dense_limit(rng.normal(0, np.sqrt(squares[:, :, None] * model.sigma2)), 1.5 * squares)
    assert_all_laws_fit(model, values, loadings, 4, samples=10_000)
    assert fits(values[:, 2] / 4, limits.eigenvalue(model, 4, component=2, samples=10_000))


@pytest.mark.parametrize(("alpha", "center"), [(1, False), ((2, 1, 1), True)])
def test_both_solvers_of_the_multivariate_t_limit_agree(alpha, center, monkeypatch):
    model, found = Model((3, 2, 1), alpha, scores=hd.scores.MultivariateT(5)), []
    for reach in (1e4, 0):
        monkeypatch.setattr("hdlss_jax.limits.updated_diagonal._DENSE_RANGE", reach)
        found.append(limits.canonical_angles(model, 5, center=center, samples=200).rvs(200, 0))
    assert not np.array_equal(*found)
    np.testing.assert_allclose(*found, atol=1e-7)


@pytest.mark.parametrize(("name", "n"), [("angle", 2), ("sine", 300)])
def test_many_points_give_what_a_few_do(name, n):
    law = LAWS[name](PAIR, n)
    x = np.concatenate([law.rvs(40_000, 0), np.linspace(-0.1, 1.6, 20_000), [np.nan, 1e-200, np.inf]])
    few = np.r_[: len(x) : 500, -3, -2, -1]
    for method in (law.pdf, law.cdf, law.sf):
        np.testing.assert_allclose(method(x)[few], [method(point) for point in x[few]], rtol=1e-10, atol=1e-300)
    assert np.nanmax(law.cdf(x)) == np.nanmax(law.sf(x)) == 1
    p = np.geomspace(1e-8, 0.5, 60_000)  # further out, an angle near π/2 has too few digits
    np.testing.assert_allclose([law.cdf(law.ppf(p)), law.sf(law.isf(p))], [p, p], rtol=1e-7)


@pytest.mark.parametrize("n", [1, 7, 2000])
def test_a_law_at_many_points_is_scipys(n):
    law, exact = limits.eigenvalue(Model(), n), stats.chi2(n, 1 / n, 1 / n)
    p = np.random.default_rng(n).random((300, 200))
    for x in (exact.ppf(p), np.linspace(-1e3, 1e3, 60_000), np.full(60_000, 1.01)):  # in the second, a cell is wide
        for name in ("pdf", "cdf", "sf"):
            np.testing.assert_allclose(getattr(law, name)(x), getattr(exact, name)(x), rtol=1e-10, atol=1e-300)
    np.testing.assert_allclose([law.ppf(p), law.isf(p)], [exact.ppf(p), exact.isf(p)], rtol=1e-12)
    assert (np.diff(law.ppf(np.linspace(0, 1, 60_000))) > 0).all()


def test_a_table_serves_the_smooth_parts_and_leaves_the_rest():
    x, calls = np.random.default_rng(0).uniform(-1, 2, 200_000), []

    def rough(x):
        calls.append(len(x))
        return np.sqrt(np.abs(x)) + (x > 1.0003) + np.abs(x - 0.51234)

    np.testing.assert_allclose(lookup.looked_up(rough, x), rough(x), rtol=1e-12)
    assert sum(calls[:-1]) < len(x) / 5


def test_what_cannot_fit_in_memory_is_refused():
    joint, side = limits.canonical_angles(PAIR, 5), np.broadcast_to(0.1, 10**8)
    for call in (lambda: limits.angle(PAIR, 5).rvs(1e16), lambda: joint.pdf(side[:, None], side)):
        with pytest.raises(hd.InputError, match="more than memory holds"):
            call()


def test_multivariate_t_at_a_large_n():
    model = Model(1e6, scores=hd.scores.MultivariateT(8))
    law = limits.eigenvalue(model, 2000, samples=100)
    assert abs(law.mean() - 1e6) < 5 * law.std() / 10 and 0 < law.std() < 1e5


def test_scores_of_one_bit_give_atoms_and_singular_matrices():
    model = Model((1, 1), scores=hd.scores.Rademacher())
    law = limits.eigenvalue(model, 2, component=1, samples=10_000)  # the two rows are parallel or orthogonal
    assert law.atoms == pytest.approx([0.5, 1.5]) and law.cdf(1) == pytest.approx(0.5, abs=0.025) and law.pdf(1) == 0
    assert limits.gap_distance(model, 2, samples=1000).atoms == pytest.approx([3**-0.5, 1])


def test_custom_scores_are_sampled():
    model = Model(spike_scores=hd.scores.Custom(lambda u: -jnp.log(u) - 1))
    z = np.random.default_rng(0).exponential(size=(10_000, 3)) - 1
    law = limits.eigenvalue(model, 3, samples=10_000)
    assert law.empirical and fits((np.sum(z**2, 1) + 1) / 3, law)
    assert law.mean() == limits.eigenvalue(model, 3, samples=10_000).mean()
    assert law.mean() != limits.eigenvalue(model, 3, samples=10_000, seed=1).mean()


def test_joint_densities():
    law, grid = limits.canonical_angles(PAIR, 6), np.linspace(0, np.pi / 2, 601)
    density = law.pdf(grid[:, None], grid)
    assert not np.triu(density).any() and law.pdf(2, 0.3) == law.pdf(0.3, -1) == 0
    for i in range(2):
        marginal = limits.canonical_angle(PAIR, 6, component=i)
        np.testing.assert_allclose(np.trapezoid(density, grid, axis=1 - i)[::30], marginal.pdf(grid[::30]), atol=2e-3)
        assert fits(law.rvs(10_000, random_state=0)[:, i], marginal)
    assert law.pdf([[0.7, 0.3], [0.8, 0.2]]).tolist() == law.pdf([0.7, 0.8], [0.3, 0.2]).tolist()
    assert limits.wishart_eigenvalues(Model(2, 0.3), 5).pdf(3) == pytest.approx(stats.chi2(5, scale=2).pdf(3))
    assert limits.canonical_angles(Model((2, 1), 2), 5).pdf([0, 0.1], 0).tolist() == [np.inf, 0]


def test_heavy_tails_do_not_flatten_a_joint_density():
    model = Model(spike_scores=hd.scores.StudentT(2.2))
    squares = np.sum(np.random.default_rng(0).standard_t(2.2, (100_000, 8)) ** 2, 1) * 0.2 / 2.2
    low, high = np.quantile(squares, [0.3, 0.7])
    law = limits.wishart_eigenvalues(model, 8, samples=20_000)
    assert integrate.fixed_quad(law.pdf, low, high, n=20)[0] == pytest.approx(0.4, abs=0.02)


def test_a_sampled_joint_density_is_near_the_formula():
    nearly = Model(PAIR.sigma2, spike_scores=hd.scores.StudentT(1e5))
    law, exact = limits.wishart_eigenvalues(nearly, 12, samples=10_000), limits.wishart_eigenvalues(PAIR, 12)
    points = [[22, 5], [28, 4], [18, 6], [5, 22]]
    assert law.empirical and law.pdf(points) == pytest.approx(exact.pdf(points), rel=0.15)
    assert limits.canonical_angles(Model((3, 2, 1)), 5, samples=100).rvs((2, 4)).shape == (2, 4, 3)


def test_infinite_moments_are_reported():
    laws = [limits.rescaled_angle(Model(alpha=2), n) for n in (1, 2, 3)]
    assert [law.mean() for law in laws] == pytest.approx([np.inf, (np.pi / 2) ** 0.5, (2 / np.pi) ** 0.5])
    assert [law.var() for law in laws] == pytest.approx([np.inf, np.inf, 1 - 2 / np.pi])


def hill(values, count):
    """Hill's estimate of a tail index, from the largest values. Its relative standard error is 1/√count."""
    top = np.sort(values)[-count - 1 :]
    return 1 / np.log(top[1:] / top[0]).mean()


T3, MULTI_T3 = hd.scores.StudentT(3), hd.scores.MultivariateT(3)


@pytest.mark.parametrize(
    ("function", "model", "options", "index"),
    [
        (limits.eigenvalue, Model((1, 1), spike_scores=T3), {}, 1.5),
        (limits.eigenvalue, Model((1, 1), 2, spike_scores=T3), {"component": 1}, 3),
        (limits.eigenvalue, Model(1, (2, 1), spike_scores=T3), {"component": 1}, 1.5),
        (limits.eigenvalue, Model(1, (3, 2), scores=MULTI_T3), {"component": 1}, 2),
        (limits.eigenvalue, Model(alpha=0.5, scores=MULTI_T3), {}, 1.5),
        (limits.eigenvalue, Model(alpha=2, scores=MULTI_T3), {"component": 1}, 2),
        (limits.eigenvalue, Model(alpha=2, scores=MULTI_T3, spike_scores=hd.scores.Gaussian()), {"component": 1}, 1.5),
        (limits.rescaled_angle, Model(alpha=0.75, spike_scores=T3), {}, 1.5),
        (limits.rescaled_angle, Model((3, 2, 1), 2), {"component": 2}, 1),
        (limits.rescaled_angle, Model((3, 2, 1), 2), {"component": 1}, 4),
        (limits.rescaled_angle, Model(alpha=2, scores=hd.scores.Uniform()), {"center": True}, 2),
        (limits.rescaled_angle, Model(alpha=2, scores=hd.scores.ChiSquare(0.8)), {"center": True}, 1.2),
    ],
)
def test_a_sampled_law_knows_which_moments_are_infinite(function, model, options, index):
    law = function(model, 3, samples=40_000, **options)
    assert law.empirical and law.tail_index == pytest.approx(index)
    assert hill(law.nodes_and_weights()[0], 300) == pytest.approx(index, rel=0.25)
    moments = [law.mean(), law.var(), law.expect(lambda x: x**3, lb=0), -law.expect(lambda x: -(max(x, 0) ** 4))]
    assert np.isinf(moments).tolist() == [order >= index for order in (1, 2, 3, 4)] and min(moments) > 0
    assert np.isfinite([law.expect(np.log), law.expect(np.square, ub=100)]).all() and law.expect(math.exp) == np.inf


def test_scores_with_atoms_leave_the_rescaled_angle_no_mean():
    def mean(fn, **options):
        model = Model(alpha=2, spike_scores=hd.scores.Custom(fn))
        return limits.rescaled_angle(model, 30, samples=1000, **options).mean()

    def two_values(u):
        return jnp.where(u < 0.2, 2.0, -0.5)

    # All 30 scores are equal, or are 0, with a probability that 1,000 draws rarely show.
    assert mean(two_values, center=True) == mean(lambda u: jnp.round(2 * u - 1) * 2**0.5) == np.inf
    count = np.arange(31)
    assert mean(two_values) == pytest.approx(stats.binom(30, 0.2).pmf(count) @ (7.5 + 3.75 * count) ** -0.5, rel=0.03)
    assert limits.norm(Model(spike_scores=T3), samples=1000).expect(lambda x: x**3) == np.inf


@pytest.mark.parametrize("model", [Model(), PAIR, Model((3, 2, 1)), Model(alpha=2), Model(alpha=0.5)])
def test_every_law_pickles(model):
    laws = [function(model, 5, samples=100) for name, function in LAWS.items() if model.m > 1 or "cross" not in name]
    laws += [function(model, samples=100) for function in (limits.norm, limits.distance)]
    laws += [f(model, 5, samples=100) for f in (limits.rescaled_angle, limits.canonical_angles)]
    for law in [*laws, limits.wishart_eigenvalues(model, 5, samples=100)]:
        fresh, points = pickle.dumps(law), law.rvs(3, 0)
        density = law.pdf(points)
        for copy in map(pickle.loads, (fresh, pickle.dumps(law))):
            assert repr(copy) == repr(law) and np.array_equal(copy.pdf(points), density)


@pytest.mark.parametrize(
    ("model", "name", "c1", "c2", "words"),
    [
        (Model(), "boundary", True, True, "(c1) is met; (c2) is met"),
        (Model(alpha=0.5, scores=hd.scores.BlockT(5, 8)), "strongly inconsistent", True, True, "right angle"),
        (Model(1, (2, 1)), "mixed", True, False, "exponents differ"),
        (Model(scores=hd.scores.MultivariateT(5)), "boundary", False, True, "do not mix"),
        (Model(spike_scores=hd.scores.StudentT(3)), "boundary", False, True, "fourth moment"),
        (Model(alpha=0.3, tail=hd.tails.PowerLaw(0.7, False)), "boundary", True, True, "α = 0.3"),
        (Model(alpha=0, tail=hd.tails.PowerLaw(1, False)), "strongly inconsistent", True, True, "α = 0"),
        (Model(alpha=0, tail=hd.tails.PowerLaw(2, False)), "not covered", True, False, "ε-condition"),
        (Model(alpha=-1, tau2=0), "consistent", True, False, "no tail"),
        (Model(0, 2), "strongly inconsistent", True, False, "no variance"),
        (Model(tail=hd.tails.Explicit([3, 2, 1])), "boundary", True, None, "one d"),
    ],
)
def test_regime(model, name, c1, c2, words):
    found = limits.regime(model)
    assert (found.name, found.c1, found.c2) == (name, c1, c2) and words in str(found)


def test_sphericity():
    for tail in (hd.tails.PowerLaw(0.7), hd.tails.Toeplitz(0.6), hd.tails.Steps((4, 1), (0.1, 0.9))):
        model = Model((4, 1), tail=tail)
        for k in (1, 2, 3, 40):
            values = model.eigenvalues(9000, 9000)[k - 1 :]
            assert limits.sphericity(model, 9000, k) == pytest.approx(values.sum() ** 2 / (values @ values) / 9000)
    assert limits.sphericity(Model(), 1e18) == pytest.approx(1)
    assert limits.sphericity(Model(tau2=0), 10) == limits.lemma1_error(Model(tau2=0), 3, 10) == 0


@pytest.mark.parametrize(("block", "k"), [(1, 2), (7, 2), (7, 1), (40, 2)])
def test_lemma_1_error_against_sampling(block, k):
    laws = {1: hd.scores.StudentT(12), 7: hd.scores.BlockT(12, 7), 40: hd.scores.MultivariateT(12)}
    model, rng = Model(0.1, tail=hd.tails.PowerLaw(0.5), scores=laws[block]), np.random.default_rng(0)
    z = (
        rng.standard_normal((20_000, 2, 40))
        * np.sqrt(10 / rng.chisquare(12, (20_000, 2, 40)))[..., np.arange(40) // block]
    )
    values = model.eigenvalues(40, 40) * (np.arange(40) >= k - 1)
    squares = np.sum((z * values @ z.mT / values.sum() - np.eye(2)) ** 2, (1, 2))
    assert abs(limits.lemma1_error(model, 2, 40, k) ** 2 - squares.mean()) < 5 * stats.sem(squares)


@pytest.mark.parametrize("block", [3, 1000, 200_000])
def test_lemma_1_error_with_blocks_in_a_long_tail(block):
    model = Model(tail=hd.tails.PowerLaw(0.4), scores=hd.scores.BlockT(6, block))
    shares = np.append(0, model.eigenvalues(500_000, 500_000)[1:]) / 499_999
    exact = 4 * shares @ shares + np.sum(np.bincount(np.arange(500_000) // block, shares) ** 2)
    assert limits.lemma1_error(model, 1, 500_000) ** 2 == pytest.approx(exact, rel=1e-5)


def test_first_order_averages():
    found = limits.first_order(Model(2, tau2=3), 10, 1e6)
    assert found.eigenvalue_bias == pytest.approx(9e-6 * 9 / (2 * 8) / 10, rel=1e-5)  # s²(n − 1)·E(1/φ)/n
    assert found.noise_scale == pytest.approx(3e-3, rel=1e-5)
    assert limits.first_order(Model(), 2, 100).eigenvalue_bias == np.inf
    assert limits.first_order(PAIR, 3, 1e6, component=1, samples=1000).eigenvalue_bias == np.inf  # E(1/φ_2) is
    narrow = limits.first_order(Model(), 2, 1e4, spike_scores=[[[1], [1]], [[0.01], [0]]]).angle_bias
    assert np.isnan(narrow).tolist() == [False, True]
    model = Model(scores=hd.scores.Laplace(), spike_scores=hd.scores.Gaussian())
    z = np.random.default_rng(0).standard_normal((20_000, 9, 1))
    mean, each = (limits.first_order(model, 9, 1e4, center=True, spike_scores=given) for given in (None, z))
    for name, power in (("eigenvalue_spread", 2), ("eigenvalue_bias", 1), ("angle_spread", 2), ("angle_bias", 1)):
        values = getattr(each, name) ** power
        assert abs(values.mean() - getattr(mean, name) ** power) < 5 * stats.sem(values)


@pytest.mark.parametrize(
    ("call", "word"),
    [
        (lambda: limits.angle("model", 10), "model must be a SpikedModel"),
        (lambda: limits.angle(PAIR, 1), "n=1 is smaller than the 2 spikes"),
        (lambda: limits.angle(PAIR, 2, center=True), "center=True needs n above"),
        (lambda: limits.angle(PAIR, 5, component=5), "component=5 is past the limit of 4"),
        (lambda: limits.angle(PAIR, 5, samples=1e12), "samples=1000000000000.0 is past the limit"),
        (lambda: limits.angle(PAIR, 5).ppf(1.5), "q must hold probabilities from 0 to 1, not 1.5"),
        (lambda: limits.angle(PAIR, 5).pdf("wide"), "x must be a number or an array"),
        (lambda: limits.angle(PAIR, 5).rvs(-1), "size must be at least 0"),
        (lambda: limits.angle(PAIR, 5).rvs(random_state="a"), "random_state must be a seed"),
        (lambda: limits.canonical_angles(PAIR, 5).pdf([1, 2, 3]), "x must be 2 arrays that broadcast"),
        (lambda: limits.angle(Model(alpha=0, tail=hd.tails.PowerLaw(2, False)), 5), "ε-condition"),
        (lambda: limits.rescaled_angle(Model((2, 1), 0.3), 5), "one Gaussian spike"),
        (lambda: limits.first_order(Model(scores=hd.scores.MultivariateT(5)), 5, 100), "scores that meet condition"),
        (
            lambda: limits.first_order(PAIR, 5, 100, spike_scores=np.ones(5)),
            "spike_scores must be finite, with a shape",
        ),
        (lambda: limits.first_order(Model(alpha=0.25), 10, 1e8), "fluctuation is not small"),
        (lambda: limits.first_order(Model(alpha=0.5), 10, 1e18), "fluctuation is not small"),
        (lambda: limits.first_order(Model(1e-3), 10, 1e4), "fluctuation is not small"),
        (lambda: limits.first_order(Model(tail=hd.tails.PowerLaw(2, False)), 10, 1e6), "fluctuation is not small"),
        (lambda: limits.first_order(ONE_BIT, 10, 1e8, samples=1000), "fluctuation is not small"),
        (lambda: limits.first_order(PAIR, 5, 1e8, component=1, spike_scores=np.ones((5, 2))), "is not small"),
        (lambda: limits.canonical_angles(ONE_BIT, 6, samples=1000).pdf(0.5, 0.3), "discrete, so it has no density"),
        (lambda: limits.inner_product(SKEWED, 5, component=1, direction=0, samples=100), "may be skewed"),
        (lambda: limits.sphericity(PAIR, 10, 11), "k=11 is past the limit of 10"),
        (lambda: jax.jit(lambda x: limits.regime(Model(x)))(1.0), "model holds traced values"),
    ],
)
def test_bad_input(call, word):
    with pytest.raises(hd.InputError, match=word):
        call()


def test_expect_takes_what_scipy_takes():
    law, twin = limits.eigenvalue(Model(sigma2=2, tau2=1.5), 10), stats.chi2(10, loc=0.15, scale=0.2)
    assert law.expect() == pytest.approx(twin.mean())
    for options in [{}, {"lb": 1}, {"ub": 2}, {"lb": 1, "ub": 2, "conditional": True}, {"lb": 12, "conditional": True}]:
        for func in (math.sqrt, lambda x: max(x, 0) ** 2, lambda _: 1):
            expected = twin.expect(func, **options, epsabs=0, epsrel=1e-10)
            assert law.expect(func, **options) == pytest.approx(expected, rel=1e-6)
    assert law.expect(math.cos) == pytest.approx(twin.expect(math.cos))
    assert law.expect(lb=-2, ub=-1) == 0
    for options in [{"lb": 2, "ub": 1}, {"lb": "a"}, {"ub": -1, "conditional": True}]:
        with pytest.raises(hd.InputError, match=r"lb (must be at most|and ub)"):
            law.expect(**options)
    angle = limits.angle(PAIR, 10)
    assert angle.expect(lb=0.2, ub=0.5) == pytest.approx(integrate.quad(lambda x: x * angle.pdf(x), 0.2, 0.5)[0])
    assert Empirical(np.array([1.0, 2, 2, 5])).expect(math.exp, lb=2, ub=4) == pytest.approx(math.exp(2) / 2)
