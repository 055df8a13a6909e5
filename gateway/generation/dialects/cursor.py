"""A place in a text that arrives piece by piece.

Its steps are generators that pause when the text runs out. So a reader that is built from them
reads like a parser of the whole text, and how the text was cut cannot matter.
"""

import re
from collections.abc import Callable, Generator, Sequence
from typing import TypeAlias, TypeVar

from gateway.contract.scanner import Scanner

T = TypeVar("T")
Parsing: TypeAlias = Generator[None, None, T]
Emit: TypeAlias = Callable[[str], object]

SPACE = re.compile(r"\s*")


class Cursor:
    def __init__(self) -> None:
        self.unread = ""
        self._num_pushed, self._is_last = 0, False

    def push(self, text: str, is_last: bool) -> None:
        self.unread += text
        self._num_pushed += len(text)
        self._is_last = is_last

    @property
    def position(self) -> int:
        return self._num_pushed - len(self.unread)

    def peek(self, markers: Sequence[str]) -> Parsing[str | None]:
        """The longest of these that comes next, if one does. It stays unread."""
        while not self._is_last and any(
            len(marker) > len(self.unread) and marker.startswith(self.unread) for marker in markers
        ):
            yield
        return max(filter(self.unread.startswith, markers), key=len, default=None)

    def take(self, markers: Sequence[str]) -> Parsing[str | None]:
        found = yield from self.peek(markers)
        self.unread = self.unread.removeprefix(found or "")
        return found

    def until(self, markers: Sequence[str], emit: Emit) -> Parsing[str]:
        """Hand on the text before the first of these, and return that one. It stays unread."""
        scanner = Scanner(markers)
        while True:
            emit(scanner.push(self.unread))
            if scanner.found:
                self.unread = scanner.found + scanner.held
                return scanner.found
            self.unread = ""
            if self._is_last:
                emit(scanner.flush())
            yield

    def through(self, markers: Sequence[str], emit: Emit = len) -> Parsing[str]:
        """As `until`, and the marker is read too. By default, the text before it is dropped."""
        found = yield from self.until(markers, emit)
        self.unread = self.unread.removeprefix(found)
        return found

    def text_until(self, markers: Sequence[str]) -> Parsing[str]:
        pieces: list[str] = []
        yield from self.until(markers, pieces.append)
        return "".join(pieces)

    def run(self, chars: re.Pattern[str]) -> Parsing[str]:
        """As many characters as come next of some class. `chars` is like `[a-z]*`."""
        pieces = []
        while True:
            found = chars.match(self.unread)
            assert found is not None
            pieces.append(found[0])
            self.unread = self.unread[found.end() :]
            if self.unread or self._is_last:
                return "".join(pieces)
            yield

    def next_char(self) -> Parsing[str]:
        """It stays unread. At the text's end, this never returns."""
        while not self.unread:
            yield
        return self.unread[0]

    def chars(self, count: int) -> Parsing[str]:
        while len(self.unread) < count:
            yield
        text, self.unread = self.unread[:count], self.unread[count:]
        return text
