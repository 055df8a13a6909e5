import json
import re

import pytest

from tests.clients.installed import default_server, output_of
from tests.clients.namespace import with_only_loopback

PROVIDERS = ["responses", "chat", "compatible"]


def drive():
    with default_server() as server:
        return json.loads(output_of("node", "tests/clients/vercel_ai.mjs", f"{server.url}/v1"))


@pytest.fixture(scope="module")
def results():
    return with_only_loopback(drive)


@pytest.mark.parametrize("provider", PROVIDERS)
def test_it_streams(results, provider):
    pieces = results[provider]["pieces"]
    assert re.search("Wien|Vienna", "".join(pieces))
    assert 1 < len(pieces) <= results[provider]["outputTokens"]


@pytest.mark.parametrize("provider", PROVIDERS)
def test_it_gives_an_object(results, provider):
    assert results[provider]["object"] == {"name": "Zoë", "age": 36, "email": "zoe@example.org"}
