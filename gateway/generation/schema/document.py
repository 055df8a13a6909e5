"""A schema as its caller wrote it: its keywords checked, and its references followed."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias
from urllib.parse import unquote

from adapters.errors import GrammarError
from adapters.system.helpers import stop_if_abandoned

Schema: TypeAlias = dict[str, Any]

MAX_STEPS = 500_000  # unions inside `allOf` multiply, so a short schema can stand for a huge one
MAX_REF_DEPTH = 64
TYPES = ("null", "boolean", "integer", "number", "string", "array", "object")
UNENFORCEABLE = """not if contains uniqueItems dependencies dependentRequired dependentSchemas
    unevaluatedItems unevaluatedProperties $dynamicRef $recursiveRef""".split()
MAY_LIST_KEYS = ("if", "dependencies", "dependentSchemas", "$dynamicRef", "$recursiveRef")

# Without a word on other keys, an object gets only those that it lists. This is that word, for
# where the schema's author had more keys in mind than one branch shows.
OPEN: Schema = {"additionalProperties": True}


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _is_count(value: Any) -> bool:
    return _is_number(value) and value >= 0 and value % 1 == 0


def _is_a(*kinds: type) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, kinds)


def _is_filled_list(value: Any) -> bool:
    return isinstance(value, list) and bool(value)


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


# The keywords that say something of a value itself, and what each must hold.
KEYWORDS: dict[str, Callable[[Any], bool]] = {
    "type": lambda value: bool(value) and all(each in TYPES for each in as_list(value)),
    "const": lambda _: True,
    "enum": _is_filled_list,
    "multipleOf": lambda value: _is_number(value) and value > 0,
    "items": _is_a(dict, bool, list),
    "prefixItems": _is_a(list),
    "required": lambda value: isinstance(value, list) and all(isinstance(k, str) for k in value),
    "discriminator": lambda _: True,
    **dict.fromkeys(("minimum", "maximum"), _is_number),
    **dict.fromkeys(("exclusiveMinimum", "exclusiveMaximum"), _is_a(int, float)),
    **dict.fromkeys(("minLength", "maxLength", "minItems", "maxItems"), _is_count),
    **dict.fromkeys(("minProperties", "maxProperties"), _is_count),
    **dict.fromkeys(("pattern", "format"), _is_a(str)),
    **dict.fromkeys(("properties", "patternProperties"), _is_a(dict)),
    **dict.fromkeys(
        ("additionalProperties", "additionalItems", "propertyNames"), _is_a(dict, bool)
    ),
}
JOINS = {
    "$ref": _is_a(str),
    "allOf": _is_a(list),
    "anyOf": _is_filled_list,
    "oneOf": _is_filled_list,
}


@dataclass(frozen=True)
class Branch:
    """One way through a schema's unions. A value on it fits all of these parts."""

    parts: tuple[Schema, ...] = ()  # they hold only `KEYWORDS`
    picks: tuple[tuple[int, int], ...] = ()  # each `oneOf` on the way, and the option taken

    def all(self, keyword: str) -> list[Any]:
        return [part[keyword] for part in self.parts if keyword in part]


class Document:
    def __init__(self, root: Schema, is_strict: bool) -> None:
        self._root, self.is_strict = root, is_strict
        self._steps = 0
        # By `id`. Each holds its node too, so that no other can come to have that id.
        self._checked: dict[int, tuple[Schema, Schema, Schema]] = {}
        self._anchors: dict[str, Schema] | None = None

    def give_up(self, reason: str) -> None:
        """Where this returns, the caller goes on as if that part of the schema were not there."""
        if self.is_strict:
            raise GrammarError(reason)

    def spend(self, steps: int) -> None:
        stop_if_abandoned()
        self._steps += steps
        if self._steps > MAX_STEPS:
            raise GrammarError("its unions and references combine in too many ways")

    def branches(self, nodes: Sequence[Any], path: tuple[int, ...] = ()) -> list[Branch]:
        """The ways to fit all of these nodes. `path` has the nodes that led here."""
        branches = [Branch()]
        for node in nodes:
            branches = self._both(branches, self._branches_of(node, path))
        return branches

    def _branches_of(self, node: Any, path: tuple[int, ...]) -> list[Branch]:
        if not isinstance(node, dict):
            if not isinstance(node, bool):
                self.give_up(f"{_brief(node)} stands where a schema should")
            return [] if node is False else [Branch()]
        if id(node) in path or len(path) > MAX_REF_DEPTH:
            self.give_up(f"its references go round in a circle, or more than {MAX_REF_DEPTH} deep")
            return [Branch()]
        path = (*path, id(node))
        own, joins = self._check(node)
        targets = [self._target(joins["$ref"])] if "$ref" in joins else []
        branches = [Branch((own,) if own else ())]
        branches = self._both(branches, self.branches([*targets, *joins.get("allOf", ())], path))
        for keyword in ("anyOf", "oneOf"):
            if keyword in joins:
                branches = self._both(branches, list(self._union(keyword, joins[keyword], path)))
        return branches

    def _union(self, keyword: str, options: list[Any], path: tuple[int, ...]) -> Iterator[Branch]:
        for index, option in enumerate(options):
            pick = ((id(options), index),) if keyword == "oneOf" else ()
            for branch in self._branches_of(option, path):
                yield Branch(branch.parts, branch.picks + pick)

    def _both(self, firsts: list[Branch], seconds: list[Branch]) -> list[Branch]:
        joined = []
        # With `name` and any of `email` or `phone`, an object may have all three.
        is_mixed = len(firsts) * len(seconds) > 1 and all(map(_lists_keys, (firsts, seconds)))
        for first in firsts:
            for second in seconds:
                self.spend(1 + (len(first.parts) + len(second.parts)) // 4)
                parts = {id(part): part for part in first.parts + second.parts + (OPEN,) * is_mixed}
                joined.append(Branch(tuple(parts.values()), first.picks + second.picks))
        return joined

    def _check(self, node: Schema) -> tuple[Schema, Schema]:
        """Its sound `KEYWORDS`, and its sound `JOINS`. Any other key is a note for people."""
        if id(node) not in self._checked:
            own, joins = self._sound(node, KEYWORDS), self._sound(node, JOINS)
            for keyword in UNENFORCEABLE:
                if keyword in node and (keyword, node[keyword]) != ("uniqueItems", False):
                    self.give_up(f"no grammar can hold to '{keyword}'")
                    own = OPEN | own if keyword in MAY_LIST_KEYS else own
            self._checked[id(node)] = node, own, joins
        return self._checked[id(node)][1:]

    def _sound(self, node: Schema, checks: dict[str, Callable[[Any], bool]]) -> Schema:
        sound = {}
        for keyword, value in node.items():
            if keyword in checks and checks[keyword](value):
                sound[keyword] = value
            elif keyword in checks:
                self.give_up(f"'{keyword}' cannot be {_brief(value)}")
        return sound

    def _target(self, reference: str) -> Any:
        if not reference.startswith("#"):
            self.give_up("a $ref must start with '#'. Put what it names in $defs")
            return OPEN
        anchor, *steps = unquote(reference[1:]).split("/")
        try:
            node: Any = self._anchor(anchor) if anchor else self._root
            for step in steps:
                key = step.replace("~1", "/").replace("~0", "~")
                node = node[int(key) if isinstance(node, list) else key]
        except (LookupError, TypeError, ValueError):
            self.give_up(f"the $ref {_brief(reference)} names nothing in the schema")
            return OPEN
        return node

    def _anchor(self, name: str) -> Schema:
        if self._anchors is None:
            self._anchors = {
                str(node.get("$anchor") or node.get("$id")).removeprefix("#"): node
                for node in walk(self._root)
            }
        return self._anchors[name]


def _lists_keys(branches: list[Branch]) -> bool:
    return any(branch.all("properties") for branch in branches)


def walk(schema: Schema) -> Iterator[Schema]:
    """The schema and all those in it, but no data (`const`, `default`) that looks like one."""
    named = ("properties", "patternProperties", "$defs", "definitions")
    unnamed = ("items", "prefixItems", "additionalProperties", "propertyNames", *JOINS)
    pending: list[Any] = [schema]
    while pending:
        node = pending.pop()
        if isinstance(node, list):
            pending += node
        elif isinstance(node, dict):
            yield node
            pending += [node[key] for key in unnamed if key in node]
            pending += [
                list(node[key].values()) for key in named if isinstance(node.get(key), dict)
            ]


def _brief(value: Any) -> str:
    return repr(value)[:80]
