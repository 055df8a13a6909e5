"""Sizes a step from the measured speed, so that a long prompt does not stall other streams."""

TARGET_S = 0.5
MIN_TOKENS = 16
ALONE_FACTOR = 3  # with no one to stall, only a newcomer or a hang-up waits for the step
# For work that can wait. A live newcomer waits for its step, which drafts may lengthen by a third.
YIELDING_FACTOR = 0.6


class StepBudget:
    def __init__(self, max_tokens: int) -> None:
        self._max_tokens = max_tokens
        self._tokens = 64.0

    def tokens(self, is_alone: bool, can_wait: bool = False) -> int:
        factor = YIELDING_FACTOR if can_wait else ALONE_FACTOR if is_alone else 1
        return min(self._max_tokens, int(self._tokens * factor))

    def record(self, num_tokens: int, elapsed_s: float) -> None:
        fitting = num_tokens * TARGET_S / max(elapsed_s, 1e-6)
        # A small step spends its time reading weights, so it says only that more would fit.
        if fitting > self._tokens or num_tokens >= self._tokens / 2:
            self._tokens = max(MIN_TOKENS, min(fitting, 2 * self._tokens, self._max_tokens))
