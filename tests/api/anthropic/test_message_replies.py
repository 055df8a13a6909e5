"""What comes back. `answer` holds each stream to the whole reply."""

import json
import time

import pytest

from tests.support.families import CALLS
from tests.support.messages import (
    ANSWER,
    COUNT,
    MESSAGES,
    RING,
    SCRIPT_STARTS,
    THOUGHT,
    WEATHER,
    WINDOW,
    answer,
    assistant,
    cue,
    gather,
    relayed,
    stream,
    text,
)
from tests.support.mock_engine import HELLO, chunk
from tests.support.server import user

TOOLS = [WEATHER, RING]
RELAYED = {"model": "relayed", "max_tokens": 9, "messages": [user("Hi")], "tools": TOOLS}


def calls_in(message):
    return [(each["name"], each["input"]) for each in message["content"] if "input" in each]


def calling(arguments, name=None, index=0):
    return chunk(tool_calls=[{"index": index, "function": {"name": name, "arguments": arguments}}])


def test_a_text_and_its_counts(served):
    before = served.metric("tokens_total", model="actor", key="team", kind="prompt")
    message = answer(served, **cue(served, "answer", system="Sois bref."))
    assert message.pop("id").startswith("msg_")
    assert message == {
        "type": "message",
        "role": "assistant",
        "model": "actor",
        "content": [text(ANSWER)],
        "stop_reason": "end_turn",
        "stop_sequence": None,
        "usage": {
            "input_tokens": SCRIPT_STARTS["answer"],  # as count_tokens had it
            "cache_read_input_tokens": 0,
            "cache_creation_input_tokens": 0,
            "output_tokens": len(ANSWER.encode()) + 1,
            "output_tokens_details": {"thinking_tokens": 0},
        },
    }
    booked = served.metric("tokens_total", model="actor", key="team", kind="prompt") - before
    assert booked == 2 * SCRIPT_STARTS["answer"]


def test_a_stop_sequence_is_named(served):
    message = answer(served, **cue(served, "answer", stop_sequences=["never", "END"]))
    assert message["content"] == [text("Süß. ")]
    assert (message["stop_reason"], message["stop_sequence"]) == ("stop_sequence", "END")


@pytest.mark.parametrize(
    ("max_tokens", "num_said", "reason"),
    [(3, 3, "max_tokens"), (5, 5, "max_tokens"), (128_000, 5, "model_context_window_exceeded")],
)
def test_the_reply_says_which_limit_ended_it(served, max_tokens, num_said, reason):
    message = answer(served, **cue(served, WINDOW - 5, max_tokens=max_tokens))
    assert (message["content"], message["stop_reason"]) == ([text("x" * num_said)], reason)


def test_no_tokens_at_all_fills_the_cache(served):
    body = cue(served, "answer", cache_salt="warmed")
    warming = served.post(MESSAGES, **body | {"max_tokens": 0})
    assert (warming["content"], warming["stop_reason"]) == ([], "max_tokens")
    assert served.post(MESSAGES, **body)["usage"]["cache_read_input_tokens"] > 550


def test_a_changed_billing_line_keeps_the_cache(served):
    def system(stamp):
        line = f"x-anthropic-billing-header: cc_version=2.1.358.{stamp}; cch={stamp}00;"
        return [text(line), text("Du bist ein Agent.") | {"cache_control": {"type": "ephemeral"}}]

    first = cue(served, "calls", system=system("92c"), tools=TOOLS, cache_salt="agent")
    said = served.post(MESSAGES, **first)
    results = [
        {"type": "tool_result", "tool_use_id": each["id"], "content": "ok"}
        for each in said["content"][1:]
    ]
    second = first | {"system": system("e19"), "max_tokens": 1}
    second["messages"] = [*first["messages"], assistant(said["content"]), user(results)]
    usage = gather(stream(served, **second))["usage"]
    assert said["usage"]["cache_read_input_tokens"] == 0
    assert usage["cache_read_input_tokens"] >= 0.95 * said["usage"]["input_tokens"]
    counted = served.post(COUNT, **second)["input_tokens"]
    assert usage["input_tokens"] + usage["cache_read_input_tokens"] == counted


def test_calls_follow_the_text_with_ids_of_their_own(served):
    message = answer(served, **cue(served, "calls", tools=TOOLS))
    assert message["content"][0] == text("Moment.")
    assert (calls_in(message), message["stop_reason"]) == (CALLS, "tool_use")
    first, second = (each["id"] for each in message["content"][1:])
    assert first != second
    assert first.startswith("toolu_")


def test_parallel_calls_can_be_turned_off(served):
    choice = {"type": "auto", "disable_parallel_tool_use": True}
    message = served.post(MESSAGES, **cue(served, "calls", tools=TOOLS, tool_choice=choice))
    assert calls_in(message) == CALLS[:1]


@pytest.mark.parametrize("choice", [{"type": "any"}, {"type": "tool", "name": "ring"}])
def test_a_call_can_be_forced(served, choice):
    closed = RING | {"input_schema": {"type": "object", "additionalProperties": False}}
    choice |= {"disable_parallel_tool_use": True}
    message = served.post(MESSAGES, **cue(served, "answer", tools=[closed], tool_choice=choice))
    assert (calls_in(message), message["stop_reason"]) == ([("ring", {})], "tool_use")


def test_calls_can_be_forbidden(served):
    body = cue(served, "calls", tools=TOOLS, tool_choice={"type": "none"}, max_tokens=60)
    assert calls_in(served.post(MESSAGES, **body)) == []


def test_a_call_that_is_cut_off_has_no_input(served):
    body = cue(served, "calls", tools=TOOLS, max_tokens=66)
    message = served.post(MESSAGES, **body)
    assert (calls_in(message), message["stop_reason"]) == ([("weather", {})], "max_tokens")
    events = stream(served, **body)
    sent = "".join(each.get("delta", {}).get("partial_json", "") for each in events)
    assert sent.startswith('{"city": "Zürich"')
    assert events[-2]["delta"]["stop_reason"] == "max_tokens"


@pytest.mark.parametrize(("display", "shown"), [(None, THOUGHT), ("omitted", "")])
def test_a_thought_comes_back_to_the_model_whether_or_not_it_was_shown(
    served, engine, display, shown
):
    thinking = {"type": "adaptive", "display": display}
    message = answer(served, **cue(served, "thought", thinking=thinking))
    thought, said = message["content"]
    assert (thought["type"], thought["thinking"], said) == ("thinking", shown, text(ANSWER))
    assert thought["signature"]
    assert message["usage"]["output_tokens_details"]["thinking_tokens"] >= len(THOUGHT.encode())
    chat = relayed(served, engine, user("Hi"), assistant(message["content"]), user("Und?"))
    assert chat["messages"][1]["reasoning_content"] == THOUGHT


def test_a_thought_ends_at_its_budget(served):
    thinking = {"type": "enabled", "budget_tokens": 2}
    message = served.post(MESSAGES, **cue(served, "thought", thinking=thinking, max_tokens=12))
    assert [each["type"] for each in message["content"]] == ["thinking", "text"]
    assert message["content"][0]["thinking"] == "G"  # the line break before it is a token too


def test_a_prefill_is_carried_on_and_not_repeated(served):
    body = cue(
        served, SCRIPT_STARTS["answer"] - len("Voilà".encode()), output_config={"effort": "low"}
    )
    body["messages"].append(assistant("Voilà"))
    assert answer(served, **body)["content"] == [text(ANSWER)]


@pytest.mark.parametrize("is_older", [False, True])
def test_a_format_is_enforced(served, is_older):
    wanted = {"type": "json_schema", "schema": {"const": "größer"}}
    fields = {"output_format": wanted} if is_older else {"output_config": {"format": wanted}}
    [block] = served.post(MESSAGES, **cue(served, "answer", **fields))["content"]
    assert json.loads(block["text"]) == "größer"


def test_a_long_silence_is_broken_by_a_ping_event(served, engine):
    engine.script = [lambda _: time.sleep(0.5), *HELLO]
    events = stream(served, **RELAYED)
    assert [each["type"] for each in events[:2]] == ["message_start", "ping"]
    assert gather(events)["content"] == [text("Hello")]


def test_text_in_the_middle_of_an_upstreams_call_waits_for_its_end(served, engine):
    pieces = [calling('{"n": 1234567890123', "weather"), chunk(content="Så"), calling("4567890}")]
    engine.script = [*pieces, calling("", "ring", index=1), chunk("tool_calls")]
    message = answer(served, **RELAYED)
    assert message["content"][1] == text("Så")
    assert calls_in(message) == [("weather", {"n": 12345678901234567890}), ("ring", {})]


def test_an_upstreams_broken_call_is_an_error(served, engine):
    engine.script = [calling('{"city": ', "weather"), chunk("tool_calls")]
    assert served.refusal(MESSAGES, 502, **RELAYED)["type"] == "api_error"
    assert stream(served, **RELAYED)[-1]["type"] == "error"
