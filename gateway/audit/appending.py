"""Appends to the chain on the disk. All of it blocks, and raises OSError where it cannot.

The file is opened for each append, under a lock, and its end is read if it is not as we left it.
So it may be rotated at any time, and several processes may share it.
"""

import errno
import logging
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from filelock import FileLock, Timeout

from gateway.audit.chain import BEFORE_FIRST, Link, bare, seal, seal_of, starts_as_record
from gateway.audit.files import OPENERS, LogFiles, read_lines_backwards
from gateway.contract.errors import AuditError

log = logging.getLogger(__name__)

KEY_BYTES = 32
LOCK_TIMEOUT_S = 30
LEAST_FREE_BYTES = 1_000_000  # for the records of requests that are under way


def check_writable(path: Path) -> None:
    """What can be foreseen without writing. Folders that are missing would be made."""
    nearest = next(filter(os.path.exists, (path, *path.parents)))
    if not (nearest.is_file() if nearest == path else nearest.is_dir()):
        raise OSError(errno.EINVAL, "it is not a regular file")
    folder = path.parent if nearest == path else nearest
    if not (os.access(nearest, os.W_OK) and os.access(folder, os.W_OK)):
        raise OSError(errno.EACCES, "it or its folder is read-only, or another user's")
    disk = shutil.disk_usage(folder)
    if disk.total and disk.free < LEAST_FREE_BYTES:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


class Appender:
    def __init__(self, path: Path) -> None:
        check_writable(path)
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        _check_is_log(path)
        self._files, self._newest = LogFiles(path), BEFORE_FIRST
        self._left_as: tuple[int, int, int] | None = None  # by the last append, if that ended well
        self._lock = FileLock(self._files.lock, timeout=LOCK_TIMEOUT_S, mode=0o600)
        with self._lock:
            self.key = self._read_or_make_key()
        self.append([])

    def append(self, records: Iterable[bytes]) -> None:
        """It takes a record only once the one before is written, and syncs them all at the end."""
        try:
            self._lock.acquire(poll_interval=0.002)
        except Timeout as error:
            raise OSError(errno.EBUSY, "another process holds its lock") from error
        try:
            with open(self._files.path, "ab", buffering=0, opener=_open_private) as file:
                is_as_left, self._left_as = self._left_as == _state_of(file), None
                for line, link in self._lines(records, is_as_left):
                    unwritten = memoryview(line)
                    while unwritten:
                        unwritten = unwritten[file.write(unwritten) :]
                    self._newest = link
                    is_as_left = True
                os.fsync(file.fileno())
                self._files.write_head(self._newest)
                self._left_as = _state_of(file) if is_as_left else None
        finally:
            self._lock.release()

    def _lines(self, records: Iterable[bytes], is_as_left: bool) -> Iterator[tuple[bytes, Link]]:
        starts_file, num_torn_lines, has_open_line = False, 0, False
        if not is_as_left:
            last, num_torn_lines, has_open_line = _read_end(self._files.path)
            starts_file = last is None
            # Of equal numbers the first counts, so a log that was cut or rewritten is not built on.
            known = [self._newest, self._files.read_head()]
            known += [last] if last else self._rotated_ends()
            self._newest = max(known, key=lambda link: link.number)
        for record in records:
            line, link = seal(record, self._newest, starts_file, num_torn_lines)
            yield b"\n" + line if has_open_line else line, link
            starts_file, num_torn_lines, has_open_line = False, 0, False

    def _rotated_ends(self) -> list[Link]:
        """After a kill, the head may be a little behind."""
        plain = (each for each in self._files.rotated() if each.suffix not in (*OPENERS, ".zst"))
        ends = (_read_end(each)[0] for each in plain if os.access(each, os.R_OK))
        return [end for end in ends if end]

    def _read_or_make_key(self) -> bytes:
        path = self._files.key
        if not path.exists():
            if self._files.read_head().number:
                log.warning(
                    "%s is gone. The hashes of earlier records cannot be checked with the new one.",
                    path,
                )
            unfinished = path.with_name(f"{path.name}.new")
            with open(unfinished, "w", opener=_open_private) as file:
                print(secrets.token_hex(KEY_BYTES), file=file, flush=True)
                os.fsync(file.fileno())
            unfinished.replace(path)
        try:
            if len(key := bytes.fromhex(path.read_text("utf-8-sig"))) == KEY_BYTES:
                return key
        except ValueError:
            pass
        raise AuditError(
            f"{path} is damaged: it must hold {2 * KEY_BYTES} hex digits. Restore it, or delete "
            "it to have a new key made."
        )


def _open_private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _state_of(file: BinaryIO) -> tuple[int, int, int]:
    status = os.fstat(file.fileno())
    return status.st_ino, status.st_size, status.st_mtime_ns


def _check_is_log(path: Path) -> None:
    if path.exists():
        with path.open("rb") as file:
            if not starts_as_record(bare(file.read(64))):
                raise AuditError(f"{path} is not an audit log. Set audit_log to a file of its own.")


def _read_end(path: Path) -> tuple[Link | None, int, bool]:
    """Its last record, how many lines follow that, and whether the last line lacks its end."""
    num_lines, has_open_line = 0, False
    for index, line in enumerate(read_lines_backwards(path)):
        has_open_line = has_open_line or (index == 0 and line != b"")
        if (found := seal_of(line := bare(line))) and found.is_intact:
            return found.link, num_lines, has_open_line
        num_lines += bool(line)
    return None, num_lines, has_open_line
