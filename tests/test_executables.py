import gc
import sys
import weakref

import pytest

from hdlss_jax.kernels import executables


def scale(factor, x):
    return factor * x


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux limits the mappings")
def test_kernels_are_kept_until_the_mappings_run_short_and_then_give_them_back(monkeypatch):
    store, read = executables._Store(), executables._mappings
    gc.collect()
    before, limit = read()
    assert 0 < before < limit
    assert [store.jitted(scale, i)(2) for i in range(16)] == list(range(0, 32, 2))
    kept, full = [weakref.ref(store.jitted(scale, i)) for i in range(16)], read()[0]
    assert all(function() is not None for function in kept)

    monkeypatch.setattr(executables, "_mappings", lambda: (limit, limit))
    for _ in range(8):
        store._checked = 0
        store.jitted(scale, -1)
    assert sum(function() is not None for function in kept) <= 4
    assert read()[0] < full
    assert [store.jitted(scale, i)(2) for i in range(16)] == list(range(0, 32, 2))
