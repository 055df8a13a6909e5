"""Builds a response's output from the events, and tells each step as a stream event."""

import time
from collections.abc import Iterator

from gateway.api.openai.responses import streams
from gateway.api.openai.responses.calls import AnyCall, Status
from gateway.api.openai.responses.compaction import check_summary
from gateway.api.openai.responses.response import Incomplete, Response, ResponseUsage
from gateway.api.openai.responses.teller import Teller
from gateway.api.openai.responses.toolbox import Toolbox
from gateway.contract.events import (
    CallArguments,
    CallStarted,
    Event,
    Finished,
    Reasoning,
    Text,
    Usage,
)
from gateway.work.stores.file_search import Searched


class Output:
    """One item is open at a time. Its methods change the response as their frames are taken."""

    def __init__(
        self,
        response: Response,
        toolbox: Toolbox,
        *,
        wraps_thoughts: bool,
        compacts: bool,
        shows_results: bool,
    ) -> None:
        self.teller = Teller(response)
        self._response, self._toolbox = response, toolbox
        self._wraps_thoughts, self._compacts = wraps_thoughts, compacts
        self._shows_results, self._searches = shows_results, list[Searched]()
        self._item: streams.ItemStream | None = None

    def read(self, event: Event | Searched) -> Iterator[bytes]:
        response = self._response
        match event:
            case Text():
                if not isinstance(self._item, streams.MessageStream | streams.SummaryStream):
                    yield from self._open_answer()
                yield from self._add(event)
            case Reasoning() if not self._compacts:
                if not isinstance(self._item, streams.ThoughtStream):
                    yield from self._open(streams.ThoughtStream(self.teller, self._wraps_thoughts))
                yield from self._add(event)
            case CallStarted(id=call_id, name=name):
                yield from self._open(
                    streams.of_call(self.teller, call_id, self._toolbox.find(name))
                )
            case CallArguments():
                assert isinstance(self._item, streams.CallStream)
                yield from self._add(event)
            case Searched():
                yield from self.close_item("completed")
                self._searches.append(event)
                if not event.is_repeated:
                    yield from streams.tell_search(self.teller, event, self._shows_results)
            case Finished(reason=reason):
                yield from self._finish(is_cut_off=reason == "length")
            case Usage():
                response.usage = ResponseUsage.of(event)
                if response.incomplete_details:
                    response.status = "incomplete"
                else:
                    response.status, response.completed_at = "completed", int(time.time())

    def close_item(self, status: Status) -> Iterator[bytes]:
        item, self._item = self._item, None
        if item:
            yield from item.close(status)

    def _finish(self, is_cut_off: bool) -> Iterator[bytes]:
        if self._compacts:
            check_summary(self._item.text if self._item else "", is_cut_off)
        if is_cut_off:
            yield from self.close_item("incomplete")
            self._response.incomplete_details = Incomplete("max_output_tokens")
            return
        is_open = self._item is not None and not isinstance(self._item, streams.ThoughtStream)
        if not (is_open or any(isinstance(item, AnyCall) for item in self._response.output)):
            yield from self._open_answer()  # clients look for an answer, even an empty one
        yield from self.close_item("completed")

    def _open_answer(self) -> Iterator[bytes]:
        if self._compacts:
            return self._open(streams.SummaryStream(self.teller))
        return self._open(streams.MessageStream(self.teller, self._searches))

    def _open(self, item: streams.ItemStream) -> Iterator[bytes]:
        yield from self.close_item("completed")
        self._item = item
        yield from item.open()

    def _add(self, event: Text | Reasoning | CallArguments) -> Iterator[bytes]:
        assert self._item is not None
        return self._item.add(event)
