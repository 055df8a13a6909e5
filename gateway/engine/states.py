"""The states of recurrent layers: one for each running sequence, and snapshots of prefixes.

A state cannot be cut back, so a prefix is reusable only up to a snapshot. One is taken at the end
of a block, and is found by that block's key. Its slot goes to whoever needs one.
"""

from dataclasses import dataclass, field

from adapters.runner import BLOCK_SIZE, Span, StatePlan
from gateway.engine.keeper import Keeper
from gateway.engine.pool import BlockPool
from gateway.engine.sequence import Sequence

LEAST_INTERVAL = 512  # tokens between the snapshots that a prompt gets whatever is in it
MOST_INTERVALS = 8


@dataclass(slots=True)
class Holding:
    slot: int
    settled: int  # the position that its state is at
    origin: int | None  # the snapshot that it starts from, until its first step is done
    landmarks: set[int]  # positions that are worth a snapshot
    snapshots: dict[int, int] = field(default_factory=dict)  # being taken: slots, by position
    latest: bytes | None = None  # the key of its reply's last snapshot


class StateKeeper(Keeper):
    def __init__(self, num_slots: int) -> None:
        self.pool = BlockPool(num_slots)
        self._holdings: dict[Sequence, Holding] = {}

    @property
    def holds_nothing(self) -> bool:
        return self.pool.num_free == self.pool.num_blocks

    def reusable(self, keys: list[bytes]) -> int:
        return next((count for count in range(len(keys), 0, -1) if keys[count - 1] in self.pool), 0)

    def expect(self, sequence: Sequence, position: int) -> None:
        self._holdings[sequence].landmarks.add(position)

    def start(self, sequence: Sequence, keys: list[bytes], num_running: int) -> bool:
        if (slots := self.pool.take(1, self.pool.find(keys[-1:]))) is None:
            return False
        origin = slots[0] if keys else None
        self._holdings[sequence] = Holding(
            slots[-1], len(keys) * BLOCK_SIZE, origin, _landmarks(sequence)
        )
        return True

    def describe(self, sequence: Sequence, span: Span) -> None:
        holding, settled = self._holdings[sequence], min(span.end, len(sequence.tokens))
        first_block, keys = holding.settled // BLOCK_SIZE, sequence.keys(holding.settled, settled)
        # No one knows where a reply will end. So it has a snapshot that moves on with it.
        for index, key in reversed([*enumerate(keys, first_block + 1)]):
            position = index * BLOCK_SIZE
            is_latest = (
                position >= len(sequence.prompt) and len(sequence.tokens) - position < BLOCK_SIZE
            )
            is_wanted = (is_latest or position in holding.landmarks) and key not in self.pool
            if is_wanted and (slots := self.pool.take(1)):
                holding.snapshots[position] = slots[0]
        span.state = StatePlan(holding.slot, settled, holding.origin, dict(holding.snapshots))
        holding.settled = settled

    def advance(self, sequence: Sequence, num_computed: int) -> None:
        holding = self._holdings[sequence]
        for position, slot in holding.snapshots.items():
            [key] = sequence.keys(position - BLOCK_SIZE, position)
            self.pool.publish(slot, key)
            if position not in holding.landmarks:
                if holding.latest:
                    self.pool.forget(holding.latest)
                holding.latest = key
        self._let_go_of_snapshots(holding)

    def release(self, sequence: Sequence) -> None:
        holding = self._holdings.pop(sequence)
        self._let_go_of_snapshots(holding)
        self.pool.release([holding.slot])

    def _let_go_of_snapshots(self, holding: Holding) -> None:
        origins = [] if holding.origin is None else [holding.origin]
        self.pool.release([*holding.snapshots.values(), *origins])
        holding.snapshots, holding.origin = {}, None


def _landmarks(sequence: Sequence) -> set[int]:
    """Where a later request is likely to part from this one's prompt."""
    length, interval = len(sequence.prompt), LEAST_INTERVAL
    while interval * MOST_INTERVALS < length:
        interval *= 2
    # The same prompt again needs logits of its last token, and so cannot reuse that one.
    positions = [*sequence.turn_ends, length - 1, *range(interval, length, interval)]
    return {position - position % BLOCK_SIZE for position in positions}
