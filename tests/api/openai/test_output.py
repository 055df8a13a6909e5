"""What comes back, streamed and whole."""

import json
import math
import socket
import time

import httpx
import pytest

from tests.support.server import (
    CHAT,
    COMPLETIONS,
    GPT2,
    SMOL,
    T5,
    Server,
    streamed_text,
    text_of,
    user,
)
from tests.support.tiny import EOS

STORY = {"model": GPT2, "prompt": "The old lighthouse keeper", "temperature": 0, "max_tokens": 20}


@pytest.mark.parametrize("eos", [EOS, ord("a"), ord("b"), ord("c")])
def test_any_eos_ends_the_output(server, eos):
    reply = server.complete(model="tuned", logit_bias={eos: 100})
    assert (text_of(reply), reply["choices"][0]["finish_reason"]) == ("", "stop")
    assert reply["usage"]["completion_tokens"] == 1


def test_a_stop_is_found_anywhere_and_never_leaks(server):
    whole = text_of(server.post(COMPLETIONS, **STORY))
    for start, length in [(2, 1), (6, 2), (9, 9), (20, 14)]:
        stop = whole[start : start + length]
        body = STORY | {"stop": ["@1", "@2", "@3", "@4", stop]}
        reply = server.post(COMPLETIONS, **body)
        assert text_of(reply) == whole[: whole.index(stop)]
        assert reply["choices"][0]["finish_reason"] == "stop"
        assert reply["usage"]["completion_tokens"] < 20
        assert streamed_text(server.chunks(COMPLETIONS, **body)) == text_of(reply)


def test_text_that_was_no_stop_is_sent(server):
    whole = text_of(server.post(COMPLETIONS, **STORY))
    stops = [whole[3:12] + "@", whole[-5:] + "@"]
    assert streamed_text(server.chunks(COMPLETIONS, **STORY, stop=stops)) == whole


@pytest.mark.parametrize(
    ("model", "prompt", "expected"),
    [
        (SMOL, "🎉🎉🎉🎉🎉🎉", "🎉🎉"),
        (T5, "translate English to German: The house is wonderful.", "Das Haus ist "),
    ],
)
def test_the_stream_is_the_whole(server, model, prompt, expected):
    body = {"model": model, "prompt": prompt, "temperature": 0, "max_tokens": 12}
    whole = text_of(server.post(COMPLETIONS, **body))
    assert whole.startswith(expected)
    assert streamed_text(server.chunks(COMPLETIONS, **body)) == whole


def test_each_choice_opens_with_its_role_and_finishes_once(server):
    chunks = server.chunks(
        CHAT, model="tiny", messages=[user("x")], n=3, max_tokens=5, ignore_eos=True
    )
    assert len({chunk["id"] for chunk in chunks}) == 1
    assert not any("usage" in chunk for chunk in chunks)
    for index in range(3):
        own = [c for chunk in chunks for c in chunk["choices"] if c["index"] == index]
        assert [c["delta"].get("role") for c in own] == ["assistant"] + [None] * (len(own) - 1)
        assert [c["finish_reason"] for c in own] == [None] * (len(own) - 1) + ["length"]


def test_sse_framing(server):
    text = "a\u2028b\u2029c\x85d\r\n"
    body = {"model": "tiny", "prompt": text, "echo": True, "max_tokens": 0, "stream": True}
    reply = server.http.post(COMPLETIONS, json=body | {"stream_options": {"include_usage": True}})
    assert reply.headers["content-type"] == "text/event-stream; charset=utf-8"
    assert reply.headers["x-accel-buffering"] == "no"
    *events, done, rest = reply.text.split("\n\n")
    assert (done, rest) == ("data: [DONE]", "")
    assert all(event.startswith("data: ") and len(event.splitlines()) == 1 for event in events)
    *chunks, last = (json.loads(event[6:]) for event in events)
    assert streamed_text(chunks) == text
    assert all(chunk["usage"] is None for chunk in chunks)
    assert (last["choices"], last["usage"]["prompt_tokens"]) == ([], 1 + len(text.encode()))


def test_usage_is_exact_and_counts_the_cache(server):
    messages = [user("Usage is exact. " * 20)]
    counted = server.post(f"{CHAT}/input_tokens", messages=messages)["input_tokens"]
    first, second = (server.chat(messages=messages, n=2, ignore_eos=True)["usage"] for _ in "12")
    assert (first["prompt_tokens"], first["completion_tokens"]) == (counted, 16)
    assert first["total_tokens"] == counted + 16
    assert first["prompt_tokens_details"]["cached_tokens"] <= 32  # the template's system turn
    assert second["prompt_tokens_details"]["cached_tokens"] == (counted - 1) // 16 * 16


def test_logprobs_are_the_models_own(server):
    def first(**options):
        reply = server.chat(max_tokens=1, logprobs=True, top_logprobs=5, **options)
        return reply["choices"][0]["logprobs"]["content"][0]

    plain, biased = first(), first(temperature=0.2, logit_bias={"30000": 100})
    assert plain["top_logprobs"][0] == {key: plain[key] for key in ("token", "logprob", "bytes")}
    assert -9999 <= biased["logprob"] < -8
    for ours, theirs in zip(plain["top_logprobs"], biased["top_logprobs"], strict=True):
        assert math.isclose(ours["logprob"], theirs["logprob"], abs_tol=0.2)


def test_logprob_bytes_spell_the_text(server):
    body = {"model": "tiny", "messages": [user("x")], "max_tokens": 30, "logprobs": True, "seed": 1}
    body["logit_bias"] = dict.fromkeys(range(256, 272), -100)
    choice = server.post(CHAT, **body)["choices"][0]
    entries = choice["logprobs"]["content"]
    spelled = bytes(byte for entry in entries for byte in entry["bytes"])
    assert (len(entries), spelled.decode(errors="replace")) == (30, choice["message"]["content"])
    streamed = [c["logprobs"] for chunk in server.chunks(CHAT, **body) for c in chunk["choices"]]
    assert [e["bytes"] for part in streamed if part for e in part["content"]] == [
        entry["bytes"] for entry in entries
    ]


@pytest.mark.parametrize("max_tokens", [0, 1])
def test_echo_scores_the_prompt_even_when_it_is_cached(server, max_tokens):
    prompt = "One, two, three, four. " * 20
    replies = [
        server.complete(prompt, model=GPT2, echo=True, logprobs=1, max_tokens=max_tokens)
        for _ in range(2)
    ]
    cold, cached = (reply["choices"][0]["logprobs"] for reply in replies)
    assert len(cold["tokens"]) == replies[0]["usage"]["prompt_tokens"] + max_tokens
    assert "".join(cold["tokens"]) == text_of(replies[0])
    assert cold["text_offset"] == [
        len("".join(cold["tokens"][:i])) for i in range(len(cold["tokens"]))
    ]
    assert (cold["token_logprobs"][0], cold["top_logprobs"][0]) == (None, None)
    assert cached["token_logprobs"][1:] == pytest.approx(cold["token_logprobs"][1:], abs=1e-3)
    assert cold["token_logprobs"][-10] > -0.5  # by now it has seen the pattern


def test_an_encoder_decoder_cannot_score_its_prompt(server):
    assert (
        server.refusal(COMPLETIONS, model=T5, prompt="x", echo=True, logprobs=0)["param"] == "echo"
    )


@pytest.fixture(scope="module")
def one_place(quick_model):
    """A server that runs one sequence at a time, of a length that would take many minutes."""
    env = {"INHOUSE_MAX_RUNNING": "1", "INHOUSE_MAX_QUEUE": "2", "INHOUSE_PING_INTERVAL": "0.3"}
    with Server(quick_model, env=env) as running:
        yield running


def send_and_hold(server, **body):
    """Send a request on a bare socket, and read nothing."""
    data = json.dumps({"prompt": "x", "max_tokens": 390_000, "ignore_eos": True} | body).encode()
    url = httpx.URL(server.url)
    link = socket.socket()
    link.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
    link.connect((url.host, url.port))
    head = f"POST {COMPLETIONS} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(data)}\r\n\r\n"
    link.sendall(head.encode() + data)
    time.sleep(0.5)
    return link


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_frees_its_place(one_place, stream):
    send_and_hold(one_place, stream=stream).close()
    assert one_place.complete(max_tokens=2, ignore_eos=True)["usage"]["completion_tokens"] == 2


def test_a_reader_that_does_not_read_holds_up_nobody(one_place):
    with send_and_hold(one_place, stream=True, max_tokens=1500, logprobs=5):
        assert one_place.complete(max_tokens=2, ignore_eos=True)["usage"]["completion_tokens"] == 2


def test_while_a_model_is_busy(one_place):
    with send_and_hold(one_place), send_and_hold(one_place, stream=True) as waiting:
        full = one_place.http.post(COMPLETIONS, json={"prompt": "x"})
        assert (full.status_code, full.headers["retry-after"]) == (503, "1")
        assert one_place.post("/tokenize", text="abc")["count"] == 4
        assert one_place.post(f"{CHAT}/input_tokens", messages=[user("x")])["input_tokens"] > 1
        received = b""
        while b": ping\n\n" not in received:  # only a silent stream gets these
            received += waiting.recv(4096)
        assert b"data:" not in received
    time.sleep(0.5)


def test_a_cache_salt_keeps_prefixes_apart(server):
    def cached(salt):
        reply = server.complete("salted " * 9, model="tiny", max_tokens=1, cache_salt=salt)
        return reply["usage"]["prompt_tokens_details"]["cached_tokens"]

    assert [cached("a"), cached("b"), cached("a")] == [0, 0, 48]
