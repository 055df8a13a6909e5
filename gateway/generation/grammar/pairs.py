"""The grammar of arguments that stand between markers, one by one, with bare strings."""

from functools import partial

from adapters.errors import GrammarError
from gateway.generation.dialects.dialect import Pairs
from gateway.generation.grammar.languages import closed_rule
from gateway.generation.grammar.members import members
from gateway.generation.grammar.rules import ANY, SPACE, Rules, either, quote
from gateway.generation.grammar.strings import BARE, string_body
from gateway.generation.grammar.values import ValueGrammar, closed_by, text_body
from gateway.generation.schema.language import Language
from gateway.generation.schema.values import ANY_STRING, Arrays, Objects, Strings, Values


class PairsGrammar:
    def __init__(self, rules: Rules, pairs: Pairs) -> None:
        self._rules, self._pairs = rules, pairs
        self._others = ValueGrammar(rules, pairs.others)

    def arguments(self, values: Values) -> str:
        objects = values.objects
        write = partial(self._pair, has_rivals=len(objects) > 1)
        return either(members(self._rules, each, write, '""') or '""' for each in objects)

    def _pair(self, keys: Strings, values: Values, has_rivals: bool) -> str:
        rules, pairs = self._rules, self._pairs
        if any(pairs.after_key in key for key in keys.choices or ()):
            raise GrammarError(f"this model cannot write a key that holds {pairs.after_key!r}")
        key = string_body(rules, keys, BARE)
        if keys.choices:
            key = f"{key} {quote(pairs.after_key)}"
        else:
            key = closed_by(rf"({key} & /[^<>\n]+/)", pairs.after_key)
        head = rules.terminal(f"{SPACE} {quote(pairs.before_key.lstrip())} {key}")
        return f"{head} {self._value(values, has_rivals)}"

    def _value(self, values: Values, has_rivals: bool) -> str:
        """With its closing marker, since only that tells the lexer `12` from `12 Main Street`."""
        rules, marker = self._rules, self._pairs.after_value.strip()
        if ANY_STRING in values.kinds:  # any other value is some text too; the reader tells which
            if has_rivals:  # a shortest match would win over what another option has for this key
                return rules.terminal(closed_by(ANY, marker))
            return rules.shortest(f"{ANY} {quote(marker)}")
        space, end = self._pairs.after_value.partition(marker)[0], f"{SPACE} {quote(marker)}"
        has_brackets = any(isinstance(kind, Arrays | Objects) for kind in values.kinds)
        options = []
        for kind in values.kinds:
            if isinstance(kind, Language) and kind.needs_lexer:
                options.append(closed_rule(rules, kind, BARE, space + marker))
            elif isinstance(kind, Strings | Language):
                body = text_body(rules, kind, BARE)
                body = rf"({body} & ~/[\[{{](?s:.*)/)" if has_brackets else body
                options.append(rules.terminal(closed_by(body, marker, space)))
            elif scalar := self._others.scalar(kind):
                options.append(rules.terminal(f"{scalar} {end}"))
            else:
                options.append(f"{self._others.compound(kind)} {rules.terminal(end)}")
        return either(options)
