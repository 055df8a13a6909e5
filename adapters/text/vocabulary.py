"""What a model's tokenizer and a tiktoken encoding have in common: text to ids, and back."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence

from adapters.text import pieces

DECODE_AT_ONCE = 16_384  # tokens
CONTEXT_TOKENS = 16
REPLACEMENT = "\ufffd"


class Vocabulary(ABC):
    """Safe under threads. `encode_runs`, `encode_each` and `decode_runs` take any size."""

    vocab_size: int

    @abstractmethod
    def encode_short(self, texts: Sequence[str], add_special_tokens: bool) -> list[list[int]]:
        """Each text in one go, which takes hundreds of bytes a character."""

    @abstractmethod
    def encode_long(self, text: str, add_special_tokens: bool) -> Iterator[list[int]]:
        """The same ids, by way of `pieces.encode_long`."""

    @abstractmethod
    def decode(self, ids: Sequence[int]) -> str:
        """Every id must pass `has_token`. Part of a character becomes U+FFFD."""

    @abstractmethod
    def has_token(self, token_id: int) -> bool: ...

    @abstractmethod
    def token_bytes(self, token_id: int) -> bytes:
        """What the token adds in the middle of a text; it may be part of a character."""

    @property
    @abstractmethod
    def longest_token(self) -> int:
        """No token stands for more characters."""

    def encode(self, text: str, add_special_tokens: bool = False) -> list[int]:
        return [token for run in self.encode_runs(text, add_special_tokens) for token in run]

    def encode_runs(self, text: str, add_special_tokens: bool) -> Iterator[list[int]]:
        """The ids, a run at a time. Text that is never asked for is never tokenized."""
        if len(text) > pieces.PIECE_CHARS:
            yield from self.encode_long(text, add_special_tokens)
        else:
            yield from self.encode_short([text], add_special_tokens)

    def encode_each(
        self, texts: Iterable[str], add_special_tokens: bool
    ) -> Iterator[Iterable[list[int]]]:
        """The runs of each text. Short texts are tokenized many at a time."""
        for batch in pieces.batches(texts):
            if len(batch) == 1:
                yield self.encode_runs(batch[0], add_special_tokens)
            else:
                yield from ([ids] for ids in self.encode_short(batch, add_special_tokens))

    def decode_runs(self, ids: Sequence[int]) -> Iterator[str]:
        """The text, a run at a time.

        Each run is decoded behind the last tokens of the run before, since a decoder treats the
        start of a text specially. A U+FFFD at a run's end may be half a character, so it waits.
        """
        context = start = 0
        while start < len(ids):
            end = self._start_of_character(ids, start + DECODE_AT_ONCE)
            known = self.decode(ids[context:start]).removesuffix(REPLACEMENT)
            text = self.decode(ids[context:end])[len(known) :]
            yield text if end >= len(ids) else text.removesuffix(REPLACEMENT)
            context, start = self._start_of_character(ids, end - CONTEXT_TOKENS), end

    def find_unknown(self, ids: Sequence[int]) -> int | None:
        """One of these that is no token's id, if there is any."""
        known: set[int] = set()
        for start in range(0, len(ids), DECODE_AT_ONCE):
            for token_id in set(ids[start : start + DECODE_AT_ONCE]) - known:
                if not self.has_token(token_id):
                    return token_id
                known.add(token_id)
        return None

    def _start_of_character(self, ids: Sequence[int], position: int) -> int:
        """This position, or one just after it, at which a token starts a character if any does."""
        for index in range(position, min(position + 4, len(ids))):
            if not b"\x80" <= self.token_bytes(ids[index])[:1] <= b"\xbf":  # UTF-8's later bytes
                return index
        return position
