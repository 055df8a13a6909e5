"""One key's values in the data folder. Stored responses are here with `responses_on_disk`."""

from gateway.settings import KeySettings
from gateway.storage.data.depot import Depot
from gateway.storage.data.shelf import Shelf
from gateway.storage.data.things import KeptValue, now

RENEW_AFTER_S = 5  # a claim is renewed ten times a second, and a disk need not hear of each


class DiskValues:
    """It is a `ValueStorage`."""

    def __init__(self, depot: Depot, owner: KeySettings) -> None:
        self._depot, self._owner = depot, owner

    async def set(self, key: str, value: bytes, max_age_s: int) -> None:
        def put(shelf: Shelf) -> None:
            kept = KeptValue(id=key, value=value, expires_at=now() + max_age_s)
            (shelf.save if shelf.find(KeptValue, key) else shelf.add)(kept)

        await self._depot.run(self._owner, put)

    async def get(self, key: str, renew_s: int | None = None) -> bytes | None:
        def read(shelf: Shelf) -> bytes | None:
            if (kept := shelf.find(KeptValue, key)) is None:
                return None
            if renew_s and now() + renew_s - (kept.expires_at or 0) >= RENEW_AFTER_S:
                kept.expires_at = now() + renew_s
                shelf.save(kept)
            return kept.value

        return await self._depot.run(self._owner, read)

    async def exists(self, key: str) -> bool:
        return await self.get(key) is not None

    async def delete(self, key: str) -> None:
        await self._depot.run(self._owner, lambda shelf: shelf.remove(KeptValue(id=key, value=b"")))
