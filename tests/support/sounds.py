"""Makes recordings: speech by espeak-ng, and files by PyAV's encoders."""

import io
import subprocess
import wave
from functools import cache

import av
import numpy as np

RATE = 16_000
# By a file's ending: its container, its codec and its rate.
KINDS = {
    "flac": ("flac", "flac", 44_100),
    "mp3": ("mp3", "libmp3lame", 44_100),
    "mpga": ("mp2", "mp2", 32_000),
    "mpeg": ("mpeg", "mp2", 44_100),
    "mp4": ("mp4", "aac", 48_000),
    "m4a": ("ipod", "aac", 22_050),
    "ogg": ("ogg", "libopus", 48_000),
    "wav": ("wav", "pcm_s24le", 8_000),
    "webm": ("webm", "libopus", 48_000),
}


@cache
def speak(text, voice="en-us"):
    """Samples as 16-bit integers, as everywhere here."""
    command = ["espeak-ng", "-v", voice, "-s", "140", "--stdout", text]
    spoken = subprocess.run(command, capture_output=True, check=True).stdout
    resampler = av.AudioResampler("s16", "mono", RATE)
    with av.open(io.BytesIO(spoken)) as file:
        frames = [each for frame in file.decode(audio=0) for each in resampler.resample(frame)]
    return np.concatenate([frame.to_ndarray()[0] for frame in frames])


def hiss(seconds, level=0):
    """Digital silence at a level of 0. Speech is at about 3000."""
    return np.random.default_rng(0).normal(0, level, round(seconds * RATE)).astype(np.int16)


def wav(*parts, rate=RATE):
    """Each part is [samples], or [samples, channels]."""
    samples = np.concatenate(parts)
    with wave.open(out := io.BytesIO(), "wb") as file:
        file.setparams((samples.shape[1] if samples.ndim > 1 else 1, 2, rate, 0, "NONE", ""))
        file.writeframes(samples.tobytes())
    return out.getvalue()


class Pipe:
    """A writer that cannot go back to put a length in the header, like a browser's recorder."""

    def __init__(self, out):
        self.write = out.write


def encode(samples, ending, is_live=False, starts_at_s=0, **options):
    container, codec, rate = KINDS[ending]
    out = io.BytesIO()
    with av.open(Pipe(out) if is_live else out, "w", container, options=options) as file:
        track = file.add_stream(codec, rate, layout="stereo")
        frame = av.AudioFrame.from_ndarray(samples[None], "s16", "mono")
        frame.sample_rate, frame.pts = RATE, starts_at_s * RATE
        file.mux(track.encode(frame) + track.encode(None))
    return out.getvalue()
