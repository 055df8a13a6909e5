"""The shape of each error, and its `request-id`, are checked in tests/support/spec.py."""

import json
import socket

import httpx
import pytest

from gateway.api.http import opaque
from tests.support.messages import (
    COUNT,
    MESSAGES,
    RING,
    WINDOW,
    assistant,
    cue,
    stream,
    text,
)
from tests.support.mock_engine import chunk
from tests.support.server import CHAT, user

HELLO = {"model": "actor", "max_tokens": 1, "messages": [user("Hi")]}
RELAYED = HELLO | {"model": "relayed"}
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AA=="}}
PDF = {"type": "document", "source": {"type": "base64", "data": "AA=="}}
CITED = {
    "type": "document",
    "source": {"type": "text", "data": "a"},
    "citations": {"enabled": True},
}
USE = {"type": "tool_use", "id": "a", "name": "ring", "input": {}}
RESULT = {"type": "tool_result", "tool_use_id": "a"}
ADDITION = {"type": "tool_addition", "tool": {"type": "tool_reference", "name": "sing"}}
DAMAGED = {"type": "thinking", "thinking": "", "signature": opaque.wrap("Hm") + "/"}
FORMAT = {"type": "json_schema", "schema": {"type": "object"}}


def after_call(result):
    return [user("Hi"), assistant([USE]), user([result])]


@pytest.mark.parametrize("is_streamed", [False, True])
@pytest.mark.parametrize(("length", "most"), [(WINDOW + 7, WINDOW), (WINDOW, WINDOW - 1)])
def test_too_long_a_prompt_is_refused_in_anthropics_words(served, length, most, is_streamed):
    assert served.refusal(MESSAGES, **cue(served, length), stream=is_streamed) == {
        "type": "invalid_request_error",
        "message": f"prompt is too long: {length} tokens > {most} maximum",
        "details": {"error_code": "context_length_exceeded"},
    }


def test_an_upstreams_refusal_of_a_long_prompt_has_those_words_too(served, engine):
    engine.refuse(400, {"error": {"message": "the request exceeds the available context size"}})
    assert served.refusal(MESSAGES, **RELAYED)["message"].startswith("prompt is too long: ")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"max_tokens": None}, "'max_tokens'"),
        ({"messages": []}, "'messages'"),
        ({"messages": [assistant("")]}, "says nothing"),
        ({"messages": [{"role": "user"}]}, "'messages[0].content' is required"),
        ({"messages": [user([{"type": "text"}])]}, "'messages[0].content[0].text' is required"),
        ({"messages": [user([text("a"), IMAGE])]}, "'messages[0].content[1]' is not an image"),
        (
            {"messages": after_call(RESULT | {"content": [IMAGE]})},
            "'messages[2].content[0].content[0]'",
        ),
        ({"messages": after_call(RESULT | {"status": "running"})}, "when it is done"),
        ({"messages": [user([PDF])]}, "is binary"),
        ({"messages": [user([CITED])]}, "content[0].citations"),
        ({"messages": [user([USE])]}, "'tool_use' is not served in this place"),
        ({"messages": [user([RESULT])]}, "no earlier message"),
        ({"messages": [user("Hi"), assistant([USE])]}, "a tool_result for each"),
        ({"messages": [user("Hi"), assistant([DAMAGED]), user("?")]}, "signature' is damaged"),
        ({"messages": [user("Hi"), assistant("{")], "output_format": FORMAT}, "that prefill"),
        ({"messages": [user("Hi"), assistant("A")], "thinking": {"type": "adaptive"}}, "Thinking"),
        ({"tools": [RING | {"defer_loading": True}], "tool_choice": {"type": "any"}}, "defer_"),
        ({"messages": [user("Hi"), {"role": "system", "content": [ADDITION]}]}, "not among"),
        ({"system": [IMAGE]}, "'system[0]'"),
        ({"stop_sequences": [""]}, "'stop_sequences[0]'"),
        ({"stop_sequences": ["a"] * 5000}, "'stop_sequences' comes to 5000"),
        ({"thinking": {"type": "enabled"}}, "'thinking.budget_tokens' is required"),
        ({"tools": [{"name": "ring"}]}, "'tools[0].input_schema' is required"),
        ({"tools": [{"type": "bash_20250124", "name": "bash"}]}, "an input_schema"),
        ({"tools": [{"type": "web_fetch_20250910", "name": "web_fetch"}]}, "ignored_tools"),
        ({"tools": [RING | {"allowed_callers": ["code_execution_20250825"]}]}, "'direct'"),
        ({"tools": [RING], "tool_choice": {"type": "tool", "name": "sing"}}, "'sing'"),
        ({"tool_choice": {"type": "any"}}, "give 'tools'"),
        ({"output_config": {"format": FORMAT | {"schema": {"$ref": "#/no"}}}}, "output_config"),
        ({"output_config": {"format": FORMAT}, "output_format": FORMAT}, "not both"),
        ({"context_management": {"edits": [{"type": "compact_20260112"}]}}, "edits[0]"),
        ({"mcp_servers": [{"name": "m"}]}, "'mcp_servers'"),
    ],
)
def test_a_bad_request_is_a_400_that_names_its_cause(served, change, words):
    error = served.refusal(MESSAGES, **HELLO | {"stream": True} | change)
    assert error["type"] == "invalid_request_error"
    assert words in error["message"]


@pytest.mark.parametrize(
    ("method", "path", "content", "status", "kind"),
    [
        ("POST", MESSAGES, b"{", 400, "invalid_request_error"),
        ("POST", COUNT, json.dumps(HELLO | {"model": "absent"}), 404, "not_found_error"),
        ("POST", f"{MESSAGES}/batches", b"{}", 404, "not_found_error"),
        ("POST", f"/v1{MESSAGES}", b"{}", 404, "not_found_error"),
        ("GET", MESSAGES, None, 405, "invalid_request_error"),
        pytest.param("POST", MESSAGES, b" " * 1_000_001, 413, "request_too_large", id="large"),
    ],
)
def test_each_layer_answers_in_anthropics_shape(served, method, path, content, status, kind):
    reply = served.http.request(method, path, content=content)
    assert (reply.status_code, reply.json()["error"]["type"]) == (status, kind)


def test_so_does_the_layer_that_reads_the_head(served):
    with socket.create_connection(("127.0.0.1", httpx.URL(served.url).port)) as line:
        line.sendall(b"POST /v1/messages?beta=true HTTP/1.1\r\nbroken header\r\n\r\n")
        head, _, body = line.makefile("rb").read().decode().partition("\r\n\r\n")
    assert f"\r\nrequest-id: {json.loads(body)['request_id']}\r\n" in head


def test_a_thread_is_refused_by_the_code_at_which_the_sdk_goes_on_without_one(served):
    error = served.refusal(MESSAGES, **HELLO, thread={"type": "create"})
    assert error["details"] == {"error_code": "thread_unsupported_request"}


def test_an_overloaded_upstream(served, engine):
    engine.script = [{"error": {"code": 503, "message": "busy"}}]
    reply = served.http.post(MESSAGES, json=RELAYED)
    assert (reply.status_code, reply.json()["error"]["type"]) == (503, "overloaded_error")
    assert reply.headers["retry-after"]


def test_a_stream_that_fails_ends_with_an_error_event(served, engine):
    engine.script = [chunk(content="Halb")]
    *earlier, last = stream(served, **RELAYED)
    assert (last["type"], last["error"]["type"]) == ("error", "api_error")
    assert not {"message_delta", "message_stop"} & {each["type"] for each in earlier}


@pytest.mark.parametrize(
    ("bearer", "key", "status"),
    [
        ("", "team-secret", 200),
        ("Bearer placeholder", "team-secret", 200),
        ("Bearer team-secret", "placeholder", 200),
        ("Bearer placeholder", "mistaken", 401),
        ("", "", 401),
    ],
)
def test_the_key_may_be_in_either_header(served, bearer, key, status):
    headers = {"authorization": bearer, "x-api-key": key}
    reply = served.http.post(COUNT, json=HELLO, headers=headers)
    assert reply.status_code == served.http.get("/v1/models", headers=headers).status_code == status
    if status == 401:
        assert reply.json()["error"]["type"] == "authentication_error"
        assert "mistaken" not in reply.text + served.log


def test_a_key_has_one_rate_in_both_dialects(served):
    headers = {"authorization": "", "x-api-key": "once-secret"}
    assert served.http.post(CHAT, json=HELLO, headers=headers).status_code == 200
    reply = served.http.post(MESSAGES, json=HELLO, headers=headers)
    assert (reply.status_code, reply.json()["error"]["type"]) == (429, "rate_limit_error")
    assert reply.headers["retry-after"]


def test_openapi_gives_each_route_the_errors_of_its_dialect(served):
    described = served.http.get("/openapi.json").json()

    def error_fields(path):
        content = described["paths"][path]["post"]["responses"]["default"]["content"]
        name = content["application/json"]["schema"]["$ref"].rpartition("/")[2]
        return set(described["components"]["schemas"][name]["properties"])

    for path in (MESSAGES, COUNT, CHAT):
        assert error_fields(path) == set(served.http.post(path, json={}).json())
