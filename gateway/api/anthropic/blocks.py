"""Content blocks on the wire, to the parts of a message.

A block that has several texts gives a part for each. They are joined by line breaks only once
their size has been checked.
"""

from collections.abc import Iterator
from typing import Any, Literal, TypeAlias, TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from gateway.api.http import files, opaque
from gateway.contract.errors import InvalidRequest, unsupported
from gateway.contract.framing import framed
from gateway.contract.requests import Attachment, Message, Part, TextPart, ThoughtPart, ToolCall

T = TypeVar("T")

FAILED = "The tool failed."  # no template has a place for `is_error`, so the text says it


class CitationsParam(Struct):
    enabled: bool | None = None


class SourceParam(Struct):
    type: str
    data: str | None = None
    url: str | None = None
    file_id: files.FileId | None = None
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
    # image, document and search_result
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
    parts = [part for each, place in blocks for part in _result_parts(each, place)]
    if block.is_error or block.status == "failed":
        parts.insert(0, TextPart(FAILED))
    call_id = required(block.tool_use_id, f"{param}.tool_use_id")
    return Message("tool", parts, tool_call_id=call_id)


def _result_parts(block: BlockParam, param: str) -> list[Part]:
    if block.type == "tool_reference":
        return [TextPart(f"Found the tool {required(block.tool_name, f'{param}.tool_name')}.")]
    return user_parts(block, param)


def user_parts(block: BlockParam, param: str) -> list[Part]:
    if block.type not in ("document", "search_result"):
        return [_text_or_image(block, param)]
    if isinstance(block.citations, CitationsParam) and block.citations.enabled:
        raise unsupported(f"{param}.citations", "this server writes none, so leave them off")
    if block.type == "document":
        return _document(block, param)
    source = block.source if isinstance(block.source, str) else None
    blocks = blocks_of(required(block.content, f"{param}.content"), f"{param}.content")
    texts = [TextPart(plain_text(each, place)) for each, place in blocks]
    return framed(block.type, texts, Title=block.title, Context=block.context, Source=source)


def _document(block: BlockParam, param: str) -> list[Part]:
    source, title, context = block.source, block.title, block.context
    parts: list[Part]
    if isinstance(source, SourceParam) and source.type == "text":
        parts = [TextPart(required(source.data, f"{param}.source.data"))]
    elif isinstance(source, SourceParam) and source.type == "content":
        place = f"{param}.source.content"
        blocks = blocks_of(required(source.content, place), place)
        parts = [_text_or_image(each, own_place) for each, own_place in blocks]
    else:
        return [replace(_attachment("document", source, param), name=title, context=context)]
    return framed("document", parts, Title=title, Context=context)


def _text_or_image(block: BlockParam, param: str) -> Part:
    if block.type != "image":
        return TextPart(plain_text(block, param))
    return _attachment("image", block.source, param)


def _attachment(
    kind: Literal["image", "document"], source: str | SourceParam | None, param: str
) -> Attachment:
    if isinstance(source, SourceParam) and source.type == "file":
        file_id = required(source.file_id, f"{param}.source.file_id")
        return Attachment(kind=kind, file_id=file_id, param=param)
    return Attachment(kind=kind, data=_bytes_in(source, f"{param}.source"), param=param)


def _bytes_in(source: str | SourceParam | None, param: str) -> bytes:
    match required(source, param):
        case SourceParam(type="base64", data=data):
            return files.from_data_url_or_base64(required(data, f"{param}.data"), f"{param}.data")
        case SourceParam(type="url", url=url):
            return files.from_data_url(url or "", param)
    raise unsupported(param, "send the file's bytes, in a source of type 'base64'")


def plain_text(block: BlockParam, param: str) -> str:
    """Any block that its place has no other use for ends here."""
    if block.type == "text":
        return required(block.text, f"{param}.text")
    raise unsupported(
        param,
        f"a block of type '{block.type[:64]}' is not served in this place. Any message takes "
        "text; the assistant's, thinking and tool_use; the user's, tool_result, image, document "
        "and search_result",
    )
