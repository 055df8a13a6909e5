"""A request's file as samples, with few decoders alive at once and little of any file in memory.

A file is decoded to its end before the model hears any of it, so that a damaged one is refused
before a status is sent. A short one's samples are kept from that pass. A long one is decoded again
as the model gets on, in a lane of its own, so that dictation never waits for an hour's recording.
"""

import asyncio
from collections import defaultdict
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import dataclass

from adapters.errors import MediaError
from adapters.media.sound import SECOND_BYTES, read_sound
from adapters.system.helpers import in_helper
from gateway.contract.errors import InvalidRequest
from gateway.settings import Limits

SHORT_BYTES = 120 * SECOND_BYTES
LANE_WIDTH = 4


@dataclass(frozen=True)
class Recording:
    duration_s: float
    stretches: AsyncGenerator[bytes, None]


class DecoderLane:
    """Lets a few through at a time. One tenant's crowd always leaves room for another tenant."""

    def __init__(self) -> None:
        self._all = asyncio.Semaphore(LANE_WIDTH)
        self._own: dict[str, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(LANE_WIDTH - 1)
        )

    @asynccontextmanager
    async def holding(self, tenant: str) -> AsyncIterator[None]:
        async with self._own[tenant], self._all:
            yield


class Recordings:
    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._first_lane, self._long_lane = DecoderLane(), DecoderLane()

    @asynccontextmanager
    async def open(self, data: bytes, tenant: str) -> AsyncIterator[Recording]:
        async with self._first_lane.holding(tenant):
            num_bytes, kept = await self._check(data)
            if num_bytes <= SHORT_BYTES:
                yield Recording(num_bytes / SECOND_BYTES, _replay(kept))
                return
        async with aclosing(self._decode_again(data, tenant)) as stretches:
            yield Recording(num_bytes / SECOND_BYTES, stretches)

    async def _check(self, data: bytes) -> tuple[int, list[bytes]]:
        """The size of its samples, and the samples themselves if it is short."""
        num_bytes, kept = 0, []
        async with aclosing(self._decode(data)) as stretches:
            async for stretch in stretches:
                num_bytes += len(stretch)
                kept.append(stretch)
                if num_bytes > SHORT_BYTES:
                    kept.clear()
        return num_bytes, kept

    async def _decode_again(self, data: bytes, tenant: str) -> AsyncGenerator[bytes, None]:
        async with self._long_lane.holding(tenant), aclosing(self._decode(data)) as stretches:
            async for stretch in stretches:
                yield stretch

    async def _decode(self, data: bytes) -> AsyncGenerator[bytes, None]:
        stretches = read_sound(data, self._limits.max_sound_seconds, self._limits.decode_timeout)
        try:
            while (stretch := await in_helper(next, stretches, None)) is not None:
                yield stretch
        except MediaError as error:
            raise InvalidRequest(
                f"The file {error}.", param="file", code="invalid_audio"
            ) from error
        finally:
            with suppress(ValueError):  # an abandoned helper is still in it, and will end it
                stretches.close()


async def _replay(stretches: list[bytes]) -> AsyncGenerator[bytes, None]:
    for stretch in stretches:
        yield stretch
