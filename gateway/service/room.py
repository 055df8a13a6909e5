"""Large requests take turns, so that many at once fit in the memory of a few.

One takes a share of the room before its body is read, and keeps it until its reply has been sent.
"""

import asyncio

from adapters.system import machine
from adapters.system.helpers import limit_helpers
from gateway.contract.errors import Unavailable

LARGE_BYTES = 100_000  # a smaller body takes no share, and never waits
ROOM_BYTES = 1_000_000_000
MAX_SHARE = 400_000_000  # the size guard keeps any one request within this
MAX_HELPERS = 24  # threads for all large requests together; the server's others stay for small ones
TRIM_AFTER = 20_000_000  # a share past this may have left the allocator with much to hand back

# The memory that a request may come to: for each byte of a body that could hold anything; and,
# once it has been weighed, for each byte and each unit of `json_size.weigh`.
UNSEEN_FACTOR, TEXT_FACTOR, VALUE_BYTES = 100, 16, 50
UPLOAD_FACTOR = 2  # a file is held here, and by its decoder


class Room:
    def __init__(self, max_waiting: int, unseen_factor: int = UNSEEN_FACTOR) -> None:
        self._max_waiting, self._unseen_factor = max_waiting, unseen_factor
        self._num_waiting = self._num_taken = 0
        self._freed = asyncio.Event()
        self._helpers = asyncio.Semaphore(MAX_HELPERS)

    async def enter(self, num_body_bytes: int) -> "Share":
        """Whoever fits goes first, so a modest request does not wait behind the largest."""
        size = min(MAX_SHARE, self._unseen_factor * num_body_bytes)
        if self._num_waiting >= self._max_waiting:
            raise Unavailable(
                f"{self._num_waiting} large requests are waiting their turn (limits.max_queue). "
                "Try again shortly.",
                code="queue_full",
            )
        self._num_waiting += 1
        try:
            while self._num_taken + size > ROOM_BYTES:
                await self._freed.wait()
        finally:
            self._num_waiting -= 1
        limit_helpers(self._helpers)
        return Share(self, size)

    def book(self, change: int) -> None:
        self._num_taken += change
        if change < 0:
            self._freed.set()
            self._freed.clear()


class Share:
    def __init__(self, room: Room, size: int) -> None:
        self._room, self._size = room, 0
        self._resize(size)

    def settle(self, num_body_bytes: int, weight: int) -> None:
        """Keep only what a body needs, now that it has been weighed."""
        self._resize(TEXT_FACTOR * num_body_bytes + VALUE_BYTES * weight)

    def settle_upload(self, num_body_bytes: int) -> None:
        """Likewise for a form, which may have come with no Content-Length."""
        self._resize(UPLOAD_FACTOR * num_body_bytes)

    def grow(self, num_bytes: int) -> None:
        """For stored text that the request brings in. Two that waited for more could deadlock."""
        self._resize(self._size + TEXT_FACTOR * num_bytes)

    def give_back(self) -> None:
        if self._size > TRIM_AFTER:
            asyncio.get_running_loop().run_in_executor(None, machine.trim_heap)
        self._resize(0)

    def _resize(self, size: int) -> None:
        size = min(size, MAX_SHARE)
        self._room.book(size - self._size)
        self._size = size
