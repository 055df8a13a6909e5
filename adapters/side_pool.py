"""What some models keep in a second pool, beside the blocks that hold every token of a sequence.

Its size follows from the first pool's, so that the ledger, the engine and the runner agree on it.
"""

from dataclasses import dataclass

CACHE_SHARE = 16  # there is a window block to cache in for each so many of the first pool's
MOST_WINDOWS = 64
LEAST_STATES = 4


@dataclass(frozen=True, slots=True)
class WindowBlocks:
    """Blocks for the sliding layers. A sequence holds only those that it can still see."""

    unit_bytes: int  # of a block
    window: int  # tokens; the widest of any sliding layer
    blocks_per_sequence: int  # the most that one holds: its window, and a step's tokens
    context_blocks: int = 0  # of the longest sequence that is wanted

    def size(self, num_blocks: int) -> int:
        """Memory goes first to the length of one sequence, and then to more sequences."""
        for_sequences = self.blocks_per_sequence + max(0, num_blocks - self.context_blocks)
        for_sequences = min(for_sequences, MOST_WINDOWS * self.blocks_per_sequence)
        return min(num_blocks, for_sequences + num_blocks // CACHE_SHARE)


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
