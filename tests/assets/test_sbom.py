"""`inhouse sbom`"""

import hashlib
import json
from importlib.metadata import version
from pathlib import Path

from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator

from tests.assets.samples import NAME, commit_of, tiny_model, write, write_hub_cache

CONFIG = f"""
encodings = ["cl100k_base"]
optional_encodings = ["o200k_base"]
[[models]]
name = "{NAME}"
draft = "acme/cached"
[[models]]
name = "Prüfer"
path = "./tuned"
[[models]]
name = "remote"
upstream = "http://127.0.0.1:9/v1"
upstream_key = "sk-secret"
"""


def test_it_is_valid_and_names_all_that_is_served(inhouse, add_cl100k, cl100k, hub_cache):
    files = tiny_model() | {"README.md": b"---\nlicense: apache-2.0\n---\n"}
    inhouse("import", write(Path("source"), files), "--name", NAME)
    cached = tiny_model(b"small") | {"README.md": b"---\nlicense: llama3.2\n---\n"}
    write_hub_cache(hub_cache, cached, "acme/cached")
    adapter = json.dumps({"base_model_name_or_path": NAME}).encode()
    weights = {"adapter_model.safetensors": files["model.safetensors"], "LICENSE": b"Ours"}
    write(Path("tuned"), {"adapter_config.json": adapter} | weights)
    add_cl100k()
    Path("inhouse.toml").write_text(CONFIG)

    result = inhouse("sbom", "--config", "inhouse.toml")
    assert JsonStrictValidator(SchemaVersion.V1_6).validate_str(result.out) is None
    assert "o200k_base" in result.err and "sk-secret" not in result.out
    document = json.loads(result.out)
    named = {each["name"]: each for each in document["components"]}

    def hash_of(name, path):
        [file] = (each for each in named[name]["components"] if each["name"] == path)
        return file["hashes"][0]["content"]

    for name, path, data in [
        (NAME, "model.safetensors", files["model.safetensors"]),
        ("acme/cached", "model.safetensors", cached["model.safetensors"]),
        ("cl100k_base", "cl100k_base.tiktoken", cl100k),
    ]:
        assert hash_of(name, path) == hashlib.sha256(data).hexdigest()
    assert named[NAME]["licenses"] == [{"expression": "Apache-2.0"}]
    assert {"name": "inhouse:served_as", "value": "base of Prüfer"} in named[NAME]["properties"]
    assert named["acme/cached"]["licenses"] == [{"license": {"name": "llama3.2"}}]
    assert named["acme/cached"]["purl"] == f"pkg:huggingface/acme/cached@{commit_of(cached)}"
    assert named["Prüfer"]["licenses"] == [{"license": {"name": "See LICENSE"}}]
    assert [each["name"] for each in document["services"]] == ["remote"]

    assert named["torch"]["version"] == version("torch") and named["torch"]["licenses"]
    scopes = {name: named[name]["scope"] for name in ("marked", "sympy", "pytest")}
    assert scopes == {"marked": "required", "sympy": "required", "pytest": "optional"}
    parts = [document["metadata"]["component"], *document["components"], *document["services"]]
    refs = [each["bom-ref"] for each in parts]
    used = {ref for each in document["dependencies"] for ref in (each["ref"], *each["dependsOn"])}
    assert len(set(refs)) == len(refs) and used <= set(refs)


def test_it_lists_no_hash_that_the_disk_does_not_have(inhouse, add_model, home):
    assert "is not on this machine" in inhouse("sbom", NAME, status=1).err
    add_model()
    [weights] = home.glob("versions/*/files/model.safetensors")
    weights.write_bytes(weights.read_bytes().replace(b"111", b"222"))
    result = inhouse("sbom", NAME, status=1)
    assert "wrong SHA-256" in result.err and not result.out
