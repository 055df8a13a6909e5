"""The files beside the database, and the locks by which servers know of each other.

A blob is written in its server's own folder, and moved to `blobs/` by the transaction that first
names it. So whatever a kill leaves behind is either in a dead server's folder, or named by nothing.
"""

import os
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from filelock import FileLock, Timeout

from gateway.assets.store.streams import sync_folder

SPARE_BYTES = 4_000_000  # lent on a full disk, where even a deletion needs room for its journal
# data_dir may have had a `servers` folder before. What has another name there is not ours to sweep.
SERVER_ID = re.compile("[0-9a-f]{16}")


class DataFolder:
    """Its methods run inside a transaction, which keeps other servers out."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.database, self.blobs = path / "data.sqlite", path / "blobs"
        self._servers, self._spare = path / "servers", path / "spare"
        self.server_id = secrets.token_hex(8)
        self.own = self._servers / self.server_id
        self._lock = FileLock(self.own / "lock", thread_local=False)

    def make(self) -> None:
        """The folder itself may be a volume that is not ours to change."""
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        for folder in (self.blobs, self._servers):
            folder.mkdir(mode=0o700, exist_ok=True)
        if not self.database.exists():
            self.database.touch(mode=0o600)
        for path in (self.blobs, self._servers, self.database):
            if path.stat().st_mode & 0o077:
                path.chmod(0o700 if path.is_dir() else 0o600)
        sync_folder(self.path)

    def move_in(self) -> None:
        """Before this server writes a blob, or claims a job. The lock ends with the process."""
        if not self._lock.is_locked:
            self.own.mkdir(mode=0o700, exist_ok=True)
            self._lock.acquire(timeout=0)

    def move_out(self) -> None:
        if self._lock.is_locked:
            self._lock.release()
            shutil.rmtree(self.own, ignore_errors=True)

    def roll_call(self) -> tuple[set[str], list[Path]]:
        """The ids of the servers that are running, and the folders of those that are not."""
        alive, dead = {self.server_id}, []
        for folder in self._servers.iterdir():
            if folder != self.own and SERVER_ID.fullmatch(folder.name) and folder.is_dir():
                try:
                    with FileLock(folder / "lock", timeout=0):
                        dead.append(folder)
                except Timeout:
                    alive.add(folder.name)
        return alive, dead

    def keep_spare(self) -> None:
        is_whole = self._spare.exists() and self._spare.stat().st_size >= SPARE_BYTES
        if not is_whole and shutil.disk_usage(self.path).free > 4 * SPARE_BYTES:
            self._make_spare()

    @contextmanager
    def lending_spare(self) -> Iterator[None]:
        """It is taken back at once, or whatever filled the disk would take its room too."""
        self._spare.unlink(missing_ok=True)
        try:
            yield
        finally:
            self._make_spare()

    def _make_spare(self) -> None:
        """As much of it as fits."""
        with suppress(OSError):
            self._spare.unlink(missing_ok=True)
            with create(self._spare) as file:
                file.write(os.urandom(SPARE_BYTES))  # zeros take no room on a disk that compresses


def create(path: Path) -> BinaryIO:
    """A new file that only this user can read."""
    return open(path, "x+b", opener=lambda name, flags: os.open(name, flags, 0o600))


def sync_file(file: BinaryIO) -> None:
    file.flush()
    os.fsync(file.fileno())
