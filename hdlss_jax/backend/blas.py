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
def _controller(with_scipy: bool) -> ThreadpoolController:
    if with_scipy:
        import scipy.linalg  # noqa: F401  jaxlib's LAPACK is SciPy's, and only a loaded library can be found

    return ThreadpoolController()


@contextlib.contextmanager
def single_blas_thread(with_scipy: bool = True) -> Iterator[None]:
    """The limit holds for the whole process, so it is lifted when the last of any overlapping runs ends.

    SciPy takes longer to load than a small job takes to run, so a job that uses only NumPy's BLAS leaves it out.
    """
    global _users
    with _LOCK:
        if not _users:
            _RESTORE.enter_context(_controller(with_scipy).limit(limits=1, user_api="blas"))
        _users += 1
    try:
        yield
    finally:
        with _LOCK:
            _users -= 1
            if not _users:
                _RESTORE.close()
