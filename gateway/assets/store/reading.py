"""Reads the store. It takes no lock and writes nothing, so a read-only store serves.

`docs/formats.md` describes the layout; `change.py` is the one writer.
"""

from pathlib import Path

import platformdirs
from msgspec import Struct

from gateway.assets.store import holds
from gateway.assets.store.manifest import FORMAT_VERSION, Manifest, decode, describe_file
from gateway.assets.store.streams import read_chunks
from gateway.contract.errors import AssetError
from gateway.settings import Settings


class Versions(Struct):
    history: list[str]  # oldest first; the last is in use
    undone: list[str] = []  # rolled back from, and still on the disk


class Index(Struct, kw_only=True):
    version: int = FORMAT_VERSION
    assets: dict[str, Versions]


class Store:
    def __init__(self, settings: Settings) -> None:
        home = settings.home or platformdirs.user_data_dir("inhouse", appauthor=False)
        self.home = Path(home).expanduser().absolute()
        self.index_path = self.home / "index.json"
        self.versions_folder = self.home / "versions"
        self.tiktoken_folder = self.home / "tiktoken"

    @property
    def opening_command(self) -> str:
        """Lets any user read the assets, and leaves the data folder beside them private."""
        return f"cd {self.home} && chmod a+rX . && chmod -R a+rX index.json versions tiktoken"

    def index(self) -> Index:
        try:
            data = self.index_path.read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return Index(assets={})
        except OSError as error:
            raise AssetError(
                f"Cannot read {self.index_path}: {error.strerror}. Let this user read the store "
                f"(`{self.opening_command}`), or set INHOUSE_HOME to another folder."
            ) from error
        cure = (
            f"Restore it from a backup, or move {self.index_path} away and import the assets again."
        )
        return decode(data, Index, self.index_path, cure)

    def manifest(self, name: str, version_id: str) -> Manifest:
        path = self.versions_folder / version_id / "manifest.json"
        try:
            manifest = decode(path.read_bytes(), Manifest, path, repair_cure(name))
        except OSError as error:
            raise AssetError(
                f"Cannot read {path}: {error.strerror}. {repair_cure(name)}"
            ) from error
        if manifest.id != version_id:
            raise AssetError(f"{path} was altered. {repair_cure(name)}")
        return manifest

    def version_ids(self, name: str) -> list[str]:
        """Every version on the disk, starting with the one in use."""
        versions = self.index().assets.get(name)
        return [] if versions is None else [*reversed(versions.history), *versions.undone]

    def held_old_ids(self, name: str) -> list[str]:
        """The versions that a running server holds, but for the one in use."""
        old = self.version_ids(name)[1:]
        return [each for each in old if holds.is_held(self.versions_folder / each)]

    def find(self, name: str, revision: str | None = None) -> Manifest | None:
        for version_id in self.version_ids(name):
            manifest = self.manifest(name, version_id)
            if revision is None or manifest.is_revision(revision):
                return manifest
        return None

    def folder(self, manifest: Manifest) -> Path:
        return self.versions_folder / manifest.id / "files"

    def verify(self, manifest: Manifest, hash_up_to: int | None = None) -> None:
        """Check every size, and the hash of every file of at most `hash_up_to` bytes."""
        for file in manifest.files:
            path = self.folder(manifest) / file.path
            try:
                size = path.stat().st_size
            except OSError as error:
                problem = f"cannot be read ({error.strerror})"
            else:
                is_hashed = hash_up_to is None or size <= hash_up_to
                if size != file.size:
                    problem = f"has {size} bytes, and should have {file.size}"
                elif is_hashed and describe_file(file.path, read_chunks(path)) != file:
                    problem = "has the wrong SHA-256"
                else:
                    continue
            raise AssetError(f"{path} {problem}. {repair_cure(manifest.name)}")


def repair_cure(name: str) -> str:
    return f"Import {name} again, or run `inhouse pull {name}`; either repairs it."
