"""Each key's requests and tokens a minute."""

import asyncio
import math
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol

from gateway.contract.errors import RateLimited, Unavailable
from gateway.service.caller import Caller

WINDOW_S = 60


class Counters(Protocol):
    async def add(self, name: str, amount: int) -> tuple[int, float]:
        """Add in one step. Returns the total, and the seconds until it falls back to zero.

        A counter's minute starts when it is first added to. May raise Unavailable.
        """


class LocalCounters:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._counts: dict[str, tuple[int, float]] = {}

    async def add(self, name: str, amount: int) -> tuple[int, float]:
        now = self._clock()
        total, ends = self._counts.get(name, (0, now))
        if ends <= now:
            total, ends = 0, now + WINDOW_S
        self._counts[name] = total + amount, ends
        return total + amount, ends - now


class Rates:
    def __init__(self, counters: Counters) -> None:
        self._counters = counters
        self._charges: set[asyncio.Task[None]] = set()

    async def admit_request(self, caller: Caller) -> None:
        await self._add(caller, "tokens", 0)  # for the headers
        await self._admit(caller, "requests", 1)

    async def admit_tokens(self, caller: Caller, num_tokens: int) -> None:
        """A request goes in while any of the minute's tokens are left, and is never cut off."""
        await self._admit(caller, "tokens", num_tokens)

    def charge_tokens(self, caller: Caller, num_tokens: int) -> None:
        """Does not wait, so that it works while a request is being cancelled."""

        async def charge() -> None:
            with suppress(Unavailable):  # the next request will be told
                await self._add(caller, "tokens", num_tokens)

        if num_tokens and caller.key.tokens_per_minute:
            task = asyncio.create_task(charge())
            self._charges.add(task)
            task.add_done_callback(self._charges.discard)

    async def _admit(self, caller: Caller, unit: str, amount: int) -> None:
        limit, total, reset_s = await self._add(caller, unit, amount)
        if limit and total - amount >= limit:
            await self._add(caller, unit, -amount)
            raise RateLimited(
                f"Rate limit reached: this key has {limit} {unit} a minute ({unit}_per_minute). "
                f"Try again in {reset_s}s.",
                retry_after_s=reset_s,
            )

    async def _add(self, caller: Caller, unit: str, amount: int) -> tuple[int | None, int, int]:
        limit: int | None = getattr(caller.key, f"{unit}_per_minute")
        if limit is None:
            return None, 0, 0
        total, reset_s = await self._counters.add(f"{unit}:{caller.key.name}", amount)
        caller.headers |= {
            f"x-ratelimit-limit-{unit}": str(limit),
            f"x-ratelimit-remaining-{unit}": str(max(0, limit - total)),
            f"x-ratelimit-reset-{unit}": f"{math.ceil(reset_s)}s",
        }
        return limit, total, math.ceil(reset_s)
