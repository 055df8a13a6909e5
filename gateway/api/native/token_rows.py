"""The reply of /tokenize. It can be twenty times as large as its text, so it is never held."""

from array import array
from collections.abc import Callable, Iterator, Sequence
from functools import cache

from msgspec.json import encode

from adapters.text.vocabulary import Vocabulary
from gateway.api.http.fields import token_text

TOKENS_AT_ONCE = 16_384


class TokenRows:
    def __init__(
        self, tokenizer: Vocabulary, texts: Sequence[str], add_special_tokens: bool
    ) -> None:
        """Tokenizes, which blocks."""
        self._tokenizer = tokenizer
        self._ids = array("i")  # of all the texts, end to end
        self._ends = array("q")  # where each text's ids end
        for runs in tokenizer.encode_each(texts, add_special_tokens):
            for run in runs:
                self._ids.extend(run)
            self._ends.append(len(self._ids))

    def write(self, name: str, is_list: bool) -> Iterator[bytes]:
        """A `Tokenized`, as JSON."""
        spell = cache(lambda token_id: token_text(self._tokenizer.token_bytes(token_id)))
        fields: dict[bytes, Callable[[Sequence[int]], list[str] | list[int]]] = {
            b'{"tokens":': lambda ids: list(map(spell, ids)),
            b',"token_ids":': list,
            b',"attention_mask":': lambda ids: [1] * len(ids),
        }
        for key, convert in fields.items():
            yield key + b"[" * is_list
            yield from self._write_rows(convert)
            yield b"]" * is_list
        yield b',"count":%d,"tokenizer":%s}' % (len(self._ids), encode(name))

    def _write_rows(self, convert: Callable[[Sequence[int]], object]) -> Iterator[bytes]:
        """A JSON array a text, with commas between them."""
        start = 0
        for row, end in enumerate(self._ends):
            yield b",[" if row else b"["
            for position in range(start, end, TOKENS_AT_ONCE):
                run = self._ids[position : min(end, position + TOKENS_AT_ONCE)]
                yield (b"," if position > start else b"") + encode(convert(run))[1:-1]
            yield b"]"
            start = end
