"""Reads Hugging Face's cache, also one that was copied by hand and lost its refs or links.

A file of a snapshot is a link to its model's `blobs/HASH`. That may be a link in turn, to
`blobs/XX/XET_HASH` at the top of the cache, where models share their large files.
"""

import hashlib
import os
import re
from collections.abc import Iterable
from pathlib import Path

from gateway.assets.store.folders import FLATTENED_LINK, list_files
from gateway.assets.store.manifest import is_commit_prefix
from gateway.assets.store.streams import read_chunks
from gateway.contract.errors import AssetError

HUB_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?(@\S+)?", re.ASCII)
REPO_PREFIX = "models--"
OBJECT_ID = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")


def cache_folder() -> Path:
    """Where huggingface_hub keeps it, by the same variables."""
    env = os.environ.get
    home = env("HF_HOME") or f"{env('XDG_CACHE_HOME') or '~/.cache'}/huggingface"
    folder = env("HF_HUB_CACHE") or env("HUGGINGFACE_HUB_CACHE") or f"{home}/hub"
    return Path(os.path.expandvars(os.path.expanduser(folder)))  # noqa: PTH111 (never raises)


def repo_folder(name: str) -> Path:
    return cache_folder() / (REPO_PREFIX + name.replace("/", "--"))


def repo_name(repo: Path) -> str:
    return repo.name.removeprefix(REPO_PREFIX).replace("--", "/")


def find_snapshot(repo: Path, revision: str | None = None) -> Path | None:
    try:
        snapshots = sorted(path for path in (repo / "snapshots").iterdir() if path.is_dir())
    except OSError:
        return None
    commit = read_ref(repo, revision or "main") or revision
    matches = [path for path in snapshots if commit and is_commit_prefix(commit, path.name)]
    if matches or revision is not None:
        return matches[0] if matches else None
    if len(snapshots) > 1:
        raise AssetError(
            f"{repo} holds several revisions, and no refs/main says which to use. Name one of "
            f"these folders: {', '.join(map(str, snapshots))}."
        )
    return snapshots[0] if snapshots else None


def read_ref(repo: Path, ref: str) -> str | None:
    try:
        found = re.search(rb"[0-9a-f]{40}", (repo / "refs" / ref).read_bytes().replace(b"\0", b""))
    except OSError:
        return None
    return None if found is None else found[0].decode()


def ref_of(snapshot: Path) -> str | None:
    """The branch or tag that names this snapshot, `main` before any other."""
    repo = snapshot.parents[1]
    refs = ["main", *sorted(path.name for path in repo.glob("refs/*"))]
    return next((ref for ref in refs if read_ref(repo, ref) == snapshot.name), None)


def is_snapshot(folder: Path) -> bool:
    return folder.parent.name == "snapshots" and folder.parent.parent.name.startswith(REPO_PREFIX)


def snapshot_files(snapshot: Path) -> dict[str, Path]:
    """Each file's blob where its link, whole or broken, names one; else the file itself."""
    return {name: _blob_of(snapshot, path) or path for name, path in list_files(snapshot).items()}


def _blob_of(snapshot: Path, file: Path) -> Path | None:
    if (name := _link_target(file)) is None:
        return None
    repo = snapshot.parents[1]
    blob = repo / "blobs" / name
    if shared := _link_target(blob):
        in_cache = repo.parent / "blobs" / shared[:2] / shared
        if in_cache.is_file():
            return in_cache
    return blob if blob.is_file() or blob.is_symlink() else None


def verify_blob(snapshot: Path, name: str, path: Path, sha256: str | None = None) -> None:
    """A snapshot's link gives the hash of `path`; a file that is no link passes.

    A known `sha256` saves reading it.
    """
    wanted = _link_target(snapshot / name)
    if wanted is None or not OBJECT_ID.fullmatch(wanted) or wanted == sha256:
        return
    if object_id(read_chunks(path), path.stat().st_size, wanted) != wanted:
        raise AssetError(
            f"{name} ({path}) was altered. Copy it again, or `inhouse pull` the model."
        )


def object_id(chunks: Iterable[bytes], size: int, like: str) -> str:
    """The Hub names a large file by its SHA-256, and a small one by Git's SHA-1."""
    is_git = len(like) == 40
    digest = (
        hashlib.sha1(b"blob %d\0" % size, usedforsecurity=False) if is_git else hashlib.sha256()
    )
    for chunk in chunks:
        digest.update(chunk)
    return digest.hexdigest()


def _link_target(path: Path) -> str | None:
    try:
        if path.is_symlink():
            return re.split(r"[/\\]", str(path.readlink()))[-1]
        with path.open("rb") as file:
            found = FLATTENED_LINK.fullmatch(file.read(256))
    except OSError:  # reported later, if the file is needed
        return None
    return None if found is None else found[1].decode()
