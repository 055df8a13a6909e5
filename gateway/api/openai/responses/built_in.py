"""OpenAI's models know its shell and patch tools by heart. Others are shown them as functions."""

from typing import Any

import msgspec

from gateway.api.openai.responses.calls import (
    BuiltInCall,
    ExecAction,
    LocalShellCallItem,
    PatchCallItem,
    PatchOperation,
    SearchCallItem,
    ShellAction,
    ShellCallItem,
)
from gateway.api.openai.responses.tools import (
    BuiltInTool,
    LocalShellTool,
    PatchTool,
    SearchTool,
    ShellTool,
    type_of,
)
from gateway.contract.errors import InvalidCall
from gateway.contract.requests import Tool, closed_object

ID_PREFIXES = {ShellTool: "sh_", LocalShellTool: "lsh_", PatchTool: "apc_", SearchTool: "tsc_"}
STRINGS = {"type": "array", "items": {"type": "string"}, "minItems": 1}
COUNT = {"type": "integer", "minimum": 1, "maximum": 2**31 - 1}
DIFF = (
    "To create a file: its lines, each after a '+'. To update one: for each change, a line '@@', "
    "and then lines that start with ' ' to keep, '-' to remove or '+' to add, with three kept "
    "lines around the change. To delete one: nothing."
)


def as_function(tool: BuiltInTool) -> Tool:
    match tool:
        case ShellTool(environment):
            skills = (environment.skills if environment else None) or []
            lines = [f"Skill {s.name}, in {s.path}/SKILL.md: {s.description}" for s in skills]
            return _function(
                tool,
                "\n".join(["Runs lines in the user's shell, and gives their output.", *lines]),
                {"commands": STRINGS | {"description": "Whole command lines, to run in order."}},
                {"timeout_ms": COUNT, "max_output_length": COUNT},
            )
        case LocalShellTool():
            return _function(
                tool,
                "Runs a program on the user's machine, and gives its output.",
                {"command": STRINGS | {"description": 'Such as ["bash", "-lc", "ls -l"].'}},
                {"working_directory": {"type": "string"}, "timeout_ms": COUNT},
            )
        case PatchTool():
            required = {
                "type": {"type": "string", "enum": ["create_file", "update_file", "delete_file"]},
                "path": {"type": "string"},
                "diff": {"type": "string", "description": DIFF},
            }
            return _function(tool, "Creates, updates or deletes one file.", required, {})
        case SearchTool():
            return Tool(type_of(tool), tool.description, tool.parameters)


def _function(
    tool: BuiltInTool, description: str, required: dict[str, Any], optional: dict[str, Any]
) -> Tool:
    return Tool(type_of(tool), description, closed_object(required, optional))


def as_item(tool: BuiltInTool, item_id: str, call_id: str, arguments: str) -> BuiltInCall:
    """The call of that function, as the tool's own item."""

    def read(kind: Any) -> Any:
        try:
            _check_keys(tool, msgspec.json.decode(arguments, type=dict))
            return msgspec.json.decode(arguments, type=kind, strict=False)  # 80.0 is an integer
        except msgspec.DecodeError as error:
            raise InvalidCall(type_of(tool)) from error

    match tool:
        case ShellTool():
            return ShellCallItem(item_id, call_id, read(ShellAction))
        case LocalShellTool():
            return LocalShellCallItem(item_id, call_id, read(ExecAction))
        case PatchTool():
            return PatchCallItem(item_id, call_id, read(PatchOperation))
        case SearchTool():
            return SearchCallItem(item_id, call_id, read(dict[str, Any]))


def _check_keys(tool: BuiltInTool, given: dict[str, Any]) -> None:
    """An upstream's model may make up a key, and its call would then do something else."""
    schema = as_function(tool).parameters
    if schema is None or isinstance(tool, SearchTool):
        return
    needless = {"diff"} if given.get("type") == "delete_file" else set()
    if not set(schema["required"]) - needless <= given.keys() <= schema["properties"].keys():
        raise InvalidCall(type_of(tool))
