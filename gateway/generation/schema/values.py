"""The values that a schema allows, with every `$ref`, `allOf` and `anyOf` worked out.

`{"type": ["integer", "null"], "minimum": 1}` is

    Values([Word(None), Numbers(is_integer=True, low=Bound(1))])
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from fractions import Fraction
from typing import Any, NamedTuple, TypeAlias

from gateway.generation.schema.language import Language
from gateway.generation.schema.patterns import Pattern


@dataclass(eq=False)
class Values:
    """A value is of any one of these kinds. A recursive schema's holds itself, further down."""

    kinds: list["ValueKind"] = field(default_factory=list)

    def allow(self, value: Any) -> bool:
        return any(kind.allow(value) for kind in self.kinds)

    @property
    def objects(self) -> list["Objects"]:
        return [kind for kind in self.kinds if isinstance(kind, Objects)]


class Length(NamedTuple):
    """Of a string, an array or an object."""

    least: int = 0
    most: int | None = None

    def allows(self, size: int) -> bool:
        return self.least <= size and (self.most is None or size <= self.most)


class Bound(NamedTuple):
    value: Decimal
    is_exclusive: bool = False


@dataclass(frozen=True)
class Word:
    value: bool | None

    def allow(self, value: Any) -> bool:
        return value is self.value


@dataclass(frozen=True, kw_only=True)
class Numbers:
    is_integer: bool = False
    low: Bound | None = None
    high: Bound | None = None
    step: Decimal | None = None
    choices: frozenset[Decimal] | None = None  # where set, it says all

    def allow(self, value: Any) -> bool:
        if isinstance(value, bool) or not isinstance(value, int | float | Decimal):
            return False
        number = Decimal(str(value))
        if self.choices is not None:
            return number in self.choices
        steps = [step for step in (self.step, int(self.is_integer)) if step]
        return (
            are_in_order(self.low, Bound(number))
            and are_in_order(Bound(number), self.high)
            and all(Fraction(number) % Fraction(step) == 0 for step in steps)
        )

    @property
    def has_odd_step(self) -> bool:
        """Its multiples cannot be told by their last digits."""
        return self.step is not None and period_of(self.step) is None

    def as_schema(self) -> dict[str, Any]:
        schema: dict[str, Any] = {"type": "integer" if self.is_integer else "number"}
        limits = {"multipleOf": self.step}
        if self.low:
            limits["exclusiveMinimum" if self.low.is_exclusive else "minimum"] = self.low.value
        if self.high:
            limits["exclusiveMaximum" if self.high.is_exclusive else "maximum"] = self.high.value
        return schema | {key: float(limit) for key, limit in limits.items() if limit is not None}


def period_of(step: Decimal) -> int | None:
    """The first power of ten that the step divides, if one comes soon: 0 for 0.25, None for 3."""
    powers = range(step.adjusted(), step.adjusted() + 4)
    return next((power for power in powers if Fraction(10) ** power % Fraction(step) == 0), None)


def are_in_order(low: Bound | None, high: Bound | None) -> bool:
    """Whether any number lies between them."""
    if low is None or high is None:
        return True
    return low.value < high.value if low.is_exclusive or high.is_exclusive else low <= high


@dataclass(frozen=True, kw_only=True)
class Strings:
    size: Length = field(default_factory=Length)
    patterns: tuple[Pattern, ...] = ()
    # For an object's further keys: not those that it describes in another way.
    other_patterns: tuple[Pattern, ...] = ()
    other_texts: tuple[str, ...] = ()
    choices: tuple[str, ...] | None = None  # where set, it says all

    def allow(self, value: Any) -> bool:
        if not isinstance(value, str):
            return False
        if self.choices is not None:
            return value in self.choices
        return (
            self.size.allows(len(value))
            and value not in self.other_texts
            and all(pattern.matches(value) for pattern in self.patterns)
            and not any(pattern.matches(value) for pattern in self.other_patterns)
        )


ANY_STRING = Strings()


@dataclass(frozen=True, eq=False, kw_only=True)
class Arrays:
    first: Sequence[Values]  # by position
    rest: Values
    size: Length

    def item(self, index: int) -> Values:
        return self.first[index] if index < len(self.first) else self.rest

    def allow(self, value: Any) -> bool:
        return (
            isinstance(value, list)
            and self.size.allows(len(value))
            and all(self.item(index).allow(each) for index, each in enumerate(value))
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class Objects:
    listed: dict[str, Values]  # in the schema's order
    required: frozenset[str]
    further: Sequence[tuple[Strings, Values]]  # other keys, and their values
    size: Length
    is_narrowed: bool = False  # the schema allows more keys than these

    def member(self, key: str) -> Values:
        if key in self.listed:
            return self.listed[key]
        return next((values for keys, values in self.further if keys.allow(key)), Values())

    def allow(self, value: Any) -> bool:
        return (
            isinstance(value, dict)
            and self.size.allows(len(value))
            and self.required <= value.keys()
            and all(self.member(key).allow(each) for key, each in value.items())
        )


ValueKind: TypeAlias = Word | Numbers | Strings | Language | Arrays | Objects
