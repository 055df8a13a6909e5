"""A client of Anthropic's Messages, and the scripts of the model that its tests use."""

import json
import re

from tests.support.families import HERMES_CALLS
from tests.support.server import user

MESSAGES = "/v1/messages"
COUNT = "/v1/messages/count_tokens"

THOUGHT, ANSWER = "Größe? 大きい", "Süß. END Rest"
SCRIPTS = {
    "answer": ANSWER,
    "thought": f"<think>\n{THOUGHT}\n</think>\n\n{ANSWER}",
    "calls": f"Moment.\n{HERMES_CALLS[1]}",
}
SCRIPT_STARTS = {"answer": 600, "thought": 700, "calls": 800}
WINDOW = 1200

WEATHER = {"name": "weather", "input_schema": {"type": "object", "additionalProperties": True}}
RING = {"name": "ring", "description": "Läutet.", "input_schema": {"type": "object"}}


def assistant(content):
    return {"role": "assistant", "content": content}


def text(words):
    return {"type": "text", "text": words}


def cue(server, script, *history, **fields):
    """A body whose prompt ends where a script starts, or at a position."""
    body = {"model": "claude-x", "max_tokens": 32_000, "temperature": 0} | fields
    length = server.post(COUNT, messages=[*history, user(".")], **body)["input_tokens"]
    padding = SCRIPT_STARTS.get(script, script) - length
    assert padding >= 0
    return body | {"messages": [*history, user("." * (1 + padding))]}


def stream(server, **body):
    reply = server.http.post(MESSAGES, json=body | {"stream": True})
    assert reply.status_code == 200, reply.text
    frames = re.findall(r"event: (\w+)\ndata: (.*)\n\n", reply.text)
    assert "".join(f"event: {name}\ndata: {data}\n\n" for name, data in frames) == reply.text
    events = [json.loads(data) for _, data in frames]
    assert [event["type"] for event in events] == [name for name, _ in frames]
    return events


def gather(events):
    """The message that a stream comes to. Its events must be in Anthropic's order."""
    start, *middle, delta, stop = [event for event in events if event["type"] != "ping"]
    assert (delta["type"], stop["type"]) == ("message_delta", "message_stop")
    blocks, block = [], None
    for event in middle:
        assert event["index"] == len(blocks)
        assert (block is None) == (event["type"] == "content_block_start")
        if block is None:
            block = event["content_block"]
        elif event["type"] == "content_block_delta":
            for field in event["delta"].keys() - {"type"}:
                block[field] = block.get(field, "") + event["delta"][field]
        else:
            if "partial_json" in block:
                block["input"] = json.loads(block.pop("partial_json"))
            blocks, block = [*blocks, block], None
    assert block is None
    return start["message"] | delta["delta"] | {"content": blocks, "usage": delta["usage"]}


def without_ids(message):
    blocks = [{key: each[key] for key in each.keys() - {"id"}} for each in message["content"]]
    return message | {"id": None, "content": blocks}


def answer(server, **body):
    """The whole reply, which must be what the stream comes to. Neither finds the other's cache."""
    whole = server.post(MESSAGES, cache_salt=f"whole {hash(str(body))}", **body)
    streamed = gather(stream(server, cache_salt=f"streamed {hash(str(body))}", **body))
    assert without_ids(streamed) == without_ids(whole)
    return whole


def relayed(server, engine, *messages, **fields):
    """The chat that the upstream is sent."""
    body = {"model": "relayed", "max_tokens": 9, "messages": messages or [user("Hi")]}
    server.post(MESSAGES, **body | fields)
    return engine.requests[-1][2]
