r"""The grammar of a reply's calls. For the Hermes dialect and the tools `a` and `b`, in short:

    tail_a: arguments_a "}\n</tool_call>"
    call:   "a\", \"arguments\": " tail_a | "b\", \"arguments\": " tail_b
    calls:  "<tool_call>" "\n{\"name\": \"" call (SPACE "<tool_call>\n{\"name\": \"" call)* SPACE

Inside a marker the model has no choice to make, so it is dictated. Where the model chooses, as
between another call and the end, it may write any whitespace first.
"""

import re
from itertools import product

from gateway.generation.dialects.dialect import ID, Pairs
from gateway.generation.dialects.shape import ReplyShape
from gateway.generation.grammar.pairs import PairsGrammar
from gateway.generation.grammar.rules import SPACE, Rules, either, quote
from gateway.generation.grammar.values import ValueGrammar

JSON_LEXEME = re.compile(r'"[^"]*"|[:,] |\w+|.', re.DOTALL)


class CallGrammar:
    def __init__(self, rules: Rules, shape: ReplyShape) -> None:
        self._rules, self._shape, self._syntax = rules, shape, shape.dialect.calls
        style = self._syntax.arguments
        self._has_pairs = isinstance(style, Pairs)
        grammar = (
            PairsGrammar(rules, style) if isinstance(style, Pairs) else ValueGrammar(rules, style)
        )
        end = self._marker(self._syntax.after_arguments.rstrip(), is_spaced=self._has_pairs)
        self._tails = {
            name: rules.rule(f"{grammar.arguments(values)} {end}")
            for name, values in shape.parameters.items()
        }
        self._call = rules.rule(
            either(f"{self._name(n)} {tail}" for n, tail in self._tails.items())
        )

    def calls(self, after_text: str | None = None) -> str:
        """One call or more. `after_text` is a terminal for what may stand before them."""
        syntax, more = self._syntax, ""
        first = either(self._first(start, after_text) for start in syntax.starts)
        if self._shape.is_parallel and syntax.between is not None:
            parts = filter(None, (syntax.between.strip(), syntax.before_name.lstrip()))
            joint = " ".join(f"{SPACE} {quote(part)}" for part in parts)
            joint += "" if syntax.before_name else f" {SPACE}"
            more = f"({self._rules.terminal(joint)} {self._call})*"
        # A model that ends its calls with a line break must not be made to begin another.
        last = self._rules.terminal(f"{SPACE} & /(?s:.+)/")
        return f"{first} {more} {self._marker(syntax.closing.strip(), is_spaced=True)} {last}?"

    def _first(self, start: str, after_text: str | None) -> str:
        rules = self._rules
        if tag := self._shape.tag_of(start):
            head = rules.shortest(f"{after_text} {quote(tag)}") if after_text else quote(tag)
            return f"{head} {self._marker(start.removeprefix(tag))} {self._call}"
        options = []
        for (name, tail), after_name in product(self._tails.items(), self._syntax.after_names):
            trigger = start + name + after_name
            if after_text:
                options.append(f"{rules.shortest(f'{after_text} {quote(trigger)}')} {tail}")
            else:  # cut as an answer in JSON would be, so that the lexer keeps both possible
                options.append(" ".join([*map(quote, JSON_LEXEME.findall(trigger)), tail]))
        return either(options)

    def _name(self, name: str) -> str:
        """One terminal with what follows it, since one tool's name may start another's."""
        endings = [each.rstrip() if self._has_pairs else each for each in self._syntax.after_names]
        return self._rules.terminal(
            f"{quote(name)} {self._rules.terminal(either(map(_with_ids, endings)))}"
        )

    def _marker(self, text: str, is_spaced: bool = False) -> str:
        spelled = f"{SPACE} {_with_ids(text.lstrip())}" if is_spaced else _with_ids(text)
        return self._rules.terminal(spelled) if text else ""


def _with_ids(text: str) -> str:
    return " /[a-zA-Z0-9]{9}/ ".join(map(quote, text.split(ID)))
