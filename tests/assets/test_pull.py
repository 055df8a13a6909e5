"""`inhouse pull`, against a Hub on loopback."""

import json
import socket
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from gateway.contract.errors import AssetError
from tests.assets.samples import (
    NAME,
    contents,
    pickled_model,
    safetensors,
    tiny_model,
    write_hub_cache,
)


def test_only_the_files_needed_are_fetched_and_only_once(mirror, spawn, inhouse, find):
    needed = tiny_model() | {
        "model.safetensors.index.json": b'{"weight_map": {"a": "model-1.safetensors"}}',
        "model-1.safetensors": safetensors(b"shard"),
        "chat_template.jinja": b"{{ messages }}",
        "additional_chat_templates/tools.jinja": b"{{ tools }}",
        "LICENSE.txt": b"MIT",
        "modules.json": b"[]",
        "sentence_bert_config.json": b"{}",
        "config_sentence_transformers.json": b"{}",
        "1_Pooling/config.json": b'{"mean": true}',
        "2_Dense/config.json": b'{"out": 2}',
        "2_Dense/model.safetensors": safetensors(b"dense"),
    }
    del needed["model.safetensors"]
    others = ["pytorch_model.bin", "2_Dense/pytorch_model.bin", "consolidated.safetensors"]
    others += ["onnx/model.onnx", "onnx/config.json", "modeling.py", "q4.gguf", "README.md"]
    commit = mirror.publish(needed | dict.fromkeys(others, b"unwanted"))

    assert "100%" in spawn("pull", NAME).err
    assert contents(find()) == needed
    assert mirror.downloads() <= needed.keys()
    [listed] = json.loads(inhouse("list", "--json").out)
    assert (listed["revision"], listed["licence"], listed["version"]) == (commit, "mit", 1)

    mirror.requests.clear()
    spawn("pull", NAME)
    spawn("pull", f"{NAME}@{commit}")
    assert mirror.downloads() == set()
    assert json.loads(inhouse("list", "--json").out) == [listed]


def test_an_update_fetches_what_changed_and_both_revisions_serve(mirror, spawn, find):
    old, new = tiny_model(b"old"), tiny_model(b"new")
    mirror.publish(old, ref="v1")
    mirror.publish(new)
    spawn("pull", f"{NAME}@v1")
    mirror.requests.clear()
    spawn("pull", NAME)
    assert mirror.downloads() == {"model.safetensors"}
    assert (contents(find()), contents(find(f"{NAME}@v1"))) == (new, old)
    with pytest.raises(AssetError, match="other revisions"):
        find(f"{NAME}@v2")


def test_a_mirror_that_lists_branches_only_is_enough(mirror, spawn, find):
    mirror.lists_commits = False
    commit = mirror.publish(tiny_model())
    spawn("pull", NAME)
    assert contents(find(f"{NAME}@{commit}")) == tiny_model()


def test_a_branch_that_moves_while_it_is_listed_is_not_mixed(mirror, spawn, find):
    mirror.lists_commits = False
    mirror.publish(tiny_model(b"old"))
    mirror.before_listing = lambda: mirror.publish(tiny_model(b"new"))
    assert "was updated while" in spawn("pull", NAME, status=1).err
    assert mirror.downloads() == set()
    spawn("pull", NAME)
    assert contents(find()) == tiny_model(b"new")


def test_missing_makes_no_connection_when_all_is_here(mirror, spawn, hub_cache, cl100k):
    write_hub_cache(hub_cache, tiny_model(), "ibm-granite/granite-4.0-350m")
    write_hub_cache(hub_cache, tiny_model(), "sentence-transformers/all-MiniLM-L6-v2")
    mirror.routes["/tiktoken/encodings/cl100k_base.tiktoken"] = cl100k
    assert "o200k_base, which is optional" in spawn("pull", "--missing").err
    assert all(path.startswith("/tiktoken/") for path, _ in mirror.requests)
    mirror.requests.clear()
    assert "inhouse pull o200k_base" in spawn("pull", "--missing").err
    assert mirror.requests == []


def test_the_hub_cache_saves_the_download(mirror, spawn, hub_cache, home, find):
    mirror.publish(tiny_model())
    write_hub_cache(hub_cache, tiny_model())
    spawn("pull", NAME)
    assert mirror.downloads() == set()
    assert find().is_relative_to(home)


def test_tokenizer_only_then_the_rest(mirror, spawn, find):
    mirror.publish(tiny_model())
    spawn("pull", "--tokenizer-only", NAME)
    assert contents(find(weights=False)).keys() == {"config.json", "tokenizer.json"}
    with pytest.raises(AssetError, match="only its tokenizer"):
        find()
    spawn("pull", "--missing", NAME)
    spawn("pull", "--tokenizer-only", NAME)
    assert contents(find()) == tiny_model()


def test_pulling_repairs_a_damaged_file(mirror, spawn, find):
    mirror.publish(tiny_model())
    spawn("pull", NAME)
    (find() / "model.safetensors").write_bytes(safetensors(b"2" * 3000))
    spawn("pull", NAME)
    assert contents(find()) == tiny_model()


def test_pickles_and_code_need_the_settings(mirror, spawn, find):
    config = {"config.json": b'{"model_type": "novel", "auto_map": {"AutoModel": "m.M"}}'}
    files = pickled_model() | config | {"m.py": b"class M: ..."}
    mirror.publish(files)
    entry = f'[[models]]\nname = "{NAME}"\n'
    for setting in ("trust_remote_code", "allow_pickle"):
        Path("c.toml").write_text(entry)
        assert setting in spawn("pull", "--config", "c.toml", status=1).err
        assert mirror.downloads() == {"config.json"}
        entry += f"{setting} = true\n"
    Path("c.toml").write_text(entry)
    spawn("pull", "--config", "c.toml")
    assert contents(find(trust_remote_code=True, allow_pickle=True)) == files


def test_a_token_and_a_proxy_are_used(mirror, spawn, find, monkeypatch, closed_url):
    mirror.publish(tiny_model())
    mirror.token = "hf_test"
    monkeypatch.setenv("HF_ENDPOINT", closed_url)
    monkeypatch.setenv("HTTP_PROXY", mirror.url)
    assert "set HF_TOKEN" in spawn("pull", NAME, status=1).err
    monkeypatch.setenv("HF_TOKEN", "hf_test")
    spawn("pull", NAME)
    assert contents(find()) == tiny_model()


def test_a_changed_download_is_not_kept(mirror, spawn, home):
    commit = mirror.publish(tiny_model())
    mirror.routes[f"/{NAME}/resolve/{commit}/model.safetensors"] = safetensors(b"2" * 3000)
    assert "model.safetensors of acme/tiny arrived" in spawn("pull", NAME, status=1).err
    assert not any(b"222" in data for data in contents(home).values())


@pytest.mark.parametrize("honours_range", [True, False])
def test_a_broken_download_resumes(mirror, spawn, find, home, honours_range):
    mirror.publish(tiny_model())
    mirror.cut_at, mirror.honours_range = 1000, honours_range
    assert "again to resume" in spawn("pull", NAME, status=1).err
    mirror.cut_at = None
    mirror.requests.clear()
    spawn("pull", NAME)
    assert [span for path, span in mirror.requests if "safetensors" in path] == ["bytes=1000-"]
    assert contents(find()) == tiny_model()
    assert contents(home / "partial") == {}


def test_a_shard_outside_the_folder_is_refused(mirror, spawn, home):
    files = tiny_model()
    files["../../x.safetensors"] = files.pop("model.safetensors")
    files["model.safetensors.index.json"] = b'{"weight_map": {"a": "../../x.safetensors"}}'
    mirror.publish(files)
    assert "../../x.safetensors" in spawn("pull", NAME, status=1).err
    assert list(home.parent.rglob("x.safetensors")) == []


def test_a_network_that_drops_packets_is_reported_in_seconds(spawn, monkeypatch):
    with ExitStack() as stack:
        # A listener whose queue is full lets further connections hang, as a firewall does.
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0), backlog=0))
        for _ in range(4):
            filler = stack.enter_context(socket.socket())
            filler.setblocking(False)
            filler.connect_ex(listener.getsockname())
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{listener.getsockname()[1]}")
        monkeypatch.setenv("HF_HUB_ETAG_TIMEOUT", "1500000000")
        start = time.monotonic()
        error = spawn("pull", NAME, status=1).err
    assert time.monotonic() - start < 15
    assert "Cannot reach" in error and "inhouse import" in error
