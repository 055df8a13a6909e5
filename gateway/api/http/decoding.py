"""A body's bytes to a struct, or to an error that names the field at fault."""

import codecs
import json
import math
import re
from contextlib import suppress
from typing import Any, TypeVar

import msgspec

from gateway.contract.errors import InvalidRequest
from gateway.service import json_size

T = TypeVar("T")

MAX_DIAGNOSED_BYTES = 500_000  # finding the field at fault parses a broken body a second time


def decode(data: bytearray, kind: type[T]) -> T:
    if data.startswith(codecs.BOM_UTF8):
        del data[: len(codecs.BOM_UTF8)]  # in place, since it may be large
    try:
        _rehearse(data, kind)
        return msgspec.json.decode(data, type=kind)
    except msgspec.ValidationError as error:
        raise invalid_value(error, "") from error
    except (msgspec.DecodeError, UnicodeError) as error:
        raise _broken_json(data, error) from error


def convert(value: Any, kind: Any, param: str) -> Any:
    """Check a part of a body whose type msgspec could not state in the struct."""
    try:
        _rehearse(msgspec.json.encode(value), kind)
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise invalid_value(error, param) from error


def _rehearse(data: bytes | bytearray, kind: Any) -> None:
    """Check the types with very long strings left out.

    msgspec's error for a keyword, such as a role, copies the wrong value three times to quote it.
    """
    if abridged := json_size.abridge(data):
        try:
            msgspec.json.decode(abridged, type=kind)
        except msgspec.ValidationError:
            raise
        except msgspec.DecodeError:
            return  # the whole text fails too, and with the true position


def invalid_value(error: msgspec.ValidationError, parent: str) -> InvalidRequest:
    """msgspec says, for instance: Expected `int`, got `str` - at `$.messages[0].name`."""
    problem, path = str(error), ""
    if len(problem) > 1000:  # it quotes the value
        problem = f"{problem[:500]}...{problem[-500:]}"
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


def _broken_json(data: bytearray, error: Exception) -> InvalidRequest:
    """Python's parser takes NaN and lone surrogates, and so can tell which field holds one."""
    found = None
    if len(data) <= MAX_DIAGNOSED_BYTES:
        with suppress(ValueError, RecursionError):
            found = _find_unfit(json.loads(data.decode("utf-8", "surrogateescape")), "")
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
