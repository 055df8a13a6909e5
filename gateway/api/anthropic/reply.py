"""A message on the wire, whole or as a stream of events."""

import secrets
from collections.abc import Iterable, Iterator
from typing import Literal, TypeAlias

from msgspec import Struct

from gateway.api.anthropic.body import MessagesBody
from gateway.api.anthropic.content import (
    BlockBuilder,
    BlockEnded,
    BlockGrew,
    BlockStarted,
    ReplyBlock,
)
from gateway.api.anthropic.errors import error_body
from gateway.api.http import errors, sse
from gateway.api.http.reply import Writer
from gateway.contract.events import Accepted, Event, Finished, Usage, only

StopReason: TypeAlias = Literal[
    "end_turn", "tool_use", "stop_sequence", "max_tokens", "model_context_window_exceeded"
]


class ThinkingUsage(Struct):
    thinking_tokens: int


class MessageUsage(Struct, kw_only=True):
    """Clients add up the three counts of input to learn how full the window is."""

    input_tokens: int
    cache_read_input_tokens: int
    cache_creation_input_tokens: int = 0  # every prompt is cached, so none is told apart for it
    output_tokens: int
    output_tokens_details: ThinkingUsage

    @classmethod
    def of(cls, usage: Usage) -> "MessageUsage":
        return cls(
            input_tokens=usage.prompt_tokens - usage.cached_tokens,
            cache_read_input_tokens=usage.cached_tokens,
            output_tokens=usage.completion_tokens,
            output_tokens_details=ThinkingUsage(usage.reasoning_tokens),
        )


class MessageReply(Struct, tag="message", kw_only=True):
    id: str
    role: str = "assistant"
    model: str
    content: list[ReplyBlock]
    stop_reason: StopReason | None = None
    stop_sequence: str | None = None
    usage: MessageUsage


class MessageWriter(Writer):
    def __init__(self, body: MessagesBody, accepted: Accepted) -> None:
        self._accepted, self._max_tokens = accepted, body.max_tokens
        self._blocks = BlockBuilder(body.shows_thoughts)
        self._index = 0  # of the open block
        self._ending: list[Event] = []

    def fold(self, events: list[Event]) -> MessageReply:
        steps = (step for event in events for step in self._blocks.read(event))
        content = [step.whole for step in steps if isinstance(step, BlockEnded)]
        [finished], [usage] = only(Finished, events), only(Usage, events)
        message = self._message(content, usage)
        message.stop_reason, message.stop_sequence = self._stop(finished, usage)
        return message

    def opening(self) -> Iterable[bytes]:
        # How much of the prompt is cached is not known yet. `message_delta` has the final counts.
        so_far = Usage(self._accepted.prompt_tokens, 0)
        return (_frame("message_start", message=self._message([], so_far)),)

    def frames(self, event: Event) -> Iterator[bytes]:
        if isinstance(event, Finished | Usage):
            self._ending.append(event)
        for step in self._blocks.read(event):
            match step:
                case BlockStarted(empty):
                    yield _frame("content_block_start", index=self._index, content_block=empty)
                case BlockGrew(delta):
                    yield _frame("content_block_delta", index=self._index, delta=delta)
                case BlockEnded():
                    yield _frame("content_block_stop", index=self._index)
                    self._index += 1

    def ping(self) -> bytes:
        return _frame("ping")

    def closing(self) -> Iterable[bytes]:
        [finished], [usage] = only(Finished, self._ending), only(Usage, self._ending)
        reason, sequence = self._stop(finished, usage)
        delta = {"stop_reason": reason, "stop_sequence": sequence}
        counts = MessageUsage.of(usage)
        return _frame("message_delta", delta=delta, usage=counts), _frame("message_stop")

    def failure(self, error: Exception) -> Iterable[bytes]:
        return (sse.frame(error_body(*errors.classify(error), request_id=None), "error"),)

    def _message(self, content: list[ReplyBlock], usage: Usage) -> MessageReply:
        return MessageReply(
            id=f"msg_{secrets.token_hex(12)}",
            model=self._accepted.model,
            content=content,
            usage=MessageUsage.of(usage),
        )

    def _stop(self, finished: Finished, usage: Usage) -> tuple[StopReason, str | None]:
        if finished.reason == "tool_calls":
            return "tool_use", None
        if finished.reason == "stop":
            return "stop_sequence" if finished.stop else "end_turn", finished.stop
        if usage.completion_tokens < self._max_tokens:  # so it was the window that cut it off
            return "model_context_window_exceeded", None
        return "max_tokens", None


def _frame(kind: str, **fields: object) -> bytes:
    return sse.frame({"type": kind, **fields}, kind)
