"""The states of recurrent layers: one for each running sequence, and snapshots of prefixes.

A state cannot be cut back, so a prefix is reusable only up to a snapshot. One is taken at the end
of a block, and is found by that block's key. Its slot goes to whoever needs one.
"""

from dataclasses import dataclass, field
from enum import Enum, auto

from adapters.runner import BLOCK_SIZE, Span, StatePlan
from gateway.engine.keeper import Keeper
from gateway.engine.pool import BlockPool
from gateway.engine.sequence import Sequence

LEAST_INTERVAL = 512  # tokens between the snapshots that a prompt gets whatever is in it
MOST_INTERVALS = 8


class Worth(Enum):
    SPARE = auto()  # it may serve, and is dropped soonest
    NEXT_TURN = auto()  # it is spare once a later request has gone past it
    FORK = auto()  # many requests go on from it, as from a system turn


@dataclass(slots=True)
class Tenancy:
    slot: int
    settled: int  # the position that its state is at
    origin: int | None  # the snapshot that it starts from, until its first step is done
    landmarks: dict[int, Worth]  # positions that are to have a snapshot
    snapshots: dict[int, int] = field(default_factory=dict)  # being taken: slots, by position
    latest: bytes | None = None  # the key of its reply's last snapshot


class StateKeeper(Keeper):
    def __init__(self, num_slots: int) -> None:
        self.pool = BlockPool(num_slots)
        self._tenancies: dict[Sequence, Tenancy] = {}
        self._forks: set[int] = set()  # the slots whose last snapshot was one

    def reusable(self, keys: list[bytes]) -> int:
        return next((count for count in range(len(keys), 0, -1) if keys[count - 1] in self.pool), 0)

    def expect(self, sequence: Sequence, position: int) -> None:
        self._tenancies[sequence].landmarks[position] = Worth.FORK

    def start(self, sequence: Sequence, keys: list[bytes], num_running: int) -> bool:
        if (slots := self.pool.take(1, self.pool.find(keys[-1:]))) is None:
            return False
        for slot in (slot for key in keys for slot in self.pool.find([key])):
            self.pool.rank(slot, is_spare=slot not in self._forks)
        position, origin = len(keys) * BLOCK_SIZE, slots[0] if keys else None
        self._tenancies[sequence] = Tenancy(slots[-1], position, origin, _landmarks(sequence))
        return True

    def describe(self, sequence: Sequence, span: Span) -> None:
        tenancy, settled = self._tenancies[sequence], min(span.end, len(sequence.tokens))
        # No one knows where a reply will end. So it has a snapshot that moves on with it.
        latest = _block_start(len(sequence.tokens))
        keys = sequence.keys(tenancy.settled, settled)
        for index, key in enumerate(keys, tenancy.settled // BLOCK_SIZE + 1):
            position = index * BLOCK_SIZE
            is_wanted = position in tenancy.landmarks or position == latest >= len(sequence.prompt)
            if is_wanted and key not in self.pool and (slots := self.pool.take(1)):
                tenancy.snapshots[position] = slots[0]
        span.state = StatePlan(tenancy.slot, settled, tenancy.origin, dict(tenancy.snapshots))
        tenancy.settled = settled

    def advance(self, sequence: Sequence, num_computed: int) -> None:
        tenancy = self._tenancies[sequence]
        for position, slot in tenancy.snapshots.items():
            [key] = sequence.keys(position - BLOCK_SIZE, position)
            worth = tenancy.landmarks.get(position)
            self.pool.publish(slot, key)
            self.pool.rank(slot, is_spare=worth is Worth.SPARE)
            self._forks.discard(slot)
            if worth is Worth.FORK:
                self._forks.add(slot)
            elif worth is None:
                if tenancy.latest:
                    self.pool.forget(tenancy.latest)
                tenancy.latest = key
        self._let_go_of_snapshots(tenancy)

    def release(self, sequence: Sequence) -> None:
        tenancy = self._tenancies.pop(sequence)
        self._let_go_of_snapshots(tenancy)
        self.pool.release([tenancy.slot])

    def _let_go_of_snapshots(self, tenancy: Tenancy) -> None:
        origins = [] if tenancy.origin is None else [tenancy.origin]
        self.pool.release([*tenancy.snapshots.values(), *origins])
        tenancy.snapshots, tenancy.origin = {}, None


def _landmarks(sequence: Sequence) -> dict[int, Worth]:
    """Where a later request is likely to part from this one's prompt."""
    length, interval = len(sequence.prompt), LEAST_INTERVAL
    while interval * MOST_INTERVALS < length:
        interval *= 2
    marks = [(position, Worth.SPARE) for position in range(interval, length, interval)]
    # The same prompt again needs logits of its last token, and so cannot reuse that one.
    marks += [(length - 1, Worth.SPARE if sequence.turn_ends else Worth.NEXT_TURN)]
    marks += [(position, Worth.NEXT_TURN) for position in sequence.turn_ends[1:]]
    marks += [(position, Worth.FORK) for position in sequence.turn_ends[:1]]
    return {_block_start(position): worth for position, worth in marks}


def _block_start(position: int) -> int:
    return position - position % BLOCK_SIZE
