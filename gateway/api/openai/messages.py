"""Chat messages on the wire, to the internal ones."""

import json
from collections.abc import Sequence
from typing import Any, Literal

from msgspec import Struct

from gateway.api.http.content import WireContent, parts_of
from gateway.api.openai.custom_tools import arguments_of
from gateway.contract.errors import InvalidRequest, unsupported
from gateway.contract.requests import Message, Part, TextPart, ThoughtPart, ToolCall


class WireFunction(Struct):
    name: str
    arguments: str | dict[str, Any] | None = None

    def to_call(self, call_id: str) -> ToolCall:
        given = self.arguments or "{}"
        return ToolCall(call_id, self.name, given if isinstance(given, str) else json.dumps(given))


class WireText(Struct):
    name: str
    input: str


class WireCall(Struct):
    id: str
    function: WireFunction | None = None
    custom: WireText | None = None

    def to_call(self, param: str) -> ToolCall:
        if self.function:
            return self.function.to_call(self.id)
        if self.custom:
            return ToolCall(self.id, self.custom.name, arguments_of(self.custom.input))
        raise InvalidRequest(
            f"'{param}.function' is required.",
            param=f"{param}.function",
            code="missing_required_parameter",
        )


class WireMessage(Struct):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: WireContent = None
    name: str | None = None
    refusal: str | None = None
    audio: Any = None
    reasoning_content: str | None = None
    reasoning: Any = None  # as text, it is another name for that
    tool_calls: list[WireCall] | None = None
    tool_call_id: str | None = None
    function_call: WireFunction | None = None


def to_messages(messages: Sequence[WireMessage]) -> list[Message]:
    return [_to_message(each, f"messages[{index}]") for index, each in enumerate(messages)]


def _to_message(message: WireMessage, param: str) -> Message:
    role = message.role
    if message.audio is not None:
        raise unsupported(f"{param}.audio", "a chat takes no sound; send its text")
    if message.content is None and role not in ("assistant", "function"):
        raise InvalidRequest(f"'{param}.content' is required.", param=f"{param}.content")
    parts: list[Part] = [*parts_of(message.content, f"{param}.content", role)]
    if message.refusal and all(part == TextPart("") for part in parts):
        parts = [TextPart(message.refusal)]
    if role == "tool" or role == "function":
        # The older form has no ids: a result goes by its function's name.
        key = "tool_call_id" if role == "tool" else "name"
        if (call_id := getattr(message, key)) is None:
            raise InvalidRequest(f"'{param}.{key}' is required.", param=f"{param}.{key}")
        return Message("tool", parts, message.name, tool_call_id=call_id)
    calls = [
        call.to_call(f"{param}.tool_calls[{i}]") for i, call in enumerate(message.tool_calls or ())
    ]
    if message.function_call and not calls:
        calls = [message.function_call.to_call(message.function_call.name)]
    if calls and role != "assistant":
        raise InvalidRequest("Only the assistant's messages hold calls.", param=f"{param}.role")
    thought = message.reasoning_content or message.reasoning
    if thought and isinstance(thought, str):
        parts.insert(0, ThoughtPart(thought))
    return Message("system" if role == "developer" else role, [*parts, *calls], message.name)
