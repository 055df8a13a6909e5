"""The reply of /tokenize. It can be twenty times as large as its text, so it is never held."""

from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache

from msgspec.json import encode

from adapters.text.vocabulary import Vocabulary
from gateway.api.http.fields import token_text

TOKENS_AT_ONCE = 16_384


class TokenRows:
    def __init__(self, tokenizer: Vocabulary, rows: Iterable[Iterable[list[int]]]) -> None:
        """`rows` gives each text's runs of ids. To read them tokenizes, which blocks."""
        self._spell = cache(lambda token_id: token_text(tokenizer.token_bytes(token_id)))
        self._ids = array("i")  # of all the texts, end to end
        self._ends = array("q")  # where each text's ids end
        for runs in rows:
            for run in runs:
                self._ids.extend(run)
            self._ends.append(len(self._ids))

    def write(self, name: str, is_list: bool) -> Iterator[bytes]:
        """A `Tokenized`, as JSON."""
        fields: dict[bytes, Callable[[Sequence[int]], list[str] | list[int]]] = {
            b'{"tokens":': self._spell_all,
            b',"token_ids":': list,
            b',"attention_mask":': lambda ids: [1] * len(ids),
        }
        for key, convert in fields.items():
            yield key + b"[" * is_list
            yield from self._write_rows(convert)
            yield b"]" * is_list
        yield b',"count":%d,"tokenizer":%s}' % (len(self._ids), encode(name))

    def write_as_vllm(self, name: str, window: int | None, spells: bool) -> Iterator[bytes]:
        """Of one text."""
        yield b'{"tokens":'
        yield from self._write_rows(list)
        yield b',"token_strs":'
        yield from self._write_rows(self._spell_all) if spells else [b"null"]
        yield (
            b"," + encode({"count": len(self._ids), "max_model_len": window, "tokenizer": name})[1:]
        )

    def _spell_all(self, ids: Sequence[int]) -> list[str]:
        return list(map(self._spell, ids))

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
