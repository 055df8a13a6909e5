"""Measures JSON text without parsing it, since `[[],[],...]` parses to twenty times its size."""

from array import array
from collections.abc import Iterator
from itertools import accumulate

from gateway.contract.errors import LimitExceeded
from gateway.settings import Limits

# Values are weighed by the memory of all that the server makes of them. A number weighs 1.
STRING_WEIGHT = 3
KEY_WEIGHT = 10
CONTAINER_WEIGHT = 50

CHUNK = 65_536  # bytes at a time, so that other threads get their turn
LONG_STRING = 1_000_000  # bytes
NOT_MARKS = bytes(byte for byte in range(256) if byte not in b'"[]{},:')
DEPTH_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")  # as signed bytes: +1 and -1


def weigh(data: bytes | bytearray, limits: Limits, subject: str, param: str | None = None) -> int:
    """The weight of the text's values. Raises as soon as that, or the nesting, is past a limit."""
    weight = depth = 0
    for marks, num_strings in _structure(data):
        brackets = marks.translate(None, b",:")
        num_containers = brackets.count(b"[") + brackets.count(b"{")
        # About every value has a comma after it, which gives it a weight of 1.
        weight += marks.count(b",") + (KEY_WEIGHT - STRING_WEIGHT + 1) * marks.count(b":")
        weight += (STRING_WEIGHT - 1) * num_strings + (CONTAINER_WEIGHT - 1) * num_containers
        check_weight(weight, limits, subject, param)

        steps = array("b", brackets.translate(DEPTH_STEPS))
        if max(accumulate(steps, initial=depth)) > limits.max_json_depth:
            raise LimitExceeded(
                f"The nesting of {subject}", "max_json_depth", limits.max_json_depth, param
            )
        depth += sum(steps)
    return weight


def check_weight(weight: int, limits: Limits, subject: str, param: str | None) -> None:
    if weight > limits.max_json_values:
        counting = (
            f"a string counts as {STRING_WEIGHT}, a key as {KEY_WEIGHT}, "
            f"an object or array as {CONTAINER_WEIGHT}"
        )
        what = f"The number of JSON values in {subject} ({counting})"
        raise LimitExceeded(what, "max_json_values", limits.max_json_values, param)


def abridge(data: bytes | bytearray) -> bytes | None:
    """The text with a few words in place of each very long string. None if it has no such."""
    if len(data) <= LONG_STRING:
        return None
    kept, position = [], 0
    for start, end in _long_strings(data):
        kept.append(data[position:start])
        position = end
    return b"(a long text)".join([*kept, data[position:]]) if kept else None


def _long_strings(data: bytes | bytearray) -> Iterator[tuple[int, int]]:
    """Where each starts and ends, inside its quotes."""
    opened: int | None = None  # the start of the string that the chunks so far end in
    for offset, chunk in _chunks(data):
        if b'"' not in chunk:
            continue
        first_quote, last_quote = offset + chunk.index(b'"'), offset + chunk.rindex(b'"')
        if opened is not None and first_quote - opened > LONG_STRING:
            yield opened, first_quote
        ends_in_string = (opened is not None) != (chunk.count(b'"') % 2 == 1)
        opened = last_quote + 1 if ends_in_string else None


def _structure(data: bytes | bytearray) -> Iterator[tuple[bytes, int]]:
    r"""For each chunk, its punctuation outside strings, and how many strings it opens.

    the text         {"a": ["x\"]", 1]}
    as a chunk       {"a": ["x__]", 1]}
    its marks        {"":["]",]}
    split at quotes  {   (empty)   :[   ]   ,]}      every other part is inside a string
    the result       {:[,]}  and 2 strings
    """
    is_in_string = False
    for _, chunk in _chunks(data):
        parts = chunk.translate(None, NOT_MARKS).split(b'"')
        outside = parts[1::2] if is_in_string else parts[::2]
        num_quotes = len(parts) - 1
        yield b"".join(outside), (num_quotes if is_in_string else num_quotes + 1) // 2
        if num_quotes % 2:
            is_in_string = not is_in_string


def _chunks(data: bytes | bytearray) -> Iterator[tuple[int, bytes]]:
    """Each with its offset. Escaped quotes are blanked, so any quote opens or closes a string."""
    dangling = b""  # a backslash that escapes the next chunk's first byte
    for start in range(0, len(data), CHUNK):
        chunk = dangling + data[start : start + CHUNK]
        chunk = chunk.replace(b"\\\\", b"__").replace(b'\\"', b"__")
        yield start - len(dangling), chunk
        dangling = b"\\" if chunk.endswith(b"\\") else b""
