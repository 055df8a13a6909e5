"""The response object, as it is sent and as it is stored."""

import time
from typing import Any, Literal

import msgspec
from msgspec import UNSET, Struct, UnsetType

from gateway.api.openai.responses.body import ConversationId, PlainText, ResponseBody
from gateway.api.openai.responses.items import Item
from gateway.api.openai.responses.tools import OfferedTool
from gateway.contract.events import Usage
from gateway.contract.ids import new_id

ID_PREFIX = "resp_"
INDEX_DIGITS = 6


class InputDetails(Struct):
    cached_tokens: int
    cache_write_tokens: int = 0  # a billing figure, and nothing is billed


class OutputDetails(Struct):
    reasoning_tokens: int


class ResponseUsage(Struct):
    input_tokens: int
    input_tokens_details: InputDetails
    output_tokens: int
    output_tokens_details: OutputDetails
    total_tokens: int

    @classmethod
    def of(cls, usage: Usage) -> "ResponseUsage":
        return cls(
            usage.prompt_tokens,
            InputDetails(usage.cached_tokens),
            usage.completion_tokens,
            OutputDetails(usage.reasoning_tokens),
            usage.prompt_tokens + usage.completion_tokens,
        )


class Failure(Struct):
    message: str
    code: str = "server_error"


class Incomplete(Struct):
    reason: str


class Response(Struct, kw_only=True):
    id: str
    object: str = "response"
    created_at: int
    completed_at: int | None = None
    model: str
    status: Literal["queued", "in_progress", "completed", "incomplete", "failed", "cancelled"]
    error: Failure | None = None
    incomplete_details: Incomplete | None = None
    output: list[Item] = []
    usage: ResponseUsage | UnsetType = UNSET
    # The request's own fields, sent back.
    instructions: str | None
    previous_response_id: str | None
    tools: list[OfferedTool]
    tool_choice: Any
    parallel_tool_calls: bool
    text: Any
    reasoning: Any
    max_output_tokens: int | None
    truncation: str
    temperature: float | None
    top_p: float | None
    top_logprobs: int
    store: bool
    background: bool
    metadata: dict[str, str]
    conversation: ConversationId | UnsetType = UNSET

    @classmethod
    def begin(cls, body: ResponseBody, tools: list[OfferedTool], model: str) -> "Response":
        return cls(
            id=new_id(ID_PREFIX),
            created_at=int(time.time()),
            model=model,
            status="queued" if body.background else "in_progress",
            instructions=body.instructions,
            previous_response_id=body.previous_response_id,
            tools=tools,
            tool_choice=msgspec.to_builtins(body.tool_choice or "auto"),
            parallel_tool_calls=body.parallel_tool_calls is not False,
            text={"format": msgspec.to_builtins((body.text and body.text.format) or PlainText())},
            reasoning={"effort": body.reasoning and body.reasoning.effort, "summary": None},
            max_output_tokens=body.max_output_tokens,
            truncation=body.truncation or "disabled",
            temperature=body.temperature,
            top_p=body.top_p,
            top_logprobs=body.top_logprobs or 0,
            store=body.store is not False,
            background=bool(body.background),
            metadata=body.metadata or {},
            conversation=ConversationId(body.conversation_id) if body.conversation_id else UNSET,
        )

    @property
    def is_running(self) -> bool:
        return self.status in ("queued", "in_progress")

    def fail(self, message: str) -> None:
        self.status, self.error = "failed", Failure(message)
        self.completed_at = self.incomplete_details = None

    def next_item_id(self, prefix: str) -> str:
        """It spells the response's id, so a reference to the item needs no index."""
        return f"{prefix}{self.id.removeprefix(ID_PREFIX)}{len(self.output):0{INDEX_DIGITS}x}"


def response_id_of(item_id: str) -> str:
    return ID_PREFIX + item_id.partition("_")[2][:-INDEX_DIGITS]
