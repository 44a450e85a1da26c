import dataclasses

import jax
import mpmath
import numpy as np
import pytest
from scipy import linalg

import hdlss_jax as hd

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
