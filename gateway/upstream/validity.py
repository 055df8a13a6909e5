"""Says whether a JSON text surely breaks a schema. A keyword that it does not know passes."""

import json
import operator
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

from adapters.system.helpers import stop_if_abandoned

TYPE_NAMES = {
    type(None): {"null"},
    bool: {"boolean"},
    int: {"integer", "number"},
    float: {"number"},
    str: {"string"},
    list: {"array"},
    dict: {"object"},
}
BOUNDS = {
    "minimum": operator.ge,
    "maximum": operator.le,
    "exclusiveMinimum": operator.gt,
    "exclusiveMaximum": operator.lt,
}
SIZES: dict[type, str] = {str: "Length", list: "Items", dict: "Properties"}  # as in maxItems


def breaks(text: str, schema: dict[str, Any]) -> bool:
    """It blocks."""
    try:
        return not _Judge(schema).fits(json.loads(text), schema)
    except json.JSONDecodeError:
        return True
    except (AttributeError, LookupError, TypeError, ValueError, RecursionError):
        return False  # a schema that is past our reading, and that the engine took


class _Judge:
    def __init__(self, root: dict[str, Any]) -> None:
        self._root = root
        self._verdicts: dict[tuple[int, int], bool] = {}  # or nested anyOf takes exponential time

    def fits(self, value: Any, schema: Any) -> bool:
        if isinstance(schema, bool):
            return schema
        if (key := (id(value), id(schema))) not in self._verdicts:
            stop_if_abandoned()
            self._verdicts[key] = all(_own_tests(value, schema)) and all(self._inner(value, schema))
        return self._verdicts[key]

    def _inner(self, value: Any, schema: dict[str, Any]) -> Iterator[bool]:
        if "$ref" in schema:
            yield self.fits(value, self._target(schema["$ref"]))
        yield from (self.fits(value, each) for each in schema.get("allOf", ()))
        for keyword in schema.keys() & {"anyOf", "oneOf"}:
            yield any(self.fits(value, each) for each in schema[keyword])
        if isinstance(value, list):
            firsts = schema.get("prefixItems", [])
            yield from map(self.fits, value, firsts)
            yield from (self.fits(item, schema.get("items", True)) for item in value[len(firsts) :])
        if isinstance(value, dict):
            named = schema.get("properties", {})
            others = "patternProperties" in schema or schema.get("additionalProperties", True)
            yield from (self.fits(item, named.get(name, others)) for name, item in value.items())

    def _target(self, reference: str) -> Any:
        document, *steps = unquote(reference).split("/")
        if document != "#":
            return True
        target: Any = self._root
        for step in steps:
            name = step.replace("~1", "/").replace("~0", "~")
            target = target[int(name) if isinstance(target, list) else name]
        return target


def _own_tests(value: Any, schema: dict[str, Any]) -> Iterator[bool]:
    kind = int if isinstance(value, float) and value.is_integer() else type(value)
    if wanted := schema.get("type"):
        is_excused = value is None and bool(schema.get("nullable"))
        names = [wanted] if isinstance(wanted, str) else wanted
        yield is_excused or not TYPE_NAMES[kind].isdisjoint(names)
    yield value in schema.get("enum", [value]) and value == schema.get("const", value)
    if kind in (int, float):
        bounds = {key: schema[key] for key in BOUNDS if type(schema.get(key)) in (int, float)}
        yield from (BOUNDS[key](value, bound) for key, bound in bounds.items())
    if unit := SIZES.get(kind):
        yield schema.get(f"min{unit}", 0) <= len(value) <= schema.get(f"max{unit}", len(value))
    if kind is dict:
        yield from (name in value for name in schema.get("required", ()))
