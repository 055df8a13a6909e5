"""Every reply's envelope and `x-request-id` are checked in tests/support/spec.py."""

import json

import openai
import pytest

from tests.support.server import CHAT, COMPLETIONS, SMOL, user

HELLO = {"model": "tiny", "messages": [user("Hello")], "max_tokens": 1}


@pytest.mark.parametrize("stream", [False, True])
def test_too_long_a_request_is_refused_in_the_words_that_clients_match(server, stream):
    with pytest.raises(openai.BadRequestError) as caught:
        server.client.completions.create(
            model="strict", prompt=[65] * 100, max_tokens=29, stream=stream
        )
    error = caught.value.body
    assert error["code"] == "context_length_exceeded"
    assert error["message"].startswith("This model's maximum context length is 128 tokens")
    for part in ("100 in the prompt", "29 in the completion", "context_length_exceeded"):
        assert part in error["message"]


def test_a_huge_prompt_is_refused_without_being_tokenized(server):
    error = server.refusal(CHAT, messages=[user("word " * 4_000_000)])
    assert error["code"] == "context_length_exceeded"
    assert "at least" in error["message"]


def test_an_unknown_model_lists_the_known_ones(server):
    error = server.refusal(CHAT, 404, **HELLO | {"model": "../../etc"})
    assert (error["code"], error["param"]) == ("model_not_found", "model")
    assert SMOL in error["message"]
    assert server.http.get("/v1/models/absent").json()["error"]["code"] == "model_not_found"


def test_the_router_answers_in_the_same_shape(server):
    assert "/v1" in server.refusal("/chat/completions", 404)["message"]
    wrong_method = server.http.get(CHAT)
    assert wrong_method.status_code == 405
    assert "POST" in wrong_method.headers["allow"]
    assert "POST" in wrong_method.json()["error"]["message"]


@pytest.mark.parametrize("chunked", [False, True])
def test_too_large_a_body(server, chunked):
    body = b" " * 32_000_001
    reply = server.http.post(CHAT, content=iter([body]) if chunked else body)
    assert reply.status_code == 413
    assert "max_body" in reply.json()["error"]["message"]


@pytest.mark.parametrize(
    ("change", "param"),
    [
        ({"temperature": 2.1}, "temperature"),
        ({"temperature": -1}, "temperature"),
        ({"temperature": "hot"}, "temperature"),
        ({"temperature": float("nan")}, "temperature"),
        ({"top_p": float("inf")}, "top_p"),
        ({"presence_penalty": 3}, "presence_penalty"),
        ({"repetition_penalty": 0}, "repetition_penalty"),
        ({"n": 0}, "n"),
        ({"max_tokens": 0}, "max_tokens"),
        ({"seed": 2**64}, "seed"),
        ({"stop": [""]}, "stop"),
        ({"top_logprobs": 21, "logprobs": True}, "top_logprobs"),
        ({"top_logprobs": 2}, "top_logprobs"),
        ({"logit_bias": {"5": 101}}, "logit_bias"),
        ({"logit_bias": {"five": 1}}, "logit_bias"),
        ({"logit_bias": {"272": 1}}, "logit_bias"),
        ({"messages": []}, "messages"),
        ({"messages": None}, "messages"),
        ({"messages": [{"content": "x"}]}, "messages[0].role"),
        ({"messages": [{"role": "robot", "content": "x"}]}, "messages[0].role"),
        ({"messages": [{"role": "user"}]}, "messages[0].content"),
        ({"messages": [user("\ud83d")]}, "messages[0].content"),
        ({"messages": [user("\udc00 x")]}, "messages[0].content"),
        ({"continue_final_message": True}, "continue_final_message"),
        ({"chat_template_kwargs": {"chat_template": "{{ 1 }}"}}, "chat_template_kwargs"),
        ({"chat_template_kwargs": {"truncation": True}}, "chat_template_kwargs"),
        (
            {"messages": [user([{"type": "image_url", "image_url": {}}])]},
            "messages[0].content[0].image_url.url",
        ),
        ({"modalities": ["text", "audio"]}, "modalities"),
        ({"web_search_options": {}}, "web_search_options"),
    ],
)
def test_a_bad_value_is_a_400_that_names_its_field(server, change, param):
    reply = server.http.post(CHAT, content=json.dumps(HELLO | {"stream": True} | change))
    assert reply.status_code == 400, reply.text
    assert reply.json()["error"]["param"] == param


@pytest.mark.parametrize(
    "change", [{"suffix": "end"}, {"best_of": 3}, {"prompt": []}, {"logprobs": 6}]
)
def test_a_bad_completion_names_its_field(server, change):
    assert server.refusal(COMPLETIONS, **{"prompt": "x"} | change)["param"] == next(iter(change))


@pytest.mark.parametrize(
    "body", [b"", b"{", b"[]", b"null", b'{"prompt": "\xff"}', b'{"x":' + b"[" * 100_000]
)
def test_a_broken_body_is_a_400(server, body):
    assert server.http.post(COMPLETIONS, content=body).status_code == 400


def test_fields_that_change_nothing_are_accepted(server):
    extra = {"user": "u", "metadata": {"a": "b"}, "service_tier": "auto", "never_heard_of": [1]}
    assert server.post(CHAT, **HELLO | extra)["usage"]["completion_tokens"] == 1


def test_each_reply_has_its_own_id(server):
    assert len({server.http.get("/health").headers["x-request-id"] for _ in range(3)}) == 3


@pytest.mark.parametrize(
    ("path", "cure"),
    [
        ("/chat/completions", "must end in /v1"),
        ("/v1/nothing", "/openapi.json"),
        ("/v1/v1/models", "twice"),
    ],
)
def test_an_unknown_route_names_the_cure_that_fits(server, path, cure):
    message = server.refusal(path, 404)["message"]
    assert cure in message
    assert ("must end in /v1" in message) == (not path.startswith("/v1"))
