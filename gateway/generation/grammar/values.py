"""The grammar of a schema's values, in one notation. It forbids only what the schema forbids."""

import json
import re

from adapters.errors import GrammarError
from adapters.text.regular import lark_numbers
from gateway.generation.dialects.dialect import Notation
from gateway.generation.grammar.members import members, series
from gateway.generation.grammar.numbers import number_terminal
from gateway.generation.grammar.rules import SPACE, Rules, either, free_of, one_of, quote
from gateway.generation.grammar.strings import BARE, Spelling, string_body
from gateway.generation.schema.values import Arrays, Kind, Numbers, Objects, Strings, Values, Word

# A key that is written with no quotes holds no punctuation, and no space at either end.
KEY_CHAR = r"""[^\s:=,{}()\[\]<"']"""
BARE_KEY = f"{KEY_CHAR}+(?: {KEY_CHAR}+)*"


class ValueGrammar:
    """Each method returns an expression, and adds the rules that it needs."""

    def __init__(self, rules: Rules, notation: Notation) -> None:
        self._rules, self._notation = rules, notation
        self._names: dict[Values, str] = {}
        self._comma = self._between(",")

    def values(self, values: Values) -> str:
        if values not in self._names:
            if not values.kinds:
                raise GrammarError("a definition that refers to itself has no value that fits it")
            name = self._names[values] = self._rules.new_name()
            scalars = list(filter(None, map(self.scalar, values.kinds)))
            options = list(filter(None, map(self.compound, values.kinds)))
            options += [self._rules.terminal(either(scalars))] if scalars else []
            self._rules.define(name, either(options))
        return self._names[values]

    def arguments(self, values: Values) -> str:
        if not self._notation.has_keywords:
            return self.values(values)
        return either(
            self._object(kind, "(", "=", ")") for kind in values.kinds if type(kind) is Objects
        )

    def scalar(self, kind: Kind) -> str | None:
        """A terminal's text, for the kinds that can be one."""
        match kind:
            case Word(value):
                python = [repr(value)] if self._notation.has_python_words else []
                return one_of([json.dumps(value), *python])
            case Numbers(has_odd_step=False):
                return self._rules.terminal(number_terminal(kind))
            case Strings():
                return self._string(kind)
        return None

    def compound(self, kind: Kind) -> str | None:
        """A rule's text, for the other kinds."""
        match kind:
            case Numbers(has_odd_step=True, step=step) if step:
                zeros = r" /\.0{1,8}/?" if step == int(step) else ""
                return self._rules.rule(lark_numbers(kind.as_schema())) + zeros
            case Arrays():
                return self._array(kind)
            case Objects():
                return self._object(kind, "{", ":", "}")
        return None

    def _string(self, strings: Strings) -> str:
        rules, escapes, options = self._rules, self._notation.escapes, []
        for mark in self._notation.quotes:
            body = string_body(rules, strings, Spelling(escapes, mark))
            rest = closed_by(body, mark) if escapes == "none" else f"{body} {quote(mark)}"
            options.append(f"{quote(mark)} {rest}")
        return rules.terminal(either(options))

    def _array(self, arrays: Arrays) -> str:
        size, first = arrays.size, arrays.first[: arrays.size.most]
        items = ""
        if size.most is None or size.most > len(first):
            items = series(self.values(arrays.rest), self._comma, size, len(first))
        for index in reversed(range(len(first))):
            item = self._rules.rule(
                f"{self._comma if index else ''} {self.values(first[index])} {items}"
            )
            items = item if index < size.least else f"{item}?"
        return self._enclosed("[", items, "]")

    def _object(self, objects: Objects, opening: str, colon: str, closing: str) -> str:
        is_bare = self._notation.has_bare_keys or colon == "="

        def member(keys: Strings, values: Values) -> str:
            key = self._bare_key(keys) if is_bare else self._string(keys)
            return f"{key} {self._between(colon)} {self.values(values)}"

        inside = members(self._rules, objects, member, self._comma, self._notation.keeps_order)
        return self._enclosed(opening, inside, closing)

    def _bare_key(self, keys: Strings) -> str:
        """A key that cannot stand bare has quotes."""
        if keys.choices and all(re.fullmatch(BARE_KEY, key) for key in keys.choices):
            return self._rules.terminal(one_of(keys.choices))
        bare = f"{string_body(self._rules, keys, BARE)} & /{BARE_KEY}/"
        return self._rules.terminal(f"{self._string(keys)} | {bare}")

    def _between(self, mark: str) -> str:
        return self._rules.terminal(f"{SPACE} {quote(mark)} {SPACE}")

    def _enclosed(self, opening: str, inside: str, closing: str) -> str:
        before, after = f"{quote(opening)} {SPACE}", f"{SPACE} {quote(closing)}"
        return f"{self._rules.terminal(before)} {inside} {self._rules.terminal(after)}"


def closed_by(body: str, marker: str, space: str = "") -> str:
    """For a terminal: text that has no escapes, and so ends at the first `marker`."""
    return f"({body} & {free_of([marker])}) {quote(space + marker)}"
