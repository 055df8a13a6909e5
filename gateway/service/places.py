"""A model's queue: bounded, and fair between tenants."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from gateway.contract.errors import Unavailable


class Places:
    def __init__(self, model: str, limit: int) -> None:
        self._model, self.limit = model, limit
        self._held: Counter[str] = Counter()

    @property
    def num_held(self) -> int:
        return self._held.total()

    def take(self, tenant: str, count: int) -> None:
        """A full queue is closed only to those who have their share of it."""
        own, share = self._held[tenant], self.limit // max(1, len(+self._held))
        if own and own + count > share and self.num_held + count > self.limit:
            raise Unavailable(
                f"The queue of {self._model} is full (limits.max_queue is {self.limit}). "
                "Try again shortly.",
                code="queue_full",
            )
        self._held[tenant] += count

    def give_back(self, tenant: str, count: int) -> None:
        self._held[tenant] -= count

    @contextmanager
    def holding(self, tenant: str, count: int = 1) -> Iterator[None]:
        self.take(tenant, count)
        try:
            yield
        finally:
            self.give_back(tenant, count)
