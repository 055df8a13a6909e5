"""Which keys and values the drafter holds.

Its pool has the same blocks as its model's, so a sequence has one table for both. But it sits out
prompts and crowds, and so a block that the model has filled may be empty for the drafter.

A drafter with recurrent layers has a few states and no snapshots. So it follows only so many
sequences, and reads each from its start.
"""

from adapters.runner import BLOCK_SIZE, Span, StatePlan
from adapters.side_pool import SidePool
from gateway.engine.drafts.chain import Chain
from gateway.engine.sequence import Sequence


class DrafterMemory:
    def __init__(self, side: SidePool | None = None) -> None:
        self._has_states = side is not None
        self._free_slots = list(range(side.size(0))) if side else []
        self._slots: dict[Sequence, int] = {}
        self._ends: dict[Sequence, int] = {}  # how many of its tokens and drafts are computed
        self._num_keyed: dict[Sequence, int] = {}  # and how many of those `_keys` has seen
        self._keys: dict[int, bytes] = {}  # of the blocks that the drafter has filled

    def has_room_for(self, sequence: Sequence) -> bool:
        """If so, it is kept for the sequence until that is forgotten."""
        if self._free_slots and sequence not in self._slots:
            self._slots[sequence] = self._free_slots.pop()
        return sequence in self._slots or not self._has_states

    def backlog(self, chain: Chain) -> int:
        """The tokens that it must read to guess the next. It skips blocks that others filled."""
        sequence = chain.sequence
        end = self._ends.get(sequence, 0)
        num_skippable = 0 if self._has_states else sequence.num_computed // BLOCK_SIZE
        while (index := end // BLOCK_SIZE) < num_skippable:
            block_end = (index + 1) * BLOCK_SIZE
            if [self._keys.get(sequence.blocks[index])] != sequence.keys(end, block_end):
                break
            end = self._ends[sequence] = block_end
        return chain.end - end

    def next_span(self, chain: Chain, most_tokens: int) -> Span:
        """It has logits if it clears the backlog. Run it, or `forget` the sequence."""
        sequence = chain.sequence
        start = chain.end - self.backlog(chain)
        end = self._ends[sequence] = min(chain.end, start + most_tokens)
        for index in range(start // BLOCK_SIZE, (end - 1) // BLOCK_SIZE + 1):
            self._keys.pop(sequence.blocks[index], None)
        first_draft = max(0, start - len(sequence.tokens))
        tokens = [*sequence.tokens[start:end], *chain.drafts[first_draft:]][: end - start]
        num_logits = int(end == chain.end)
        span = Span(sequence.id, tokens, start, sequence.blocks, num_logits, len(sequence.prompt))
        if self._has_states:
            span.state = StatePlan(self._slots[sequence], settled=len(sequence.tokens))
        return span

    def settle(self, sequence: Sequence) -> None:
        """After the model's step: rejected drafts are void, and full blocks can be found."""
        if sequence in self._ends:
            start = self._num_keyed.get(sequence, 0)
            end = min(self._ends[sequence], sequence.num_computed)
            for index, key in enumerate(sequence.keys(start, end), start // BLOCK_SIZE):
                self._keys[sequence.blocks[index]] = key
            self._ends[sequence] = self._num_keyed[sequence] = end

    def forget(self, sequence: Sequence) -> None:
        self._ends.pop(sequence, None)
        self._num_keyed.pop(sequence, None)
        if sequence in self._slots:
            self._free_slots.append(self._slots.pop(sequence))
