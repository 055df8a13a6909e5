"""Finds where a sound could be speech, so that Whisper, which puts words to silence, hears none.

Speech rises and falls within a second. Silence, hiss and hum are steady, however loud they are. So
a moment counts if, in any band of pitch, it stands well above a moment on each side of it.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from adapters.media.sound import SAMPLE_RATE
from adapters.speech.files import TICKS_A_SECOND

TICK = SAMPLE_RATE // TICKS_A_SECOND  # samples
FRAME = 2 * TICK
BAND_EDGES_HZ = np.array([150, 450, 750, 1100, 1500, 2000, 2700, 3600, 5000])
SMOOTHING_TICKS = 5
REACH_TICKS = TICKS_A_SECOND  # how far to each side the quieter moment may be
RISE = 10 ** (5 / 10)  # 5 dB. Steady noise does not flicker by as much for long
MIN_TICKS = 8  # a flicker or a click is shorter, even when it has been smoothed


def find_activity(samples: bytes) -> list[range]:
    """The runs of ticks that could be speech, in order."""
    if len(samples) // 2 < FRAME + SMOOTHING_TICKS * TICK:
        return []
    power = _band_power(np.frombuffer(samples, np.int16))  # [ticks, bands]
    power = _around(power, SMOOTHING_TICKS // 2, SMOOTHING_TICKS // 2).mean(-1)
    before = _around(power, REACH_TICKS, 0).min(-1)
    after = _around(power, 0, REACH_TICKS).min(-1)
    # At the ends one side is unknown, and a word that starts or stops there must still count.
    before[:MIN_TICKS], after[-MIN_TICKS:] = after[:MIN_TICKS], before[-MIN_TICKS:]
    stands_out = (power > RISE * np.maximum(before, after)).any(1)
    edges = np.flatnonzero(np.diff(stands_out, prepend=False, append=False)).tolist()
    runs = map(range, edges[::2], edges[1::2])
    return [run for run in runs if len(run) >= MIN_TICKS]


def _band_power(wave: NDArray[np.int16]) -> NDArray[np.float64]:
    frames = sliding_window_view(wave, FRAME)[::TICK] * np.hanning(FRAME)
    spectrum = np.abs(np.fft.rfft(frames)) ** 2 + FRAME  # with a floor: the last bit's own noise
    return np.add.reduceat(spectrum, BAND_EDGES_HZ * FRAME // SAMPLE_RATE, axis=1)[:, :-1]


def _around(power: NDArray[np.float64], back: int, ahead: int) -> NDArray[np.float64]:
    """[ticks, bands, back + 1 + ahead]: each value with its neighbours in time."""
    padded = np.pad(power, ((back, ahead), (0, 0)), mode="edge")
    return sliding_window_view(padded, back + 1 + ahead, axis=0)
