"""The Lark grammar that tells llguidance the shape of a reply.

Its lexer takes the longest match and never goes back. So a marker that ends free text is part of
a `lazy` lexeme, which ends at its first match, and a name is one lexeme with what follows it.
"""

import json
import re
from collections.abc import Iterable

from adapters.errors import GrammarError
from adapters.text.grammar import lark_regex
from gateway.contract.requests import Format, Tool
from gateway.generation.grammar.markup import ID, TAG, Pairs
from gateway.generation.grammar.schemas import (
    Parameter,
    Schema,
    arguments_schema,
    check_pattern,
    enforceable,
    parameters_of,
)
from gateway.generation.grammar.shape import END_THINK, THOUGHT_OPENERS, ReplyShape

MAX_SCHEMA_CHARS = 2_000_000  # arguments written as pairs each take a copy of $defs
JSON_LEXEME = re.compile(r'"[^"]*"|[:,] |.', re.DOTALL)


class Lark:
    """Writes a shape's grammar. Each method returns an expression, and adds the rules it needs."""

    def __init__(self, shape: ReplyShape) -> None:
        self._shape, self._format = shape, shape.call_format
        self._rules = ["ANY: /(?s:.*)/"]
        self._num_schema_chars = 0
        start = f"start: {self._thought()} ({self._body()})"
        self.text = "\n".join([start, *self._rules])

    def _rule(self, expression: str, options: str = "") -> str:
        name = f"r{len(self._rules)}"
        self._rules.append(f"{name}{options}: {expression}")
        return name

    def _lexeme(self, expression: str) -> str:
        name = f"T{len(self._rules)}"
        self._rules.append(f"{name}: {expression}")
        return name

    def _json(self, schema: Schema) -> str:
        text = json.dumps(schema)
        self._num_schema_chars += len(text)
        if self._num_schema_chars > MAX_SCHEMA_CHARS:
            raise GrammarError(f"the schemas come to more than {MAX_SCHEMA_CHARS} characters")
        return self._rule(f"%json {text}")

    def _literal(self, text: str) -> str:
        if ID not in text:
            return _quote(text) if text else ""
        parts = (part and _quote(part) for part in text.split(ID))
        return self._lexeme(" /[a-zA-Z0-9]{9}/ ".join(parts))

    def _through(self, marker: str) -> str:
        """Any text, up to and with the first `marker`."""
        return self._rule(f"ANY {_quote(marker)}", "[lazy]")

    def _thought(self) -> str:
        if self._shape.thought == "never":
            return ""
        rest = rf"{self._through(END_THINK)} /\n\n?/?"
        if self._shape.thought == "open":
            return rest
        return f"({self._rule(_one_of(THOUGHT_OPENERS), '[lazy]')} {rest})?"

    def _body(self) -> str:
        shape = self._shape
        if shape.tools and shape.calling == "required":
            return self._calls(after_text=False)
        may_call = shape.tools and shape.calling == "auto"
        if shape.format:
            answer = self._answer(shape.format)
            return f"{answer} | {self._calls(after_text=False)}" if may_call else answer
        if may_call:
            return f"ANY | {self._calls(after_text=True)}"
        banned = _one_of([*shape.triggers, *TAG.findall(self._format.markup)])
        return self._lexeme(f"ANY & ~(ANY ({banned}) ANY)")

    def _answer(self, wanted: Format) -> str:
        if wanted.schema is not None:
            return self._json(enforceable(wanted.schema, strict=True))
        if wanted.choice is not None:
            return self._lexeme(_one_of(wanted.choice))
        check_pattern(wanted.regex or "")
        return self._lexeme(lark_regex(wanted.regex) if wanted.regex else '""')

    def _calls(self, after_text: bool) -> str:
        """One call or more. For the Hermes format and the tools `a` and `b`, in short:

        tail_a: %json {...} "}</tool_call>"
        call:   "a\", \"arguments\": " tail_a | "b\", \"arguments\": " tail_b
        calls:  "<tool_call>" "{\"name\": \"" call ("<tool_call>{\"name\": \"" call)*
        """
        form = self._format
        tails = {tool.name: self._tail(tool) for tool in self._shape.tools}
        named = (f"{self._literal(name + form.after_name)} {tail}" for name, tail in tails.items())
        call = self._rule(" | ".join(named))
        if form.tag:
            first = f"{self._tagged_opening(form.tag, after_text)} {call}"
        else:
            first = self._untagged_first_call(tails, after_text)
        more = ""
        if self._shape.is_parallel and form.between is not None:
            more = f"({self._literal(form.between + form.before_name)} {call})*"
        return f"({first}) {more} {self._literal(form.closing)}"

    def _tail(self, tool: Tool) -> str:
        """A call from its arguments to its end."""
        return self._rule(f"{self._arguments(tool)} {self._literal(self._format.after_arguments)}")

    def _tagged_opening(self, tag: str, after_text: bool) -> str:
        """Any text before the tag, the tag, and what stands between it and the first name."""
        rest = (self._format.opening + self._format.before_name).removeprefix(tag)
        return f"{self._through(tag) if after_text else self._literal(tag)} {self._literal(rest)}"

    def _untagged_first_call(self, tails: dict[str, str], after_text: bool) -> str:
        """With no tag, only a tool's name tells a call from an answer in JSON."""
        # Cut as a JSON answer would be, so that the lexer keeps both possible.
        head = self._through if after_text else _as_json_lexemes
        return " | ".join(f"{head(self._format.head(name))} {tail}" for name, tail in tails.items())

    def _arguments(self, tool: Tool) -> str:
        if (pairs := self._format.pairs) is None:
            return self._json(arguments_schema(tool))
        if (parameters := parameters_of(tool)) is None:
            key = self._lexeme(rf"{_quote(pairs.before_key)} /[\w.-]+/ {_quote(pairs.after_key)}")
            return f"({key} {self._through(pairs.after_value)})*"
        return " ".join(
            f"({_quote(pairs.before_key + key + pairs.after_key)} {self._value(each, pairs)})"
            + ("" if each.is_required else "?")
            for key, each in parameters.items()
        )

    def _value(self, parameter: Parameter, pairs: Pairs) -> str:
        if parameter.schema is not None:
            return f"{self._json(parameter.schema)} {_quote(pairs.after_value)}"
        if parameter.choices:
            choices = [*parameter.choices, *(["null"] if parameter.is_nullable else [])]
            return self._lexeme(_one_of(choice + pairs.after_value for choice in choices))
        return self._through(pairs.after_value)


def _quote(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")


def _one_of(texts: Iterable[str]) -> str:
    return " | ".join(map(_quote, texts))


def _as_json_lexemes(text: str) -> str:
    return " ".join(map(_quote, JSON_LEXEME.findall(text)))
