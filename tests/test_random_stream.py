import runpy

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import hdlss_jax as hd
from hdlss_jax import _checks
from hdlss_jax.backend.namespace import in_jax, in_numpy
from hdlss_jax.engine import costs
from hdlss_jax.random import bits, rows, variates

S = hd.scores
LAWS = {
    S.Gaussian(): stats.norm(),
    S.Uniform(): stats.uniform(-(3**0.5), 12**0.5),
    S.Laplace(): stats.laplace(scale=0.5**0.5),
    S.StudentT(9): stats.t(9, scale=(7 / 9) ** 0.5),
    S.ChiSquare(3): stats.chi2(3, loc=-3 / 6**0.5, scale=6**-0.5),
    S.BlockT(9, 1): stats.t(9, scale=(7 / 9) ** 0.5),
    S.Custom(lambda u: -jnp.log(u) - 1): stats.expon(-1),
}


def words(*values):
    return tuple(np.array([value], np.uint32) for value in values)


def scores(law, n=4, d=40_000, **options):
    return hd.draw(hd.SpikedModel(scores=law), n=n, d=d, **{"seed": 1, "standardized": True} | options)


@pytest.mark.parametrize(
    ("key", "counter", "expected"),
    [  # Random123's known-answer vectors for Threefry-2x32-20
        ((0, 0), (0, 0), (0x6B200159, 0x99BA4EFE)),
        ((0xFFFFFFFF, 0xFFFFFFFF), (0xFFFFFFFF, 0xFFFFFFFF), (0x1CB996FC, 0xBB002BE7)),
        ((0x13198A2E, 0x03707344), (0x243F6A88, 0x85A308D3), (0xC4923A9C, 0x483DF7A0)),
    ],
)
def test_threefry_known_answers(key, counter, expected):
    assert bits.threefry(words(*key), *words(*counter)) == words(*expected)


def test_sfc32_known_answers():
    """PractRand's seeding with 12345 (twelve words are dropped), as published in maloquacious/prng."""
    lanes, found = words(0, 12345, 0, 0), []
    for counter in range(1, 18):
        word, lanes = bits.sfc32(lanes, np.uint32(counter))
        found.append(int(word[0]))
    assert found[12:] == [235160590, 2967261163, 116171463, 2882324903, 362604721]


def documented_entry(seed, replicate, row, observation):
    """One Gaussian entry, by the recipe in docs/methods.md, with JAX's own Threefry and exact functions."""

    def threefry(key, *counter):
        return [int(x) for x in jax.extend.random.threefry_2x32(np.array(key, np.uint32), np.array(counter, np.uint32))]

    key = threefry(divmod(seed, 2**32), *divmod(replicate, 2**32))
    segment, step, half, lane = row // 32768, row // 512 % 64, row // 256 % 2, row % 256
    a, b, c, _ = (word for i in (0, 1) for word in threefry(key, segment, i << 29 | lane << 11 | observation))
    out = []
    for counter in range(2 * step + 2):
        out.append((a + b + counter) % 2**32)
        a, b, c = b ^ b >> 9, 9 * c % 2**32, ((c << 21 | c >> 11) + out[-1]) % 2**32
    radius, angle = np.sqrt(-2 * np.log(((out[-2] >> 1) + 0.5) / 2**31)), 2 * np.pi * out[-1] / 2**32
    return radius * (np.sin(angle) if half else np.cos(angle))


def test_entries_follow_the_documented_recipe_past_two_to_the_32():
    import jax.extend.random

    picked = np.array([0, 1, 300, 512, 32767, 32768, 2**32, 2**32 + 777, 10**13 - 1])
    for seed, replicate in [(0, 0), (2**63 + 5, 2**32 + 1)]:
        with in_jax():
            keys = jax.random.key_data(hd.key(seed, replicate))[None]
            found = jax.jit(rows.pick_rows, static_argnums=(0, 2))(S.Gaussian(), keys, 3, picked)[:, 2, 0]
        np.testing.assert_allclose(found, [documented_entry(seed, replicate, int(i), 2) for i in picked], atol=2e-6)


def test_normals_have_no_bias_beyond_the_rule_and_reach_far_into_the_tail():
    grid = (np.arange(2**22, dtype=np.uint32) << 10) | np.random.default_rng(0).integers(0, 1024, 2**22, np.uint32)
    square = np.asarray(jax.jit(variates.chi_square_2)(grid), float)
    exact = -2 * np.log(((grid >> 1) + 0.5) / 2**31)
    cosine, sine = np.asarray(jax.jit(variates.polar)(np.ones(2**22, np.float32), grid), float)
    assert abs(square.mean() / exact.mean() - 1) < 5e-8
    assert abs(2 * np.mean(cosine**2) - 1) < 1e-7 + abs(2 * np.mean(np.cos(grid * (np.pi / 2**31)) ** 2) - 1)
    assert abs(np.mean(cosine**2 + sine**2) - 1) < 1e-7
    assert variates.normal_pair(*words(0, 0))[0][0] > 6.6


@pytest.mark.parametrize("law", LAWS, ids=lambda law: type(law).__name__)
def test_law_has_its_distribution_and_kurtosis(law):
    z = scores(law).ravel()
    assert stats.kstest(z, LAWS[law].cdf).pvalue > 1e-3
    assert stats.kstest(1.05 * z, LAWS[law].cdf).pvalue < 1e-3
    assert law.kurtosis == pytest.approx(3 + LAWS[law].stats("k"), rel=1e-3)


@pytest.mark.parametrize("df", [0.1, 1, 3, 1e6])
def test_chi_square_scores_are_the_exact_quantiles(df):
    z = np.linspace(-6.6, 6.6, 1001).astype(np.float32).astype(float)
    exact = np.where(z < 0, stats.chi2.ppf(stats.norm.cdf(z), df), stats.chi2.isf(stats.norm.sf(z), df))
    with in_jax():
        found = variates.chebyshev(z, S.ChiSquare(df)._series)
    np.testing.assert_allclose(found, (exact - df) / (2 * df) ** 0.5, rtol=2e-7, atol=2e-7)


@pytest.mark.parametrize("law", [S.Gaussian(), S.Rademacher()], ids=str)
def test_neighbours_are_independent(law):
    z = scores(law, replicate=range(4))
    assert abs(z.mean()) < 5 / z.size**0.5
    pairs = [(z[1:], z[:-1]), (z[:, 1:], z[:, :-1]), (z, scores(law, seed=2, replicate=range(4)))]
    pairs += [(z[..., lag:], z[..., :-lag]) for lag in (1, 256, 512, 8192, 32768)]
    for a, b in pairs:
        assert abs(np.mean(a * b)) < 5 / a.size**0.5
        assert abs(np.mean((a**2 - 1) * (b**2 - 1))) < 10 / a.size**0.5


def test_blocks_and_observations_share_one_scale():
    gaussian = scores(S.Gaussian())
    ratio = (scores(S.BlockT(6, 10)) / gaussian).reshape(4, -1, 10)
    np.testing.assert_allclose(ratio, ratio[..., :1].repeat(10, -1), rtol=1e-6)
    assert stats.kstest(4 / ratio[..., 0].ravel() ** 2, stats.chi2(6).cdf).pvalue > 1e-3
    ratio = scores(S.MultivariateT(5), d=8, replicate=range(500)) / scores(S.Gaussian(), d=8, replicate=range(500))
    np.testing.assert_allclose(ratio, ratio[..., :1].repeat(8, -1), rtol=1e-6)
    assert stats.kstest(3 / ratio[..., 0].ravel() ** 2, stats.chi2(5).cdf).pvalue > 1e-3


def test_a_larger_matrix_contains_the_smaller():
    large = scores(S.Gaussian(), replicate=range(2, 5))
    np.testing.assert_allclose(scores(S.Gaussian(), n=3, d=8, replicate=3), large[1, :3, :8], rtol=1e-6)


@pytest.mark.parametrize("law", [*LAWS, S.Rademacher(), S.MultivariateT(5)], ids=lambda law: type(law).__name__)
def test_numpy_and_compiled_code_draw_the_same_bits(law, monkeypatch):
    by_numpy = scores(law, d=3000)
    monkeypatch.setattr(costs, "DRAW_COMPILE_SECONDS", 0)
    np.testing.assert_array_equal(scores(law, d=3000), by_numpy)


def test_exp_and_expm1_are_right_to_rounding():
    x = np.linspace(-80, 80, 100_001, dtype=np.float32)
    small = np.geomspace(1e-12, 30, 10_001).astype(np.float32)
    with in_numpy():
        np.testing.assert_allclose(variates.exp(x), np.exp(x.astype(float)), rtol=2e-7)
        np.testing.assert_allclose(variates.expm1(small), np.expm1(small.astype(float)), rtol=2e-7)


def test_a_larger_n_than_the_counter_holds_cannot_be_allowed(monkeypatch):
    last = hd.draw(hd.SpikedModel(), n=_checks.MAX_N, d=3, seed=0, standardized=True)
    assert len(np.unique(last)) > last.size - 5
    monkeypatch.setattr(_checks, "MAX_N", 2049)
    with pytest.raises(ImportError, match="2048 observations"):
        runpy.run_path(bits.__file__)


def test_a_custom_law_knows_its_infinite_moments_and_its_atoms():
    def pareto(index):
        return S.Custom(
            lambda u: jnp.sign(u - 0.5) * (2 * jnp.minimum(u, 1 - u)) ** (-1 / index) * (1 - 2 / index) ** 0.5
        )

    assert [(pareto(index).tail_index, pareto(index).kurtosis) for index in (3, 4)] == [(3, np.inf), (4, np.inf)]
    assert (pareto(8).tail_index, pareto(8).kurtosis) == (8, pytest.approx(2 * 0.75**2, rel=1e-3))
    exponential, coin = S.Custom(lambda u: -jnp.log(u) - 1), S.Custom(lambda u: ((u < 0.1) - 0.1) / 0.3)
    assert (exponential.tail_index, exponential.largest_atom) == (np.inf, 0)
    assert (coin.tail_index, coin.largest_atom) == (np.inf, pytest.approx(0.9, abs=1e-4))
