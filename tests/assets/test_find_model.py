"""Where a model is looked for, and what is refused before any weight is loaded."""

import json
import subprocess
import sys

import pytest

from gateway.contract.errors import AssetError
from tests.assets.samples import (
    LFS_POINTER,
    NAME,
    commit_of,
    contents,
    pickled_model,
    tiny_model,
    write,
    write_hub_cache,
)

AUTO_MAP = {"AutoModelForCausalLM": "modeling.Model"}


def test_a_folder_beats_the_store_which_beats_the_hub_cache(find, add_model, hub_cache, tmp_path):
    snapshot = write_hub_cache(hub_cache, tiny_model(b"cache"))
    assert find() == snapshot
    stored = add_model(b"store")
    assert contents(find()) == stored
    folder = write(tmp_path / NAME, tiny_model(b"folder"))
    assert find() == folder


def test_a_missing_model_names_the_places_and_the_command(find, home, hub_cache, tmp_path):
    with pytest.raises(AssetError) as caught:
        find()
    for part in (tmp_path / NAME, home, hub_cache, f"inhouse pull {NAME}"):
        assert str(part) in str(caught.value)
    assert not home.exists()


@pytest.mark.parametrize("ref", [None, "{}\n", "{}\r\n", "\ufeff{}", "0" * 40])
def test_a_hand_copied_cache_loads(find, hub_cache, ref):
    snapshot = write_hub_cache(hub_cache, tiny_model())
    path = snapshot.parents[1] / "refs" / "main"
    path.unlink()
    if ref is not None:
        path.write_bytes(ref.format(snapshot.name).encode())
    assert find() == find(snapshot.parents[1]) == snapshot


def test_several_snapshots_and_no_ref_is_not_guessed(find, hub_cache):
    first = write_hub_cache(hub_cache, tiny_model(b"1"))
    second = write_hub_cache(hub_cache, tiny_model(b"2"))
    assert find() == second
    (first.parents[1] / "refs" / "main").unlink()
    with pytest.raises(AssetError, match="several revisions"):
        find()
    assert find(f"{NAME}@{commit_of(tiny_model(b'1'))[:8]}") == first


def test_a_link_to_nowhere_is_named(find, hub_cache):
    snapshot = write_hub_cache(hub_cache, tiny_model())
    (snapshot / "model.safetensors").resolve().unlink()
    with pytest.raises(AssetError, match=r"model\.safetensors is a link to .* not there"):
        find()
    assert find(weights=False) == snapshot


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("model.safetensors", LFS_POINTER, r"model\.safetensors is a Git LFS pointer.*lfs pull"),
        ("model.safetensors", tiny_model()["model.safetensors"][:-1], "cut off"),
        ("model.safetensors", b"", "cut off"),
        ("model.safetensors", b"GGUF" + bytes(99), "GGUF"),
        ("model.safetensors", None, "no weights"),
        ("tokenizer.json", b'{"model": {', r"tokenizer\.json is cut off"),
        ("tokenizer.json", None, "no tokenizer"),
        ("config.json", b"[]", "not a JSON object"),
        ("config.json", None, r"no config\.json"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damage_is_named(find, tmp_path, name, data, message):
    files = {
        key: value for key, value in (tiny_model() | {name: data}).items() if value is not None
    }
    with pytest.raises(AssetError, match=message):
        find(write(tmp_path / "model", files))


def test_a_missing_shard_is_named(find, tmp_path):
    files = tiny_model()
    files["a.safetensors"] = files.pop("model.safetensors")
    index = {"weight_map": {"x": "a.safetensors", "y": "b.safetensors"}}
    files["model.safetensors.index.json"] = json.dumps(index).encode()
    with pytest.raises(AssetError, match=r"lacks b\.safetensors"):
        find(write(tmp_path / "model", files))


def test_gguf_says_what_to_use(find, tmp_path):
    folder = write(tmp_path / "model", {"q4.gguf": b"GGUF"})
    for path in (folder, folder / "q4.gguf"):
        with pytest.raises(AssetError, match="safetensors release"):
            find(path)


def test_pickles_need_permission(find, tmp_path):
    folder = write(tmp_path / "model", pickled_model())
    with pytest.raises(AssetError, match="allow_pickle = true"):
        find(folder)
    assert find(folder, allow_pickle=True) == find(folder, weights=False) == folder


def test_remote_code_needs_permission(find, tmp_path):
    folder = write(tmp_path / "model", tiny_model(model_type="novel", auto_map=AUTO_MAP))
    with pytest.raises(AssetError, match="trust_remote_code = true"):
        find(folder)
    assert find(folder, trust_remote_code=True) == folder


@pytest.mark.parametrize("model_type", ["phi3", "gemma3_text", "deepseek_v3", "falcon"])
def test_a_type_that_transformers_knows_needs_no_remote_code(find, tmp_path, model_type):
    folder = write(tmp_path / "model", tiny_model(model_type=model_type, auto_map=AUTO_MAP))
    assert find(folder) == folder


def test_the_look_ups_import_no_torch_and_no_http_client(tmp_path):
    folder = write(tmp_path / "model", tiny_model(auto_map=AUTO_MAP))
    script = f"""
import sys, gateway.assets.find.encodings
from gateway.assets.find.models import find_model
from gateway.settings import load_settings
settings = load_settings(models=[{str(folder)!r}])
find_model(settings, settings.models[0])
print(*{{"torch", "transformers", "huggingface_hub", "httpx", "requests"}} & sys.modules.keys())
"""
    assert subprocess.check_output([sys.executable, "-c", script]).strip() == b""
