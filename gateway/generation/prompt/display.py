"""Sees to it that a template shows the whole of each tool's schema."""

import json
import re
from collections.abc import Iterator
from typing import Any

from adapters.system.helpers import stop_if_abandoned
from gateway.contract.requests import Tool
from gateway.generation.prompt.probe import QUESTION, Probe
from gateway.generation.schema.document import TYPES, Schema, walk

ToolEntry = dict[str, Any]  # as `Tool.entry` gives it

WORD = re.compile(r"\w+")
# What a model must be told of a value, since the grammar will hold it to them.
TOLD = ("description", "const", "pattern", "format", "minimum", "maximum")
# A template may take a key for a keyword of the same name.
KEYWORD_NAMES = ("description", "type", "properties", "required", "nullable", "name", "items")
INNER = {"type": "object", "properties": {"probeinner": {"description": "probedeep"}}}
AWKWARD = Tool(
    "probe",
    parameters={
        "type": "object",
        "properties": {
            "probelist": {"type": ["string", "null"]},
            "probeunion": {"anyOf": [{"enum": ["probechoice"]}, {"$ref": "#/$defs/Inner"}]},
        },
        "$defs": {"Inner": INNER},
    },
)


class ToolDisplay:
    """Many templates print a tool as JSON. Others put it in their own words, and know only some."""

    def __init__(self, probe: Probe) -> None:
        self._probe = probe
        self._lost_keys = set(filter(self._loses_key, KEYWORD_NAMES))
        self._is_whole = not self._lost_keys and not self._loses_words(AWKWARD.entry())

    def presentable(self, entry: ToolEntry) -> ToolEntry:
        """Where the template would lose a part of the schema, the description carries all of it."""
        stop_if_abandoned()
        function, schema = entry["function"], entry["function"]["parameters"]
        if self._is_whole or not (self._lost_keys & {*_keys(schema)} or self._loses_words(entry)):
            return entry
        text = f"The JSON schema of its arguments: {json.dumps(schema, ensure_ascii=False)}"
        function = function | {"description": f"{function['description']} {text}".lstrip()}
        if not self._render(entry):
            function["parameters"] = _flat(schema)
        return entry | {"function": function}

    def _loses_key(self, key: str) -> bool:
        properties = {key: {"type": "string", "description": "probedeep"}}
        tool = Tool("probe", parameters={"type": "object", "properties": properties})
        return self._loses_words(tool.entry())

    def _loses_words(self, entry: ToolEntry) -> bool:
        text, schema = self._render(entry), entry["function"]["parameters"]
        shown = {*WORD.findall(text), *WORD.findall(re.sub(r"\\[nrt]", " ", text))}
        return not text or not shown >= {*WORD.findall(" ".join(_texts(schema)))}

    def _render(self, entry: ToolEntry) -> str:
        return self._probe.render([QUESTION], is_prompt=True, tools=[entry])


def _keys(schema: Schema) -> Iterator[str]:
    for node in walk(schema):
        yield from node["properties"] if isinstance(node.get("properties"), dict) else ()


def _texts(schema: Schema) -> Iterator[str]:
    yield from _keys(schema)
    for node in walk(schema):
        values = node["enum"] if isinstance(node.get("enum"), list) else []
        values = values + [node.get(keyword) for keyword in TOLD if node is not schema]
        yield from (str(each) for each in values if type(each) in (str, int, float))


def _flat(schema: Schema) -> Schema:
    """Only its keys, each with one type where it has just one. No template raises at that."""
    properties, required = schema.get("properties"), schema.get("required")
    flat = {}
    for key, node in properties.items() if isinstance(properties, dict) else ():
        kind = node.get("type") if isinstance(node, dict) else None
        flat[key] = {"description": ""} | ({"type": kind} if kind in TYPES else {})
    return {
        "type": "object",
        "properties": flat,
        "required": required if type(required) is list else [],
    }
