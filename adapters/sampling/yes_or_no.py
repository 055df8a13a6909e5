"""The `Sampler` of a model that is asked a question, and may answer only yes or no."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from adapters.runner import Draw, Logits, Token


@dataclass(frozen=True)
class YesOrNo:
    """It draws nothing. Its token is always yes, with the log-odds against no as its `logprob`."""

    yes: int
    no: int

    def __call__(self, logits: Logits, draws: Sequence[Draw]) -> list[Token | None]:
        pairs = logits[:, [self.yes, self.no]].tolist()  # in numpy or in torch
        odds = (yes - no for yes, no in pairs)
        return [Token(self.yes, each) if math.isfinite(each) else None for each in odds]
