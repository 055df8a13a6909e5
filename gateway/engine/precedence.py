"""Whose turn it is, where live work and work that can wait share one queue."""

from collections.abc import Sequence
from typing import Protocol, TypeVar

MAX_TURNS_PASSED = 4


class Queued(Protocol):
    can_wait: bool


Q = TypeVar("Q", bound=Queued)


class Precedence:
    """Live work goes first. The rest keeps one turn in five, so it ends on a busy server too."""

    def __init__(self) -> None:
        self._num_turns_passed = 0

    def pick(self, queue: Sequence[Q]) -> Q:
        live = [each for each in queue if not each.can_wait]
        waiting = [each for each in queue if each.can_wait]
        if live and waiting and self._num_turns_passed < MAX_TURNS_PASSED:
            self._num_turns_passed += 1
            return live[0]
        self._num_turns_passed = 0
        return (waiting or live)[0]
