r"""Terminals for strings, which allow every spelling of each character: `é`, `\u00e9`, `\u00E9`."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from gateway.generation.grammar.digits import in_digits, split_range
from gateway.generation.grammar.rules import Rules, either, one_of, repeat
from gateway.generation.schema import characters
from gateway.generation.schema.characters import ALL, Characters, as_class
from gateway.generation.schema.lark import Mention, Symbol
from gateway.generation.schema.patterns import Pattern
from gateway.generation.schema.values import ANY_STRING, Strings

SHORT_ESCAPES = dict(zip('"\\/\b\f\n\r\t', '"\\/bfnrt', strict=True))
# Nobody escapes these. With one spelling, the rest of a key or a choice is known from its start.
PLAIN = re.compile(r"([a-zA-Z0-9_. -]+)|(.)", re.DOTALL)
# Python reads `\d` as those two characters.
UNKNOWN_ESCAPE = r"/\\[^0-7abfnrtvxuUN\n\\'\x22\x2f]/"


@dataclass(frozen=True)
class Spelling:
    """How characters are written inside one kind of quotes."""

    escapes: Literal["json", "python", "none"]
    quote: str = ""
    is_sparing: bool = False  # what is `plain` has no other spelling

    @property
    def plain(self) -> Characters:
        """The characters of ASCII that need no escape."""
        return characters.without(((0x20, 0x7E),), characters.of(self.quote + "\\"))


BARE = Spelling("none")


def string_body(rules: Rules, strings: Strings, spelling: Spelling) -> str:
    """A terminal's text for what stands between the quotes."""
    if strings.choices is not None:
        if spelling.escapes == "none":
            return one_of(strings.choices)
        return either(_literal(rules, choice, spelling, PLAIN) for choice in strings.choices)
    char = rules.terminal(f"/{spell(ALL, spelling)}/")
    if strings == ANY_STRING and spelling.escapes == "python":
        char = f"{char} | {UNKNOWN_ESCAPE}"
    terms = [repeat(char, *strings.size) or '""']
    terms += [_pattern(rules, each, spelling) for each in strings.patterns]
    terms += ["~" + _pattern(rules, each, spelling) for each in strings.other_patterns]
    if strings.other_texts:
        terms.append("~" + either(_literal(rules, each, spelling) for each in strings.other_texts))
    return f"({' & '.join(terms)})"


def _literal(
    rules: Rules, text: str, spelling: Spelling, plain: re.Pattern[str] | None = None
) -> str:
    runs = plain.findall(text) if plain else [("", char) for char in text]
    pieces = (
        f'"{run}"' if run else rules.terminal(f"/{spell(characters.of(char), spelling)}/")
        for run, char in runs
    )
    return " ".join(pieces) or '""'


def _pattern(rules: Rules, pattern: Pattern, spelling: Spelling) -> str:
    return expression(rules, pattern.pieces, spelling, rules.terminal, {})


def expression(
    rules: Rules,
    pieces: Iterable[Symbol],
    spelling: Spelling,
    name_group: Callable[[str], str],
    names: dict[str, str],
) -> str:
    """Each group and each set has a name. So a large set is spelled once, however often used."""
    groups = [""]  # those that are open, the innermost last
    for piece in pieces:
        if piece == "(":
            groups.append("")
        elif piece == ")":
            name = name_group(groups.pop())
            groups[-1] += f" {name}"
        elif piece in ("{0}", "{0,0}"):  # which Lark does not take
            groups[-1] = groups[-1].rpartition(" ")[0] + ' ""'
        elif isinstance(piece, str):
            groups[-1] += piece
        elif isinstance(piece, Mention):
            groups[-1] += f" {names[piece.name]}"
        else:
            groups[-1] += " " + rules.terminal(f"/{spell(piece, spelling)}/")
    return groups[0].strip()


@lru_cache(4096)
def spell(chars: Characters, spelling: Spelling) -> str:
    """A regular expression for one of these characters."""
    if spelling.escapes == "none":
        return as_class(chars)
    must_escape = characters.of(spelling.quote + "\\")
    short = SHORT_ESCAPES
    if spelling.escapes == "json":
        must_escape += ((0, 0x1F),)
    else:
        short = short | {"'": "'"}
    forms = [as_class(characters.without(chars, must_escape))]
    if spelling.is_sparing:
        chars = characters.without(chars, spelling.plain)
    if letters := "".join(v for char, v in short.items() if characters.holds(chars, char)):
        forms.append(r"\\" + as_class(characters.of(letters)))
    forms += _in_hex("u", characters.within(chars, 0, 0xFFFF), 4)
    forms += _as_surrogates(characters.within(chars, 0x10000, 0x10FFFF))
    if spelling.escapes == "python":
        forms += _in_hex("x", characters.within(chars, 0, 0xFF), 2) + _in_hex("U", chars, 8)
    return f"(?:{'|'.join(forms)})"


def _in_hex(letter: str, chars: Characters, width: int) -> list[str]:
    digits = "|".join(in_digits(first, last, width, 16) for first, last in chars)
    return [rf"\\{letter}(?:{digits})"] if chars else []


def _as_surrogates(chars: Characters) -> list[str]:
    """Past U+FFFF, JSON writes two escapes, each with ten bits."""

    def escape(base: int, bits: tuple[int, int]) -> str:
        return r"\\u" + in_digits(base + bits[0], base + bits[1], 4, 16)

    return [
        escape(0xD800, high) + escape(0xDC00, low)
        for first, last in chars
        for high, low in split_range(first - 0x10000, last - 0x10000, 2, 1024)
    ]
