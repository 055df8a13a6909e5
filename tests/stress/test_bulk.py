"""No one request takes the server down, whichever field carries its bulk.

With TEST_STRESS, each string, list and open object of each route's body is inflated in turn, in
several ways, and the cap on time is the one in the docs. Without, every third is, in one way.
"""

import os
import random
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import msgspec
import pytest

from gateway.api.http import opaque
from gateway.engine.budget import ALONE_FACTOR, TARGET_S
from tests.support.server import CHAT, COMPLETIONS, GRANITE, MARCO, SMOL, Server, user
from tests.support.watch import Watch

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

IS_THOROUGH = bool(os.environ.get("TEST_STRESS"))
MAX_GROWTH = 400e6
MAX_SILENCE_S = 1 if IS_THOROUGH else 5  # the machine may be busy
# A new stream first waits for the step under way, which is longer if no other stream was running.
MAX_RESTART_S = MAX_SILENCE_S + ALONE_FACTOR * TARGET_S
PATIENCE_S = 8 if IS_THOROUGH else 2  # a large request that is served may rightly take longer
NUM_WAYS = 3 if IS_THOROUGH else 1
MINILM = "sentence-transformers/all-MiniLM-L6-v2"

SCHEMA = {"type": "object", "properties": {"a": {"enum": ["x"], "description": "d"}}}
FUNCTION = {"name": "f", "description": "d", "parameters": SCHEMA}
CALL = {"name": "f", "arguments": "{}"}
PARTS = [{"type": "text", "text": "Hi"}]
COMMON = {"model": SMOL, "cache_salt": "s", "chat_template_kwargs": {"notes": ["d"]}}
CHOICES = COMMON | {"max_tokens": 2, "n": 4, "stop": ["."], "logit_bias": {"1": 1}}
MESSAGES = [
    {"role": "system", "content": PARTS, "name": "n"},
    user("Hi"),
    {"role": "assistant", "reasoning": "r", "tool_calls": [{"id": "c", "function": CALL}]},
    {"role": "tool", "tool_call_id": "c", "content": "ok"},
]
CHAT_BODY = CHOICES | {"messages": MESSAGES, "tools": [{"function": FUNCTION}]}
ITEMS = [
    {"role": "user", "content": "Hi", "id": "m"},
    {"type": "reasoning", "content": [{"type": "reasoning_text", "text": "r"}]},
    {"type": "function_call", "call_id": "c"} | CALL,
    {"type": "function_call_output", "call_id": "c", "output": "ok"},
    user("More"),
]
RESPONSE = COMMON | {
    "max_output_tokens": 2,
    "input": ITEMS,
    "instructions": "i",
    "tools": [FUNCTION],
}
GRAMMAR = {"syntax": "lark", "definition": 'start: "a"'}
CUSTOM = {"type": "custom", "name": "t", "format": {"type": "grammar"} | GRAMMAR}
NAMESPACE = {"type": "namespace", "name": "n", "description": "d", "tools": [CUSTOM]}
AGENT_ITEMS = [
    {"type": "additional_tools", "tools": [NAMESPACE]},
    {"type": "compaction", "encrypted_content": opaque.wrap("s")},
    {"type": "custom_tool_call", "call_id": "c", "namespace": "n", "name": "t", "input": "a"},
    {"type": "shell_call", "call_id": "s", "action": {"commands": ["ls"]}},
    {"type": "apply_patch_call_output", "call_id": "s", "status": "failed", "output": "o"},
]
CUSTOM_CALL = {
    "role": "assistant",
    "tool_calls": [{"id": "c", "custom": {"name": "t", "input": "a"}}],
}
TEXT_FORMAT = {"format": {"type": "json_schema", "name": "n", "schema": SCHEMA}}
FORMAT = {"type": "json_schema", "json_schema": {"schema": SCHEMA, "description": "d"}}
ALLOWED = {"allowed_tools": {"mode": "auto", "tools": [{"function": {"name": "f"}}]}}
SHORT = {"model": SMOL, "max_tokens": 2, "messages": [user("Hi")]}
DOCUMENT = {"type": "document", "title": "t", "source": {"type": "text", "data": "d"}}
LOADED = {"type": "tool_reference", "tool_name": "f"}
THOUGHT = {"type": "thinking", "thinking": "", "signature": "s"}
TURNS = [
    user([DOCUMENT]),
    {
        "role": "assistant",
        "content": [THOUGHT, {"type": "tool_use", "id": "c", "name": "f", "input": {"a": "x"}}],
    },
    user([{"type": "tool_result", "tool_use_id": "c", "is_error": True, "content": [LOADED]}]),
]
DECLARED = {
    "name": "f",
    "description": "d",
    "input_schema": {"title": "t"},
    "input_examples": [{"a": "x"}],
}
MESSAGE_FIELDS = {
    "messages": TURNS,
    "system": "s",
    "tools": [DECLARED],
    "stop_sequences": ["."],
}
RERANK = {"model": MARCO, "query": "a", "documents": ["a"]}

NOTE = {"type": "file", "file": {"filename": "n", "file_data": "SGk="}}
LETTER = {"type": "document", "source": {"type": "base64", "data": "SGk="}}

# A route, a body, and fields that are added one at a time. Given those, only they are inflated.
SAMPLES = [
    (CHAT, CHAT_BODY, None),
    (CHAT, SHORT | {"n": 64}, {"prediction": {"content": "p"}, "response_format": FORMAT}),
    (CHAT, SHORT | {"n": 128}, {"regex": "a", "choice": ["a"], "logit_bias": {"1": 1}}),
    (CHAT, SHORT, {"functions": [FUNCTION], "modalities": ["text"]}),
    (CHAT, SHORT | {"functions": [FUNCTION]}, {"function_call": {"name": "f"}}),
    (CHAT, SHORT | {"tools": [{"function": FUNCTION}]}, {"tool_choice": ALLOWED}),
    (CHAT, SHORT, {"messages": [CUSTOM_CALL]}),
    (CHAT, SHORT, {"messages": [user([NOTE])]}),
    (CHAT, SHORT, {"reasoning_effort": "low", "audio": {"a": "b"}, "unknown": ["x"]}),
    (
        f"{CHAT}/input_tokens",
        {"model": GRANITE, "messages": MESSAGES, "tools": [{"function": FUNCTION}]},
        None,
    ),
    (COMPLETIONS, CHOICES | {"echo": True}, {"prompt": ["a"], "suffix": "s"}),
    (COMPLETIONS, CHOICES, {"prompt": [[1000]]}),
    ("/generate", {"prompt": "a", "max_new_tokens": 2}, None),
    ("/generate_stream", {"max_new_tokens": 2}, {"prompt": "a"}),
    ("/v1/responses", RESPONSE | {"metadata": {"k": "v"}, "include": ["x"], "stream": True}, None),
    ("/v1/responses", RESPONSE | {"truncation": "auto"}, {"input": ITEMS, "text": TEXT_FORMAT}),
    ("/v1/responses", RESPONSE, {"previous_response_id": "r", "input": [{"id": "msg_1"}]}),
    ("/v1/responses", RESPONSE, {"conversation": "c"}),
    ("/v1/responses", RESPONSE, {"input": AGENT_ITEMS}),
    ("/v1/responses/compact", {"model": SMOL, "max_output_tokens": 1}, {"instructions": "i"}),
    ("/v1/responses/input_tokens", {"model": SMOL}, {"input": ITEMS, "instructions": "i"}),
    ("/v1/conversations", {}, {"items": [user("Hi")]}),
    ("/v1/messages", SHORT, MESSAGE_FIELDS),
    ("/v1/messages/count_tokens", SHORT | {"model": GRANITE}, {"messages": [user([LETTER])]}),
    ("/v1/embeddings", {"model": "averages", "input": ["a"]}, None),
    ("/v1/embeddings", {"model": "refuses", "input": "a"}, {"input": ["a"], "prompt_name": "p"}),
    ("/v1/embeddings", {"model": "averages"}, {"input": [[58040]]}),  # 128 spaces
    ("/v1/rerank", RERANK, {"query": "a", "documents": [{"text": "a"}]}),
    ("/v2/rerank", RERANK, {"rank_fields": ["text"]}),
    ("/rerank", RERANK, {"instruction": ""}),
    ("/tokenize", {"model": SMOL, "text": ["a"]}, None),
    ("/tokenize", {"encoding": "cl100k_base", "text": "a"}, None),
    ("/tokenize", {"model": SMOL, "return_token_strs": True}, {"prompt": "a"}),
    ("/tokenize", {"model": SMOL}, {"messages": [user("a")]}),
    ("/detokenize", {"model": SMOL}, {"tokens": [1000]}),
    ("/detokenize", {"model": SMOL, "token_ids": [1000]}, None),
    ("/detokenize", {"encoding": "cl100k_base"}, {"token_ids": [58040]}),
]
FORM_ROUTES = ("/v1/audio/transcriptions", "/v1/audio/translations")
# Their fields have bounds of their own, which tests/work/test_data_dir.py holds them to.
STORING_ROUTES = (
    "/v1/files",
    "/v1/uploads",
    "/v1/batches",
    "/v1/vector_stores",
    "/v1/conversations",
)
FILLERS = {
    "prose": "The clerk in Zürich filed it. ",
    "wide prose": "The clerk filed it, and went home. " * 3000 + "😀",  # four bytes a character
    "digits": "1234567",
    "emoji": "😀",
    "chinese": "今天天气很好",
    "spaces": " ",
    "control tokens": "<|im_end|>",
    "json": "[[]],",
}
# Just within each limit that a string can meet: max_schema, max_counted_chars and max_body.
NUM_CHARS = (250_000, 990_000, 7_900_000, 31_000_000)
NUM_ITEMS = (120, 9000, 10**7)
MAX_BODY, MAX_VALUES = 31_900_000, 5_900_000


def places(value, path=()):
    if isinstance(value, str | list | dict) and path:
        yield path
    if isinstance(value, list | dict):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from places(item, (*path, key))


def fields():
    """A route, a whole body, and the name of its field that is to be inflated."""
    for route, body, additions in SAMPLES:
        for name in additions or body:
            yield route, body | {name: additions[name]} if additions else body, name


def cases():
    for route, body, name in fields():
        for path in places(body[name], (name,)):
            yield pytest.param(route, body, path, id=f"{route} {'.'.join(map(str, path))}")


def weight(value):
    if isinstance(value, list | dict):
        items = value.values() if isinstance(value, dict) else value
        return 50 + 10 * len(value) * isinstance(value, dict) + sum(map(weight, items))
    return 3 if isinstance(value, str) else 1


def long_text(filler, num_chars):
    unit = FILLERS[filler]
    count = min(num_chars // len(unit), (MAX_BODY - 2000) // len(unit.encode()))
    return f'{{"a": [{unit * count}[]]}}' if filler == "json" else unit * count


def many(value, num_items):
    item = value[0] if isinstance(value, list) else next(iter(value.values()))
    size, key_weight = len(msgspec.json.encode(item)) + 1, 10 * isinstance(value, dict)
    count = min(
        num_items, MAX_BODY // (size + key_weight), MAX_VALUES // (weight(item) + key_weight)
    )
    if isinstance(value, list):
        return [item] * count + value
    return dict.fromkeys(map(str, range(count)), item) | value


def inflations(body, path, rng):
    """A label and a body, for each way in which the value at `path` is made large."""
    body = parent = msgspec.json.decode(msgspec.json.encode(body))  # no two fields share a part
    for key in path[:-1]:
        parent = parent[key]
    value = parent[path[-1]]
    if isinstance(value, str):
        ways = [(long_text, filler, size) for filler in FILLERS for size in NUM_CHARS]
    else:
        ways = [(many, value, size) for size in NUM_ITEMS]
    for make, source, size in rng.sample(ways, NUM_WAYS):
        parent[path[-1]] = make(source, size)
        yield f"{size} of {source if make is long_text else 'it'}", msgspec.json.encode(body)


def send(server, route, data, patience_s=PATIENCE_S):
    """The status and the start of the reply; None if it took longer than a client waits."""
    deadline, start = time.monotonic() + patience_s, b""
    options = {"content": data, "timeout": patience_s, "trust_env": False}
    with (
        suppress(httpx.TimeoutException),
        httpx.stream("POST", server.url + route, **options) as reply,
    ):
        for chunk in reply.iter_raw():
            start = start or chunk
            if time.monotonic() > deadline:
                break
        return reply.status_code, start[:1000].decode(errors="replace")
    return None, ""


@pytest.fixture(scope="module")
def bulky():
    config = f"""
        encodings = ["cl100k_base"]
        [[models]]
        name = "{SMOL}"
        [[models]]
        name = "{GRANITE}"  # its template takes tools, and it is only counted
        load = "on_demand"
        [[models]]
        name = "averages"
        path = "{MINILM}"
        long_inputs = "average"
        [[models]]
        name = "refuses"
        path = "{MINILM}"
        [[models]]
        name = "{MARCO}"
        long_inputs = "average"
    """
    with Server(config=config) as server, Watch(server, SMOL) as watch:
        yield server, watch


def test_the_samples_cover_every_route_and_field_that_can_be_large(bulky):
    described = bulky[0].http.get("/openapi.json").json()
    covered = {name for _, body, more in SAMPLES for name in body | (more or {})}
    for path, methods in described["paths"].items():
        if path.startswith(STORING_ROUTES):
            continue
        if content := methods.get("post", {}).get("requestBody", {}).get("content"):
            if "multipart/form-data" in content:  # all its fields have one bound, tested below
                assert path in FORM_ROUTES
                continue
            assert path.removeprefix("/models/{name}") in {route for route, _, _ in SAMPLES}
            struct = content["application/json"]["schema"]["$ref"].rpartition("/")[2]
            for name, schema in described["components"]["schemas"][struct]["properties"].items():
                assert name in covered or not (
                    "'string'" in str(schema) or "'array'" in str(schema)
                )


def test_the_samples_are_served_while_they_are_small(bulky):
    """Else they would exercise little. Seven are unsupported, lack something or are cut."""
    bodies = {(route, msgspec.json.encode(body)): name for route, body, name in fields()}
    replies = [(name, *send(bulky[0], *sent, patience_s=60)) for sent, name in bodies.items()]
    refused = {name: start for name, status, start in replies if status != 200}
    assert set(refused) == {
        "audio",
        "suffix",
        "previous_response_id",
        "conversation",
        "input",
        "prompt_name",
        "instructions",
    }
    assert "msg_1" in refused["input"]


@pytest.mark.parametrize(("route", "body", "path"), list(cases())[:: 1 if IS_THOROUGH else 3])
def test_any_field_may_be_as_large_as_the_limits_allow(bulky, route, body, path):
    server, watch = bulky
    for label, data in inflations(body, path, random.Random(f"{route} {path}")):
        with watch.measuring() as cost:
            status, start = send(server, route, data)
        if IS_THOROUGH:
            print(f"{route} {path} {label}: {status} {cost} {start[:90]!r}")
        assert status in (200, 400, 404, None), (label, start)
        assert cost.growth < MAX_GROWTH, label
        assert cost.silence_s < MAX_SILENCE_S, label
        assert cost.restart_s < MAX_RESTART_S, label


@pytest.mark.parametrize(
    ("route", "field", "at_fault"),
    [(FORM_ROUTES[0], "file", "model"), (FORM_ROUTES[1], "prompt", "prompt")],
)
def test_a_form_may_be_as_large_as_the_limits_allow(bulky, route, field, at_fault):
    """This server has no speech model, so a file is refused only once it has been read."""
    server, watch = bulky
    parts = {"file": b"a"} | {field: b"a" * 199_000_000}
    with watch.measuring() as cost:
        reply = server.http.post(route, files=parts)
    assert (reply.status_code, reply.json()["error"]["param"]) == (400, at_fault)
    assert cost.growth < MAX_GROWTH and cost.silence_s < MAX_SILENCE_S
    assert cost.restart_s < MAX_RESTART_S


def test_twenty_at_once_take_turns(bulky):
    server, watch = bulky
    text = long_text("wide prose", 31_000_000)
    bodies = [
        (CHAT, SHORT | {"messages": [user(text)]}),
        ("/v1/embeddings", {"model": "refuses", "input": text}),
        ("/detokenize", {"encoding": "cl100k_base", "token_ids": [1000] * MAX_VALUES}),
        ("/v1/responses", RESPONSE | {"truncation": "auto", "input": [user(text), user("Hi")]}),
    ]
    sent = [(route, msgspec.json.encode(body)) for route, body in bodies] * 5
    with watch.measuring() as cost, ThreadPoolExecutor(len(sent)) as crowd:
        statuses = list(crowd.map(lambda each: send(server, *each, patience_s=600)[0], sent))
    assert statuses == [400, 400, 200, 200] * 5
    assert cost.growth < 1.5e9
