"""What the disk and SQLite raise, as errors that a caller can act on."""

import errno
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

from gateway.contract.errors import TooLarge, Unavailable

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class DiskFull(Unavailable):
    retry_after_s = 5

    def __init__(self) -> None:
        super().__init__(
            "The disk of data_dir is full, so this was not stored. What was stored before is safe. "
            "Delete files, or have the operator make room.",
            code="disk_full",
        )


class QuotaExceeded(TooLarge):
    def __init__(self, quota: int) -> None:
        super().__init__(
            f"This would take the key's stored data past its quota (max_data), {quota} bytes. "
            "Delete files, vector stores or conversations, or have the operator raise it.",
            code="quota_exceeded",
        )


def unusable(problem: str, cure: str) -> Unavailable:
    return Unavailable(
        "Files, batches, vector stores and conversations are kept in data_dir, which this server "
        f"cannot use: {problem}. {cure}",
        code="data_unavailable",
    )


@contextmanager
def disk_faults() -> Iterator[None]:
    cure = "The operator should set data_dir to a folder that the server can write to."
    try:
        yield
    except OSError as error:
        if error.errno in NO_ROOM:
            raise DiskFull from error
        if isinstance(error, FileNotFoundError):
            cure = "If it was restored from a backup, that may lack a file."
        place = f" ({error.filename})" if error.filename else ""
        raise unusable(f"{error.strerror or error}{place}", cure) from error
    except sqlite3.DatabaseError as error:
        name = getattr(error, "sqlite_errorname", "")
        if name == "SQLITE_FULL":
            raise DiskFull from error
        if name.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
            cure = "The operator should restore the folder from a backup."
        elif name == "SQLITE_BUSY":
            cure = "Another program holds its database. Try again shortly."
        elif not isinstance(error, sqlite3.OperationalError):
            raise
        raise unusable(str(error), cure) from error
