"""Fills a step's chains: with what a grammar forces, the text repeats, or a model guesses."""

from gateway.engine.drafts.chain import Chain
from gateway.engine.drafts.model import DraftModel
from gateway.engine.drafts.repeats import Repeats, as_text
from gateway.engine.sequence import Sequence

# Reading the weights costs a step about as much as the arithmetic for this many tokens. So the
# more tokens a step has, the less a kept draft saves, and the surer one has to be.
FREE_TOKENS = 5
# A repeat costs no time to find. So it beats the drafter if this many tokens have this chance.
SURE_TOKENS, SURE_CHANCE = 3, 0.4


class DraftSources:
    def __init__(self, forces: bool, repeats: bool, model: DraftModel | None) -> None:
        self._forces, self._repeats, self._model = forces, repeats, model

    def fill(self, chains: list[Chain], num_planned: int, room: int) -> None:
        """With at most `room` drafts in all, for a step that has `num_planned` tokens."""
        min_chance = num_planned / (num_planned + FREE_TOKENS)

        def room_left() -> int:
            return room - sum(len(chain.drafts) for chain in chains)

        def add(chain: Chain, tokens: list[int]) -> None:
            if tokens:
                chain.extend(tokens[: room_left()])

        unsure = []
        for chain in chains:
            add(chain, chain.forced() if self._forces else [])
            if chain.drafts or len(self._repeat(chain.sequence, SURE_CHANCE)) < SURE_TOKENS:
                unsure.append(chain)
        if self._model:
            self._model.extend(unsure, num_planned, room - room_left(), room_left())
        for chain in chains:
            add(chain, [] if chain.drafts else self._repeat(chain.sequence, min_chance))
            chain.close()

    def _repeat(self, sequence: Sequence, min_chance: float) -> list[int]:
        if not self._repeats:
            return []
        if sequence.repeats is None:
            sequence.repeats = Repeats(as_text(sequence.prompt), as_text(sequence.prediction))
        return sequence.repeats.propose(min_chance)
