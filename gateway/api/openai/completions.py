"""POST /v1/completions"""

from collections.abc import Sequence
from functools import partial
from typing import Annotated, Any

from litestar.types import ASGIApp
from msgspec import Meta, Struct

from gateway.api.http.decoding import convert
from gateway.api.http.exchange import Exchange
from gateway.api.http.fields import token_text
from gateway.api.http.model_paths import model_in_path
from gateway.api.http.reply import reply
from gateway.api.http.routing import SSE, route
from gateway.api.openai.choices import ChoicesBody, ChoicesWriter, GenerationBody
from gateway.contract.errors import InvalidRequest, unsupported
from gateway.contract.events import Accepted, Event, Finished, Logprob, Text, only
from gateway.contract.requests import Prompts, Request


class CompletionBody(GenerationBody, kw_only=True):
    prompt: str | list[Any] | None = None
    max_tokens: Annotated[int, Meta(ge=0)] | None = None
    max_completion_tokens: Annotated[int, Meta(ge=0)] | None = None
    logprobs: Annotated[int, Meta(ge=0, le=5)] | None = None
    echo: bool | None = None
    suffix: str | None = None
    # Known, and refused.
    best_of: int | None = None
    messages: Any = None  # in place of a prompt


def split_inputs(value: str | list[Any], param: str) -> list[str | list[int]]:
    """A string, strings, token ids, or lists of token ids."""
    if isinstance(value, str):
        return [value]
    if not value:
        raise InvalidRequest(f"'{param}' is an empty list. Give it at least one.", param=param)
    is_one_input = isinstance(value[0], int)
    convert(value, list[int] if is_one_input else list[str | list[int]], param)  # only to check
    return [value] if is_one_input else value


def to_request(body: CompletionBody) -> Request:
    if body.messages and body.prompt is None:
        raise unsupported("messages", "send a chat to /v1/chat/completions, or give a 'prompt'")
    if body.best_of not in (None, 1, body.n):
        raise unsupported("best_of", "ask for `n` choices with logprobs, and pick the best")
    prompts = split_inputs("" if body.prompt is None else body.prompt, "prompt")
    limit = body.max_tokens if body.max_completion_tokens is None else body.max_completion_tokens
    # With nothing after it, to fill the gap is to continue the text, which any model can do.
    source = Prompts(prompts=prompts, echo=bool(body.echo), suffix=body.suffix or None)
    return body.to_request(source, limit, body.logprobs)


class CompletionLogprobs(Struct):
    tokens: list[str]
    token_logprobs: list[float | None]
    top_logprobs: list[dict[str, float] | None]
    text_offset: list[int]


class CompletionChoice(Struct):
    index: int
    text: str
    logprobs: CompletionLogprobs | None = None
    finish_reason: str | None = None


class CompletionWriter(ChoicesWriter):
    id_prefix = "cmpl-"
    whole_object = chunk_object = "text_completion"

    def __init__(self, body: CompletionBody, accepted: Accepted) -> None:
        super().__init__(body, accepted)
        self._wants_logprobs = body.logprobs is not None

    def chunk_choice(self, event: Event) -> CompletionChoice:
        if isinstance(event, Text):
            return CompletionChoice(event.choice, event.text, self._logprobs(event.logprobs))
        assert isinstance(event, Finished)
        return CompletionChoice(event.choice, "", finish_reason=event.reason)

    def whole_choice(self, index: int, events: list[Event]) -> CompletionChoice:
        texts = only(Text, events)
        return CompletionChoice(
            index,
            "".join(each.text for each in texts),
            self._logprobs([logprob for each in texts for logprob in each.logprobs]),
            only(Finished, events)[0].reason,
        )

    def _logprobs(self, logprobs: Sequence[Logprob]) -> CompletionLogprobs | None:
        if not self._wants_logprobs:
            return None
        return CompletionLogprobs(
            tokens=[token_text(each.piece) for each in logprobs],
            token_logprobs=[each.logprob for each in logprobs],
            top_logprobs=[_alternatives(each) for each in logprobs],
            text_offset=[each.offset for each in logprobs],
        )


def _alternatives(token: Logprob) -> dict[str, float] | None:
    """The likeliest tokens, and the chosen one in any case."""
    if token.logprob is None:
        return None
    found: dict[str, float] = {}
    for candidate in token.top:
        found.setdefault(token_text(candidate.piece), candidate.logprob)
    found.setdefault(token_text(token.piece), token.logprob)
    return found


@route(
    "POST",
    "/v1/completions",
    "Continue a text",
    body=CompletionBody,
    reply=ChoicesBody[CompletionChoice],
    other_types=(SSE,),
)
async def create_completion(exchange: Exchange, body: CompletionBody) -> ASGIApp:
    return await _complete(exchange, body)


@route(
    "POST",
    "/models/{name:str}/v1/completions",
    "Continue a text with one model",
    body=CompletionBody,
    reply=ChoicesBody[CompletionChoice],
    other_types=(SSE,),
)
async def create_completion_for(exchange: Exchange, body: CompletionBody, name: str) -> ASGIApp:
    """For lm-eval, which gets its token ids from the routes that start with the same path."""
    body.model = model_in_path(exchange, name, body.model)
    return await _complete(exchange, body)


async def _complete(exchange: Exchange, body: CompletionBody) -> ASGIApp:
    request = await exchange.caller.compute(to_request, body)
    return await reply(exchange, body, request, partial(CompletionWriter, body), body.stream)
