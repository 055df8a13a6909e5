"""A reply that breaks what its request asked for is an error, whatever the engine."""

import json

import pytest

from tests.support.mock_engine import chunk
from tests.support.server import CHAT, COMPLETIONS, text_of, user
from tests.upstream.replies import CITY, RAIN, TOOLS, called, calls, says, shaped

STRICT = [{"type": "function", "function": {"name": "sun", "parameters": CITY, "strict": True}}]
TREE = {"anyOf": [{"type": "null"}, {"type": "array", "items": {"$ref": "#"}, "maxItems": 2}]}


@pytest.mark.parametrize(
    ("fields", "script", "param"),
    [
        ({"tools": TOOLS, "tool_choice": "required"}, says("Nei"), "tool_choice"),
        ({"tools": TOOLS, "tool_choice": RAIN}, calls("sun"), "tool_choice"),
        ({"tools": TOOLS, "tool_choice": "none"}, calls("sun"), "tool_choice"),
        ({"tools": TOOLS, "tool_choice": "required"}, calls("snow"), "tool_choice"),
        ({"tools": TOOLS, "tool_choice": RAIN, "stop": [*"eVWXY"]}, says("Nei"), "tool_choice"),
        ({"tools": STRICT}, calls("sun", arguments='{"by":"Oslo"}'), "tools[0].strict"),
        ({"logprobs": True}, says("Nei"), "logprobs"),
        ({"response_format": {"type": "json_object"}}, says("Nei"), "response_format"),
        ({"max_reasoning_tokens": 1}, [chunk(reasoning="m")] * 99, "max_reasoning_tokens"),
    ],
)
def test_a_broken_promise_is_never_a_normal_finish(gateway, mocks, fields, script, param):
    mocks["vllm"].script = script
    body = {"model": "vllm", "messages": [user("x")]} | fields
    assert gateway.refusal(CHAT, 502, **body)["param"] == param
    stream = gateway.http.post(CHAT, json=body | {"stream": True}).text
    assert "upstream_failed" in stream
    assert ('"finish_reason":"' in stream, "[DONE]" in stream) == (False, False)


def test_where_only_one_call_may_come_the_first_is_kept(gateway, mocks):
    mocks["other"].script = calls("sun", "rain")
    reply = gateway.chat(model="other", tools=TOOLS, parallel_tool_calls=False)
    assert called(reply) == [("sun", {"city": "Tromsø"})]
    mocks["other"].script[1] = chunk("length")
    reply = gateway.chat(model="other", tools=TOOLS, parallel_tool_calls=False)
    assert reply["choices"][0]["finish_reason"] == "tool_calls"


def test_a_missing_choice_or_echo_is_an_error(gateway, mocks):
    mocks["other"].script = [{"choices": [{"text": "!", "finish_reason": "stop"}]}]
    body = {"model": "other", "prompt": "Grüß dich"}
    assert "fewer choices" in gateway.refusal(COMPLETIONS, 502, n=2, **body)["message"]
    assert gateway.refusal(COMPLETIONS, 502, echo=True, **body)["param"] == "echo"


def test_a_reply_that_its_limit_cut_short_breaks_no_promise(gateway, mocks):
    mocks["other"].script = says('{"ci', finish="length")
    for fields in ({"response_format": shaped(CITY)}, {"tools": TOOLS, "tool_choice": "required"}):
        assert gateway.chat(model="other", **fields)["choices"][0]["finish_reason"] == "length"


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        (CITY, {"city": "東京"}, [{}, {"city": 1}, {"city": "a", "b": 1}, []]),
        (TREE, [[None], []], [[[1]], [None] * 3]),
        ({"type": "integer", "minimum": 2, "exclusiveMaximum": 4}, 2.0, [1, 4, 2.5, True]),
        ({"type": ["string", "null"], "maxLength": 2}, "😀😀", ["abc"]),
        ({"prefixItems": [{"const": "é"}], "items": {"enum": [1]}}, ["é", 1], [["e"], ["é", 2]]),
        ({"patternProperties": {"a": {}}, "additionalProperties": False}, {"ab": 1}, []),
        ({"$ref": "#/nowhere"}, 1, []),
    ],
)
def test_a_text_is_held_to_its_schema(gateway, mocks, schema, good, bad):
    body = {"model": "other", "messages": [user("x")], "response_format": shaped(schema)}
    mocks["other"].script = says(json.dumps(good))
    assert json.loads(text_of(gateway.post(CHAT, **body))) == good
    for value in bad:
        mocks["other"].script = says(json.dumps(value))
        assert gateway.refusal(CHAT, 502, **body)["param"] == "response_format"
