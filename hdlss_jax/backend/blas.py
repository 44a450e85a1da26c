"""One BLAS thread for each task while the driver's own threads fill the cores."""

import contextlib
import functools
import threading
from collections.abc import Iterator

from threadpoolctl import ThreadpoolController

_LOCK = threading.Lock()
_RESTORE = contextlib.ExitStack()
_users = 0


@functools.cache
def _controller() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  jaxlib's LAPACK is SciPy's, and only a loaded library can be found

    return ThreadpoolController()


@contextlib.contextmanager
def single_blas_thread() -> Iterator[None]:
    """The limit holds for the whole process, so it is lifted when the last of any overlapping runs ends."""
    global _users
    with _LOCK:
        if not _users:
            _RESTORE.enter_context(_controller().limit(limits=1, user_api="blas"))
        _users += 1
    try:
        yield
    finally:
        with _LOCK:
            _users -= 1
            if not _users:
                _RESTORE.close()
