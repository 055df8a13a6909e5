"""The sequences that wait for a place, and whose turn it is."""

from collections import Counter, OrderedDict, deque
from collections.abc import Iterator

from gateway.engine.sequence import Sequence


class Shares:
    """How many of the running sequences each tenant has, and each request.

    Those that can wait are counted apart, so a tenant's batch costs its live requests nothing.
    """

    def __init__(self, running: list[Sequence]) -> None:
        self._running = running
        self._of_tenant = Counter((each.can_wait, each.tenant) for each in running)
        self._of_request = Counter(sequence.request_id for sequence in running)

    def of(self, sequence: Sequence) -> tuple[bool, int, int]:
        """Whether it can wait, its tenant's share, and its request's. The least goes first."""
        tenant_share = self._of_tenant[sequence.can_wait, sequence.tenant]
        return sequence.can_wait, tenant_share, self._of_request[sequence.request_id]

    def giving_way_to(self, newcomer: Sequence) -> Sequence | None:
        """The youngest of the busiest that has two more: a tenant, or else one of its requests.

        Before any of those, one that can wait gives way to a live one.
        """
        can_wait, tenant_share, request_share = self.of(newcomer)
        peers = [each for each in self._running if each.can_wait == can_wait]
        rivals = [each for each in self._running if each.can_wait and not can_wait]
        if not rivals:
            rivals = [each for each in peers if self.of(each)[1] > tenant_share + 1]
        if not rivals:
            own = (each for each in peers if each.tenant == newcomer.tenant)
            rivals = [each for each in own if self._of_request[each.request_id] > request_share + 1]
        return max(reversed(rivals), key=self.of, default=None)


class Waiting:
    """A queue for each request. A request goes to the back when one of its sequences leaves."""

    def __init__(self) -> None:
        self._queues: OrderedDict[int, deque[Sequence]] = OrderedDict()
        self._count = 0

    def __len__(self) -> int:
        """Other threads may ask."""
        return self._count

    def __iter__(self) -> Iterator[Sequence]:
        return (sequence for queue in self._queues.values() for sequence in queue)

    @property
    def has_live(self) -> bool:
        return any(not queue[0].can_wait for queue in self._queues.values())

    def in_turn(self, shares: Shares) -> Iterator[Sequence]:
        """Live ones first. Then the tenant with the fewest running, and within it the request."""
        for queue in sorted(self._queues.values(), key=lambda queue: shares.of(queue[0])):
            yield from queue

    def append(self, sequence: Sequence) -> None:
        self._queues.setdefault(sequence.request_id, deque()).append(sequence)
        self._count += 1

    def put_first(self, sequence: Sequence) -> None:
        self._queues.setdefault(sequence.request_id, deque()).appendleft(sequence)
        self._queues.move_to_end(sequence.request_id, last=False)
        self._count += 1

    def discard(self, sequence: Sequence) -> None:
        if sequence in (queue := self._queues.get(sequence.request_id, deque())):
            queue.remove(sequence)
            self._queues.move_to_end(sequence.request_id)
            self._count -= 1
            if not queue:
                del self._queues[sequence.request_id]
