"""Works out the `Values` of a schema."""

import json
from collections.abc import Hashable, Iterator, Sequence
from decimal import Decimal
from itertools import combinations
from typing import Any

from adapters.errors import GrammarError
from gateway.contract.requests import NO_PARAMETERS, TEXT_ARGUMENT, Tool
from gateway.generation.schema import scalars
from gateway.generation.schema.document import JOINS, TYPES, Branch, Document, Schema, as_list
from gateway.generation.schema.language import read_language
from gateway.generation.schema.objects import objects_of
from gateway.generation.schema.overlap import are_apart, are_distinct_choices
from gateway.generation.schema.values import (
    Arrays,
    Length,
    Numbers,
    Objects,
    Strings,
    ValueKind,
    Values,
    Word,
)

IS_OBJECT = {"type": "object"}
OTHER_KEYS = ("required", "patternProperties", "propertyNames", "minProperties", *JOINS)
HOLD_SCHEMAS = ("properties", "additionalProperties", "patternProperties", "items", "prefixItems")
MAX_RECURSION = 20  # definitions may lead to one another for longer than Python's stack lasts
NOTHING_FITS = "no value fits it: compare its minimum and maximum, its types and its required keys"


def read_schema(schema: Schema) -> Values:
    return _SchemaReader(schema, is_strict=True).whole([schema])


def read_parameters(tool: Tool) -> Values:
    """Unless the tool is strict, a keyword that cannot be enforced is left out."""
    if tool.grammar:
        listed = {TEXT_ARGUMENT: Values([read_language(tool.grammar)])}
        return Values(
            [Objects(listed=listed, required=frozenset(listed), further=(), size=Length())]
        )
    schema = tool.parameters or NO_PARAMETERS
    if schema.get("properties") == {} and not any(map(schema.get, OTHER_KEYS)):
        schema = {"additionalProperties": False} | schema
    return _SchemaReader(schema, tool.strict).whole([schema, IS_OBJECT])


class _SchemaReader:
    def __init__(self, root: Schema, is_strict: bool) -> None:
        self._document = Document(root, is_strict)
        # By the ids of a branch's parts, so that a definition is read once, and can hold itself.
        self._known: dict[Hashable, Values] = {}
        self._kept: list[Branch] = []  # so that those ids stay taken
        self._unfinished: set[Values] = set()
        self._depth = 0
        self._postponed: list[tuple[Values, list[Branch]]] = []
        self._rivals: list[tuple[list[ValueKind], list[ValueKind]]] = []  # two options of a `oneOf`

    def whole(self, nodes: Sequence[Any]) -> Values:
        if (values := self._values(nodes)) is None:
            self._document.give_up(NOTHING_FITS)
            values = self._values([IS_OBJECT])
            assert values is not None
        while self._postponed:
            late, branches = self._postponed.pop()
            self._fill(late, branches)
            if not late.kinds and not self._document.is_strict:
                self._fill(late, [Branch()])
        if not all(are_apart(*pair, self._document.spend) for pair in self._rivals):
            raise GrammarError("the options of a 'oneOf' may overlap. Use 'anyOf'")
        return values

    def _values(self, nodes: Sequence[Any]) -> Values | None:
        """What fits all of these nodes. None if nothing does."""
        branches = self._document.branches(nodes)
        key = tuple((tuple(map(id, branch.parts)), branch.picks) for branch in branches)
        if key not in self._known:
            self._kept += branches
            values = self._known[key] = Values()
            self._unfinished.add(values)
            goes_deeper = any(each.all(keyword) for each in branches for keyword in HOLD_SCHEMAS)
            if goes_deeper and self._depth >= MAX_RECURSION:
                self._postponed.append((values, branches))
            else:
                self._fill(values, branches)
        values = self._known[key]
        return values if values.kinds or values in self._unfinished else None

    def _fill(self, values: Values, branches: list[Branch]) -> None:
        self._depth += 1
        kinds = [list(self._kinds(branch)) for branch in branches]
        self._depth -= 1
        values.kinds += dict.fromkeys(kind for own in kinds for kind in own)
        self._unfinished.discard(values)
        self._note_rivals(branches, kinds)

    def _inner(self, nodes: Sequence[Any]) -> Values | None:
        """Of an item or a member. Unless strict, one that contradicts itself may be anything."""
        values = self._values(nodes)
        # Two nodes that contradict each other rule out an option of a union, and `false` is meant.
        demands = [node for node in nodes if node is not True]
        is_mistake = values is None and len(demands) == 1 and demands[0] is not False
        return self._values([]) if is_mistake and not self._document.is_strict else values

    def _note_rivals(self, branches: list[Branch], kinds: list[list[ValueKind]]) -> None:
        picked = [(dict(b.picks), own) for b, own in zip(branches, kinds, strict=True) if b.picks]
        if not self._document.is_strict or are_distinct_choices([own for _, own in picked]):
            return
        self._document.spend(len(picked) ** 2 // 8)
        for (picks, own), (other_picks, others) in combinations(picked, 2):
            if any(other_picks.get(union, option) != option for union, option in picks.items()):
                self._rivals.append((own, others))

    def _kinds(self, branch: Branch) -> Iterator[ValueKind]:
        self._document.spend(len(branch.parts))
        types = set(TYPES)
        for named in map(as_list, branch.all("type")):
            types &= {*named, "integer"} if "number" in named else set(named)
        if (choices := _choices(branch)) is not None:
            yield from self._chosen(branch, types, choices)
            return
        yield from self._scalars(branch, types)
        if "array" in types and (arrays := self._arrays(branch)):
            yield arrays
        if "object" in types and (objects := objects_of(branch, self._document, self._inner)):
            yield objects

    def _scalars(self, branch: Branch, types: set[str]) -> Iterator[ValueKind]:
        if "null" in types:
            yield Word(None)
        if "boolean" in types:
            yield from (Word(True), Word(False))
        is_integer = "number" not in types
        if "integer" in types and (
            numbers := scalars.numbers_of(branch, is_integer, self._document)
        ):
            yield numbers
        if "string" in types and (strings := scalars.strings_of(branch, self._document)):
            yield strings

    def _chosen(self, branch: Branch, types: set[str], choices: list[Any]) -> Iterator[ValueKind]:
        """The values of an `enum` or a `const` that also fit the keywords beside it."""
        self._document.spend(len(choices) * (10 if branch.all("pattern") else 1))
        for kind in self._scalars(branch, types):
            if not (fitting := list(filter(kind.allow, choices))):
                continue
            if isinstance(kind, Strings):
                yield Strings(choices=tuple(fitting))
            elif isinstance(kind, Numbers):
                numbers = frozenset(Decimal(str(each)) for each in fitting)
                yield Numbers(choices=numbers, is_integer=kind.is_integer)
            else:
                yield kind
        for choice in choices:
            kind_of: ValueKind | None = None
            if isinstance(choice, list) and "array" in types:
                kind_of = self._arrays(Branch((_exactly(choice), *branch.parts)))
            elif isinstance(choice, dict) and "object" in types:
                exact = Branch((_exactly(choice), *branch.parts))
                kind_of = objects_of(exact, self._document, self._inner)
            if kind_of:
                yield kind_of

    def _arrays(self, branch: Branch) -> Arrays | None:
        layouts = [_positions(part) for part in branch.parts]
        size = scalars.size_of(branch, "Items")
        num_first = max((len(first) for first, _ in layouts), default=0)
        items = []  # those that have a position of their own, and then any later one
        for index in range(num_first + 1):
            nodes = [first[index] if index < len(first) else rest for first, rest in layouts]
            if (values := self._inner(nodes)) is None:
                size = Length(size.least, index if size.most is None else min(index, size.most))
                items.append(Values())
                break
            items.append(values)
        arrays = Arrays(first=items[:-1], rest=items[-1], size=size)
        return arrays if size.allows(size.least) else None


def _positions(part: Schema) -> tuple[list[Any], Any]:
    """The schemas of an array's first items, and of the rest."""
    if isinstance(part.get("items"), list):  # as older drafts say it
        return part["items"], part.get("additionalItems", True)
    return part.get("prefixItems", []), part.get("items", True)


def _choices(branch: Branch) -> list[Any] | None:
    lists = branch.all("enum") + [[value] for value in branch.all("const")]
    if not lists:
        return None
    others = [set(map(_identity, each)) for each in lists[1:]]
    unique = {_identity(value): value for value in lists[0]}
    return [value for key, value in unique.items() if all(key in other for other in others)]


def _identity(value: Any) -> Any:
    """Equal for 1 and 1.0, but not for 1 and true."""
    return value if type(value) in (int, float) else json.dumps(value, sort_keys=True)


def _exactly(value: list[Any] | dict[str, Any]) -> Schema:
    if isinstance(value, list):
        items = [{"const": each} for each in value]
        return {"prefixItems": items, "items": False, "minItems": len(value)}
    properties = {key: {"const": each} for key, each in value.items()}
    return {"properties": properties, "required": list(value), "additionalProperties": False}
