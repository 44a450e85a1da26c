"""Tests run with strict promotion, which the library must neither need nor change."""

import gc
import os
import tempfile

import jax
import matplotlib
import pytest
import threadpoolctl

gc.set_threshold(200_000)  # tracing makes millions of objects, and each collection walks every compiled kernel
_CACHE = tempfile.TemporaryDirectory()  # kernels are not kept in, or taken from, the cache of whoever runs the tests
os.environ["XDG_CACHE_HOME"] = os.environ.setdefault("HDLSS_TEST_CACHE", _CACHE.name)  # pytest's workers share it
matplotlib.use("agg")
jax.config.update("jax_numpy_dtype_promotion", "strict")
jax.config.update("jax_numpy_rank_promotion", "raise")


@pytest.fixture(autouse=True, scope="session")
def one_blas_thread():
    """The tests already fill every core, and BLAS's own threads would only spin."""
    with threadpoolctl.threadpool_limits(1):
        yield


@pytest.fixture(params=[False, True], ids=["x32", "x64"])
def x64(request):
    with jax.enable_x64(request.param):
        yield request.param


@pytest.fixture(params=[False, True], ids=["numpy", "compiled"])
def compile(request):
    return request.param


@pytest.fixture(params=["qr", "bisection", "eigh", "svd"])
def numpy_solver(request, monkeypatch):
    """Each solver in turn, as NumPy's choice wherever it can serve."""
    from hdlss_jax.engine import plan
    from hdlss_jax.linalg import policy

    monkeypatch.setattr(plan, "_is_mild", lambda *_: True)  # so that eigh must refuse the hard replicates itself
    monkeypatch.setattr(policy, "numpy_seconds", lambda problem, solver, count: 1e-3 * (solver.name != request.param))
    return request.param


@pytest.fixture(autouse=True)
def no_earlier_calls():
    """Whether a call is compiled depends on the calls before it. No test may depend on the tests before it."""
    from hdlss_jax.engine import costs

    costs._spent_in_numpy.clear()
