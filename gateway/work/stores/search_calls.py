"""`file_search` as a model knows it: a function, its calls and their results."""

from itertools import chain

import msgspec
from msgspec import Struct

from gateway.contract.errors import InvalidCall
from gateway.contract.events import (
    CallArguments,
    CallStarted,
    Event,
    Finished,
    Reasoning,
    Text,
    Usage,
)
from gateway.contract.requests import Message, TextPart, ThoughtPart, Tool, ToolCall, closed_object
from gateway.work.stores.searching import MAX_QUERIES, MAX_QUERY_CHARS

NAME = "file_search"
QUERIES = {"type": "array", "items": {"type": "string"}, "minItems": 1, "maxItems": 3}
TOOL = Tool(
    NAME,
    "Searches the user's documents, and gives the passages that match best.",
    closed_object({"queries": QUERIES | {"description": "Questions, or words to look for."}}),
    strict=True,
)
NOT_SHOWN = "These results are no longer shown."


class SearchArguments(Struct):
    queries: list[str]


def call_of(call_id: str, queries: list[str]) -> ToolCall:
    return ToolCall(call_id, NAME, msgspec.json.encode(SearchArguments(queries)).decode())


def result_of(call_id: str, text: str = NOT_SHOWN) -> Message:
    return Message("tool", [TextPart(text)], NAME, call_id)


class GenerationWatch:
    """Holds back one generation's searches and its end, and notes what else the model says."""

    def __init__(self, may_search: bool) -> None:
        self._may_search = may_search
        self._searches: dict[int, list[str]] = {}  # the pieces of their arguments, by index
        self._thought, self._text = list[str](), list[str]()
        self.calls_client = False
        self.finished, self.usage = Finished(0, "stop"), Usage(0, 0)

    def passes(self, event: Event) -> bool:
        match event:
            case CallStarted() if event.name == NAME and self._may_search:
                self._searches[event.index] = []
            case CallArguments() if event.index in self._searches:
                self._searches[event.index].append(event.text)
            case Finished():
                self.finished = event
            case Usage():
                self.usage = event
            case Text() | Reasoning():
                (self._text if isinstance(event, Text) else self._thought).append(event.text)
                return True
            case CallStarted() | CallArguments():
                self.calls_client = True
                return True
        return False

    def queries(self) -> list[str]:
        """Of all its searches. A generation that was cut off has none."""
        if self.finished.reason == "length":
            return []
        each_search = (queries_of("".join(pieces)) for pieces in self._searches.values())
        return list(dict.fromkeys(chain(*each_search)))[:MAX_QUERIES]

    def parts(self) -> list[TextPart | ThoughtPart]:
        parts: list[TextPart | ThoughtPart] = [
            ThoughtPart("".join(self._thought)),
            TextPart("".join(self._text)),
        ]
        return [part for part in parts if part.text]


def queries_of(arguments: str) -> list[str]:
    try:
        queries = msgspec.json.decode(arguments, type=SearchArguments).queries
    except msgspec.DecodeError as error:
        raise InvalidCall(NAME) from error
    return [query[:MAX_QUERY_CHARS] for query in queries] or [""]
