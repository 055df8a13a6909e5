"""A model in a folder that has no manifest: its files, and the damage that shows without one."""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path

import msgspec

from adapters.checkpoint.header import read_tensors
from gateway.assets.store.selection import Refused, gguf_refusal, select_files
from gateway.contract.errors import AssetError
from gateway.settings import ModelSettings

LFS_POINTER = b"version https://git-lfs"
# What is left of a Hub cache's link after a copy through a system that has none.
FLATTENED_LINK = re.compile(rb"(?:\.\.[/\\])+blobs[/\\](?:[0-9a-f]{2}[/\\])?([0-9a-f]{40,64})\s*")


def list_files(folder: Path) -> dict[str, Path]:
    """The folder's files and those one level down, broken links included."""
    try:
        entries = list(folder.iterdir())
        for child in [entry for entry in entries if entry.is_dir()]:
            if not child.name.startswith(".") and os.access(child, os.R_OK | os.X_OK):
                entries += child.iterdir()
        return {path.relative_to(folder).as_posix(): path for path in entries if not path.is_dir()}
    except OSError as error:
        raise AssetError(
            f"Cannot list {folder}: {error.strerror}. Check its permissions."
        ) from error


def checked_files(
    model: ModelSettings, files: Mapping[str, Path], weights: bool
) -> dict[str, Path]:
    """The files that serving needs, each looked at without reading any weights."""

    def read(path: str) -> bytes:
        check_file(path, files[path])
        return files[path].read_bytes()

    chosen = {path: files[path] for path in select_files(model, files, read, weights)}
    for path, location in chosen.items():
        check_file(path, location)
    return chosen


def check_file(name: str, path: Path) -> None:
    """`name` tells the file's type; in a Hub cache, `path` may be a blob with no suffix."""
    where = str(path) if path.match(name) else f"{name} ({path})"
    try:
        with path.open("rb") as file:
            head = file.read(256)
        if head.startswith(LFS_POINTER):
            raise Refused(
                f"{where} is a Git LFS pointer, not the file itself. Run `git lfs pull` in that "
                "clone on a connected machine, or use `inhouse pull`."
            )
        if FLATTENED_LINK.fullmatch(head):
            raise AssetError(
                f"{where} was a link, and copying turned it into text. Run `inhouse import` on "
                "the whole cache's folder, which follows such links."
            )
        if head.startswith(b"GGUF"):
            raise gguf_refusal(where)
        if name.endswith(".safetensors"):
            _check_safetensors(path)
        elif name == "tokenizer.json":  # megabytes long, so no objects are built
            msgspec.json.decode(path.read_bytes(), type=msgspec.Raw)
        elif name.endswith(".json"):  # configs may hold Infinity, which only this parser reads
            json.loads(path.read_bytes())
    except OSError as error:
        if path.is_symlink() and not path.exists():
            raise AssetError(
                f"{where} is a link to {path.readlink()}, which is not there. Copy the cache "
                "again (`cp -a` or tar) with the model's blobs/ folder and any blobs/ that lies "
                "beside the models, and run `inhouse import` on it."
            ) from error
        raise AssetError(
            f"Cannot read {where}: {error.strerror}. Check its permissions."
        ) from error
    except (ValueError, msgspec.DecodeError) as error:
        raise AssetError(f"{where} is cut off or damaged ({error}). Copy it again.") from error


def _check_safetensors(path: Path) -> None:
    """The header says where the last tensor ends, and so how long the file must be."""
    start, tensors = read_tensors(path)
    expected = start + max((tensor.data_offsets[1] for tensor in tensors.values()), default=0)
    if (size := path.stat().st_size) != expected:
        raise ValueError(f"it has {size} bytes, and its header says {expected}")
