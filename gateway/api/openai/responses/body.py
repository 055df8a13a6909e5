"""The body of a request for a response, to the internal request."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from gateway.api.http.fields import CommonFields
from gateway.api.http.hosted_tools import HostedTools
from gateway.api.openai.chat import Effort
from gateway.api.openai.responses import compaction
from gateway.api.openai.responses.items import Item, Reference
from gateway.api.openai.responses.reading import read_item, read_tools
from gateway.api.openai.responses.toolbox import Selection, Toolbox
from gateway.api.openai.responses.tools import OfferedTool
from gateway.api.openai.responses.transcript import to_messages
from gateway.api.openai.tools import Mode
from gateway.contract.errors import InvalidRequest, unsupported
from gateway.contract.requests import Chat, Format, Message, Request, TextPart

REFUSED = {
    "prompt": "this server keeps no prompt templates; send 'instructions' and 'input'",
    "context_management": "call /v1/responses/compact, or set 'truncation' to \"auto\"",
    "moderation": "it needs a service of OpenAI's own; leave it out",
}


class PlainText(Struct, tag="text"):
    pass


class JsonObject(Struct, tag="json_object"):
    pass


class SchemaFormat(Struct, tag="json_schema", omit_defaults=True):
    name: str
    schema: dict[str, Any]
    description: str | None = None
    strict: bool | None = None


class TextOptions(Struct):
    format: PlainText | JsonObject | SchemaFormat | None = None


class ReasoningOptions(Struct):
    effort: Effort | None = None


class ConversationId(Struct):
    id: str


class ResponseBody(CommonFields, kw_only=True):
    input: str | list[dict[str, Any]] | None = None
    instructions: str | None = None
    previous_response_id: str | None = None
    conversation: str | ConversationId | None = None
    tools: list[dict[str, Any]] | None = None
    tool_choice: Mode | Selection | None = None
    parallel_tool_calls: bool | None = None
    max_tool_calls: int | None = None  # of those that the server runs
    text: TextOptions | None = None
    reasoning: ReasoningOptions | None = None
    max_output_tokens: Annotated[int, Meta(ge=1)] | None = None
    truncation: Literal["auto", "disabled"] | None = None
    include: list[str] | None = None
    top_logprobs: Annotated[int, Meta(ge=0, le=20)] | None = None
    stream: bool | None = None
    store: bool | None = None
    background: bool | None = None
    metadata: dict[str, str] | None = None
    # Known, and refused.
    prompt: Any = None
    context_management: Any = None
    moderation: Any = None

    def check(self) -> None:
        for name, reason in REFUSED.items():
            if getattr(self, name):
                raise unsupported(name, reason)
        narrowing = {
            "truncation": self.truncation == "auto",
            "regex": self.regex,
            "choice": self.choice,
        }
        for name, value in narrowing.items():
            if value and self.compacts:
                raise unsupported(name, "a summary must be free to tell of it all; leave it out")
        if self.conversation and self.previous_response_id:
            raise InvalidRequest(
                "Give 'conversation' or 'previous_response_id', and not both.", param="conversation"
            )
        if self.conversation and self.compacts:
            raise unsupported(
                "conversation", "a conversation keeps its items. Set 'truncation' to \"auto\""
            )
        if self.background and self.store is False:
            raise InvalidRequest(
                "A background response is polled from the store. Leave 'store' out.", param="store"
            )

    @property
    def conversation_id(self) -> str | None:
        return (
            self.conversation.id
            if isinstance(self.conversation, ConversationId)
            else self.conversation or None
        )

    @property
    def sent_items(self) -> list[dict[str, Any]]:
        if isinstance(self.input, str):
            return [{"role": "user", "content": self.input}]
        return self.input or []

    @property
    def compacts(self) -> bool:
        return any(last.get("type") == compaction.TRIGGER for last in self.sent_items[-1:])

    def includes(self, extra: str) -> bool:
        return extra in (self.include or ())

    def read(self, hosted: HostedTools) -> tuple[list[OfferedTool], list[Item | Reference]]:
        sent = self.sent_items[:-1] if self.compacts else self.sent_items
        items = [read_item(each, f"input[{i}]", hosted) for i, each in enumerate(sent)]
        return read_tools(self.tools or (), "tools", hosted), items

    def to_chat(self, tools: Sequence[OfferedTool], items: Sequence[Item]) -> Chat:
        instructions = (
            [Message("system", [TextPart(self.instructions)])] if self.instructions else []
        )
        if not (messages := instructions + to_messages(items)):
            raise InvalidRequest(
                "'input' is required: a string, or a list with at least one message.",
                param="input",
                code="missing_required_parameter",
            )
        tool_choice, functions = Toolbox(tools, items).choose(self.tool_choice or "auto")
        chat = self.new_chat(
            messages=messages,
            tools=functions,
            tool_choice=tool_choice,
            parallel_tool_calls=self.parallel_tool_calls is not False,
            reasoning_effort=self.reasoning.effort if self.reasoning else None,
            answer_format=self._format(),
        )
        return compaction.asking_for_summary(chat) if self.compacts else chat

    def to_request(self, tools: Sequence[OfferedTool], items: Sequence[Item]) -> Request:
        chat = self.to_chat(tools, items)
        wants_logprobs = self.top_logprobs or self.includes("message.output_text.logprobs")
        return Request(
            input=chat,
            max_tokens=self.max_output_tokens,
            top_logprobs=(self.top_logprobs or 0) if wants_logprobs else None,
            format=chat.answer_format,
        )

    def _format(self) -> Format | None:
        match self.text and self.text.format:
            case SchemaFormat(schema=schema, description=description):
                return Format(schema, description=description, param="text.format")
            case JsonObject():
                return Format({"type": "object"}, param="text.format")
        return None
