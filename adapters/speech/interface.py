"""The seam to a speech model: half a minute of samples in, tokens out."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol


@dataclass(frozen=True, kw_only=True)
class Attempt:
    """One try at writing down a window."""

    tokens: list[int]  # words and timestamps, without the end
    is_finished: bool  # false where the decoder's window filled up first
    temperature: float
    avg_logprob: float
    no_speech_prob: float


class Hearing(Protocol):
    """One window that has been encoded."""

    def choose_language(self, language_ids: Sequence[int]) -> int:
        """The likeliest of these."""

    def write(self, prefix: Sequence[int], temperature: float) -> Attempt:
        """What follows `prefix`, by the rules in `rules.py`. A call always gives the same."""


class Listener(Protocol):
    device: str
    precision: str
    language_names: Mapping[str, str]  # by code, in lower case

    def hear(self, samples: bytes, pause: Callable[[], None]) -> Hearing:
        """It and its `Hearing` call `pause` after each layer of the encoder, and each token."""
