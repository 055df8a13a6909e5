"""Each key's requests and tokens a minute."""

import asyncio
import math
from contextlib import suppress

from gateway.contract.errors import RateLimited, Unavailable
from gateway.service.caller import Allowance, Caller
from gateway.storage.interface import Storage

WINDOW_S = 60


class Rates:
    def __init__(self, storage: Storage) -> None:
        self._storage = storage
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
        total, left_s = await self._storage.add(f"rate:{unit}:{caller.lane}", amount, WINDOW_S)
        caller.allowances[unit] = Allowance(limit, max(0, limit - total), math.ceil(left_s))
        return limit, total, math.ceil(left_s)
