"""`system` and `messages` on the wire, to the internal messages."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Literal, TypeAlias

from msgspec import Struct

from gateway.api.anthropic import blocks
from gateway.api.anthropic.blocks import BlockParam, ContentParam
from gateway.api.anthropic.tools import TOOL_CHANGES
from gateway.contract.requests import Message, TextPart, ThoughtPart

EffortParam: TypeAlias = Literal["low", "medium", "high", "xhigh", "max"]

# Claude Code's note to Anthropic's billing, such as
#     x-anthropic-billing-header: cc_version=2.1.358.92c; cc_entrypoint=cli;
# It varies, and comes before all else, so no cached prefix would match. It says nothing to a model.
BILLING_LINE = re.compile(
    r"x-anthropic-billing-header:(?: ?\w{1,64}=[^\s;]{0,256}+;?){1,32} ?(?:[\r\n]+|\Z)", re.ASCII
)


class TurnConfigParam(Struct):
    effort: EffortParam | None = None


class MessageParam(Struct):
    role: Literal["user", "assistant", "system"]
    content: ContentParam = None
    # Of a system message.
    clear_at: Literal["next_user_message", "never"] | None = None
    output_config: TurnConfigParam | None = None


def to_messages(system: ContentParam, sent: Sequence[MessageParam]) -> list[Message]:
    pieces = list(_system_pieces(system))
    last_user = max((i for i, message in enumerate(sent) if message.role == "user"), default=0)
    for index, message in enumerate(sent):
        is_cleared = message.role == "system" and message.clear_at == "next_user_message"
        if not (is_cleared and index < last_user):
            pieces += _pieces(message, f"messages[{index}].content")
    return list(_combined(pieces))


def _system_pieces(system: ContentParam) -> Iterator[Message]:
    for index, (block, place) in enumerate(blocks.blocks_of(system, "system")):
        text = blocks.plain_text(block, place)
        if index == 0 and (line := BILLING_LINE.match(text)):
            text = text[line.end() :]
        yield Message("system", [TextPart(text)])


def _pieces(message: MessageParam, param: str) -> Iterator[Message]:
    """A message for each block."""
    if message.role != "system":
        blocks.required(message.content, param)
    if not message.content:
        yield Message(message.role, [])
        return
    for block, place in blocks.blocks_of(message.content, param):
        yield _piece(message.role, block, place)


def _piece(role: str, block: BlockParam, param: str) -> Message:
    if role == "assistant":
        return Message("assistant", [blocks.assistant_part(block, param)])
    if role == "system":
        text = "" if block.type in TOOL_CHANGES else blocks.plain_text(block, param)
        return Message("system", [TextPart(text)])
    if block.type == "tool_result":
        return blocks.tool_result(block, param)
    return Message("user", blocks.user_parts(block, param))


def _combined(pieces: Sequence[Message]) -> Iterator[Message]:
    """What one role says in a row is one turn, as Anthropic has it. Each result is its own."""
    said = (piece for piece in pieces if piece.role != "system" or piece.text)
    for role, run in groupby(said, key=lambda piece: piece.role):
        if role == "tool":
            yield from run
        else:
            parts = [part for piece in run for part in piece.parts]
            yield Message(
                role, [part for part in parts if part not in (TextPart(""), ThoughtPart(""))]
            )
