"""The Responses API on a real server."""

import json
import re
from itertools import groupby
from typing import Literal

import openai
import pydantic
import pytest

from tests.support.server import CHAT, GPT2, SMOL, text_of, user, wait_for

RESPONSES = "/v1/responses"
COUNT = "/v1/responses/input_tokens"
SHORT = {"model": "tiny", "temperature": 0, "max_output_tokens": 12}
ENDLESS = {"model": SMOL, "input": "Hi", "ignore_eos": True}
SWITCH = {
    "type": "function",
    "name": "switch",
    "parameters": {
        "type": "object",
        "properties": {"on": {"type": "boolean"}},
        "required": ["on"],
        "additionalProperties": False,
    },
}


class Light(pydantic.BaseModel):
    colour: Literal["red", "green"]
    on: bool


def respond(server, **body):
    return server.post(RESPONSES, **SHORT | body)


def stream(server, **body):
    reply = server.http.post(RESPONSES, json=SHORT | body | {"stream": True})
    assert reply.status_code == 200, reply.text
    frames = re.findall(r"^event: (.*)\ndata: (.*)\n\n", reply.text, re.MULTILINE)
    events = [json.loads(data) for _, data in frames]
    assert [name for name, _ in frames] == [event["type"] for event in events]
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    return events


def order(events):
    return [kind.removeprefix("response.") for kind, _ in groupby(e["type"] for e in events)]


def answer(response):
    return response["output"][-1]["content"][0]["text"]


def assistant(text):
    return {"role": "assistant", "content": text}


def inputs(server, response):
    return server.http.get(f"{RESPONSES}/{response['id']}/input_items?order=asc").json()["data"]


def ended(server, response_id):
    response = server.client.responses.retrieve(response_id)
    return response if response.status not in ("queued", "in_progress") else None


@pytest.mark.parametrize(
    "sent",
    [
        "Hello",
        [user("Hello")],
        [user([{"type": "input_text", "text": "Hello"}]) | {"type": "message", "id": None}],
        [{"type": "reasoning", "id": "rs_1", "summary": []}, user([{"text": "Hello"}])],
    ],
)
def test_every_form_of_input_is_the_same_request_as_chat(server, sent):
    messages = [{"role": "system", "content": "Be brief."}, user("Hello")]
    chat = server.post(CHAT, model="tiny", messages=messages, temperature=0, max_tokens=12)
    response = respond(server, instructions="Be brief.", input=sent)
    counted = server.post(COUNT, model="tiny", instructions="Be brief.", input=sent)
    assert answer(response) == text_of(chat)
    assert response["usage"]["total_tokens"] == chat["usage"]["total_tokens"]
    assert response["usage"]["input_tokens"] == counted["input_tokens"]


def test_null_means_absent_and_unknown_fields_are_accepted(server):
    names = "instructions previous_response_id tools tool_choice text reasoning truncation store"
    nulls = dict.fromkeys([*names.split(), "background", "include", "metadata", "conversation"])
    response = respond(server, input="Hi", user="me", novel=1, **nulls)
    assert answer(response) == answer(respond(server, input="Hi"))


def test_a_stream_has_the_whole_order_and_equals_the_whole_reply(server):
    events = stream(server, input="Hello", ignore_eos=True, top_logprobs=2)
    assert order(events) == [
        *("created", "in_progress", "output_item.added", "content_part.added"),
        *("output_text.delta", "output_text.done", "content_part.done", "output_item.done"),
        "incomplete",
    ]
    last = events[-1]["response"]
    assert "".join(event.get("delta", "") for event in events) == answer(last)
    assert answer(last) == answer(respond(server, input="Hello", ignore_eos=True))
    assert last["incomplete_details"] == {"reason": "max_output_tokens"}
    assert last["output"][0]["status"] == "incomplete"
    logprobs = last["output"][0]["content"][0]["logprobs"]
    assert [len(each["top_logprobs"]) for each in logprobs] == [2] * 12
    assert server.http.get(f"{RESPONSES}/{last['id']}").json() == last


def test_sdk_parse_and_stream_give_typed_output(server):
    ask = SHORT | {"input": "Which light?", "text_format": Light, "max_output_tokens": 500}
    parsed = server.client.responses.parse(**ask)
    with server.client.responses.stream(**ask) as events:
        deltas = [event.delta for event in events if event.type == "response.output_text.delta"]
        final = events.get_final_response()
    assert isinstance(parsed.output_parsed, Light)
    assert (final.output_parsed, final.status) == (parsed.output_parsed, "completed")
    assert "".join(deltas) == parsed.output_text


def test_json_object_format(server):
    response = respond(server, input="Hi", text={"format": {"type": "json_object"}})
    assert answer(response).lstrip().startswith("{")


def test_sdk_pydantic_tool_and_its_output_on_the_next_turn(server):
    ask = SHORT | {"tools": [openai.pydantic_function_tool(Light)], "max_output_tokens": 600}
    forced = ask | {"input": "Go", "tool_choice": {"type": "function", "name": "Light"}}
    first = server.client.responses.parse(**forced, parallel_tool_calls=False)
    with server.client.responses.stream(**forced, parallel_tool_calls=False) as events:
        [streamed] = events.get_final_response().output
    [call] = first.output
    assert isinstance(call.parsed_arguments, Light)
    assert streamed.parsed_arguments == call.parsed_arguments

    result = {"type": "function_call_output", "call_id": call.call_id, "output": "done"}
    ask |= {"tools": first.tools, "max_output_tokens": 4}
    chained = server.client.responses.create(**ask, previous_response_id=first.id, input=[result])
    resent = server.client.responses.create(**ask, input=[user("Go"), call, result])
    assert chained.usage.input_tokens == resent.usage.input_tokens > first.usage.input_tokens
    kinds = [item["type"] for item in inputs(server, {"id": chained.id})]
    assert kinds == ["message", "function_call", "function_call_output"]


def test_a_streamed_call_among_allowed_tools(server):
    allowed = [{"type": "function", "name": "switch"}]
    events = stream(
        server,
        input="Go",
        tools=[SWITCH | {"name": "other"}, SWITCH],
        tool_choice={"type": "allowed_tools", "mode": "required", "tools": allowed},
        parallel_tool_calls=False,
        max_output_tokens=300,
    )
    assert order(events) == [
        *("created", "in_progress", "output_item.added", "function_call_arguments.delta"),
        *("function_call_arguments.done", "output_item.done", "completed"),
    ]
    [call] = events[-1]["response"]["output"]
    assert "".join(event.get("delta", "") for event in events) == call["arguments"]
    assert (call["name"], set(json.loads(call["arguments"]))) == ("switch", {"on"})


def test_a_chain_carries_turns_but_not_instructions_and_outlives_its_start(server):
    first = respond(server, instructions="Be brief.", input="One")
    second = respond(server, previous_response_id=first["id"], input="Two")
    turns = [user("One"), assistant(answer(first)), user("Two")]
    by_reference = [turns[0], {"type": "item_reference", "id": first["output"][0]["id"]}, turns[2]]
    for sent in (turns, by_reference, [turns[0], *first["output"], turns[2]]):
        assert answer(respond(server, input=sent)) == answer(second)
        counted = server.post(COUNT, model="tiny", input=sent)
        assert counted["input_tokens"] == second["usage"]["input_tokens"]

    server.client.responses.delete(first["id"])
    with pytest.raises(openai.NotFoundError):
        server.client.responses.retrieve(first["id"])
    third = respond(server, previous_response_id=second["id"], input="Three")
    assert len(inputs(server, third)) == 5


def test_store_false_keeps_nothing(server):
    response = respond(server, input="Hi", store=False)
    assert server.http.get(f"{RESPONSES}/{response['id']}").status_code == 404
    error = server.refusal(RESPONSES, input="Hi", previous_response_id=response["id"])
    assert error["code"] == "previous_response_not_found"


def test_input_items_come_in_pages(server):
    response = respond(server, input=[user(str(n)) | {"id": "same"} for n in range(5)])
    pages = server.client.responses.input_items.list(response["id"], limit=2).iter_pages()
    texts = [[item.content[0].text for item in page.data] for page in pages]
    assert texts == [["4", "3"], ["2", "1"], ["0"]]
    for name, value in [("limit", 0), ("limit", "x"), ("order", "up"), ("after", "msg_0")]:
        reply = server.http.get(f"{RESPONSES}/{response['id']}/input_items?{name}={value}")
        assert (reply.status_code, reply.json()["error"]["param"]) == (400, name)


def test_truncation_drops_the_oldest_turns_whole_and_no_more(server):
    turns = [[user(f"question {n}"), assistant(f"answer {n}")] for n in range(9)]
    rule, last = {"role": "developer", "content": "Be brief."}, user("last")
    ask = {"model": "strict", "input": [rule, *(item for turn in turns for item in turn), last]}
    error = server.refusal(RESPONSES, **ask)
    assert (error["code"], error["param"]) == ("context_length_exceeded", "input")

    response = respond(server, **ask, truncation="auto")
    texts = [item["content"][0]["text"] for item in inputs(server, response)]
    assert texts == ["Be brief.", "question 7", "answer 7", "question 8", "answer 8", "last"]
    one_more = server.post(
        COUNT, model="strict", input=[rule, *turns[6], *turns[7], *turns[8], last]
    )
    assert one_more["input_tokens"] + SHORT["max_output_tokens"] > one_more["max_model_len"]
    counted = server.post(COUNT, **SHORT | ask, truncation="auto")
    assert counted["input_tokens"] == response["usage"]["input_tokens"]

    error = server.refusal(RESPONSES, model="strict", input="x" * 200, truncation="auto")
    assert error["code"] == "context_length_exceeded"


def test_a_background_response_is_polled(server):
    started = respond(server, input="Hello", background=True)
    assert (started["status"], started["output"]) == ("queued", [])
    done = wait_for(lambda: ended(server, started["id"]))
    assert done.output_text == answer(respond(server, input="Hello"))
    assert server.client.responses.cancel(done.id).status == done.status


def test_a_background_stream_outlives_its_reader_until_it_is_cancelled(server):
    body = ENDLESS | {"background": True, "stream": True}
    with server.http.stream("POST", RESPONSES, json=body, headers={"x-test-unread": "1"}) as reply:
        events = (json.loads(line[6:]) for line in reply.iter_lines() if line.startswith("data: "))
        response_id = next(events)["response"]["id"]
        assert any(event["type"] == "response.output_text.delta" for event in events)
    error = server.refusal(RESPONSES, input="Next", previous_response_id=response_id)
    assert "still running" in error["message"]
    cancelled = server.post(f"{RESPONSES}/{response_id}/cancel")
    assert cancelled["status"] == "cancelled"
    assert answer(cancelled)
    assert server.post(f"{RESPONSES}/{response_id}/cancel") == cancelled


def test_a_stream_whose_reader_leaves_is_not_stored(server):
    body = ENDLESS | {"stream": True}
    with server.http.stream("POST", RESPONSES, json=body, headers={"x-test-unread": "1"}) as reply:
        created = next(line for line in reply.iter_lines() if line.startswith("data: "))
    assert answer(respond(server, input="Hello"))
    path = f"{RESPONSES}/{json.loads(created[6:])['response']['id']}"
    assert server.http.get(path).status_code == 404
    assert "Traceback" not in server.log


def test_counting_names_the_input_when_a_model_cannot_chat(server):
    assert server.refusal(COUNT, model=GPT2, input="Hi")["param"] == "input"


def test_deleting_a_running_response_stops_it_for_good(server):
    path = f"{RESPONSES}/{server.post(RESPONSES, **ENDLESS, background=True)['id']}"
    assert server.http.delete(path).json()["deleted"]
    assert server.http.get(path).status_code == server.http.delete(path).status_code == 404


def test_only_background_responses_are_cancelled_or_streamed_again(server):
    path = f"{RESPONSES}/{respond(server, input='Hi')['id']}"
    assert "background" in server.refusal(f"{path}/cancel")["message"]
    assert server.http.get(f"{path}?stream=true").json()["error"]["param"] == "stream"


@pytest.mark.parametrize(
    ("body", "param"),
    [
        ({"input": None}, "input"),
        ({"input": []}, "input"),
        ({"input": [{"role": "user"}]}, "input[0].content"),
        ({"input": [{"role": "robot", "content": "Hi"}]}, "input[0].role"),
        (
            {"input": [user([{"type": "input_image", "image_url": "x"}])]},
            "input[0].content[0].image_url",
        ),
        ({"input": [{"type": "web_search_call", "id": "ws_1"}]}, "input[0].type"),
        ({"input": [{"type": "function_call", "name": "f", "arguments": ""}]}, "input[0].call_id"),
        ({"input": [{"type": "function_call_output", "call_id": "c", "output": ""}]}, "input"),
        ({"input": [{"id": "msg_unknown"}]}, "input"),
        ({"tools": [{"type": "web_search"}]}, "tools[0].type"),
        ({"tools": [{"type": "function"}]}, "tools[0].name"),
        ({"tools": [SWITCH], "tool_choice": {"type": "function", "name": "x"}}, "tool_choice"),
        ({"tool_choice": "required"}, "tool_choice"),
        ({"tool_choice": {"type": "web_search"}}, "tool_choice.type"),
        ({"text": {"format": {"type": "json_schema", "name": "x"}}}, "text.format.schema"),
        (
            {"text": {"format": {"type": "json_schema", "name": "x", "schema": {"$ref": "#/x"}}}},
            "text.format",
        ),
        ({"conversation": 1}, "conversation"),
        ({"prompt": {"id": "pmpt_1"}}, "prompt"),
        ({"background": True, "store": False}, "store"),
        ({"background": True, "max_output_tokens": 5000}, "input"),
        ({"temperature": 3}, "temperature"),
    ],
)
def test_a_bad_request_is_a_400_that_names_the_field_even_if_streamed(server, body, param):
    assert (
        server.refusal(RESPONSES, **SHORT | {"input": "Hi", "stream": True} | body)["param"]
        == param
    )
