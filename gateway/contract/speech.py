"""A recording in, and its words out. A reply that is not streamed is the same events, folded."""

from collections.abc import AsyncGenerator, Sequence
from typing import Protocol, TypeAlias, runtime_checkable

from msgspec import Struct

from gateway.contract.events import Accepted, Generated

# OpenAI's names for its speech models, as globs.
OPENAI_SPEECH_NAMES = ("whisper-1", "gpt-transcribe*", "gpt-*-transcribe*")


class SpeechRequest(Struct, frozen=True, kw_only=True):
    model: str | None
    recording: bytes  # the file, as it was sent
    translates: bool = False  # into English
    language: str | None = None
    languages: Sequence[str] = ()  # that it may be in, where `language` is not known
    prompt: str = ""
    temperature: float = 0  # 0 starts there, and rises for a window that comes out badly
    tenant: str = ""


class Segment(Struct, frozen=True, kw_only=True):
    """A sentence or so. The last five figures are those of the window that it was heard in."""

    start_s: float
    end_s: float
    text: str  # with the space that parts it from the one before, in a script that has spaces
    tokens: Sequence[int]
    window_start_s: float
    temperature: float
    avg_logprob: float
    compression_ratio: float
    no_speech_prob: float


class Transcribed(Struct, frozen=True, kw_only=True):
    """Always last."""

    language: str  # its name in English, or "unknown" where none was given and nothing was said
    duration_s: float
    prompt_tokens: int
    sound_tokens: int
    completion_tokens: int


SpeechEvents: TypeAlias = AsyncGenerator[Accepted | Generated | Segment | Transcribed, None]


@runtime_checkable
class Transcribes(Protocol):
    def transcribe(self, request: SpeechRequest) -> SpeechEvents:
        """`Accepted` comes once the whole file has proved sound. Closing this cancels the work."""
