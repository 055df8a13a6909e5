"""The server needs no network, and does not reach for one."""

import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from adapters.system.placement import may_have_gpu
from tests.support.keeping import store_of
from tests.support.marks import needs_core
from tests.support.server import CHAT, SMOL, Server, run, text_of, user

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
CONFIG = f"""
    encodings = ["cl100k_base"]
    [[models]]
    name = "{SMOL}"
    [[models]]
    name = "{MINILM}"
"""
HELLO = [9906, 11, 1268, 527, 499, 30]
SCHEMA = {
    "type": "object",
    "properties": {"ok": {"type": "boolean"}},
    "required": ["ok"],
    "additionalProperties": False,
}
LOOPBACK_ONLY = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
# Python raises these events before the calls themselves, whichever library makes them.
AUDITED = """
import runpy, sys
record = open(sys.argv.pop(1), "w", buffering=1)
sys.addaudithook(lambda event, args: event.startswith("socket.") and print(event, file=record))
runpy.run_module("gateway", run_name="__main__")
"""
LOCAL_EVENTS = {"socket.__new__", "socket.bind", "socket.gethostname"}


def use_everything(server):
    reply = server.chat("What is the capital of France?", max_tokens=12)
    assert "Paris" in text_of(reply)
    counted = server.post(f"{CHAT}/input_tokens", messages=[user("What is the capital of France?")])
    assert counted["input_tokens"] == reply["usage"]["prompt_tokens"]
    assert server.chunks(CHAT, messages=[user("Hello")], max_tokens=2)

    typed = {"type": "json_schema", "json_schema": {"name": "answer", "schema": SCHEMA}}
    assert set(json.loads(text_of(server.chat(response_format=typed, max_tokens=30)))) == {"ok"}

    tokens = server.post("/tokenize", encoding="cl100k_base", text="Hello, how are you?")
    assert tokens["token_ids"] == HELLO
    assert len(server.post("/v1/embeddings", input=HELLO)["data"][0]["embedding"]) == 384

    page = '<link href="http://127.0.0.1:9/a.css"><img src="http://127.0.0.1:9/a.png"><p>Paris</p>'
    store = store_of(server.client, {"a.html": page})
    assert server.post(f"/v1/vector_stores/{store}/search", query="France")["data"]


def sealed_side(bundle):
    """Runs in a process of its own, inside the namespace."""
    assert [name for _, name in socket.if_nameindex() if is_up(name)] == ["lo"]
    imported = run("import", bundle)
    assert imported.returncode == 0, imported.stderr
    counted = run("count", "--encoding", "cl100k_base", input="Hello, how are you?")
    assert counted.stdout.split()[:1] == ["6"], counted.stderr
    with Server(config=CONFIG) as server:
        use_everything(server)
        missing = server.refusal("/tokenize", encoding="p50k_base", text="Hello")
        assert "inhouse pull p50k_base" in missing["message"]


def is_up(interface):
    """Some kernels give each new namespace tunnel devices, which are down."""
    return bool(subprocess.check_output(["ip", "link", "show", interface, "up"]).strip())


def test_a_bundle_serves_from_an_empty_home_with_only_loopback(tmp_path):
    if not (shutil.which("unshare") and shutil.which("ip")):
        pytest.skip("a network namespace needs the unshare and ip commands")
    if (probe := subprocess.run([*LOOPBACK_ONLY, "true"], capture_output=True)).returncode:
        pytest.skip(f"cannot make a network namespace: {probe.stderr.decode()}")
    bundle, home = tmp_path / "kit.tar", tmp_path / "home"
    home.mkdir()
    made = run("bundle", SMOL, MINILM, "cl100k_base", "-o", bundle)
    assert made.returncode == 0, made.stderr

    kept = ("PATH", "INHOUSE_THREADS", "OMP_NUM_THREADS")
    result = subprocess.run(
        [*LOOPBACK_ONLY, sys.executable, "-m", "tests.test_sealed", bundle],
        env={name: os.environ[name] for name in kept if name in os.environ} | {"HOME": str(home)},
        cwd=Path(__file__).parents[1],
        capture_output=True,
        text=True,
    )
    shutil.rmtree(tmp_path)  # most of a gigabyte
    assert result.returncode == 0, result.stderr


def test_the_server_connects_nowhere_and_looks_up_no_name(tmp_path):
    record = tmp_path / "events"
    with Server(config=CONFIG, command=[sys.executable, "-c", AUDITED, record]) as server:
        use_everything(server)
        server.process.terminate()
        assert server.process.wait(60) == 0
    events = set(record.read_text().split())
    assert "socket.bind" in events  # so the hook was listening
    assert events <= LOCAL_EVENTS


@needs_core
def test_the_default_config_serves_without_torch(granite):
    use_everything(granite)
    granite.chat("Grüße aus 東京", temperature=0.8, top_p=0.9, logprobs=True)
    libraries = psutil.Process(granite.process.pid).memory_maps()
    assert any("core-" in each.path for each in libraries)
    assert may_have_gpu() or not any("libtorch" in each.path for each in libraries)


def test_torch_is_asked_for_a_gpu_only_where_there_may_be_one(tmp_path, monkeypatch):
    monkeypatch.setattr("adapters.system.placement.version", lambda _: "2.13.0")
    monkeypatch.setattr(sys, "platform", "linux")
    assert not may_have_gpu(tmp_path)
    (tmp_path / "nvidiactl").touch()
    assert may_have_gpu(tmp_path)


if __name__ == "__main__":
    sealed_side(sys.argv[1])
