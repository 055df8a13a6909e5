"""`inhouse import` of folders, Hub caches and tiktoken's files."""

import json
from pathlib import Path

import pytest

from adapters.text.encodings import FILES
from gateway.assets.find.encodings import Encodings
from gateway.settings import load_settings
from tests.assets.samples import (
    LFS_POINTER,
    NAME,
    contents,
    pickled_model,
    tiny_model,
    write,
    write_hub_cache,
)


def test_a_folder_is_copied_and_left_as_it_was(inhouse, find, tmp_path):
    extras = {"README.md": b"---\r\ntags: []\r\nlicense: mit\r\n---\r\n", "notes.txt": b"mine"}
    folder = write(tmp_path / "disk" / "tiny", tiny_model() | extras)
    inhouse("import", folder)
    assert contents(folder) == tiny_model() | extras
    (folder / "model.safetensors").write_bytes(b"changed later")
    assert contents(find("tiny")) == tiny_model()
    assert inhouse("list").out.splitlines()[1].split()[-1] == "mit"


@pytest.mark.parametrize("links", ["whole", "absolute", "text", "followed"])
def test_a_hand_copied_hub_cache(inhouse, find, tmp_path, links):
    snapshot = write_hub_cache(tmp_path / "copy" / "hub", tiny_model())
    write_hub_cache(tmp_path / "copy" / "hub", tiny_model(b"other"), "acme/other")
    (snapshot.parents[1] / "refs" / "main").unlink()
    for path in list(snapshot.iterdir()) if links != "whole" else []:
        target, data = path.readlink(), path.read_bytes()
        path.unlink()
        if links == "absolute":
            path.symlink_to(tmp_path / "gone" / "blobs" / target.name)
        else:
            path.write_bytes(str(target).encode() if links == "text" else data)
    before = contents(tmp_path / "copy")
    inhouse("import", "copy")
    assert contents(find(f"{NAME}@{snapshot.name}")) == tiny_model()
    assert contents(find("acme/other")) == tiny_model(b"other")
    assert contents(tmp_path / "copy") == before


@pytest.mark.parametrize("name", ["model.safetensors", "config.json"])
def test_an_altered_blob_stops_the_whole_import(inhouse, tmp_path, name):
    write_hub_cache(tmp_path / "copy", tiny_model(b"other"), "acme/other")
    path = write_hub_cache(tmp_path / "copy", tiny_model()) / name
    path.write_bytes(path.read_bytes().replace(b"111", b"112").replace(b"llama", b"qwen3"))
    error = inhouse("import", "copy", status=1).err
    assert name in error and "altered" in error and "one at a time" in error
    assert json.loads(inhouse("list", "--json").out) == []


def test_an_lfs_pointer_leaves_the_store_as_it_was(inhouse, add_model, home):
    add_model()
    before = contents(home)
    write(Path("clone"), tiny_model() | {"model.safetensors": LFS_POINTER})
    error = inhouse("import", "clone", "--name", NAME, status=1).err
    assert "model.safetensors is a Git LFS pointer" in error
    assert contents(home) == before


def test_the_config_can_allow_pickles(inhouse, find):
    write(Path("disk"), pickled_model())
    assert "allow_pickle" in inhouse("import", "disk", "--name", NAME, status=1).err
    Path("c.toml").write_text(f'[[models]]\nname = "{NAME}"\nallow_pickle = true')
    inhouse("import", "disk", "--name", NAME, "--config", "c.toml")
    assert contents(find(allow_pickle=True)) == pickled_model()


@pytest.mark.parametrize(
    "save",
    [
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: b"\xef\xbb\xbf" + data.rstrip(),
        lambda data: data.decode().replace("\n", "\r\n").encode("utf-16"),
    ],
    ids=["crlf", "bom", "powershell"],
)
def test_a_tiktoken_file_is_known_by_its_hash(inhouse, cl100k, save):
    Path("download (1).txt").write_bytes(save(cl100k))
    inhouse("import", "download (1).txt")
    assert Encodings(load_settings()).file("cl100k_base")[1] == cl100k
    assert Path("download (1).txt").read_bytes() == save(cl100k)


def test_a_tiktoken_cache_folder(inhouse, cl100k):
    damaged = FILES["o200k_base"][0].cache_name
    write(Path("cache"), {"anything": cl100k, "notes": b"mine", damaged: b"IQ== 0\n"})
    assert damaged in inhouse("import", "cache", status=1).err
    assert Encodings(load_settings()).available() == []
    Path("cache", damaged).unlink()
    assert "notes, which is not" in inhouse("import", "cache").err
    assert Encodings(load_settings()).available() == ["cl100k_base"]


@pytest.mark.parametrize(
    ("data", "message"),
    [(b"", "not a bundle"), (b"\x1f\x8b\x08", "Unpack it"), (b"GGUF", "safetensors release")],
)
def test_other_files_are_named(inhouse, data, message):
    Path("thing").write_bytes(data)
    error = inhouse("import", "thing", status=1).err
    assert "thing" in error and message in error
