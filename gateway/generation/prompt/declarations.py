"""Tells the model of its tools, and of the schema of its answer."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from adapters.system.helpers import stop_if_abandoned
from gateway.contract.requests import Format, Tool
from gateway.generation.dialects.dialect import CallSyntax
from gateway.generation.dialects.writer import PlainCall, write_calls
from gateway.generation.prompt.probe import QUESTION, Probe
from gateway.generation.prompt.turns import Turn, with_instruction
from gateway.generation.schema.document import TYPES, Schema, walk

Entry = dict[str, Any]  # as `Tool.entry` gives it

INSTRUCTIONS = """You can call these tools:
{tools}

To call one, reply in exactly this form:
{example}

{results}If no tool is needed, just answer."""
RESULTS_AS_TEXT = "Its result comes back inside <tool_response> tags. "
WORD = re.compile(r"\w+")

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


def with_tools_as_text(
    turns: list[Turn], entries: Sequence[Entry], syntax: CallSyntax, results_as_text: bool
) -> list[Turn]:
    text = INSTRUCTIONS.format(
        tools="\n".join(_json(entry["function"]) for entry in entries),
        example=write_calls(syntax, [PlainCall("a1b2c3d4e", "tool_name", {"parameter": "value"})]),
        results=RESULTS_AS_TEXT if results_as_text else "",
    )
    return with_instruction(turns, text)


def with_tools_as_field(turns: list[Turn], entries: Sequence[Entry]) -> list[Turn]:
    if turns[0]["role"] != "system":
        turns = with_instruction(turns, "You are a helpful assistant with some tools.")
    return [turns[0] | {"tools": _json([entry["function"] for entry in entries])}, *turns[1:]]


def shows_whole_schemas(probe: Probe) -> bool:
    """Many templates print a tool as JSON. Others put it in their own words, and know only some."""
    entry = AWKWARD.entry()
    return not _lost_words(probe, entry, entry["function"]["parameters"])


def presentable(probe: Probe, entry: Entry) -> Entry:
    """Where the template would lose a part of the schema, the description carries all of it."""
    stop_if_abandoned()
    function, schema = entry["function"], entry["function"]["parameters"]
    if not _lost_words(probe, entry, schema):
        return entry
    description = f"{function['description']} The JSON schema of its arguments: {_json(schema)}"
    function = function | {"description": description.lstrip()}
    if not probe.render([QUESTION], is_prompt=True, tools=[entry]):
        function["parameters"] = _flat(schema)
    return entry | {"function": function}


def _lost_words(probe: Probe, entry: Entry, schema: Schema) -> set[str]:
    text = probe.render([QUESTION], is_prompt=True, tools=[entry])
    shown = {*WORD.findall(text), *WORD.findall(re.sub(r"\\[nrt]", " ", text))}
    return {QUESTION["content"], *WORD.findall(" ".join(_texts(schema)))} - shown


def _texts(schema: Schema) -> Iterator[str]:
    """What a model must be told to fill it in: keys, choices, and what is said of each value."""
    for node in walk(schema):
        for keyword in ("properties", "enum"):
            if isinstance(node.get(keyword), dict | list):
                yield from (each for each in node[keyword] if isinstance(each, str))
        if node is not schema:
            yield from (node[k] for k in ("description", "const") if isinstance(node.get(k), str))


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


def described_schema(wanted: Format | None) -> str | None:
    """The text that shows a schema, if it holds instructions. Its form alone needs no telling."""
    if wanted is None or wanted.schema is None:
        return None
    if not wanted.description and not any(node.get("description") for node in walk(wanted.schema)):
        return None
    lines = ["Reply with JSON that fits this schema.", wanted.description, _json(wanted.schema)]
    return "\n".join(filter(None, lines))


def with_schema(turns: list[Turn], text: str) -> list[Turn]:
    """A new system turn would take the place of the one that the template has by default."""
    if turns[0]["role"] != "user":
        return with_instruction(turns, text)
    return [turns[0] | {"content": f"{text}\n\n{turns[0]['content']}"}, *turns[1:]]


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
