"""Chat's tools on the wire, to the internal ones."""

from collections.abc import Sequence
from typing import Any, Literal

from msgspec import Struct

from gateway.api.http.decoding import convert
from gateway.api.http.hosted_tools import HostedTools
from gateway.api.openai.custom_tools import custom_tool
from gateway.contract.errors import InvalidRequest, unsupported
from gateway.contract.requests import NamedTool, TextGrammar, Tool

Mode = Literal["auto", "none", "required"]


class Function(Struct):
    name: str
    description: str | None = None
    parameters: dict[str, Any] | None = None
    strict: bool | None = None

    def to_tool(self) -> Tool:
        return Tool(self.name, self.description, self.parameters, bool(self.strict))


class CustomFormat(Struct):
    type: Literal["text", "grammar"]
    grammar: TextGrammar | None = None

    def __post_init__(self) -> None:
        if (self.type == "grammar") != (self.grammar is not None):
            raise ValueError("give 'grammar', with 'syntax' and 'definition', for that type alone")


class Custom(Struct):
    name: str
    description: str | None = None
    format: CustomFormat | None = None

    def to_tool(self) -> Tool:
        return custom_tool(
            self.name, self.description, self.format.grammar if self.format else None
        )


class WireTool(Struct):
    type: str | None = None
    function: Function | None = None
    custom: Custom | None = None
    external_web_access: bool | None = None  # of a web search


class AllowedTools(Struct):
    mode: Literal["auto", "required"]
    tools: list[WireTool]


class ToolChoice(WireTool):
    allowed_tools: AllowedTools | None = None


def to_tools(sent: Sequence[WireTool], hosted: HostedTools) -> list[Tool]:
    tools = []
    for index, tool in enumerate(sent):
        if tool.type is None or tool.type in ("function", "custom"):
            tools.append(_to_tool(tool, f"tools[{index}]"))
        else:
            leave_out_hosted(tool.type, tool.external_web_access, hosted, f"tools[{index}].type")
    return tools


def leave_out_hosted(kind: str, has_web_access: object, hosted: HostedTools, param: str) -> None:
    """Or refuse it. Codex adds a search that has no web access to each request, unasked."""
    if kind == "web_search" and has_web_access is False:
        hosted.leave_out(kind)
    else:
        hosted.leave_out_or_refuse(kind, param)


def _to_tool(tool: WireTool, param: str) -> Tool:
    if tool.type not in (None, "function", "custom"):
        raise unsupported(f"{param}.type", "name a tool of type 'function' or 'custom'")
    key, inner = ("custom", tool.custom) if tool.type == "custom" else ("function", tool.function)
    if inner is None:
        raise InvalidRequest(f"'{param}.{key}' is required.", param=f"{param}.{key}")
    return inner.to_tool()


def to_choice(
    choice: str | ToolChoice | None, tools: Sequence[Tool]
) -> tuple[Mode | NamedTool, Sequence[Tool]]:
    """The choice, and the tools that it leaves."""
    if not isinstance(choice, ToolChoice):
        return convert(choice or "auto", Mode, "tool_choice"), tools
    if choice.allowed_tools is None:
        return NamedTool(_to_tool(choice, "tool_choice").name), tools
    allowed = {_to_tool(tool, "tool_choice").name for tool in choice.allowed_tools.tools}
    return choice.allowed_tools.mode, only_allowed(tools, allowed)


def only_allowed(tools: Sequence[Tool], allowed: set[str]) -> list[Tool]:
    if missing := allowed - {tool.name for tool in tools}:
        raise InvalidRequest(
            f"'tool_choice' allows {min(missing)[:140]!r}, which is not among the 'tools'.",
            param="tool_choice",
        )
    return [tool for tool in tools if tool.name in allowed]
