"""Sets of characters, as sorted ranges of code points."""

import sys
from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from functools import cache, lru_cache
from typing import TypeAlias

import regex

from adapters.errors import GrammarError

Characters: TypeAlias = tuple[tuple[int, int], ...]  # both ends are included

ALL: Characters = ((0, 0xD7FF), (0xE000, sys.maxunicode))  # a surrogate is no character


def of(text: str) -> Characters:
    return union((ord(char), ord(char)) for char in text)


def union(ranges: Iterable[tuple[int, int]]) -> Characters:
    merged: list[tuple[int, int]] = []
    for first, last in sorted(ranges):
        if merged and first <= merged[-1][1] + 1:
            merged[-1] = (merged[-1][0], max(last, merged[-1][1]))
        else:
            merged.append((first, last))
    return within(tuple(merged), *ALL[0]) + within(tuple(merged), *ALL[1])


def within(chars: Characters, low: int, high: int) -> Characters:
    return tuple((max(a, low), min(b, high)) for a, b in chars if a <= high and b >= low)


def complement(chars: Characters) -> Characters:
    starts = [0, *(last + 1 for _, last in chars)]
    ends = [*(first - 1 for first, _ in chars), sys.maxunicode]
    return union((start, end) for start, end in zip(starts, ends, strict=True) if start <= end)


def without(chars: Characters, unwanted: Characters) -> Characters:
    return complement(union(complement(chars) + unwanted))


def holds(chars: Characters, char: str) -> bool:
    index = bisect_right(chars, (ord(char), sys.maxunicode)) - 1
    return index >= 0 and ord(char) <= chars[index][1]


@lru_cache(1024)
def in_any_case(chars: Characters) -> Characters:
    pairs = _other_cases()
    rows = (pairs[bisect_left(pairs, (a, 0)) : bisect_left(pairs, (b + 1, 0))] for a, b in chars)
    return union([*chars, *((other, other) for row in rows for _, other in row)])


@lru_cache(256)
def named(name: str) -> Characters:
    r"""A class that Unicode or POSIX defines, such as `\p{Greek}`, `\s` or `[[:alpha:]]`."""
    try:
        runs = regex.finditer(f"{name}+", _every_character(), regex.ASCII if "[:" in name else 0)
    except regex.error as error:
        raise GrammarError(f"a pattern names the unknown class {name}") from error
    return union((run.start(), run.end() - 1) for run in runs)


@lru_cache(256)
def as_class(chars: Characters) -> str:
    """A regular expression for one of these characters."""
    ranges = (_escaped(a) if a == b else f"{_escaped(a)}-{_escaped(b)}" for a, b in chars)
    return f"[{''.join(ranges)}]" if chars else r"[^\s\S]"


def _escaped(point: int) -> str:
    return chr(point) if chr(point).isalnum() and point < 0x80 else f"\\x{{{point:x}}}"


@cache
def _every_character() -> str:
    planes = range(0, sys.maxunicode, 0x10000)
    return "".join("".join(map(chr, range(start, start + 0x10000))) for start in planes)


@cache
def _other_cases() -> list[tuple[int, int]]:
    cased = regex.findall(r"\p{Cased}", _every_character())
    return [(ord(char), ord(char.swapcase())) for char in cased if len(char.swapcase()) == 1]
