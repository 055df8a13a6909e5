"""A call's arguments, from any dialect's way of writing them to JSON text, piece by piece."""

import json
import re
from contextlib import suppress

import msgspec

from gateway.generation.dialects.cursor import SPACE, Cursor, Emit, Parsing
from gateway.generation.dialects.dialect import JSON, Notation, Pairs
from gateway.generation.schema.values import Objects, Strings, Values

PYTHON_WORDS = {"True": "true", "False": "false", "None": "null"}
WORD = re.compile(r"[\w.+-]*")
MAY_BE_NO_STRING = re.compile(r"[-0-9\[{tfnTFN]")  # by its first character
OBJECT_BRACKETS = {"{": "{", "(": "{", "}": "}", ")": "}"}
CHUNK = 256


class ArgumentsReader:
    def __init__(self, cursor: Cursor, emit: Emit) -> None:
        self._cursor, self._emit = cursor, emit

    def value(self, notation: Notation) -> Parsing[None]:
        """One value. With a stack, since the model decides how deep it goes."""
        if notation == JSON and (yield from self._cursor.next_char()) in "{[":
            return (yield from self._json())
        cursor, brackets, at_key = self._cursor, [], False
        while True:
            yield from cursor.run(SPACE)
            char = yield from cursor.next_char()
            if quote := (yield from cursor.take(notation.quotes)):
                yield from self._string(quote, notation)
            elif char in "{([":
                brackets.append(OBJECT_BRACKETS.get((yield from cursor.chars(1)), "["))
                self._emit(brackets[-1])
            elif char in "})]" and brackets:
                brackets.pop()
                self._emit(OBJECT_BRACKETS.get((yield from cursor.chars(1)), "]"))
            elif char in ",:=":
                self._emit(", " if (yield from cursor.chars(1)) == "," else ": ")
            elif at_key and (notation.has_bare_keys or notation.has_keywords):
                self._emit(_quoted((yield from cursor.text_until(":=")).rstrip()))
            else:
                word = (yield from cursor.run(WORD)) or (yield from cursor.chars(1))
                self._emit(PYTHON_WORDS.get(word, word) if notation.has_python_words else word)
            if not brackets:
                return
            at_key = char in "{(," and brackets[-1] == "{"

    def pairs(self, pairs: Pairs, end: str, parameters: Values) -> Parsing[None]:
        """Up to the marker `end`."""
        cursor, before_key, separator = self._cursor, pairs.before_key.lstrip(), ""
        objects = [kind for kind in parameters.kinds if isinstance(kind, Objects)]
        self._emit("{")
        while (yield from cursor.through([before_key, end])) == before_key:
            key = yield from cursor.text_until([pairs.after_key])
            yield from cursor.take([pairs.after_key])
            self._emit(f"{separator}{_quoted(key)}: ")
            allowed = Values([kind for each in objects for kind in each.member(key).kinds])
            yield from self._untyped(pairs, allowed)
            separator = ", "
        self._emit("}")

    def _untyped(self, pairs: Pairs, allowed: Values) -> Parsing[None]:
        """The text `12` is a number where the schema allows that number, and else a string."""
        cursor, ends = self._cursor, [pairs.after_value.rstrip(), pairs.after_value.strip()]
        others = Values([kind for kind in allowed.kinds if not isinstance(kind, Strings)])
        if others.kinds == allowed.kinds:
            yield from self.value(pairs.others)
        elif others.kinds and MAY_BE_NO_STRING.match((yield from cursor.next_char())):
            text = yield from cursor.text_until(ends)
            self._emit(_as_other_value(text, pairs.others, others) or _quoted(text))
        else:
            self._emit('"')
            yield from cursor.until(ends, self._emit_escaped)
            self._emit('"')
        yield from cursor.through(ends)

    def _json(self) -> Parsing[None]:
        """An object or an array goes out as the model spelled it."""
        cursor, depth, in_string, is_escaped = self._cursor, 0, False, False
        while True:
            text, cursor.unread = cursor.unread, ""
            for end, char in enumerate(text, 1):
                if in_string:
                    in_string = is_escaped or char != '"'
                    is_escaped = not is_escaped and char == "\\"
                    continue
                in_string = char == '"'
                depth += (char in "{[") - (char in "}]")
                if depth == 0:
                    self._emit(text[:end])
                    cursor.unread = text[end:]
                    return
            self._emit(text)
            yield

    def _string(self, quote: str, notation: Notation) -> Parsing[None]:
        ends = [quote] if notation.escapes == "none" else [quote, "\\"]
        self._emit('"')
        while (yield from self._cursor.through(ends, self._emit_escaped)) != quote:
            yield from self._escape()
        self._emit('"')

    def _escape(self) -> Parsing[None]:
        """What follows a backslash, in Python or in JSON."""
        letter = yield from self._cursor.chars(1)
        if letter in '"\\/bfnrtu':
            self._emit("\\" + letter)
        elif letter in "xU":
            digits = yield from self._cursor.chars(2 if letter == "x" else 8)
            self._emit_escaped(chr(int(digits, 16)))
        else:  # Python keeps the backslash of an escape that it does not know
            self._emit_escaped(letter if letter == "'" else "\\" + letter)

    def _emit_escaped(self, text: str) -> None:
        self._emit(_quoted(text)[1:-1])


def _as_other_value(text: str, notation: Notation, allowed: Values) -> str | None:
    """The JSON of a bare text, if all of it spells one of these values."""
    cursor, pieces = Cursor(), list[str]()
    steps = ArgumentsReader(cursor, pieces.append).value(notation)
    # No grammar has vouched for this text, so the steps may find it to be nonsense.
    with suppress(ValueError, OverflowError, RecursionError):
        for start in range(0, len(text), CHUNK):
            cursor.push(text[start : start + CHUNK], is_last=start + CHUNK >= len(text))
            next(steps, None)
        spelled = "".join(pieces)
        if not cursor.unread.strip() and allowed.allow(msgspec.json.decode(spelled)):
            return spelled
    return None


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
