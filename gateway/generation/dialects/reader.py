"""A reply's text, piece by piece, to its thought, content and calls.

It checks nothing: wherever there can be calls, the grammar has seen to their form.
"""

import re
import secrets
from dataclasses import dataclass
from typing import TypeAlias

from gateway.contract.events import CallArguments, CallStarted, Reasoning
from gateway.generation.dialects.arguments import ArgumentsReader
from gateway.generation.dialects.cursor import SPACE, Cursor, Parsing
from gateway.generation.dialects.dialect import ID, TAG, Pairs, after_any_lead
from gateway.generation.dialects.shape import ReplyShape
from gateway.generation.schema.values import Values

NEWLINES = re.compile(r"\n*")
PARAGRAPH = "\n\n"  # between two messages of one kind


@dataclass(frozen=True)
class Content:
    text: str
    start: int | None  # in the reply's characters; None for text that the model did not write


ReplyPart: TypeAlias = Content | Reasoning | CallStarted | CallArguments


class ReplyReader:
    def __init__(self, choice: int, shape: ReplyShape) -> None:
        self.is_thinking = shape.thought == "open"
        self.is_answering = False
        self.num_calls = 0
        self._choice, self._shape, self._dialect = choice, shape, shape.dialect
        self._triggers = shape.triggers if shape.may_call else []
        self._cursor = Cursor()
        self._has_thought = self._has_said = False
        self._position = 0  # of the next character of content
        self._parts: list[ReplyPart] = []
        self._steps = self._reply()

    def push(self, text: str, is_last: bool = False) -> list[ReplyPart]:
        self._cursor.push(text, is_last)
        self._parts = []
        next(self._steps)
        return self._parts

    def _reply(self) -> Parsing[None]:
        cursor, state = self._cursor, self._shape.thought
        if state == "closed" and not self._shape.format:
            yield from self._space_after(self._dialect.thought.closing)
        openings = after_any_lead(self._dialect.thought.openings)
        if state == "open" or (self._shape.may_open_thought and (yield from cursor.take(openings))):
            yield from self._thought()
            state = "closed"
        if self._dialect.next_message:
            while not (yield from cursor.peek(self._triggers)):
                yield from self._message()
        else:
            yield from self._answer(may_be_marked=state == "closed")
        yield from self._calls()

    def _thought(self) -> Parsing[None]:
        cursor, markers = self._cursor, self._dialect.thought
        self.is_thinking = True
        if self._has_thought:
            self._think(PARAGRAPH)
        yield from self._space_after(markers.opening)
        yield from cursor.through([markers.closing.rstrip(), markers.closing.strip()], self._think)
        self.is_thinking = False
        yield from self._space_after(markers.closing)

    def _space_after(self, marker: str) -> Parsing[None]:
        """Only whitespace that the template puts back is dropped, so the tokens stay the same."""
        if marker.endswith(" "):
            yield from self._cursor.take([" "])
        elif marker.endswith("\n"):
            yield from self._cursor.run(NEWLINES)

    def _message(self) -> Parsing[None]:
        """One of a series. With no grammar its header may be any, such as a call of no tool."""
        cursor, dialect = self._cursor, self._dialect
        assert dialect.answer and dialect.preamble
        if (yield from cursor.take([dialect.next_message])):
            return
        yield from cursor.next_char()
        first_tag, *_, last_tag = TAG.findall(dialect.answer.opening)
        if (yield from cursor.peek([first_tag, " "])):
            header = (yield from cursor.text_until([last_tag])) + last_tag
            yield from cursor.take([last_tag])
            is_answer = header.startswith(dialect.answer.opening.removesuffix(last_tag))
            if not is_answer and header != dialect.preamble.opening:
                return (yield from self._thought())
        if self._has_said:
            self._parts.append(Content(PARAGRAPH, None))
        yield from self._content([dialect.answer.closing], ends_with=dialect.answer.closing)
        yield from cursor.take([dialect.answer.closing])

    def _answer(self, may_be_marked: bool) -> Parsing[None]:
        """The content, up to any calls."""
        cursor, markers = self._cursor, self._dialect.answer
        closing = None
        if markers and may_be_marked:
            openings = after_any_lead(markers.openings)
            closing = markers.closing if (yield from cursor.take(openings)) else None
        if (yield from cursor.peek(after_any_lead(self._triggers))):
            return
        leads = ("", "\n", "\n\n") if self._dialect.calls.lead else ("",)
        triggers = [lead + trigger for trigger in self._triggers for lead in leads]
        if closing and (yield from self._content([closing, *triggers], closing)) == closing:
            yield from cursor.take([closing])
        yield from self._content(triggers, None)

    def _content(self, ends: list[str], ends_with: str | None) -> Parsing[str]:
        """Up to one of `ends`. An answer in a format is the rest of the reply, whatever its
        strings hold, less the marker that it `ends_with`."""
        cursor = self._cursor
        self._position, self.is_answering = cursor.position, True
        while self._shape.format:
            marker = yield from cursor.through([ends_with] if ends_with else [], self._say)
            yield from cursor.next_char()
            self._say(marker)
        found = yield from cursor.until(ends, self._say)
        self.is_answering = False
        return found

    def _calls(self) -> Parsing[None]:
        cursor, syntax = self._cursor, self._dialect.calls
        yield from cursor.through(syntax.starts)
        landmark = syntax.before_name.lstrip() or (syntax.between or "").strip()
        while True:
            yield from self._call()
            yield from cursor.through([landmark] if syntax.between is not None else [])

    def _call(self) -> Parsing[None]:
        cursor, syntax = self._cursor, self._dialect.calls
        style, end = syntax.arguments, syntax.after_arguments.strip()
        # A name ends at its marker, or else where the arguments start.
        name_ends = [each.partition(ID)[0].rstrip() for each in syntax.after_names]
        if not all(name_ends):
            name_ends = [style.before_key.lstrip(), end] if isinstance(style, Pairs) else ["{", "("]
        name = (yield from cursor.text_until(name_ends)).strip()
        call_id = "call_" + secrets.token_hex(12)
        self._parts.append(CallStarted(self._choice, self.num_calls, call_id, name))
        self.num_calls += 1
        if rests := [rest for each in syntax.after_names if (rest := each.split(ID)[-1].strip())]:
            yield from cursor.through(rests)
        yield from cursor.run(SPACE)
        arguments = ArgumentsReader(cursor, self._argue)
        if isinstance(style, Pairs):
            yield from arguments.pairs(style, end, self._shape.parameters.get(name, Values()))
        else:
            yield from arguments.value(style)

    def _think(self, text: str) -> None:
        if text:
            self._parts.append(Reasoning(self._choice, text))
            self._has_thought = True

    def _say(self, text: str) -> None:
        # A reply that must be calls has no content, even if it is cut off inside their markup.
        if text and not self._shape.must_call:
            self._parts.append(Content(text, self._position))
            self._position += len(text)
            self._has_said = True

    def _argue(self, text: str) -> None:
        if text:
            self._parts.append(CallArguments(self._choice, self.num_calls - 1, text))
