"""Tells a whole recording from one that is cut off or damaged.

FFmpeg plays whatever it can, and would give half a file as if it were all. So what it decodes is
held to what the file states. A live recording states no length, and need only end cleanly.
"""

import re
from typing import Any

import av
from av.container import InputContainer

from adapters.errors import MediaError

SLACK_S = 0.25  # encoders pad, and headers round
TIMED_SLACK_S = 2  # a web page may write in the length by its own clock
SLACK_BYTES = 64  # some writers of WAV count its header twice
UNKNOWN_WAV_SIZE = 0x7F000000  # one that writes to a pipe states about 2 or 4 GB
OGG_HEADER_BYTES = 27  # the last of them counts the sizes that follow
MP3_TAGS = (b"ID3", b"TAG", b"APETAGEX", b"LYRICS")
# How each demuxer says that it lost sound. Others of its errors are about tags, and do no harm.
COMPLAINTS = {
    "matroska": "ended prematurely|Read error|EBML number|exceeds containing|Invalid length",
    "mov": "partial file",
    "mpeg": "Packet corrupt",
    "ogg": "CRC mismatch|cannot find sync word",
}


def damaged() -> MediaError:
    return MediaError("is cut off or damaged. Send the whole file, or save it again")


class Inspection:
    """Of one file, as it is read. Its methods raise `MediaError`."""

    def __init__(
        self,
        data: bytes,
        container: InputContainer,
        track: av.AudioStream,
        logs: list[tuple[int, str, str]],
    ) -> None:
        """`logs` is where FFmpeg's warnings go on arriving: a level, a source and a text."""
        self._demuxer, self._logs = container.format.name, logs
        self._kind = self._demuxer.partition(",")[0]
        # These give each packet its time, and their tracks may have gaps or end before the file.
        self._is_timed = self._kind in ("mov", "matroska")
        self._start_s = (container.start_time or 0) / av.time_base
        self._end_s = 0.0  # of the latest packet of any track
        self._has_bad_packet = self._ends_within_frame = False
        self._frame_sizes: dict[bytes, int] = {}  # of an MP3, by the header that implies them

        self.stated_s: float | None = None
        # An Ogg's length is its last page's time, which in a broadcast does not count from 0.
        is_guessed = self._kind == "ogg" or any(
            "Estimating duration" in text for _, _, text in logs
        )
        if self._is_timed and container.duration:
            self.stated_s = container.duration / av.time_base
        elif track.duration and track.time_base and not is_guessed:
            self.stated_s = float(track.duration * track.time_base)
        if (is_cut := IS_CUT.get(self._kind)) and is_cut(data):
            raise damaged()

    def time_of(self, frame: av.AudioFrame) -> float:
        """0 where frames simply follow each other."""
        return frame.time - self._start_s if self._is_timed and frame.time is not None else 0

    def note(self, packet: "av.Packet[Any]") -> None:
        # The last packet of an MP3 or a live WAV is always marked, for being short.
        is_corrupt = packet.is_corrupt and self._kind not in ("mp3", "wav")
        if is_corrupt or (self._has_bad_packet and packet.size):
            raise damaged()
        if self._kind == "mp3" and packet.size:
            header = bytes(packet)[:3]
            usual_size = self._frame_sizes.get(header, packet.size)
            self._ends_within_frame = packet.size < usual_size
            self._frame_sizes[header] = min(usual_size, packet.size)
        if packet.pts is not None and packet.time_base:
            end = (packet.pts + (packet.duration or 0)) * packet.time_base.numerator
            self._end_s = max(self._end_s, end / packet.time_base.denominator)
        self._read_logs()

    def note_undecodable(self, packet: "av.Packet[Any]") -> None:
        """Whole MP3s have tags among their frames, and anything at all after the last."""
        if self._kind != "mp3":
            raise damaged()
        self._has_bad_packet = not bytes(packet).startswith(MP3_TAGS)

    def finish(self, heard_s: float) -> None:
        self._read_logs()
        reached_s = self._end_s + TIMED_SLACK_S if self._is_timed else heard_s + SLACK_S
        if self._ends_within_frame or reached_s < (self.stated_s or 0):
            raise damaged()
        if not heard_s:
            raise MediaError("holds no sound of its own. Send a recording")

    def _read_logs(self) -> None:
        """A demuxer that skips a bad stretch, or meets the end too soon, only says so there."""
        complaint = COMPLAINTS.get(self._kind)
        for _, source, text in self._logs:
            if complaint and source == self._demuxer and re.search(complaint, text):
                raise damaged()
        self._logs.clear()


def _is_cut_wav(data: bytes) -> bool:
    """FFmpeg takes the length of a WAV that is too short from the file's size."""
    size = data[20:28] if data.startswith(b"RF64") else data[4:8]
    stated = int.from_bytes(size, "big" if data.startswith(b"RIFX") else "little")
    return len(data) + SLACK_BYTES < stated < UNKNOWN_WAV_SIZE


def _is_cut_ogg(data: bytes) -> bool:
    """Ogg states no length, and recorders often leave its end unmarked. But pages have sizes."""
    page = data[data.rfind(b"OggS\0") :]
    if len(page) < OGG_HEADER_BYTES:
        return True
    body = OGG_HEADER_BYTES + page[OGG_HEADER_BYTES - 1]
    return len(page) < body + sum(page[OGG_HEADER_BYTES:body])


IS_CUT = {"wav": _is_cut_wav, "ogg": _is_cut_ogg}
