"""Items, as the messages that a model sees."""

from collections.abc import Iterable, Sequence

from gateway.api.http import opaque
from gateway.api.openai.responses.calls import AnyCall, AnyResult, CallOutputItem
from gateway.api.openai.responses.content import InputContent
from gateway.api.openai.responses.items import (
    CompactionItem,
    FileSearchItem,
    Item,
    MessageItem,
    OutputText,
    ReasoningItem,
)
from gateway.contract.errors import InvalidRequest
from gateway.contract.requests import Message, Part, TextPart, ThoughtPart
from gateway.work.stores import search_calls

BEFORE_SUMMARY = (
    "Your replies and tool calls so far were replaced by this summary, which you wrote:"
)


def to_messages(items: Sequence[Item]) -> list[Message]:
    """An assistant's reasoning, text and calls are separate items, and make one message.

    Only the searches of the last turn are shown. `FileSearch` fills in what they found.
    """
    messages: list[Message] = []
    reply: list[Part] = []  # the parts of the assistant's latest message, which may still grow
    names: dict[str, str] = {}  # of the functions called so far, by call id
    asked = (
        i for i, each in enumerate(items) if isinstance(each, MessageItem) and each.role == "user"
    )
    last_turn = max(asked, default=0)
    for index, item in enumerate(items):
        if isinstance(item, FileSearchItem) and index < last_turn:
            continue
        if isinstance(item, AnyResult):
            messages.append(_result(item, names))
        elif isinstance(item, CompactionItem):
            summary = opaque.unwrap(item.encrypted_content, "input")
            messages.append(Message("user", [TextPart(f"{BEFORE_SUMMARY}\n\n{summary}")]))
        elif isinstance(item, MessageItem) and item.role != "assistant":
            parts = _parts(item.content)
            messages.append(Message("user" if item.role == "user" else "system", parts))
        elif isinstance(item, MessageItem | FileSearchItem | AnyCall) or (
            isinstance(item, ReasoningItem) and item.content
        ):
            if not messages or messages[-1].role != "assistant":
                reply = []
                messages.append(Message("assistant", reply))
            if isinstance(item, FileSearchItem):
                reply.append(search_calls.call_of(item.id, item.queries))
                messages.append(search_calls.result_of(item.id))
            else:
                reply += _reply_parts(item, names)
    return messages


def _result(item: AnyResult, names: dict[str, str]) -> Message:
    if item.call_id not in names:
        raise InvalidRequest(
            f"No function call with call_id '{item.call_id[:80]}' comes before its output. "
            "Put the call in 'input', or name its response in 'previous_response_id'.",
            param="input",
        )
    output = item.output if isinstance(item, CallOutputItem) else item.text
    parts = [TextPart(output)] if isinstance(output, str) else _parts(output)
    return Message("tool", parts, names[item.call_id], item.call_id)


def _parts(content: Iterable[InputContent | OutputText]) -> list[Part]:
    return [TextPart(each.text) if isinstance(each, OutputText) else each.part for each in content]


def _reply_parts(item: MessageItem | ReasoningItem | AnyCall, names: dict[str, str]) -> list[Part]:
    """A call is noted in `names`."""
    if isinstance(item, AnyCall):
        call = item.to_call()
        names[call.id] = call.name
        return [call]
    if isinstance(item, ReasoningItem):
        return [ThoughtPart(part.text) for part in item.content if part.text]
    return [part for part in _parts(item.content) if part != TextPart("")]
