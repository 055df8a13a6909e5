"""The tools that a request offers, as they are sent, stored and sent back."""

from typing import Annotated, Any, Literal, NamedTuple, TypeAlias, get_args

from msgspec import UNSET, Meta, Struct, UnsetType

from gateway.api.http.files import FileId
from gateway.api.openai.tools import Function
from gateway.api.openai.vector_stores.options import SearchOptions
from gateway.work.stores.searching import MAX_STORES

DEFAULT_NAMESPACE = "functions"


class FunctionTool(Function, tag="function"):
    """Chat nests these fields under `function`; here they stand beside `type`."""


class AnyText(Struct, tag="text"):
    pass


class GrammarFormat(Struct, tag="grammar"):
    syntax: Literal["lark", "regex"]
    definition: str


class CustomTool(Struct, tag="custom", omit_defaults=True):
    name: str
    description: str | None = None
    format: AnyText | GrammarFormat | None = None


class NamespaceTool(Struct, tag="namespace"):
    name: str
    tools: list[FunctionTool | CustomTool]
    description: str = ""


class Skill(Struct):
    name: str
    description: str
    path: str


class LocalEnvironment(Struct, tag="local", omit_defaults=True):
    skills: list[Skill] | None = None


class ShellTool(Struct, tag="shell"):
    environment: LocalEnvironment | UnsetType = UNSET


class LocalShellTool(Struct, tag="local_shell"):
    pass


class PatchTool(Struct, tag="apply_patch"):
    pass


class SearchTool(Struct, tag="tool_search"):
    """With it, the model asks the client for more tools."""

    execution: Literal["client"]
    description: str | None = None
    parameters: dict[str, Any] | None = None


class FileSearchTool(SearchOptions, tag="file_search"):
    """The one tool that the server runs."""

    vector_store_ids: Annotated[list[FileId], Meta(min_length=1, max_length=MAX_STORES)]


BuiltInTool: TypeAlias = ShellTool | LocalShellTool | PatchTool | SearchTool
CallableTool: TypeAlias = FunctionTool | CustomTool | BuiltInTool | FileSearchTool
OfferedTool: TypeAlias = CallableTool | NamespaceTool


class Member(NamedTuple):
    """One thing that a model can call."""

    name: str  # for the model
    tool: CallableTool
    namespace: NamespaceTool | None = None


def members_of(tool: OfferedTool) -> list[Member]:
    if isinstance(tool, NamespaceTool):
        return [Member(full_name(tool.name, each.name), each, tool) for each in tool.tools]
    return [
        Member(tool.name if isinstance(tool, FunctionTool | CustomTool) else type_of(tool), tool)
    ]


def full_name(namespace: str | UnsetType, name: str) -> str:
    """Not every upstream server takes a dot in a name."""
    if not namespace or namespace == DEFAULT_NAMESPACE:
        return name
    return f"{namespace.removesuffix('__')}__{name}"


def type_of(value: Struct | type[Struct]) -> str:
    return str(value.__struct_config__.tag)


TOOL_KINDS = {type_of(kind): kind for kind in get_args(OfferedTool)}
