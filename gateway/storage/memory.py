"""Storage in this process. It is the default, so that nothing reaches a disk unasked."""

import time
from collections import OrderedDict
from collections.abc import Callable

from gateway.contract.errors import TooLarge


class MemoryStorage:
    """Past `max_bytes`, the values that were written longest ago go first."""

    def __init__(self, max_bytes: int, clock: Callable[[], float] = time.monotonic) -> None:
        self.num_bytes = 0
        self._max_bytes, self._clock = max_bytes, clock
        self._entries: OrderedDict[str, tuple[bytes, float]] = OrderedDict()  # value, deadline
        self._counters: dict[str, tuple[int, float]] = {}  # total, end of the period

    async def set(self, key: str, value: bytes, max_age_s: int) -> None:
        if len(key) + len(value) > self._max_bytes:
            raise TooLarge(
                f"The response and its input take {len(value)} bytes, and "
                f"limits.max_stored_responses is {self._max_bytes}. Set 'store' to false.",
                param="store",
            )
        self._drop(key)
        self._entries[key] = value, self._clock() + max_age_s
        self.num_bytes += len(key) + len(value)
        self._trim()

    async def get(self, key: str, renew_s: int | None = None) -> bytes | None:
        if not await self.exists(key):
            return None
        value, _ = self._entries[key]
        if renew_s:
            await self.set(key, value, renew_s)
        return value

    async def exists(self, key: str) -> bool:
        self._trim()
        return key in self._entries and self._entries[key][1] > self._clock()

    async def delete(self, key: str) -> None:
        self._drop(key)

    async def add(self, key: str, amount: int, period_s: int) -> tuple[int, float]:
        now = self._clock()
        total, ends = self._counters.get(key, (0, now))
        if ends <= now:
            total, ends = 0, now + period_s
        self._counters[key] = total + amount, ends
        return total + amount, ends - now

    def _trim(self) -> None:
        while self._entries:
            key, (_, deadline) = next(iter(self._entries.items()))
            if self.num_bytes <= self._max_bytes and deadline > self._clock():
                return
            self._drop(key)

    def _drop(self, key: str) -> None:
        if entry := self._entries.pop(key, None):
            self.num_bytes -= len(key) + len(entry[0])
