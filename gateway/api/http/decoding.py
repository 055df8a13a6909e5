"""A body's bytes to a struct, or to an error that names the field at fault."""

import codecs
import json
import math
import re
from array import array
from itertools import accumulate
from typing import Any, TypeVar

import msgspec

from gateway.contract.errors import InvalidRequest

T = TypeVar("T")

NOT_STRUCTURE = bytes(byte for byte in range(256) if byte not in b'"[]{}')
DEPTH_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")


def decode(data: bytes, kind: type[T], max_depth: int) -> T:
    data = data.removeprefix(codecs.BOM_UTF8)
    if _is_deeper_than(data, max_depth):
        raise InvalidRequest(
            f"The body's JSON is nested deeper than limits.max_json_depth, {max_depth}. "
            "In a schema, move inner parts to $defs.",
            code="limit_exceeded",
        )
    try:
        return msgspec.json.decode(data, type=kind)
    except msgspec.ValidationError as error:
        raise _invalid_value(error, "") from error
    except (msgspec.DecodeError, UnicodeError) as error:
        raise _broken_json(data, error) from error


def convert(value: Any, kind: Any, param: str) -> Any:
    """Check a part of a body whose type msgspec could not state in the struct."""
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise _invalid_value(error, param) from error


def _is_deeper_than(data: bytes, limit: int) -> bool:
    if data.count(b"[") + data.count(b"{") <= limit:
        return False
    marks = data.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, NOT_STRUCTURE)
    depth, in_string = 0, False
    for start in range(0, len(marks), 2**16):  # in pieces, so that other threads get their turn
        parts = marks[start : start + 2**16].split(b'"')
        steps = array("b", b"".join(parts[in_string::2]).translate(DEPTH_STEPS))
        if max(accumulate(steps, initial=depth)) > limit:
            return True
        depth, in_string = depth + sum(steps), in_string == bool(len(parts) % 2)
    return False


def _invalid_value(error: msgspec.ValidationError, parent: str) -> InvalidRequest:
    problem, path = str(error), ""
    if located := re.fullmatch(r"(.*) - at (?:`key` in )?`\$(.*)`", problem, re.DOTALL):
        problem, path = located[1], located[2].removesuffix("[...]")
    if missing := re.fullmatch(r"Object missing required field `(.*)`", problem):
        param = f"{parent}{path}.{missing[1]}".lstrip(".")
        return InvalidRequest(
            f"'{param}' is required.", param=param, code="missing_required_parameter"
        )
    if not (param := (parent + path).lstrip(".")):
        return InvalidRequest(f"The body must be a JSON object: {problem[:200]}.")
    return InvalidRequest(f"Invalid '{param}': {problem[:200]}.", param=param, code="invalid_value")


def _broken_json(data: bytes, error: Exception) -> InvalidRequest:
    """Python's parser takes NaN and lone surrogates, and so can tell which field holds one."""
    try:
        found = _find_unfit(json.loads(data.decode("utf-8", "surrogateescape")), "")
    except (ValueError, RecursionError):
        found = None
    if found and found[0]:
        param, problem = found[0].lstrip(".")[:200], found[1]
        param = param.encode("utf-8", "replace").decode()
        return InvalidRequest(f"Invalid '{param}': {problem}.", param=param, code="invalid_value")
    reason = "it is not UTF-8" if isinstance(error, UnicodeError) else str(error)
    return InvalidRequest(
        f"The body is not valid JSON ({reason}). Send one JSON object, in UTF-8.",
        code="invalid_json",
    )


def _find_unfit(value: Any, path: str) -> tuple[str, str] | None:
    if isinstance(value, float) and not math.isfinite(value):
        return path, "NaN and infinity are not JSON numbers"
    if isinstance(value, str) and re.search("[\ud800-\udfff]", value):
        return path, "the text is not valid UTF-8, or has half of a surrogate pair"
    if isinstance(value, dict):
        children = (_find_unfit(item, f"{path}.{key}") for key, item in value.items())
    elif isinstance(value, list):
        children = (_find_unfit(item, f"{path}[{index}]") for index, item in enumerate(value))
    else:
        return None
    return next(filter(None, children), None)
