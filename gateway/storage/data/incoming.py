"""A blob that is being written, and that nothing names yet."""

import secrets
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from gateway.storage.data.faults import disk_faults
from gateway.storage.data.folder import create, sync_file


class Incoming:
    """`write` it, `seal` it, and give it to `Shelf.add` or `Shelf.save`. The first two block."""

    def __init__(self, folder: Path, check_quota: Callable[[], None]) -> None:
        self.name, self.num_bytes = secrets.token_hex(16), 0
        self.path, self._check_quota = folder / self.name, check_quota
        self._file = create(self.path)

    def write(self, data: bytes | bytearray, /) -> None:
        self.num_bytes += len(data)
        self._check_quota()
        with disk_faults():
            self._file.write(data)

    def seal(self) -> None:
        with disk_faults():
            sync_file(self._file)
            self._file.close()

    def discard(self) -> None:
        """It does nothing to one that a transaction has taken."""
        with suppress(OSError):  # on a full disk, what is left in the buffer
            self._file.close()
        self.path.unlink(missing_ok=True)
