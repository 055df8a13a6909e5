"""A reply's events, as content blocks. A stream and a whole reply are both made of these steps."""

import secrets
from collections.abc import Iterator
from typing import TypeAlias

import msgspec
from msgspec import Raw, Struct

from gateway.api.http import opaque
from gateway.contract.errors import BadGateway
from gateway.contract.events import CallArguments, CallStarted, Event, Finished, Reasoning, Text

NO_INPUT = Raw(b"{}")


class TextBlock(Struct, tag="text"):
    text: str


class ThinkingBlock(Struct, tag="thinking"):
    thinking: str
    signature: str


class ToolUseBlock(Struct, tag="tool_use"):
    id: str
    name: str
    input: Raw  # as the model wrote it, so that no number is rounded


ReplyBlock: TypeAlias = TextBlock | ThinkingBlock | ToolUseBlock


class BlockStarted(Struct):
    empty: ReplyBlock


class BlockGrew(Struct):
    delta: dict[str, str]


class BlockEnded(Struct):
    whole: ReplyBlock


BlockStep: TypeAlias = BlockStarted | BlockGrew | BlockEnded


class BlockBuilder:
    """One block is open at a time."""

    def __init__(self, shows_thoughts: bool) -> None:
        self._shows_thoughts = shows_thoughts
        self._open: ReplyBlock | None = None
        self._pieces: list[str] = []  # of the open block

    def read(self, event: Event) -> Iterator[BlockStep]:
        match event:
            case Text(text=text) if text:
                if not isinstance(self._open, TextBlock):
                    yield from self._start(TextBlock(""))
                yield self._grow("text_delta", "text", text)
            case Reasoning(text=text):
                if not isinstance(self._open, ThinkingBlock):
                    yield from self._start(ThinkingBlock("", ""))
                step = self._grow("thinking_delta", "thinking", text)
                if self._shows_thoughts:
                    yield step
            case CallStarted(name=name):
                # An upstream's own ids may repeat, or hold characters that clients refuse.
                call_id = f"toolu_{secrets.token_hex(12)}"
                yield from self._start(ToolUseBlock(call_id, name, NO_INPUT))
            case CallArguments(text=text):
                yield self._grow("input_json_delta", "partial_json", text)
            case Finished(reason=reason):
                yield from self._end(is_cut_off=reason == "length")

    def _start(self, empty: ReplyBlock) -> Iterator[BlockStep]:
        yield from self._end()
        self._open = empty
        yield BlockStarted(empty)

    def _grow(self, kind: str, field: str, text: str) -> BlockGrew:
        self._pieces.append(text)
        return BlockGrew({"type": kind, field: text})

    def _end(self, is_cut_off: bool = False) -> Iterator[BlockStep]:
        block, text = self._open, "".join(self._pieces)
        self._open, self._pieces = None, []
        match block:
            case TextBlock():
                yield BlockEnded(TextBlock(text))
            case ThinkingBlock():
                shown, hidden = (text, "") if self._shows_thoughts else ("", text)
                signature = opaque.wrap(hidden)
                yield BlockGrew({"type": "signature_delta", "signature": signature})
                yield BlockEnded(ThinkingBlock(shown, signature))
            case ToolUseBlock(id=call_id, name=name):
                yield BlockEnded(ToolUseBlock(call_id, name, _input(text, is_cut_off)))


def _input(arguments: str, is_cut_off: bool) -> Raw:
    """A call that was cut off has none, since a part of its input might pass for the whole."""
    try:
        msgspec.json.decode(arguments, type=dict[str, Raw])
    except (msgspec.DecodeError, RecursionError) as error:
        if is_cut_off or not arguments:
            return NO_INPUT
        raise BadGateway(
            "The model called a tool with an input that is not a JSON object. Try again.",
            code="upstream_failed",
        ) from error
    return Raw(arguments)
