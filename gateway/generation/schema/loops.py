"""Splits off what may repeat at a pattern's end: `ab+|c` is `ab` and then any `b`, or just `c`."""

from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

from gateway.generation.schema.patterns import EMPTY, Expression, Pattern


class Looped(NamedTuple):
    head: Pattern
    loop: Pattern | None


def split_last_loop(pattern: Pattern) -> Iterator[Looped]:
    """One for each alternative."""
    for items in _alternatives(pattern.pieces):
        *before, last = _with_last_opened(items) or [EMPTY]
        head, repeated, count = tuple(chain(*before)), last[:-1], last[-1]
        if count == "*":
            yield Looped(Pattern(head or EMPTY), Pattern(repeated))
        elif count == "+":
            yield Looped(Pattern(head + repeated), Pattern(repeated))
        elif isinstance(count, str) and count.endswith(",}"):
            yield Looped(Pattern((*head, *repeated, count.replace(",", ""))), Pattern(repeated))
        elif _is_group(last) and not head:
            yield from split_last_loop(Pattern(last[1:-1]))
        else:
            yield Looped(Pattern(head + last), None)


def _with_last_opened(items: list[Expression]) -> list[Expression]:
    """`a(b(c+))` is `abc+`."""
    while items and _is_group(items[-1]):
        inner, *others = _alternatives(items[-1][1:-1])
        if others:
            break
        items = items[:-1] + inner
    return items


def _is_group(item: Expression) -> bool:
    """With no count."""
    return item[-1] == ")"


def _alternatives(pieces: Expression) -> list[list[Expression]]:
    """Each one's items. An item is a set or a group, with its count."""
    alternatives: list[list[Expression]] = [[]]
    depth = start = 0
    for end, piece in enumerate(pieces, 1):
        depth += (piece == "(") - (piece == ")")
        if depth:
            continue
        if piece == "|":
            alternatives.append([])
        elif isinstance(piece, str) and piece != ")":
            alternatives[-1][-1] += (piece,)
        else:
            alternatives[-1].append(pieces[start:end])
        start = end
    return alternatives
