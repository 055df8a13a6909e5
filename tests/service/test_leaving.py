"""Tokenizing stops when its client leaves."""

import socket
import time

import httpx
import msgspec
import psutil
import pytest

from tests.support.server import GRANITE, Server, wait_for

TEXT = "😀 é" * 2_600_000


@pytest.fixture(scope="module")
def counter():
    config = f"""
        [[models]]
        name = "{GRANITE}"
        load = "on_demand"
        [[models]]
        name = "sentence-transformers/all-MiniLM-L6-v2"
        long_inputs = "average"
    """
    with Server(config=config) as server:
        yield server


@pytest.mark.parametrize(
    ("route", "field"),
    [("/tokenize", "text"), ("/v1/responses/input_tokens", "input"), ("/v1/embeddings", "input")],
)
def test_work_stops_when_its_client_leaves(counter, route, field):
    """Left alone, it would take the CPU for several seconds more."""
    process, url = psutil.Process(counter.process.pid), httpx.URL(counter.url)

    def cpu_s():
        return sum(process.cpu_times()[:2])

    body = msgspec.json.encode({field: TEXT})
    started, num_gone = cpu_s(), counter.log.count("status=499")
    with socket.create_connection((url.host, url.port)) as link:
        head = f"POST {route} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n"
        link.sendall(head.encode() + body)
        wait_for(lambda: cpu_s() > started + 0.5)
    left = cpu_s()
    wait_for(lambda: counter.log.count("status=499") > num_gone)
    time.sleep(1)
    assert cpu_s() - left < 1.5
    assert "never retrieved" not in counter.log
