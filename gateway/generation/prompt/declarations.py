"""Tells the model of its tools, and of the schema of its answer."""

import json
from collections.abc import Sequence

from gateway.contract.requests import Format
from gateway.generation.dialects.dialect import CallSyntax
from gateway.generation.dialects.writer import PlainCall, write_calls
from gateway.generation.prompt.display import ToolEntry
from gateway.generation.prompt.turns import Turn, with_instruction
from gateway.generation.schema.document import walk

INSTRUCTIONS = """You can call these tools:
{tools}

To call one, reply in exactly this form:
{example}

{results}If no tool is needed, just answer."""
RESULTS_AS_TEXT = "Its result comes back inside <tool_response> tags. "


def with_tools_as_text(
    turns: list[Turn], entries: Sequence[ToolEntry], syntax: CallSyntax, results_as_text: bool
) -> list[Turn]:
    text = INSTRUCTIONS.format(
        tools="\n".join(_json(entry["function"]) for entry in entries),
        example=write_calls(syntax, [PlainCall("a1b2c3d4e", "tool_name", {"parameter": "value"})]),
        results=RESULTS_AS_TEXT if results_as_text else "",
    )
    return with_instruction(turns, text)


def with_tools_as_field(turns: list[Turn], entries: Sequence[ToolEntry]) -> list[Turn]:
    if turns[0]["role"] != "system":
        turns = with_instruction(turns, "You are a helpful assistant with some tools.")
    return [turns[0] | {"tools": _json([entry["function"] for entry in entries])}, *turns[1:]]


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
