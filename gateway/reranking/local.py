"""Ranks with a model in this process."""

import math
from dataclasses import dataclass

from adapters.system.helpers import in_helper
from gateway.contract.errors import GatewayError, GenerationFailed
from gateway.contract.ranking import Relevances, RerankRequest
from gateway.embedding.rounds import next_round
from gateway.engine.engine import NOT_NUMBERS
from gateway.generation.local import LocalGenerator
from gateway.reranking.pairs import Pairer
from gateway.reranking.scorers import Scorer


@dataclass(eq=False, kw_only=True)
class LocalReranker:
    """A `Backend` that `Reranks`."""

    name: str
    runner: str
    details: str
    fingerprint_parts: dict[str, str]
    pairer: Pairer
    scorer: Scorer

    async def rerank(self, request: RerankRequest) -> Relevances:
        """A document is as relevant as its best part: the rest does not unsay an answer."""
        scores, num_tokens = [0.0] * len(request.documents), 0
        windows = await in_helper(self.pairer.pair, request)
        while batch := next_round(windows):
            logits = await self.scorer.logits([window.piece for window in batch], request)
            for window, logit in zip(batch, logits, strict=True):
                scores[window.input_index] = max(scores[window.input_index], _sigmoid(logit))
                num_tokens += len(window.piece.ids)
        return Relevances(self.name, scores, num_tokens)

    def figures(self) -> dict[str, float]:
        return {}

    def abort(self, error: GatewayError) -> None:
        self.scorer.abort(error)

    async def close(self) -> None:
        """The weights go with the last reference to this."""


@dataclass(eq=False, kw_only=True)
class RankingGenerator(LocalGenerator):
    """A `Backend` that `Generates` and `Reranks`."""

    reranker: LocalReranker

    async def rerank(self, request: RerankRequest) -> Relevances:
        return await self.reranker.rerank(request)


def _sigmoid(logit: float) -> float:
    if not math.isfinite(logit):
        raise GenerationFailed(NOT_NUMBERS)
    lesser_odds = math.exp(-abs(logit))  # which cannot overflow
    return (1 if logit > 0 else lesser_odds) / (1 + lesser_odds)
