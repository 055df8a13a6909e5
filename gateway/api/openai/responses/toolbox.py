"""All that a model may call in one response, by the names that it knows."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from gateway.api.openai.custom_tools import custom_tool
from gateway.api.openai.responses.built_in import as_function
from gateway.api.openai.responses.calls import SearchOutputItem
from gateway.api.openai.responses.items import Item, ToolsItem
from gateway.api.openai.responses.tools import (
    TOOL_KINDS,
    BuiltInTool,
    CustomTool,
    FileSearchTool,
    FunctionTool,
    GrammarFormat,
    Member,
    OfferedTool,
    full_name,
    members_of,
    type_of,
)
from gateway.api.openai.tools import Mode, only_allowed
from gateway.contract.errors import InvalidRequest, unsupported
from gateway.contract.requests import NamedTool, TextGrammar, Tool
from gateway.work.stores import search_calls


class ToolMention(Struct, omit_defaults=True):
    type: str
    name: str | None = None
    namespace: str | None = None


class Selection(ToolMention):
    """One tool, or with the type `allowed_tools`, some."""

    tools: list[ToolMention] | None = None
    mode: Literal["auto", "required"] | None = None

    def __post_init__(self) -> None:
        if self.type == "allowed_tools":
            self.mode = self.mode or "auto"


class Toolbox:
    def __init__(self, offered: Sequence[OfferedTool], items: Iterable[Item]) -> None:
        """A tool in an item takes the place of any earlier one of its name."""
        self._members = _by_name(offered)
        for item in items:
            if isinstance(item, ToolsItem | SearchOutputItem):
                self._members |= _by_name(item.tools)

    @property
    def file_search(self) -> FileSearchTool | None:
        tool = self.find(type_of(FileSearchTool)).tool
        return tool if isinstance(tool, FileSearchTool) else None

    def find(self, name: str) -> Member:
        """An upstream's model may make up a name. That is the client's to answer."""
        return self._members.get(name) or Member(name, FunctionTool(name))

    def choose(self, choice: Mode | Selection) -> tuple[Mode | NamedTool, list[Tool]]:
        """The choice, and the tools that it leaves."""
        if not isinstance(choice, Selection):
            return choice, _functions(self._members.values())
        if choice.type == "allowed_tools":
            if choice.tools is None:
                raise InvalidRequest("'tool_choice.tools' is required.", param="tool_choice.tools")
            return choice.mode or "auto", self._only(choice.tools)
        first, *others = self._names_for(choice)
        if others:
            return "required", self._only([choice])
        return NamedTool(first), _functions(self._members.values())

    def _only(self, mentions: list[ToolMention]) -> list[Tool]:
        allowed = {name for each in mentions for name in self._names_for(each)}
        members = (member for name, member in self._members.items() if name in allowed)
        return only_allowed(_functions(members), allowed)

    def _names_for(self, mention: ToolMention) -> list[str]:
        """At least one, which the caller finds wrong if no tool has it."""
        if mention.type not in TOOL_KINDS:
            raise unsupported("tool_choice.type", f"this server has no '{mention.type[:40]}' tool")
        if issubclass(TOOL_KINDS[mention.type], BuiltInTool | FileSearchTool):
            return [mention.type]
        if mention.name is None:
            raise InvalidRequest("'tool_choice.name' is required.", param="tool_choice.name")
        name = full_name(mention.namespace or "", mention.name)
        if mention.type != "namespace" and name in self._members:
            return [name]
        return self._nested.get((mention.type, name), [name])

    @cached_property
    def _nested(self) -> dict[tuple[str, str], list[str]]:
        """By type and name: a namespace's members, and a member as `name` or `space.name`."""
        names = defaultdict(list)
        for name, tool, namespace in self._members.values():
            if namespace and isinstance(tool, FunctionTool | CustomTool):
                names["namespace", namespace.name].append(name)
                names[type_of(tool), tool.name].append(name)
                names[type_of(tool), f"{namespace.name}.{tool.name}"].append(name)
        return names


def _functions(members: Iterable[Member]) -> list[Tool]:
    """A namespace's description is told once, with its first tool."""
    functions, told = [], set()
    for member in members:
        function, namespace = _function(member), member.namespace
        if namespace and namespace.description and namespace.name not in told:
            told.add(namespace.name)
            about = f"About the {namespace.name} tools: {namespace.description}"
            function = replace(
                function, description=f"{function.description or ''}\n{about}".lstrip()
            )
        functions.append(function)
    return functions


def _by_name(offered: Sequence[OfferedTool]) -> dict[str, Member]:
    members: dict[str, Member] = {}
    for index, tool in enumerate(offered):
        for member in members_of(tool):
            if members.setdefault(member.name, member) is not member:
                raise InvalidRequest(
                    f"Two tools go by the name {member.name[:140]!r}. Give each its own.",
                    param=f"tools[{index}]",
                )
    return members


def _function(member: Member) -> Tool:
    match member.tool:
        case FunctionTool() as function:
            return replace(function.to_tool(), name=member.name)
        case CustomTool(_, description, GrammarFormat(syntax, definition)):
            return custom_tool(member.name, description, TextGrammar(syntax, definition))
        case CustomTool(_, description):
            return custom_tool(member.name, description, None)
        case FileSearchTool():
            return search_calls.TOOL
        case built_in:
            return as_function(built_in)
