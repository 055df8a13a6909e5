"""The body of a request for a response, to the internal request."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from gateway.api.http.decoding import convert
from gateway.api.openai.choices import sampling_of, unsupported
from gateway.api.openai.responses.items import Item, Reference, read_item, to_messages
from gateway.api.openai.tools import Function, Mode
from gateway.contract.errors import InvalidRequest
from gateway.contract.requests import Chat, Format, Message, NamedTool, Request, Tool
from gateway.settings import SamplingOptions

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


class AllowedTools(Struct, tag="allowed_tools"):
    tools: list[NamedFunction]
    mode: Literal["auto", "required"] = "auto"


class PlainText(Struct, tag="text"):
    pass


class JsonObject(Struct, tag="json_object"):
    pass


class JsonSchema(Struct, tag="json_schema", omit_defaults=True):
    name: str
    schema: dict[str, Any]
    description: str | None = None
    strict: bool | None = None


class TextOptions(Struct):
    format: PlainText | JsonObject | JsonSchema | None = None


class ReasoningOptions(Struct):
    effort: Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"] | None = None


class ResponseBody(SamplingOptions, kw_only=True):
    """Every optional field takes null, which means absent. Unknown fields are accepted."""

    model: str | None = None
    input: str | list[dict[str, Any]] | None = None
    instructions: str | None = None
    previous_response_id: str | None = None
    tools: list[dict[str, Any]] | None = None
    tool_choice: Mode | NamedFunction | AllowedTools | None = None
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
    # Extensions.
    seed: int | None = None
    ignore_eos: bool | None = None
    chat_template_kwargs: dict[str, Any] | None = None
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
        if self.seed is not None and not -(2**63) <= self.seed < 2**64:
            raise InvalidRequest("'seed' must fit in 64 bits.", param="seed")

    def items(self) -> list[Item | Reference]:
        if isinstance(self.input, str):
            return [read_item({"role": "user", "content": self.input}, "input")]
        return [read_item(each, f"input[{i}]") for i, each in enumerate(self.input or ())]

    def functions(self) -> list[FunctionTool]:
        functions = []
        for index, tool in enumerate(self.tools or ()):
            if (kind := tool.get("type")) not in (None, "function"):
                raise unsupported(
                    f"tools[{index}].type",
                    f"this server has no '{str(kind)[:40]}' tool; offer a function in its place",
                )
            functions.append(convert(tool | {"type": "function"}, FunctionTool, f"tools[{index}]"))
        return functions

    def to_chat(self, items: Sequence[Item]) -> Chat:
        instructions = [Message("system", self.instructions)] if self.instructions else []
        if not (messages := instructions + to_messages(items)):
            raise InvalidRequest(
                "'input' is required: a string, or a list with at least one message.",
                param="input",
                code="missing_required_parameter",
            )
        tool_choice, tools = self._offered_tools()
        return Chat(
            messages=messages,
            tools=tools,
            tool_choice=tool_choice,
            parallel_tool_calls=self.parallel_tool_calls is not False,
            reasoning_effort=self.reasoning.effort if self.reasoning else None,
            template_kwargs=self.chat_template_kwargs or {},
        )

    def to_request(self, items: Sequence[Item]) -> Request:
        wants_logprobs = self.top_logprobs or "message.output_text.logprobs" in (self.include or ())
        return Request(
            model=self.model,
            input=self.to_chat(items),
            max_tokens=self.max_output_tokens,
            sampling=sampling_of(self),
            seed=self.seed,
            top_logprobs=(self.top_logprobs or 0) if wants_logprobs else None,
            ignore_eos=bool(self.ignore_eos),
            format=self._format(),
        )

    def _offered_tools(self) -> tuple[Mode | NamedTool, Sequence[Tool]]:
        tools = [function.to_tool() for function in self.functions()]
        choice = self.tool_choice or "auto"
        if isinstance(choice, NamedFunction):
            return NamedTool(choice.name), tools
        if not isinstance(choice, AllowedTools):
            return choice, tools
        allowed = {each.name for each in choice.tools}
        if missing := allowed - {tool.name for tool in tools}:
            raise InvalidRequest(
                f"'tool_choice' allows {min(missing)[:140]!r}, which is not among the 'tools'.",
                param="tool_choice",
            )
        return choice.mode, [tool for tool in tools if tool.name in allowed]

    def _format(self) -> Format | None:
        match self.text and self.text.format:
            case JsonSchema(schema=schema):
                return Format(schema, param="text.format")
            case JsonObject():
                return Format({"type": "object"}, param="text.format")
        return None
