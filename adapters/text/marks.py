"""Keeps what users wrote as text in a prompt, even where it spells a control token.

Before a template runs, each control token in its input is put between two private marks. In the
rendered text, a marked token is then encoded as plain characters, and the template's own are not.

transformers does the same under `sanitize_control_tokens`, and the ids here equal its ids. But it
takes a prompt whole and leaves a dict's keys unmarked, which a schema's property names are.
"""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

from adapters.errors import TemplateError
from adapters.system.helpers import stop_if_abandoned
from adapters.text.vocabulary import Vocabulary


class Marks:
    def __init__(
        self, hf_tokenizer: Any, vocabulary: Vocabulary, template: str, markers: Sequence[str]
    ) -> None:
        from transformers.utils.chat_template_utils import mark_control_tokens

        self._hf, self._vocabulary, self._mark = hf_tokenizer, vocabulary, mark_control_tokens
        added = list(hf_tokenizer.added_tokens_encoder)
        visible = [text for text in added if not text.isspace()]
        in_markers = [text for text in visible if any(text in marker for marker in markers)]
        self._in_values = any_of([*hf_tokenizer._get_control_tokens(template), *in_markers])
        self._in_keys = any_of(visible)
        start, _, end = mark_control_tokens("x", re.compile("x"))
        # A template's string methods can part a mark from its twin. It still breaks the text.
        # And where it prints a list as Python does, or JSON in ASCII, the marks come out escaped.
        starts, ends = (any_of([m, repr(m)[1:-1], json.dumps(m)[1:-1]]) for m in (start, end))
        token = f"(?:{starts.pattern})({any_of(added).pattern})(?:{ends.pattern})"
        self._marked = re.compile(f"{token}|[{start}{end}]")
        self._start, self._end = start, end
        self._newline = vocabulary.encode("\n")
        self._spellings: dict[str, list[int]] = {}

    def put(self, value: Any) -> Any:
        """A copy of some JSON, with its control tokens marked."""
        if isinstance(value, Mapping):
            stop_if_abandoned()
            return {self._mark(key, self._in_keys): self.put(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.put(item) for item in value]
        return self._mark(value, self._in_values)

    def hide(self, text: str, word: str) -> str:
        """The same text to the model, but a template that searches it will not find the word."""
        return text.replace(word, word[0] + self._end + word[1:])

    def split(self, rendered: str, token: str) -> list[str]:
        """The text around each of these tokens that is the template's own."""
        pattern = f"{self._marked.pattern}|(?P<own>{re.escape(token)})"
        own = [found for found in re.finditer(pattern, rendered) if found["own"]]
        starts, ends = [0, *(each.end() for each in own)], [*(each.start() for each in own), None]
        return [rendered[start:end] for start, end in zip(starts, ends, strict=True)]

    def encode(self, rendered: str) -> Iterator[list[int]]:
        position = 0
        for found in self._marked.finditer(rendered):
            stop_if_abandoned()
            yield from self._encode_between(rendered, position, found.start())
            if found[1]:
                yield self._spell(self._start + found[1] + self._end)
            position = found.end()
        yield from self._encode_between(rendered, position, len(rendered))

    def encode_as_text(self, text: str, starts_text: bool) -> Iterator[list[int]]:
        """Text that goes into a prompt with no template around it."""
        return self.encode(("" if starts_text else self._end) + self.put(text))

    def _encode_between(self, rendered: str, start: int, end: int) -> Iterable[list[int]]:
        if start == end:
            return ()
        if start:  # SentencePiece puts a space before a text's first word, unless a line leads
            runs = self._vocabulary.encode_runs("\n" + rendered[start:end], False)
            first, length = next(runs), len(self._newline)
            if first[:length] == self._newline:
                return chain([first[length:]], runs)
        return self._vocabulary.encode_runs(rendered[start:end], False)

    def _spell(self, marked: str) -> list[int]:
        """A control token's characters, as ordinary tokens."""
        from transformers.utils.chat_template_utils import encode_marked_chat

        if marked not in self._spellings:
            try:
                self._spellings[marked] = encode_marked_chat(self._hf, marked)
            except ValueError as error:  # the vocabulary has no other way to spell it
                raise TemplateError(str(error)) from error
        return self._spellings[marked]


def any_of(texts: Iterable[str]) -> re.Pattern[str]:
    """A pattern for the longest of these texts; with none, it matches nothing."""
    return re.compile("|".join(map(re.escape, sorted(texts, key=len, reverse=True))) or "(?!)")
