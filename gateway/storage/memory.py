"""The default home of stored responses, so that nothing reaches a disk unasked."""

import math
import time
from collections import OrderedDict
from collections.abc import Callable
from datetime import timedelta

from litestar.stores.base import Store

from gateway.contract.errors import TooLarge


class BoundedStore(Store):
    """Unlike Litestar's `MemoryStore`, it has a size: what was written longest ago goes first."""

    def __init__(self, max_bytes: int, clock: Callable[[], float] = time.monotonic) -> None:
        self.num_bytes = 0
        self._max_bytes, self._clock = max_bytes, clock
        self._entries: OrderedDict[str, tuple[bytes, float]] = OrderedDict()  # value, deadline

    async def set(
        self, key: str, value: str | bytes, expires_in: int | timedelta | None = None
    ) -> None:
        data = value.encode() if isinstance(value, str) else value
        if len(key) + len(data) > self._max_bytes:
            raise TooLarge(
                f"The response and its input take {len(data)} bytes, and "
                f"limits.max_stored_responses is {self._max_bytes}. Set 'store' to false.",
                param="store",
            )
        if isinstance(expires_in, timedelta):
            deadline = self._clock() + expires_in.total_seconds()
        else:
            deadline = self._clock() + (expires_in or math.inf)
        self._drop(key)
        self._entries[key] = data, deadline
        self.num_bytes += len(key) + len(data)
        self._trim()

    async def get(self, key: str, renew_for: int | timedelta | None = None) -> bytes | None:
        if not await self.exists(key):
            return None
        data, deadline = self._entries[key]
        if renew_for and deadline < math.inf:
            await self.set(key, data, renew_for)
        return data

    async def exists(self, key: str) -> bool:
        self._trim()
        return key in self._entries and self._entries[key][1] > self._clock()

    async def expires_in(self, key: str) -> int | None:
        if not await self.exists(key) or (deadline := self._entries[key][1]) == math.inf:
            return None
        return int(deadline - self._clock())

    async def delete(self, key: str) -> None:
        self._drop(key)

    async def delete_all(self) -> None:
        self._entries.clear()
        self.num_bytes = 0

    def _trim(self) -> None:
        while self._entries:
            key, (_, deadline) = next(iter(self._entries.items()))
            if self.num_bytes <= self._max_bytes and deadline > self._clock():
                return
            self._drop(key)

    def _drop(self, key: str) -> None:
        if entry := self._entries.pop(key, None):
            self.num_bytes -= len(key) + len(entry[0])
