"""Appends to the chain on the disk. All of it blocks, and raises OSError where it cannot.

Each append takes a lock, and opens the file and reads its end anew unless it is as we left it. So
it may be rotated at any time, and several processes may share it.
"""

import errno
import logging
import os
import secrets
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO, TypeAlias

from gateway.audit.chain import BEFORE_FIRST, Link, bare, seal, seal_of, starts_as_record
from gateway.audit.files import OPENERS, LogFiles, read_lines_backwards
from gateway.audit.lock import Lock
from gateway.contract.errors import AuditError

log = logging.getLogger(__name__)

State: TypeAlias = tuple[int, int, int]  # of a file: its inode, size and time of change

KEY_BYTES = 32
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
        self._file: BinaryIO | None = None
        self._left_as: State | None = None  # by the last append, if that ended with a record
        self._is_synced = False
        self._lock = Lock(self._files.lock)
        with self._lock:
            self.key = self._read_or_make_key()
        self.append([])
        self.sync()

    def append(self, records: Iterable[bytes]) -> None:
        """It takes a record only once the one before is written. They then outlast a kill."""
        with self._lock:
            is_as_left = self._left_as is not None and self._left_as == _state_of(self._files.path)
            self._left_as = None
            starts_file, num_torn_lines, has_open_line = (
                (False, 0, False) if is_as_left else self._open_anew()
            )
            assert self._file is not None
            for record in records:
                line, link = seal(record, self._newest, starts_file, num_torn_lines)
                unwritten = memoryview(b"\n" + line if has_open_line else line)
                while unwritten:
                    unwritten = unwritten[self._file.write(unwritten) :]
                self._newest, self._is_synced, is_as_left = link, False, True
                starts_file, num_torn_lines, has_open_line = False, 0, False
            if is_as_left:
                self._left_as = _state_of(self._file.fileno())

    def sync(self) -> None:
        """They then outlast a power cut. Only now may the head tell of them."""
        if self._is_synced or self._file is None:
            return
        os.fsync(self._file.fileno())
        with self._lock:
            self._files.write_head(max(self._files.read_head(), self._newest, key=_number))
        self._is_synced = True

    def _open_anew(self) -> tuple[bool, int, bool]:
        """Whether it has no record, how many torn lines end it, and whether a newline is due."""
        earlier, self._file = self._file, None
        if earlier:
            with earlier:
                os.fsync(earlier.fileno())
        self._file = open(self._files.path, "ab", buffering=0, opener=_open_private)  # noqa: SIM115
        last, num_torn_lines, has_open_line = _read_end(self._files.path)
        # Of equal numbers the first counts, so a log that was cut or rewritten is not built on.
        known = [self._newest, self._files.read_head(), *([last] if last else self._rotated_ends())]
        self._newest = max(known, key=_number)
        return last is None, num_torn_lines, has_open_line

    def _rotated_ends(self) -> list[Link]:
        """The head is a little behind, until a sync."""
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


def _number(link: Link) -> int:
    return link.number


def _state_of(file: Path | int) -> State | None:
    try:
        status = os.stat(file)  # noqa: PTH116
    except FileNotFoundError:
        return None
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
