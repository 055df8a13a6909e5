"""What the server keeps between requests: values that expire, and counters."""

from typing import Protocol


class ValueStorage(Protocol):
    """Any method raises `Unavailable` while the storage is away. A key starts with its kind."""

    async def set(self, key: str, value: bytes, max_age_s: int) -> None:
        """Raises `TooLarge` for a value that could never be kept."""

    async def get(self, key: str, renew_s: int | None = None) -> bytes | None:
        """With `renew_s`, a value that is there lasts that long from now."""

    async def exists(self, key: str) -> bool: ...

    async def delete(self, key: str) -> None: ...


class Storage(ValueStorage, Protocol):
    async def add(self, key: str, amount: int, period_s: int) -> tuple[int, float]:
        """Add to a counter in one step. Returns the total, and the seconds until it is zero again.

        A counter's period starts when it is first added to.
        """
