"""One writer at a time for a study's file, on any file system.

The system's own lock, `flock`, ends with its process. But Lustre and NFS may lack it, or keep it to
one host. So the writer also changes a marker file every second. A newcomer that finds a marker
watches it: if it stays the same, its writer is dead. No two clocks are ever compared.
"""

import contextlib
import errno
import os
import secrets
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

from hdlss_jax._checks import InputError

_BEAT_SECONDS = 1.0
_MISSED_BEATS = 10  # before a writer counts as dead; a busy file server may hold up a few


def _system_lock(file: BinaryIO) -> bool:
    """Take the system's lock, and say whether there is one. It raises BlockingIOError if another has it."""
    if sys.platform == "win32":
        return False
    import fcntl

    try:
        fcntl.flock(file.fileno(), fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        if error.errno in (errno.EAGAIN, errno.EACCES):
            raise BlockingIOError from None
        return False
    return True


def _read(marker: Path) -> bytes:
    """The marker's text. It is opened afresh, since only that makes NFS ask its server."""
    try:
        return marker.read_bytes()
    except FileNotFoundError:
        return b""


def _is_changing(marker: Path) -> bool:
    before = _read(marker)
    for _ in range(_MISSED_BEATS):
        time.sleep(_BEAT_SECONDS)
        if _read(marker) != before:
            return True
    return False


@contextlib.contextmanager
def sole_writer(path: Path) -> Iterator[Callable[[], None]]:
    """Be the only writer of `path`, or refuse.

    It gives a function to call before each write. That refuses if this process was suspended for
    so long that another has taken its place.
    """
    marker = path.with_name(path.name + ".hdlss-lock")
    refusal = InputError(f"out={path} is being written by another run; it was left as it is")
    host = socket.gethostname().encode() + b" "
    signature = host + secrets.token_hex(8).encode()
    finished = threading.Event()

    def is_ours() -> bool:
        return _read(marker).startswith(signature)

    def confirm() -> None:
        if not is_ours():
            raise refusal

    def beat() -> None:
        while not finished.wait(_BEAT_SECONDS):
            with contextlib.suppress(OSError):  # the next write to the study reports a failing disk
                if is_ours():
                    file.seek(len(signature))
                    file.write(secrets.token_hex(4).encode())
                    os.fsync(file.fileno())

    marker.touch()
    with marker.open("r+b", buffering=0) as file:
        try:
            locked = _system_lock(file)
        except BlockingIOError:
            raise refusal from None
        last_writer = _read(marker)
        known_dead = locked and last_writer.startswith(host)
        if last_writer and not known_dead and _is_changing(marker):
            raise refusal
        file.write(signature)
        file.truncate()
        os.fsync(file.fileno())
        confirm()
        heart = threading.Thread(target=beat, name="hdlss-lock", daemon=True)
        heart.start()
        try:
            yield confirm
        finally:
            finished.set()
            heart.join()
            if is_ours():
                if not locked:  # Windows cannot remove an open file
                    file.close()
                marker.unlink()
