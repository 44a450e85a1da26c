"""The transforms, and which of them each kind of data gets by default."""

import json

import numpy as np
import pytest
from scipy import ndimage, stats

import hdlss_jax as hd
from hdlss_jax.inference.transforms import choose_transformation

RNG = np.random.default_rng(0)
N, D = 12, 800
NOISE, DEPTHS, LEVELS = RNG.standard_normal((N, D)), RNG.lognormal(0, 0.5, (N, 1)), RNG.lognormal(2, 1.6, D)
COUNTS = RNG.poisson(DEPTHS * LEVELS)
INTENSITIES = 30 * LEVELS * np.exp(0.3 * NOISE)
PEAKS = ndimage.gaussian_filter1d(RNG.lognormal(0, 0.3, (N, D)) * LEVELS**2, 3)
KINDS = {
    "counts": (COUNTS, "log-cpm"),
    "deep counts with no zero": (RNG.poisson(DEPTHS * (LEVELS + 1) * 100), "log-cpm"),
    "counts of one level": (RNG.poisson(DEPTHS * 50, (N, D)), "log-cpm"),
    "intensities": (INTENSITIES, "log"),
    "small intensities": (INTENSITIES * 1e-9, "log"),
    "intensities rounded and floored": (np.maximum(INTENSITIES, 50).round(), "log"),
    "mixed units": (NOISE * 10 ** RNG.uniform(-2, 2, D), "scale"),
    "one variable in other units": ((5 + NOISE) * np.where(np.arange(D) == 7, 1e4, 1), "scale"),
    "a few centred variables in other units": (NOISE * np.where(np.arange(D) % 100 == 17, 1e3, 1), "scale"),
    "counts sorted by level": (COUNTS[:, LEVELS.argsort()], "log-cpm"),
    "noisy spectra": (PEAKS.mean(0) * np.exp(0.1 * NOISE), "none"),
    "logged counts": (np.log2(COUNTS + 1), "none"),
    "logged sparse counts": (np.log1p(RNG.poisson(DEPTHS * LEVELS / 100)), "none"),
    "logged intensities": (np.log2(INTENSITIES), "none"),
    "genotypes": (RNG.binomial(2, RNG.beta(0.5, 5, D), (N, D)), "none"),
    "methylation": (RNG.beta(*RNG.choice([0.5, 2, 20], (2, D)), (N, D)), "none"),
    "spectra": (PEAKS, "none"),
    "a spike on an axis": (50 + NOISE * np.append(1e3, np.ones(D - 1)), "none"),
    "a steep spectrum on the axes": (NOISE * np.arange(1.0, D + 1) ** -2, "none"),
}


@pytest.mark.parametrize("kind", KINDS)
def test_the_default(kind):
    x, name = KINDS[kind]
    assert choose_transformation(x, None).name == name


@pytest.mark.parametrize(
    ("x", "name", "expected"),
    [
        (INTENSITIES, "log", np.log(INTENSITIES)),
        (COUNTS, "log", np.log1p(COUNTS)),
        (COUNTS, "log-cpm", np.log(1e6 * (COUNTS / COUNTS.sum(1)[:, None] + 2 / COUNTS.sum(1).mean()))),
        (np.c_[INTENSITIES, [0.1] * N], "scale", np.c_[stats.zscore(INTENSITIES, ddof=1), [0] * N]),
    ],
)
def test_a_transform_is_its_formula_for_old_and_new_samples(x, name, expected):
    fit, plain = hd.fit(x, 1, transform=name, replicates=100), hd.fit(expected, 1, transform="none", replicates=100)
    np.testing.assert_allclose(fit.eigenvalues, plain.eigenvalues)
    np.testing.assert_allclose(fit.transform(x[:3]), plain.transform(expected[:3]))
    assert f"Transform: {name}," in str(fit) and json.loads(json.dumps(fit.to_dict()))["transform"] == name


def test_library_size_is_no_component():
    fit = hd.fit(COUNTS)
    assert fit.spikes == 0 and "look like counts" in " ".join(str(fit).split())
    raw = hd.fit(COUNTS, transform="none", replicates=100)
    assert abs(np.corrcoef(raw.scores[:, 0], DEPTHS[:, 0])[0, 1]) > 0.99


@pytest.mark.parametrize(
    ("x", "name", "message"),
    [
        (INTENSITIES - 30, None, "choose transform='scale' or 'none'"),
        (np.where(np.arange(D) == 4, -1.0, COUNTS), "log", "variable 5 of sample 1, counting from 1, is -1.0"),
        (np.where(np.arange(D) == 4, np.nan, COUNTS), "scale", "missing values"),
        (np.where(np.arange(D) == 4, np.nan, COUNTS), None, "missing values"),
        (COUNTS * (np.arange(N) != 2)[:, None], None, "sample 3 of X, counting from 1, has no counts"),
    ],
)
def test_refusals(x, name, message):
    with pytest.raises(hd.InputError, match=message):
        hd.fit(x, transform=name)
