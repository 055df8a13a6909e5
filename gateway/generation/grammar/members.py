"""The order of an object's members, whichever way each of them is written.

A model that could not go back for a key that it had passed would leave it out. So where some keys
are optional, the order is free. A rule's parameter has a bit for each key that was written. For an
optional `a` and a required `c`:

    key::_  : a next::set_bit(0)  %if bit_clear(0)
            | c next::set_bit(1)  %if bit_clear(1)
    next::_ : ""                  %if bit_set(1)
            | "," key::_
"""

from collections.abc import Callable

from gateway.generation.grammar.rules import Rules, either, repeat
from gateway.generation.schema.objects import MAX_UNORDERED
from gateway.generation.schema.values import Length, Objects, Strings, Values

NOTHING = '""'


def members(
    rules: Rules,
    objects: Objects,
    write: Callable[[Strings, Values], str],
    comma: str,
    keeps_order: bool = True,
) -> str:
    """`write` gives one member's expression, from the keys and the values that it may have."""
    further = ""
    if objects.further:
        further = rules.rule(either(write(*each) for each in objects.further))
    listed = {key: write(Strings(choices=(key,)), each) for key, each in objects.listed.items()}
    if further and (not listed or objects.size != Length()):
        # Any listed members are all required here, and as many others follow as make up the size.
        return f" {comma} ".join(listed.values()) + series(
            further, comma, objects.size, len(listed)
        )
    if not listed:
        return ""

    more = f"({comma} {further})*" if further else ""  # further keys may follow any member
    required = objects.required
    if len(listed) > MAX_UNORDERED or (keeps_order and required == listed.keys()):
        in_order = [f"{member} {more}" for member in listed.values()]
        first, rest = _in_order(rules, in_order, [key in required for key in listed], comma)
    else:
        keys = sorted(listed, key=lambda key: key not in required)
        required_first = [f"{listed[key]} {more}" for key in keys]
        first, rest = _in_any_order(rules, required_first, len(required), objects.size, comma)
    options = [first] if objects.size.most != 0 else []
    if further:
        options.append(f"{further} {more} {rest}")
    if not required and not objects.size.least:
        options.append(NOTHING)
    return either(options)


def series(item: str, comma: str, size: Length, num_before: int) -> str:
    """The rest of a list of `size` items."""
    if num_before == 0 and size.most != 0:
        return f"({item} {series(item, comma, size, 1)}){'' if size.least else '?'}"
    most = None if size.most is None else size.most - num_before
    return " " + repeat(f"{comma} {item}", max(0, size.least - num_before), most)


def _in_order(
    rules: Rules, listed: list[str], is_required: list[bool], comma: str
) -> tuple[str, str]:
    """The rules for one or more of the members, and for those after some other member."""
    if all(is_required):
        first = rules.rule(f" {comma} ".join(listed))
        return first, f"{comma} {first}"
    first, rest, may_end = "", NOTHING, True
    for member, must_stay in zip(reversed(listed), reversed(is_required), strict=True):
        skipped = f" | {first}" if first and not must_stay else ""
        first, may_end = rules.rule(f"{member} {rest}{skipped}"), may_end and not must_stay
        rest = f"({comma} {first}){'?' if may_end else ''}"
    return first, rest


def _in_any_order(
    rules: Rules, listed: list[str], num_required: int, size: Length, comma: str
) -> tuple[str, str]:
    """As `_in_order`. The required members come first in `listed`."""
    key, following = rules.new_name(), rules.new_name()
    most = len(listed) if size.most is None else size.most
    options = []
    for bit, member in enumerate(listed):
        is_due = f"bit_clear({bit})"
        if bit >= num_required and most < len(listed):  # leave room for the required ones
            is_due = f"and({is_due}, bit_count_lt([{num_required}:64], {most - num_required}))"
        options.append(f"{rules.rule(member)} {following}::set_bit({bit}) %if {is_due}")
    is_whole = f"bit_count_ge(_, {size.least})"
    if num_required:
        is_whole = f"and(is_ones([0:{num_required}]), {is_whole})"
    rules.define(f"{key}::_", "\n  | ".join(options))
    rules.define(
        f"{following}::_", f'"" %if {is_whole}\n  | {comma} {key}::_ %if bit_count_lt(_, {most})'
    )
    return f"{key}::0x0", f"{following}::0x0"
