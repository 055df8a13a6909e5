"""Content blocks on the wire, to the parts of a message.

A block that has several texts gives a part for each. They are joined by line breaks only once
their size has been checked.
"""

from collections.abc import Iterator
from typing import Any, Literal, TypeAlias, TypeVar

import msgspec
from msgspec import Struct

from gateway.api.http import opaque
from gateway.contract.errors import InvalidRequest, unsupported
from gateway.contract.requests import Message, Part, TextPart, ThoughtPart, ToolCall

T = TypeVar("T")

FAILED = "The tool failed."  # no template has a place for `is_error`, so the text says it


class CitationsParam(Struct):
    enabled: bool | None = None


class SourceParam(Struct):
    type: str
    data: str | None = None
    content: "str | list[BlockParam] | None" = None


class ToolReferenceParam(Struct):
    type: str
    name: str | None = None


class BlockParam(Struct):
    """Not a tagged union, so that a type which is not served can be refused with a reason."""

    type: str
    text: str | None = None
    # thinking
    thinking: str | None = None
    signature: str | None = None
    # tool_use
    id: str | None = None
    name: str | None = None
    input: dict[str, Any] | None = None
    # tool_result
    tool_use_id: str | None = None
    content: "str | list[BlockParam] | None" = None
    is_error: bool | None = None
    status: Literal["running", "completed", "failed"] | None = None
    # document and search_result
    source: str | SourceParam | None = None
    title: str | None = None
    context: str | None = None
    citations: CitationsParam | list[Any] | None = None
    # tool_reference; tool_addition and tool_removal
    tool_name: str | None = None
    tool: ToolReferenceParam | None = None


ContentParam: TypeAlias = str | list[BlockParam] | None


def blocks_of(content: ContentParam, param: str) -> Iterator[tuple[BlockParam, str]]:
    """Each with its own place in the body."""
    if isinstance(content, str):
        yield BlockParam("text", content), param
    else:
        yield from ((block, f"{param}[{index}]") for index, block in enumerate(content or ()))


def required(value: T | None, param: str) -> T:
    if value is None:
        raise InvalidRequest(f"'{param}' is required.", param=param)
    return value


def assistant_part(block: BlockParam, param: str) -> Part:
    match block.type:
        case "tool_use":
            arguments = msgspec.json.encode(required(block.input, f"{param}.input")).decode()
            call_id = required(block.id, f"{param}.id")
            return ToolCall(call_id, required(block.name, f"{param}.name"), arguments)
        case "thinking":
            place = f"{param}.signature"
            return ThoughtPart(block.thinking or opaque.unwrap_thought(block.signature, place))
        case "redacted_thinking":  # encrypted for Anthropic's own models
            return ThoughtPart("")
    return TextPart(plain_text(block, param))


def tool_result(block: BlockParam, param: str) -> Message:
    if block.status == "running":
        raise unsupported(f"{param}.status", "a call has one result, so send it when it is done")
    blocks = blocks_of(block.content, f"{param}.content")
    texts = [text for each, place in blocks for text in _result_texts(each, place)]
    if block.is_error or block.status == "failed":
        texts.insert(0, FAILED)
    call_id = required(block.tool_use_id, f"{param}.tool_use_id")
    return Message("tool", [TextPart(text) for text in texts], tool_call_id=call_id)


def _result_texts(block: BlockParam, param: str) -> list[str]:
    if block.type == "tool_reference":
        return [f"Found the tool {required(block.tool_name, f'{param}.tool_name')}."]
    return user_texts(block, param)


def user_texts(block: BlockParam, param: str) -> list[str]:
    if block.type not in ("document", "search_result"):
        return [plain_text(block, param)]
    if isinstance(block.citations, CitationsParam) and block.citations.enabled:
        raise unsupported(f"{param}.citations", "this server writes none, so leave them off")
    labels = {"Title": block.title, "Context": block.context}
    if block.type == "document":
        texts = _document_texts(block.source, f"{param}.source")
    else:
        labels["Source"] = block.source if isinstance(block.source, str) else None
        texts = _plain_texts(block.content, f"{param}.content")
    head = [f"{label}: {value}" for label, value in labels.items() if value]
    return [f"<{block.type}>", *head, *texts, f"</{block.type}>"]


def _document_texts(source: str | SourceParam | None, param: str) -> list[str]:
    if not isinstance(source, SourceParam) or source.type not in ("text", "content"):
        raise unsupported(
            param,
            "this server reads no PDF, file or URL. Send the text, in a source of type 'text'",
        )
    if source.type == "text":
        return [required(source.data, f"{param}.data")]
    return _plain_texts(source.content, f"{param}.content")


def _plain_texts(content: ContentParam, param: str) -> list[str]:
    blocks = blocks_of(required(content, param), param)
    return [plain_text(block, place) for block, place in blocks]


def plain_text(block: BlockParam, param: str) -> str:
    """Any block that its place has no other use for ends here."""
    if block.type == "text":
        return required(block.text, f"{param}.text")
    if block.type == "image":
        raise unsupported(param, "this server handles text only, so leave the image out")
    raise unsupported(
        param,
        f"a block of type '{block.type[:64]}' is not served in this place. Any message takes "
        "text; the assistant's, thinking and tool_use; the user's, tool_result, document and "
        "search_result",
    )
