"""What a request can ask of an upstream model beyond OpenAI's chat fields, at the upper seam."""

import asyncio
import json
import socket
from contextlib import aclosing

import pytest

from gateway.contract.errors import InvalidRequest
from gateway.contract.events import Accepted, Finished, Text, only
from gateway.contract.requests import Chat, Format, Message, Prompts, Request, TextPart
from gateway.settings import ModelSettings
from gateway.upstream import replicas
from gateway.upstream.estimate import Estimate
from gateway.upstream.model import UpstreamModel
from tests.upstream.replies import ollama_lines, ollama_says, says

CHAT = Chat(messages=[Message("user", [TextPart("Hei")])])
GAP = Prompts(prompts=["før"], suffix="etter")


class Letters:
    """A tokenizer whose tokens are characters."""

    def encode_each(self, texts, _):
        return [[[*map(ord, text)]] for text in texts]


def run(mock, window=None, others=(), **fields):
    async def collect():
        settings = ModelSettings(name="m", path="m", upstream=[mock.url, *others])
        tokenizer = window and Letters()
        model = UpstreamModel(settings, window, tokenizer, Estimate(tokenizer), 45, 30)
        try:
            async with aclosing(model.generate(Request(**{"input": CHAT} | fields))) as events:
                return [event async for event in events]
        finally:
            await model.close()

    return asyncio.run(collect())


def test_max_tokens_shrinks_to_a_known_window(mocks):
    [accepted] = only(Accepted, run(mocks["other"], 50, max_tokens=99, max_tokens_may_shrink=True))
    assert mocks["other"].bodies[0]["max_tokens"] == 50 - accepted.prompt_tokens
    with pytest.raises(InvalidRequest, match="maximum context length"):
        run(mocks["other"], accepted.prompt_tokens, max_tokens=99, max_tokens_may_shrink=True)


@pytest.mark.parametrize(
    ("name", "refusal"),
    [
        ("vllm", (400, [json.dumps({"error": "past the maximum context length"}).encode()])),
        ("tgi", (200, [{"error": "Input validation error: `max_new_tokens` must be <= 512"}])),
    ],
)
def test_max_tokens_is_left_to_an_engine_whose_window_is_smaller(mocks, name, refusal):
    mock = mocks[name]
    mock.answer = lambda body: refusal if "max_tokens" in body else (200, says("ø"))
    events = run(mock, max_tokens=999, max_tokens_may_shrink=True)
    assert (len(only(Accepted, events)), only(Text, events)[0].text) == (1, "ø")
    with pytest.raises(InvalidRequest, match="context_length_exceeded"):
        run(mock, max_tokens=999)
    mock.answer = lambda _: refusal
    with pytest.raises(InvalidRequest, match="context_length_exceeded"):
        run(mock, max_tokens=999, max_tokens_may_shrink=True)


@pytest.mark.parametrize(
    "words",
    [
        "This model's maximum context length is 512 tokens. However, you requested 1099 tokens "
        "(100 in the messages, 999 in the completion).",
        "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 512. Given: 100 "
        "`inputs` tokens and 999 `max_new_tokens`",
    ],
)
def test_max_tokens_shrinks_to_the_room_that_the_engine_names(mocks, words):
    refusal = 400, [json.dumps({"error": words}).encode()]
    mocks["other"].answer = lambda body: refusal if body["max_tokens"] == 999 else (200, says("ø"))
    run(mocks["other"], max_tokens=999, max_tokens_may_shrink=True)
    assert [body["max_tokens"] for body in mocks["other"].bodies] == [999, 412]


def test_a_replica_that_hangs_when_asked_what_it_is_goes_last(mocks, monkeypatch):
    monkeypatch.setattr(replicas, "PROBE_S", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as hung:
        others = [f"http://127.0.0.1:{hung.getsockname()[1]}/{name}/v1" for name in "abc"]
        assert only(Text, run(mocks["other"], others=others))[0].text == "Hello"


def ends_with(**fields):
    return [{"choices": [{"delta": {}, "finish_reason": "stop", **fields}]}]


@pytest.mark.parametrize(
    ("name", "script", "stop"),
    [
        ("vllm", ends_with(stop_reason="終"), "終"),
        ("vllm", ends_with(stop_reason=151645), None),
        ("inhouse", ends_with(stop_reason="<|im_end|>"), None),
        ("other", says("a終b"), "終"),
        ("ollama", ollama_says("a終b"), "終"),
        ("llama", says("a終b"), "終"),
        ("llama", says("ab"), None),
    ],
)
def test_the_stop_string_is_named(mocks, name, script, stop):
    mocks[name].script = script
    assert only(Finished, run(mocks[name], stop=["x", "終"], must_name_stop=True)) == [
        Finished(0, "stop", stop)
    ]


def test_a_suffix_goes_only_where_it_is_honoured(mocks):
    mocks["ollama"].script = ollama_lines({"response": "ø"})
    for name in ("inhouse", "ollama"):
        run(mocks[name], input=GAP)
        assert mocks[name].bodies[0]["suffix"] == "etter"
    assert mocks["ollama"].bodies[0]["raw"] is False
    mocks["ollama"].refuse(400, {"error": "library/m:latest does not support insert"})
    for name in ("vllm", "tgi", "llama", "other", "ollama"):
        with pytest.raises(InvalidRequest) as raised:
            run(mocks[name], input=GAP)
        assert raised.value.param == "suffix"


def test_a_completions_schema(mocks):
    fields = {"input": Prompts(prompts=["x"]), "format": Format(schema={"enum": [1]})}
    mocks["llama"].script = says("1")
    run(mocks["llama"], **fields)
    assert mocks["llama"].bodies[0]["json_schema"] == {"enum": [1]}
    with pytest.raises(InvalidRequest, match="response_format"):
        run(mocks["tgi"], **fields)
