import tracemalloc

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import hdlss_jax as hd

X = np.random.default_rng(0).standard_normal((12, 13_001)) * np.append([300, 100], np.ones(12_999)) + 2


@pytest.fixture(autouse=True)
def several_slabs_and_a_ragged_one(monkeypatch):
    monkeypatch.setattr("hdlss_jax.data.pca._SLAB_CELLS", 2**15)


def assert_matches_svd(found, x, center=True, tolerance=1e-9):
    x = np.asarray(x, float)
    x = x - x.mean(0) if center else x
    left, singular, right = np.linalg.svd(x, full_matrices=False)
    k = min(len(x) - center, x.shape[1])
    signs = np.sign(left[abs(left).argmax(0), np.arange(left.shape[1])])
    np.testing.assert_allclose(found.eigenvalues, singular[:k] ** 2 / (len(x) - center), rtol=tolerance)
    np.testing.assert_allclose(found.scores, (left * singular * signs)[:, :k], atol=tolerance * singular[0])
    np.testing.assert_allclose(found.loadings, (right * signs[:, None])[:k], atol=tolerance)
    assert found.explained.sum() == pytest.approx(1)


@pytest.mark.parametrize("center", [True, False])
@pytest.mark.parametrize("x", [X, np.asfortranarray(X), X[:, ::3], X[:, :5], X.astype(np.int16), X > 2])
def test_matches_the_svd(x, center):
    assert_matches_svd(hd.dual_pca(x, center, loadings=True), x, center)


@pytest.mark.parametrize(
    "wrap",
    [jnp.asarray, pd.DataFrame, lambda x: pd.DataFrame(x).convert_dtypes(), list, sparse.csr_matrix, sparse.coo_array],
)
def test_takes_other_containers(wrap):
    x = X[:, :50].astype(np.float32)
    assert_matches_svd(hd.dual_pca(wrap(x), loadings=True), x)


@pytest.mark.parametrize("wrap", [np.asarray, sparse.csr_matrix])
def test_takes_anndata(wrap):
    import anndata

    assert_matches_svd(hd.dual_pca(anndata.AnnData(wrap(X[:, :50])), loadings=True), X[:, :50])


@pytest.mark.parametrize("shape", [(7, 60), (60, 7)])
@pytest.mark.parametrize("value", [0.1, np.float32(1e5 / 3), np.linspace(0.1, 9e9, 420)])
def test_equal_samples_have_no_component(shape, value):
    found = hd.dual_pca(np.tile(np.resize(value, shape[1]), (shape[0], 1)), loadings=True)
    assert (found.scores.shape, found.loadings.shape) == ((shape[0], 0), (0, shape[1]))
    assert found.total_variance == 0 and found.explained.size == 0


def test_huge_constant_variables_add_nothing():
    found = hd.dual_pca(np.hstack([X[:7, :3], np.full((7, 60), 1e18 / 3)]))
    np.testing.assert_allclose(found.eigenvalues, hd.dual_pca(X[:7, :3]).eigenvalues, rtol=1e-9)


def test_a_few_components_of_many_samples(monkeypatch):
    x = X.reshape(-1)[:2400].reshape(40, 60)
    whole = hd.dual_pca(x, loadings=True)
    monkeypatch.setattr("hdlss_jax.data.pca._PARTIAL_EIGH_ORDER", 40)
    found = hd.dual_pca(x, components=3, loadings=True)
    np.testing.assert_allclose(found.scores, whole.scores[:, :3], atol=1e-8)
    np.testing.assert_allclose(found.loadings, whole.loadings[:3], atol=1e-10)


def test_loadings_that_cannot_fit_are_refused_before_the_data_are_read():
    with pytest.raises(hd.InputError, match="lower components"):
        hd.dual_pca(np.broadcast_to(1.0, (100, 10**14)), loadings=True)


def test_float32_with_a_huge_mean():
    x = (X / X.std() + 10_000).astype(np.float32)
    assert_matches_svd(hd.dual_pca(x, loadings=True), x)
    np.testing.assert_allclose(hd.dual_pca(x).eigenvalues, hd.dual_pca(X / X.std()).eigenvalues, rtol=1e-3)


def test_signs_do_not_depend_on_order_or_rounding():
    order = np.random.default_rng(1).permutation(12)
    np.testing.assert_allclose(hd.dual_pca(X[order, ::-1]).scores, hd.dual_pca(X).scores[order], atol=1e-7)
    assert all(hd.dual_pca(X[j : j + 2]).scores[0, 0] > 0 for j in range(10))


def test_null_components_are_dropped():
    assert hd.dual_pca(X[[0, 1, 2, 2, 1]], loadings=True).loadings.shape == (2, 13_001)
    assert hd.dual_pca(np.ones((3, 9))).scores.shape == (3, 0)
    assert hd.dual_pca(X, components=3).scores.shape == (12, 3)
    assert hd.dual_pca(X).loadings is None


@pytest.mark.parametrize("mode", ["r", "r+", "c"])
def test_a_mapped_file_is_streamed_and_keeps_its_edits(tmp_path, mode, monkeypatch):
    monkeypatch.setattr("hdlss_jax.data.pca._MAPPED_CELLS", 1)
    x = np.tile(X, 10).astype(np.float32)
    np.save(tmp_path / "x.npy", x)
    mapped = np.load(tmp_path / "x.npy", mmap_mode=mode)
    if mode != "r":
        x[3, -1] = mapped[3, -1] = 1e4
    tracemalloc.start()
    found = hd.dual_pca(mapped)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 4
    np.testing.assert_array_equal(found.eigenvalues, hd.dual_pca(x).eigenvalues)


def with_cell(value):
    x = X.copy()
    x[4, 12_000] = value
    return x


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (with_cell(np.nan), "variable 12001 of sample 5, counting from 1, is nan"),
        (with_cell(np.inf), "variable 12001 of sample 5, counting from 1, is inf"),
        (np.ma.masked_greater(with_cell(1e9), 1e8), "variable 12001 of sample 5, counting from 1, is nan"),
        (with_cell(1e200), "too large"),
        (X.T, "which axis"),
        (X[0], "shape"),
        (sparse.coo_array((100, 10**13)), "keep fewer variables"),
        (X[:1], "one sample"),
        (X * 1j, "real numbers"),
        ("data.csv", "read_matrix"),
        ([[1, 2], [3]], "equal length"),
        (pd.DataFrame({"a": [1.0, 2], "kind": ["x", "y"]}), "'kind'"),
    ],
)
def test_refusals(x, message):
    with pytest.raises(hd.InputError, match=message):
        hd.dual_pca(x)
