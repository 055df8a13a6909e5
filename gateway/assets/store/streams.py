"""Files of any size, moved a megabyte at a time, with progress, and flushed to the disk."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol

from gateway.assets.store.manifest import FileEntry, describe_file
from gateway.contract.errors import AssetError

CHUNK = 1 << 20


class ProgressBar(Protocol):
    def update(self, n: int, /) -> object: ...


@contextmanager
def progress(label: str, total: int, unit: str = "B", done: int = 0) -> Iterator[ProgressBar]:
    """A bar on standard error. In a log, it is drawn seldom."""
    from tqdm import tqdm

    interval_s = 0.1 if sys.stderr.isatty() else 10
    with tqdm(
        desc=label,
        total=total,
        initial=done,
        unit=unit,
        unit_scale=unit != "lines",
        mininterval=interval_s,
    ) as bar:
        yield bar


def counted(chunks: Iterable[bytes], bar: ProgressBar) -> Iterator[bytes]:
    for chunk in chunks:
        bar.update(len(chunk))
        yield chunk


def read_chunks(path: Path) -> Iterator[bytes]:
    try:
        with path.open("rb") as file:
            while chunk := file.read(CHUNK):
                yield chunk
    except OSError as error:
        raise AssetError(
            f"Cannot read {path}: {error.strerror}. Check that it is there, and its permissions."
        ) from error


def write_file(folder: Path, path: str, chunks: Iterable[bytes]) -> FileEntry:
    """Write a new file, and describe what was written."""
    target = folder / path
    target.parent.mkdir(parents=True, exist_ok=True)
    with target.open("xb") as file:

        def written() -> Iterator[bytes]:
            for chunk in chunks:
                file.write(chunk)
                yield chunk

        entry = describe_file(path, written())
        file.flush()
        os.fsync(file.fileno())
    return entry


def sync_folder(folder: Path) -> None:
    """Make a folder's new names survive a power cut. Windows has no such call."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
