"""The `Sampler` of a model that can be asked a question, to which it may say only yes or no."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from adapters.runner import Draw, Logits, Sampler, Sampling, Token

ASKING = Sampling(temperature=0)  # a draw that has this very object is such a question


@dataclass(frozen=True)
class YesOrNo:
    """An answer's token is always yes, with the log-odds against no as its `logprob`."""

    yes: int
    no: int
    others: Sampler  # for every other draw

    def __call__(self, logits: Logits, draws: Sequence[Draw]) -> list[Token | None]:
        pairs = logits[:, [self.yes, self.no]].tolist()  # in numpy or in torch
        tokens = self.others(logits, draws)
        for row, (yes, no) in enumerate(pairs):
            if draws[row].sampling is ASKING:
                tokens[row] = Token(self.yes, yes - no) if math.isfinite(yes - no) else None
        return tokens
