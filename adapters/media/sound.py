"""A recording as the samples that a speech model hears. Importing this imports no decoder."""

from collections.abc import Generator, Iterator

from adapters.media.isolation import isolated

SAMPLE_RATE = 16_000
SAMPLE_BYTES = 2  # one channel, of 16-bit integers
SECOND_BYTES = SAMPLE_RATE * SAMPLE_BYTES


def read_sound(data: bytes, max_seconds: float, timeout_s: float) -> Generator[bytes, None, None]:
    """The samples, a stretch at a time. This blocks, and closing it ends its process.

    `MediaError` may come at any point: that a file is whole is known only at its end.
    """
    return isolated(_decode, (data, max_seconds), bytes, timeout_s)


def _decode(data: bytes, max_seconds: float) -> Iterator[bytes]:
    from adapters.media.sound_decoder import decode  # and PyAV, in the process apart

    return decode(data, max_seconds)
