"""Where requests wait for a decoder, holding no thread."""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from typing import TypeVar

from adapters.media.images import MAX_PROCESSES
from adapters.system.helpers import in_helper

T = TypeVar("T")


class Turns:
    """One tenant's slow files take up half of the decoders at the most."""

    def __init__(self) -> None:
        self._all = asyncio.Semaphore(MAX_PROCESSES)
        self._tenants: dict[str, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(MAX_PROCESSES // 2)
        )

    async def run(self, tenant: str, function: Callable[..., T], *arguments: object) -> T:
        async with self._tenants[tenant], self._all:
            return await in_helper(function, *arguments)
