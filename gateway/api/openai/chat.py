"""POST /v1/chat/completions"""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Annotated, Any, Literal

from litestar import post
from litestar.types import ASGIApp
from msgspec import UNSET, Meta, Struct, UnsetType, structs

from gateway.api.http.exchange import Call
from gateway.api.http.reply import reply
from gateway.api.openai.choices import ChoicesWriter, GenerationBody, only, token_text, unsupported
from gateway.api.openai.messages import Part, WireMessage, text_of, to_messages
from gateway.api.openai.tools import Function, ToolChoice, WireTool, to_choice, to_tool
from gateway.contract.errors import InvalidRequest
from gateway.contract.events import (
    Accepted,
    CallArguments,
    CallStarted,
    Event,
    Finished,
    Logprob,
    Reasoning,
    Text,
)
from gateway.contract.requests import Chat, Request


class Prediction(Struct):
    content: str | list[str | Part]


class ChatBody(GenerationBody, kw_only=True):
    messages: Annotated[list[WireMessage], Meta(min_length=1)]
    max_tokens: Annotated[int, Meta(ge=1)] | None = None
    max_completion_tokens: Annotated[int, Meta(ge=1)] | None = None
    logprobs: bool | None = None
    top_logprobs: Annotated[int, Meta(ge=0, le=20)] | None = None
    continue_final_message: bool | None = None
    chat_template_kwargs: dict[str, Any] | None = None
    reasoning_effort: Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"] | None = (
        None
    )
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


def to_chat(body: ChatBody) -> Chat:
    if set(body.modalities or ()) - {"text"}:
        raise unsupported("modalities", "this server writes text only")
    for name in ("audio", "web_search_options", "moderation"):
        if getattr(body, name) is not None:
            raise unsupported(name, "it needs a service of OpenAI's own; leave it out")
    if body.tools and body.functions:
        raise InvalidRequest("Give 'tools' or 'functions', and not both.", param="functions")
    tools = [to_tool(tool, f"tools[{index}]") for index, tool in enumerate(body.tools or ())]
    tools += [function.to_tool() for function in body.functions or ()]
    older = body.function_call
    choice = ToolChoice(function=older) if isinstance(older, Function) else older
    tool_choice, allowed = to_choice(body.tool_choice or choice, tools)
    return Chat(
        messages=to_messages(body.messages),
        tools=allowed,
        tool_choice=tool_choice,
        parallel_tool_calls=body.parallel_tool_calls is not False and not body.functions,
        reasoning_effort=body.reasoning_effort,
        continue_final_message=bool(body.continue_final_message),
        template_kwargs=body.chat_template_kwargs or {},
    )


def to_request(body: ChatBody) -> Request:
    if body.top_logprobs and not body.logprobs:
        raise InvalidRequest("'top_logprobs' needs 'logprobs' to be true.", param="top_logprobs")
    request = body.to_request(
        to_chat(body),
        max_tokens=body.max_completion_tokens or body.max_tokens,
        top_logprobs=(body.top_logprobs or 0) if body.logprobs else None,
    )
    if body.prediction is None:
        return request
    prediction = text_of(body.prediction.content, "prediction.content")
    return structs.replace(request, prediction=prediction)


class TopLogprob(Struct):
    token: str
    logprob: float | None
    bytes: list[int]


class TokenLogprob(TopLogprob):
    top_logprobs: list[TopLogprob]


def token_logprobs(logprobs: Iterable[Logprob]) -> list[TokenLogprob]:
    return [
        TokenLogprob(
            token_text(each.piece),
            each.logprob,
            list(each.piece),
            [TopLogprob(token_text(top.piece), top.logprob, list(top.piece)) for top in each.top],
        )
        for each in logprobs
    ]


class ChatLogprobs(Struct):
    content: list[TokenLogprob]
    refusal: None = None


class CalledFunction(Struct, omit_defaults=True):
    arguments: str
    name: str | None = None


class WholeCall(Struct):
    id: str
    function: CalledFunction
    type: str = "function"


class CallDelta(Struct, omit_defaults=True):
    index: int
    function: CalledFunction
    id: str | None = None
    type: str | None = None


class Answer(Struct):
    content: str | None
    role: str = "assistant"
    refusal: None = None
    annotations: list[Any] = []
    reasoning_content: str | UnsetType = UNSET
    tool_calls: list[WholeCall] | UnsetType = UNSET
    function_call: CalledFunction | UnsetType = UNSET


class WholeChoice(Struct):
    index: int
    message: Answer
    logprobs: ChatLogprobs | None
    finish_reason: str


class Delta(Struct, omit_defaults=True):
    role: str | None = None
    content: str | None = None
    reasoning_content: str | None = None
    tool_calls: list[CallDelta] | None = None
    function_call: CalledFunction | None = None


class ChunkChoice(Struct):
    index: int
    delta: Delta
    logprobs: ChatLogprobs | None = None
    finish_reason: str | None = None


class ChatWriter(ChoicesWriter):
    id_prefix = "chatcmpl-"
    whole_object = "chat.completion"
    chunk_object = "chat.completion.chunk"

    def __init__(self, body: ChatBody, accepted: Accepted) -> None:
        super().__init__(body, accepted)
        self._body = body

    def opening(self) -> Iterable[bytes]:
        for index in range(self._body.n or 1):
            yield self.chunk(ChunkChoice(index, Delta(role="assistant", content="")))

    def chunk_choice(self, event: Event) -> ChunkChoice:
        match event:
            case Text(index, text, logprobs):
                return ChunkChoice(index, Delta(content=text), self._logprobs(logprobs))
            case Reasoning(index, text):
                return ChunkChoice(index, Delta(reasoning_content=text))
            case CallStarted(index, position, call_id, name):
                call = CallDelta(position, CalledFunction("", name), call_id, "function")
                return ChunkChoice(index, self._call_delta(call))
            case CallArguments(index, position, text):
                call = CallDelta(position, CalledFunction(text))
                return ChunkChoice(index, self._call_delta(call))
            case Finished(index):
                return ChunkChoice(index, Delta(), finish_reason=self._reason(event))
        raise AssertionError(type(event))

    def whole_choice(self, index: int, events: list[Event]) -> WholeChoice:
        texts, calls = only(Text, events), _whole_calls(events)
        content = "".join(each.text for each in texts)
        answer = Answer(
            content if content or not calls else None,
            reasoning_content="".join(each.text for each in only(Reasoning, events)) or UNSET,
        )
        if calls and self._body.functions:
            answer.function_call = calls[0].function
        elif calls:
            answer.tool_calls = calls
        logprobs = self._logprobs([logprob for each in texts for logprob in each.logprobs])
        return WholeChoice(index, answer, logprobs, self._reason(only(Finished, events)[0]))

    def _call_delta(self, call: CallDelta) -> Delta:
        if self._body.functions:
            return Delta(function_call=call.function)
        return Delta(tool_calls=[call])

    def _reason(self, finished: Finished) -> str:
        is_older_call = finished.reason == "tool_calls" and self._body.functions
        return "function_call" if is_older_call else finished.reason

    def _logprobs(self, logprobs: Sequence[Logprob]) -> ChatLogprobs | None:
        return ChatLogprobs(token_logprobs(logprobs)) if self._body.logprobs else None


def _whole_calls(events: list[Event]) -> list[WholeCall]:
    started = only(CallStarted, events)
    pieces: list[list[str]] = [[] for _ in started]
    for piece in only(CallArguments, events):
        pieces[piece.index].append(piece.text)
    return [WholeCall(c.id, CalledFunction("".join(pieces[c.index]), c.name)) for c in started]


@post("/v1/chat/completions")
async def create_chat_completion(request: Call) -> ASGIApp:
    body = await request.read(ChatBody)
    return await reply(request, to_request(body), partial(ChatWriter, body), body.stream)
