"""A transcript in each of OpenAI's formats, and as its stream."""

import html
import math
from collections.abc import Sequence

from litestar.response.base import ASGIResponse
from litestar.types import ASGIApp
from msgspec import Struct

from gateway.api.http import errors, sse
from gateway.api.http.reply import json_reply
from gateway.contract.speech import Segment, SpeechEvents, Transcribed

TEXT_TYPES = PLAIN, VTT = "text/plain", "text/vtt"
SEEKS_A_SECOND = 100  # Whisper's `seek` counts the frames of its spectrogram


class DurationUsage(Struct, tag="duration"):
    seconds: int


class TranscriptSegment(Struct, kw_only=True):
    id: int
    seek: int
    start: float
    end: float
    text: str
    tokens: Sequence[int]
    temperature: float
    avg_logprob: float
    compression_ratio: float
    no_speech_prob: float


class Transcript(Struct, kw_only=True, omit_defaults=True):
    """Only verbose_json has the fields that may be absent."""

    task: str | None = None
    language: str | None = None
    duration: float | None = None
    text: str
    segments: list[TranscriptSegment] | None = None
    usage: DurationUsage


def fold(events: Sequence[object], response_format: str, translates: bool) -> ASGIApp:
    segments, end = [event for event in events if isinstance(event, Segment)], events[-1]
    assert isinstance(end, Transcribed)
    text = "".join(segment.text for segment in segments).lstrip()
    usage = DurationUsage(math.ceil(end.duration_s))
    match response_format:
        case "json":
            return json_reply(Transcript(text=text, usage=usage))
        case "text":
            return _text_reply(f"{text}\n", PLAIN)
        case "srt":
            cues = (f"{n}\n{_times(s, ',')}\n{_line(s)}\n\n" for n, s in enumerate(segments, 1))
            return _text_reply("".join(cues), PLAIN)
        case "vtt":
            cues = (f"{_times(s, '.')}\n{html.escape(_line(s), quote=False)}\n\n" for s in segments)
            return _text_reply("WEBVTT\n\n" + "".join(cues), VTT)
    verbose = Transcript(
        task="translate" if translates else "transcribe",
        language="english" if translates else end.language,
        duration=end.duration_s,
        text=text,
        segments=[_describe(index, segment) for index, segment in enumerate(segments)],
        usage=usage,
    )
    return json_reply(verbose)


async def frames(events: SpeechEvents) -> sse.Frames:
    """A delta a segment. One that failed ends with an error, and must not look finished."""
    deltas: list[str] = []
    try:
        async for event in events:
            if isinstance(event, Segment):
                deltas.append(event.text if deltas else event.text.lstrip())
                yield sse.frame({"type": "transcript.text.delta", "delta": deltas[-1]})
            elif isinstance(event, Transcribed):
                done = {"text": "".join(deltas), "usage": _token_usage(event)}
                yield sse.frame({"type": "transcript.text.done"} | done)
    except Exception as error:
        yield sse.frame(errors.translate(error)[1])
    else:
        yield sse.DONE


def _token_usage(end: Transcribed) -> dict[str, object]:
    input_tokens = end.prompt_tokens + end.sound_tokens
    return {
        "type": "tokens",
        "input_tokens": input_tokens,
        "input_token_details": {"text_tokens": end.prompt_tokens, "audio_tokens": end.sound_tokens},
        "output_tokens": end.completion_tokens,
        "total_tokens": input_tokens + end.completion_tokens,
    }


def _describe(index: int, segment: Segment) -> TranscriptSegment:
    return TranscriptSegment(
        id=index,
        seek=round(segment.window_start_s * SEEKS_A_SECOND),
        start=segment.start_s,
        end=segment.end_s,
        text=segment.text,
        tokens=segment.tokens,
        temperature=segment.temperature,
        avg_logprob=segment.avg_logprob,
        compression_ratio=segment.compression_ratio,
        no_speech_prob=segment.no_speech_prob,
    )


def _times(segment: Segment, decimal_mark: str) -> str:
    def clock(seconds: float) -> str:
        minutes, ms = divmod(round(1000 * seconds), 60_000)
        return f"{minutes // 60:02}:{minutes % 60:02}:{ms // 1000:02}{decimal_mark}{ms % 1000:03}"

    return f"{clock(segment.start_s)} --> {clock(segment.end_s)}"


def _line(segment: Segment) -> str:
    """An empty line would end its cue."""
    return " ".join(segment.text.split())


def _text_reply(text: str, media_type: str) -> ASGIApp:
    return ASGIResponse(body=text.encode(), media_type=media_type)
