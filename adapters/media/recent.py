"""Remembers what decoders gave, since an agent sends all its images again with each turn."""

import threading
from collections import OrderedDict
from typing import Generic, TypeVar

T = TypeVar("T")

ENTRY_BYTES = 500  # that any entry takes


class Recent(Generic[T]):
    """Each tenant finds only its own, or a quick reply would tell what another has sent."""

    def __init__(self, max_bytes: int) -> None:
        self._free_bytes = max_bytes
        self._entries: OrderedDict[tuple[str, bytes], tuple[T, int]] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, tenant: str, digest: bytes) -> T | None:
        with self._lock:
            if (tenant, digest) not in self._entries:
                return None
            self._entries.move_to_end((tenant, digest))
            return self._entries[tenant, digest][0]

    def put(self, tenant: str, digest: bytes, value: T, num_bytes: int) -> None:
        with self._lock:
            if (tenant, digest) not in self._entries:
                self._entries[tenant, digest] = value, ENTRY_BYTES + num_bytes
                self._free_bytes -= ENTRY_BYTES + num_bytes
            while self._free_bytes < 0:
                _, (_, freed) = self._entries.popitem(last=False)
                self._free_bytes += freed
