"""What some models keep in a second pool, beside the blocks that hold every token of a sequence.

Its size follows from the first pool's, so that the ledger, the engine and the runner agree on it.
"""

from dataclasses import dataclass

WINDOW_SEQUENCES = 8  # that can each read a long prompt at once, however small the first pool is
WINDOW_SHARE = 16  # and one more window block for each so many of the first pool's
LEAST_STATES = 4


@dataclass(frozen=True, slots=True)
class WindowBlocks:
    """Blocks for the sliding layers. A sequence holds only those that it can still see."""

    unit_bytes: int  # of a block
    window: int  # tokens; the widest of any sliding layer
    blocks_per_sequence: int  # the most that one holds: its window, and a step's tokens

    def size(self, num_blocks: int) -> int:
        wanted = WINDOW_SEQUENCES * self.blocks_per_sequence + num_blocks // WINDOW_SHARE
        return min(num_blocks, wanted)


@dataclass(frozen=True, slots=True)
class StateSlots:
    """Slots for the state of the recurrent layers: each running sequence's, and snapshots."""

    unit_bytes: int  # of a state
    blocks_per_slot: int
    most: int

    def size(self, num_blocks: int) -> int:
        return min(self.most, LEAST_STATES + num_blocks // self.blocks_per_slot)


SidePool = WindowBlocks | StateSlots


def side_bytes(side: SidePool | None, num_blocks: int) -> int:
    return side.size(num_blocks) * side.unit_bytes if side else 0
