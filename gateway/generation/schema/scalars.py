"""The numbers and the strings that one branch of a schema allows."""

import math
from dataclasses import replace
from decimal import Decimal
from fractions import Fraction

from adapters.errors import GrammarError
from adapters.text import regular
from gateway.generation.schema.document import Branch, Document
from gateway.generation.schema.formats import FORMATS, FREE_FORMATS
from gateway.generation.schema.patterns import Pattern, read_pattern
from gateway.generation.schema.values import Bound, Length, Numbers, Strings, are_in_order

NEVER_REACHED = 10_000_000  # no reply has this many characters, so such a limit says nothing
MAX_BOUND_DIGITS = 40


def size_of(branch: Branch, unit: str) -> Length:
    """`unit` is Length, Items or Properties."""
    most = int(min(branch.all(f"max{unit}"), default=NEVER_REACHED))
    least = int(max(branch.all(f"min{unit}"), default=0))
    return Length(min(least, NEVER_REACHED), most if most < NEVER_REACHED else None)


def numbers_of(branch: Branch, is_integer: bool, document: Document) -> Numbers | None:
    lows, highs = _bounds(branch, "minimum", document), _bounds(branch, "maximum", document)
    low = max(lows, default=None)
    high = min(highs, key=lambda bound: (bound.value, not bound.is_exclusive), default=None)
    if is_integer and low:
        low = Bound(Decimal(_steps_to(low, Fraction(1))))
    if not are_in_order(low, high):
        return None
    numbers = Numbers(is_integer=is_integer, low=low, high=high)
    if not (steps := [Fraction(str(step)) for step in branch.all("multipleOf")]):
        return numbers
    steps += [Fraction(1)] if is_integer else []
    numerator = math.lcm(*(step.numerator for step in steps))
    denominator = math.gcd(*(step.denominator for step in steps))
    stepped = replace(numbers, step=Decimal(numerator) / denominator)
    if low and not stepped.allow(_first_multiple(Fraction(numerator, denominator), low)):
        return None
    if stepped.has_odd_step and (fault := regular.fault_of_numbers(stepped.as_schema())):
        document.give_up(f"'multipleOf' does not work here: {fault}")
        return numbers
    return stepped


def _steps_to(low: Bound, step: Fraction) -> int:
    """From 0 to the first multiple of the step that the bound allows."""
    count = Fraction(low.value) / step
    return math.floor(count) + 1 if low.is_exclusive else math.ceil(count)


def _first_multiple(step: Fraction, low: Bound) -> Decimal:
    first = step * _steps_to(low, step)
    return Decimal(first.numerator) / first.denominator


def _bounds(branch: Branch, keyword: str, document: Document) -> list[Bound]:
    bounds = []
    for part in branch.parts:
        exclusive = part.get(f"exclusive{keyword.title()}", False)
        if not isinstance(exclusive, bool):  # in older drafts, it is a flag on the other keyword
            bounds.append(Bound(Decimal(str(exclusive)), True))
        if keyword in part:
            bounds.append(Bound(Decimal(str(part[keyword])), exclusive is True))
    short = [bound for bound in bounds if len(bound.value.as_tuple().digits) <= MAX_BOUND_DIGITS]
    if short != bounds:
        document.give_up(f"a {keyword} has more than {MAX_BOUND_DIGITS} digits")
    return short


def strings_of(branch: Branch, document: Document) -> Strings | None:
    sources = branch.all("pattern")
    for name in branch.all("format"):
        if name in FORMATS:
            sources.append(FORMATS[name])
        elif name not in FREE_FORMATS and not branch.all("pattern"):  # a pattern says what it is
            document.give_up(f"the format {name[:80]!r} is unknown, and has no 'pattern' beside it")
    patterns = (pattern_of(source, document) for source in dict.fromkeys(sources))
    strings = Strings(size=size_of(branch, "Length"), patterns=tuple(filter(None, patterns)))
    try:
        return strings if has_any(strings, document) else None
    except GrammarError as error:
        document.give_up(str(error))
        return replace(strings, patterns=())


def pattern_of(source: str, document: Document) -> Pattern | None:
    try:
        pattern = read_pattern(source)
    except GrammarError as error:
        document.give_up(str(error))
        return None
    document.spend(len(pattern.regex) // 20)
    return pattern


def has_any(strings: Strings, document: Document) -> bool:
    """A grammar that offered a string that cannot be written would lead the model to a dead end."""
    least, most = strings.size
    if not strings.patterns and not strings.other_patterns:
        return strings.size.allows(least)
    document.spend(20)
    size = f"(?s:.{{{least},{'' if most is None else most}}})"
    wanted = (size, *(pattern.regex for pattern in strings.patterns))
    unwanted = tuple(pattern.regex for pattern in strings.other_patterns)
    return strings.size.allows(least) and regular.has_match(wanted, unwanted)
