"""Quantised weights, kept between starts. Any file here can be deleted at any time.

An entry is named by a hash of all that shaped it. `docs/formats.md` has the layout.
"""

import hashlib
import logging
import mmap
import os
import re
import secrets
import struct
import zlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import msgspec
import numpy as np

from adapters.runners.fused import native
from adapters.runners.fused.weights import Placement, Weights
from adapters.system.machine import format_size, mapped_in_use

log = logging.getLogger(__name__)

VERSION = 1
MAGIC = b"inhouse\0"
# After the weights and their index: the index's length, a checksum, the version and MAGIC.
TRAILER = struct.Struct("<QII8s")
OWN_NAME = re.compile(r"[0-9a-f]{64}\.(weights|digest)(\.[0-9a-f]+\.partial)?")


class Cache:
    def __init__(self, folder: Path, max_bytes: int) -> None:
        self.folder, self._max_bytes = folder, max_bytes

    def path(self, key: str) -> Path:
        return self.folder / f"{key}.weights"

    def open(self, key: str) -> Weights | None:
        """Maps an entry, and reads all of it to check it."""
        path = self.path(key)
        try:
            with path.open("rb") as file:
                mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            native.advise_on_huge_pages(mapped, True)
            weights = _decode(memoryview(mapped), key)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (OSError, ValueError, struct.error) as error:
            log.warning("Cannot use %s (%s), so the weights are quantised again.", path, error)
            return None
        mapped_in_use.add(mapped)
        with suppress(OSError):  # what was used last is dropped last
            os.utime(path)
        return weights

    def keep(self, key: str, weights: Weights) -> None:
        """Raises OSError if it cannot."""
        index = msgspec.json.encode(weights.places)
        checksum = _checksum(key, weights.memory.data, index)
        trailer = TRAILER.pack(len(index), checksum, VERSION, MAGIC)
        size = weights.memory.nbytes + len(index) + len(trailer)
        if size > self._max_bytes:
            limit = format_size(self._max_bytes)
            raise OSError(f"they take {format_size(size)}, and cache_size is {limit}")
        self.check_writable()
        self._drop_oldest(self._max_bytes - size)
        _write(self.path(key), [weights.memory.data, index, trailer])

    def check_writable(self) -> None:
        """Raises OSError if nothing can be kept."""
        self.folder.mkdir(parents=True, exist_ok=True)
        if not os.access(self.folder, os.W_OK | os.X_OK):
            raise OSError("it is read-only")

    def digest_of(self, file: Path) -> str:
        """The SHA-256 of a large file. It is remembered for as long as nothing touches the file."""
        stat = file.stat()
        identity = (file.resolve(), stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
        note = self.folder / f"{make_key(*map(str, identity))}.digest"
        with suppress(OSError, ValueError):
            if len(known := note.read_bytes()) == 32:
                return known.hex()
        with file.open("rb") as stream:
            digest = hashlib.file_digest(stream, "sha256")
        with suppress(OSError):
            self.check_writable()
            _write(note, [digest.digest()])
        return digest.hexdigest()

    def _drop_oldest(self, bytes_to_keep: int) -> None:
        """A server that has a dropped file mapped goes on with it. Others' files are left alone."""
        stats = {}
        for path in self.folder.iterdir():
            with suppress(FileNotFoundError):  # another process is at work here
                if OWN_NAME.fullmatch(path.name):
                    stats[path] = path.stat()
        for path in sorted(stats, key=lambda path: -stats[path].st_mtime_ns):
            bytes_to_keep -= stats[path].st_size
            if bytes_to_keep < 0:
                path.unlink(missing_ok=True)


def make_key(*parts: object) -> str:
    return hashlib.sha256(ascii([VERSION, *parts]).encode()).hexdigest()


def _write(path: Path, pieces: Sequence[bytes | memoryview]) -> None:
    """The file is there whole, or not at all."""
    partial = path.with_name(f"{path.name}.{secrets.token_hex(4)}.partial")
    try:
        with partial.open("xb") as file:
            file.writelines(pieces)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _checksum(key: str, *pieces: bytes | memoryview) -> int:
    """It takes in the key, so that an entry under another's name fails too."""
    checksum = zlib.crc32(key.encode())
    for piece in pieces:
        checksum = zlib.crc32(piece, checksum)
    return checksum


def _decode(data: memoryview, key: str) -> Weights:
    body, trailer = data[: -TRAILER.size], data[-TRAILER.size :]
    index_size, checksum, version, magic = TRAILER.unpack(trailer)
    if (magic, version) != (MAGIC, VERSION) or index_size > len(body):
        raise ValueError("it is cut off or damaged")
    if _checksum(key, body) != checksum:
        raise ValueError("its checksum does not match")
    places = msgspec.json.decode(body[-index_size:], type=dict[str, Placement])
    return Weights(np.frombuffer(body[:-index_size], np.uint8), places)
