r"""A schema's `pattern`, taken apart so that each of its characters can be spelled in other ways.

A pattern is about a string's value, and a grammar is about its text. For `^[a-é]+` to allow
`"\u00e9"`, the class has to become `(?:[a-é]|\\u00[eE]9|…)`. The structure around it stays.
"""

import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Literal, TypeAlias

from adapters.errors import GrammarError
from adapters.text.regular import fullmatch
from gateway.generation.schema import characters
from gateway.generation.schema.characters import ALL, Characters

MAX_PATTERN_CHARS = 2000  # the time to compile grows faster than this
MAX_DEPTH = 40
MAX_COUNT = 10**9

TIMES = r"[*+?]|\{ *(?:[0-9]+ *(?:, *[0-9]* *)?|, *[0-9]+ *)\}"
CODE_POINT = r"\\[xuU]\{[0-9a-fA-F]+\}|\\x[0-9a-fA-F]{2}|\\u[0-9a-fA-F]{4}|\\U[0-9a-fA-F]{8}"
ANCHORS = {"^": "^", r"\A": "^", "$": "$", r"\z": "$", r"\Z": "$"}
CONTROLS = dict(zip("0abfnrtv", "\0\a\b\f\n\r\t\v", strict=True))
DIGITS = characters.union([(0x30, 0x39)])
# ASCII only, as in JSON Schema.
CLASSES = {"d": DIGITS, "w": characters.union([*DIGITS, (0x41, 0x5A), (0x5F, 0x5F), (0x61, 0x7A)])}

Expression: TypeAlias = tuple[str | Characters, ...]
EMPTY: Expression = (ALL, "{0}")  # the pieces of a pattern for no text at all


@dataclass(frozen=True, eq=False)
class Pattern:
    """A regular expression for a whole string: its structure as text, its characters as sets.

    `^a(b|c)+$` is "(", {a}, "(", {b}, "|", {c}, ")", "+", ")".
    """

    pieces: Expression

    @cached_property
    def regex(self) -> str:
        """For the value itself, with no escapes."""
        return "".join(p if isinstance(p, str) else characters.as_class(p) for p in self.pieces)

    def matches(self, text: str) -> bool:
        return fullmatch(self.regex, text)


@lru_cache(256)
def read_pattern(source: str) -> Pattern:
    check_length(source)
    return Pattern(tuple(_pieces(_Parser(source).whole(), "open", "open")))


@lru_cache(256)
def read_whole_pattern(source: str, is_terminal: bool = False) -> Pattern:
    r"""As in a tool's grammar: all the text must match, and `\d` and `\w` know every script."""
    check_length(source)
    parser = _Parser(source, is_tools=True)
    pieces = _pieces(parser.whole(), "anchored", "anchored")
    if is_terminal and parser.has_lazy_repeat:  # it says where the terminal ends
        raise GrammarError(r"a terminal has a lazy repeat. Write /'[^']*'/ in place of /'.*?'/")
    return Pattern(tuple(pieces))


def check_length(pattern: str) -> None:
    if len(pattern) > MAX_PATTERN_CHARS:
        raise GrammarError(f"a pattern is longer than {MAX_PATTERN_CHARS} characters")


@dataclass(frozen=True)
class _Repeat:
    what: "Characters | Alternatives"
    times: str  # such as `+`; empty for once


Alternatives: TypeAlias = list[list[_Repeat | str]]  # a string is an anchor
# Where a part of a pattern starts or ends: at an edge beyond which any text may stand, at an
# anchored edge, or in the middle.
Side: TypeAlias = Literal["open", "anchored", "inner"]


def _pieces(alternatives: Alternatives, start: Side, end: Side) -> Iterator[str | Characters]:
    """A pattern may match anywhere, so a side that has no anchor gets any text in its place."""
    yield "("
    for index, items in enumerate(alternatives):
        yield from ["|"] if index else []
        yield from _sequence(list(items), start, end)
    yield ")"


def _sequence(items: list[_Repeat | str], start: Side, end: Side) -> Iterator[str | Characters]:
    while items[:1] == ["^"] and start != "inner":
        items, start = items[1:], "anchored"
    while items[-1:] == ["$"] and end != "inner":
        items, end = items[:-1], "anchored"
    for index, item in enumerate(items or [_Repeat(ALL, "{0}")]):
        if isinstance(item, str):
            raise GrammarError(f"a pattern has '{item}' in its middle")
        before: Side = start if index == 0 else "inner"
        after: Side = end if index >= len(items) - 1 else "inner"
        if isinstance(item.what, list) and not item.times:  # its anchors may be inside it
            yield from _pieces(item.what, before, after)
            continue
        yield from (ALL, "*") if before == "open" else ()
        yield from (
            _pieces(item.what, "inner", "inner") if isinstance(item.what, list) else [item.what]
        )
        yield from [item.times] if item.times else []
        yield from (ALL, "*") if after == "open" else ()


class _Parser:
    def __init__(self, source: str, is_tools: bool = False) -> None:
        """A tool's pattern is in Rust's syntax, and a schema's in JavaScript's."""
        self._source, self._position, self._is_tools = source, 0, is_tools
        self._classes = {} if is_tools else CLASSES
        self.has_lazy_repeat = False
        self._flags: set[str] = set()

    def whole(self) -> Alternatives:
        alternatives = self._alternatives(0)
        if self._take(r"\)"):
            raise GrammarError("a pattern has a ')' too many")
        return alternatives

    def _take(self, expression: str) -> re.Match[str] | None:
        found = re.compile(expression, re.DOTALL).match(self._source, self._position)
        self._position = found.end() if found else self._position
        return found

    def _alternatives(self, depth: int) -> Alternatives:
        if depth > MAX_DEPTH:
            raise GrammarError(f"a pattern's groups are more than {MAX_DEPTH} deep")
        alternatives: Alternatives = [[]]
        while not self._take(r"(?=\))|\Z"):
            if self._take(r"\|"):
                alternatives.append([])
            elif anchor := self._take(r"[$^]|\\[AzZ]"):
                alternatives[-1].append(ANCHORS[anchor[0]])
            elif "x" in self._flags and self._take(r"\s+|#[^\n]*"):
                continue
            elif flags := self._take(r"\(\?([isux]*)-?([isx]*)\)"):
                self._flags = self._flags.union(flags[1]).difference(flags[2])
            else:
                what = self._group(depth) if self._take(r"\(") else self._one_character()
                item = _Repeat(what, self._times())
                if again := self._times():
                    item = _Repeat([[item]], again)
                alternatives[-1].append(item)
        return alternatives

    def _times(self) -> str:
        """A lazy repeat matches the same strings as a greedy one, so its `?` is dropped."""
        if not (found := self._take(rf"({TIMES})(\?)?")):
            return ""
        self.has_lazy_repeat |= bool(found[2])
        counts = [*map(int, re.findall("[0-9]+", found[1])), MAX_COUNT]
        if counts != sorted(counts):
            raise GrammarError(f"a pattern has the impossible count '{found[1][:40]}'")
        return found[1].replace(" ", "").replace("{,", "{0,")

    def _group(self, depth: int) -> Alternatives:
        outer_flags = self._flags
        if flags := self._take(r"\?([isux]*)-?([isx]*):"):
            self._flags = self._flags.union(flags[1]).difference(flags[2])
        elif not self._take(r"\?P?<\w+>") and (unknown := self._take(r"\?<?.?")):
            raise GrammarError(f"a pattern has the look-around or flag '({unknown[0]}'")
        alternatives, self._flags = self._alternatives(depth + 1), outer_flags
        if not self._take(r"\)"):
            raise GrammarError("a pattern lacks a ')'")
        return alternatives

    def _one_character(self) -> Characters:
        if found := self._take(rf"{TIMES}|\\[bB]"):
            raise GrammarError(f"a pattern has a '{found[0]}' that no grammar can follow")
        if self._take(r"\."):
            return ALL if "s" in self._flags else characters.complement(characters.of("\n"))
        opening = self._take(r"\[(\^?)")
        chars = self._class() if opening else self._member()
        if "i" in self._flags:
            chars = characters.in_any_case(chars)
        return characters.complement(chars) if opening and opening[1] else chars

    def _class(self) -> Characters:
        """As in Python and Rust, a `]` that comes first is a member."""
        ranges: list[tuple[int, int]] = []
        while not (ranges and self._take(r"\]")):
            if self._take(r"&&(?=\[)"):  # only those that are also in the next class
                unwanted = characters.complement(self._one_character())
                ranges = list(characters.without(characters.union(ranges), unwanted))
                continue
            if self._is_tools and (operator := self._take(r"--|&&|~~|\[(?!:)")):
                raise GrammarError(
                    f"a pattern has '{operator[0]}' in a class. Escape it, or list the members"
                )
            posix = self._take(r"\[:\^?[a-z]+:\]")
            first = characters.named(f"[{posix[0]}]") if posix else self._member()
            if _is_single(first) and self._take(r"-(?!\]|\\[dDwWsSpP])"):
                last = self._member()
                if not _is_single(last) or last < first:
                    raise GrammarError("a pattern has a range that ends before it starts")
                first = ((first[0][0], last[0][0]),)
            ranges += first
        return characters.union(ranges)

    def _member(self) -> Characters:
        """One character, or an escape that stands for one or for a class."""
        if found := self._take(CODE_POINT):
            if (point := int(found[0][2:].strip("{}"), 16)) > sys.maxunicode:
                raise GrammarError(f"a pattern has '{found[0][:20]}', which is no character")
            return ((point, point),)
        if found := self._take(r"\\([dDwWsS])|\\([pP])(\{[\w =&-]+\}|[A-Z])"):
            letter = found[1] or found[2]
            chars = self._classes.get(letter.lower()) or characters.named(
                f"\\{letter.lower()}{found[3] or ''}"
            )
            return characters.complement(chars) if letter.isupper() else chars
        if found := self._take(r"\\([0abfnrtv])"):
            return characters.of(CONTROLS[found[1]])
        if found := self._take(r"\\([^0-9a-zA-Z])|([^\\])"):
            return characters.of(found[1] or found[2])
        unknown = self._source[self._position : self._position + 2]
        raise GrammarError(
            f"a pattern has the escape '{unknown}'" if unknown else "a pattern lacks a ']'"
        )


def _is_single(chars: Characters) -> bool:
    return len(chars) == 1 and chars[0][0] == chars[0][1]
