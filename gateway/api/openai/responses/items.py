"""The items of a conversation, as they are stored, listed and sent in a reply."""

from typing import Any, Literal, TypeAlias

from msgspec import UNSET, Struct, UnsetType

from gateway.api.openai.chat_reply import TokenLogprob
from gateway.api.openai.responses.calls import AnyCall, AnyResult, Status
from gateway.api.openai.responses.content import InputContent
from gateway.api.openai.responses.tools import OfferedTool
from gateway.api.openai.vector_stores.options import Queries
from gateway.storage.data.things import Attributes

ItemRole: TypeAlias = Literal["system", "developer", "user", "assistant"]


class FileCitation(Struct, tag="file_citation"):
    file_id: str
    filename: str
    index: int  # in the text, in characters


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


class FoundPassage(Struct):
    file_id: str = ""
    filename: str = ""
    score: float = 0
    text: str = ""
    attributes: Attributes | None = None


class FileSearchItem(Struct, tag="file_search_call"):
    id: str
    queries: Queries
    status: Status = "completed"
    results: list[FoundPassage] | None = None  # only if the request's `include` asked for them


Item: TypeAlias = (
    MessageItem | ReasoningItem | CompactionItem | ToolsItem | FileSearchItem | AnyCall | AnyResult
)


class Reference(Struct):
    """Stands for an item in the output of a stored response."""

    id: str
