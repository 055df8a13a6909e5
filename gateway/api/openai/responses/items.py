"""The items of a conversation: read from a body, stored, listed, and turned into messages."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal, TypeAlias

from msgspec import Meta, Struct

from gateway.api.http.decoding import convert
from gateway.api.openai.chat_reply import TokenLogprob
from gateway.api.openai.choices import new_id
from gateway.api.openai.messages import ContentPart, texts_of
from gateway.contract.errors import InvalidRequest, unsupported
from gateway.contract.requests import Message, Part, TextPart, ThoughtPart, ToolCall

Status: TypeAlias = Literal["in_progress", "completed", "incomplete"]
ItemId: TypeAlias = Annotated[str, Meta(max_length=4096)]  # stored, and unseen by the size guard
ItemRole: TypeAlias = Literal["system", "developer", "user", "assistant"]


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
    role: ItemRole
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
    role: ItemRole
    content: str | list[str | ContentPart] | None = None


class _SentReasoning(Struct):
    content: list[ReasoningText] | None = None


class _SentCall(Struct):
    call_id: str
    name: str
    arguments: str


class _SentCallOutput(Struct):
    call_id: str
    output: str | list[str | ContentPart]


def read_item(sent: dict[str, Any], param: str) -> Item | Reference:
    """Not a tagged union: clients leave `type` out of messages and references."""
    own_id = convert(sent.get("id"), ItemId | None, f"{param}.id")
    kind = convert(sent.get("type"), str | None, f"{param}.type")
    match kind or ("item_reference" if own_id and "role" not in sent else "message"):
        case "message":
            message = convert(sent, _SentMessage, param)
            if message.content is None and message.role != "assistant":
                raise InvalidRequest(f"'{param}.content' is required.", param=f"{param}.content")
            text = "\n".join(texts_of(message.content, f"{param}.content"))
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
            output = "\n".join(texts_of(result.output, f"{param}.output"))
            return CallOutputItem(own_id or new_id("fco_"), result.call_id, output)
        case "item_reference":
            reference: Reference = convert(sent, Reference, param)
            return reference
        case other:
            raise unsupported(
                f"{param}.type",
                f"send messages, reasoning, function calls and their outputs, and not "
                f"'{other[:40]}' items",
            )


def to_messages(items: Iterable[Item]) -> list[Message]:
    """An assistant's reasoning, text and calls are separate items, and make one message."""
    messages: list[Message] = []
    reply: list[Part] = []  # the parts of the assistant's latest message, which may still grow
    names: dict[str, str] = {}  # of the functions called so far, by call id
    for item in items:
        if isinstance(item, CallOutputItem):
            messages.append(_result(item, names))
        elif isinstance(item, MessageItem) and item.role != "assistant":
            parts = [TextPart(part.text) for part in item.content]
            messages.append(Message("user" if item.role == "user" else "system", parts))
        elif not isinstance(item, ReasoningItem) or item.content:
            if not messages or messages[-1].role != "assistant":
                reply = []
                messages.append(Message("assistant", reply))
            reply += _reply_parts(item)
            if isinstance(item, CallItem):
                names[item.call_id] = item.name
    return messages


def _result(item: CallOutputItem, names: dict[str, str]) -> Message:
    if item.call_id not in names:
        raise InvalidRequest(
            f"No function call with call_id '{item.call_id[:80]}' comes before its output. "
            "Put the call in 'input', or name its response in 'previous_response_id'.",
            param="input",
        )
    return Message("tool", [TextPart(item.output)], names[item.call_id], item.call_id)


def _reply_parts(item: MessageItem | ReasoningItem | CallItem) -> list[Part]:
    if isinstance(item, CallItem):
        return [ToolCall(item.call_id, item.name, item.arguments)]
    kind = ThoughtPart if isinstance(item, ReasoningItem) else TextPart
    return [kind(part.text) for part in item.content if part.text]
