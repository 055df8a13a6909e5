"""A line's result, as the output files have it, and the journal that holds results until then."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec import UNSET, Raw, Struct, UnsetType, field

from adapters.system.helpers import stop_if_abandoned
from gateway.storage.data.folder import sync_file
from gateway.storage.data.things import BatchTally
from gateway.work.batches.lines import InputLine


@dataclass(frozen=True)
class LineReply:
    """What a handler answered."""

    status: int
    request_id: str
    retry_after_s: int
    body: bytes


class LineResponse(Struct):
    status_code: int
    request_id: str
    body: Raw


class NotRun(Struct):
    code: str
    message: str


class LineResult(Struct):
    id: str
    custom_id: str
    response: LineResponse | None
    error: NotRun | None = None
    line: int | UnsetType = UNSET  # of one that failed, in the input file

    @classmethod
    def of(cls, result_id: str, line: InputLine, outcome: LineReply | NotRun) -> "LineResult":
        if isinstance(outcome, NotRun):
            return cls(result_id, line.custom_id, None, outcome, line.number)
        response = LineResponse(outcome.status, outcome.request_id, Raw(outcome.body))
        number = UNSET if outcome.status == 200 else line.number
        return cls(result_id, line.custom_id, response, line=number)

    @property
    def is_success(self) -> bool:
        return self.response is not None and self.response.status_code == 200

    def encode(self) -> bytes:
        return msgspec.json.encode(self) + b"\n"


class TokenDetails(Struct):
    cached_tokens: int = 0
    reasoning_tokens: int = 0


class EitherUsage(Struct):
    """Responses says input and output, and the other routes say prompt and completion."""

    input_tokens: int = 0
    prompt_tokens: int = 0
    output_tokens: int = 0
    completion_tokens: int = 0
    input_tokens_details: TokenDetails | None = None
    prompt_tokens_details: TokenDetails | None = None
    output_tokens_details: TokenDetails | None = None
    completion_tokens_details: TokenDetails | None = None


class BodyWithUsage(Struct):
    usage: EitherUsage = field(default_factory=EitherUsage)


def tally_up(tally: BatchTally, results: Iterable[LineResult]) -> None:
    for result in results:
        if not (result.response and result.is_success):
            tally.failed += 1
            continue
        usage = msgspec.json.decode(result.response.body, type=BodyWithUsage).usage
        of_input = usage.input_tokens_details or usage.prompt_tokens_details or TokenDetails()
        of_output = usage.output_tokens_details or usage.completion_tokens_details or TokenDetails()
        tally.completed += 1
        tally.input_tokens += usage.input_tokens + usage.prompt_tokens
        tally.output_tokens += usage.output_tokens + usage.completion_tokens
        tally.cached_tokens += of_input.cached_tokens
        tally.reasoning_tokens += of_output.reasoning_tokens


class JournalEntry(NamedTuple):
    result_id: str
    is_success: bool
    start: int
    length: int


class ResultJournal:
    """Results in the order that they came, a line each. Its methods block."""

    def __init__(self, path: Path) -> None:
        self._path, self.num_bytes = path, 0
        self.entries: dict[str, JournalEntry] = {}  # by custom_id

    def read(self, most_bytes: int | None = None) -> None:
        """What follows its last whole result, or `most_bytes`, will be written over."""
        with self._path.open("rb") as file:
            while self.num_bytes != most_bytes and (data := file.readline()).endswith(b"\n"):
                stop_if_abandoned()
                try:
                    self._note(msgspec.json.decode(data, type=LineResult), len(data))
                except (msgspec.DecodeError, UnicodeError):
                    return

    def append(self, results: list[LineResult]) -> None:
        """If it raises, it may be called again with the same results."""
        encoded = [result.encode() for result in results]
        with self._path.open("r+b") as file:
            file.seek(self.num_bytes)
            file.writelines(encoded)
            file.truncate()
            sync_file(file)
        for result, data in zip(results, encoded, strict=True):
            self._note(result, len(data))

    def texts_of(self, entries: Iterable[JournalEntry]) -> Iterator[bytes]:
        with self._path.open("rb") as file:
            for entry in entries:
                stop_if_abandoned()
                file.seek(entry.start)
                yield file.read(entry.length)

    def _note(self, result: LineResult, length: int) -> None:
        entry = JournalEntry(result.id, result.is_success, self.num_bytes, length)
        self.entries[result.custom_id], self.num_bytes = entry, self.num_bytes + length
