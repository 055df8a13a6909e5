"""Takes what was carried across into the store, all of it or none. The source is only read."""

import logging
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import msgspec

from adapters.checkpoint.config import VOCABULARY
from adapters.text.encodings import FILES
from gateway.assets.find import hub_cache
from gateway.assets.find.encodings import MAX_FILE_SIZE, Contents, encoding_manifest, identify
from gateway.assets.find.models import is_pinned_beside_plain
from gateway.assets.find.places import split_revision
from gateway.assets.store.bundle import read_bundle, wrong_hash
from gateway.assets.store.change import Change, changing
from gateway.assets.store.folders import LFS_POINTER, check_file, checked_files, list_files
from gateway.assets.store.manifest import Manifest, describe_file
from gateway.assets.store.reading import Store
from gateway.assets.store.selection import gguf_refusal
from gateway.assets.store.signatures import check_signature
from gateway.assets.store.streams import counted, progress, read_chunks, write_file
from gateway.contract.errors import AssetError
from gateway.settings import ModelSettings, Settings

log = logging.getLogger(__name__)
CARD_LICENCE = re.compile(r"\A---\s*\n(?:(?!---).*\n)*?license:\s*(?:- +|\[)?[\"']?([\w.+-]+)")
OFFICIAL = [file for files in FILES.values() for file in files]


def import_path(
    settings: Settings,
    path: Path,
    *,
    name: str | None = None,
    sha256: str | None = None,
    weights: bool = True,
) -> list[Manifest]:
    """`name` is for one model's folder, and `sha256` for a bundle. Returns what was stored."""
    sha256 = None if sha256 is None else _bare_hash(sha256)
    path = path.absolute()
    if not os.access(path, os.R_OK):
        raise AssetError(f"Cannot read {path}. Check the path, its permissions and the mount.")
    if not (path.is_file() or path.is_dir()):
        raise AssetError(
            f"{path} is not a regular file or a folder. Save it to a file, and import that."
        )
    is_bundle = not path.is_dir() and _is_tar(path)
    models = _model_folders(path) if path.is_dir() else []
    if sha256 is not None and not is_bundle:
        raise AssetError(f"--sha256 is for a bundle, and {path} is not one. Leave it out.")
    if (name is not None and len(models) != 1) or (not weights and not models):
        raise AssetError(f"--name and --tokenizer-only are for a model's folder, not for {path}.")
    signed = None
    if settings.signers:
        if not is_bundle:
            raise AssetError(
                f"{path} is not a bundle, so its signature is missing, and with signers nothing "
                "unsigned is imported. Pack it with `inhouse bundle --sign KEY`."
            )
        signed = check_signature(path, Path(settings.signers).expanduser())
        sha256 = sha256 or signed.bundle_sha256
        if sha256 != signed.bundle_sha256:
            raise wrong_hash(path, signed.bundle_sha256, sha256)

    with changing(Store(settings)) as change:
        if is_bundle:
            unpacked = read_bundle(change, path, sha256)
            for manifest, folder in unpacked.items():
                if signed:
                    change.add_receipt(manifest, folder, signed)
            manifests = [_add(change, settings, *each) for each in unpacked.items()]
        elif not models:
            manifests = _add_encodings(change, path)
        else:
            try:
                copies = [_copy_model(change, settings, each, name, weights) for each in models]
                manifests = [_add(change, settings, *each) for each in copies]
            except AssetError as error:
                if len(models) == 1:
                    raise
                raise AssetError(
                    f"{error}\nNothing was imported. To leave that model out, import the "
                    f"{hub_cache.REPO_PREFIX}* folders that you need, one at a time."
                ) from error
    return [manifest for manifest in manifests if manifest not in change.passed_over]


def _bare_hash(text: str) -> str:
    """The hash alone, also from a whole line of sha256sum."""
    found = re.match(r"\s*([0-9a-f]{64})(\s|$)", text.lower())
    if found is None:
        raise AssetError(f"--sha256 takes the 64 hex digits that `bundle` printed, not {text!r}.")
    return found[1]


def describe_model(
    model: ModelSettings, name: str, folder: Path, weights: bool, copy_to: Path | None = None
) -> Manifest:
    """Check a folder or a Hub cache's snapshot and hash its files, copying them if asked."""
    is_snapshot = hub_cache.is_snapshot(folder)
    present = hub_cache.snapshot_files(folder) if is_snapshot else list_files(folder)
    files = checked_files(model, present, weights)
    entries = []
    with progress(name, sum(path.stat().st_size for path in files.values())) as bar:
        for path, location in files.items():
            chunks = counted(read_chunks(location), bar)
            entry = write_file(copy_to, path, chunks) if copy_to else describe_file(path, chunks)
            if is_snapshot:
                hub_cache.verify_blob(folder, path, location, entry.sha256)
            entries.append(entry)

    card = b"".join(read_chunks(folder / "README.md")) if (folder / "README.md").is_file() else b""
    licence = CARD_LICENCE.match(card.decode("utf-8-sig", "replace"))
    repo = folder.parent.parent
    return Manifest(
        kind="model",
        name=name,
        source=f"hub:{hub_cache.repo_name(repo)}" if is_snapshot else "folder",
        revision=folder.name if is_snapshot else None,
        ref=hub_cache.ref_of(folder) if is_snapshot else None,
        licence=None if licence is None else licence[1],
        files=tuple(entries),
    )


def add_behind(change: Change, settings: Settings, manifest: Manifest, folder: Path) -> None:
    """Store a pinned revision, and leave the model's plain name meaning what it does."""
    if not change.has(manifest.name):
        # The store comes before the Hub cache, so what is served from there has to move in first.
        with suppress(AssetError):  # a copy that cannot be used is not what the name meant
            if snapshot := hub_cache.find_snapshot(hub_cache.repo_folder(manifest.name)):
                change.add(*_copy_model(change, settings, snapshot, None, weights=True))
    change.add(manifest, folder, behind=True)


def add_encoding(change: Change, base: str, contents: Contents) -> Manifest:
    folder = change.new_folder()
    for file in FILES[base]:
        write_file(folder, file.name, [contents[file]])
    manifest = encoding_manifest(base, contents)
    change.add(manifest, folder)
    return manifest


def _model_folders(path: Path) -> list[Path]:
    """The folder itself, or the snapshots in use if it is a Hub cache or a part of one."""
    repos = [path] if (path / "snapshots").is_dir() else []
    for parent in (path, path / "hub", path / "huggingface" / "hub"):
        repos += sorted(parent.glob(f"{hub_cache.REPO_PREFIX}*"))
    snapshots = {repo: hub_cache.find_snapshot(repo) for repo in repos}
    for repo in (repo for repo, snapshot in snapshots.items() if snapshot is None):
        log.warning("Passing over %s, which has no snapshot.", repo)
    if any(snapshots.values()):
        return [snapshot for snapshot in snapshots.values() if snapshot is not None]
    names = [name for name in list_files(path) if "/" not in name]
    is_model = any(
        name.endswith(("config.json", ".safetensors", ".gguf"))
        or (VOCABULARY.fullmatch(name) and not name.endswith(".tiktoken"))
        for name in names
    )
    return [path] if is_model else []


def _copy_model(
    change: Change, settings: Settings, folder: Path, name: str | None, weights: bool
) -> tuple[Manifest, Path]:
    folder = folder.resolve() if folder.name == ".." else folder
    if name is None and hub_cache.is_snapshot(folder):
        name = hub_cache.repo_name(folder.parent.parent)
    model = ModelSettings(name=name or folder.name, path=str(folder))
    for entry in settings.models_and_drafters:  # it says whether code and pickles are allowed
        stored_as = split_revision(entry)[0]
        if model.name == stored_as or (name is None and Path(entry.path).absolute() == folder):
            model = msgspec.structs.replace(entry, name=stored_as, path=str(folder))
    copy = change.new_folder()
    return describe_model(model, model.name, folder, weights, copy), copy


def _add(change: Change, settings: Settings, manifest: Manifest, folder: Path) -> Manifest:
    if is_pinned_beside_plain(settings, manifest):
        add_behind(change, settings, manifest, folder)
    else:
        change.add(manifest, folder)
    return manifest


def _add_encodings(change: Change, source: Path) -> list[Manifest]:
    found = _identify_all(list_files(source).values() if source.is_dir() else [source])
    if not found:
        raise _unknown(source)
    manifests = []
    for base, files in FILES.items():
        if not any(file in found for file in files):
            continue
        if missing := [file.name for file in files if file not in found]:
            raise AssetError(f"{base} also needs {missing[0]}. Import a folder with both files.")
        manifests.append(add_encoding(change, base, found))
    return manifests


def _identify_all(paths: Iterable[Path]) -> Contents:
    """Files are known by their hash. One that is named as an official file must be one."""
    found: Contents = {}
    others = []
    for path in sorted(paths):
        is_small = path.is_file() and path.stat().st_size <= MAX_FILE_SIZE
        data = b"".join(read_chunks(path)) if is_small else b""
        if known := identify(data):
            found[known[0]] = known[1]
        elif data.startswith(LFS_POINTER):
            check_file(path.name, path)
        elif file := next((f for f in OFFICIAL if path.name in (f.name, f.cache_name)), None):
            raise AssetError(
                f"{path} is cut off or altered: it does not have the official SHA-256 of "
                f"{file.name}. Copy it again."
            )
        else:
            others.append(path)
    for path in others if found else []:
        log.warning("Passing over %s, which is not one of tiktoken's files.", path)
    return found


def _head(path: Path) -> bytes:
    return next(read_chunks(path), b"")


def _is_tar(path: Path) -> bool:
    head = _head(path)
    return head[257:262] == b"ustar" or head.startswith(b"bundle.json\0")


def _unknown(path: Path) -> AssetError:
    head = b"" if path.is_dir() else _head(path)
    if head.startswith(b"GGUF"):
        return gguf_refusal(path)
    if head.startswith((b"\x1f\x8b", b"PK\x03\x04", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"BZh")):
        return AssetError(f"{path} is compressed. Unpack it, and import what comes out.")
    if (path / "bundle.json").exists():
        return AssetError(f"{path} is an unpacked bundle. Import the .tar file itself.")
    return AssetError(
        f"{path} is not a bundle, a model's folder, a Hub cache or one of tiktoken's files. "
        "If it should be, it is cut off or altered: copy it again."
    )
