import gc
import sys
import weakref

import numpy as np
import pytest

from hdlss_jax.backend import executables
from hdlss_jax.backend.barrier import computed_once


def scale(factor, x):
    for _ in range(10):  # ten unlike loops, so that their mappings stand out from the allocator's
        x = computed_once(x + factor)[1:]
    return x


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux limits the mappings")
def test_kernels_are_kept_until_the_mappings_run_short_and_then_give_them_back(monkeypatch, request):
    store, read = executables._Store(), executables._mappings
    gc.collect()
    gc.freeze()  # or each collection walks all that the other tests have made
    request.addfinalizer(gc.unfreeze)
    before, limit = read()
    assert 0 < before < limit
    assert [store.jitted(scale, i)(np.full(20, 2.0))[0] for i in range(16)] == list(range(2, 162, 10))
    kept, full = [weakref.ref(store.jitted(scale, i)) for i in range(16)], read()[0]
    assert all(function() is not None for function in kept)

    monkeypatch.setattr(executables, "_mappings", lambda: (limit, limit))
    for _ in range(8):
        store._checked = 0
        store.jitted(scale, -1)
    assert sum(function() is not None for function in kept) <= 4
    assert read()[0] < full - 100
    assert [store.jitted(scale, i)(np.full(20, 2.0))[0] for i in range(16)] == list(range(2, 162, 10))
