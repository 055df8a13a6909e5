"""The objects that one branch of a schema allows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

from adapters.errors import GrammarError
from gateway.generation.schema import scalars
from gateway.generation.schema.document import OPEN, Branch, Document, Schema
from gateway.generation.schema.patterns import Pattern
from gateway.generation.schema.values import ANY_STRING, Length, Objects, Strings, Values

Read: TypeAlias = Callable[[Sequence[Any]], Values | None]  # what fits all of some nodes

MAX_PROPERTIES = 500  # the time to compile grows faster than this
MAX_UNORDERED = 64  # a grammar remembers which keys were written in the bits of one integer
IS_STRING = {"type": "string"}
OPENS = ("additionalProperties", "patternProperties", "propertyNames")


def objects_of(branch: Branch, document: Document, read: Read) -> Objects | None:
    names = _names(branch, read)
    if (patterns := _patterns(branch, document)) is None:  # so any other key may be one of theirs
        parts = (part | OPEN if "patternProperties" in part else part for part in branch.parts)
        branch, patterns = Branch(tuple(parts)), {}
    keys = [key for properties in branch.all("properties") for key in properties]
    required = [key for each in branch.all("required") for key in each]
    # Pydantic leaves a union's tag out of `required` if it has a default. The options then overlap.
    tags = [each.get("propertyName") for each in branch.all("discriminator") if type(each) is dict]
    required += [tag for tag in tags if tag in keys]
    size = scalars.size_of(branch, "Properties")

    # Still valid, and the model cannot ramble on in keys of its own.
    is_closed = bool(keys) and size.least <= len(set(keys)) and not any(map(branch.all, OPENS))
    # Keys that `propertyNames` gives as an enum are as good as listed, and then come only once.
    choices = [choice for each in names for choice in each.choices or ()]
    if all(each.choices for each in names) and len(choices) <= MAX_UNORDERED:
        keys, is_closed = keys + choices, True
    keys = list(dict.fromkeys(keys + required))
    if len(keys) > MAX_PROPERTIES:
        raise GrammarError(f"an object has more than {MAX_PROPERTIES} properties")

    listed = {}
    for key in keys:
        document.spend(len(patterns) * 20)
        matched = [source for source, pattern in patterns.items() if pattern.matches(key)]
        values = read([node for part in branch.parts for node in _about(part, key, matched)])
        is_mistake = values is None and key in required and len(branch.all("properties")) == 1
        if is_mistake and not document.is_strict:  # it both demands the key and forbids it
            values = read([])
        if values and any(each.allow(key) for each in names):
            listed[key] = values
    if not listed.keys() >= set(required):
        return None

    names = [] if is_closed else [_without(each, keys) for each in names]
    objects = Objects(
        listed=listed,
        required=frozenset(required),
        further=list(_further(branch, names, patterns, document, read)),
        size=size,
        is_narrowed=len(patterns) > 1 or (is_closed and not choices),
    )
    return _countable(objects, document)


def _names(branch: Branch, read: Read) -> list[Strings]:
    """What any key must be."""
    if not (nodes := branch.all("propertyNames")):
        return [ANY_STRING]
    values = read([*nodes, IS_STRING])
    return [kind for kind in values.kinds if isinstance(kind, Strings)] if values else []


def _patterns(branch: Branch, document: Document) -> dict[str, Pattern] | None:
    """None if one of them cannot be enforced."""
    patterns = {}
    for source in (source for each in branch.all("patternProperties") for source in each):
        if (pattern := scalars.pattern_of(source, document)) is None:
            return None
        patterns[source] = pattern
    return patterns


def _about(part: Schema, key: str | None, matched: Sequence[str]) -> list[Any]:
    """What this part demands of the value of a key that matches these patterns."""
    by_name, by_pattern = part.get("properties", {}), part.get("patternProperties", {})
    nodes = [by_name[key]] if key in by_name else []
    nodes += [by_pattern[source] for source in matched if source in by_pattern]
    return nodes or [part.get("additionalProperties", True)]


def _without(names: Strings, keys: list[str]) -> Strings:
    if names.choices is None:
        return replace(names, other_texts=tuple(keys))
    return Strings(choices=tuple(choice for choice in names.choices if choice not in keys))


def _further(
    branch: Branch,
    names: list[Strings],
    patterns: dict[str, Pattern],
    document: Document,
    read: Read,
) -> Iterator[tuple[Strings, Values]]:
    """Keys that are not listed: those that match no pattern, and those that match just one."""
    for matched in [[], *([source] for source in patterns)] if names else []:
        document.spend(len(patterns) * 20)
        values = read([node for part in branch.parts for node in _about(part, None, matched)])
        own = tuple(patterns[source] for source in matched)
        others = tuple(pattern for pattern in patterns.values() if pattern not in own)
        for each in names if values else ():
            keys = replace(each, patterns=each.patterns + own, other_patterns=others, choices=None)
            if each.choices is not None:
                keys = Strings(choices=tuple(filter(keys.allow, each.choices)))
            if values and keys.choices != () and scalars.has_any(keys, document):
                yield keys, values


def _countable(objects: Objects, document: Document) -> Objects | None:
    """A grammar can count optional keys or further ones, but not both together."""
    least, most = objects.size
    num_required, num_listed = len(objects.required), len(objects.listed)
    if not objects.size.allows(max(least, num_required)):
        return None
    if not objects.further and least > num_listed:
        return None
    least = least if least > num_required else 0
    most = None if not objects.further and objects.size.allows(num_listed) else most
    has_optional = num_required < num_listed
    if (
        has_optional
        and (least or most is not None)
        and (objects.further or num_listed > MAX_UNORDERED)
    ):
        document.give_up(
            "minProperties and maxProperties need an object that lists at most "
            f"{MAX_UNORDERED} keys and takes no others, or one with no optional keys"
        )
        least, most = 0, None
    return replace(objects, size=Length(least, most))
