"""The items that are calls, and their results. To a model, each call is one of a function."""

from typing import Any, Literal, TypeAlias

import msgspec
from msgspec import UNSET, Struct, UnsetType

from gateway.api.openai.custom_tools import arguments_of
from gateway.api.openai.responses.content import InputContent
from gateway.api.openai.responses.tools import OfferedTool, full_name, members_of
from gateway.contract.requests import ToolCall

Status: TypeAlias = Literal["in_progress", "completed", "incomplete"]


class CallItem(Struct, tag="function_call"):
    id: str
    call_id: str
    name: str
    arguments: str
    status: Status = "completed"
    namespace: str | UnsetType = UNSET

    def to_call(self) -> ToolCall:
        return ToolCall(self.call_id, full_name(self.namespace, self.name), self.arguments)


class CustomCallItem(Struct, tag="custom_tool_call"):
    id: str
    call_id: str
    name: str
    input: str
    status: Status = "completed"
    namespace: str | UnsetType = UNSET

    def to_call(self) -> ToolCall:
        name = full_name(self.namespace, self.name)
        return ToolCall(self.call_id, name, arguments_of(self.input))


class ShellAction(Struct):
    commands: list[str]
    timeout_ms: int | None = None
    max_output_length: int | None = None


class ShellCallItem(Struct, tag="shell_call"):
    id: str
    call_id: str
    action: ShellAction
    status: Status = "completed"
    environment: dict[str, Any] | None = None

    def to_call(self) -> ToolCall:
        return _call(self.call_id, "shell", _given(self.action))


class ExecAction(Struct, tag="exec"):
    command: list[str]
    working_directory: str | None = None
    timeout_ms: int | None = None
    env: dict[str, str] | None = {}
    user: str | None = None


class LocalShellCallItem(Struct, tag="local_shell_call"):
    id: str
    call_id: str
    action: ExecAction
    status: Status = "completed"

    def to_call(self) -> ToolCall:
        return _call(self.call_id, "local_shell", _given(self.action))


class PatchOperation(Struct):
    type: Literal["create_file", "update_file", "delete_file"]
    path: str
    diff: str = ""


class PatchCallItem(Struct, tag="apply_patch_call"):
    id: str
    call_id: str
    operation: PatchOperation
    status: Status = "completed"

    def to_call(self) -> ToolCall:
        return _call(self.call_id, "apply_patch", msgspec.to_builtins(self.operation))


class SearchCallItem(Struct, tag="tool_search_call"):
    id: str
    call_id: str
    arguments: dict[str, Any]
    status: Status = "completed"
    execution: Literal["client"] = "client"

    def to_call(self) -> ToolCall:
        return _call(self.call_id, "tool_search", self.arguments)


class CallOutputItem(Struct, tag="function_call_output"):
    id: str
    call_id: str
    output: str | list[InputContent]
    status: Status = "completed"


class CustomOutputItem(CallOutputItem, tag="custom_tool_call_output"):
    pass


class LocalShellOutputItem(CallOutputItem, tag="local_shell_call_output"):
    pass


class Exited(Struct, tag="exit"):
    exit_code: int


class TimedOut(Struct, tag="timeout"):
    pass


class CommandOutput(Struct):
    stdout: str
    stderr: str
    outcome: Exited | TimedOut

    @property
    def text(self) -> str:
        lines = [f"stdout:\n{self.stdout}"] if self.stdout else []
        lines += [f"stderr:\n{self.stderr}"] if self.stderr else []
        end = (
            f"Exit code: {self.outcome.exit_code}"
            if isinstance(self.outcome, Exited)
            else "It timed out."
        )
        return "\n".join([*lines, end])


class ShellOutputItem(Struct, tag="shell_call_output"):
    id: str
    call_id: str
    output: list[CommandOutput]
    status: Status = "completed"
    max_output_length: int | None = None

    @property
    def text(self) -> str:
        return "\n\n".join(each.text for each in self.output)


class PatchOutputItem(Struct, tag="apply_patch_call_output"):
    id: str
    call_id: str
    status: Literal["completed", "failed"]
    output: str | None = None

    @property
    def text(self) -> str:
        verdict = "The patch failed." if self.status == "failed" else "The patch was applied."
        return f"{verdict}\n{self.output}" if self.output else verdict


class SearchOutputItem(Struct, tag="tool_search_output"):
    id: str
    call_id: str
    tools: list[OfferedTool]
    status: Status = "completed"
    execution: Literal["client"] = "client"

    @property
    def text(self) -> str:
        """The tools themselves join those of the request."""
        names = [member.name for tool in self.tools for member in members_of(tool)]
        return f"You can now call: {', '.join(names)}" if names else "No tool was found."


BuiltInCall: TypeAlias = ShellCallItem | LocalShellCallItem | PatchCallItem | SearchCallItem
AnyCall: TypeAlias = CallItem | CustomCallItem | BuiltInCall
AnyResult: TypeAlias = (
    CallOutputItem
    | CustomOutputItem
    | LocalShellOutputItem
    | ShellOutputItem
    | PatchOutputItem
    | SearchOutputItem
)


def _given(action: Struct) -> dict[str, Any]:
    return {key: value for key, value in msgspec.structs.asdict(action).items() if value}


def _call(call_id: str, name: str, arguments: dict[str, Any]) -> ToolCall:
    return ToolCall(call_id, name, msgspec.json.encode(arguments).decode())
