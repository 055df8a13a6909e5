"""A grammar in Lark, taken apart as a pattern is, so that its text can be spelled in any way.

`start: NUMBER ("," NUMBER)*` is, but for some brackets,

    Mention("NUMBER"), "(", {,}, Mention("NUMBER"), ")", "*"
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeAlias

from adapters.errors import GrammarError
from adapters.system.helpers import stop_if_abandoned
from gateway.generation.schema import characters
from gateway.generation.schema.characters import Characters
from gateway.generation.schema.lark_common import COMMON
from gateway.generation.schema.patterns import (
    EMPTY,
    MAX_COUNT,
    MAX_DEPTH,
    read_whole_pattern,
)

MAX_DEFINITIONS = 1000
START, IGNORED = "start", "%ignore"

NAME = r"_?[A-Za-z][A-Za-z0-9_-]*(?<!-)"
STRING = r'"(?:[^"\\\n]|\\.)*"'
ESCAPE = re.compile(
    r"\\(?:x(?P<byte>[0-9a-fA-F]{2})|U00(?P<point>(?:0[0-9a-fA-F]|10)[0-9a-fA-F]{4})"
    r'|(?P<known>["\\/bfnrt]|u[0-9a-fA-F]{4}))?'
)
COMMENT = r"(?://|#)[^\n]*"
GAP = rf"(?:[ \t\r\ufeff]|\\\r?\n|{COMMENT})*+"
BLANK_LINES = rf"(?:\s|{COMMENT})*+"


@dataclass(frozen=True)
class Mention:
    name: str


Symbol: TypeAlias = str | Characters | Mention


def read_lark(source: str) -> dict[str, list[Symbol]]:
    """By name: rules, terminals, literals, and IGNORED if anything is."""
    return _LarkParser(source).definitions()


def is_terminal(name: str) -> bool:
    return name[0] in '"/' or name.lstrip("_")[0].isupper()


class _LarkParser:
    def __init__(self, source: str) -> None:
        self._source, self._position = source, 0
        self._definitions: dict[str, list[Symbol]] = {}
        self._literals: set[str] = set()
        self._ignored: list[Symbol] = []
        self._is_in_rule = False  # where what is ignored may stand before each terminal

    def definitions(self) -> dict[str, list[Symbol]]:
        while not self._take(rf"{BLANK_LINES}\Z"):
            self._take(BLANK_LINES)
            self._statement()
            self._expect(r"\n|\Z", "the line's end")
        if not self._ignored:
            return {
                name: [symbol for symbol in symbols if symbol != Mention(IGNORED)]
                for name, symbols in self._definitions.items()
            }
        return self._with_ignored()

    def _with_ignored(self) -> dict[str, list[Symbol]]:
        """What is ignored may also end the text."""
        inner, own = Mention("%start"), self._definitions
        if START not in own:
            return own
        renamed = {
            inner.name if name == START else name: [
                inner if p == Mention(START) else p for p in symbols
            ]
            for name, symbols in own.items()
        }
        return renamed | {
            START: [inner, Mention(IGNORED)],
            IGNORED: ["(", *self._ignored[1:], ")", "*"],
        }

    def _statement(self) -> None:
        self._is_in_rule = False
        if self._take(r"%ignore\b"):
            self._ignored += ["|", *self._alternatives(0)]
        elif self._take(r"%import\b"):
            self._import()
        else:
            wanted = "a rule, a terminal, %import or %ignore"
            name = self._expect(rf"[?!]{{0,2}}({NAME})(?:\.-?[0-9]+)?[ \t]*:", wanted)[1]
            self._is_in_rule = not is_terminal(name)
            self._define(name, [*self._alternatives(0)])

    def _import(self) -> None:
        self._expect(r"common\b", "'common', the one module that there is")
        if listed := self._take(r"\(([\w\s,]*)\)"):
            names = {name: name for name in re.findall(r"\w+", listed[1])}
        else:
            name = self._expect(rf"\.({NAME})", "a terminal's name")[1]
            names = {(self._alias() or name): name}
        for own_name, name in names.items():
            if name not in COMMON:
                raise GrammarError(f"'common' has no terminal '{name[:80]}'")
            self._define(own_name, [*read_whole_pattern(COMMON[name]).pieces])

    def _define(self, name: str, symbols: list[Symbol]) -> None:
        if self._definitions.setdefault(name, symbols) != symbols:
            raise GrammarError(f"it defines '{name[:80]}' twice")
        if len(self._definitions) - len(self._literals) > MAX_DEFINITIONS:
            raise GrammarError(f"it has more than {MAX_DEFINITIONS} rules and terminals")

    def _alternatives(self, depth: int) -> Iterator[Symbol]:
        if depth > MAX_DEPTH:
            raise GrammarError(f"its groups are more than {MAX_DEPTH} deep")
        yield "("
        yield from self._sequence(depth)
        while self._take(rf"{BLANK_LINES}\|"):
            yield "|"
            yield from self._sequence(depth)
        yield ")"

    def _sequence(self, depth: int) -> list[Symbol]:
        symbols: list[Symbol] = []
        while item := self._item(depth):
            stop_if_abandoned()
            times = self._times()
            symbols += ["(", *item, ")", times] if times else item
        self._alias()  # it only names a node of the tree
        return symbols or [*EMPTY]

    def _item(self, depth: int) -> list[Symbol]:
        if self._take(r"\("):
            return self._group(depth, ")")
        if self._take(r"\["):
            return [*self._group(depth, "]"), "?"]
        found = self._take(NAME)
        if not (name := found[0] if found else self._named_literal()):
            return []
        may_follow_ignored = self._is_in_rule and is_terminal(name)
        return [Mention(IGNORED), Mention(name)] if may_follow_ignored else [Mention(name)]

    def _named_literal(self) -> str | None:
        """A literal is a terminal too, whose name is its own text."""
        start = self._position
        if not (literal := self._literal()):
            return None
        name = self._source[start : self._position]
        self._literals.add(name)
        self._definitions[name] = literal
        return name

    def _group(self, depth: int, closing: str) -> list[Symbol]:
        symbols = [*self._alternatives(depth + 1)]
        self._expect(BLANK_LINES + re.escape(closing), f"'{closing}'")
        return symbols

    def _literal(self) -> list[Symbol]:
        if found := self._take(r"/((?:[^/\\]|\\.)+)/([imsux]*)"):
            flags = found[2].replace("m", "")  # it is about anchors, which stand only at the ends
            source = f"(?{flags}){found[1]}" if flags else found[1]
            return [*read_whole_pattern(source, is_terminal=True).pieces]
        if found := self._take(rf"({STRING})[ \t]*\.\.[ \t]*({STRING})"):
            first, last = _unquoted(found[1]), _unquoted(found[2])
            if len(first) != 1 or len(last) != 1 or first > last:
                raise GrammarError(f"it has the impossible range {found[0][:40]}")
            return [characters.union([(ord(first), ord(last))])]
        if found := self._take(rf"({STRING})(i?)"):
            sets = [characters.of(char) for char in _unquoted(found[1])]
            return [*(map(characters.in_any_case, sets) if found[2] else sets)] or [*EMPTY]
        return []

    def _times(self) -> str:
        if found := self._take(r"[*+?]"):
            return found[0]
        found = self._take(r"~ *([0-9]{1,10})(?: *(\.\.) *([0-9]{1,10}))?") or self._take(
            r"\{ *([0-9]{0,10}) *(?:(,) *([0-9]{0,10}) *)?\}"
        )
        if not found:
            return ""
        least = int(found[1] or 0)
        most = (int(found[3]) if found[3] else None) if found[2] else least
        if not least <= (MAX_COUNT if most is None else most) <= MAX_COUNT:
            raise GrammarError(f"it has the impossible count '{found[0]}'")
        return f"{{{least},{'' if most is None else most}}}"

    def _alias(self) -> str | None:
        found = self._take(rf"->[ \t]*({NAME})")
        return found[1] if found else None

    def _take(self, expression: str) -> re.Match[str] | None:
        """Any spaces and comments before it are read too."""
        gap = re.compile(GAP).match(self._source, self._position)
        self._position = gap.end() if gap else self._position
        found = re.compile(expression, re.DOTALL).match(self._source, self._position)
        self._position = found.end() if found else self._position
        return found

    def _expect(self, expression: str, wanted: str) -> re.Match[str]:
        if found := self._take(expression):
            return found
        line = self._source.count("\n", 0, self._position) + 1
        there = self._source[self._position : self._position + 20].partition("\n")[0]
        raise GrammarError(f"line {line} has {there!r} where it needs {wanted}")


def _unquoted(literal: str) -> str:
    r"""As in JSON, and `\xe9` and `\U0001f600` too. Any other backslash stands for itself."""

    def as_json(escape: re.Match[str]) -> str:
        if digits := escape["byte"] or escape["point"]:
            return json.dumps(chr(int(digits, 16)))[1:-1]
        return escape[0] if escape["known"] else "\\\\"

    text: str = json.loads(ESCAPE.sub(as_json, literal), strict=False)
    return text
