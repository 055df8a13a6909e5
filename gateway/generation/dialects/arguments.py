"""A call's arguments, from any dialect's way of writing them to JSON text, piece by piece."""

import json
import re
from contextlib import suppress

import msgspec

from gateway.generation.dialects.cursor import SPACE, Cursor, Emit, Parsing
from gateway.generation.dialects.dialect import JSON, Notation, Pairs
from gateway.generation.schema.language import Language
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
        cursor, brackets, last_char = self._cursor, [], ","
        while True:
            space = yield from cursor.run(SPACE)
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
            elif last_char in "{(," and (colon := _colon_of_bare_keys(notation, brackets)):
                self._emit(_quoted((yield from cursor.text_until([colon])).rstrip()))
            else:
                word = (yield from cursor.run(WORD)) or (yield from cursor.chars(1))
                self._emit(space if last_char not in ",:=[" else "")  # `[1 2]` is not `[12]`
                self._emit(PYTHON_WORDS.get(word, word) if notation.has_python_words else word)
            if not brackets:
                return
            last_char = char

    def pairs(self, pairs: Pairs, end: str, parameters: Values) -> Parsing[None]:
        """Up to the marker `end`."""
        options = parameters.objects
        if len(options) > 1:
            return (yield from self._pairs_of_union(pairs, end, options))
        separator = ""
        self._emit("{")
        while (key := (yield from self._next_key(pairs, end))) is not None:
            self._emit(f"{separator}{_quoted(key)}: ")
            yield from self._bare(pairs, options[0].member(key))
            separator = ", "
        self._emit("}")

    def _pairs_of_union(self, pairs: Pairs, end: str, options: list[Objects]) -> Parsing[None]:
        """A key's type depends on the option, which only the whole call shows."""
        texts = {}
        while (key := (yield from self._next_key(pairs, end))) is not None:
            texts[key] = yield from self._cursor.text_until(pairs.value_ends)
        for option in options:
            values = {k: _typed(text, pairs.others, option.member(k)) for k, text in texts.items()}
            spelled = "{" + ", ".join(f"{_quoted(k)}: {v}" for k, v in values.items()) + "}"
            if option.allow(json.loads(spelled)):
                break
        self._emit(spelled)

    def _next_key(self, pairs: Pairs, end: str) -> Parsing[str | None]:
        if (yield from self._cursor.through([pairs.before_key.lstrip(), end])) == end:
            return None
        key = yield from self._cursor.text_until([pairs.after_key])
        yield from self._cursor.take([pairs.after_key])
        return key

    def _bare(self, pairs: Pairs, allowed: Values) -> Parsing[None]:
        """It goes out as it comes, unless its type can be told only at its end."""
        cursor, ends = self._cursor, pairs.value_ends
        is_string = [isinstance(kind, Strings | Language) for kind in allowed.kinds]
        if not any(is_string):
            yield from self.value(pairs.others)
        elif not all(is_string) and MAY_BE_NO_STRING.match((yield from cursor.next_char())):
            self._emit(_typed((yield from cursor.text_until(ends)), pairs.others, allowed))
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


def _colon_of_bare_keys(notation: Notation, brackets: list[str]) -> str | None:
    """What ends a key inside these brackets, if it needs no quotes there."""
    if notation.has_keywords and len(brackets) == 1:
        return "="
    return ":" if notation.has_bare_keys and brackets[-1:] == ["{"] else None


def _typed(text: str, notation: Notation, allowed: Values) -> str:
    """The JSON of a bare text. `12` is a number where the schema allows that, and else a string."""
    strings = (kind for kind in allowed.kinds if isinstance(kind, Strings))
    if not MAY_BE_NO_STRING.match(text) or any(text in (each.choices or ()) for each in strings):
        return _quoted(text)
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
    return _quoted(text)


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
