"""The grammar of a whole reply: a thought, then content, then calls."""

from adapters.text.regular import lark_regex
from gateway.contract.requests import Format
from gateway.generation.dialects.dialect import JSON, LEADS, TAG, Section, after_any_lead
from gateway.generation.dialects.shape import ReplyShape
from gateway.generation.grammar.calls import CallGrammar
from gateway.generation.grammar.rules import ANY, Rules, either, free_of, one_of, quote
from gateway.generation.grammar.values import ValueGrammar
from gateway.generation.schema.patterns import check_length
from gateway.generation.schema.reading import read_schema

SOME_TEXT = r"/(?s:.*\S.*)/"


def reply_grammar(shape: ReplyShape) -> str:
    return _ReplyGrammar(shape).text()


class _ReplyGrammar:
    """Each method returns an expression, and adds the rules that it needs."""

    def __init__(self, shape: ReplyShape) -> None:
        self._shape, self._dialect, self._rules = shape, shape.dialect, Rules()
        self._calls = CallGrammar(self._rules, shape) if shape.may_call else None
        self._has_budget = shape.max_thought_tokens is not None
        self._lead = self._rules.terminal(one_of(filter(None, LEADS))) + "?"
        self._formatted = (
            self._in_format(shape.format) if shape.format and not shape.must_call else ""
        )

    def text(self) -> str:
        return self._rules.text(self._messages() if self._dialect.next_message else self._plain())

    def _plain(self) -> str:
        state, markers = self._shape.thought, self._dialect.thought
        if state != "open" and not self._shape.may_open_thought:
            return self._body(is_after_thought=state == "closed")
        thought = self._rest_of(markers)
        if markers.closing[-1].isspace():
            thought += r" /\n\n?/?" if markers.closing.endswith("\n") else ' " "?'
        thinking = f"{thought} {self._body(is_after_thought=True)}"
        if state == "open":
            return thinking
        if self._shape.is_free:  # text would swallow the marker, but for a terminal that ends there
            opening = self._rules.shortest(one_of(after_any_lead(markers.openings)))
        else:
            opening = f"{self._lead} {self._rules.terminal(one_of(markers.openings))}"
        return f"{opening} {thinking} | {self._body(is_after_thought=state == 'closed')}"

    def _body(self, is_after_thought: bool) -> str:
        calls, options = self._calls, []
        if self._shape.is_free:
            text = self._free_text()
            options = [self._whole(text), *([calls.calls(after_text=text)] if calls else [])]
        elif calls:
            options = [f"{self._lead} {calls.calls()}"]
        if self._formatted:
            options.append(self._formatted)
            if (markers := self._dialect.answer) and is_after_thought:
                options.append(f"{self._lead} {self._marked_answer(markers)}")
        return self._rules.rule(either(options))

    def _messages(self) -> str:
        """Any thoughts and preambles, and then a call or the answer."""
        shape, dialect = self._shape, self._dialect
        assert dialect.answer and dialect.preamble

        def message(markers: Section) -> str:
            return (
                f"{one_of(markers.openings)} {self._rest_of(markers)} {quote(dialect.next_message)}"
            )

        first, between = "", []
        if shape.thought == "open":
            first = f"{self._rest_of(dialect.thought)} {quote(dialect.next_message)}"
        elif shape.thought == "optional":
            first = f"({message(dialect.thought)})?"
        if shape.thought in ("open", "optional") and not self._has_budget:
            between.append(message(dialect.thought))
        if self._calls and shape.is_free:
            between.append(message(dialect.preamble))
        last = [self._calls.calls()] if self._calls else []
        last += [] if shape.must_call else [self._marked_answer(dialect.answer)]
        return f"{first} {either(between) + '*' if between else ''} {either(last)}"

    def _marked_answer(self, markers: Section) -> str:
        if self._formatted:
            inside = f"{self._formatted} {quote(markers.closing)}?"
        else:
            inside = either([self._whole(ANY), self._rest_of(markers)])
        return f"{self._rules.terminal(one_of(markers.openings))} {inside}"

    def _rest_of(self, markers: Section) -> str:
        return self._rules.shortest(f"{ANY} {quote(markers.closing.strip())}")

    def _free_text(self) -> str:
        shape, thought, banned = self._shape, self._dialect.thought, []
        if shape.tools and not shape.may_call:
            banned += [*shape.triggers, *TAG.findall(" ".join(self._dialect.calls.markers))]
        if self._has_budget:  # a model whose thought was cut off would like to go on with it
            banned += [*thought.openings, thought.closing.strip()]
        return self._rules.terminal(free_of(banned)) if banned else ANY

    def _whole(self, text: str) -> str:
        """Free text that ends the reply. Under a budget, there must be some."""
        return self._rules.terminal(f"{text} & {SOME_TEXT}") if self._has_budget else text

    def _in_format(self, wanted: Format) -> str:
        if wanted.schema is not None:
            value = ValueGrammar(self._rules, JSON).values(read_schema(wanted.schema))
            return rf"{self._lead} {value} /\r?\n/?"
        if wanted.choice is not None:
            return self._rules.terminal(one_of(wanted.choice))
        check_length(wanted.regex or "")
        return self._rules.terminal(lark_regex(wanted.regex) if wanted.regex else '""')
