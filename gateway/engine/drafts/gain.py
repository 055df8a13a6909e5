"""Whether a draft from a model is worth its time, by what steps and drafts have measured."""

import math

# Until they are measured: the share of guesses that hold, and the tokens whose arithmetic takes
# as long as reading the weights.
USUAL_HIT_RATE = 0.7
USUAL_FREE_TOKENS = 10
QUICK, SLOW = 0.2, 0.05  # how far one measurement moves an estimate
DOUBT = 0.002  # and how far a step with none does, so that one bad spell does not end drafting
LEAST_TRUST = 0.25
MARGIN = 1.15  # by which an expected gain must exceed its cost


class Pace:
    """How long one model's steps take. Arithmetic partly overlaps the reading of the weights."""

    def __init__(self) -> None:
        self.reading_s = self.token_s = 0.0
        self._trust = 1.0  # the share of its last measure that doubt has left

    def seconds(self, num_tokens: int) -> float:
        return math.hypot(self.reading_s, num_tokens * self.token_s)

    def record(self, num_tokens: int, elapsed_s: float) -> None:
        """Each of the two is corrected as far as it made up the step."""
        self._trust = 1
        if not self.token_s:
            self.token_s = elapsed_s / math.hypot(USUAL_FREE_TOKENS, num_tokens)
            self.reading_s = USUAL_FREE_TOKENS * self.token_s
            return
        expected_s = self.seconds(num_tokens)
        surprise = min(max(elapsed_s / expected_s, 0.5), 2)
        reading_share = (self.reading_s / expected_s) ** 2
        self.reading_s *= surprise ** (QUICK * reading_share)
        self.token_s *= surprise ** (QUICK * (1 - reading_share))

    def doubt(self) -> None:
        if self._trust > LEAST_TRUST:
            self._trust *= 1 - DOUBT
            self.reading_s *= 1 - DOUBT
            self.token_s *= 1 - DOUBT


class Gain:
    """A kept draft saves the time that a token takes on average. Each draft costs the drafter a
    step, and makes the model's step longer."""

    def __init__(self) -> None:
        self.model, self.drafter = Pace(), Pace()
        self._plain_s = self._taken_s = 1e-9  # recent tokens' time without drafts, and with

    def record(self, num_planned: int, num_tokens: int, num_kept: int, drafting_s: float) -> None:
        """A step that had `num_planned` tokens before drafts, and `num_tokens` with them."""
        plain_s = self.plain_token_s(num_planned) * (num_planned + num_kept)
        self._plain_s += SLOW * (plain_s - self._plain_s)
        self._taken_s += SLOW * (self.model.seconds(num_tokens) + drafting_s - self._taken_s)

    def plain_token_s(self, num_planned: int) -> float:
        return self.model.seconds(num_planned) / num_planned

    def token_s(self, num_planned: int) -> float:
        """The faster drafts make a token, the less one more draft saves."""
        return self.plain_token_s(num_planned) * min(1, self._taken_s / self._plain_s)

    def checking_s(self, num_tokens: int, num_drafts: int) -> float:
        """For each of `num_drafts` that are added to a step of `num_tokens`."""
        longer_s = self.model.seconds(num_tokens + num_drafts) - self.model.seconds(num_tokens)
        return MARGIN * longer_s / num_drafts

    def guessing_s(self, num_tokens: int, num_drafts: int) -> float:
        """The same, with the time to make them."""
        making_s = MARGIN * self.drafter.seconds(num_drafts) / num_drafts
        return making_s + self.checking_s(num_tokens, num_drafts)
