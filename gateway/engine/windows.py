"""The blocks of sliding layers. A sequence lets go of those that it can no longer see.

They stay findable until their memory is needed. So a prefix can be reused up to any point whose
window is still there.
"""

from dataclasses import dataclass

from adapters.runner import BLOCK_SIZE, Span
from gateway.engine.keeper import Keeper
from gateway.engine.pool import BlockPool, blocks_for
from gateway.engine.sequence import Sequence


@dataclass(slots=True)
class Table:
    blocks: list[int]  # by position, as in `Sequence.blocks`
    first_held: int  # the entries before it are void


class WindowKeeper(Keeper):
    def __init__(self, num_blocks: int, window: int, max_step_tokens: int) -> None:
        self.pool, self._window, self._step_tokens = BlockPool(num_blocks), window, max_step_tokens
        self._tables: dict[Sequence, Table] = {}

    @property
    def holds_nothing(self) -> bool:
        return self.pool.num_free == self.pool.num_blocks

    def reusable(self, keys: list[bytes]) -> int:
        best = first_of_run = 0  # of findable blocks
        for index, key in enumerate(keys):
            if key not in self.pool:
                first_of_run = index + 1
            elif first_of_run <= self._first_seen((index + 1) * BLOCK_SIZE):
                best = index + 1
        return best

    def start(self, sequence: Sequence, keys: list[bytes], num_running: int) -> bool:
        position = len(keys) * BLOCK_SIZE
        first = self._first_seen(position)
        # Its window may be yet to fill. If there were no room for that, it would be preempted soon.
        num_wanted = blocks_for(
            min(len(sequence.tokens), max(position, self._window) + self._step_tokens)
        )
        if num_wanted - len(keys) + num_running > self.pool.num_free:
            return False
        blocks = self.pool.take(num_wanted - len(keys), self.pool.find(keys[first:]))
        if blocks is not None:
            self._tables[sequence] = Table([0] * first + blocks, first)
        return blocks is not None

    def grow(self, sequence: Sequence, num_tokens: int) -> bool:
        return self.pool.extend(self._tables[sequence].blocks, num_tokens)

    def describe(self, sequence: Sequence, span: Span) -> None:
        span.window_blocks = self._tables[sequence].blocks

    def advance(self, sequence: Sequence, num_computed: int) -> None:
        table, first = self._tables[sequence], self._first_seen(num_computed)
        keys = sequence.keys(sequence.num_computed, num_computed)
        for index, key in enumerate(keys, sequence.num_computed // BLOCK_SIZE):
            self.pool.publish(table.blocks[index], key)
        self.pool.release(table.blocks[table.first_held : first])
        table.first_held = first

    def release(self, sequence: Sequence) -> None:
        table = self._tables.pop(sequence)
        self.pool.release(table.blocks[table.first_held :])

    def _first_seen(self, position: int) -> int:
        """The first block that the token at this position looks at."""
        return max(0, position - self._window + 1) // BLOCK_SIZE
