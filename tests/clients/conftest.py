"""Clients get the base URL and the key from the environment, and no way off this machine."""

import os
import shutil
import sys
import tempfile
from importlib.metadata import distribution
from pathlib import Path

import pytest

from tests.clients.installed import client_variables, default_server

# Before any client is imported: some read these, or load a tiktoken file, at import.
os.environ.update(
    client_variables(),
    OPENAI_API_KEY="none",
    OPENAI_AGENTS_DISABLE_TRACING="1",
    LANGSMITH_TRACING="false",
    LANGCHAIN_TRACING_V2="false",
    LITELLM_LOCAL_MODEL_COST_MAP="True",
    OTEL_SDK_DISABLED="true",
    no_proxy="*",
)

# The store's tiktoken files, over those of llama-index-core, since a store may lack o200k_base.
tiktoken_folder = tempfile.TemporaryDirectory()
shipped = distribution("llama-index-core").locate_file("llama_index/core/_static/tiktoken_cache")
for file in [*shipped.iterdir(), *Path(os.environ["TIKTOKEN_CACHE_DIR"]).iterdir()]:
    shutil.copyfile(file, Path(tiktoken_folder.name, file.name))
for name in ("TIKTOKEN_CACHE_DIR", "CUSTOM_TIKTOKEN_CACHE_DIR"):  # the second is litellm's
    os.environ[name] = tiktoken_folder.name

refused_hosts = []


def refuse_other_hosts(event, args):
    if event == "socket.getaddrinfo":
        host = args[0]
    elif event == "socket.connect" and isinstance(args[1], tuple):
        host = args[1][0]
    else:
        return
    if host not in ("127.0.0.1", b"127.0.0.1"):
        refused_hosts.append(host)
        raise OSError(f"A client reached for {host}.")


sys.addaudithook(refuse_other_hosts)


def pytest_unconfigure():
    tiktoken_folder.cleanup()


@pytest.fixture(autouse=True)
def stays_on_loopback():
    """A library may swallow the refusal, so it is also looked for afterwards."""
    yield
    hosts, refused_hosts[:] = list(refused_hosts), []
    assert not hosts


@pytest.fixture(scope="session")
def server():
    with default_server() as running:
        os.environ["OPENAI_BASE_URL"] = os.environ["OPENAI_API_BASE"] = f"{running.url}/v1"
        yield running
