"""Gives the calls of a tool that takes a text as that text, and checks it against its grammar.

An upstream server enforces no such grammar. A local model's is enforced, but in a dialect that has
no escapes, a recursive grammar may let the model spell the closing marker too early.
"""

import json
import re
from collections.abc import Callable, Sequence
from contextlib import aclosing

import msgspec

from adapters.system.helpers import in_helper
from gateway.contract.errors import InvalidCall
from gateway.contract.events import (
    Accepted,
    CallArguments,
    CallStarted,
    Event,
    Events,
    Finished,
    Generated,
    Usage,
)
from gateway.contract.requests import TEXT_ARGUMENT, Tool
from gateway.generation.grammar.texts import text_check

BEFORE_TEXT = re.compile(rf'\s*\{{\s*"{TEXT_ARGUMENT}"\s*:\s*"')
MAX_UNREAD_CHARS = 200
# Of a JSON string, as far as its characters are whole. Past U+FFFF, that takes two escapes.
WHOLE_CHARACTERS = re.compile(
    r'(?:[^"\\]|\\["\\/bfnrt]|\\u(?![dD][89a-fA-F])[0-9a-fA-F]{4}'
    r"|\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2})*+"
)


async def with_plain_texts(events: Events, tools: Sequence[Tool]) -> Events:
    """A call that does not fit raises, in place of the event that would end it."""
    checks: dict[str, Callable[[str], bool]] = {}  # by the tool's name
    calls: dict[int, _TextCall] = {}  # the open one of each choice
    async with aclosing(events):
        async for event in events:
            if isinstance(event, Accepted):
                checks = await in_helper(
                    lambda: {t.name: text_check(t) for t in tools if t.takes_text}
                )
            elif not isinstance(event, Generated | Usage) and (call := calls.get(event.choice)):
                if isinstance(event, CallArguments):
                    for each in call.read(event):
                        yield each
                    continue
                del calls[event.choice]
                is_cut_off = isinstance(event, Finished) and event.reason == "length"
                for each in [] if is_cut_off else await in_helper(call.end):
                    yield each
            if isinstance(event, CallStarted) and event.name in checks:
                calls[event.choice] = _TextCall(event, checks[event.name])
            yield event


class _TextCall:
    def __init__(self, start: CallStarted, check: Callable[[str], bool]) -> None:
        self._start, self._check = start, check
        self._pieces: list[str] = []  # of the arguments' JSON
        self._unread = ""
        self._is_in_text = False
        self._sent: list[str] = []  # of the text

    def read(self, event: CallArguments) -> list[Event]:
        self._pieces.append(event.text)
        return self._send(self._decode(event.text))

    def end(self) -> list[Event]:
        """Blocks."""
        try:
            arguments = msgspec.json.decode("".join(self._pieces), type=dict[str, str])
        except msgspec.DecodeError:
            arguments = {}
        text, sent = arguments.get(TEXT_ARGUMENT, ""), "".join(self._sent)
        if arguments.keys() != {TEXT_ARGUMENT} or not (text.startswith(sent) and self._check(text)):
            raise InvalidCall(self._start.name)
        return self._send(text.removeprefix(sent))

    def _decode(self, piece: str) -> str:
        if len(self._unread) > MAX_UNREAD_CHARS:  # it is of another form, which `end` deals with
            return ""
        self._unread += piece
        if not self._is_in_text:
            if not (before := BEFORE_TEXT.match(self._unread)):
                return ""
            self._unread, self._is_in_text = self._unread[before.end() :], True
        whole = WHOLE_CHARACTERS.match(self._unread)
        assert whole is not None
        self._unread = self._unread[whole.end() :]
        text: str = json.loads(f'"{whole[0]}"', strict=False)
        return text

    def _send(self, text: str) -> list[Event]:
        self._sent.append(text)
        return [CallArguments(self._start.choice, self._start.index, text)] if text else []
