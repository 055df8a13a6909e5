"""Lets a running server keep the versions that it may still load, without writing to the store.

A hold is a shared lock on a version's folder, so it ends with the process, however that ends.
Where the system has no such locks (Windows, some network disks), nothing is held.
"""

import os
import sys
from contextlib import suppress
from pathlib import Path

if sys.platform != "win32":
    import fcntl


def hold(version_folder: Path) -> None:
    if sys.platform != "win32":
        with suppress(OSError):
            fcntl.flock(os.open(version_folder, os.O_RDONLY), fcntl.LOCK_SH)  # never closed


def is_held(version_folder: Path) -> bool:
    if sys.platform != "win32":
        with suppress(OSError):
            descriptor = os.open(version_folder, os.O_RDONLY)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
            finally:
                os.close(descriptor)
    return False
