"""Bounds the memory of replies that are kept until their end: each one, and all together."""

from contextlib import aclosing

from gateway.contract.errors import InvalidRequest, Unavailable
from gateway.contract.events import Accepted, Event, Events, Text
from gateway.contract.requests import Prompts, Request

# The memory that a reply's parts take until it is sent, in bytes.
EVENT_BYTES, CHAR_BYTES, LOGPROB_BYTES = 130, 4, 400

NUM_FULL_REPLIES = 4  # all together may take as much as this many at the limit
SMALL_PART = 0.05  # of the limit; a reply within it never fails for the sake of others
CURE = "Ask for fewer choices or logprobs, or stream a chat or completion."


class WholeReplies:
    def __init__(self, max_whole_reply: int) -> None:
        self._limit = max_whole_reply
        self._total = 0

    async def watch(self, request: Request, events: Events) -> Events:
        """Passes the events on, for as long as they may be kept."""
        own = 0
        try:
            async with aclosing(events):
                async for event in events:
                    size = _size_of(event)
                    own, self._total = own + size, self._total + size
                    if isinstance(event, Accepted):
                        self._check_alone(_sure_to_come(request, event))
                    self._check_alone(own)
                    self._check_together(own)
                    yield event
        finally:
            self._total -= own

    def _check_alone(self, num_bytes: int) -> None:
        if num_bytes > self._limit:
            raise InvalidRequest(
                f"This reply would take more memory than limits.max_whole_reply, {self._limit} "
                f"bytes. {CURE}",
                code="limit_exceeded",
            )

    def _check_together(self, own: int) -> None:
        if self._total > NUM_FULL_REPLIES * self._limit and own > SMALL_PART * self._limit:
            raise Unavailable(
                f"The large replies that are being made take {NUM_FULL_REPLIES} times "
                f"limits.max_whole_reply together. Try again shortly. {CURE}",
                code="queue_full",
            )


def _size_of(event: Event) -> int:
    if not isinstance(event, Text):
        return EVENT_BYTES
    num_logprobs = sum(1 + len(each.top) for each in event.logprobs)
    return EVENT_BYTES + CHAR_BYTES * len(event.text) + LOGPROB_BYTES * num_logprobs


def _sure_to_come(request: Request, accepted: Accepted) -> int:
    """The bytes of logprobs that are certain, so that they are refused before any work is done."""
    if request.top_logprobs is None:
        return 0
    num_tokens = 0
    if isinstance(request.input, Prompts) and request.input.echo:
        num_tokens += request.n * accepted.prompt_tokens
    if request.ignore_eos and not request.stop:
        num_tokens += request.num_choices * (request.max_tokens or 0)
    return num_tokens * (1 + request.top_logprobs) * LOGPROB_BYTES
