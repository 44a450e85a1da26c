"""Samples that are not independent, and samples whose sizes follow no t law."""

import numpy as np
import pytest

import hdlss_jax as hd
from hdlss_jax.data.pca import gram_matrix
from hdlss_jax.inference import halves
from hdlss_jax.inference.dependence import check_independent, check_pairs
from hdlss_jax.inference.noise import best_split
from hdlss_jax.inference.sizes import most_spikes

RNG = np.random.default_rng(0)
X = RNG.standard_normal((20, 500)) * np.sqrt([2000, 500] + [1] * 498)
NOISE = RNG.standard_normal((3, 500))


@pytest.fixture(autouse=True)
def no_halves(monkeypatch):
    for name in ("observed_agreement", "predicted_agreement"):
        monkeypatch.setattr(halves, name, lambda *_: np.nan)


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        (X[5], "copies: 6 and 21; keep one"),
        (X[5] + 0.1 * NOISE[0], "copies: 6 and 21; keep one"),
        (X[5] + 0.7 * NOISE[0], "copies: 6 and 21; keep one"),
        (X, "copies: 1 and 21, 2 and 22, 3 and 23, 4 and 24, with 16 more; keep one"),
        (X.mean(0), "mean of the others: 21; drop"),
        (X.mean(0) + 0.05 * NOISE, "mean of the others: 21, 22, 23; drop"),
        (0 * X[0], "of the others: 21; drop"),
        ((X[2] + X[7]) / 2, "combinations of the others: 21; drop"),
    ],
)
@pytest.mark.parametrize("spikes", [None, 3])
def test_dependent_samples_are_refused_by_name(extra, message, spikes):
    with pytest.raises(hd.InputError, match=message):
        hd.fit(np.vstack([X, extra]) + 7, spikes)


def test_a_file_gives_the_names(tmp_path):
    names = ",".join(f"s{j}" for j in range(1, 22))
    np.savetxt(tmp_path / "x.csv", np.vstack([X, X[5]]).T, delimiter=",", header=names, comments="")
    with pytest.raises(hd.InputError, match=r"6 \('s6'\) and 21 \('s21'\)"):
        hd.fit(hd.read_matrix(tmp_path / "x.csv"))


@pytest.mark.parametrize("n", [6, 20])
@pytest.mark.parametrize("df", [None, 3])
@pytest.mark.parametrize("tail", [np.ones(20), np.ones(200), np.arange(1.0, 201) ** -2])
def test_independent_samples_are_not_refused(n, df, tail):
    rng, refused = np.random.default_rng(1), 0
    for _ in range(100):
        x = rng.standard_normal((n, len(tail))) * np.sqrt(np.append(100, tail[1:]))
        gram = gram_matrix(x / np.sqrt(rng.chisquare(df, (n, 1))) if df else x)
        try:
            check_independent(gram, most_spikes(n), len(tail), None)
            check_pairs(best_split(gram, 1), None)
        except hd.InputError:
            refused += 1
    assert refused <= 1


def test_a_scale_too_small_to_measure_changes_little():
    clean, found = hd.fit(X[:8], 2), hd.fit(np.vstack([X[:8], X[:8].mean(0) + 0.35 * NOISE[0]]), 2)
    assert found.sample_scales[-1] < 0.01
    np.testing.assert_allclose(found.sigma2, clean.sigma2 * 7 / 8, rtol=0.3)  # as the sample variance falls
    assert np.all(found.sigma2_intervals[:, 0] > clean.sigma2_intervals[:, 0] / 2)


@pytest.mark.parametrize(
    "scales",
    [lambda rng: rng.lognormal(-0.25, 0.5, (40, 1)), lambda rng: rng.uniform(0.5, 1.5, (40, 1)) * (12 / 13) ** 0.5],
)
def test_sizes_that_follow_no_t_law_leave_no_bias(scales):
    rng, count, estimates, intervals = np.random.default_rng(2), 150, [], []
    for seed in range(count):
        x = rng.standard_normal((40, 400)) * np.sqrt([400] + [1] * 399) * scales(rng)
        found = hd.fit(x, 1, replicates=200, seed=seed)
        estimates.append([found.sigma2[0], found.tau2])
        intervals.append([found.sigma2_intervals[0], found.tau2_interval])
    assert np.all(abs(np.mean(estimates, 0) - 1) < 5 * np.std(estimates, 0) / count**0.5)
    low, high = np.transpose(intervals)
    assert np.all(np.mean((low < 1) & (high > 1), 1) > 0.92)


def test_raw_intensities_keep_their_total_variance():
    rng = np.random.default_rng(3)
    x = rng.lognormal(0, 0.5, (60, 1)) * rng.lognormal(0, 1, 1000) * rng.lognormal(0, 0.4, (60, 1000))
    found = hd.fit(x, 1, transform="none")
    total = found.corrected_eigenvalues.sum() + found.model.tail_sum(1000)
    assert total == pytest.approx(x.var(0, ddof=1).sum(), rel=0.12)
