"""Long-form decoding, with a model that says what it is told to."""

from types import SimpleNamespace

import pytest

from adapters.speech.interface import Attempt
from gateway.transcription.brief import RISING_TEMPERATURES, Brief
from gateway.transcription.scribe import Scribe
from gateway.transcription.windows import TICK_BYTES, Clip

END, START, PREVIOUS, FIRST_TIMESTAMP = 256, 257, 258, 1000  # a word's tokens are its bytes
LOOP = "again " * 30


def said(*parts, logprob=-0.3, no_speech=0.1, is_finished=True):
    """Numbers are timestamps, in seconds."""
    tokens = []
    for part in parts:
        tokens += part.encode() if isinstance(part, str) else [FIRST_TIMESTAMP + round(50 * part)]
    return {
        "tokens": tokens,
        "is_finished": is_finished,
        "avg_logprob": logprob,
        "no_speech_prob": no_speech,
    }


class Parrot:
    """A `Listener` and its `Hearing`."""

    def __init__(self, script):
        self.script, self.heard_s, self.temperatures = list(script), [], []

    def hear(self, samples, pause):
        self.heard_s.append(len(samples) / TICK_BYTES / 50)
        return self

    def write(self, prefix, temperature):
        self.temperatures.append(temperature)
        return Attempt(temperature=temperature, **self.script.pop(0))


def write_down(*script, temperatures=RISING_TEMPERATURES, is_open=False):
    """Of 30 seconds of sound: the texts, the second at which to go on, and the model."""
    controls = SimpleNamespace(
        end=END, start=START, previous=PREVIOUS, first_timestamp=FIRST_TIMESTAMP, languages={}
    )
    tokenizer = SimpleNamespace(token_bytes=lambda token: bytes([token]))
    repertoire = SimpleNamespace(controls=controls, tokenizer=tokenizer, max_context=223)
    brief = Brief(languages=["en"], task=0, prompt=[], temperatures=temperatures)
    parrot, clip = Parrot(script), Clip(0, bytes(1500 * TICK_BYTES), is_open, 1500)
    written = Scribe(parrot, repertoire, brief).write_down(clip, lambda: None)
    assert not parrot.script
    return [segment.text for segment in written.segments], written.num_ticks / 50, parrot


def test_a_window_that_loops_or_is_unlikely_is_tried_hotter():
    texts, _, parrot = write_down(said(0, LOOP, 9), said(0, "a", 9, logprob=-2), said(0, "b", 9))
    assert (texts, parrot.temperatures) == (["b"], [0, 0.2, 0.4])


def test_of_bad_attempts_the_likeliest_that_does_not_loop_is_kept():
    bad = [
        said(0, text, 9, logprob=-1 - n) for n, text in zip((3, 2, 1, 4, 5), "abcde", strict=True)
    ]
    assert write_down(said(0, LOOP, 9), *bad)[0] == ["c"]


def test_only_an_attempt_at_zero_can_find_no_speech():
    unlikely, likely = (said(0, "a", 9, logprob=each, no_speech=0.7) for each in (-2, -0.3))
    assert write_down(unlikely)[:2] == ([], 30)
    assert write_down(unlikely, unlikely, temperatures=(1,))[0] == []
    assert write_down(unlikely, likely, temperatures=(1,))[0] == ["a"]
    assert write_down(said(0, LOOP, 9, no_speech=0.7), unlikely, likely)[0] == ["a"]


def test_a_window_whose_words_do_not_fit_is_halved():
    script = said(0, "abc", is_finished=False), said(0, "a", 9, 9, "b", 15)
    texts, resumes_s, parrot = write_down(*script)
    assert (texts, resumes_s, parrot.heard_s) == (["a"], 9, [30, 15])


@pytest.mark.parametrize(
    ("parts", "is_open", "texts", "resumes_s"),
    [
        ((0, "a", 20, 20, "b", 29.8), True, ["a"], 20),  # "b" may end on half a word
        ((0, "a", 20, 20, "b", 29.8), False, ["a", "b"], 30),
        ((0, "a", 20, 20, "b", 28), True, ["a", "b"], 28),  # a word may have begun after it
        ((0, "a", 9, 9, "b"), True, ["a"], 9),
        ((0, "a", 9, 9), False, ["a"], 9),
        ((0, "a", 2), True, ["a"], 30),
    ],
)
def test_the_next_window_starts_where_the_kept_words_end(parts, is_open, texts, resumes_s):
    assert write_down(said(*parts), is_open=is_open)[:2] == (texts, resumes_s)
