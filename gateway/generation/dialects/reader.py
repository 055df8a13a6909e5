"""A reply's text, piece by piece, to its thought, content and calls.

The steps are generators that pause when the text runs out, so they read like a parser of the
whole reply, and look at each character a bounded number of times. They check nothing: wherever
there can be calls, the grammar has seen to their form.
"""

import json
import secrets
from collections.abc import Callable, Generator, Sequence
from typing import TypeAlias, TypeVar

from gateway.contract.events import CallArguments, CallStarted, Reasoning, Text
from gateway.generation.grammar.markup import ID, Pairs
from gateway.generation.grammar.schemas import Parameter, parameters_of
from gateway.generation.grammar.shape import END_THINK, THOUGHT_OPENERS, ReplyShape
from gateway.generation.text import Scanner

T = TypeVar("T")
Parsing: TypeAlias = Generator[None, None, T]
ReplyEvent: TypeAlias = Text | Reasoning | CallStarted | CallArguments


class ReplyReader:
    def __init__(self, choice: int, shape: ReplyShape) -> None:
        self.is_thinking = shape.thought == "open"
        self.num_calls = 0
        self.content_start: int | None = None  # in the reply's characters, once it is known
        self.content_is_over = False
        self._choice, self._shape = choice, shape
        self._unread, self._num_pushed, self._is_last = "", 0, False
        self._parts: list[ReplyEvent] = []
        self._steps = self._reply()

    def push(self, text: str, is_last: bool = False) -> list[ReplyEvent]:
        self._unread += text
        self._num_pushed += len(text)
        self._is_last, self._parts = is_last, []
        next(self._steps)
        return self._parts

    def _reply(self) -> Parsing[None]:
        shape = self._shape
        if shape.thought == "optional" and (opener := (yield from self._peek(THOUGHT_OPENERS))):
            self._unread, self.is_thinking = self._unread.removeprefix(opener), True
        if self.is_thinking:
            yield from self._skip_newlines()
            yield from self._until(["\n" + END_THINK, END_THINK], self._think)
            self.is_thinking = False
            yield from self._skip_newlines()
        self.content_start = self._num_pushed - len(self._unread)
        triggers = shape.triggers if shape.calling != "none" else []
        # An answer in a format is the whole reply, whatever its strings hold.
        if shape.format and not (yield from self._peek(triggers)):
            triggers = []
        markers = [lead + trigger for trigger in triggers for lead in ("", "\n", "\n\n")]
        found = yield from self._until(markers, self._say)
        self._unread, self.content_is_over = found + self._unread, True
        while True:
            yield from self._call()

    def _call(self) -> Parsing[None]:
        form = self._shape.call_format
        yield from self._text_before(form.before_name)
        after_name, *after_id = form.after_name.split(ID)
        name = yield from self._text_before(after_name)
        call_id = "call_" + secrets.token_hex(12)
        self._parts.append(CallStarted(self._choice, self.num_calls, call_id, name))
        self.num_calls += 1
        for literal in filter(None, after_id):
            yield from self._text_before(literal)
        if form.pairs is None:
            yield from self._json_object()
        else:
            tool = next((tool for tool in self._shape.tools if tool.name == name), None)
            yield from self._pairs(form.pairs, (parameters_of(tool) if tool else None) or {})

    def _json_object(self) -> Parsing[None]:
        depth, in_string, is_escaped = 0, False, False
        while True:
            text, self._unread = self._unread, ""
            for end, char in enumerate(text, 1):
                if in_string:
                    in_string = is_escaped or char != '"'
                    is_escaped = not is_escaped and char == "\\"
                    continue
                in_string = char == '"'
                depth += (char == "{") - (char == "}")
                if depth == 0:
                    self._argue(text[:end])
                    self._unread = text[end:]
                    return
            self._argue(text)
            yield

    def _pairs(self, pairs: Pairs, parameters: dict[str, Parameter]) -> Parsing[None]:
        markers, separator = [pairs.before_key, self._shape.call_format.after_arguments], ""
        self._argue("{")
        while (yield from self._until(markers, lambda _: None)) == pairs.before_key:
            key = yield from self._text_before(pairs.after_key)
            self._argue(f"{separator}{json.dumps(key, ensure_ascii=False)}: ")
            parameter, separator = parameters.get(key, Parameter(is_required=False)), ", "
            null = ["null" + pairs.after_value] if parameter.is_nullable else []
            if parameter.schema is not None or (yield from self._peek(null)):
                yield from self._until([pairs.after_value], self._argue)
            else:
                self._argue('"')
                yield from self._until([pairs.after_value], self._argue_escaped)
                self._argue('"')
        self._argue("}")

    def _until(self, markers: Sequence[str], emit: Callable[[str], object]) -> Parsing[str]:
        """Hand on the text before the first marker, and return that marker."""
        scanner = Scanner(markers)
        while True:
            emit(scanner.push(self._unread))
            if scanner.found:
                self._unread = scanner.held
                return scanner.found
            self._unread = ""
            if self._is_last:
                emit(scanner.flush())
            yield

    def _text_before(self, marker: str) -> Parsing[str]:
        pieces: list[str] = []
        yield from self._until([marker], pieces.append)
        return "".join(pieces)

    def _peek(self, markers: Sequence[str]) -> Parsing[str | None]:
        """The marker that comes next, if one does. It stays unread."""
        while not (found := next(filter(self._unread.startswith, markers), None)):
            if self._is_last or not any(marker.startswith(self._unread) for marker in markers):
                return None
            yield
        return found

    def _skip_newlines(self) -> Parsing[None]:
        while not (rest := self._unread.lstrip("\n")):
            self._unread = ""
            yield
        self._unread = rest

    def _think(self, text: str) -> None:
        if text:
            self._parts.append(Reasoning(self._choice, text))

    def _say(self, text: str) -> None:
        # A reply that must be calls has no content, even if it is cut off inside their markup.
        if text and not (self._shape.tools and self._shape.calling == "required"):
            self._parts.append(Text(self._choice, text))

    def _argue(self, text: str) -> None:
        if text:
            self._parts.append(CallArguments(self._choice, self.num_calls - 1, text))

    def _argue_escaped(self, text: str) -> None:
        self._argue(json.dumps(text, ensure_ascii=False)[1:-1])
