"""Conditions on a file's attributes, as OpenAI writes them."""

import operator
from collections.abc import Mapping
from typing import Literal, TypeAlias

from msgspec import Struct

Scalar: TypeAlias = str | int | float | bool

MAX_CONDITIONS, MAX_VALUES = 100, 1000
ORDERS = {"gt": operator.gt, "gte": operator.ge, "lt": operator.lt, "lte": operator.le}


class Filter(Struct, omit_defaults=True, dict=True):
    """A value of another type, or an absent one, is neither equal, nor less, nor greater."""

    type: Literal["eq", "ne", "gt", "gte", "lt", "lte", "in", "nin", "and", "or"]
    key: str | None = None
    value: Scalar | list[Scalar] | None = None
    filters: "list[Filter] | None" = None

    def __post_init__(self) -> None:
        if self.type in ("and", "or"):
            if self.filters is None:
                raise ValueError(f"'{self.type}' needs 'filters'")
        elif self.key is None or self.value is None:
            raise ValueError(f"'{self.type}' needs a 'key' and a 'value'")
        elif isinstance(self.value, list) != (self.type in ("in", "nin")):
            raise ValueError("'in' and 'nin' take a list as their 'value', and no other type does")
        values = self.value if isinstance(self.value, list) else [self.value]
        self._size: int = 1 + sum(each._size for each in self.filters or ())
        if self._size > MAX_CONDITIONS or len(values) > MAX_VALUES:
            raise ValueError(f"give at most {MAX_CONDITIONS} conditions, of {MAX_VALUES} values")
        self._values = set(map(_typed, values))

    def allows(self, attributes: Mapping[str, Scalar]) -> bool:
        if self.type in ("and", "or"):
            verdicts = (each.allows(attributes) for each in self.filters or ())
            return all(verdicts) if self.type == "and" else any(verdicts)
        own = _typed(attributes.get(self.key or ""))
        if self.type not in ORDERS:
            return (own in self._values) == (self.type in ("eq", "in"))
        [bound] = self._values
        return own[0] is bound[0] and bool(ORDERS[self.type](own, bound))


def _typed(value: Scalar | None) -> tuple[type, Scalar | None]:
    """To Python, true equals 1."""
    return float if type(value) is int else type(value), value
