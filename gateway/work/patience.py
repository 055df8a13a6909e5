"""For work that has no client to send it again."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from gateway.contract.errors import RateLimited, Unavailable

T = TypeVar("T")


async def patiently(attempt: Callable[[], Awaitable[T]]) -> T:
    """Tries for as long as the fault is one that passes, such as a full disk."""
    while True:
        try:
            return await attempt()
        except (Unavailable, RateLimited) as error:
            wait_s = error.retry_after_s
        await asyncio.sleep(wait_s)
