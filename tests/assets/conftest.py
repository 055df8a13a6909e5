"""Each test gets an empty store and Hub cache, and every URL points at loopback."""

import logging
import os
import socket
import subprocess
import sys
import threading
from dataclasses import dataclass
from pathlib import Path

import pytest

from gateway.assets.find.encodings import Encodings
from gateway.assets.find.models import find_model
from gateway.cli import main
from gateway.settings import load_settings
from tests.assets.mirror import Mirror
from tests.assets.samples import NAME, tiny_model, write


@dataclass
class Result:
    status: int
    out: str
    err: str


@pytest.fixture(scope="session")
def real_files():
    """Found before any test changes the environment. `make test` pulls them."""

    def folder(name):
        settings = load_settings(models=[name])
        return find_model(settings, settings.models[0])

    return {
        "cl100k": Encodings(load_settings()).file("cl100k_base")[1],
        "distilgpt2": folder("distilbert/distilgpt2"),
        "granite": folder("ibm-granite/granite-4.0-350m"),
    }


@pytest.fixture
def cl100k(real_files):
    return real_files["cl100k"]


@pytest.fixture
def closed_url():
    with socket.socket() as bound:  # held, so that nothing else takes the port
        bound.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{bound.getsockname()[1]}"


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch, closed_url):
    for name in list(os.environ):
        is_ours = name.startswith(("INHOUSE_", "HF_", "HUGGING", "TIKTOKEN_", "DATA_GYM_"))
        if is_ours or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    for name, value in {
        "INHOUSE_HOME": tmp_path / "home",
        "INHOUSE_TIKTOKEN_URL": closed_url,
        "HF_ENDPOINT": closed_url,
        "HF_HOME": tmp_path / "hf",
        "HF_HUB_DISABLE_TELEMETRY": 1,
    }.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.chdir(tmp_path)
    return tmp_path / "home"


@pytest.fixture
def hub_cache(tmp_path):
    return tmp_path / "hf" / "hub"


@pytest.fixture
def mirror(home, monkeypatch):
    with Mirror() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        monkeypatch.setenv("INHOUSE_TIKTOKEN_URL", f"{server.url}/tiktoken")
        yield server
        server.shutdown()


@pytest.fixture
def inhouse(capsys, caplog):
    """The command, in this process."""
    caplog.set_level(logging.INFO)

    def run(*args, status=0):
        capsys.readouterr()
        caplog.clear()
        result = Result(main([str(arg) for arg in args]), *capsys.readouterr())
        result.err += caplog.text
        assert status is None or result.status == status, result
        return result

    return run


@pytest.fixture
def spawn():
    """The command, in a process of its own: the Hub's library reads its variables at import."""

    def run(*args, status=0, **options):
        command = [sys.executable, "-m", "gateway", *map(str, args)]
        done = subprocess.run(command, capture_output=True, timeout=120, **options)
        result = Result(done.returncode, done.stdout.decode(), done.stderr.decode())
        assert result.status == status and "Traceback" not in result.err, result
        return result

    return run


@pytest.fixture
def find():
    def run(name=NAME, weights=True, **options):
        settings = load_settings(models=[str(name)])
        for key, value in options.items():
            setattr(settings.models[0], key, value)
        return find_model(settings, settings.models[0], weights=weights)

    return run


@pytest.fixture
def add_model(inhouse, tmp_path):
    def run(weights=b"1" * 3000, name=NAME):
        files = tiny_model(weights)
        inhouse("import", write(tmp_path / "source", files), "--name", name)
        return files

    return run


@pytest.fixture
def add_cl100k(inhouse, cl100k):
    def run():
        Path("ranks").write_bytes(cl100k)
        inhouse("import", "ranks")

    return run
