"""Says, through storage alone, that some server is working on a job, and asks it to stop.

The worker keeps renewing its claim, so the claim of a server that has died runs out by itself.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from functools import partial
from typing import TypeVar

from gateway.contract.errors import Unavailable
from gateway.storage.interface import ValueStorage

T = TypeVar("T")

CLAIM_S = 30  # after this long without a renewal, the server that held a claim counts as gone
POLL_S = 0.1
WORKING, STOP = b"working", b"stop"


class Claim:
    def __init__(self, storage: ValueStorage, key: str) -> None:
        self._storage, self._key = storage, key

    async def take(self) -> None:
        await self._storage.set(self._key, WORKING, CLAIM_S)

    async def is_held(self) -> bool:
        return await self._storage.exists(self._key)

    async def ask_to_stop(self) -> None:
        await self._storage.set(self._key, STOP, CLAIM_S)

    async def release(self) -> None:
        with suppress(Unavailable):  # it then runs out by itself
            await self._storage.delete(self._key)

    async def hold_during(self, job: Coroutine[None, None, None]) -> bool:
        """Run the job. Returns false if it was stopped on request, and raises what it raises."""
        working = asyncio.create_task(job)
        try:
            state = await self._renew_during(working)
        except Unavailable:
            state = None
        # Again and again, since a Redis call that is just ending can swallow a cancellation.
        while working.cancel():
            await asyncio.wait([working], timeout=POLL_S)
        if not working.cancelled():
            working.result()
            return True
        if state != STOP:
            raise Unavailable("The shared state lost track of this work. Send it again.")
        return False

    async def _renew_during(self, working: asyncio.Task[None]) -> bytes | None:
        """Ends with the work, or when something else stands in the claim's place. Returns that."""
        renew = partial(self._storage.get, self._key, renew_s=CLAIM_S)
        state: bytes | None = WORKING
        while state == WORKING:
            await asyncio.wait([working], timeout=POLL_S)
            if working.done():
                break
            state = await through_outage(renew)
        return state


async def through_outage(use_storage: Callable[[], Awaitable[T]]) -> T:
    """Try again while storage is away, for as long as a claim would last."""
    deadline = time.monotonic() + CLAIM_S
    while True:
        try:
            return await use_storage()
        except Unavailable:
            if time.monotonic() >= deadline:
                raise
        await asyncio.sleep(POLL_S)
