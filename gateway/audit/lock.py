"""A lock among the processes that share a log. On Windows it does nothing.

It is taken for each request, and filelock's would cost more than all the rest of an append.
"""

import errno
import os
import sys
import time
from pathlib import Path

if sys.platform != "win32":
    import fcntl

TIMEOUT_S, POLL_S = 30, 0.001


class Lock:
    def __init__(self, path: Path) -> None:
        self._descriptor = os.open(path, os.O_WRONLY | os.O_CREAT, 0o600)  # never closed

    def __enter__(self) -> None:
        deadline = time.monotonic() + TIMEOUT_S
        while not self._try_to_take():
            if time.monotonic() > deadline:
                raise OSError(errno.EBUSY, "another process holds its lock")
            time.sleep(POLL_S)

    def __exit__(self, *_: object) -> None:
        if sys.platform != "win32":
            fcntl.flock(self._descriptor, fcntl.LOCK_UN)

    def _try_to_take(self) -> bool:
        if sys.platform != "win32":
            try:
                fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return False
        return True
