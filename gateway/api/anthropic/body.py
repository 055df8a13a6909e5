"""The body of Anthropic's Messages, to the internal request."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, structs

from gateway.api.anthropic.blocks import BlockParam, ContentParam, blocks_of, required
from gateway.api.anthropic.conversation import EffortParam, MessageParam, to_messages
from gateway.api.anthropic.tools import ToolChoiceParam, ToolParam, to_tools
from gateway.api.http.fields import CommonFields
from gateway.api.http.hosted_tools import HostedTools
from gateway.contract.errors import InvalidRequest, unsupported
from gateway.contract.requests import Chat, Format, Message, Request, TextPart

DEFAULT_EFFORT = "medium"  # some templates think only when they are given one


class ThinkingParam(Struct):
    type: Literal["enabled", "adaptive", "disabled", "between_tools"]
    budget_tokens: Annotated[int, Meta(ge=0)] | None = None
    display: Literal["summarized", "omitted", "updates", "titles"] | None = None

    @property
    def is_on(self) -> bool:
        return self.type in ("enabled", "adaptive")


class FormatParam(Struct):
    type: Literal["json_schema"]
    schema: dict[str, Any]


class OutputConfigParam(Struct):
    effort: EffortParam | None = None
    format: FormatParam | None = None
    task_budget: Any = None  # known, and refused


class ContextEditParam(Struct):
    type: str
    keep: Any = None

    @property
    def changes_nothing(self) -> bool:
        return self.type.startswith("clear_thinking_") and self.keep in ("all", {"type": "all"})


class ContextManagementParam(Struct):
    edits: list[ContextEditParam] | None = None


class CountTokensBody(CommonFields, kw_only=True):
    """All that makes the prompt."""

    messages: Annotated[list[MessageParam], Meta(min_length=1)]
    system: ContentParam = None
    tools: list[ToolParam] | None = None
    tool_choice: ToolChoiceParam | None = None
    thinking: ThinkingParam | None = None
    output_config: OutputConfigParam | None = None
    output_format: FormatParam | None = None  # the older place of `output_config.format`
    context_management: ContextManagementParam | None = None
    # Known, and refused.
    container: Any = None
    mcp_servers: Any = None
    compaction: Any = None
    thread: Any = None
    resumption: Any = None


class MessagesBody(CountTokensBody, kw_only=True):
    max_tokens: Annotated[int, Meta(ge=0)]  # 0 only fills the prefix cache
    stop_sequences: list[Annotated[str, Meta(min_length=1)]] | None = None
    stream: bool | None = None

    @property
    def shows_thoughts(self) -> bool:
        return self.thinking is None or self.thinking.display in (None, "summarized")


def to_request(body: MessagesBody, hosted: HostedTools) -> Request:
    chat = to_chat(body, hosted)
    if _ends_in_prefill(body, chat.messages):
        _check_prefill(chat, body.thinking)
    return Request(
        input=chat,
        max_tokens=body.max_tokens,
        max_tokens_may_shrink=True,
        stop=body.stop_sequences or (),
        must_name_stop=True,
        format=chat.answer_format,
    )


def to_chat(body: CountTokensBody, hosted: HostedTools) -> Chat:
    _refuse_what_is_not_served(body)
    messages = to_messages(body.system, body.messages)
    if messages and messages[-1].role == "assistant" and not messages[-1].parts:
        messages.pop()  # an empty prefill
    if not messages:
        raise InvalidRequest("'messages' says nothing. Add a user's message.", param="messages")
    is_prefilled = _ends_in_prefill(body, messages) and bool(messages[-1].text)
    if is_prefilled:
        messages[-1] = _as_one_text(messages[-1])
    common = structs.replace(
        body,
        continue_final_message=is_prefilled or body.continue_final_message,
        max_reasoning_tokens=_thinking_budget(body),
    )
    choice = body.tool_choice or ToolChoiceParam("auto")
    return common.new_chat(
        messages=messages,
        tools=to_tools(body.tools or (), choice, _all_blocks(body), hosted),
        tool_choice=choice.to_choice(),
        parallel_tool_calls=not choice.disable_parallel_tool_use,
        reasoning_effort=_reasoning_effort(body),
        answer_format=_answer_format(body),
    )


def _refuse_what_is_not_served(body: CountTokensBody) -> None:
    if body.thread:  # the SDK's tool runner tries one, and at this code goes on without
        raise InvalidRequest(
            "This server keeps no 'thread'. Leave it out, and send the whole conversation.",
            param="thread",
            code="thread_unsupported_request",
        )
    for name in ("container", "mcp_servers", "compaction", "resumption"):
        if getattr(body, name) not in (None, [], {"type": "disabled"}):
            raise unsupported(name, "it needs a service of Anthropic's own; leave it out")
    if body.output_config and body.output_config.task_budget:
        raise unsupported("output_config.task_budget", "bound each reply by max_tokens instead")
    edits = body.context_management.edits if body.context_management else None
    for index, edit in enumerate(edits or ()):
        if not edit.changes_nothing:
            raise unsupported(
                f"context_management.edits[{index}]",
                "this server does not shorten a conversation, so do that in the client",
            )


def _ends_in_prefill(body: CountTokensBody, messages: Sequence[Message]) -> bool:
    return messages[-1].role == "assistant" and body.continue_final_message is not False


def _as_one_text(prefill: Message) -> Message:
    """Its blocks may part in the middle of a word."""
    text = "".join(part.text for part in prefill.parts if isinstance(part, TextPart))
    others = [part for part in prefill.parts if not isinstance(part, TextPart)]
    return structs.replace(prefill, parts=[*others, TextPart(text)])


def _check_prefill(chat: Chat, thinking: ThinkingParam | None) -> None:
    last = chat.messages[-1]
    if last.calls or not last.text:
        raise InvalidRequest(
            "The last of 'messages' is the assistant's, and only text can be carried on. End "
            "with the user's message, which has a tool_result for each tool_use.",
            param="messages",
        )
    if (thinking and thinking.is_on) or chat.answer_format or chat.must_call:
        raise InvalidRequest(
            "Thinking, a format or a forced tool starts a new message, so the last of 'messages' "
            "cannot be the assistant's. Leave out that prefill.",
            param="messages",
        )


def _all_blocks(body: CountTokensBody) -> Iterator[tuple[BlockParam, str]]:
    for index, message in enumerate(body.messages):
        yield from blocks_of(message.content, f"messages[{index}].content")


def _reasoning_effort(body: CountTokensBody) -> str:
    """A client that asks for neither thinking nor an effort expects its text in the first block."""
    configs = [body.output_config, *(message.output_config for message in body.messages)]
    latest = next((each.effort for each in reversed(configs) if each and each.effort), None)
    if body.thinking is None:
        return latest or "none"
    return (latest or DEFAULT_EFFORT) if body.thinking.is_on else "none"


def _thinking_budget(body: CountTokensBody) -> int | None:
    if body.thinking is None or body.thinking.type != "enabled":
        return body.max_reasoning_tokens
    if body.max_reasoning_tokens is not None:
        raise InvalidRequest("Give 'thinking.budget_tokens' or 'max_reasoning_tokens', not both.")
    return required(body.thinking.budget_tokens, "thinking.budget_tokens")


def _answer_format(body: CountTokensBody) -> Format | None:
    newer, older = body.output_config and body.output_config.format, body.output_format
    if newer and older:
        raise InvalidRequest("Give 'output_config.format' or 'output_format', not both.")
    if newer:
        return Format(schema=newer.schema, param="output_config.format")
    return Format(schema=older.schema, param="output_format") if older else None
