"""Appends to the chain on the disk. All of it blocks, and raises OSError where it cannot.

Each append takes a lock, and opens the file and reads its end anew unless it is as we left it. So
it may be rotated at any time, and several processes may share it.
"""

import errno
import logging
import os
import secrets
import shutil
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple, TypeAlias

from gateway.audit.chain import BEFORE_FIRST, Link, bare, seal, seal_of, starts_as_record
from gateway.audit.files import OPENERS, LogFiles, read_lines_backwards
from gateway.audit.lock import Lock
from gateway.contract.errors import AuditError

log = logging.getLogger(__name__)

FileState: TypeAlias = tuple[int, int, int]  # of a file: its inode, size and time of change

KEY_BYTES = 32
LEAST_FREE_BYTES = 1_000_000  # for the records of requests that are under way


class FileEnd(NamedTuple):
    last: Link | None  # its last record
    num_torn_lines: int = 0  # after that
    lacks_newline: bool = False


def check_writable(path: Path) -> None:
    """What can be foreseen without writing. Folders that are missing would be made."""
    folder = next(filter(os.path.exists, path.parents), path)
    with suppress(FileNotFoundError):  # it may be rotated at any moment
        if not stat.S_ISREG(path.stat().st_mode):
            raise OSError(errno.EINVAL, "it is not a regular file")
        os.close(os.open(path, os.O_WRONLY | os.O_APPEND))
    if not os.access(folder, os.W_OK):
        raise OSError(errno.EACCES, "its folder is read-only, or another user's")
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
        self._left_as: FileState | None = None  # by the last append, if that ended with a record
        self._is_synced = False
        self._lock = Lock(self._files.lock)
        with self._lock:
            self.key = self._read_or_make_key()
        self.append([])
        self.sync()

    def append(self, records: Iterable[bytes]) -> None:
        """It takes a record only once the one before is written. They then outlast a kill."""
        with self._lock:
            if self._left_as and self._left_as == _state_of(self._files.path):
                end = FileEnd(self._newest)
            else:
                end = self._open_anew()
            assert self._file is not None
            self._left_as = None
            for record in records:
                line, link = seal(record, self._newest, end.last is None, end.num_torn_lines)
                unwritten = memoryview(b"\n" + line if end.lacks_newline else line)
                while unwritten:
                    unwritten = unwritten[self._file.write(unwritten) :]
                self._newest, self._is_synced, end = link, False, FileEnd(link)
            if end == FileEnd(self._newest):
                self._left_as = _state_of(self._file.fileno())

    def sync(self) -> None:
        """They then outlast a power cut. Only now may the head tell of them."""
        if self._is_synced or self._file is None:
            return
        os.fsync(self._file.fileno())
        with self._lock:
            self._files.write_head(max(self._files.read_head(), self._newest, key=_number))
        self._is_synced = True

    def _open_anew(self) -> FileEnd:
        earlier, self._file = self._file, None
        if earlier:
            with earlier:
                os.fsync(earlier.fileno())
        self._file = open(self._files.path, "a+b", buffering=0, opener=_open_private)  # noqa: SIM115
        end = _read_end(self._file)
        on_disk = [end.last] if end.last else self._rotated_ends()
        # Of equal numbers the first counts, so a log that was cut or rewritten is not built on.
        self._newest = max([self._newest, self._files.read_head(), *on_disk], key=_number)
        return end

    def _rotated_ends(self) -> list[Link]:
        """The head is a little behind, until a sync."""
        ends = []
        for path in self._files.rotated():
            if path.suffix not in (*OPENERS, ".zst"):
                with (
                    suppress(OSError),
                    path.open("rb") as file,
                ):  # it may be another user's, or gone
                    ends.append(_read_end(file).last)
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


def _state_of(file: Path | int) -> FileState | None:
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


def _read_end(file: BinaryIO) -> FileEnd:
    num_torn_lines, lacks_newline = 0, False
    for index, line in enumerate(read_lines_backwards(file)):
        lacks_newline = lacks_newline or (index == 0 and line != b"")
        if (found := seal_of(line := bare(line))) and found.is_intact:
            return FileEnd(found.link, num_torn_lines, lacks_newline)
        num_torn_lines += bool(line)
    return FileEnd(None, num_torn_lines, lacks_newline)
