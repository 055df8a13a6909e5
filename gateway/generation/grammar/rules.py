"""Collects a grammar in llguidance's form of Lark.

A terminal, in capitals, is a regular expression, and may use `&` for and and `~` for not. The
lexer takes the longest terminal that matches, and never goes back. Rules join terminals.
"""

import json
from collections.abc import Iterable

from adapters.errors import GrammarError
from adapters.system.helpers import stop_if_abandoned

MAX_GRAMMAR_CHARS = 6_000_000  # each character of a pattern grows to all its spellings

ANY = "ANY"  # any text
# Inside a `~`. With ANY there, llguidance would not see at once that no way leads on.
ANY_BYTES = r"(~/[^\s\S]/)"
# Between two parts of a value or a call. It is bounded, so that a reply cannot run away in it.
SPACE = "SPACE"


class Rules:
    def __init__(self) -> None:
        self._lines = [
            f"{ANY}: /(?s:.*)/",
            rf"{SPACE}: /[ \t]{{0,2}}((\r?\n){{1,2}}( {{0,40}}|\t{{0,16}}))?/",
        ]
        self._names: dict[tuple[str, str], str] = {}
        self._num_names = self._num_chars = 0

    def text(self, start: str) -> str:
        return "\n".join([f"start: {start}", *self._lines])

    def new_name(self, prefix: str = "r") -> str:
        """For a rule that is used before it is defined."""
        self._num_names += 1
        return f"{prefix}{self._num_names}"

    def define(self, head: str, body: str) -> None:
        stop_if_abandoned()
        self._num_chars += len(body)
        if self._num_chars > MAX_GRAMMAR_CHARS:
            raise GrammarError(f"its grammar comes to more than {MAX_GRAMMAR_CHARS} characters")
        self._lines.append(f"{head}: {body}")

    def rule(self, body: str) -> str:
        return self._named("r", "", body)

    def terminal(self, body: str) -> str:
        return self._named("T", "", body)

    def shortest(self, body: str) -> str:
        """A terminal that ends at its first match, as free text does at a marker."""
        return self._named("r", "[lazy]", body)

    def _named(self, prefix: str, options: str, body: str) -> str:
        key = prefix + options, body
        if key not in self._names:
            self._names[key] = self.new_name(prefix)
            self.define(self._names[key] + options, body)
        return self._names[key]


def quote(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")


def either(options: Iterable[str]) -> str:
    return f"({' | '.join(dict.fromkeys(options))})"


def one_of(texts: Iterable[str]) -> str:
    return either(map(quote, texts))


def free_of(markers: Iterable[str]) -> str:
    """For a terminal: text that holds none of these."""
    return f"({ANY} & ~({ANY_BYTES} {one_of(markers)} {ANY_BYTES}))"


def repeat(item: str, least: int, most: int | None) -> str:
    return "" if most == 0 else f"({item}){{{least},{'' if most is None else most}}}"
