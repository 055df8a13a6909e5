"""POST /v1/chat/completions, and the route that counts one."""

from functools import partial
from typing import Annotated, Any, Literal

from litestar.types import ASGIApp
from msgspec import Meta, Struct, structs

from gateway.api.http.content import ContentPart, texts_of
from gateway.api.http.exchange import Exchange
from gateway.api.http.hosted_tools import HostedTools
from gateway.api.http.reply import reply
from gateway.api.http.routing import SSE, route
from gateway.api.openai.chat_reply import ChatWriter, WholeChoice
from gateway.api.openai.choices import ChoicesBody, GenerationBody
from gateway.api.openai.messages import WireMessage, to_messages
from gateway.api.openai.tools import Function, ToolChoice, WireTool, to_choice, to_tools
from gateway.contract.errors import InvalidRequest, unsupported
from gateway.contract.requests import Chat, Request

Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]


class Prediction(Struct):
    content: str | list[str | ContentPart]


class ChatBody(GenerationBody, kw_only=True):
    messages: Annotated[list[WireMessage], Meta(min_length=1)]
    max_tokens: Annotated[int, Meta(ge=1)] | None = None
    max_completion_tokens: Annotated[int, Meta(ge=1)] | None = None
    logprobs: bool | None = None
    top_logprobs: Annotated[int, Meta(ge=0, le=20)] | None = None
    reasoning_effort: Effort | None = None
    prediction: Prediction | None = None
    tools: list[WireTool] | None = None
    tool_choice: str | ToolChoice | None = None
    parallel_tool_calls: bool | None = None
    # The older form of the three above.
    functions: list[Function] | None = None
    function_call: Literal["auto", "none"] | Function | None = None
    # Known, and refused.
    modalities: list[str] | None = None
    audio: Any = None
    web_search_options: Any = None
    moderation: Any = None


def to_chat(body: ChatBody, hosted: HostedTools) -> Chat:
    if set(body.modalities or ()) - {"text"}:
        raise unsupported("modalities", "this server writes text only")
    for name in ("audio", "moderation"):
        if getattr(body, name) is not None:
            raise unsupported(name, "it needs a service of OpenAI's own; leave it out")
    if body.web_search_options is not None:
        hosted.leave_out_or_refuse("web_search", "web_search_options")
    if body.tools and body.functions:
        raise InvalidRequest("Give 'tools' or 'functions', and not both.", param="functions")
    tools = to_tools(body.tools or (), hosted)
    tools += [function.to_tool() for function in body.functions or ()]
    older = body.function_call
    choice = ToolChoice(function=older) if isinstance(older, Function) else older
    tool_choice, allowed = to_choice(body.tool_choice or choice, tools)
    return body.new_chat(
        messages=to_messages(body.messages),
        tools=allowed,
        tool_choice=tool_choice,
        parallel_tool_calls=body.parallel_tool_calls is not False and not body.functions,
        reasoning_effort=body.reasoning_effort,
        answer_format=body.response_format and body.response_format.to_format(),
    )


def to_request(body: ChatBody, hosted: HostedTools) -> Request:
    if body.top_logprobs and not body.logprobs:
        raise InvalidRequest("'top_logprobs' needs 'logprobs' to be true.", param="top_logprobs")
    request = body.to_request(
        to_chat(body, hosted),
        max_tokens=body.max_completion_tokens or body.max_tokens,
        top_logprobs=(body.top_logprobs or 0) if body.logprobs else None,
    )
    if body.prediction is None:
        return request
    prediction = "\n".join(texts_of(body.prediction.content, "prediction.content"))
    return structs.replace(request, prediction=prediction)


class InputTokens(Struct):
    input_tokens: int
    max_model_len: int | None
    model: str


@route(
    "POST",
    "/v1/chat/completions",
    "Answer a chat",
    body=ChatBody,
    reply=ChoicesBody[WholeChoice],
    other_types=(SSE,),
)
async def create_chat_completion(exchange: Exchange, body: ChatBody) -> ASGIApp:
    request = await exchange.caller.compute(to_request, body, HostedTools(exchange))
    writer = partial(
        ChatWriter,
        body,
        logprobs=bool(body.logprobs),
        older_calls=bool(body.functions),
        custom_names={
            tool.custom.name for tool in body.tools or () if tool.type == "custom" and tool.custom
        },
    )
    return await reply(exchange, body, request, writer, body.stream)


@route(
    "POST",
    "/v1/chat/completions/input_tokens",
    "Count a chat's tokens",
    body=ChatBody,
    reply=InputTokens,
)
async def count_chat(exchange: Exchange, body: ChatBody) -> InputTokens:
    chat = await exchange.caller.compute(to_chat, body, HostedTools(exchange))
    card = exchange.service.find(exchange.caller, body.model, "generate").card
    count = await exchange.service.count(exchange.caller, card, chat)
    return InputTokens(count, card.window, card.name)
