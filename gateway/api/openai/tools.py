"""Chat's tools on the wire, to the internal ones."""

from collections.abc import Sequence
from typing import Any, Literal

from msgspec import Struct

from gateway.api.http.decoding import convert
from gateway.contract.errors import InvalidRequest, unsupported
from gateway.contract.requests import NamedTool, Tool

Mode = Literal["auto", "none", "required"]


class Function(Struct):
    name: str
    description: str | None = None
    parameters: dict[str, Any] | None = None
    strict: bool | None = None

    def to_tool(self) -> Tool:
        return Tool(self.name, self.description, self.parameters, bool(self.strict))


class WireTool(Struct):
    type: str | None = None
    function: Function | None = None


class AllowedTools(Struct):
    mode: Literal["auto", "required"]
    tools: list[WireTool]


class ToolChoice(WireTool):
    allowed_tools: AllowedTools | None = None


def to_tool(tool: WireTool, param: str) -> Tool:
    if tool.type not in (None, "function"):
        raise unsupported(f"{param}.type", "this server calls only tools of type 'function'")
    if tool.function is None:
        raise InvalidRequest(f"'{param}.function' is required.", param=f"{param}.function")
    return tool.function.to_tool()


def to_choice(
    choice: str | ToolChoice | None, tools: Sequence[Tool]
) -> tuple[Mode | NamedTool, Sequence[Tool]]:
    """The choice, and the tools that it leaves."""
    if not isinstance(choice, ToolChoice):
        return convert(choice or "auto", Mode, "tool_choice"), tools
    if choice.allowed_tools is None:
        return NamedTool(to_tool(choice, "tool_choice").name), tools
    allowed = {to_tool(tool, "tool_choice").name for tool in choice.allowed_tools.tools}
    return choice.allowed_tools.mode, only_allowed(tools, allowed)


def only_allowed(tools: Sequence[Tool], allowed: set[str]) -> list[Tool]:
    if missing := allowed - {tool.name for tool in tools}:
        raise InvalidRequest(
            f"'tool_choice' allows {min(missing)[:140]!r}, which is not among the 'tools'.",
            param="tool_choice",
        )
    return [tool for tool in tools if tool.name in allowed]
