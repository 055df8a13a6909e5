"""A bundle is a plain tar: `bundle.json`, which holds the manifests, and then their files."""

import hashlib
import os
import tarfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, BinaryIO, cast

from msgspec import Struct

from adapters.text.encodings import FILES
from gateway.assets.store.change import Change
from gateway.assets.store.folders import check_file
from gateway.assets.store.manifest import (
    FORMAT_VERSION,
    FileEntry,
    Manifest,
    check_path,
    check_version,
    decode,
    encode,
)
from gateway.assets.store.streams import CHUNK, ProgressBar, counted, progress, write_file
from gateway.contract.errors import AssetError

LISTING = "bundle.json"
MAX_LISTING = 16_000_000
COPY_AGAIN = "Copy the bundle again, and compare its SHA-256 with the one that `bundle` printed."


class Listing(Struct, kw_only=True):
    version: int = FORMAT_VERSION
    assets: list[Manifest]


@dataclass(frozen=True)
class Packed:
    manifest: Manifest
    read: Callable[[str], Iterable[bytes]]  # a file's bytes, by its path in the manifest
    is_pinned: bool = False  # asked for by its revision


def write_bundle(assets: Sequence[Packed], target: Path) -> str:
    """Returns its SHA-256. `target` appears only when it is whole."""
    # An import puts the last version of a name in use, so the pinned ones go first.
    unique = {asset.manifest.id: asset for asset in sorted(assets, key=lambda a: not a.is_pinned)}
    ordered = sorted(
        unique.values(), key=lambda a: (a.manifest.name, not a.is_pinned, a.manifest.id)
    )
    digest, unfinished = hashlib.sha256(), target.with_name(f"{target.name}.{os.getpid()}.part")
    total = sum(asset.manifest.size for asset in ordered)
    try:
        with unfinished.open("wb") as file, progress(target.name, total) as bar:
            for chunk in _archive(ordered, bar):
                file.write(chunk)
                digest.update(chunk)
            file.flush()
            os.fsync(file.fileno())
        unfinished.replace(target)
    except OSError as error:
        raise AssetError(
            f"Cannot write {target}: {error.strerror}. Choose a writable disk with room for "
            f"{total:,} bytes. FAT32 takes no file over 4 GB; exFAT does."
        ) from error
    finally:
        if unfinished.exists():
            unfinished.unlink()
    return digest.hexdigest()


def _archive(assets: Sequence[Packed], bar: ProgressBar) -> Iterator[bytes]:
    listing = encode(Listing(assets=[asset.manifest for asset in assets]))
    yield from _member(LISTING, len(listing), [listing])
    for asset in assets:
        for file in asset.manifest.files:
            chunks = counted(_verified(asset, file), bar)
            yield from _member(f"{asset.manifest.id}/{file.path}", file.size, chunks)
    yield bytes(2 * tarfile.BLOCKSIZE)


def _member(name: str, size: int, chunks: Iterable[bytes]) -> Iterator[bytes]:
    header = tarfile.TarInfo(name)  # time 0, owner 0, mode 644: nothing of this machine
    header.size = size
    yield header.tobuf(tarfile.PAX_FORMAT, "utf-8")
    yield from chunks
    yield bytes(-size % tarfile.BLOCKSIZE)


def _verified(asset: Packed, file: FileEntry) -> Iterator[bytes]:
    digest = hashlib.sha256()
    for chunk in asset.read(file.path):
        digest.update(chunk)
        yield chunk
    if digest.hexdigest() != file.sha256:
        name = asset.manifest.name
        raise AssetError(f"{file.path} of {name} has the wrong SHA-256. Pull or import it again.")


class _HashingFile:
    """Hashes and counts a file as tarfile reads it, so that one pass does everything."""

    def __init__(self, file: BinaryIO, bar: ProgressBar) -> None:
        self._file, self._bar = file, bar
        self.digest = hashlib.sha256()
        self.size = 0

    def read(self, size: int) -> bytes:
        try:
            data = self._file.read(size)
        except OSError as error:
            raise AssetError(f"Cannot read {self._file.name}: {error}. {COPY_AGAIN}") from error
        self.digest.update(data)
        self.size += len(data)
        self._bar.update(len(data))
        return data


def read_bundle(change: Change, path: Path, sha256: str | None) -> dict[Manifest, Path]:
    """Each asset in the bundle's order, and the checked folder that is ready for `change.add`."""
    with path.open("rb") as file, progress(path.name, path.stat().st_size) as bar:
        reader = _HashingFile(file, bar)
        try:
            with tarfile.open(fileobj=cast(IO[bytes], reader), mode="r|", encoding="utf-8") as tar:
                folders = _unpack(change, tar, path)
                end = tar.offset + 2 * tarfile.BLOCKSIZE
        except (tarfile.TarError, ValueError) as error:
            raise AssetError(f"{path} is cut off or damaged ({error}). {COPY_AGAIN}") from error
        while reader.read(CHUNK):
            pass
    if reader.size < end:
        raise AssetError(f"{path} is cut off in its last blocks. {COPY_AGAIN}")
    if sha256 is not None and (actual := reader.digest.hexdigest()) != sha256:
        raise wrong_hash(path, actual, sha256)
    return folders


def wrong_hash(path: Path, actual: str, wanted: str) -> AssetError:
    return AssetError(f"{path} has the SHA-256 {actual}, not {wanted}. {COPY_AGAIN}")


def _unpack(change: Change, tar: tarfile.TarFile, path: Path) -> dict[Manifest, Path]:
    """A member's name is only looked up in the listing. tarfile itself never writes a file."""
    manifests = _read_listing(tar, path)
    change.require_space(sum(manifest.size for manifest in manifests))
    folders = {manifest: change.new_folder() for manifest in manifests}
    expected = {f"{m.id}/{file.path}": (m, file) for m in manifests for file in m.files}
    while (member := tar.next()) is not None:
        check_path(member.name)
        if member.name not in expected or not member.isreg():
            raise AssetError(
                f"{path} holds {member.name}, which is not a file that its {LISTING} lists. "
                f"One of the two was altered. {COPY_AGAIN}"
            )
        manifest, file = expected.pop(member.name)
        where = f"{file.path} of {manifest.name} in {path}"
        try:
            folder = folders[manifest]
            if (
                member.size != file.size
                or write_file(folder, file.path, _chunks(tar, member)) != file
            ):
                raise AssetError(f"{where} was altered: its SHA-256 is wrong. {COPY_AGAIN}")
        except tarfile.ReadError as error:
            raise AssetError(f"{where} is cut off. {COPY_AGAIN}") from error
        check_file(file.path, folder / file.path)
    if expected:
        manifest, file = next(iter(expected.values()))
        raise AssetError(f"{path} is cut off before {file.path} of {manifest.name}. {COPY_AGAIN}")
    return folders


def _read_listing(tar: tarfile.TarFile, path: Path) -> list[Manifest]:
    first = tar.next()
    if first is None or first.name != LISTING or not first.isreg() or first.size > MAX_LISTING:
        raise AssetError(
            f"{path} is a tar file that starts with {first and first.name}, and a bundle starts "
            f"with {LISTING}. If it holds a model, unpack it and import the folder."
        )
    where = f"{LISTING} in {path}"
    manifests = decode(b"".join(_chunks(tar, first)), Listing, where, COPY_AGAIN).assets
    for manifest in manifests:
        check_version(manifest.version, Manifest, where)
        official = {(file.name, file.sha256) for file in FILES.get(manifest.name, ())}
        listed = {(file.path, file.sha256) for file in manifest.files}
        if not listed or (manifest.kind == "encoding" and listed != official):
            raise AssetError(f"{where} lists the wrong files for {manifest.name}. {COPY_AGAIN}")
    return manifests


def _chunks(tar: tarfile.TarFile, member: tarfile.TarInfo) -> Iterator[bytes]:
    stream = tar.extractfile(member)
    assert stream is not None
    return iter(partial(stream.read, CHUNK), b"")
