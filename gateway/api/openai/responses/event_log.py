"""A background response's events, kept in storage so that any replica can stream them again.

They are kept in numbered pages. The last page is written again as it grows, and a full one stays.
The stream's last event is left out, since it is made from the response's record.
"""

import zlib

import msgspec
from msgspec import Struct

from adapters.system.helpers import in_helper
from gateway.contract.errors import TooLarge
from gateway.storage.interface import ValueStorage

FORMAT_VERSION = 1
PAGE_BYTES = 250_000  # of frames; they pack to about a twentieth


class EventPage(Struct):
    version: int
    is_full: bool
    packed_frames: bytes


class EventLog:
    def __init__(self, storage: ValueStorage, key: str, max_age_s: int) -> None:
        self._storage, self._key, self._max_age_s = storage, key, max_age_s
        self._num_full = 0  # of the pages that are written
        self._page = bytearray()
        self._num_written: int | None = None  # of that page's bytes
        self._has_given_up = False

    @property
    def num_pages(self) -> int:
        return self._num_full + 1

    def add(self, frame: bytes) -> None:
        if not self._has_given_up:
            self._page += frame

    async def flush(self) -> None:
        """While the storage is away it raises, and the next one makes up for that."""
        if not self._has_given_up:
            try:
                await self._write()
            except TooLarge:
                self._has_given_up = True

    async def _write(self) -> None:
        while self._num_written != len(self._page):
            frames = bytes(self._page)
            is_full = len(frames) >= PAGE_BYTES
            page = EventPage(FORMAT_VERSION, is_full, await in_helper(zlib.compress, frames))
            key = self._key_of(self._num_full)
            await self._storage.set(key, msgspec.msgpack.encode(page), self._max_age_s)
            if not is_full:
                self._num_written = len(frames)
                return
            del self._page[: len(frames)]
            self._num_full, self._num_written = self._num_full + 1, None

    async def read(self, number: int) -> tuple[list[bytes], bool] | None:
        """A page's frames and whether it is full, if there is such a page."""
        if (data := await self._storage.get(self._key_of(number))) is None:
            return None
        page = msgspec.msgpack.decode(data, type=EventPage)
        if page.version != FORMAT_VERSION:
            return None
        frames = await in_helper(zlib.decompress, page.packed_frames)
        return [frame + b"\n\n" for frame in frames.split(b"\n\n")[:-1]], page.is_full

    async def delete(self, num_pages: int) -> None:
        """A server that died left no count, and an early page may have lapsed before a late one."""
        number = 0
        while number < num_pages or await self._storage.exists(self._key_of(number)):
            await self._storage.delete(self._key_of(number))
            number += 1

    def _key_of(self, number: int) -> str:
        return f"{self._key}:{number}"
