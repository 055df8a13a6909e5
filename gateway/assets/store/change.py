"""Changes the store atomically.

New files are written in a staging folder and moved beside the old ones. Nothing reads them until
one rename replaces the index. What the index does not name is swept up, by this change or, after
a kill, by the next.
"""

import errno
import logging
import os
import re
import shutil
import uuid
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from adapters.system.machine import format_size
from adapters.text.encodings import FILES
from gateway.assets.store import holds
from gateway.assets.store.manifest import Manifest, encode
from gateway.assets.store.reading import Store, Versions
from gateway.assets.store.receipts import RECEIPT, encode_receipt
from gateway.assets.store.selection import has_weights
from gateway.assets.store.signatures import SignedBundle
from gateway.assets.store.streams import read_chunks, sync_folder, write_file
from gateway.contract.errors import AssetError

log = logging.getLogger(__name__)
VERSION_ID = re.compile(r"[0-9a-f]{16}")


@contextmanager
def changing(store: Store) -> Iterator["Change"]:
    """All that the block asks for happens when it ends well, and otherwise none of it."""
    try:
        store.home.mkdir(parents=True, exist_ok=True)
        with _locked(store):
            change = Change(store)
            try:
                yield change
                change.commit()
            finally:
                change.held_back = _sweep(store)
    except OSError as error:
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        cure = "Free some space" if is_full else "Run as a user who can write there"
        raise AssetError(
            f"Cannot write to the store in {store.home}: {error}. It is as it was. "
            f"{cure}, or set INHOUSE_HOME to another folder."
        ) from error


class Change:
    def __init__(self, store: Store) -> None:
        self.store = store
        self._index = store.index()
        self._staged: list[tuple[Manifest, Path]] = []
        self.passed_over: list[Manifest] = []  # given to `add`, and not stored
        self.held_back: list[str] = []  # once it is over: removed, but left for a running server
        if not store.index_path.exists():
            self._adopt_folder()
        _sweep(store)

    def new_folder(self) -> Path:
        folder = self.store.home / "staging" / uuid.uuid4().hex / "files"
        folder.mkdir(parents=True)
        return folder

    def require_space(self, num_bytes: int) -> None:
        """Fail now, and not an hour into a copy."""
        if (free := shutil.disk_usage(self.store.home).free) < num_bytes:
            sizes = f"{format_size(num_bytes)} needed, {format_size(free)} free"
            raise OSError(errno.ENOSPC, f"No space left on device ({sizes})")

    def add(self, manifest: Manifest, folder: Path, *, behind: bool = False) -> None:
        """Put a version in use, or `behind` the one that is.

        `folder` is from `new_folder`, and holds the manifest's files.
        """
        if (manifest.kind == "encoding") != (manifest.name in FILES):
            raise AssetError(f"{manifest.name} is an encoding's name. Give the model another.")
        if self._would_displace_weights(manifest):
            log.warning(
                "Keeping the whole of %s, with its own tokenizer. To replace it with a version "
                "that has no weights, `inhouse remove` it first.",
                manifest.name,
            )
            self.passed_over.append(manifest)
            return
        self._staged.append((manifest, folder))
        versions = self._index.assets.setdefault(manifest.name, Versions([]))
        if not behind:
            versions.history = [
                *(old for old in versions.history if old != manifest.id),
                manifest.id,
            ]
        elif manifest.id not in versions.history:
            versions.history.insert(-1, manifest.id)
        versions.undone = [old for old in versions.undone if old != manifest.id]

    def add_receipt(self, manifest: Manifest, folder: Path, bundle: SignedBundle) -> None:
        """It is stored with the version, which must be added from the same `folder`."""
        write_file(folder.parent, RECEIPT, [encode_receipt(manifest, bundle)])

    def has(self, name: str) -> bool:
        return name in self._index.assets

    def adapters_on(self, name: str) -> dict[str, str]:
        """The ids of the versions of `name` that adapters came with, each with an adapter."""
        adapters = {}
        for other, versions in self._index.assets.items():
            for version_id in versions.history + versions.undone:
                with suppress(AssetError):  # a damaged version must not stop a removal
                    if (base := self.store.manifest(other, version_id).base) and base.name == name:
                        adapters[base.id] = other
        stored = self.store.version_ids(name)
        return {version_id: other for version_id, other in adapters.items() if version_id in stored}

    def remove(self, name: str) -> None:
        self._versions(name)
        del self._index.assets[name]

    def remove_old(self, name: str, keep: Collection[str] = ()) -> None:
        """Leave the version in use, and those whose ids are in `keep`."""
        versions = self._versions(name)
        *earlier, in_use = versions.history
        versions.history = [*(old for old in earlier if old in keep), in_use]
        versions.undone = [old for old in versions.undone if old in keep]

    def rollback(self, name: str) -> Manifest:
        versions = self._versions(name)
        if len(versions.history) < 2:
            raise AssetError(
                f"The store has no earlier version of {name}. Import or pull the one you want."
            )
        earlier = self.store.manifest(name, versions.history[-2])
        self.store.verify(earlier)
        versions.undone.append(versions.history.pop())
        return earlier

    def commit(self) -> None:
        for manifest, folder in self._staged:
            self._place(manifest, folder)
        before = self.store.index().assets
        self._replace(self.store.index_path, encode(self._index))
        for manifest, _ in self._staged:
            self._announce(manifest, before.get(manifest.name))

    def _announce(self, added: Manifest, before: Versions | None) -> None:
        """Say what the plain name means now, where that may not be what was expected."""
        name, in_use = added.name, self._index.assets[added.name].history[-1]
        was_in_use = before.history[-1] if before else None
        if added.id != in_use:
            if in_use == was_in_use:
                log.info("%s is stored beside version %s, which stays in use.", added.label, in_use)
        elif was_in_use not in (None, in_use):
            log.warning(
                "%s now means %s (version %s), and not version %s. "
                "`inhouse rollback %s` undoes that.",
                *(name, added.label, in_use, was_in_use, name),
            )
        elif was_in_use is None and added.revision and added.ref != "main":
            log.warning("%s now means %s, the only version in the store.", name, added.label)

    def _place(self, manifest: Manifest, folder: Path) -> None:
        if manifest.kind == "encoding":
            # A copy, not a link: tiktoken deletes and rewrites files in its cache folder.
            for file in FILES[manifest.name]:
                data = b"".join(read_chunks(folder / file.name))
                self._replace(self.store.tiktoken_folder / file.cache_name, data)
        write_file(folder.parent, "manifest.json", [encode(manifest)])
        # File by file, so that adding a version that is already there repairs it in place.
        target = self.store.folder(manifest).parent
        paths = [*(f"files/{file.path}" for file in manifest.files), "manifest.json"]
        if (folder.parent / RECEIPT).exists():
            paths.append(RECEIPT)
        for path in paths:
            (target / path).parent.mkdir(parents=True, exist_ok=True)
            (folder.parent / path).replace(target / path)
        for parent in {self.store.versions_folder, *((target / path).parent for path in paths)}:
            sync_folder(parent)

    def _replace(self, target: Path, data: bytes) -> None:
        folder = self.new_folder()
        write_file(folder, target.name, [data])
        target.parent.mkdir(exist_ok=True)
        (folder / target.name).replace(target)
        sync_folder(target.parent)

    def _adopt_folder(self) -> None:
        """The sweep deletes what the index does not name, so the index must come first."""
        for folder in (self.store.versions_folder, self.store.tiktoken_folder):
            if folder.is_dir() and any(folder.iterdir()):
                raise AssetError(
                    f"{folder} holds files, but {self.store.index_path} is missing. Restore it, "
                    "or set INHOUSE_HOME to an empty folder and import the assets there."
                )
        self.commit()

    def _versions(self, name: str) -> Versions:
        if name not in self._index.assets:
            held = ", ".join(sorted(self.store.index().assets)) or "nothing"
            raise AssetError(f"{name} is not in the store ({self.store.home}), which holds {held}.")
        return self._index.assets[name]

    def _would_displace_weights(self, manifest: Manifest) -> bool:
        versions = self._index.assets.get(manifest.name)
        if versions is None or has_weights(file.path for file in manifest.files):
            return False
        in_use = versions.history[-1]
        staged = {each.id: each for each, _ in self._staged}
        with suppress(AssetError):  # a damaged version is no reason to refuse a sound one
            current = staged.get(in_use) or self.store.manifest(manifest.name, in_use)
            return has_weights(file.path for file in current.files)
        return False


def link_or_copy(source: Path, folder: Path, path: str) -> None:
    """For files that the store owns. Versions share the files that did not change."""
    (folder / path).parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(source, folder / path)
    except OSError:  # a file system without hard links
        write_file(folder, path, read_chunks(source))


@contextmanager
def _locked(store: Store) -> Iterator[None]:
    lock = FileLock(store.home / "lock")
    try:
        lock.acquire(timeout=0)
    except Timeout:
        log.info("Waiting for another inhouse command that is changing %s.", store.home)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def _sweep(store: Store) -> list[str]:
    """Delete what the index does not name, and only under names that the store gives out.

    Returns the ids of the versions that stay for now, because a running server holds them.
    """
    held = []
    assets = store.index().assets
    in_use = {id_ for versions in assets.values() for id_ in versions.history + versions.undone}
    for folder in store.versions_folder.glob("*"):
        if not VERSION_ID.fullmatch(folder.name) or folder.name in in_use:
            continue
        if holds.is_held(folder):
            held.append(folder.name)
        else:
            shutil.rmtree(folder, ignore_errors=True)
    for folder in (store.home / "staging").glob("[0-9a-f]" * 32):
        shutil.rmtree(folder, ignore_errors=True)
    for name in FILES.keys() - assets.keys():
        for file in FILES[name]:
            with suppress(OSError):
                (store.tiktoken_folder / file.cache_name).unlink()
    return held
