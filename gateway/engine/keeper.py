"""How the scheduler deals with a model's side pool, where it has one."""

from adapters.runner import Span
from gateway.engine.pool import BlockPool
from gateway.engine.sequence import Sequence


class Keeper:
    """For a model that keeps all in its blocks. `windows.py` and `states.py` have the others."""

    def __init__(self) -> None:
        self.pool = BlockPool(0)

    def reusable(self, keys: list[bytes]) -> int:
        """The blocks of these keys are found. After how many of them can a sequence take up?"""
        return len(keys)

    def expect(self, sequence: Sequence, position: int) -> None:
        """Another sequence is likely to part from this one there."""

    def start(self, sequence: Sequence, keys: list[bytes], num_running: int) -> bool:
        """Holds what it needs to go on after the reusable `keys`, or nothing."""
        return True

    def grow(self, sequence: Sequence, num_tokens: int) -> bool:
        return True

    def describe(self, sequence: Sequence, span: Span) -> None:
        """Tells the runner where the sequence's things are, for a step that is about to run."""

    def advance(self, sequence: Sequence, num_computed: int) -> None:
        """After that step, and before `sequence.num_computed` becomes this."""

    def release(self, sequence: Sequence) -> None:
        """Of one that was started."""
