"""A manifest says what one version of an asset is, down to each file's hash."""

import hashlib
import re
from collections.abc import Iterable
from typing import Annotated, Literal, TypeVar

import msgspec
from msgspec import UNSET, Meta, Struct, UnsetType

from gateway.contract.errors import AssetError

FORMAT_VERSION = 1
MANIFEST_VERSION = 2  # adds `base`. A manifest without one stays at version 1, and keeps its id
T = TypeVar("T")
Kind = Literal["model", "encoding"]


class FileEntry(Struct, frozen=True, order=True):
    path: str
    size: Annotated[int, Meta(ge=0)]
    sha256: Annotated[str, Meta(pattern=r"\A[0-9a-f]{64}\Z")]

    def __post_init__(self) -> None:
        check_path(self.path)


class BaseVersion(Struct, frozen=True):
    """The very version of its base that a LoRA adapter was bundled with."""

    name: str
    id: Annotated[str, Meta(pattern=r"\A[0-9a-f]{16}\Z")]


class Manifest(Struct, frozen=True, kw_only=True):
    """It holds no time and no path of this machine, so the same asset has the same manifest."""

    version: int = FORMAT_VERSION
    kind: Kind
    name: str
    source: str
    revision: str | None = None  # the Hub's commit
    ref: str | None = None  # the branch or tag that led to it
    licence: str | None = None
    base: BaseVersion | UnsetType = UNSET
    files: tuple[FileEntry, ...]

    def __post_init__(self) -> None:
        if not self.name or not self.name.isprintable() or "@" in self.name:
            raise AssetError(f"{self.name!r} cannot name an asset. Use printable text with no @.")
        if len({file.path for file in self.files}) != len(self.files):
            raise AssetError(f"The manifest of {self.name} lists a file twice. Make it again.")

    @property
    def sha256(self) -> str:
        return hashlib.sha256(encode(self)).hexdigest()

    @property
    def id(self) -> str:
        return self.sha256[:16]

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)

    @property
    def label(self) -> str:
        return self.name if self.revision is None else f"{self.name}@{self.revision[:12]}"

    def is_revision(self, wanted: str) -> bool:
        """A bundle's tie changes an adapter's id, and the id that it had still pins it."""
        ids = self.id, self.tied_to(None).id
        return wanted in (self.ref, *ids) or is_commit_prefix(wanted, self.revision)

    def tied_to(self, base: BaseVersion | None) -> "Manifest":
        version = MANIFEST_VERSION if base else FORMAT_VERSION
        return msgspec.structs.replace(self, version=version, base=base or UNSET)


class _Versioned(Struct):
    version: int


def is_commit_prefix(wanted: str, commit: str | None) -> bool:
    return commit is not None and len(wanted) >= 7 and commit.startswith(wanted)


def check_path(path: str) -> None:
    """Refuse a name that could lead out of its folder, on any system."""
    unsafe = re.search(r"[\\:]", path) or not path.isprintable()
    if unsafe or any(part in ("", ".", "..") for part in path.split("/")):
        raise AssetError(
            f"Refusing the file name {path!r}: it could land outside the store. "
            "Get the asset again from a source that you trust."
        )


def describe_file(path: str, chunks: Iterable[bytes]) -> FileEntry:
    digest, size = hashlib.sha256(), 0
    for chunk in chunks:
        digest.update(chunk)
        size += len(chunk)
    return FileEntry(path, size, digest.hexdigest())


def encode(document: Struct) -> bytes:
    return msgspec.json.format(msgspec.json.encode(document), indent=2) + b"\n"


def decode(data: bytes, kind: type[T], where: object, cure: str) -> T:
    """The version is read first, since a newer format may differ in anything else."""
    try:
        check_version(msgspec.json.decode(data, type=_Versioned).version, kind, where)
        return msgspec.json.decode(data, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise AssetError(f"{where} is damaged ({error}). {cure}") from error


def check_version(version: int, kind: type, where: object) -> None:
    newest = MANIFEST_VERSION if kind is Manifest else FORMAT_VERSION
    if not 1 <= version <= newest:
        raise AssetError(
            f"{where} has format version {version}, and this release reads up to version "
            f"{newest}. Upgrade inhouse."
        )
