"""Fill in the middle: the frame of tokens in which a model is shown the two sides of a gap."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from adapters.errors import TemplateError
from adapters.text.marks import Marks
from adapters.text.tokenizers import Tokenizer
from gateway.contract.errors import InvalidRequest


@dataclass(frozen=True)
class InfillMarkers:
    """PREFIX text SUFFIX text MIDDLE. Or with no `middle`: SUFFIX text PREFIX text."""

    prefix: str
    suffix: str
    middle: str | None
    ends: tuple[str, ...]  # families share a frame, so a model may have only some of these

    @property
    def frame(self) -> list[str]:
        return [each for each in (self.prefix, self.suffix, self.middle) if each]


KNOWN_MARKERS = (
    InfillMarkers(  # Granite 4, Qwen and CodeGemma
        "<|fim_prefix|>",
        "<|fim_suffix|>",
        "<|fim_middle|>",
        ends=(
            *("<|fim_pad|>", "<|end_of_text|>", "<|filename|>", "<|reponame|>"),
            *("<|endoftext|>", "<|file_sep|>", "<|repo_name|>"),
            *("<eos>", "<|file_separator|>"),
        ),
    ),
    InfillMarkers(  # StarCoder, and Granite up to 3
        "<fim_prefix>",
        "<fim_suffix>",
        "<fim_middle>",
        ends=("<fim_pad>", "<|endoftext|>", "<|end_of_text|>", "<file_sep>"),
    ),
    InfillMarkers(  # DeepSeek
        "<｜fim▁begin｜>",
        "<｜fim▁hole｜>",
        "<｜fim▁end｜>",
        ends=("<｜end▁of▁sentence｜>", "<|EOT|>"),
    ),
    InfillMarkers("▁<PRE>", "▁<SUF>", "▁<MID>", ends=("▁<EOT>",)),  # Code Llama
    InfillMarkers("[PREFIX]", "[SUFFIX]", None, ends=("[MIDDLE]",)),  # Codestral
)


class Infill:
    def __init__(self, tokenizer: Tokenizer, markers: InfillMarkers) -> None:
        self._tokenizer, self._markers = tokenizer, markers
        found = {text: tokenizer.id_of(text) for text in (*markers.frame, *markers.ends)}
        self._id_of = {text: token for text, token in found.items() if token is not None}
        self.end_ids = frozenset(self._id_of.values())  # the start of another frame is an end too
        self.continues_prefix = markers.middle is None

    def encode_prefix(self, prompt: str | list[int]) -> Iterator[list[int]]:
        if isinstance(prompt, str):
            return self._encode(prompt, "prompt", starts_text=True)
        if (unknown := self._tokenizer.find_unknown(prompt)) is not None:
            raise InvalidRequest(
                f"Token id {unknown} in 'prompt' is outside the model's vocabulary. /tokenize "
                "gives its ids.",
                param="prompt",
            )
        if strays := {self._id_of[text] for text in self._markers.frame}.intersection(prompt):
            raise InvalidRequest(
                f"Token id {min(strays)} in 'prompt' is one of the model's fill-in tokens, which "
                "the server writes itself for a 'suffix'. Leave out one or the other.",
                param="prompt",
            )
        start, _ = self._tokenizer.wrapping  # /tokenize gives it, and it belongs before the frame
        return iter([prompt[len(start) :] if prompt[: len(start)] == start else prompt])

    def encode_suffix(self, suffix: str) -> Iterator[list[int]]:
        return self._encode(suffix, "suffix", starts_text=False)

    def frame(self, prefix: Sequence[int], suffix: Sequence[int]) -> list[list[int]]:
        """The whole prompt, in runs."""
        markers, id_of = self._markers, self._id_of
        start, _ = self._tokenizer.wrapping
        before, after = [id_of[markers.prefix], *prefix], [id_of[markers.suffix], *suffix]
        if markers.middle is None:
            return [start, after, before]
        return [start, before, after, [id_of[markers.middle]]]

    def _encode(self, text: str, param: str, starts_text: bool) -> Iterator[list[int]]:
        try:
            yield from self._marks.encode_as_text(text, starts_text)
        except TemplateError as error:
            raise InvalidRequest(
                f"'{param}' holds a control token that this model cannot read as text ({error}). "
                "Leave it out.",
                param=param,
            ) from error

    @cached_property
    def _marks(self) -> Marks:
        return self._tokenizer.marks(list(self._id_of))


def find_infill(tokenizer: Tokenizer) -> Infill | None:
    for markers in KNOWN_MARKERS:
        if all(tokenizer.id_of(text) is not None for text in markers.frame):
            return Infill(tokenizer, markers)
    return None
