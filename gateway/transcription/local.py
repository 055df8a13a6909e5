"""Transcribes with a model in this process."""

from dataclasses import dataclass
from functools import partial

from adapters.speech.files import TICKS_A_SECOND
from adapters.speech.interface import Listener
from adapters.system.helpers import in_helper
from gateway.contract.errors import GatewayError
from gateway.contract.events import Accepted, Generated
from gateway.contract.speech import SpeechEvents, SpeechRequest, Transcribed
from gateway.engine.errands import Errands
from gateway.engine.worker import Worker
from gateway.transcription.brief import Repertoire
from gateway.transcription.recording import Recordings
from gateway.transcription.scribe import Scribe
from gateway.transcription.windows import Tape


@dataclass(eq=False, kw_only=True)
class LocalTranscriber:
    """A `Backend` that `Transcribes`. Each window is an errand, so recordings take turns."""

    details: str
    fingerprint_parts: dict[str, str]
    repertoire: Repertoire
    listener: Listener
    recordings: Recordings
    errands: Errands
    worker: Worker
    runner: str = "whisper"
    _aborted_with: GatewayError | None = None  # for requests that were between two errands

    async def transcribe(self, request: SpeechRequest) -> SpeechEvents:
        brief = await in_helper(self.repertoire.brief_for, request)
        scribe, num_written = Scribe(self.listener, self.repertoire, brief), 0
        async with self.recordings.open(request.recording, request.tenant) as recording:
            sound_tokens = round(recording.duration_s * TICKS_A_SECOND)
            yield Accepted(self.repertoire.name, "", len(brief.prompt) + sound_tokens)
            tape = Tape(recording.stretches)
            while clip := await tape.next_clip():
                if self._aborted_with:
                    raise self._aborted_with
                errand = partial(scribe.write_down, clip)
                written = await self.errands.run(request.tenant, errand)
                tape.advance(written.num_ticks)
                num_tokens = sum(len(segment.tokens) for segment in written.segments)
                num_written += num_tokens
                yield Generated(0, num_tokens)
                for segment in written.segments:
                    yield segment
        language = scribe.language or "unknown"
        yield Transcribed(
            language=self.listener.language_names.get(language, language),
            duration_s=round(recording.duration_s, 3),
            prompt_tokens=len(brief.prompt),
            sound_tokens=sound_tokens,
            completion_tokens=num_written,
        )

    def figures(self) -> dict[str, float]:
        return {"waiting_sequences": self.errands.num_waiting}

    def abort(self, error: GatewayError) -> None:
        self._aborted_with = error
        self.worker.abort(self.errands, error)

    async def close(self) -> None:
        """The weights go with the last reference to this."""
