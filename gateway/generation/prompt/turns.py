"""Messages as chat templates take them, or as plain text for those that cannot."""

import hashlib
import json
import secrets
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from adapters.media.image import Image
from gateway.contract.errors import InvalidRequest
from gateway.contract.requests import Message, TextPart
from gateway.generation.dialects.dialect import CallSyntax
from gateway.generation.dialects.writer import PlainCall, write_calls

# As in OpenAI's API, with arguments as objects, and past reasoning under "thought".
Turn = dict[str, Any]

AS_PART = "part"
IMAGE = secrets.token_hex(16)  # stands for one in a turn's text. No caller can guess it


@dataclass(frozen=True, kw_only=True)
class Fields:
    """The form in which a template reads a turn."""

    content_as_parts: bool = False
    arguments_as_text: bool = False
    empty_as_none: bool = False  # the content of a turn that has only calls
    thought_key: str = "reasoning_content"  # or AS_PART, if a thought is a part of the content
    image_roles: frozenset[str] = frozenset()  # whose images it takes as parts
    moves_images: frozenset[str] = frozenset()  # of those roles, whose it puts at one end of a turn

    def dress(self, turn: Turn) -> Turn:
        turn = dict(turn)
        text, thought = turn["content"], turn.pop("thought", "")
        has_images = self._takes_as_parts(turn["role"], text)
        parts = list(_parts_around_images(text)) if has_images else [{"type": "text", "text": text}]
        if thought and self.thought_key == AS_PART:
            turn["content"] = [{"type": "thinking", "thinking": thought}, *parts]
        elif self.content_as_parts or has_images:
            turn["content"] = parts
        elif self.empty_as_none and not text and "tool_calls" in turn:
            turn["content"] = None
        if thought and self.thought_key != AS_PART:
            turn[self.thought_key] = thought
        if self.arguments_as_text and "tool_calls" in turn:
            calls = calls_of(turn)
            texts = [json.dumps(call.arguments, ensure_ascii=False) for call in calls]
            turn["tool_calls"] = list(map(_entry, calls, texts))
        return turn

    def _takes_as_parts(self, role: str, text: str) -> bool:
        """Images among texts stay in the text, if the template would part them from their words."""
        if role not in self.image_roles or IMAGE not in text:
            return False
        first, *between, last = text.split(IMAGE)
        return role not in self.moves_images or not (any(between) or (first and last))


def _parts_around_images(text: str) -> Iterator[dict[str, str]]:
    for index, piece in enumerate(text.split(IMAGE)):
        if index:
            yield {"type": "image"}
        if piece:
            yield {"type": "text", "text": piece}


def _text_of(message: Message) -> str:
    """As `Message.text`, with `IMAGE` at each image's place."""
    runs: list[list[str]] = [[]]
    for part in message.parts:
        if isinstance(part, Image):
            runs.append([])
        elif isinstance(part, TextPart):
            runs[-1].append(part.text)
    return IMAGE.join("\n".join(run) for run in runs)


def call_turn(content: str, calls: Sequence[PlainCall]) -> Turn:
    entries = [_entry(call, call.arguments) for call in calls]
    return {"role": "assistant", "content": content, "tool_calls": entries}


def _entry(call: PlainCall, arguments: object) -> dict[str, Any]:
    function = {"name": call.name, "arguments": arguments}
    return {"id": call.id, "type": "function", "function": function}


def calls_of(turn: Turn) -> list[PlainCall]:
    return [PlainCall(each["id"], **each["function"]) for each in turn.get("tool_calls", ())]


def result_turn(call_id: str, name: str, content: str) -> Turn:
    return {"role": "tool", "content": content, "tool_call_id": call_id, "name": name}


def to_turns(messages: Sequence[Message], short_ids: bool) -> Iterator[Turn]:
    """Each result must follow its call, as `with_results_in_order` has them."""
    unanswered: list[PlainCall] = []  # the next is last
    rewrite = _short_id if short_ids else str
    for message in messages:
        text = _text_of(message)
        if message.role == "tool":
            if not unanswered:
                raise InvalidRequest(
                    f"A tool's result answers the call {str(message.tool_call_id)[:80]!r}, which "
                    "no earlier message makes. Send the assistant's message with that call first.",
                    param="messages",
                )
            call = unanswered.pop()
            yield result_turn(call.id, call.name, text)
            continue
        turn: Turn = {"role": message.role, "content": text, "name": message.name}
        if message.thought:
            turn["thought"] = message.thought
        calls = [PlainCall(rewrite(c.id), c.name, _parse(c.arguments)) for c in message.calls]
        unanswered = calls[::-1]
        yield turn | call_turn(text, calls) if calls else turn


def calls_as_text(turns: Iterable[Turn], syntax: CallSyntax) -> Iterator[Turn]:
    for turn in turns:
        if calls := calls_of(turn):
            text = turn["content"] and turn["content"] + syntax.lead
            turn = turn | {"content": text + write_calls(syntax, calls)}
            del turn["tool_calls"]
        yield turn


def results_as(turns: Iterable[Turn], role: str) -> Iterator[Turn]:
    for turn in turns:
        if turn["role"] != "tool":
            yield turn
        elif role == "user":
            yield {"role": role, "content": f"<tool_response>\n{turn['content']}\n</tool_response>"}
        else:
            yield turn | {"role": role}


def one_call_a_turn(turns: Iterable[Turn]) -> Iterator[Turn]:
    """Parallel calls, as if each had been made after the result of the one before."""
    waiting: list[PlainCall] = []  # the next is last
    for turn in turns:
        if calls := calls_of(turn):
            turn, waiting = turn | call_turn(turn["content"], calls[:1]), calls[:0:-1]
        yield turn
        if turn["role"] == "tool" and waiting:
            yield call_turn("", [waiting.pop()])


def with_instruction(turns: list[Turn], text: str) -> list[Turn]:
    """At the end of the system turn, which is made if there is none."""
    if turns and turns[0]["role"] == "system":
        return [turns[0] | {"content": f"{turns[0]['content']}\n\n{text}"}, *turns[1:]]
    return [{"role": "system", "content": text}, *turns]


def _short_id(call_id: str) -> str:
    return hashlib.sha256(call_id.encode()).hexdigest()[:9]


def _parse(arguments: str) -> dict[str, Any]:
    """Templates need an object, even where an agent sends back a call that was cut off."""
    try:
        return msgspec.json.decode(arguments or "{}", type=dict)
    except (msgspec.DecodeError, RecursionError):
        return {"invalid_json": arguments}
