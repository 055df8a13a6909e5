"""Decodes a recording with PyAV. Only the process that `sound.py` starts imports this."""

import io
from collections.abc import Iterable, Iterator
from itertools import chain, groupby

import av
import numpy as np
from av.container import InputContainer

from adapters.errors import MediaError
from adapters.media.sound import SAMPLE_RATE, SECOND_BYTES
from adapters.media.sound_damage import Inspection, damaged

FORMATS = "flac, mp3, mp4, mpeg, mpga, m4a, ogg, wav or webm"
# FFmpeg's names for those. With no protocol, whatever a file may name, nothing can be opened.
SEALED = {"format_whitelist": "flac,mp3,mov,mpeg,ogg,wav,matroska", "protocol_whitelist": "none"}
STRETCH_BYTES = 10 * SECOND_BYTES
MIXED_SAMPLES = 2 * SAMPLE_RATE
MIRRORING = -0.5  # the correlation of two channels, below which one is the other's opposite
MIN_RATE = 4000  # at a rate of 1, a few kilobytes would be hours
MIN_GAP_S = 0.2  # a smaller step in a track's timestamps is their rounding


def decode(data: bytes, max_seconds: float) -> Iterator[bytes]:
    av.logging.set_level(av.logging.WARNING)
    av.logging.set_skip_repeated(False)
    with av.logging.Capture() as logs, _open(data) as container:
        if not container.streams.audio:
            raise MediaError("has no sound track. Send a recording")
        track = container.streams.best("audio") or container.streams.audio[0]
        assert isinstance(track, av.AudioStream)
        inspection = Inspection(data, container, track, logs)
        _check_length(inspection.stated_s or 0, max_seconds)
        frames = _within(max_seconds, _frames(container, track, inspection))
        try:
            yield from _in_stretches(frames)
        except av.FFmpegError as error:
            raise damaged() from error


def _open(data: bytes) -> InputContainer:
    """By its bytes alone: a file's name is often wrong, as when a browser calls WebM a WAV."""
    try:
        return av.open(io.BytesIO(data), "r", container_options=SEALED, metadata_errors="ignore")
    except (av.FFmpegError, OSError) as error:
        raise MediaError(
            f"is not a whole recording in a format that is read here: {FORMATS}. Send the sound "
            "itself in one of those. A playlist or a URL is never followed"
        ) from error


def _frames(
    container: InputContainer, track: av.AudioStream, inspection: Inspection
) -> Iterator[av.AudioFrame]:
    if track.codec_context is None:
        raise MediaError("has its sound in a codec that is not known. Convert it to WAV or MP3")
    if track.codec_context.name == "flac":  # its checksums are otherwise not looked at
        track.codec_context.options = {"err_detect": "crccheck+explode"}
    heard_s = 0.0
    for packet in container.demux():
        inspection.note(packet)
        if packet.stream is not track:
            continue
        try:
            frames = track.decode(packet)
        except av.InvalidDataError:
            inspection.note_undecodable(packet)
            continue
        for frame in frames:
            if frame.sample_rate < MIN_RATE:
                raise MediaError(f"has under {MIN_RATE} samples a second, too few to hold speech")
            # A track that starts late or pauses must keep its place beside the video's.
            while (gap_s := inspection.time_of(frame) - heard_s) > MIN_GAP_S:
                yield _silence(min(gap_s, 1))
                heard_s += min(gap_s, 1)
            yield frame
            heard_s += frame.samples / frame.sample_rate
    inspection.finish(heard_s)


def _silence(seconds: float) -> av.AudioFrame:
    frame = av.AudioFrame("s16", "mono", round(seconds * SAMPLE_RATE))
    frame.sample_rate = SAMPLE_RATE
    frame.planes[0].update(bytes(frame.planes[0].buffer_size))
    return frame


def _within(max_seconds: float, frames: Iterable[av.AudioFrame]) -> Iterator[av.AudioFrame]:
    """A header may state no length, or a false one."""
    seconds = 0.0
    for frame in frames:
        seconds += frame.samples / frame.sample_rate
        _check_length(seconds, max_seconds)
        yield frame


def _check_length(seconds: float, max_seconds: float) -> None:
    if int(seconds) > max_seconds:  # encoders add some hundredths of a second
        raise MediaError(
            f"is longer than limits.max_sound_seconds, {max_seconds:g} seconds. Split it, or have "
            "the operator raise the limit"
        )


def _in_stretches(frames: Iterable[av.AudioFrame]) -> Iterator[bytes]:
    """A resampler takes one kind of frame, and files that were joined may have several."""
    stretch = bytearray()
    for _, run in groupby(frames, lambda f: (f.format.name, f.layout.name, f.sample_rate)):
        for frame in _resampled(run):
            stretch += _mix(frame)
            if len(stretch) >= STRETCH_BYTES:
                yield bytes(stretch)
                stretch.clear()
    yield bytes(stretch)


def _resampled(frames: Iterable[av.AudioFrame]) -> Iterator[av.AudioFrame]:
    """With all their channels, in frames that are long enough to compare those."""
    resampler = av.AudioResampler("s16", rate=SAMPLE_RATE, frame_size=MIXED_SAMPLES)
    for frame in chain(frames, [None]):
        yield from resampler.resample(frame)


def _mix(frame: av.AudioFrame) -> bytes:
    """FFmpeg's own mix is for loudspeakers: it drops the channel that it takes for the bass.

    A channel that mirrors the others, as from a miswired microphone, would cancel them. So it is
    turned over.
    """
    num_channels = frame.layout.nb_channels
    samples = np.frombuffer(memoryview(frame.planes[0]), np.int16, frame.samples * num_channels)
    total, *others = samples.reshape(-1, num_channels).T.astype(np.float32)
    for channel in others:
        mirrors = total @ channel < MIRRORING * np.linalg.norm(total) * np.linalg.norm(channel)
        total += -channel if mirrors else channel
    return bytes((total / num_channels).round().clip(max=2**15 - 1).astype(np.int16))
