"""The grammar of a schema's values, in one notation. It forbids only what the schema forbids."""

import json
import re

from adapters.errors import GrammarError
from adapters.text.regular import lark_numbers
from gateway.generation.dialects.dialect import Notation
from gateway.generation.grammar.languages import closed_rule, one_terminal
from gateway.generation.grammar.members import members, series
from gateway.generation.grammar.numbers import number_terminal
from gateway.generation.grammar.rules import SPACE, Rules, either, free_of, one_of, quote
from gateway.generation.grammar.strings import BARE, Spelling, string_body
from gateway.generation.schema.language import Language
from gateway.generation.schema.values import (
    Arrays,
    Numbers,
    Objects,
    Strings,
    ValueKind,
    Values,
    Word,
)

# A key with no quotes starts with no punctuation, ends in no space, and does not hold its colon.
BARE_KEY = r"""[^\s:=,{}()\[\]<"'](?:[^\nCOLON]*[^\sCOLON])?"""


class ValueGrammar:
    """Each method returns an expression, and adds the rules that it needs."""

    def __init__(self, rules: Rules, notation: Notation) -> None:
        self._rules, self._notation = rules, notation
        self._names: dict[Values, str] = {}
        self._due: list[Values] = []
        self._comma = rules.terminal(f'{SPACE} "," {SPACE}')

    def values(self, values: Values) -> str:
        """With a list of what is due, since definitions can lead to one another for long."""
        if values not in self._names:
            self._names[values] = self._rules.new_name()
            self._due.append(values)
            if len(self._due) == 1:  # if not, a call further out is working through them
                for each in self._due:
                    self._define(each)
                self._due.clear()
        return self._names[values]

    def _define(self, values: Values) -> None:
        if not values.kinds:
            raise GrammarError("it has a definition that no value fits")
        scalars = list(filter(None, map(self.scalar, values.kinds)))
        options = list(filter(None, map(self.compound, values.kinds)))
        options += [self._rules.terminal(either(scalars))] if scalars else []
        self._rules.define(self._names[values], either(options))

    def arguments(self, values: Values) -> str:
        if not self._notation.has_keywords:
            return self.values(values)
        return either(self._object(kind, "(", "=", ")") for kind in values.objects)

    def scalar(self, kind: ValueKind) -> str | None:
        """A terminal's text, for the kinds that can be one."""
        match kind:
            case Word(value):
                python = [repr(value)] if self._notation.has_python_words else []
                return one_of([json.dumps(value), *python])
            case Numbers(has_odd_step=False):
                return self._rules.terminal(number_terminal(kind))
            case Strings() | Language(needs_lexer=False):
                return self._string(kind)
        return None

    def compound(self, kind: ValueKind) -> str | None:
        """A rule's text, for the other kinds."""
        match kind:
            case Numbers(has_odd_step=True, step=step) if step:
                zeros = r" /\.0{1,8}/?" if step == int(step) else ""
                return self._rules.rule(lark_numbers(kind.as_schema())) + zeros
            case Language(needs_lexer=True):
                mark = self._notation.quotes[0]
                spelling = Spelling(self._notation.escapes, mark)
                return f"{quote(mark)} {closed_rule(self._rules, kind, spelling, mark)}"
            case Arrays():
                return self._array(kind)
            case Objects():
                return self._object(kind, "{", ":", "}")
        return None

    def _string(self, strings: Strings | Language) -> str:
        rules, escapes, options = self._rules, self._notation.escapes, []
        for mark in self._notation.quotes:
            body = text_body(rules, strings, Spelling(escapes, mark))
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
            key = self._bare_key(keys, colon) if is_bare else self._string(keys)
            after_key = self._rules.terminal(rf"/[ \t]{{0,2}}/ {quote(colon)} {SPACE}")
            return f"{key} {after_key} {self.values(values)}"

        inside = members(self._rules, objects, member, self._comma, self._notation.keeps_order)
        return self._enclosed(opening, inside, closing)

    def _bare_key(self, keys: Strings, colon: str) -> str:
        """A key that cannot stand bare has quotes."""
        pattern = BARE_KEY.replace("COLON", colon)
        if keys.choices and all(re.fullmatch(pattern, key) for key in keys.choices):
            return self._rules.terminal(one_of(keys.choices))
        bare = f"{string_body(self._rules, keys, BARE)} & /{pattern}/"
        return self._rules.terminal(f"{self._string(keys)} | {bare}")

    def _enclosed(self, opening: str, inside: str, closing: str) -> str:
        if not inside:  # so that a call with no parameters has just `{}`
            return f"{quote(opening)} {quote(closing)}"
        before, after = f"{quote(opening)} {SPACE}", f"{SPACE} {quote(closing)}"
        return f"{self._rules.terminal(before)} {inside} {self._rules.terminal(after)}"


def text_body(rules: Rules, texts: Strings | Language, spelling: Spelling) -> str:
    if isinstance(texts, Language):
        return one_terminal(rules, texts, spelling)
    return string_body(rules, texts, spelling)


def closed_by(body: str, marker: str, space: str = "") -> str:
    """For a terminal: text that has no escapes, and so ends at the first `marker`."""
    return f"({body} & {free_of([marker])}) {quote(space + marker)}"
