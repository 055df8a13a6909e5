"""Writes down one recording, a window after another. This is Whisper's long-form decoding."""

import codecs
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import zip_longest

from adapters.speech.files import TICKS_A_SECOND
from adapters.speech.interface import Attempt, Hearing, Listener
from gateway.contract.speech import Segment
from gateway.engine.errands import Pause
from gateway.transcription.brief import Brief, Repertoire
from gateway.transcription.windows import MARGIN_TICKS, Clip

# The thresholds that Whisper's authors chose.
MAX_COMPRESSION = 2.4  # text that shrinks by more is going round in a loop
MIN_LOGPROB = -1.0
MAX_NO_SPEECH = 0.6
MAX_TRUSTED_TEMPERATURE = 0.5  # text from a hotter attempt would mislead the next window

MIN_HALVED_TICKS = 4 * TICKS_A_SECOND
EDGE_TICKS = TICKS_A_SECOND  # a phrase that ends this near a window's end may have been cut by it


@dataclass(frozen=True)
class Phrase:
    """A segment's tokens with its timestamps, and its times from the start of its window."""

    tokens: list[int]
    start: int
    end: int | None  # None where the model did not get to its end


@dataclass(frozen=True)
class Written:
    segments: Sequence[Segment]
    num_ticks: int  # of the window that are done with; never 0


class Scribe:
    def __init__(self, listener: Listener, repertoire: Repertoire, brief: Brief) -> None:
        self._listener, self._repertoire, self._brief = listener, repertoire, brief
        self._controls, self._tokenizer = repertoire.controls, repertoire.tokenizer
        self._earlier: list[int] = []  # the latest tokens, which the next window carries on from
        # A token may be part of a character, which then waits for the rest.
        self._characters = codecs.getincrementaldecoder("utf-8")("ignore")
        self.language = brief.languages[0] if len(brief.languages) == 1 else None

    def write_down(self, clip: Clip, pause: Pause) -> Written:
        """It runs the model, so it is an errand."""
        hearing = self._listener.hear(clip.samples, pause)
        language = self.language or self._detect_language(hearing)
        attempt = self._best_attempt(hearing, self._prefix(language))
        if attempt is None or not self._has_words(attempt):  # a knock may come out as "."
            return Written((), clip.num_ticks)
        self.language = language

        phrases = _split(attempt.tokens, self._controls.first_timestamp)
        is_overfull = not attempt.is_finished and phrases[0].end is None
        if is_overfull and clip.num_ticks > MIN_HALVED_TICKS:
            return self.write_down(clip.first_half(), pause)  # its words did not fit
        phrases, num_ticks = _settle(phrases, attempt, clip)

        self._remember(phrases, attempt)
        segments = [self._segment(phrase, clip, attempt) for phrase in phrases]
        return Written([segment for segment in segments if segment.text.strip()], num_ticks)

    def _detect_language(self, hearing: Hearing) -> str:
        codes = {self._controls.languages[code]: code for code in self._brief.languages}
        return codes[hearing.choose_language(list(codes))]

    def _prefix(self, language: str) -> list[int]:
        """The prompt heads every window, so that its spellings hold to the recording's end."""
        controls, prompt = self._controls, self._brief.prompt
        room = self._repertoire.max_context - len(prompt)
        context = prompt + self._earlier[max(0, len(self._earlier) - room) :]
        heading = [controls.previous, *context] if context else []
        task = [controls.languages[language], self._brief.task] if controls.languages else []
        return [*heading, controls.start, *task]

    def _best_attempt(self, hearing: Hearing, prefix: list[int]) -> Attempt | None:
        """The first that is good. Failing that, the likeliest that does not loop.

        None where there is no speech. Only an attempt at temperature 0 can tell: text that is
        drawn is unlikely for that reason alone, and clear speech can pass MAX_NO_SPEECH.
        """
        write = cache(partial(hearing.write, prefix))
        failed: list[tuple[bool, Attempt]] = []
        for temperature in self._brief.temperatures:
            attempt = write(temperature)
            if _seems_silent(attempt) and _seems_silent(write(0.0)):
                return None
            loops = self._compression_of(attempt) > MAX_COMPRESSION
            if attempt.avg_logprob >= MIN_LOGPROB and not loops:
                return attempt
            failed.append((loops, attempt))
        return min(failed, key=lambda each: (each[0], -each[1].avg_logprob))[1]

    def _remember(self, phrases: list[Phrase], attempt: Attempt) -> None:
        self._earlier += [token for phrase in phrases for token in phrase.tokens]
        del self._earlier[: -self._repertoire.max_context]
        is_hot = attempt.temperature > MAX_TRUSTED_TEMPERATURE
        if is_hot or self._compression_of(attempt) > MAX_COMPRESSION:
            self._earlier.clear()

    def _segment(self, phrase: Phrase, clip: Clip, attempt: Attempt) -> Segment:
        """The model hears silence after a short window, and may put a timestamp there."""
        length_s = clip.duration_s
        start_s = min(phrase.start / TICKS_A_SECOND, length_s)
        end_s = min((phrase.end or clip.num_ticks) / TICKS_A_SECOND, length_s)
        offset_s = clip.start / TICKS_A_SECOND
        return Segment(
            start_s=round(offset_s + start_s, 3),
            end_s=round(offset_s + end_s, 3),
            text=self._characters.decode(self._spell(phrase.tokens)),
            tokens=phrase.tokens,
            window_start_s=offset_s,
            temperature=attempt.temperature,
            avg_logprob=attempt.avg_logprob,
            compression_ratio=self._compression_of(attempt),
            no_speech_prob=attempt.no_speech_prob,
        )

    def _has_words(self, attempt: Attempt) -> bool:
        return any(map(str.isalnum, self._spell(attempt.tokens).decode(errors="ignore")))

    def _compression_of(self, attempt: Attempt) -> float:
        text = self._spell(attempt.tokens)
        return len(text) / len(zlib.compress(text))

    def _spell(self, tokens: list[int]) -> bytes:
        words = (token for token in tokens if token < self._controls.end)
        return b"".join(map(self._tokenizer.token_bytes, words))


def _seems_silent(attempt: Attempt) -> bool:
    return attempt.no_speech_prob > MAX_NO_SPEECH and attempt.avg_logprob < MIN_LOGPROB


def _settle(phrases: list[Phrase], attempt: Attempt, clip: Clip) -> tuple[list[Phrase], int]:
    """The phrases to keep, and the tick at which the next window starts."""
    ends = [phrase.end for phrase in phrases if phrase.end is not None]  # only the last has none
    if clip.is_open:
        # The model may end a phrase on half a word, or leave that half out. So the edge is heard
        # again. But not most of a window: music would crawl by, and get words at every step.
        clear = [end for end in ends if end <= clip.num_ticks - EDGE_TICKS]
        if clear and clear[-1] >= clip.num_ticks // 2:
            return phrases[: len(clear)], clear[-1]
    broke_off = len(ends) < len(phrases) or not attempt.is_finished
    if ends and broke_off and (clip.is_open or ends[-1] < clip.last_sound - MARGIN_TICKS):
        return phrases[: len(ends)], min(ends[-1], clip.num_ticks)
    return phrases, clip.num_ticks


def _split(tokens: list[int], first_timestamp: int) -> list[Phrase]:
    """Timestamps alternate: one opens a phrase, and the next closes it."""
    marks = [index for index, token in enumerate(tokens) if token >= first_timestamp]
    phrases = []
    for opening, closing in zip_longest(marks[::2], marks[1::2]):
        start = tokens[opening] - first_timestamp
        if closing is None:
            phrases.append(Phrase(tokens[opening:], start, None))
        else:
            end = tokens[closing] - first_timestamp
            phrases.append(Phrase(tokens[opening : closing + 1], start, end))
    return phrases
