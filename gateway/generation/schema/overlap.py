"""Shows that no value fits two branches of a `oneOf`. Only then is it the same as an `anyOf`."""

from collections.abc import Callable, Sequence

from gateway.generation.schema.values import (
    Arrays,
    Length,
    Numbers,
    Objects,
    Strings,
    ValueKind,
    are_in_order,
)

MAX_DEPTH = 4  # which also ends the search in a recursive schema


def are_apart(
    first: Sequence[ValueKind],
    second: Sequence[ValueKind],
    spend: Callable[[int], None],
    depth: int = 0,
) -> bool:
    """False where they may overlap, and where it cannot be told."""
    spend(len(first) * len(second))
    return depth < MAX_DEPTH and all(
        _are_apart(one, other, spend, depth + 1) for one in first for other in second
    )


def are_distinct_choices(options: Sequence[Sequence[ValueKind]]) -> bool:
    """The quick way for an enum whose values have titles, which may have thousands of options."""
    choices: list[object] = []
    for kind in (kind for option in options for kind in option):
        if not isinstance(kind, Strings | Numbers) or kind.choices is None:
            return False
        choices += kind.choices
    return len(set(choices)) == len(choices)


def _are_apart(one: ValueKind, other: ValueKind, spend: Callable[[int], None], depth: int) -> bool:
    for few, rest in ((one, other), (other, one)):
        if isinstance(few, Strings | Numbers) and few.choices is not None:
            spend(len(few.choices))
            return not any(map(rest.allow, few.choices))
    match one, other:
        case Numbers(), Numbers():
            return not (are_in_order(one.low, other.high) and are_in_order(other.low, one.high))
        case Strings(), Strings():
            return _differ(one.size, other.size)
        case Arrays(), Arrays():
            certain = range(min(one.size.least, other.size.least, len(one.first) + 1))
            return _differ(one.size, other.size) or any(
                are_apart(one.item(i).kinds, other.item(i).kinds, spend, depth) for i in certain
            )
        case Objects(), Objects():
            return any(
                are_apart(one.member(key).kinds, other.member(key).kinds, spend, depth)
                for key in one.required | other.required
                if all(key in each.listed or not each.is_narrowed for each in (one, other))
            )
    return one != other


def _differ(one: Length, other: Length) -> bool:
    return not (one.allows(other.least) or other.allows(one.least))
