"""Tiny models, and the layouts in which people carry them."""

import hashlib
import json
from pathlib import Path

Files = dict[str, bytes]
NAME = "acme/tiny"
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:%s\nsize 9\n" % (b"a" * 64)


def safetensors_header(size: int) -> bytes:
    header = json.dumps({"w": {"dtype": "U8", "shape": [size], "data_offsets": [0, size]}}).encode()
    return len(header).to_bytes(8, "little") + header


def safetensors(data: bytes) -> bytes:
    return safetensors_header(len(data)) + data


def tiny_model(weights: bytes = b"1" * 3000, **config: object) -> Files:
    return {
        "config.json": json.dumps({"model_type": "llama", **config}).encode(),
        "tokenizer.json": b'{"model": {}}',
        "model.safetensors": safetensors(weights),
    }


def pickled_model() -> Files:
    files = tiny_model() | {"pytorch_model.bin": b"PK pickled"}
    del files["model.safetensors"]
    return files


def write(folder: Path, files: Files) -> Path:
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return folder


def contents(folder: Path) -> Files:
    paths = (path for path in folder.rglob("*") if path.is_file() and path.name != "lock")
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def is_lfs(name: str) -> bool:
    return name.endswith((".safetensors", ".bin"))


def hub_id(name: str, data: bytes) -> str:
    if is_lfs(name):
        return hashlib.sha256(data).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


def commit_of(files: Files) -> str:
    return hashlib.sha1(repr(sorted(files.items())).encode()).hexdigest()


def write_hub_cache(cache: Path, files: Files, name: str = NAME) -> Path:
    """Returns the snapshot."""
    repo, commit = cache / f"models--{name.replace('/', '--')}", commit_of(files)
    write(repo, {"refs/main": commit.encode()})
    snapshot = repo / "snapshots" / commit
    snapshot.mkdir(parents=True)
    for path, data in files.items():
        write(repo / "blobs", {hub_id(path, data): data})
        (snapshot / path).symlink_to(f"../../blobs/{hub_id(path, data)}")
    return snapshot
