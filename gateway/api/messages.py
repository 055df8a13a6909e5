"""Chat messages on the wire, to the internal ones."""

from typing import Any, Literal

from msgspec import Struct

from gateway.api.fields import unsupported
from gateway.errors import InvalidRequest
from gateway.generation.backend import Message


class Part(Struct):
    """Not a tagged union: clients often leave the tag out."""

    type: str | None = None
    text: str | None = None
    refusal: str | None = None


class WireMessage(Struct):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: str | list[str | Part] | None = None
    name: str | None = None
    refusal: str | None = None
    audio: Any = None
    tool_calls: list[Any] | None = None
    function_call: Any = None


def to_message(message: WireMessage, param: str) -> Message:
    if message.audio is not None:
        raise unsupported(f"{param}.audio", "this server handles text only")
    if message.tool_calls or message.function_call:
        raise unsupported(f"{param}.tool_calls", "this server does not call tools")
    if message.role == "tool" or message.role == "function":
        raise unsupported(f"{param}.role", "this server does not call tools")
    if message.content is None and message.role != "assistant":
        raise InvalidRequest(f"'{param}.content' is required.", param=f"{param}.content")
    content = text_of(message.content, f"{param}.content") or message.refusal or ""
    return Message("system" if message.role == "developer" else message.role, content, message.name)


def text_of(content: str | list[str | Part] | None, param: str) -> str:
    if not isinstance(content, list):
        return content or ""
    return "\n".join(_part_text(part, f"{param}[{index}]") for index, part in enumerate(content))


def _part_text(part: str | Part, param: str) -> str:
    if isinstance(part, str):
        return part
    if part.type not in (None, "text", "input_text", "output_text", "refusal"):
        raise unsupported(param, f"this server handles text only, and not '{part.type[:40]}' parts")
    text = part.refusal if part.type == "refusal" else part.text
    if text is None:
        raise InvalidRequest(f"'{param}.text' is required.", param=f"{param}.text")
    return text
