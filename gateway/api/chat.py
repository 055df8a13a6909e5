"""POST /v1/chat/completions"""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Annotated, Any

from litestar import post
from litestar.types import ASGIApp
from msgspec import Meta, Struct

from gateway.api.call import Call
from gateway.api.fields import ChoicesWriter, GenerationBody, only, token_text, unsupported
from gateway.api.messages import WireMessage, to_message
from gateway.api.reply import reply
from gateway.errors import InvalidRequest
from gateway.generation.backend import Accepted, Chat, Event, Finished, Logprob, Request, Text


class ChatBody(GenerationBody, kw_only=True):
    messages: Annotated[list[WireMessage], Meta(min_length=1)]
    max_tokens: Annotated[int, Meta(ge=1)] | None = None
    max_completion_tokens: Annotated[int, Meta(ge=1)] | None = None
    logprobs: bool | None = None
    top_logprobs: Annotated[int, Meta(ge=0, le=20)] | None = None
    continue_final_message: bool | None = None
    chat_template_kwargs: dict[str, Any] | None = None
    tools: list[Any] | None = None
    functions: list[Any] | None = None
    response_format: dict[str, Any] | None = None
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
    for name in ("tools", "functions"):
        if getattr(body, name):
            raise unsupported(name, "this server does not call tools")
    if body.response_format and body.response_format.get("type") != "text":
        raise unsupported("response_format", "this server writes free text only")
    return Chat(
        messages=[to_message(each, f"messages[{i}]") for i, each in enumerate(body.messages)],
        continue_final_message=bool(body.continue_final_message),
        template_kwargs=body.chat_template_kwargs or {},
    )


def to_request(body: ChatBody) -> Request:
    if body.top_logprobs and not body.logprobs:
        raise InvalidRequest("'top_logprobs' needs 'logprobs' to be true.", param="top_logprobs")
    return body.to_request(
        to_chat(body),
        max_tokens=body.max_completion_tokens or body.max_tokens,
        top_logprobs=(body.top_logprobs or 0) if body.logprobs else None,
    )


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


class Answer(Struct):
    content: str | None
    role: str = "assistant"
    refusal: None = None
    annotations: list[Any] = []


class WholeChoice(Struct):
    index: int
    message: Answer
    logprobs: ChatLogprobs | None
    finish_reason: str


class Delta(Struct, omit_defaults=True):
    role: str | None = None
    content: str | None = None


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
            case Finished(index, reason):
                return ChunkChoice(index, Delta(), finish_reason=reason)
        raise AssertionError(type(event))

    def whole_choice(self, index: int, events: list[Event]) -> WholeChoice:
        texts = only(Text, events)
        return WholeChoice(
            index,
            Answer("".join(each.text for each in texts)),
            self._logprobs([logprob for each in texts for logprob in each.logprobs]),
            only(Finished, events)[0].reason,
        )

    def _logprobs(self, logprobs: Sequence[Logprob]) -> ChatLogprobs | None:
        return ChatLogprobs(token_logprobs(logprobs)) if self._body.logprobs else None


@post("/v1/chat/completions")
async def create_chat_completion(request: Call) -> ASGIApp:
    body = await request.read(ChatBody)
    return await reply(request, to_request(body), partial(ChatWriter, body), body.stream)
