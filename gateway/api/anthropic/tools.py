"""Anthropic's tools on the wire, to the internal ones."""

from collections.abc import Container, Iterable, Iterator, Sequence
from typing import Any, Literal

import msgspec
from msgspec import Struct

from gateway.api.anthropic.blocks import BlockParam, blocks_of, required
from gateway.api.http.hosted_tools import HostedTools
from gateway.contract.errors import InvalidRequest, unsupported
from gateway.contract.requests import NamedTool, Tool

# The client runs these, but sends no schema: Anthropic's models have learnt it.
LEARNT_TYPES = ("bash_", "text_editor_", "memory_", "computer_", "browser_", "wait_")
HOSTED_SEARCH = "tool_search_tool_"
TOOL_CHANGES = ("tool_addition", "tool_removal")  # blocks of a system message


class ToolParam(Struct):
    type: str | None = None
    name: str | None = None
    description: str | None = None
    input_schema: dict[str, Any] | None = None
    input_examples: list[dict[str, Any]] | None = None
    strict: bool | None = None
    defer_loading: bool | None = None
    allowed_callers: list[str] | None = None


class ToolChoiceParam(Struct):
    type: Literal["auto", "any", "tool", "none"]
    name: str | None = None
    disable_parallel_tool_use: bool | None = None

    def to_choice(self) -> Literal["auto", "none", "required"] | NamedTool:
        if self.type == "tool":
            return NamedTool(required(self.name, "tool_choice.name"))
        return "required" if self.type == "any" else self.type


def to_tools(
    declared: Sequence[ToolParam],
    choice: ToolChoiceParam,
    history: Iterable[tuple[BlockParam, str]],
    hosted: HostedTools,
) -> list[Tool]:
    """Those that are on offer now. A deferred tool is not, until the conversation brings it in."""
    is_offered = dict(_changes(history, {each.name for each in declared}))
    if choice.type == "tool" and choice.name:
        is_offered.setdefault(choice.name, True)
    # Without the search that would find them, deferred tools could never be called.
    can_defer = not any((each.type or "").startswith(HOSTED_SEARCH) for each in declared)
    tools = []
    for index, each in enumerate(declared):
        param = f"tools[{index}]"
        if each.type not in (None, "custom"):
            _leave_out_or_refuse(each.type, hosted, f"{param}.type")
            continue
        tool = _to_tool(each, param)
        if is_offered.get(tool.name, not (each.defer_loading and can_defer)):
            tools.append(tool)
    if choice.type == "any" and not tools and any(each.defer_loading for each in declared):
        raise InvalidRequest(
            "'tool_choice' demands a call, and each tool has 'defer_loading'. Take it off one.",
            param="tool_choice",
        )
    return tools


def _leave_out_or_refuse(kind: str, hosted: HostedTools, param: str) -> None:
    if kind.startswith(LEARNT_TYPES):
        raise unsupported(
            param,
            f"only Anthropic's models know what '{kind[:64]}' takes. Declare the tool with no "
            "type, and with a description and an input_schema",
        )
    hosted.leave_out_or_refuse(kind, param)


def _to_tool(tool: ToolParam, param: str) -> Tool:
    if tool.allowed_callers and "direct" not in tool.allowed_callers:
        raise unsupported(f"{param}.allowed_callers", "this server runs no code, so add 'direct'")
    name = required(tool.name, f"{param}.name")
    schema = required(tool.input_schema, f"{param}.input_schema")
    return Tool(name, _description(tool), schema, bool(tool.strict))


def _description(tool: ToolParam) -> str | None:
    """No template has a place for examples, so they go here."""
    if not tool.input_examples:
        return tool.description
    text = bytearray((tool.description or "").encode())
    for example in tool.input_examples:
        text += b"\nExample input: " if text else b"Example input: "
        text += msgspec.json.encode(example)
    return text.decode()


def _changes(
    history: Iterable[tuple[BlockParam, str]], declared: Container[str | None]
) -> Iterator[tuple[str, bool]]:
    """A tool's name, and whether it is on offer from there on."""
    for block, param in history:
        if block.type == "tool_result":
            found = (each.tool_name for each, _ in blocks_of(block.content, param))
            yield from ((name, True) for name in found if name)
        elif block.type in TOOL_CHANGES:
            tool = required(block.tool, f"{param}.tool")
            if tool.type != "tool_reference":
                raise unsupported(
                    f"{param}.tool.type", "declare the tool in 'tools', and give a tool_reference"
                )
            place, is_added = f"{param}.tool.name", block.type == "tool_addition"
            if is_added and required(tool.name, place) not in declared:
                raise InvalidRequest(f"'{place}' is not among the 'tools'. Add it.", param=place)
            yield required(tool.name, place), is_added
