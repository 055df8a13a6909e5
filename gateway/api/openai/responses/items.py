"""The items of a conversation: read from a body, stored, listed, and turned into messages."""

from collections.abc import Iterable
from typing import Any, Literal, TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from gateway.api.http.decoding import convert
from gateway.api.openai.chat import TokenLogprob
from gateway.api.openai.choices import new_id, unsupported
from gateway.api.openai.messages import Part, text_of
from gateway.contract.errors import InvalidRequest
from gateway.contract.requests import Message, ToolCall

Status: TypeAlias = Literal["in_progress", "completed", "incomplete"]
Role: TypeAlias = Literal["system", "developer", "user", "assistant"]


class InputText(Struct, tag="input_text"):
    text: str


class OutputText(Struct, tag="output_text"):
    text: str
    annotations: list[Any] = []
    logprobs: list[TokenLogprob] = []


class ReasoningText(Struct, tag="reasoning_text"):
    text: str


class MessageItem(Struct, tag="message"):
    id: str
    role: Role
    content: list[InputText | OutputText]
    status: Status = "completed"


class ReasoningItem(Struct, tag="reasoning"):
    id: str
    content: list[ReasoningText]
    summary: list[Any] = []
    status: Status = "completed"


class CallItem(Struct, tag="function_call"):
    id: str
    call_id: str
    name: str
    arguments: str
    status: Status = "completed"


class CallOutputItem(Struct, tag="function_call_output"):
    id: str
    call_id: str
    output: str
    status: Status = "completed"


Item: TypeAlias = MessageItem | ReasoningItem | CallItem | CallOutputItem


class Reference(Struct):
    """Stands for an item in the output of a stored response."""

    id: str


class _SentMessage(Struct):
    role: Role
    content: str | list[str | Part] | None = None


class _SentReasoning(Struct):
    content: list[ReasoningText] | None = None


class _SentCall(Struct):
    call_id: str
    name: str
    arguments: str


class _SentCallOutput(Struct):
    call_id: str
    output: str | list[str | Part]


def read_item(sent: dict[str, Any], param: str) -> Item | Reference:
    """Not a tagged union: clients leave `type` out of messages and references."""
    own_id = convert(sent.get("id"), str | None, f"{param}.id")
    match sent.get("type") or ("item_reference" if own_id and "role" not in sent else "message"):
        case "message":
            message = convert(sent, _SentMessage, param)
            if message.content is None and message.role != "assistant":
                raise InvalidRequest(f"'{param}.content' is required.", param=f"{param}.content")
            text = text_of(message.content, f"{param}.content")
            part = OutputText(text) if message.role == "assistant" else InputText(text)
            return MessageItem(own_id or new_id("msg_"), message.role, [part])
        case "reasoning":
            content = convert(sent, _SentReasoning, param).content
            return ReasoningItem(own_id or new_id("rs_"), content or [])
        case "function_call":
            call = convert(sent, _SentCall, param)
            return CallItem(own_id or new_id("fc_"), call.call_id, call.name, call.arguments)
        case "function_call_output":
            result = convert(sent, _SentCallOutput, param)
            output = text_of(result.output, f"{param}.output")
            return CallOutputItem(own_id or new_id("fco_"), result.call_id, output)
        case "item_reference":
            reference: Reference = convert(sent, Reference, param)
            return reference
        case other:
            raise unsupported(
                f"{param}.type",
                f"send messages, reasoning, function calls and their outputs, and not "
                f"'{str(other)[:40]}' items",
            )


def to_messages(items: Iterable[Item]) -> list[Message]:
    """An assistant's reasoning, text and calls are separate items, and make one message."""
    messages: list[Message] = []
    names: dict[str, str] = {}  # of the functions called so far, by call id
    for item in items:
        if isinstance(item, CallOutputItem):
            if item.call_id not in names:
                raise InvalidRequest(
                    f"No function call with call_id '{item.call_id[:80]}' comes before its output. "
                    "Put the call in 'input', or name its response in 'previous_response_id'.",
                    param="input",
                )
            name = names[item.call_id]
            messages.append(Message("tool", item.output, name, tool_call_id=item.call_id))
        elif isinstance(item, MessageItem) and item.role != "assistant":
            messages.append(Message("user" if item.role == "user" else "system", _text(item)))
        elif not isinstance(item, ReasoningItem) or item.content:
            if not messages or messages[-1].role != "assistant":
                messages.append(Message("assistant", ""))
            messages[-1] = _extended(messages[-1], item)
            if isinstance(item, CallItem):
                names[item.call_id] = item.name
    return messages


def _extended(turn: Message, item: MessageItem | ReasoningItem | CallItem) -> Message:
    if isinstance(item, CallItem):
        call = ToolCall(item.call_id, item.name, item.arguments)
        return replace(turn, tool_calls=[*turn.tool_calls, call])
    if isinstance(item, ReasoningItem):
        return replace(turn, reasoning="\n".join(filter(None, (turn.reasoning, _text(item)))))
    return replace(turn, content="\n".join(filter(None, (turn.content, _text(item)))))


def _text(item: MessageItem | ReasoningItem) -> str:
    return "\n".join(part.text for part in item.content)
