"""The blocks of sliding layers. A sequence lets go of those that it can no longer see.

They stay findable until their memory is needed. So a prefix can be reused up to any point whose
window is still there. The windows in which a later request is likely to take up are dropped last.
"""

from dataclasses import dataclass

from adapters.runner import BLOCK_SIZE, Span
from gateway.engine.keeper import Keeper
from gateway.engine.pool import BlockPool, blocks_for
from gateway.engine.sequence import Sequence


@dataclass(slots=True)
class WindowTable:
    blocks: list[int]  # by position, as in `Sequence.blocks`
    first_held: int  # the entries before it are void
    landmarks: set[int]  # positions at which a later request is likely to part from it


class WindowKeeper(Keeper):
    def __init__(self, num_blocks: int, window: int, max_step_tokens: int) -> None:
        self.pool, self._window, self._step_tokens = BlockPool(num_blocks), window, max_step_tokens
        self._tables: dict[Sequence, WindowTable] = {}

    def reusable(self, keys: list[bytes]) -> int:
        best = first_of_run = 0  # of findable blocks
        for index, key in enumerate(keys):
            if key not in self.pool:
                first_of_run = index + 1
            elif first_of_run <= self._first_seen((index + 1) * BLOCK_SIZE):
                best = index + 1
        return best

    def expect(self, sequence: Sequence, position: int) -> None:
        self._tables[sequence].landmarks.add(position)

    def start(self, sequence: Sequence, keys: list[bytes], num_running: int) -> bool:
        position = len(keys) * BLOCK_SIZE
        first = self._first_seen(position)
        # Its window may be yet to fill. If there were no room for that, it would be preempted soon.
        reach = max(position, self._window) + self._step_tokens
        num_wanted = blocks_for(min(len(sequence.tokens), reach))
        if num_wanted - len(keys) + num_running > self.pool.num_free:
            return False
        blocks = self.pool.take(num_wanted - len(keys), self.pool.find(keys[first:]))
        if blocks is not None:
            # The last of them is for another question on the same document.
            end = len(sequence.prompt) - 1
            landmarks = {*sequence.turn_ends, end, end - self._window}
            self._tables[sequence] = WindowTable([0] * first + blocks, first, landmarks)
        return blocks is not None

    def grow(self, sequence: Sequence, num_tokens: int) -> bool:
        return self.pool.extend(self._tables[sequence].blocks, num_tokens)

    def describe(self, sequence: Sequence, span: Span) -> None:
        span.window_blocks = self._tables[sequence].blocks

    def advance(self, sequence: Sequence, num_computed: int) -> None:
        table = self._tables[sequence]
        keys = sequence.keys(sequence.num_computed, num_computed)
        for index, key in enumerate(keys, sequence.num_computed // BLOCK_SIZE):
            self.pool.publish(table.blocks[index], key)
        # It keeps what the last full block's end sees, since the next turn takes up there.
        self._let_go(table, self._first_seen(num_computed - num_computed % BLOCK_SIZE))

    def release(self, sequence: Sequence) -> None:
        table = self._tables.pop(sequence)
        table.landmarks.add(sequence.num_computed)
        self._let_go(table, len(table.blocks))

    def _let_go(self, table: WindowTable, end: int) -> None:
        for index in range(table.first_held, end):
            is_spare = not any(self._is_needed(index, position) for position in table.landmarks)
            self.pool.rank(table.blocks[index], is_spare)
        self.pool.release(table.blocks[table.first_held : end])
        table.first_held = max(table.first_held, end)

    def _is_needed(self, index: int, position: int) -> bool:
        """Whether that block is, to take up at the last block's end before the position."""
        num_blocks = position // BLOCK_SIZE
        return self._first_seen(num_blocks * BLOCK_SIZE) <= index < num_blocks

    def _first_seen(self, position: int) -> int:
        """The first block that the token at this position looks at."""
        return max(0, position - self._window + 1) // BLOCK_SIZE
