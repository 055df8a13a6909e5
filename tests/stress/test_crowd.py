"""Many clients at once, on every route, with bad input, hang-ups and slow readers.

`make test` runs it briefly. `make stress` sets TEST_STRESS, for 200 clients and two minutes.
"""

import asyncio
import json
import os
import random
import re
import subprocess
import sys
import time
from collections import Counter

import aiohttp
import psutil
import pytest

from gateway.service.keys import hash_of
from tests.support.server import CHAT, COMPLETIONS, Server, user, wait_for

IS_LONG = bool(os.environ.get("TEST_STRESS"))
NUM_CLIENTS, SECONDS = (200, 120) if IS_LONG else (30, 6)
EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
JUNK = [None, -1, 1e308, 2**70, "", "x" * 3000, "\ud800", [], [[]], [None], {}, {"type": {}}, True]
FIELDS = """model messages prompt input text n max_tokens stop seed logit_bias logprobs top_logprobs
    tools tool_choice response_format regex choice stream stream_options temperature top_k echo
    prediction dimensions encoding token_ids previous_response_id truncation""".split()


@pytest.fixture(scope="module")
def busy(quick_model):
    config = f"""
        encodings = ["cl100k_base"]
        limits = {{ max_stored_responses = "1MB" }}
        [[models]]
        path = '{quick_model}'
        kv_memory = "1MB"
        max_context = 512
        [[models]]
        name = "{EMBEDDER}"
    """
    config += "".join(f"[[keys]]\nname = 'k{i}'\nsha256 = '{hash_of(f'k{i}')}'\n" for i in range(4))
    with Server(config=config, key="k0") as server:
        yield server


class Client:
    """Each writes its own mark in its prompts, and has the model write nothing else."""

    def __init__(self, number, session, seen):
        self.rng, self.session, self.seen = random.Random(number), session, seen
        self.mark = f"<mark{number:03}>"
        self.headers = {"Authorization": f"Bearer k{number % 4}"}

    def request(self):
        rng, mark = self.rng, self.mark
        text = "A shared preamble. " * rng.randrange(8) + mark
        options = {
            "max_tokens": rng.randint(1, 60),
            "n": rng.choice([1, 1, 3]),
            "stream": rng.random() < 0.6,
        }
        schema = {"type": "object", "properties": {"who": {"const": mark}}, "required": ["who"]}
        tool = {"type": "function", "function": {"name": "note", "parameters": schema}}
        shape = {"format": {"type": "json_schema", "name": "who", "schema": schema}}
        return rng.choice(
            [
                (CHAT, options | {"messages": [user(text)], "regex": f"({mark})+"}),
                (CHAT, options | {"messages": [user(text)], "logprobs": True, "stop": "e"}),
                (
                    CHAT,
                    options
                    | {"messages": [user(mark)], "tools": [tool], "tool_choice": "required"},
                ),
                (COMPLETIONS, options | {"prompt": [text, mark], "echo": True, "logprobs": 1}),
                (
                    "/v1/responses",
                    {
                        "input": text,
                        "text": shape,
                        "max_output_tokens": 40,
                        "stream": options["stream"],
                        "background": rng.random() < 0.3,
                    },
                ),
                ("/v1/embeddings", {"input": [text] * rng.randint(1, 3)}),
                (
                    rng.choice(["/generate", "/generate_stream"]),
                    {"prompt": text, "max_new_tokens": 20},
                ),
                (f"{CHAT}/input_tokens", {"messages": [user(text)]}),
                ("/v1/responses/input_tokens", {"input": text}),
                ("/tokenize", {"text": text, "encoding": rng.choice([None, "cl100k_base"])}),
                ("/detokenize", {"token_ids": list(mark.encode())}),
                (
                    rng.choice(
                        ["/", "/metrics", "/v1/models", "/v1/models/quick", "/v1/responses/none"]
                    ),
                    None,
                ),
            ]
        )

    async def run(self, until):
        while time.monotonic() < until:
            path, body = self.request()
            manner = self.rng.choices(["plain", "junk", "leaves", "slow"], [10, 3, 2, 1])[0]
            if manner == "junk" and body:
                body |= {self.rng.choice(FIELDS): self.rng.choice(JUNK)}
            patience = self.rng.uniform(0.001, 0.5) if manner == "leaves" else 100
            try:
                async with asyncio.timeout(patience):
                    await self.ask(path, body, manner)
            except TimeoutError:
                assert manner == "leaves", f"{path} hung"
                self.seen["hang-up"] += 1

    async def ask(self, path, body, manner):
        method, data = ("POST", json.dumps(body)) if body else ("GET", None)
        async with self.session.request(method, path, data=data, headers=self.headers) as reply:
            if manner == "slow":
                await asyncio.sleep(self.rng.uniform(0, 2))
            text = await reply.text()
        self.seen[reply.status] += 1
        assert reply.status in (200, 400, 404), (path, body, text)
        assert "server_error" not in text, (path, body, text)
        assert set(re.findall(r"<mark\d+>", text)) <= {self.mark}


async def storm(server):
    seen, memory, slowest_health = Counter(), [], 0
    until = time.monotonic() + SECONDS
    async with aiohttp.ClientSession(
        server.url, connector=aiohttp.TCPConnector(limit=0)
    ) as session:
        clients = asyncio.gather(*(Client(n, session, seen).run(until) for n in range(NUM_CLIENTS)))
        while not clients.done():
            started = time.monotonic()
            async with session.get("/health") as health:
                assert health.status == 200
            slowest_health = max(slowest_health, time.monotonic() - started)
            memory.append(psutil.Process(server.process.pid).memory_info().rss / 1e6)
            await asyncio.wait([clients], timeout=0.5)
        await clients
    return seen, memory, slowest_health


def test_a_storm_leaves_no_mark(busy):
    seen, memory, slowest_health = asyncio.run(storm(busy))
    thirds = [
        round(max(memory[i * len(memory) // 3 : (i + 1) * len(memory) // 3])) for i in range(3)
    ]
    print(f"\n{dict(seen)}; MB in each third: {thirds}; slowest /health: {slowest_health:.2f} s")
    assert min(seen[200], seen[400], seen["hang-up"]) > 0
    wait_for(
        lambda: (
            not any(
                m["running"] or m["kv_blocks_used"]
                for m in busy.http.get("/health").json()["models"]
            )
        )
    )
    assert "Traceback" not in busy.log
    assert '  File "' not in busy.log
    assert "<mark" not in busy.log
    if IS_LONG:
        assert thirds[2] < 1.05 * thirds[1]


def test_schemathesis_finds_no_fault(busy, tmp_path):
    checks = "not_a_server_error,status_code_conformance"
    checks += ",content_type_conformance,response_schema_conformance"
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{busy.url}/openapi.json"]
    command += ["--header", "Authorization: Bearer k0", "--checks", checks, "--seed", "1"]
    command += [
        "--max-examples",
        "100" if IS_LONG else "3",
        "--phases",
        "coverage,fuzzing" if IS_LONG else "fuzzing",
    ]
    command += ["--suppress-health-check", "all", "--request-timeout", "100"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    print(result.stdout[-600:])
    assert result.returncode == 0, result.stdout[-6000:] + result.stderr
