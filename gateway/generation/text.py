"""Tokens to text, piece by piece, in time linear in their number."""

import codecs
from collections.abc import Container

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
