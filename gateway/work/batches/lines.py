"""Checks every line of a batch's input before any runs, and finds the order to run them in."""

import codecs
import json
import re
import zlib
from array import array
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, BinaryIO, NamedTuple

import msgspec
import numpy as np
from msgspec import Meta, Raw, Struct

from adapters.system.helpers import stop_if_abandoned
from gateway.contract.errors import InvalidRequest
from gateway.contract.tasks import Task
from gateway.settings import Limits
from gateway.storage.data.things import LineFault

TASK_OF: dict[str, Task] = {
    "/v1/chat/completions": "generate",
    "/v1/completions": "generate",
    "/v1/responses": "generate",
    "/v1/embeddings": "embed",
}
MAX_FAULTS = 100
MAX_MODEL_NAMES = 100
MAX_DIAGNOSED_BYTES = 500_000
BLANK = re.compile(rb"\s*")
# Lines are compared by their first 32 bytes, their first 48, and so on to 160 kB.
PREFIX_LENGTHS = [int(32 * 1.5**step) for step in range(22)]


class SentLine(Struct):
    custom_id: Annotated[str, Meta(min_length=1, max_length=512)]
    url: str
    body: Raw
    method: str = "POST"


class BodyOutline(Struct):
    """The handler judges the rest of a body, when the line runs."""

    model: str | None = None
    stream: bool | None = None
    background: bool | None = None
    conversation: Raw = Raw(b"null")
    # In the order that they have in a prompt.
    tools: Raw = Raw()
    instructions: Raw = Raw()
    messages: Raw = Raw()
    input: Raw = Raw()
    prompt: Raw = Raw()


class InputLine(NamedTuple):
    custom_id: str
    number: int  # as an editor counts
    start: int
    length: int

    def read(self, file: BinaryIO) -> SentLine:
        file.seek(self.start)
        with suppress(msgspec.DecodeError, UnicodeError):
            sent = msgspec.json.decode(file.read(self.length), type=SentLine)
            if sent.custom_id == self.custom_id:
                return sent
        raise InvalidRequest(f"The input changed at line {self.number} while it ran. Run it again.")


class BadLine(Exception):
    def __init__(self, code: str, problem: str, param: str | None = None) -> None:
        self.code, self.problem, self.param = code, problem, param


@dataclass
class Survey:
    endpoint: str | None  # None takes the first line's
    lines: dict[str, InputLine] = field(default_factory=dict)  # by custom_id, in the file's order
    running_order: list[InputLine] = field(default_factory=list)
    models: dict[str | None, int] = field(default_factory=dict)  # each name, and its first line
    faults: list[LineFault] = field(default_factory=list)

    def blame(self, number: int, error: BadLine) -> None:
        message = f"Line {number} {error.problem}."
        self.faults.append(LineFault(error.code, message, error.param, number))


def survey_of(path: Path, endpoint: str | None, limits: Limits) -> Survey:
    """It blocks. Its memory goes by the number of lines, and not by their length."""
    survey, marks = Survey(endpoint), array("I")
    with path.open("rb") as file:
        number = 0
        try:
            for number, start, data in _lines_of(file, limits.max_body):
                if len(survey.lines) == limits.max_batch_lines:
                    problem = f"is past limits.max_batch_lines, {limits.max_batch_lines}"
                    raise BadLine("too_many_lines", f"{problem}. Split the file")
                try:
                    marks.extend(_prefix_marks(_add(survey, number, start, data, limits)))
                except BadLine as error:
                    survey.blame(number, error)
                if len(survey.faults) == MAX_FAULTS:
                    raise BadLine("too_many_faults", "is the last one checked. Mend these first")
        except BadLine as error:
            survey.blame(max(number, 1), error)
    if not (survey.lines or survey.faults):
        survey.faults.append(
            LineFault("empty_file", "The file has no lines. Give a request a line.")
        )
    if not survey.faults:
        lines = list(survey.lines.values())
        survey.running_order = [lines[index] for index in _sharing_prefixes(marks)]
    return survey


def _lines_of(file: BinaryIO, most_bytes: int) -> Iterator[tuple[int, int, bytes]]:
    """Each that is not blank, with its number and its start. One that is too long is the last."""
    head, number = file.read(2), 0
    if head in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) or b"\0" in head:
        raise BadLine("invalid_json_line", "seems to be in UTF-16. Save the file as UTF-8")
    file.seek(0)
    while data := file.readline(most_bytes + 1):
        stop_if_abandoned()
        number, is_too_long = number + 1, len(data) > most_bytes
        if not is_too_long:  # files that were joined have a mark in the middle too
            data = data.removeprefix(codecs.BOM_UTF8)
        if is_too_long or not BLANK.fullmatch(data):
            yield number, file.tell() - len(data), data
        if is_too_long:
            return


def _add(survey: Survey, number: int, start: int, data: bytes, limits: Limits) -> BodyOutline:
    if len(data) > limits.max_body:
        raise BadLine(
            "request_too_large", f"is longer than limits.max_body, {limits.max_body} bytes"
        )
    sent, body = _decode(data)
    if earlier := survey.lines.get(sent.custom_id):
        problem = f"has the custom_id of line {earlier.number}. Give each line its own"
        raise BadLine("duplicate_custom_id", problem, "custom_id")
    survey.lines[sent.custom_id] = InputLine(sent.custom_id, number, start, len(data))
    if sent.method.upper() != "POST":
        raise BadLine("invalid_method", "must have the method POST", "method")
    if survey.endpoint is None and sent.url in TASK_OF:
        survey.endpoint = sent.url
    if sent.url != survey.endpoint:
        wanted = survey.endpoint or " or ".join(TASK_OF)
        raise BadLine("mismatched_endpoint", f"must have the batch's url, {wanted}", "url")
    has_conversation = body.conversation != Raw(b"null")
    refused = {
        "stream": body.stream,
        "background": body.background,
        "conversation": has_conversation,
    }
    if name := next(filter(refused.get, refused), None):
        problem = f"has '{name}', which a batch cannot serve. Leave it out"
        raise BadLine("unsupported_parameter", problem, f"body.{name}")
    if len(survey.models) < MAX_MODEL_NAMES:
        survey.models.setdefault(body.model and body.model[:1000], number)
    elif body.model not in survey.models:
        raise BadLine("mismatched_model", "names yet another model. A batch has one", "body.model")
    return body


def _decode(data: bytes) -> tuple[SentLine, BodyOutline]:
    place = ""
    try:
        data.decode()  # msgspec does not check the text that it skips
        sent = msgspec.json.decode(data, type=SentLine)
        place = "its body: "
        return sent, msgspec.json.decode(sent.body, type=BodyOutline)
    except UnicodeError as error:
        raise BadLine("invalid_json_line", "is not UTF-8. Save the file as UTF-8") from error
    except msgspec.ValidationError as error:
        cure = "A line has a 'custom_id', a 'method', a 'url' and a 'body'"
        raise BadLine("invalid_request", f"is no request ({place}{error}). {cure}") from error
    except (msgspec.DecodeError, RecursionError) as error:
        problem = f"is not valid JSON ({error}). {_cure_for(data)}"
        raise BadLine("invalid_json_line", problem) from error


def _cure_for(data: bytes) -> str:
    """Python writes and reads some values that JSON does not have."""
    if len(data) <= MAX_DIAGNOSED_BYTES:
        with suppress(ValueError, RecursionError):
            json.loads(data)
            return "Replace the NaN, Infinity or half of a surrogate pair there"
    return "Write each request whole on one line"


def _prefix_marks(body: BodyOutline) -> Iterator[int]:
    """A checksum of its text up to each of PREFIX_LENGTHS."""
    parts = body.tools, body.instructions, body.messages, body.input, body.prompt
    text, mark, start = b"".join(memoryview(part)[: PREFIX_LENGTHS[-1]] for part in parts), 0, 0
    for end in PREFIX_LENGTHS:
        mark, start = zlib.crc32(text[start:end], mark), end
        yield mark


def _sharing_prefixes(marks: "array[int]") -> list[int]:
    """Lines that begin alike come together, at the place of the first of them.

    The model then reads what they share once, and finds it in its cache for the rest.
    """
    firsts = []
    for column in np.frombuffer(marks, np.uint32).reshape(-1, len(PREFIX_LENGTHS)).T:
        _, first_with, value_of = np.unique(column, return_index=True, return_inverse=True)
        firsts.append(first_with[value_of])
    order: list[int] = np.lexsort(firsts[::-1]).tolist()
    return order
