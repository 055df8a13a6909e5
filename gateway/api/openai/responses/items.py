"""The items of a conversation, as they are stored, listed and sent in a reply."""

from typing import Any, Literal, TypeAlias

from msgspec import UNSET, Struct, UnsetType

from gateway.api.openai.chat_reply import TokenLogprob
from gateway.api.openai.responses.calls import AnyCall, AnyResult, Status
from gateway.api.openai.responses.content import InputContent
from gateway.api.openai.responses.tools import OfferedTool

ItemRole: TypeAlias = Literal["system", "developer", "user", "assistant"]


class OutputText(Struct, tag="output_text"):
    text: str
    annotations: list[Any] = []
    logprobs: list[TokenLogprob] = []


class ReasoningText(Struct, tag="reasoning_text"):
    text: str


class MessageItem(Struct, tag="message"):
    id: str
    role: ItemRole
    content: list[InputContent | OutputText]
    status: Status = "completed"


class ReasoningItem(Struct, tag="reasoning"):
    id: str
    content: list[ReasoningText]
    summary: list[Any] = []
    status: Status = "completed"
    encrypted_content: str | UnsetType = UNSET  # the content again, as `opaque` has it


class CompactionItem(Struct, tag="compaction"):
    id: str
    encrypted_content: str  # a summary, as `opaque` has it


class ToolsItem(Struct, tag="additional_tools"):
    id: str
    tools: list[OfferedTool]
    role: ItemRole = "developer"


Item: TypeAlias = MessageItem | ReasoningItem | CompactionItem | ToolsItem | AnyCall | AnyResult


class Reference(Struct):
    """Stands for an item in the output of a stored response."""

    id: str
