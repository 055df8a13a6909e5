"""POST /v1/audio/transcriptions and /v1/audio/translations"""

from contextlib import aclosing
from typing import Annotated, Literal

from litestar.types import ASGIApp
from msgspec import Meta, field
from msgspec.structs import replace

from adapters.system.helpers import in_helper
from gateway.api.http import sse
from gateway.api.http.exchange import Exchange
from gateway.api.http.forms import Form, Upload
from gateway.api.http.reply import stream_reply
from gateway.api.http.routing import SSE, route
from gateway.api.openai.audio_reply import TEXT_TYPES, Transcript, fold, frames
from gateway.contract.errors import InvalidRequest, unsupported
from gateway.contract.speech import SpeechRequest

NO_SPEAKERS = "Whisper does not tell speakers apart"


class TranslationForm(Form, kw_only=True):
    file: Upload
    model: str | None = None
    language: str | None = None  # that is spoken
    prompt: str = ""
    response_format: Literal["json", "text", "srt", "vtt", "verbose_json", "diarized_json"] = "json"
    temperature: Annotated[float, Meta(ge=0, le=1)] = 0
    timestamp_granularities: list[Literal["segment", "word"]] = field(default_factory=list)
    stream: bool = False


class TranscriptionForm(TranslationForm, kw_only=True):
    languages: list[str] = field(default_factory=list)
    # An object comes as a part for each key.
    chunking_strategy: list[str] = field(default_factory=list)
    include: list[str] = field(default_factory=list)
    keywords: list[str] = field(default_factory=list)
    known_speaker_names: list[str] = field(default_factory=list)
    known_speaker_references: list[str] = field(default_factory=list)


@route(
    "POST",
    "/v1/audio/transcriptions",
    "Write down a recording",
    body=TranscriptionForm,
    reply=Transcript,
    other_types=(SSE, *TEXT_TYPES),
)
async def create_transcription(exchange: Exchange, body: TranscriptionForm) -> ASGIApp:
    reasons = {
        "include": "tokens' logprobs are not given. Each segment of verbose_json has their mean",
        "keywords": "put them in 'prompt'",
        "known_speaker_names": NO_SPEAKERS,
        "known_speaker_references": NO_SPEAKERS,
    }
    for name, reason in reasons.items():
        if getattr(body, name):
            raise unsupported(name, reason)
    if body.chunking_strategy not in ([], ["auto"], ["server_vad"]):
        raise unsupported("chunking_strategy", "how silence is found cannot be tuned. Use 'auto'")
    if body.language and body.languages:
        raise InvalidRequest("Give 'language' or 'languages', and not both.", param="languages")
    return await _answer(exchange, body, replace(_to_request(body), languages=body.languages))


@route(
    "POST",
    "/v1/audio/translations",
    "Write down a recording in English",
    body=TranslationForm,
    reply=Transcript,
    other_types=(SSE, *TEXT_TYPES),
)
async def create_translation(exchange: Exchange, body: TranslationForm) -> ASGIApp:
    return await _answer(exchange, body, replace(_to_request(body), translates=True))


def _to_request(body: TranslationForm) -> SpeechRequest:
    if body.response_format == "diarized_json":
        raise unsupported("response_format", f"{NO_SPEAKERS}, so there is no diarized_json")
    if "word" in body.timestamp_granularities:
        raise unsupported("timestamp_granularities", "words have no times. Ask for 'segment'")
    if body.stream and body.response_format not in ("json", "text"):
        raise InvalidRequest(
            f"A stream has text alone, and cannot be {body.response_format}. Leave 'stream' or "
            "'response_format' out.",
            param="stream",
        )
    return SpeechRequest(
        model=body.model,
        recording=body.file.data,
        language=body.language,
        prompt=body.prompt,
        temperature=body.temperature,
    )


async def _answer(exchange: Exchange, body: TranslationForm, request: SpeechRequest) -> ASGIApp:
    events = exchange.service.transcribe(exchange.caller, request)
    await anext(events)  # `Accepted` comes before any header, so a bad file gets a real status
    if body.stream:
        return stream_reply(exchange, frames(events), sse.comment, events)
    async with aclosing(events):
        collected = [event async for event in events]
    return await in_helper(fold, collected, body.response_format, request.translates)
