"""Builds a response's output from the events, and tells each step as a stream event."""

import time
from collections.abc import Iterator
from itertools import count

from gateway.api.http import sse
from gateway.api.http.errors import ErrorDetail
from gateway.api.openai.chat_reply import TokenLogprob, token_logprobs
from gateway.api.openai.responses.items import (
    CallItem,
    MessageItem,
    OutputText,
    ReasoningItem,
    ReasoningText,
    Status,
)
from gateway.api.openai.responses.response import Incomplete, Response, ResponseUsage
from gateway.contract.events import (
    CallArguments,
    CallStarted,
    Event,
    Finished,
    Reasoning,
    Text,
    Usage,
)


class Output:
    """One item is open at a time. Its methods change the response as their frames are taken."""

    def __init__(self, response: Response) -> None:
        self._response = response
        self._numbers = count()
        self._item: MessageItem | ReasoningItem | CallItem | None = None
        self._pieces: list[str] = []  # of the open item's text
        self._logprobs: list[TokenLogprob] = []

    def opening(self) -> Iterator[bytes]:
        yield self._frame("response.created", response=self._response)
        if self._response.status == "queued":
            yield self._frame("response.queued", response=self._response)
        self._response.status = "in_progress"
        yield self._frame("response.in_progress", response=self._response)

    def read(self, event: Event) -> Iterator[bytes]:
        response = self._response
        match event:
            case Text(text=text, logprobs=logprobs):
                if not isinstance(self._item, MessageItem):
                    yield from self._open_message()
                scores = token_logprobs(logprobs)
                self._logprobs += scores
                yield self._delta("output_text", text, content_index=0, logprobs=scores)
            case Reasoning(text=text):
                if not isinstance(self._item, ReasoningItem):
                    yield from self._open(ReasoningItem(response.next_item_id("rs_"), []))
                    yield self._part("added", ReasoningText(""))
                yield self._delta("reasoning_text", text, content_index=0)
            case CallStarted(id=call_id, name=name):
                yield from self._open(CallItem(response.next_item_id("fc_"), call_id, name, ""))
            case CallArguments(text=text):
                assert isinstance(self._item, CallItem)
                yield self._delta("function_call_arguments", text)
            case Finished(reason="length"):
                yield from self.close_item("incomplete")
                response.incomplete_details = Incomplete("max_output_tokens")
            case Finished():
                if not isinstance(self._item, MessageItem | CallItem):
                    yield from self._open_message()  # clients look for an answer, even an empty one
                yield from self.close_item("completed")
            case Usage():
                response.usage = ResponseUsage.of(event)
                if response.incomplete_details:
                    response.status = "incomplete"
                else:
                    response.status, response.completed_at = "completed", int(time.time())

    def close_item(self, status: Status) -> Iterator[bytes]:
        if (item := self._item) is None:
            return
        text = "".join(self._pieces)
        if isinstance(item, CallItem):
            item.arguments = text
            yield self._of_item("function_call_arguments.done", name=item.name, arguments=text)
        elif isinstance(item, ReasoningItem):
            item.content = [ReasoningText(text)]
            yield self._of_item("reasoning_text.done", content_index=0, text=text)
            yield self._part("done", item.content[0])
        else:
            scores = self._logprobs
            item.content = [OutputText(text, logprobs=scores)]
            yield self._of_item("output_text.done", content_index=0, text=text, logprobs=scores)
            yield self._part("done", item.content[0])
        item.status = status
        yield self._frame("response.output_item.done", output_index=self._index, item=item)
        self._item, self._pieces, self._logprobs = None, [], []

    def closing(self, error: ErrorDetail | None) -> Iterator[bytes]:
        if error:  # the SDKs raise on the `error` key, and OpenAI's description has the others
            details = {"code": error.code, "message": error.message, "param": error.param}
            yield self._frame("error", error=error, **details)
        status = self._response.status
        kind = "incomplete" if status == "cancelled" else status  # cancelling has no event
        yield self._frame(f"response.{kind}", response=self._response)

    def _open_message(self) -> Iterator[bytes]:
        yield from self._open(MessageItem(self._response.next_item_id("msg_"), "assistant", []))
        yield self._part("added", OutputText(""))

    def _open(self, item: MessageItem | ReasoningItem | CallItem) -> Iterator[bytes]:
        yield from self.close_item("completed")
        self._item, item.status = item, "in_progress"
        self._response.output.append(item)
        yield self._frame("response.output_item.added", output_index=self._index, item=item)

    @property
    def _index(self) -> int:
        return len(self._response.output) - 1

    def _delta(self, kind: str, text: str, **fields: object) -> bytes:
        self._pieces.append(text)
        return self._of_item(f"{kind}.delta", delta=text, **fields)

    def _part(self, step: str, part: object) -> bytes:
        return self._of_item(f"content_part.{step}", content_index=0, part=part)

    def _of_item(self, kind: str, **fields: object) -> bytes:
        item_id = self._response.output[-1].id
        return self._frame(f"response.{kind}", item_id=item_id, output_index=self._index, **fields)

    def _frame(self, kind: str, **fields: object) -> bytes:
        return sse.frame({"type": kind, "sequence_number": next(self._numbers), **fields}, kind)
