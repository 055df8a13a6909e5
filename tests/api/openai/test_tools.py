"""Tools on the wire. `tests/generation` has the dialects and their grammars."""

import json
import re
from typing import Literal

import openai
import pytest
from pydantic import BaseModel

from tests.support.server import CHAT, GRANITE, user
from tests.support.tiny import EOS


def tool(name, parameters=None, **fields):
    return {"type": "function", "function": {"name": name, "parameters": parameters, **fields}}


def takes(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


SWITCH, RING = tool("switch", takes(on={"type": "boolean"})), tool("ring")
BODY = {
    "model": "tiny",
    "messages": [user("Hi")],
    "tools": [SWITCH, RING],
    "temperature": 0,
    "max_tokens": 160,
}
TERSE = {str(token): -100 for token in b" \t\r\n"}  # the random model likes whitespace
STOPS_SOON, GOES_ON = TERSE | {str(EOS): 100}, TERSE | {str(EOS): -100}


def choice_of(server, **body):
    return server.post(CHAT, **BODY | body)["choices"][0]


def names(choice):
    return [call["function"]["name"] for call in choice["message"].get("tool_calls", ())]


def test_each_tool_choice(server):
    required = choice_of(server, tool_choice="required", logit_bias=STOPS_SOON)
    assert (required["finish_reason"], required["message"]["content"]) == ("tool_calls", None)
    for name in ("switch", "ring"):
        assert names(choice_of(server, tool_choice=tool(name), logit_bias=GOES_ON)) == [name]
        allowed = {"mode": "required", "tools": [tool(name)]}
        choice = {"type": "allowed_tools", "allowed_tools": allowed}
        assert names(choice_of(server, tool_choice=choice, logit_bias=STOPS_SOON)) == [name]
    one = choice_of(server, tool_choice="required", parallel_tool_calls=False, logit_bias=GOES_ON)
    assert (len(names(one)), one["finish_reason"]) == (1, "tool_calls")
    assert names(choice_of(server, tool_choice="none", max_tokens=8)) == []


def test_streamed_calls_equal_whole_ones(server):
    body = {"tool_choice": "required", "logit_bias": GOES_ON, "max_tokens": 200}
    whole = choice_of(server, **body)
    choices = [chunk["choices"][0] for chunk in server.chunks(CHAT, **BODY | body)]
    assert whole["finish_reason"] == choices[-1]["finish_reason"] == "length"
    deltas = [delta for choice in choices for delta in choice["delta"].get("tool_calls", ())]
    calls = whole["message"]["tool_calls"]
    assert len({call["id"] for call in calls}) == len(calls) > 1
    for index, call in enumerate(calls):
        first, *rest = (delta for delta in deltas if delta["index"] == index)
        assert first.keys() == {"index", "id", "type", "function"}
        assert first["function"] == {"name": call["function"]["name"], "arguments": ""}
        assert all(delta.keys() == {"index", "function"} for delta in rest)
        assert all(delta["function"].keys() == {"arguments"} for delta in rest)
        assert "".join(d["function"]["arguments"] for d in rest) == call["function"]["arguments"]


def test_the_older_functions(server):
    body = {"tools": None, "functions": [RING["function"]], "function_call": {"name": "ring"}}
    choice = choice_of(server, **body)
    assert choice["message"]["function_call"] == {"name": "ring", "arguments": "{}"}
    assert (choice["finish_reason"], names(choice)) == ("function_call", [])
    messages = [
        user("Hi"),
        choice["message"],
        {"role": "function", "name": "ring", "content": "ok"},
    ]
    chunks = server.chunks(CHAT, **BODY | body | {"messages": messages})
    assert chunks[1]["choices"][0]["delta"]["function_call"]["name"] == "ring"
    assert chunks[-1]["choices"][0]["finish_reason"] == "function_call"


def test_tools_count_as_prompt_tokens(server):
    counted = server.post(CHAT + "/input_tokens", **BODY)["input_tokens"]
    assert server.post(CHAT, **BODY | {"max_tokens": 1})["usage"]["prompt_tokens"] == counted
    assert counted > server.post(CHAT + "/input_tokens", **BODY | {"tools": []})["input_tokens"]


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "string", "format": "iban"},
        {"type": "string", "pattern": "^(?!x).*$"},
        {"type": "array", "items": {"type": "boolean"}, "uniqueItems": True},
        {"oneOf": [{"type": "string"}, {"type": "string", "maxLength": 3}]},
    ],
)
def test_only_a_strict_tool_must_be_enforceable_in_full(server, schema):
    brief = TERSE | {str(token): 20 for token in b'"]'}
    body = {"tool_choice": tool("lax"), "logit_bias": brief}
    choice = choice_of(server, tools=[tool("lax", takes(value=schema))], **body)
    assert json.loads(choice["message"]["tool_calls"][0]["function"]["arguments"]).keys() == {
        "value"
    }
    tools = [RING, tool("exact", takes(value=schema), strict=True)]
    assert "the tool exact" in server.refusal(CHAT, **BODY | {"tools": tools})["message"]


@pytest.mark.parametrize(
    ("body", "param"),
    [
        ({"tools": [tool("a b")]}, "tools[0]"),
        ({"tools": [RING, RING]}, "tools[1]"),
        ({"tools": [tool("a", {"type": "string"})]}, "tools[0]"),
        ({"tools": [{"type": "web_search"}]}, "tools[0].type"),
        ({"tools": [{"type": "function"}]}, "tools[0].function"),
        ({"tools": [tool("a", {"description": "x" * 300_000})]}, "tools"),
        ({"tools": [], "tool_choice": "required"}, "tool_choice"),
        ({"tool_choice": tool("absent")}, "tool_choice"),
        ({"tool_choice": "always"}, "tool_choice"),
        ({"functions": [RING["function"]]}, "functions"),
        ({"messages": [{"role": "tool", "content": "ok"}]}, "messages[0].tool_call_id"),
    ],
)
def test_bad_tools_are_refused(server, body, param):
    assert server.refusal(CHAT, **BODY | body, stream=True)["param"] == param


def test_a_thought_goes_to_reasoning_content(server):
    messages = [user("Hi"), {"role": "assistant", "content": "<think>"}]
    body = {"model": "tiny", "messages": messages, "continue_final_message": True, "max_tokens": 4}
    body |= {"logit_bias": {str(ord("a")): 100}, "stop": "a"}
    reply = server.post(CHAT, **body)
    message = reply["choices"][0]["message"]
    assert (message["reasoning_content"], message["content"]) == ("aaaa", "")
    assert reply["usage"]["completion_tokens_details"]["reasoning_tokens"] == 4
    deltas = [chunk["choices"][0]["delta"] for chunk in server.chunks(CHAT, **body)]
    assert "".join(delta.get("reasoning_content", "") for delta in deltas) == "aaaa"


class GetWeather(BaseModel):
    """Get the current weather in a city."""

    city: str
    unit: Literal["celsius", "fahrenheit"]


def test_granite_calls_when_it_should_and_uses_the_result(granite):
    completions = granite.client.chat.completions
    tools = [openai.pydantic_function_tool(GetWeather, name="get_weather")]
    body = {"model": GRANITE, "tools": tools, "temperature": 0, "max_tokens": 48}
    greeting = completions.create(messages=[user("Hello!")], **body).choices[0].message
    assert greeting.content
    assert greeting.tool_calls is None

    messages = [user("What is the weather in Paris?")]
    with completions.stream(messages=messages, **body) as stream:
        message = stream.get_final_completion().choices[0].message
    (call,) = message.tool_calls
    assert call.function.parsed_arguments.city == "Paris"

    messages += [message, {"role": "tool", "tool_call_id": call.id, "content": "17 degrees, rain"}]
    assert "17" in completions.create(messages=messages, **body).choices[0].message.content


def test_granite_gives_each_result_to_its_own_call_on_both_routes(granite):
    owners, question = {"a": "Alice", "b": "Bob"}, user("Balance of Alice and of Bob?")
    functions = {
        i: {"name": "balance", "arguments": json.dumps({"owner": o})} for i, o in owners.items()
    }
    results, body = {"b": "999", "a": "100"}, {"temperature": 0, "tool_choice": "none"}
    messages = [
        question,
        {
            "role": "assistant",
            "tool_calls": [{"id": i, "function": f} for i, f in functions.items()],
        },
        *({"role": "tool", "tool_call_id": i, "content": text} for i, text in results.items()),
    ]
    answer = granite.post(CHAT, messages=messages, max_tokens=32, **body)["choices"][0]["message"]
    assert re.search("Alice.*100.*Bob.*999", answer["content"], re.DOTALL)
    items = [
        question,
        *({"type": "function_call", "call_id": i, **f} for i, f in functions.items()),
        *({"type": "function_call_output", "call_id": i, "output": t} for i, t in results.items()),
    ]
    (output,) = granite.post("/v1/responses", input=items, max_output_tokens=32, **body)["output"]
    assert output["content"][0]["text"] == answer["content"]
