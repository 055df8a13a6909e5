"""POST /generate and /generate_stream, for plain scripts."""

from collections.abc import Iterable
from typing import Annotated

from litestar import post
from litestar.types import ASGIApp
from msgspec import Meta, Struct

from gateway.api.http import sse
from gateway.api.http.exchange import Call
from gateway.api.http.reply import Writer, reply
from gateway.api.openai.choices import by_choice, only, sampling_of, unsupported
from gateway.contract.events import Accepted, Event, Text
from gateway.contract.requests import Prompts, Request
from gateway.settings import SamplingOptions

DEFAULTS = {"temperature": 0.7, "top_p": 0.9, "top_k": 50}
DEFAULT_MAX_NEW_TOKENS = 50


class GenerateBody(SamplingOptions, kw_only=True):
    prompt: str
    model: str | None = None
    max_new_tokens: Annotated[int, Meta(ge=1)] | None = None
    do_sample: bool | None = None
    num_return_sequences: Annotated[int, Meta(ge=1, le=128)] | None = None


class Generated(Struct):
    generated_text: str
    generated_texts: list[str]


def to_request(body: GenerateBody) -> Request:
    sampling = sampling_of(body)
    for key, value in DEFAULTS.items():
        if getattr(sampling, key) is None:
            setattr(sampling, key, value)
    if body.do_sample is False:
        sampling.temperature = 0
    return Request(
        model=body.model,
        input=Prompts(prompts=[body.prompt]),
        n=body.num_return_sequences or 1,
        max_tokens=body.max_new_tokens or DEFAULT_MAX_NEW_TOKENS,
        sampling=sampling,
    )


class PlainWriter(Writer):
    def __init__(self, accepted: Accepted) -> None:
        self._after_cr = False

    def fold(self, events: list[Event]) -> Generated:
        texts = ["".join(each.text for each in only(Text, own)) for own in by_choice(events)]
        return Generated(texts[0], texts)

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


@post("/generate")
async def generate(request: Call) -> ASGIApp:
    body = await request.read(GenerateBody)
    return await reply(request, to_request(body), PlainWriter, stream=False)


@post("/generate_stream")
async def generate_stream(request: Call) -> ASGIApp:
    body = await request.read(GenerateBody)
    if (body.num_return_sequences or 1) > 1:
        raise unsupported("num_return_sequences", "this stream carries one text; use /generate")
    return await reply(request, to_request(body), PlainWriter, stream=True)
