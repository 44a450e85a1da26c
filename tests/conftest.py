"""Tests run with strict promotion, which the library must neither need nor change."""

import gc
import os
import tempfile

import jax
import matplotlib
import pytest

gc.set_threshold(200_000)  # tracing makes millions of objects, and each collection walks every compiled kernel
_CACHE = tempfile.TemporaryDirectory()  # kernels are not kept in, or taken from, the cache of whoever runs the tests
os.environ["XDG_CACHE_HOME"] = os.environ.get("HDLSS_TEST_CACHE", _CACHE.name)
matplotlib.use("agg")
jax.config.update("jax_numpy_dtype_promotion", "strict")
jax.config.update("jax_numpy_rank_promotion", "raise")


@pytest.fixture(params=[False, True], ids=["x32", "x64"])
def x64(request):
    with jax.enable_x64(request.param):
        yield request.param


@pytest.fixture(params=[False, True], ids=["numpy", "compiled"])
def compile(request):
    return request.param
