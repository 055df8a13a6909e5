"""A model's queue: bounded, and fair between tenants."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from gateway.contract.errors import Unavailable
from gateway.service.caller import Caller


class Places:
    def __init__(self, model: str, limit: int) -> None:
        self._model, self.limit = model, limit
        self._held: Counter[str] = Counter()

    @property
    def is_empty(self) -> bool:
        return not self._held.total()

    @contextmanager
    def holding(self, caller: Caller, count: int) -> Iterator[None]:
        """A full queue is closed only to those who have their share of it.

        A job's requests take no place. The job itself bounds them.
        """
        tenant, count = caller.key.name, 0 if caller.can_wait else count
        num_tenants = sum(1 for held in self._held.values() if held)
        own, share = self._held[tenant], self.limit // max(1, num_tenants)
        if own and count and own + count > share and self._held.total() + count > self.limit:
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
