"""The two ways from pairs to their logits. Each borrows an engine, with its batches and turns."""

import asyncio
import struct
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from adapters.sampling.yes_or_no import ASKING
from gateway.contract.errors import GatewayError
from gateway.contract.ranking import RerankRequest
from gateway.embedding.rounds import run_round
from gateway.engine.embedding import EmbeddingEngine, Piece
from gateway.engine.engine import Engine
from gateway.engine.sequence import Progress, Sequence, new_id
from gateway.engine.worker import Worker


class Scorer(Protocol):
    async def logits(self, pieces: list[Piece], request: RerankRequest) -> list[float]:
        """One for each piece. Cancelling it cancels the work."""

    def abort(self, error: GatewayError) -> None: ...


@dataclass(frozen=True)
class ClassifierScorer:
    """A classifier runs as an embedding model does, and its vector is one logit."""

    engine: EmbeddingEngine
    worker: Worker

    async def logits(self, pieces: list[Piece], request: RerankRequest) -> list[float]:
        vectors = await run_round(
            self.engine, self.worker, pieces, request.tenant, request.can_wait
        )
        return [struct.unpack("<f", vector)[0] for vector in vectors]

    def abort(self, error: GatewayError) -> None:
        self.worker.abort(self.engine, error)


@dataclass(frozen=True)
class DecoderScorer:
    """A language model generates one token, with a `YesOrNo` for its sampler.

    So a long pair is taken in chunks, and all of a request's pairs share their lead's blocks.
    """

    engine: Engine
    worker: Worker

    async def logits(self, pieces: list[Piece], request: RerankRequest) -> list[float]:
        inbox: asyncio.Queue[Progress] = asyncio.Queue()
        request_id = new_id()
        sequences = [
            Sequence(
                each.ids,
                1,
                ASKING,
                inbox.put_nowait,
                tenant=request.tenant,
                can_wait=request.can_wait,
                request_id=request_id,
            )
            for each in pieces
        ]
        found: dict[Sequence, float] = {}
        self.worker.send(self.engine, partial(self.engine.add, sequences))
        try:
            while len(found) < len(sequences):
                progress = await inbox.get()
                if progress.error:
                    raise progress.error
                [answer] = progress.tokens
                assert answer.logprob is not None
                found[progress.sequence] = answer.logprob
        finally:
            unfinished = [sequence for sequence in sequences if sequence not in found]
            self.worker.send(self.engine, partial(self.engine.remove, unfinished))
        return [found[sequence] for sequence in sequences]

    def abort(self, error: GatewayError) -> None:
        self.worker.abort(self.engine, error)
