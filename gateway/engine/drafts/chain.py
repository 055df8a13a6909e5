"""One sequence's drafts in one step, wherever they come from."""

from collections.abc import Callable, Iterable

from adapters.errors import GrammarError
from adapters.runner import Draw, allows
from gateway.engine.sequence import Sequence

Grow = Callable[[Sequence, int], bool]  # gives a sequence blocks for that many tokens, if it can


class Chain:
    """It has a draw for each position, as if the drafts before it were kept.

    The sequence's grammar follows the drafts until `close`.
    """

    def __init__(self, sequence: Sequence, grow: Grow) -> None:
        self.sequence, self._grow = sequence, grow
        self.drafts: list[int] = []
        self.draws: list[Draw] = []
        self.error: GrammarError | None = None
        # Whether it takes more. The step samples one token beyond the drafts anyway.
        self.is_open = sequence.num_output + 1 < sequence.max_tokens
        self._follow_grammar(self._add_draw)

    @property
    def end(self) -> int:
        return len(self.sequence.tokens) + len(self.drafts)

    def forced(self) -> list[int]:
        """What the grammar expects next."""
        tokens: list[int] = []
        if constraint := self.sequence.constraint:
            self._follow_grammar(lambda: tokens.extend(constraint.expected()))
        return tokens

    def extend(self, tokens: Iterable[int]) -> None:
        """Takes them up to the first that could not be kept, and after that no others."""
        for token in tokens:
            self.is_open = self.is_open and self._could_keep(token)
            if not self.is_open:
                return
            self.drafts.append(token)
            self.is_open = self.end + 1 < len(self.sequence.prompt) + self.sequence.max_tokens
            self._follow_grammar(self._add_draw)

    def close(self) -> None:
        if (constraint := self.sequence.constraint) and self.drafts:
            self._follow_grammar(lambda: constraint.rollback(len(self.drafts)))

    def _could_keep(self, token: int) -> bool:
        mask = self.draws[-1].mask
        is_allowed = token not in self.sequence.eos_ids and (mask is None or allows(mask, token))
        return is_allowed and self._grow(self.sequence, self.end + 1)

    def _add_draw(self) -> None:
        sequence, sampling, mask = self.sequence, self.sequence.sampling, None
        if sequence.constraint:
            if self.drafts:
                sequence.constraint.advance(self.drafts[-1])
            mask = sequence.constraint.mask()
        output: list[int] = []
        if sampling.penalizes:
            output = [*sequence.tokens[len(sequence.prompt) :], *self.drafts]
        uniform = sequence.uniform(sequence.num_output + len(self.drafts))
        self.draws.append(Draw(sampling, uniform, sequence.prompt, output, mask))

    def _follow_grammar(self, action: Callable[[], None]) -> None:
        """A grammar that gives up ends its own sequence, and no other in the step."""
        try:
            if self.error is None:
                action()
        except GrammarError as error:
            self.error, self.is_open = error, False
