"""The body of a request for a response, to the internal request."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from gateway.api.http.decoding import convert
from gateway.api.http.fields import CommonFields
from gateway.api.openai.chat import Effort
from gateway.api.openai.responses.items import Item, Reference, read_item, to_messages
from gateway.api.openai.tools import Function, Mode, only_allowed
from gateway.contract.errors import InvalidRequest, unsupported
from gateway.contract.requests import Chat, Format, Message, NamedTool, Request, TextPart, Tool

REFUSED = {
    "conversation": "chain responses with 'previous_response_id'",
    "prompt": "this server keeps no prompt templates; send 'instructions' and 'input'",
    "context_management": "this server does not compact; set 'truncation' to \"auto\"",
    "moderation": "it needs a service of OpenAI's own; leave it out",
}


class FunctionTool(Function, tag="function"):
    """Chat nests these fields under `function`; here they stand beside `type`."""


class NamedFunction(Struct, tag="function"):
    name: str


class AllowedFunctions(Struct, tag="allowed_tools"):
    tools: list[NamedFunction]
    mode: Literal["auto", "required"] = "auto"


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


class ResponseBody(CommonFields, kw_only=True):
    input: str | list[dict[str, Any]] | None = None
    instructions: str | None = None
    previous_response_id: str | None = None
    tools: list[dict[str, Any]] | None = None
    tool_choice: Mode | NamedFunction | AllowedFunctions | None = None
    parallel_tool_calls: bool | None = None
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
    conversation: Any = None
    prompt: Any = None
    context_management: Any = None
    moderation: Any = None

    def check(self) -> None:
        for name, reason in REFUSED.items():
            if getattr(self, name):
                raise unsupported(name, reason)
        if self.background and self.store is False:
            raise InvalidRequest(
                "A background response is polled from the store. Leave 'store' out.", param="store"
            )

    def items(self) -> list[Item | Reference]:
        if isinstance(self.input, str):
            return [read_item({"role": "user", "content": self.input}, "input")]
        return [read_item(each, f"input[{i}]") for i, each in enumerate(self.input or ())]

    def functions(self) -> list[FunctionTool]:
        functions = []
        for index, tool in enumerate(self.tools or ()):
            kind = convert(tool.get("type"), str | None, f"tools[{index}].type")
            if kind not in (None, "function"):
                raise unsupported(
                    f"tools[{index}].type",
                    f"this server has no '{kind[:40]}' tool; offer a function in its place",
                )
            functions.append(convert(tool | {"type": "function"}, FunctionTool, f"tools[{index}]"))
        return functions

    def to_chat(self, items: Sequence[Item]) -> Chat:
        instructions = (
            [Message("system", [TextPart(self.instructions)])] if self.instructions else []
        )
        if not (messages := instructions + to_messages(items)):
            raise InvalidRequest(
                "'input' is required: a string, or a list with at least one message.",
                param="input",
                code="missing_required_parameter",
            )
        tool_choice, tools = self._offered_tools()
        return self.new_chat(
            messages=messages,
            tools=tools,
            tool_choice=tool_choice,
            parallel_tool_calls=self.parallel_tool_calls is not False,
            reasoning_effort=self.reasoning.effort if self.reasoning else None,
            answer_format=self._format(),
        )

    def to_request(self, items: Sequence[Item]) -> Request:
        wants_logprobs = self.top_logprobs or "message.output_text.logprobs" in (self.include or ())
        return Request(
            input=self.to_chat(items),
            max_tokens=self.max_output_tokens,
            top_logprobs=(self.top_logprobs or 0) if wants_logprobs else None,
            format=self._format(),
        )

    def _offered_tools(self) -> tuple[Mode | NamedTool, Sequence[Tool]]:
        tools = [function.to_tool() for function in self.functions()]
        choice = self.tool_choice or "auto"
        if isinstance(choice, NamedFunction):
            return NamedTool(choice.name), tools
        if not isinstance(choice, AllowedFunctions):
            return choice, tools
        return choice.mode, only_allowed(tools, {each.name for each in choice.tools})

    def _format(self) -> Format | None:
        match self.text and self.text.format:
            case SchemaFormat(schema=schema, description=description):
                return Format(schema, description=description, param="text.format")
            case JsonObject():
                return Format({"type": "object"}, param="text.format")
        return None
