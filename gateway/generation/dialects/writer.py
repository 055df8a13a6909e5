"""Writes calls as a model of some dialect would, for templates that cannot."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from gateway.generation.dialects.dialect import ID, CallSyntax, Notation, Pairs


class PlainCall(NamedTuple):
    id: str
    name: str
    arguments: dict[str, Any]


def write_calls(syntax: CallSyntax, calls: Sequence[PlainCall]) -> str:
    written = (
        syntax.before_name
        + call.name
        + syntax.after_name.replace(ID, call.id)
        + _arguments(syntax.arguments, call.arguments)
        + syntax.after_arguments.replace(ID, call.id)
        for call in calls
    )
    between = "\n" if syntax.between is None else syntax.between
    return syntax.opening + between.join(written) + syntax.closing


def _arguments(style: Notation | Pairs, arguments: dict[str, Any]) -> str:
    if isinstance(style, Pairs):
        texts = {
            k: v if isinstance(v, str) else _value(style.others, v) for k, v in arguments.items()
        }
        return "".join(
            style.before_key + key + style.after_key + text + style.after_value
            for key, text in texts.items()
        )
    if style.has_keywords:
        return f"({', '.join(f'{key}={_value(style, each)}' for key, each in arguments.items())})"
    return _value(style, arguments)


def _value(notation: Notation, value: Any) -> str:
    if notation.escapes == "python" and (value is None or isinstance(value, bool)):
        return repr(value)
    if notation.escapes == "none":
        quote = notation.quotes[0]
        match value:
            case str():
                return quote + value + quote
            case list():
                return f"[{','.join(_value(notation, each) for each in value)}]"
            case dict():
                return "{" + ",".join(f"{k}:{_value(notation, v)}" for k, v in value.items()) + "}"
    return json.dumps(value, ensure_ascii=False)
