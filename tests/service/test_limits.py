"""Each limit refuses quickly, and says its name."""

import asyncio
import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from adapters.system.helpers import in_helper
from gateway.contract.errors import InvalidRequest, Unavailable
from gateway.contract.events import Text
from gateway.contract.requests import Prompts, Request
from gateway.server.process import NUM_HELPER_THREADS
from gateway.service import json_size
from gateway.service.room import LARGE_BYTES, Room
from gateway.service.whole_replies import WholeReplies
from gateway.settings import Limits
from tests.support.server import CHAT, COMPLETIONS, Server, user, wait_for

TOOLS = [{"type": "function", "function": {"name": f"tool{index}"}} for index in range(513)]
LARGE_SCHEMA = {
    "type": "json_schema",
    "json_schema": {"name": "x", "schema": {"enum": ["x" * 300_000]}},
}


@pytest.mark.parametrize(
    ("limit", "path", "body"),
    [
        ("max_json_depth", CHAT, {"metadata": json.loads("[" * 129 + "]" * 129)}),
        ("max_choices", COMPLETIONS, {"prompt": ["x"] * 5, "n": 128}),
        ("max_counted_chars", "/tokenize", {"text": "x" * 8_000_001}),
        (
            "max_counted_chars",
            f"{CHAT}/input_tokens",
            {"chat_template_kwargs": {"x": "x" * 8_000_000}},
        ),
        ("max_json_values", CHAT, {"metadata": [[]] * 121_000}),
        (
            "max_whole_reply",
            COMPLETIONS,
            {"prompt": "x" * 4000, "echo": True, "logprobs": 5, "n": 30},
        ),
        (
            "max_whole_reply",
            COMPLETIONS,
            {"prompt": "x", "logprobs": 5, "n": 128, "max_tokens": 4000, "ignore_eos": True},
        ),
        ("2000000000", CHAT, {"chat_template_kwargs": {"documents": [{"text": "x"}] * 20_000}}),
        ("max_stops", CHAT, {"stop": list(map(str, range(129)))}),
        ("max_stop_length", CHAT, {"stop": "x" * 1025}),
        ("max_tools", CHAT, {"tools": TOOLS}),
        ("max_schema", CHAT, {"response_format": LARGE_SCHEMA}),
    ],
)
def test_a_limit_is_named(server, limit, path, body):
    assert limit in server.refusal(path, model="tiny", messages=[user("x")], **body)["message"]


def test_a_name_counts_for_each_result_that_repeats_it(server):
    call = {"id": "c", "function": {"name": "a" * 300_000, "arguments": "{}"}}
    results = [{"role": "tool", "tool_call_id": "c", "content": ""}] * 30
    messages = [user("x"), {"role": "assistant", "tool_calls": [call]}, *results]
    error = server.refusal(f"{CHAT}/input_tokens", model="tiny", messages=messages)
    assert "max_counted_chars" in error["message"]


def depth_of(value):
    children = list(value.values()) if isinstance(value, dict) else value
    return 1 + max(map(depth_of, children), default=0) if isinstance(children, list) else 0


def weight_of(value):
    if isinstance(value, str):
        return json_size.STRING_WEIGHT - 1
    children = [*value, *value.values()] if isinstance(value, dict) else value
    keys = (json_size.KEY_WEIGHT - json_size.STRING_WEIGHT + 1) * (len(children) - len(value))
    commas = max(0, len(value) - 1)
    return json_size.CONTAINER_WEIGHT - 1 + keys + commas + sum(map(weight_of, children))


TEXT = st.text('[]{},:"\\a', max_size=6)


@given(
    st.recursive(TEXT, lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner)),
    st.integers(1, 9),
)
def test_json_is_measured_exactly_whatever_strings_hold_and_wherever_it_is_cut(value, chunk):
    value = [value]
    data, depth, weight = json.dumps(value).encode(), depth_of(value), weight_of(value)

    def weigh(max_json_depth=depth, max_json_values=weight):
        limits = Limits(max_json_depth=max_json_depth, max_json_values=max_json_values)
        with patch.object(json_size, "CHUNK", chunk):
            return json_size.weigh(data, limits, "it")

    assert weigh() == weight
    with pytest.raises(InvalidRequest, match="max_json_depth"):
        weigh(max_json_depth=depth - 1)
    with pytest.raises(InvalidRequest, match="max_json_values"):
        weigh(max_json_values=weight - 1)


@given(st.lists(st.text('[]{},"\\a', max_size=30)), st.integers(1, 9))
def test_abridging_replaces_long_strings_and_nothing_else(texts, chunk):
    data = json.dumps(texts).encode()
    with patch.multiple(json_size, CHUNK=chunk, LONG_STRING=12):
        abridged = json_size.abridge(data)
    expected = ["(a long text)" if len(json.dumps(text)) - 2 > 12 else text for text in texts]
    assert json.loads(abridged or data) == expected


@pytest.fixture(scope="module")
def impatient(quick_model):
    limits = {"BODY_TIMEOUT": "1", "SEND_TIMEOUT": "1", "MAX_COUNTED_CHARS": "2000"}
    with Server(quick_model, env={f"INHOUSE_{k}": v for k, v in limits.items()}) as running:
        yield running


def connect(server, data):
    link, url = socket.socket(), httpx.URL(server.url)
    link.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
    link.settimeout(30)
    link.connect((url.host, url.port))
    link.sendall(data)
    return link


def post(body, length=None):
    length = length or len(body)
    head = f"POST {COMPLETIONS} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n\r\n"
    return (head + body).encode()


def read_to_end(link):
    with link, link.makefile("rb") as stream:
        return stream.read()


def test_a_lower_limit_on_counting_leaves_prompts_whole(impatient):
    turns = [user("x" * 1500), {"role": "assistant", "content": "y" * 1500}, user("z")]
    assert impatient.refusal(f"{CHAT}/input_tokens", messages=turns)["code"] == "limit_exceeded"
    num_tokens = impatient.chat(messages=turns)["usage"]["prompt_tokens"]
    response = impatient.post("/v1/responses", input=turns, truncation="auto", max_output_tokens=1)
    assert response["usage"]["input_tokens"] == num_tokens


def test_a_response_can_be_cancelled_while_it_holds_the_room(impatient):
    body = {"input": "x", "background": True, "ignore_eos": True, "max_output_tokens": 300_000}
    sent = [impatient.post("/v1/responses", **body, metadata={"k": "v" * 20_000_000}) for _ in "ab"]
    for response in sent:
        assert impatient.post(f"/v1/responses/{response['id']}/cancel")["status"] == "cancelled"


def test_whole_replies_are_bounded_together():
    async def main():
        replies, request = WholeReplies(10_000), Request(input=Prompts(prompts=["x"]))

        async def keep(num_chars):
            async def events():
                yield Text(0, "x" * num_chars)
                await asyncio.sleep(0.01)

            return len([event async for event in replies.watch(request, events())])

        results = await asyncio.gather(*map(keep, [2400] * 5 + [10]), return_exceptions=True)
        assert [type(each) for each in results] == [int] * 4 + [Unavailable, int]
        assert await keep(2400) == 1

    asyncio.run(main())


def test_large_requests_leave_threads_for_small_ones():
    async def main():
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(NUM_HELPER_THREADS))
        room, is_over = Room(100), threading.Event()

        async def large():
            (await room.enter(LARGE_BYTES)).settle(LARGE_BYTES, 0)
            await in_helper(is_over.wait, 10)

        crowd = asyncio.gather(*(large() for _ in range(2 * NUM_HELPER_THREADS)))
        await asyncio.sleep(0.01)
        assert await asyncio.wait_for(in_helper(len, "small"), 5) == 5
        is_over.set()
        await crowd

    asyncio.run(main())


def test_a_body_that_never_arrives(impatient):
    reply = read_to_end(connect(impatient, post('{"prompt":', length=100)))
    assert reply.startswith(b"HTTP/1.1 400")
    assert b"body_timeout" in reply


def test_a_head_that_never_arrives(impatient):
    assert read_to_end(connect(impatient, b"POST /tokenize HTTP/1.1\r\nHo")) == b""


def test_what_is_not_http_gets_the_same_error_body(impatient):
    head, _, body = read_to_end(connect(impatient, b"hello\r\n\r\n")).partition(b"\r\n\r\n")
    assert b"x-request-id" in head
    assert set(json.loads(body)["error"]) == {"message", "type", "param", "code"}


def test_a_reader_that_has_stopped_is_dropped(impatient):
    def running():
        return impatient.http.get("/health").json()["models"][0]["running"]

    def num_dropped():
        return impatient.log.count(f"route={COMPLETIONS} status=499")

    num_before = num_dropped()
    body = {
        "prompt": "x",
        "max_tokens": 40_000,
        "ignore_eos": True,
        "stream": True,
        "logprobs": 5,
        "n": 8,
    }
    with connect(impatient, post(json.dumps(body))):
        # The link is still open, so it is the server that hangs up.
        wait_for(lambda: num_dropped() > num_before)
        wait_for(lambda: not running())
    assert "Traceback" not in impatient.log


def test_a_head_that_never_ends_is_cut_off(server):
    with connect(server, b"GET /health HTTP/1.1\r\n") as link, pytest.raises(ConnectionError):
        for _ in range(2000):
            link.sendall(b"X: " + b"x" * 10_000 + b"\r\n")
