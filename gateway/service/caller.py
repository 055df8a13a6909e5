"""Who sent one request, and what it has come to so far. Its log line is made from this."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

from adapters.system.helpers import in_helper
from gateway.service.keys import ANONYMOUS
from gateway.service.room import LARGE_BYTES, Room, Share
from gateway.settings import KeySettings

T = TypeVar("T")


@dataclass(frozen=True)
class Allowance:
    """A key's rate, as this request left it."""

    limit: int
    remaining: int
    reset_s: int


@dataclass(eq=False)
class Caller:
    key: KeySettings = field(default_factory=lambda: ANONYMOUS)
    started: float = field(default_factory=time.monotonic)
    request_id: str = ""
    route: str | None = None  # as it is declared, never the caller's text
    job: str = ""  # the id of the batch or vector store that it is made for, if no client sent it
    allowances: dict[str, Allowance] = field(default_factory=dict)  # "requests", "tokens"
    share: Share | None = None  # of the room for large requests, if this is one
    model: str = ""  # a served model's own name, never the caller's text
    ignored_tools: list[str] = field(default_factory=list)  # the types of those that were left out
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cached_tokens: int = 0
    queue_s: float | None = None
    first_token_s: float | None = None
    is_logged: bool = True
    error: str | None = None  # a code of ours, also where the status was sent before it

    @property
    def can_wait(self) -> bool:
        return bool(self.job)

    @property
    def lane(self) -> str:
        """For queues and rates, in which a key's jobs must not hold up its live requests."""
        return f"{self.key.name}:jobs" if self.job else self.key.name

    def aside(self) -> "Caller":
        """For a request of the server's own on this one's behalf, which is booked by itself."""
        return Caller(key=self.key, request_id=self.request_id, route=self.route, job=self.job)

    async def compute(self, function: Callable[..., T], *arguments: object) -> T:
        """For work that grows with the request: a large one must not hold up the event loop."""
        return await in_helper(function, *arguments) if self.share else function(*arguments)

    async def make_room(self, room: Room, num_bytes: int) -> None:
        """For text that was not in the body, such as a stored response's or a PDF's."""
        if self.share:
            self.share.grow(num_bytes)
        elif num_bytes > LARGE_BYTES:
            self.share = await room.enter(num_bytes)
            self.share.settle(num_bytes, weight=num_bytes // 4)
