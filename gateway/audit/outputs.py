"""A model's output as a record holds it: the same bytes however it was cut up in a stream.

The ids of tool calls are left out. They are random, and the model does not write them.
"""

import hashlib
from collections import defaultdict
from typing import Any

import msgspec

from gateway.contract.events import (
    CallArguments,
    CallStarted,
    Embeddings,
    Finished,
    Reasoning,
    Text,
    Usage,
)
from gateway.contract.ranking import Relevances
from gateway.contract.speech import Segment, Transcribed


class AuditedOutput:
    def __init__(self, num_choices: int = 0) -> None:
        self.is_whole = False  # from the first event on that tells a client so
        self._num_unfinished = num_choices
        self._choices: defaultdict[int, _AuditedChoice] = defaultdict(_AuditedChoice)
        self._others: dict[str, Any] = {}

    @property
    def is_empty(self) -> bool:
        return not (self._choices or self._others)

    def add(self, event: object) -> None:
        """Any event or result of any task."""
        match event:
            case Text() | Reasoning() | CallStarted() | CallArguments():
                self._choices[event.choice].add(event)
            case Usage():
                self.is_whole = True
            case Finished():
                self._choices[event.choice].finish_reason = event.reason
                self._num_unfinished -= 1
                self.is_whole = self._num_unfinished == 0
            case Segment():
                self._others.setdefault("segments", []).append(event)
            case Transcribed():
                self._others["language"], self.is_whole = event.language, True
            case Embeddings():
                self._others["vectors"] = event.vectors
            case Relevances():
                self._others["scores"] = event.scores

    def encode(self) -> bytes:
        choices = [
            self._choices[index].fields() for index in range(max(self._choices, default=-1) + 1)
        ]
        return msgspec.json.encode({"choices": choices} if choices else self._others)


class _AuditedChoice:
    def __init__(self) -> None:
        self.finish_reason: str | None = None
        self._thought, self._text = bytearray(), bytearray()
        self._calls: dict[int, tuple[str, bytearray]] = {}  # a name, and its arguments
        self._logprobs: Any = None  # a running hash: they can be a thousand times the text's size

    def add(self, event: Text | Reasoning | CallStarted | CallArguments) -> None:
        match event:
            case Text():
                self._text += event.text.encode()
                for logprob in event.logprobs:
                    self._logprobs = self._logprobs or hashlib.sha256()
                    self._logprobs.update(msgspec.json.encode(logprob))
            case Reasoning():
                self._thought += event.text.encode()
            case CallStarted():
                self._calls[event.index] = event.name, bytearray()
            case CallArguments():
                self._calls[event.index][1].extend(event.text.encode())

    def fields(self) -> dict[str, Any]:
        calls = [{"name": name, "arguments": text.decode()} for name, text in self._calls.values()]
        fields = {
            "thought": self._thought.decode(),
            "text": self._text.decode(),
            "calls": calls,
            "logprobs_sha256": self._logprobs and self._logprobs.hexdigest(),
            "finish_reason": self.finish_reason,
        }
        return {name: value for name, value in fields.items() if value}
