"""Recordings of every kind, whole and damaged. The decoder runs here, which spares a process."""

import os

import numpy as np
import pytest

from adapters.errors import MediaError
from adapters.media.sound_decoder import decode
from adapters.speech.activity import find_activity
from tests.support.sounds import KINDS, RATE, encode, hiss, speak, wav

LIVE = {
    "flac": {},
    "mp3": {},
    "ogg": {},
    "webm": {"live": "1"},
    "mp4": {"movflags": "frag_keyframe+empty_moov", "frag_duration": "500000"},
}
FILES = [(ending, False) for ending in KINDS] + [(ending, True) for ending in LIVE]


@pytest.fixture(scope="module")
def speech():
    return speak("The patient is feeling much better today.")


def samples_of(data, max_seconds=60):
    return np.frombuffer(b"".join(decode(data, max_seconds)), np.int16)


@pytest.mark.parametrize(("ending", "is_live"), FILES)
def test_a_whole_file_is_heard_and_a_damaged_one_refused(speech, ending, is_live):
    data = encode(speech, ending, is_live, **LIVE[ending] if is_live else {})
    heard = samples_of(data)
    assert len(heard) == pytest.approx(len(speech), abs=0.1 * RATE)
    assert heard.std() == pytest.approx(speech.std(), rel=0.35)

    tenth = len(data) // 10
    broken = [data[: tenths * tenth + 101] for tenths in (1, 5, 9)]
    if ending != "wav":  # in which any bytes are sound
        broken.append(data[: 4 * tenth] + np.random.default_rng(0).bytes(tenth) + data[5 * tenth :])
    for each in broken:
        with pytest.raises(MediaError, match="whole"):
            samples_of(each)


def test_whole_files_that_look_odd_are_heard(speech):
    mp3, plain = encode(speech, "mp3"), wav(speech)
    piped = [plain[:4] + size + plain[8:40] + size + plain[44:] for size in (bytes(4), b"\xff" * 4)]
    odd = {mp3 + b"TAG" + bytes(125): 1, mp3 * 2: 2} | dict.fromkeys(piped, 1)
    for data, num_copies in odd.items():
        assert len(samples_of(data)) == pytest.approx(num_copies * len(speech), abs=0.15 * RATE)


@pytest.mark.parametrize(
    ("gains", "heard"),
    [([0, 1], 1 / 2), ([1, -1], 1), ([0, 0, 1], 1 / 3), ([0, 0, 0, 1, 0, 0], 1 / 6), ([1] * 9, 1)],
)
def test_no_channel_is_left_out_or_cancelled(speech, gains, heard):
    channels = np.outer(speech, gains).astype(np.int16)
    assert np.abs(samples_of(wav(channels)) - heard * speech).max() <= 1


def test_length_is_checked_by_the_header_and_again_by_the_sound(speech):
    with pytest.raises(MediaError, match="max_sound_seconds"):
        next(decode(wav(hiss(40)), 30))
    unstated = decode(encode(hiss(14), "mp3", is_live=True), 12)
    assert next(unstated)
    with pytest.raises(MediaError, match="max_sound_seconds"):
        next(unstated)
    with pytest.raises(MediaError, match="too few"):
        samples_of(wav(speech[:50], rate=1))


@pytest.mark.parametrize(
    "playlist",
    [
        "#EXTM3U\n#EXT-X-TARGETDURATION:9\n#EXTINF:9,\n{path}\n#EXT-X-ENDLIST\n",
        "ffconcat version 1.0\nfile other.mp3\n",
        '<MPD profiles="urn:mpeg:dash:profile:isoff-on-demand:2011"><BaseURL>{path}</BaseURL>',
    ],
)
def test_a_playlist_opens_nothing(tmp_path, monkeypatch, speech, playlist):
    (other := tmp_path / "other.mp3").write_bytes(encode(speech, "mp3"))
    os.utime(other, (0, 0))
    monkeypatch.chdir(tmp_path)
    with pytest.raises(MediaError, match="playlist"):
        samples_of(playlist.format(path=other).encode())
    assert other.stat().st_atime == 0


@pytest.mark.parametrize("level", [0, 1, 30, 3000])
def test_steady_noise_is_not_speech_and_hides_none(speech, level):
    assert find_activity(np.concatenate([hiss(5), hiss(20, level), hiss(5)]).tobytes()) == []
    mixed = hiss(20, level)
    mixed[10 * RATE : 10 * RATE + len(speech)] += speech // 2
    runs = find_activity(mixed.tobytes())
    assert runs[0].start / 50 == pytest.approx(10, abs=0.5)
    assert runs[-1].stop / 50 == pytest.approx(10 + len(speech) / RATE, abs=0.8)
