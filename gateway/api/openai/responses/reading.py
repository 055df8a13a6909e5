"""A body's items and tools, from plain JSON. Clients leave out types, ids and statuses at will."""

from collections.abc import Sequence
from typing import Annotated, Any, TypeAlias, cast, get_args

from msgspec import Meta, Struct

from gateway.api.http import opaque
from gateway.api.http.content import ContentPart, WireContent
from gateway.api.http.decoding import convert
from gateway.api.http.hosted_tools import HostedTools
from gateway.api.openai.responses.calls import (
    AnyCall,
    AnyResult,
    CallOutputItem,
    PatchOutputItem,
    SearchOutputItem,
)
from gateway.api.openai.responses.content import InputText, read_content
from gateway.api.openai.responses.items import (
    CompactionItem,
    FileSearchItem,
    Item,
    ItemRole,
    MessageItem,
    OutputText,
    ReasoningItem,
    ReasoningText,
    Reference,
    ToolsItem,
)
from gateway.api.openai.responses.tools import TOOL_KINDS, OfferedTool, type_of
from gateway.api.openai.tools import leave_out_hosted
from gateway.contract.errors import InvalidRequest, unsupported
from gateway.contract.ids import new_id

Sent: TypeAlias = dict[str, Any]
ItemId: TypeAlias = Annotated[str, Meta(max_length=4096)]  # stored, and unseen by the size guard

ITEM_KINDS = {
    type_of(kind): kind for kind in get_args(AnyCall | AnyResult | ToolsItem | FileSearchItem)
}
ID_PREFIXES = {"function_call": "fc_", "function_call_output": "fco_"}


class _SentMessage(Struct):
    role: ItemRole
    content: WireContent = None


class _SentThought(Struct):
    text: str


class _SentReasoning(Struct):
    content: list[_SentThought] | None = None
    encrypted_content: str | None = None


class _SentOutput(Struct):
    output: str | list[str | ContentPart]


class _SentTools(Struct):
    tools: list[Sent]


def read_item(sent: Sent, param: str, hosted: HostedTools) -> Item | Reference:
    sent = _without_nulls(sent)
    own_id = convert(sent.get("id"), ItemId | None, f"{param}.id")
    kind = convert(sent.get("type"), str | None, f"{param}.type")
    match kind or ("item_reference" if own_id and "role" not in sent else "message"):
        case "message":
            return _message(sent, own_id or new_id("msg_"), param)
        case "reasoning":
            return _reasoning(sent, own_id or new_id("rs_"), param)
        case "compaction":
            item: CompactionItem = convert(
                sent | {"id": own_id or new_id("cmp_")}, CompactionItem, param
            )
            opaque.unwrap(item.encrypted_content, f"{param}.encrypted_content")
            return item
        case "item_reference":
            reference: Reference = convert(sent, Reference, param)
            return reference
        case _ if kind in ITEM_KINDS:
            item_id = own_id or new_id(ID_PREFIXES.get(kind, "item_"))
            return _tool_item(sent, item_id, param, hosted)
        case other:
            raise unsupported(
                f"{param}.type",
                f"send messages, reasoning, calls that the client runs and their outputs, and not "
                f"'{other[:40]}' items",
            )


def read_tools(sent: Sequence[Sent], param: str, hosted: HostedTools) -> list[OfferedTool]:
    tools = []
    for index, tool in enumerate(map(_without_nulls, sent)):
        place = f"{param}[{index}]"
        kind = convert(tool.setdefault("type", "function"), str, f"{place}.type")
        if kind in TOOL_KINDS and _can_be_run(tool, hosted):
            tools.append(convert(tool, TOOL_KINDS[kind], place))
        else:
            leave_out_hosted(kind, tool.get("external_web_access"), hosted, f"{place}.type")
    return tools


def _can_be_run(tool: Sent, hosted: HostedTools) -> bool:
    """By the client, or for file_search, by the server."""
    match tool:
        case {"type": "file_search"}:
            return not hosted.is_ignored("file_search")
        case {"type": "shell", "environment": {"type": place}}:
            return bool(place == "local")
        case {"type": "tool_search"}:
            return tool.get("execution") == "client"
    return True


def _message(sent: Sent, item_id: str, param: str) -> MessageItem:
    message = convert(sent, _SentMessage, param)
    if message.content is None and message.role != "assistant":
        raise InvalidRequest(f"'{param}.content' is required.", param=f"{param}.content")
    content = read_content(message.content, f"{param}.content", message.role)
    if not isinstance(content, str):
        return MessageItem(item_id, message.role, [*content])
    part = OutputText(content) if message.role == "assistant" else InputText(content)
    return MessageItem(item_id, message.role, [part])


def _reasoning(sent: Sent, item_id: str, param: str) -> ReasoningItem:
    """Some clients keep only `encrypted_content`."""
    reasoning = convert(sent, _SentReasoning, param)
    texts = [part.text for part in reasoning.content or ()]
    place = f"{param}.encrypted_content"
    if not any(texts) and (thought := opaque.unwrap_thought(reasoning.encrypted_content, place)):
        texts = [thought]
    return ReasoningItem(item_id, list(map(ReasoningText, texts)))


def _tool_item(sent: Sent, item_id: str, param: str, hosted: HostedTools) -> Item:
    kind = ITEM_KINDS[sent["type"]]
    fields = sent | {"id": item_id}
    if kind is not PatchOutputItem:  # whose status is the result
        fields.pop("status", None)
    if sent["type"] == "local_shell_call_output" and "id" in sent:
        fields.setdefault("call_id", item_id)  # as the SDK's type has it
    if issubclass(kind, CallOutputItem):
        output = convert(sent, _SentOutput, param).output
        result = convert(fields | {"output": ""}, kind, param)
        result.output = read_content(output, f"{param}.output", "tool")
        return cast(Item, result)
    has_tools = kind in (ToolsItem, SearchOutputItem)
    item = convert(fields | {"tools": []} if has_tools else fields, kind, param)
    if has_tools:
        item.tools = read_tools(convert(sent, _SentTools, param).tools, f"{param}.tools", hosted)
    return cast(Item, item)


def _without_nulls(sent: Sent) -> Sent:
    return {key: value for key, value in sent.items() if value is not None}
