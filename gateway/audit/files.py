"""The files of one audit log: its own, those that rotation made of it, and three beside them."""

import bz2
import gzip
import lzma
import os
import re
import zlib
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

from gateway.audit.chain import BEFORE_FIRST, Link, bare
from gateway.contract.errors import AuditError

BLOCK_BYTES = 16_384
OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
ROTATED = (
    r"[._-]\d[\d._T-]*(\.gz|\.bz2|\.xz|\.zst)?"  # as in audit.jsonl.1, audit.jsonl-20270131.gz
)


def is_side_file(path: Path) -> bool:
    return path.suffix in (".key", ".lock", ".head")


class LogFiles:
    def __init__(self, path: Path) -> None:
        if not path.name:
            raise AuditError(f"{path} is a folder. Name the log's file.")
        self.path = path
        self.key = path.with_name(f"{path.name}.key")
        self.lock = path.with_name(f"{path.name}.lock")
        self._head = path.with_name(f"{path.name}.head")

    def rotated(self) -> list[Path]:
        pattern = re.compile(re.escape(self.path.name) + ROTATED)
        return sorted(each for each in self.path.parent.iterdir() if pattern.fullmatch(each.name))

    def present(self) -> list[Path]:
        """Every file that holds its records."""
        with suppress(OSError):
            if found := self.rotated() + ([self.path] if self.path.exists() else []):
                return found
        raise AuditError(f"Cannot find {self.path}. Name the file that audit_log names.")

    def read_head(self) -> Link:
        """The newest record that was written, which outlasts the rotation of its file."""
        with suppress(FileNotFoundError):
            if found := re.match(rb"1 (\d{20}) ([0-9a-f]{64})\s", self._head.read_bytes()):
                return Link(int(found[1]), found[2].decode())
        return BEFORE_FIRST

    def write_head(self, link: Link) -> None:
        """In place and at one length, so that it needs no room and is never half there."""
        descriptor = os.open(self._head, os.O_WRONLY | os.O_CREAT, 0o600)
        with os.fdopen(descriptor, "wb") as file:
            file.write(b"1 %020d %b\n" % (link.number, link.hash.encode()))


def read_lines(path: Path) -> Generator[tuple[int, bytes], None, None]:
    """Each line that is not blank, bare, with its number."""
    if path.suffix == ".zst":
        raise AuditError(f"Cannot read {path}. Unpack it with `zstd -d --rm`.")
    try:
        with OPENERS.get(path.suffix, open)(path, "rb") as file:
            for number, line in enumerate(map(bare, file), 1):
                if line:
                    yield number, line
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        reason = getattr(error, "strerror", None) or error
        raise AuditError(
            f"Cannot read {path}: {reason}. Check the copy, and its permissions."
        ) from error


def read_lines_backwards(file: BinaryIO) -> Iterator[bytes]:
    """The first is what follows the last newline, and so is mostly empty."""
    pieces: list[bytes] = []  # of the line that is being read, its last piece first
    for start in reversed(range(0, file.seek(0, os.SEEK_END), BLOCK_BYTES)):
        file.seek(start)
        first, *lines = file.read(BLOCK_BYTES).split(b"\n")
        for line in reversed(lines):
            yield b"".join([line, *reversed(pieces)])
            pieces = []
        pieces.append(first)
    yield b"".join(reversed(pieces))
