"""Pieces of requests, and of what the mocks answer."""

import json

from tests.support.mock_engine import chunk

CITY = {
    "type": "object",
    "properties": {"city": {"$ref": "#/$defs/name"}},
    "required": ["city"],
    "additionalProperties": False,
    "$defs": {"name": {"type": "string"}},
}
TOOLS = [{"type": "function", "function": {"name": n, "parameters": CITY}} for n in ("sun", "rain")]
RAIN = {"type": "function", "function": {"name": "rain"}}


def shaped(schema):
    return {"type": "json_schema", "json_schema": {"name": "x", "schema": schema}}


def usage(prompt, completion):
    return {"usage": {"prompt_tokens": prompt, "completion_tokens": completion}}


def says(*pieces, finish="stop"):
    return [*(chunk(content=piece) for piece in pieces), chunk(finish), usage(9, len(pieces))]


def calls(*names, arguments='{"city":"Tromsø"}'):
    functions = [{"name": name, "arguments": arguments} for name in names]
    deltas = [{"index": index, "function": each} for index, each in enumerate(functions)]
    return [chunk(tool_calls=deltas), chunk("tool_calls"), usage(9, 5)]


def called(reply):
    made = reply["choices"][0]["message"].get("tool_calls") or []
    return [(c["function"]["name"], json.loads(c["function"]["arguments"])) for c in made]


def ollama_lines(*lines, reason="stop"):
    done = {"done": True, "done_reason": reason, "prompt_eval_count": 9, "eval_count": len(lines)}
    return [json.dumps(line).encode() + b"\n" for line in (*lines, done)]


def ollama_says(*pieces, reason="stop"):
    return ollama_lines(*({"message": {"content": piece}} for piece in pieces), reason=reason)
