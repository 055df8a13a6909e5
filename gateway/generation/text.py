"""Tokens to text, piece by piece, in time linear in their number."""

import codecs
from collections.abc import Container, Sequence

from adapters.text.tokenizers import Tokenizer


class Detokenizer:
    """Holds back the bytes of a character until it is whole."""

    def __init__(self, tokenizer: Tokenizer, hidden_ids: Container[int], starts_text: bool) -> None:
        """`starts_text` is false where the tokens carry on from a prompt's text."""
        self._tokenizer, self._hidden_ids, self._at_start = tokenizer, hidden_ids, starts_text
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def spell(self, token_id: int) -> bytes:
        """The token's bytes, were it to come next."""
        if self._at_start:
            return self._tokenizer.first_token_bytes(token_id)
        return self._tokenizer.token_bytes(token_id)

    def push(self, token_id: int) -> str:
        if token_id in self._hidden_ids:
            return ""
        piece, self._at_start = self.spell(token_id), False
        return self._decoder.decode(piece)

    def flush(self) -> str:
        """U+FFFD if the tokens ended inside a character."""
        return self._decoder.decode(b"", final=True)


class Scanner:
    """Passes text on up to the first of some markers, holding back what may be the start of one."""

    def __init__(self, markers: Sequence[str]) -> None:
        self._markers = markers
        self._longest = max(map(len, markers), default=0)
        self._first_chars = {marker[0] for marker in markers}
        self.held = ""
        self.found: str | None = None  # once set, `held` is the text after it

    def push(self, text: str) -> str:
        assert self.found is None
        if not self._markers:
            return text
        text = self.held + text
        # The marker that ends first wins, so the way that text is split into tokens cannot matter.
        hits = [(at + len(m), at, m) for m in self._markers if (at := text.find(m)) >= 0]
        if hits:
            end, start, self.found = min(hits)
        else:
            end = start = self._start_of_partial(text)
        self.held = text[end:]
        return text[:start]

    def flush(self) -> str:
        """What was held back, and turned out to be no marker."""
        text, self.held = self.held, ""
        return "" if self.found else text

    def _start_of_partial(self, text: str) -> int:
        """Where the longest end of the text begins that a marker starts with."""
        for start in range(max(0, len(text) - self._longest + 1), len(text)):
            if text[start] in self._first_chars:
                end = text[start:]
                if any(marker.startswith(end) for marker in self._markers):
                    return start
        return len(text)
