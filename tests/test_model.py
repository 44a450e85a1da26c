import dataclasses

import jax
import mpmath
import numpy as np
import pytest
from scipy import linalg

import hdlss_jax as hd
from hdlss_jax.gram.binning import bin_rows
from hdlss_jax.model.growth import tail_growth
from hdlss_jax.model.shapes import Constant, Power, Run, Spectrum, Table

T = hd.tails


def tail_values(tail, d, m=2, tau2=3.0):
    return hd.SpikedModel((1.0,) * m, tau2=tau2, tail=tail).eigenvalues(d, d)[m:]


def test_tails_have_their_documented_values():
    index = np.arange(3, 13.0)
    np.testing.assert_allclose(tail_values(T.Flat(), 12), 3)
    np.testing.assert_allclose(tail_values(T.PowerLaw(0.5), 12), 3 * index**-0.5 / np.mean(index**-0.5))
    np.testing.assert_allclose(tail_values(T.PowerLaw(2, normalize=False), 12), 3 * index**-2)
    np.testing.assert_allclose(tail_values(T.Steps((6, 1, 0), (0.2, 0.3, 0.5)), 12), [12] * 2 + [2] * 3 + [0] * 5)
    np.testing.assert_allclose(tail_values(T.Explicit([1, 5, 0]), 5), [1, 5, 0])


@pytest.mark.parametrize("rho", [0, 0.1, -0.6, 0.9, 0.999])
@pytest.mark.parametrize("size", [1, 2, 30, 500])
def test_toeplitz_is_the_spectrum_of_the_matrix(rho, size):
    expected = np.linalg.eigvalsh(linalg.toeplitz(rho ** np.arange(size)))[::-1]
    np.testing.assert_allclose(tail_values(T.Toeplitz(rho), size + 2), 3 * expected, rtol=1e-9)


@pytest.mark.parametrize("d", [5000, 10**7, 10**18])
def test_tail_sums_match_closed_forms(d):
    for beta in (0.3, 0.99, 4):
        expected = mpmath.zeta(beta, 2) - mpmath.zeta(beta, d + 1)
        assert hd.SpikedModel(tail=T.PowerLaw(beta, False)).tail_sum(d) == pytest.approx(float(expected), rel=1e-12)
    model, size, r = hd.SpikedModel(tail=T.Toeplitz(0.9)), d - 1, 0.81
    assert model.tail_sum(d) == pytest.approx(size, rel=1e-12)
    assert model.tail_sum(d, 2) == pytest.approx(size * (1 + r) / (1 - r) - 2 * r / (1 - r) ** 2, rel=1e-10)


def test_each_spike_has_its_own_exponent():
    assert hd.SpikedModel((1, 5), alpha=(2, 1)).eigenvalues(10).tolist() == [100, 50]
    assert hd.SpikedModel(2, alpha=np.array([2, 1])).eigenvalues(10).tolist() == [200, 20]


def test_the_model_is_a_pytree_whose_leaves_need_not_be_valid():
    model = hd.SpikedModel((4, 1), tail=T.Explicit([1, 2]))
    assert jax.tree.leaves(model) == [4, 1, 1, 1]
    assert jax.tree.map(lambda x: -x, model).sigma2 == (-4, -1)
    assert hash(dataclasses.replace(model, tail=T.Explicit([1, 2]))) == hash(model)


def test_an_explicit_tail_keeps_its_own_copy():
    values = np.ones(3)
    tail = T.Explicit(values)
    values[0] = 9
    assert tail_values(tail, 5).tolist() == [1, 1, 1]


@pytest.mark.parametrize("m", [1, 2000])
@pytest.mark.parametrize("beta", [0, 1e-4, 0.25, 1 / 3, 0.499, 0.5, 0.501, 0.7123456789, 0.999, 1, 1.001, 1.3, 1.9, 20])
def test_the_growth_of_a_power_law(beta, m):
    power, fluctuation = max(1 - beta, 0), max(0.5 - beta, 0)
    raw = tail_growth(hd.SpikedModel((1,) * m, tau2=3, tail=T.PowerLaw(beta, False)))
    assert (raw.power, raw.fluctuation) == pytest.approx((power, fluctuation), abs=2e-12)
    assert raw.level == pytest.approx(3 / (1 - beta) if beta < 1 else 0, rel=1e-9)
    assert (raw.dominated, raw.flat) == (beta > 1, beta == 0)
    if beta <= 1:
        scaled = tail_growth(hd.SpikedModel((1,) * m, tau2=3, tail=T.PowerLaw(beta)))
        assert (scaled.power, scaled.level, scaled.dominated) == (1, 3, False)
        assert scaled.fluctuation == pytest.approx(fluctuation + beta, abs=2e-12)


@pytest.mark.parametrize("tail", [T.Flat(), T.Steps((6, 1, 0), (0.2, 0.3, 0.5)), T.Toeplitz(0.5), T.Toeplitz(0.999999)])
def test_the_growth_of_a_bounded_tail(tail):
    growth = tail_growth(hd.SpikedModel(tau2=0.3, tail=tail))
    assert (growth.power, growth.fluctuation, growth.level, growth.flat) == (1, 0.5, 0.3, tail == T.Flat())


def test_a_tail_with_one_d_or_none_has_no_exponents():
    listed, absent = (tail_growth(hd.SpikedModel(tau2=0, tail=tail)) for tail in (T.Explicit([3, 2, 1]), T.Flat()))
    assert np.isnan([listed.power, listed.fluctuation, absent.power, absent.fluctuation]).all()
    assert (listed.boundary, listed.tau2, absent.boundary, absent.tau2) == pytest.approx((1, 1.5, -np.inf, 0))


@dataclasses.dataclass(frozen=True)
class Own(T.Tail):
    make: object

    def spectrum(self, m, d):
        shape, scale = self.make(m, d)
        return Spectrum(shape, (Run(m, d, scale),))


def test_the_limit_of_a_users_tail_follows_its_eigenvalues():
    root = Own(lambda m, d: (Power(0.5), 1.0))
    assert hd.limits.angle(hd.SpikedModel(alpha=0.75, tail=root), 10).mean() == 0
    # Each of these tails has Σλ = 2·d^α, so it is the paper's boundary case with τ² = 2.
    expected = hd.limits.angle(hd.SpikedModel(tau2=2), 10).mean()
    for alpha, tail in [(0.5, root), *((a, Own(lambda m, d, a=a: (Constant(), 2 * d ** (a - 1)))) for a in (0, -0.5))]:
        assert hd.limits.angle(hd.SpikedModel(alpha=alpha, tail=tail), 10).mean() == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda m, d: (Constant(), 1 / np.log(d)), "follows no power of d"),
        (lambda m, d: (Constant(), 2 + np.sin(d)), "follows no power of d"),
        (lambda m, d: (Table(np.ones(d - m), m, d), 1.0), "follows no power of d"),
        (lambda m, d: (Constant(), d**0.5), "outgrows d"),
        (lambda m, d: (Power(2.0), float(d)), "grow like spikes"),
    ],
)
def test_a_tail_outside_the_theorems_is_refused(make, words):
    model = hd.SpikedModel(tail=Own(make))
    for call in (hd.limits.regime, hd.limits.norm, lambda model: hd.limits.eigenvalue(model, 5, component=2)):
        with pytest.raises(ValueError, match=words):
            call(model)


@pytest.mark.parametrize(
    ("name", "arguments", "words"),
    [
        ("noise_level", (np.ones(3), 0.0, 3), "rank=3 must be above the number of values"),
        ("noise_reduction", (np.ones(3), 0.0, 3), "rank=3 must be above the number of values"),
        ("spike_interval", (np.ones(1), 3, 95), "level must be below 1"),
        ("cross_data_matrix", (np.eye(3),), "at least 4 observations"),
    ],
)
def test_estimators_refuse_what_leaves_them_undefined(name, arguments, words):
    with pytest.raises(hd.InputError, match=words):
        getattr(hd.estimators, name)(*arguments)


def test_bins_are_those_of_splitting_the_worst_in_turn():
    values, n, tolerance = np.random.default_rng(0).lognormal(0, 0.5, 3000), 3, 2e-3
    scale = 8 / (2 * values @ values) ** 1.5

    def error(ends):
        first, second, third = (np.sum(values[ends[0] - 1 : ends[1] - 1] ** power) for power in (1, 2, 3))
        return scale * (third - second**2 / first) if first**2 / second > n + 1 else 0

    errors = {(1, 3001): error((1, 3001))}
    while sum(errors.values()) > tolerance:
        start, stop = worst = max(errors, key=errors.get)
        middle = max(int((start * stop) ** 0.5), start + 1)
        del errors[worst]
        errors |= {ends: error(ends) for ends in ((start, middle), (middle, stop))}
    sums = [values[start - 1 : stop - 1].sum() for start, stop in sorted(errors) if errors[start, stop]]
    spectrum = hd.SpikedModel(tail=T.Explicit(values)).spectrum(3001)
    bins = bin_rows(spectrum, n, tolerance, spectrum.total(2))
    np.testing.assert_allclose(np.prod(bins.blocks, 1) * values.max(), sums, rtol=1e-12)
    assert bins.error == pytest.approx(sum(errors.values()))


@pytest.mark.parametrize("spread", [0.5, 2])
def test_a_long_unsorted_tail_needs_few_bins(spread):
    values = np.random.default_rng(0).lognormal(0, spread, 10**6)
    spectrum = hd.SpikedModel(tail=T.Explicit(values)).spectrum(10**6 + 1).without(np.array([7, 500]))
    values = np.delete(values, [6, 499]) / values.max()
    bins = bin_rows(spectrum, 3, 1e-7, values @ values)
    scales, dfs = np.transpose(bins.blocks)
    first, second, third = (scales**power @ dfs + bins.streamed.total(power) for power in (1, 2, 3))
    assert (first, second) == pytest.approx((values.sum(), values @ values), rel=1e-12)
    assert bins.error == pytest.approx(8 * (np.sum(values**3) - third) / (2 * second) ** 1.5, rel=1e-4)
    assert bins.error <= 1e-7 and dfs.min() > 4 and len(dfs) + bins.streamed.rows < 5000
