"""A model's queue: bounded, and fair between tenants."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from gateway.contract.errors import Unavailable


class Places:
    def __init__(self, model: str, limit: int) -> None:
        self._model, self.limit = model, limit
        self._held: Counter[str] = Counter()

    @contextmanager
    def holding(self, tenant: str, count: int) -> Iterator[None]:
        """A full queue is closed only to those who have their share of it."""
        num_tenants = sum(1 for held in self._held.values() if held)
        own, share = self._held[tenant], self.limit // max(1, num_tenants)
        if own and own + count > share and self._held.total() + count > self.limit:
            raise Unavailable(
                f"The queue of {self._model} is full (limits.max_queue is {self.limit}). "
                "Try again shortly.",
                code="queue_full",
            )
        self._held[tenant] += count
        try:
            yield
        finally:
            self._held[tenant] -= count
