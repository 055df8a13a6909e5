"""A caller's JSON schema, made ready for the grammar."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from adapters.errors import GrammarError
from adapters.text.grammar import is_enforceable_pattern
from gateway.contract.requests import NO_PARAMETERS, Tool

Schema = dict[str, Any]

# With one layout, whitespace cannot run away, and all that lies between two values is forced.
LAYOUT = {"item_separator": ", ", "key_separator": ": ", "whitespace_flexible": False}
# The time to compile grows faster than either of these.
MAX_PROPERTIES = 500
MAX_PATTERN_CHARS = 2000
BEST_EFFORT = {"lenient": True, "coerce_one_of": True}
LOOKS_AROUND = re.compile(r"\(\?<?[=!]|\\[1-9bB]")
MAX_BOUND = 10**18  # llguidance works out ranges in 64 bits
BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")
HOLD_NAMED = ("properties", "patternProperties", "$defs", "definitions")
HOLD_SCHEMAS = ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf")
ANNOTATIONS = {"title", "description", "default", "examples", "deprecated", "$schema", "$comment"}
PLAIN_OBJECT = {"type", "properties", "required", "additionalProperties", "$defs", "definitions"}


def enforceable(schema: Schema, strict: bool) -> Schema:
    """A copy with our options in place of any of the caller's. Unless `strict`, it may be laxer."""
    copy: Schema = json.loads(json.dumps(schema))
    nodes = list(_nodes(copy))
    for node in nodes:
        if not str(node.get("$ref", "#")).startswith("#"):
            raise GrammarError("a $ref must start with '#'. Put what it names in $defs")
        if isinstance(keys := node.get("properties"), dict) and len(keys) > MAX_PROPERTIES:
            raise GrammarError(f"an object has more than {MAX_PROPERTIES} properties")
        check_pattern(str(node.get("pattern")))
        _require_tag(node, copy)
        if not strict:
            _relax(node)
    if not any(map(_combines, nodes)):
        # Still valid, and the model cannot ramble on in keys of its own.
        for node in filter(_lists_its_keys, nodes):
            node.setdefault("additionalProperties", False)
    return copy | {"x-guidance": LAYOUT if strict else LAYOUT | BEST_EFFORT}


def _relax(node: Schema) -> None:
    """Drop what llguidance refuses even when it is lenient."""
    pattern = str(node.get("pattern"))
    if "pattern" in node and (LOOKS_AROUND.search(pattern) or not is_enforceable_pattern(pattern)):
        del node["pattern"]
    for key in BOUNDS:
        if isinstance(bound := node.get(key), int | float) and abs(bound) > MAX_BOUND:
            del node[key]
    if "oneOf" in node and "anyOf" not in node:
        node["anyOf"] = node.pop("oneOf")


def _require_tag(union: Schema, root: Schema) -> None:
    """Pydantic leaves a tag that has a default out of `required`, so the branches overlap."""
    discriminator, definitions = union.get("discriminator"), root.get("$defs")
    tag = discriminator.get("propertyName") if isinstance(discriminator, dict) else None
    if not isinstance(tag, str):
        return
    pending: list[Any] = [union]
    seen = set()
    while pending:
        node = pending.pop()
        if not isinstance(node, dict) or id(node) in seen:
            continue
        seen.add(id(node))
        if "$ref" in node and isinstance(definitions, dict):
            pending.append(definitions.get(str(node["$ref"]).removeprefix("#/$defs/")))
        for key in ("oneOf", "anyOf"):
            pending += node[key] if isinstance(node.get(key), list) else []
        properties, required = node.get("properties"), node.get("required", [])
        has_tag = isinstance(properties, dict) and tag in properties
        if has_tag and isinstance(required, list) and tag not in required:
            node["required"] = [*required, tag]


def check_pattern(pattern: str) -> None:
    if len(pattern) > MAX_PATTERN_CHARS:
        raise GrammarError(f"a pattern is longer than {MAX_PATTERN_CHARS} characters")


def arguments_schema(tool: Tool) -> Schema:
    schema = (tool.parameters or NO_PARAMETERS) | {"type": "object"}
    if schema.get("properties") == {} and not _combines(schema) and not schema.get("required"):
        schema.setdefault("additionalProperties", False)
    return enforceable(schema, tool.strict)


def _nodes(schema: Schema) -> Iterator[Schema]:
    """The schema and all those in it, but no data (`const`, `default`) that looks like one."""
    pending: list[Any] = [schema]
    while pending:
        node = pending.pop()
        if isinstance(node, list):
            pending += node
        elif isinstance(node, dict):
            yield node
            pending += [node.get(key) for key in HOLD_SCHEMAS]
            pending += [list(node[k].values()) for k in HOLD_NAMED if isinstance(node.get(k), dict)]


def _combines(node: Schema) -> bool:
    """Whether an object may be described in two places, so that closing one changes the other."""
    describes = node.keys() & {"properties", "required", "minProperties"}
    return bool(node.keys() & {"allOf", "oneOf"} or (describes and node.keys() & {"$ref", "anyOf"}))


def _lists_its_keys(node: Schema) -> bool:
    properties, required = node.get("properties"), node.get("required", [])
    return (
        isinstance(properties, dict)
        and isinstance(required, list)
        and bool(properties)
        and all(str(key) in properties for key in required)
        and not node.keys() & {"patternProperties", "minProperties"}
    )


@dataclass(frozen=True)
class Parameter:
    """One argument, for formats that write them as pairs."""

    is_required: bool
    schema: Schema | None = None  # set if the value is written as JSON; otherwise it is bare text
    choices: tuple[str, ...] = ()  # if there are any, the text is one of them
    is_nullable: bool = False  # the text `null` means null


def parameters_of(tool: Tool) -> dict[str, Parameter] | None:
    """None if the schema names no keys, so that any will do."""
    root = arguments_schema(tool)
    shared = {key: root[key] for key in root if key in ("$defs", "definitions", "x-guidance")}
    refs = [str(node["$ref"]) for node in _nodes(root) if "$ref" in node]
    top = _resolve({key: root[key] for key in root.keys() - shared.keys()}, root)
    properties, required = top.get("properties", {}), top.get("required", [])
    if (
        not (isinstance(properties, dict) and isinstance(required, list))
        or not all(ref.startswith(("#/$defs/", "#/definitions/")) for ref in refs)
        or (tool.strict and top.keys() - PLAIN_OBJECT - ANNOTATIONS)
    ):
        raise GrammarError(
            "this model writes arguments one by one, so they must be a plain object with "
            "`properties`, and each $ref must point into $defs"
        )
    properties = properties | {str(key): {} for key in required if str(key) not in properties}
    if not properties and top.get("additionalProperties", True) is True:
        return None
    return {
        key: _parameter(schema if isinstance(schema, dict) else {}, key in required, shared)
        for key, schema in properties.items()
        if schema is not False
    }


def _parameter(schema: Schema, is_required: bool, shared: Schema) -> Parameter:
    node, is_nullable = _resolve(schema, shared), False
    match node:
        case {"anyOf": [dict(only), {"type": "null"}], **rest} if not rest:
            node, is_nullable = _resolve(only, shared), True
        case {"type": ["string", "null"], **rest} if not rest:
            node, is_nullable = {"type": "string"}, True
    match node:
        case {"type": "string", **rest} if not rest:
            return Parameter(is_required, is_nullable=is_nullable)
        case {"enum": [_, *_] as choices, **rest} if rest in ({}, {"type": "string"}):
            if all(isinstance(choice, str) and "\n" not in choice for choice in choices):
                return Parameter(is_required, None, tuple(choices), is_nullable)
    refers = any("$ref" in each for each in _nodes(schema))
    return Parameter(
        is_required, schema | (shared if refers else {"x-guidance": shared["x-guidance"]})
    )


def _resolve(node: Schema, root: Schema) -> Schema:
    """What the node demands, through a `$ref` into `$defs` that stands alone."""
    node = {key: value for key, value in node.items() if key not in ANNOTATIONS}
    definitions, name = root.get("$defs"), str(node.get("$ref")).removeprefix("#/$defs/")
    target = definitions.get(name) if isinstance(definitions, dict) else None
    if isinstance(target, dict) and all(k == "$ref" or v == target.get(k) for k, v in node.items()):
        return _resolve(target, {})
    return node
