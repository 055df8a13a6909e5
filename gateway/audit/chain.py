"""How a record becomes a line of the chain, and how a line is read again.

The chain's fields come last, and the hash is the SHA-256 of all the bytes before its own field:

    {"version":1,…,"number":8,"previous":"9f…","starts_file":false,"torn_lines":0,"hash":"c4…"}
"""

import codecs
import hashlib
import re
from dataclasses import dataclass
from typing import NamedTuple

import msgspec

LINE_START = b'{"version":'
ENDING = re.compile(
    rb',"number":(\d{1,20}),"previous":"([0-9a-f]{64})","starts_file":(true|false),'
    rb'"torn_lines":(\d{1,20})(?P<own>,"hash":"([0-9a-f]{64})"})\Z'
)
MAX_ENDING_BYTES = 300


class Link(NamedTuple):
    """A record's place in the chain. Numbers start at 1."""

    number: int
    hash: str


BEFORE_FIRST = Link(0, "0" * 64)


@dataclass(frozen=True)
class Seal:
    """What a line's ending says."""

    link: Link
    previous_hash: str
    starts_file: bool  # no record stood before it in its file
    num_torn_lines: int  # that stood right before it
    is_intact: bool  # its bytes have its hash


def seal(
    record: bytes, previous: Link, starts_file: bool, num_torn_lines: int
) -> tuple[bytes, Link]:
    """`record` is a JSON object. Returns its line."""
    number = previous.number + 1
    fields = memoryview(record)[:-1]  # not copied, since it may hold a recording
    place = b',"number":%d,"previous":"%b","starts_file":%b,"torn_lines":%d' % (
        *(number, previous.hash.encode()),
        *(b"true" if starts_file else b"false", num_torn_lines),
    )
    digest = hashlib.sha256(fields)
    digest.update(place)
    link = Link(number, digest.hexdigest())
    return b"".join([fields, place, b',"hash":"%b"}\n' % link.hash.encode()]), link


def bare(line: bytes) -> bytes:
    """Without its end, what an editor may have added, and the zeros that a power cut leaves."""
    return line.removeprefix(codecs.BOM_UTF8).strip(b"\r\n\t \0")


def seal_of(line: bytes) -> Seal | None:
    """None for a bare line that does not end as a record does."""
    if (found := ENDING.search(line, max(0, len(line) - MAX_ENDING_BYTES))) is None:
        return None
    number, previous, starts_file, num_torn_lines, _, own = (g.decode() for g in found.groups())
    actual = hashlib.sha256(memoryview(line)[: found.start("own")]).hexdigest()
    link = Link(int(number), own)
    return Seal(link, previous, starts_file == "true", int(num_torn_lines), actual == own)


def starts_as_record(line: bytes) -> bool:
    return LINE_START.startswith(line[: len(LINE_START)])


def may_be_torn(line: bytes) -> bool:
    """A write that was broken off leaves the start of a record, which is never whole JSON."""
    try:
        msgspec.json.decode(line, type=msgspec.Raw)
    except RecursionError:
        return False
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        return starts_as_record(line) and "trailing characters" not in str(error)
    return False
