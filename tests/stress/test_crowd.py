"""Many clients at once, on every route, with bad input, hang-ups and slow readers.

`make test` runs it briefly. `make stress` sets TEST_STRESS, for 200 clients and two minutes,
with a speech model, and then every route must have been served.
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
from contextlib import suppress

import aiohttp
import psutil
import pytest

from gateway.server.app import ROUTES
from gateway.service.keys import hash_of
from tests.support import tours
from tests.support.audit import audited
from tests.support.server import CHAT, COMPLETIONS, MARCO, Server, run, user, wait_for
from tests.support.tours import Call

IS_LONG = bool(os.environ.get("TEST_STRESS"))
NUM_CLIENTS, SECONDS = (200, 120) if IS_LONG else (30, 6)
EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
JUNK = [None, -1, 1e308, 2**70, "", "x" * 3000, "\ud800", [], [[]], [None], {}, {"type": {}}, True]
FIELDS = """model messages prompt input text n max_tokens stop seed logit_bias logprobs top_logprobs
    tools tool_choice response_format regex choice stream stream_options temperature top_k echo
    prediction dimensions encoding token_ids previous_response_id truncation""".split()


PLAIN_GETS = """/ /static/main.js /openapi.json /metrics /v1/models /v1/models/quick
    /v1/codex/models /tokenizer_info /models/quick/tokenizer_info /tiktoken/cl100k_base
    /v1/responses/none""".split()
TOURS = [tours.files, tours.uploads, tours.batches, tours.vector_stores, tours.conversations]
TOURS += [tours.responses]


@pytest.fixture(scope="module")
def audit_log(tmp_path_factory):
    return tmp_path_factory.mktemp("audit") / "log"


@pytest.fixture(scope="module")
def busy(quick_model, audit_log):
    config = f"""
        {audited(audit_log, content=False)}
        encodings = ["cl100k_base"]
        limits = {{ max_stored_responses = "1MB" }}
        [[models]]
        path = '{quick_model}'
        kv_memory = "1MB"
        max_context = 1536
        [[models]]
        name = "{EMBEDDER}"
        [[models]]
        name = "{MARCO}"
    """
    config += "[[models]]\nname = 'openai/whisper-tiny'\n" if IS_LONG else ""
    config += "".join(f"[[keys]]\nname = 'k{i}'\nsha256 = '{hash_of(f'k{i}')}'\n" for i in range(4))
    with Server(config=config, key="k0") as server:
        yield server


class Client:
    """Each writes its own mark in its prompts, and has the model write nothing else."""

    def __init__(self, number, session, seen):
        self.rng, self.session, self.seen = random.Random(number), session, seen
        self.mark = f"<mark{number:03}>"
        self.headers = {"Authorization": f"Bearer k{number % 4}"}
        self.hears = IS_LONG and number == 0  # one is enough to keep Whisper busy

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
        messages = {"model": "quick", "messages": [user(text)]}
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
                ("/models/quick/v1/completions", options | {"prompt": text}),
                ("/models/quick/tokenize", {"prompt": text}),
                ("/models/quick/detokenize", {"tokens": list(mark.encode())}),
                ("/v1/messages", messages | {"max_tokens": 20, "stream": options["stream"]}),
                ("/v1/messages/count_tokens", messages),
                (
                    rng.choice(["/rerank", "/v1/rerank", "/v2/rerank"]),
                    {"query": mark, "documents": [text, mark], "return_documents": True},
                ),
                *((path, None) for path in rng.sample(PLAIN_GETS, 2)),
            ]
        )

    def tour(self):
        if self.hears:
            yield from tours.recordings(self.mark)
        elif self.rng.random() < 0.1:
            yield from self.rng.choice(TOURS)(f"A note from {self.mark}")
        else:
            yield Call(*self.request())

    async def run(self, until):
        while time.monotonic() < until:
            tour, reply = self.tour(), None
            # Half of them go by the book, or no long tour would reach its end.
            weights = self.rng.choice([[1, 0, 0, 0], [4, 3, 2, 1]])
            with suppress(StopIteration):
                while time.monotonic() < until:
                    if (reply := await self.ask_somehow(tour.send(reply), weights)) is None:
                        break

    async def ask_somehow(self, call, weights):
        """The reply, or None where it was no success."""
        manner = self.rng.choices(["plain", "junk", "leaves", "slow"], weights)[0]
        if manner == "junk" and call.body and not call.files:
            call.body |= {self.rng.choice([*FIELDS, *call.body]): self.rng.choice(JUNK)}
        patience = self.rng.uniform(0.001, 0.5) if manner == "leaves" else 100
        try:
            async with asyncio.timeout(patience):
                reply = await self.ask(call, manner)
                return None if manner == "junk" else reply
        except TimeoutError:
            assert manner == "leaves", f"{call.path} hung"
            self.seen["hang-up"] += 1

    async def ask(self, call, manner):
        method = call.method or ("GET" if call.body is None else "POST")
        data = None if call.body is None else json.dumps(call.body)
        if call.files:
            data = aiohttp.FormData(call.body)
            for name, content in call.files.items():
                data.add_field(name, content, filename="sent")
        async with self.session.request(
            method, call.path, data=data, headers=self.headers
        ) as reply:
            if manner == "slow":
                await asyncio.sleep(self.rng.uniform(0, 2))
            text = await reply.text()
        self.seen[reply.status] += 1
        if call.path.endswith("/compact") and "incomplete_summary" in text:
            return None  # a random model does not always write one
        assert reply.status in (200, 400, 404), (call, text)
        assert "server_error" not in text or call.path == "/openapi.json", (call, text)
        assert set(re.findall(r"<mark\d+>", text)) <= {self.mark}
        if reply.status == 200:
            return json.loads(text) if reply.content_type == "application/json" else text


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


def test_a_storm_leaves_no_mark(busy, audit_log):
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
    assert "<mark" not in audit_log.read_text()
    assert run("audit", "verify", audit_log).returncode == 0
    if IS_LONG:
        assert thirds[2] < 1.05 * thirds[1]
        served = set(re.findall(r"method=(\w+) route=(\S+) status=200", busy.log))
        routes = {
            (method, re.sub(r":\w+}", "}", path))
            for handler in ROUTES
            for path in handler.paths
            for method in handler.http_methods
        }
        assert routes - served == set()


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
