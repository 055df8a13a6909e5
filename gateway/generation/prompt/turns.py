"""Messages and tools as chat templates take them, or as plain text for those that cannot."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from gateway.contract.errors import InvalidRequest
from gateway.contract.requests import Message, Tool
from gateway.generation.grammar.markup import CallFormat, PlainCall

Turn = dict[str, Any]

INSTRUCTIONS = """You can call these tools:
{tools}

To call one, reply in exactly this form:
{example}

Its result comes back inside <tool_response> tags. If no tool is needed, just answer."""


def call_turn(content: str, calls: Sequence[PlainCall]) -> Turn:
    entries = [
        {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}
        for call_id, name, arguments in calls
    ]
    return {"role": "assistant", "content": content, "tool_calls": entries}


def result_turn(call_id: str, name: str, content: str) -> Turn:
    return {"role": "tool", "content": content, "tool_call_id": call_id, "name": name}


def to_turns(
    messages: Sequence[Message], as_text: CallFormat | None, short_ids: bool
) -> Iterator[Turn]:
    """With `as_text`, calls are written out in that format, and the user brings their results."""
    names: dict[str | None, str] = {}
    rewrite = _short_id if short_ids else str
    for message in messages:
        text = message.text
        turn: Turn = {"role": message.role, "content": text, "name": message.name}
        if message.thought:
            turn["reasoning_content"] = message.thought
        names |= {call.id: call.name for call in message.calls}
        calls = [(rewrite(c.id), c.name, _parse(c.arguments)) for c in message.calls]
        if calls and as_text:
            turn["content"] = f"{text}\n{as_text.write(calls)}".lstrip("\n")
        elif calls:
            turn |= call_turn(text, calls)
        elif message.role == "tool":
            call_id = message.tool_call_id
            if call_id is None or call_id not in names:
                raise InvalidRequest(
                    f"A tool's result answers the call {str(call_id)[:80]!r}, which no earlier "
                    "message makes. Send the assistant's message with that call before it.",
                    param="messages",
                )
            turn = result_turn(rewrite(call_id), names[call_id], text)
            if as_text:
                turn = {"role": "user", "content": f"<tool_response>\n{text}\n</tool_response>"}
        yield turn


def with_instructions(turns: list[Turn], tools: Sequence[Tool], form: CallFormat) -> list[Turn]:
    """Describe the tools in the system turn."""
    text = INSTRUCTIONS.format(
        tools="\n".join(json.dumps(t.entry()["function"], ensure_ascii=False) for t in tools),
        example=form.write([("a1b2c3d4e", "tool_name", {"parameter": "value"})]),
    )
    if turns and turns[0]["role"] == "system":
        return [turns[0] | {"content": f"{turns[0]['content']}\n\n{text}"}, *turns[1:]]
    return [{"role": "system", "content": text}, *turns]


def one_call_a_turn(turns: list[Turn]) -> list[Turn]:
    """Parallel calls, as if each had been made after the result of the one before."""
    split: list[Turn] = []
    waiting: dict[str, Turn] = {}  # a turn for each call after the first, by the call's id
    for turn in turns:
        if turn["role"] == "tool":
            if turn["tool_call_id"] in waiting:
                split.append(waiting.pop(turn["tool_call_id"]))
            split.append(turn)
            continue
        split += waiting.values()  # calls that got no result
        calls = turn.get("tool_calls", [])
        split.append(turn | {"tool_calls": calls[:1]} if calls else turn)
        waiting = {call["id"]: call_turn("", []) | {"tool_calls": [call]} for call in calls[1:]}
    return [*split, *waiting.values()]


def _short_id(call_id: str) -> str:
    return hashlib.sha256(call_id.encode()).hexdigest()[:9]


def _parse(arguments: str) -> dict[str, Any]:
    """Templates need an object, even where an agent sends back a call that was cut off."""
    try:
        return msgspec.json.decode(arguments or "{}", type=dict)
    except (msgspec.DecodeError, RecursionError):
        return {"invalid_json": arguments}
