"""A real llama.cpp as an upstream. TEST_LLAMA_SERVER names the program, TEST_GGUF its models."""

import json
import os
import socket
import subprocess
from contextlib import contextmanager, suppress

import httpx
import pytest

from tests.clients.installed import INHOUSE
from tests.support.server import CHAT, GRANITE, Server, streamed_text, text_of, user, wait_for

PROGRAM, GGUF = os.environ.get("TEST_LLAMA_SERVER"), os.environ.get("TEST_GGUF")
pytestmark = pytest.mark.skipif(not (PROGRAM and GGUF), reason="llama-server is not on the PATH")

CITY = {"type": "object", "properties": {"city": {"enum": ["Oslo", "Lima"]}}, "required": ["city"]}


@contextmanager
def llama_server(file, flags):
    """Yields the lines of a model's entry."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    flags += f" --host 127.0.0.1 --port {port} --offline -c 1024 -np 1 --api-key theirs"

    def is_up():
        assert engine.poll() is None
        with suppress(httpx.HTTPError):
            return httpx.get(f"http://127.0.0.1:{port}/health", trust_env=False).is_success

    with subprocess.Popen([PROGRAM, "-m", f"{GGUF}/{file}", *flags.split()]) as engine:
        try:
            wait_for(is_up, 120)
            yield f"upstream = 'http://127.0.0.1:{port}/v1'\nupstream_key = 'theirs'\n"
        finally:
            engine.kill()


@pytest.fixture(scope="module")
def front():
    with (
        llama_server("granite.gguf", "--jinja") as chat,
        llama_server("smol.gguf", "--embeddings --pooling last") as vectors,
    ):
        config = f"[[models]]\nname = 'llama'\n{chat}tokenizer = '{GRANITE}'\nmax_context = 1024\n"
        config += f"[[models]]\nname = 'unchecked'\n{chat}[[models]]\nname = 'vectors'\n{vectors}"
        with Server(config=config, command=[INHOUSE]) as server:
            yield server


def test_chat_and_its_usage(front):
    body = {
        "messages": [user("What is the capital of France?")],
        "temperature": 0,
        "max_tokens": 12,
    }
    reply = front.post(CHAT, logprobs=True, top_logprobs=2, **body)
    assert "Paris" in text_of(reply)
    assert (
        reply["usage"]["prompt_tokens"]
        == front.post(f"{CHAT}/input_tokens", **body)["input_tokens"]
    )
    assert len(reply["choices"][0]["logprobs"]["content"][0]["top_logprobs"]) == 2
    assert "Paris" in streamed_text(front.chunks(CHAT, **body))


def test_a_completion_and_an_embedding(front):
    assert "4" in text_of(front.complete("1, 2, 3,", max_tokens=3))
    [vector] = front.client.embeddings.create(model="vectors", input="Hello").data
    assert len(vector.embedding) == 576


def test_a_tool_call_and_a_schema(front):
    tool = {"type": "function", "function": {"name": "get_weather", "parameters": CITY}}
    [choice] = front.chat("What is the weather in Oslo?", tools=[tool], max_tokens=40)["choices"]
    [call] = choice["message"]["tool_calls"]
    assert (choice["finish_reason"], json.loads(call["function"]["arguments"])) == (
        "tool_calls",
        {"city": "Oslo"},
    )
    shape = {
        "format": {
            "type": "json_schema",
            "name": "city",
            "schema": CITY | {"additionalProperties": False},
        }
    }
    response = front.client.responses.create(
        model="llama",
        input="Norway's capital, as JSON.",
        text=shape,
        temperature=0,
        max_output_tokens=40,
    )
    assert set(json.loads(response.output_text)) == {"city"}


@pytest.mark.parametrize("model", ["llama", "unchecked"])
def test_too_long_a_prompt_is_the_same_error_whoever_finds_it(front, model):
    error = front.refusal(CHAT, model=model, messages=[user("word " * 2000)])
    assert error["code"] == "context_length_exceeded"
    assert error["message"].startswith("This model's maximum context length is")


def test_more_choices_than_it_has_slots(front):
    options = {"n": 2, "seed": -1, "temperature": 2, "max_tokens": 8, "echo": True}
    first, again = (front.complete("1, 2, 3,", **options) for _ in range(2))
    texts = [choice["text"] for choice in first["choices"]]
    assert (len(set(texts)), first["choices"]) == (2, again["choices"])
    assert all(text.startswith("1, 2, 3,") for text in texts)
    assert first["usage"]["prompt_tokens"] == 8


def test_a_stop_string_keeps_the_prompts_count(front):
    ask = {"model": "unchecked", "content": "What is the capital of France?", "max_tokens": 12}
    whole, cut = front.chat(**ask), front.chat(stop="aris", **ask)
    assert text_of(cut) == text_of(whole).partition("aris")[0] != text_of(whole)
    assert cut["usage"]["prompt_tokens"] == whole["usage"]["prompt_tokens"]


def test_text_that_only_begins_a_stop_string_is_kept(front):
    whole, kept = (
        front.complete("1, 2, 3, 4, 5, 6,", max_tokens=5, **f) for f in ({}, {"stop": ", 8x"})
    )
    assert text_of(kept) == text_of(whole) == " 7, 8"


def test_what_it_would_ignore(front):
    reply = front.chat("Say hello.", response_format={"type": "json_object"})
    assert text_of(reply).lstrip().startswith("{")
    assert front.complete("1, 2, 3,", max_tokens=1, logprobs=0)["choices"][0]["logprobs"]["tokens"]
    messages = [user("Count to five."), {"role": "assistant", "content": "1, 2,"}]
    assert front.refusal(CHAT, messages=messages)["param"] == "messages"
    assert text_of(front.chat(messages=messages, continue_final_message=True)).startswith(" 3")
