"""Cuts a recording into the windows that the model hears, and leaves long silences out.

Times here are in ticks, the fiftieths of a second that Whisper counts in.
"""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from itertools import pairwise

from adapters.media.sound import SECOND_BYTES
from adapters.speech.activity import find_activity
from adapters.speech.files import TICKS_A_SECOND, WINDOW_S
from adapters.system.helpers import in_helper

TICK_BYTES = SECOND_BYTES // TICKS_A_SECOND
WINDOW_TICKS = WINDOW_S * TICKS_A_SECOND
LONG_SILENCE_TICKS = 4 * TICKS_A_SECOND  # it ends a window
MARGIN_TICKS = TICKS_A_SECOND // 2  # of silence, kept on each side for a word's faint edges


@dataclass(frozen=True)
class Clip:
    start: int  # in the recording
    samples: bytes
    is_open: bool  # the sound goes on after it, so its last word may be cut
    last_sound: int  # from its own start

    @property
    def num_ticks(self) -> int:
        return -(-len(self.samples) // TICK_BYTES)

    @property
    def duration_s(self) -> float:
        return len(self.samples) / SECOND_BYTES

    def first_half(self) -> "Clip":
        half = self.num_ticks // 2
        return Clip(self.start, self.samples[: half * TICK_BYTES], True, half)


class Tape:
    """Holds little more than a window. The model says how far it got, and the tape moves on."""

    def __init__(self, stretches: AsyncIterator[bytes]) -> None:
        self._stretches = stretches
        self._ahead = bytearray()
        self._position = 0

    def advance(self, num_ticks: int) -> None:
        del self._ahead[: num_ticks * TICK_BYTES]
        self._position += num_ticks

    async def next_clip(self) -> Clip | None:
        """From here or from the end of the silence that is here. None when no sound is left."""
        while samples := await self._read_window():
            goes_on = len(self._ahead) > len(samples)
            runs = await in_helper(find_activity, samples)
            if not runs:  # a word may be just starting at its end
                self.advance(WINDOW_TICKS - LONG_SILENCE_TICKS * goes_on)
            elif runs[0].start > 2 * MARGIN_TICKS:
                self.advance(runs[0].start - MARGIN_TICKS)
            else:
                return self._up_to_silence(samples, runs, goes_on)
        return None

    async def _read_window(self) -> bytes:
        while len(self._ahead) <= WINDOW_TICKS * TICK_BYTES:
            if (stretch := await anext(self._stretches, None)) is None:
                break
            self._ahead += stretch
        return bytes(self._ahead[: WINDOW_TICKS * TICK_BYTES])

    def _up_to_silence(self, samples: bytes, runs: list[range], goes_on: bool) -> Clip:
        the_end = range(len(samples) // TICK_BYTES, 0)
        for run, following in pairwise([*runs, the_end]):
            if following.start - run.stop >= LONG_SILENCE_TICKS:
                kept = samples[: (run.stop + 2 * MARGIN_TICKS) * TICK_BYTES]
                return Clip(self._position, kept, False, run.stop)
        return Clip(self._position, samples, goes_on, runs[-1].stop)
