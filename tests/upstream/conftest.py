"""One gateway, with a model for a mock of each engine."""

import pytest

from tests.support.mock_engine import PAGES, MockEngine
from tests.support.server import Server


@pytest.fixture(scope="package")
def running_mocks():
    mocks = {name: MockEngine(pages) for name, pages in PAGES.items()}
    yield mocks
    for each in mocks.values():
        each.close()


@pytest.fixture
def mocks(running_mocks):
    for each in running_mocks.values():
        each.reset()
    return running_mocks


@pytest.fixture(scope="package")
def gateway(running_mocks):
    urls = {name: mock.url for name, mock in running_mocks.items()}
    config = "".join(f"[[models]]\nname = '{n}'\nupstream = '{url}'\n" for n, url in urls.items())
    config += f"""
        [[models]]
        name = "told"
        upstream = "{urls["other"]}"
        upstream_engine = "tgi"
        upstream_omits = ["reasoning_effort", "max_reasoning_tokens"]
        [[models]]
        name = "mixed"
        upstream = ["{urls["ollama"]}", "{urls["vllm"]}"]
    """
    with Server(config=config) as server:
        yield server
