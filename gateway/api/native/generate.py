"""POST /generate and /generate_stream, for plain scripts."""

from collections.abc import Iterable
from typing import Annotated

from litestar.types import ASGIApp
from msgspec import Meta, Struct

from gateway.api.http import sse
from gateway.api.http.exchange import Exchange
from gateway.api.http.fields import CommonFields
from gateway.api.http.reply import Writer, reply
from gateway.api.http.routing import SSE, route
from gateway.contract.errors import unsupported
from gateway.contract.events import Accepted, Event, Text, by_choice, only
from gateway.contract.requests import Prompts, Request

DEFAULTS = {"temperature": 0.7, "top_p": 0.9, "top_k": 50}
DEFAULT_MAX_NEW_TOKENS = 50


class GenerateBody(CommonFields, kw_only=True):
    prompt: str
    max_new_tokens: Annotated[int, Meta(ge=1)] | None = None
    do_sample: bool | None = None
    num_return_sequences: Annotated[int, Meta(ge=1, le=128)] | None = None

    def __post_init__(self) -> None:
        """These routes have sampling defaults of their own."""
        for key, value in DEFAULTS.items():
            if getattr(self, key) is None:
                setattr(self, key, value)
        if self.do_sample is False:
            self.temperature = 0


class GeneratedTexts(Struct):
    generated_text: str
    generated_texts: list[str]


def to_request(body: GenerateBody) -> Request:
    return Request(
        input=Prompts(prompts=[body.prompt]),
        n=body.num_return_sequences or 1,
        max_tokens=body.max_new_tokens or DEFAULT_MAX_NEW_TOKENS,
    )


class PlainWriter(Writer):
    def __init__(self, accepted: Accepted) -> None:
        self._after_cr = False

    def fold(self, events: list[Event]) -> GeneratedTexts:
        texts = ["".join(each.text for each in only(Text, own)) for own in by_choice(events)]
        return GeneratedTexts(texts[0], texts)

    def frames(self, event: Event) -> Iterable[bytes]:
        if not isinstance(event, Text):
            return
        # SSE cannot carry a CR, so CR LF is one line break also where two tokens spell it.
        text = event.text.removeprefix("\n") if self._after_cr else event.text
        self._after_cr = event.text.endswith("\r")
        if text.startswith("[DONE]"):  # a model's own words must not end the stream
            yield sse.text_frame("[")
            text = text[1:]
        if text:
            yield sse.text_frame(text)


@route("POST", "/generate", "Continue a text, plainly", body=GenerateBody, reply=GeneratedTexts)
async def generate(exchange: Exchange, body: GenerateBody) -> ASGIApp:
    return await reply(exchange, body, to_request(body), PlainWriter, stream=False)


@route("POST", "/generate_stream", "The same, as a stream", body=GenerateBody, other_types=(SSE,))
async def generate_stream(exchange: Exchange, body: GenerateBody) -> ASGIApp:
    if (body.num_return_sequences or 1) > 1:
        raise unsupported("num_return_sequences", "this stream carries one text; use /generate")
    return await reply(exchange, body, to_request(body), PlainWriter, stream=True)
