"""Samples that are not independent."""

import numpy as np
import pytest

import hdlss_jax as hd
from hdlss_jax.inference.replicates import find_replicates

RNG = np.random.default_rng(0)
X = RNG.standard_normal((20, 500)) * np.sqrt([4500, 500] + [1] * 498)
NOISE = RNG.standard_normal((40, 500))


def groups(x):
    return find_replicates((x - x.mean(0)) @ (x - x.mean(0)).T).tolist()


@pytest.fixture(scope="module")
def clean():
    return hd.fit(X, replicates=500)


@pytest.mark.parametrize("blur", [0, 0.1, 0.7])
def test_a_copy_counts_once(clean, blur):
    fit = hd.fit(np.vstack([X, X[5] + blur * NOISE[0]]) + 7, replicates=500)
    assert (fit.replicate_groups, fit.n, fit.independent_samples, fit.spikes) == (((5, 20),), 21, 20, 2)
    assert "replicates: 6 and 21" in str(fit) and fit.score_intervals.shape == (21, 2, 2)
    np.testing.assert_allclose(fit.angles, clean.angles, atol=0.03)


def test_measuring_every_sample_twice_gains_no_confidence():
    # Rounding may change the two fits' draws, so there are enough for the ends of an interval to be within 1%.
    fit, clean = (hd.fit(x, replicates=8000) for x in (np.vstack([X, X]), X))
    np.testing.assert_allclose(fit.angle_intervals, clean.angle_intervals, atol=0.02)
    np.testing.assert_allclose(fit.sigma2_intervals, clean.sigma2_intervals, rtol=0.05)
    np.testing.assert_allclose(fit.transform(NOISE), clean.transform(NOISE), rtol=1e-6)


@pytest.mark.parametrize(("size", "shared"), [(2, 0.3), (3, 0.3), (4, 0.8)])
def test_noise_in_replicate_has_no_spike(size, shared):
    rng = np.random.default_rng(size)
    x = shared**0.5 * np.repeat(rng.standard_normal((6, 2000)), size, 0)
    fit = hd.fit(x + (1 - shared) ** 0.5 * rng.standard_normal(x.shape))
    assert (fit.spikes, fit.independent_samples) == (0, 6) and fit.tau2 == pytest.approx(1, abs=0.12)


def test_repeated_scans_are_grouped_though_they_share_no_noise():
    signal = np.random.default_rng(1).standard_normal((13, 6)) @ NOISE[:6]
    assert groups(np.repeat(signal, 3, 0) + 0.02 * NOISE[1:]) == np.repeat(range(13), 3).tolist()


@pytest.mark.parametrize("sizes", [(3, 3), (3, 6), (4, 4, 4), (6,) * 5])
def test_classes_are_not_replicates(sizes):
    x = np.repeat(3 * NOISE[-len(sizes) :], sizes, 0) + NOISE[: sum(sizes)]
    assert groups(x) == list(range(len(x)))
    assert hd.fit(x, replicates=100).spikes == len(sizes) - 1


@pytest.mark.parametrize("extra", [X.mean(0), X.mean(0) + 0.05 * NOISE[:3], 0 * X[0], (X[2] + X[7]) / 2])
def test_pools_blanks_and_blends_change_little(clean, extra):
    fit = hd.fit(np.vstack([X, extra]), replicates=500)
    assert fit.spikes == 2
    np.testing.assert_allclose(fit.angles, clean.angles, atol=0.06)
    np.testing.assert_allclose(fit.sigma2, clean.sigma2, rtol=0.2)


def test_a_file_gives_the_names(tmp_path):
    names = ",".join(f"s{j}" for j in range(1, 22))
    np.savetxt(tmp_path / "x.csv", np.vstack([X, X[5]]).T, delimiter=",", header=names, comments="")
    assert "6 ('s6') and 21 ('s21')" in str(hd.fit(hd.read_matrix(tmp_path / "x.csv", samples="columns")))


def test_too_few_distinct_samples_are_refused():
    with pytest.raises(hd.InputError, match="4 distinct samples"):
        hd.fit(np.repeat(X[:4], 2, 0))


@pytest.mark.parametrize("n", [6, 20])
@pytest.mark.parametrize("df", [None, 3])
@pytest.mark.parametrize("tail", [np.ones(40), np.ones(200), np.arange(1.0, 201) ** -1])
def test_independent_samples_are_seldom_grouped(n, df, tail):
    rng, grouped = np.random.default_rng(1), 0
    for _ in range(60):
        x = rng.standard_normal((n, len(tail))) * np.sqrt(np.append(100, tail[1:]))
        grouped += max(groups(x / np.sqrt(rng.chisquare(df, (n, 1))) if df else x)) < n - 1
    assert grouped <= 2
