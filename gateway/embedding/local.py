"""Embeds with a model in this process."""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from adapters.checkpoint.recipe import Recipe
from adapters.system.helpers import in_helper
from gateway.contract.errors import GatewayError, InvalidRequest
from gateway.contract.events import Embeddings
from gateway.contract.requests import EmbeddingRequest
from gateway.embedding.means import Means
from gateway.embedding.pieces import Cutter, Window
from gateway.engine.embedding import EmbeddingEngine, Job, Outcome
from gateway.engine.worker import Worker

ROUND_TOKENS = 262_144  # of one request, in the engine at a time


@dataclass(eq=False, kw_only=True)
class LocalEmbedder:
    """A `Backend` that `Embeds`."""

    name: str
    details: str
    recipe: Recipe
    cutter: Cutter
    size: int  # of its vectors
    engine: EmbeddingEngine
    worker: Worker
    runner: str = "embedder"

    async def embed(self, request: EmbeddingRequest) -> Embeddings:
        if request.dimensions and request.dimensions > self.size:
            raise InvalidRequest(
                f"{self.name} makes vectors of {self.size} dimensions, and cannot give "
                f"{request.dimensions}. Ask for that many or fewer, or leave 'dimensions' out.",
                param="dimensions",
            )
        dimensions = min(self.size, request.dimensions or self.recipe.dimensions or self.size)
        means, num_tokens = Means(len(request.inputs), dimensions), 0
        windows = await in_helper(self.cutter.cut, request)
        while batch := _next_round(windows):
            means.add(batch, await self._run(batch, request.tenant))
            num_tokens += sum(len(window.piece.ids) for window in batch)
        vectors = await in_helper(means.finish, self.recipe.normalizes)
        return Embeddings(self.name, vectors, num_tokens)

    def figures(self) -> dict[str, float]:
        return {}

    def abort(self, error: GatewayError) -> None:
        self.worker.abort(self.engine, error)

    async def close(self) -> None:
        """The weights go with the last reference to this."""

    async def _run(self, windows: list[Window], tenant: str) -> list[bytes]:
        inbox: asyncio.Queue[Outcome] = asyncio.Queue(1)
        job = Job([window.piece for window in windows], tenant, inbox.put_nowait)
        self.worker.send(self.engine, partial(self.engine.add, job))
        try:
            outcome = await inbox.get()
        finally:
            self.worker.send(self.engine, partial(self.engine.remove, job))
        if isinstance(outcome, GatewayError):
            raise outcome
        return outcome


def _next_round(windows: Iterator[Window]) -> list[Window]:
    batch, num_tokens = [], 0
    for window in windows:
        batch.append(window)
        num_tokens += len(window.piece.ids)
        if num_tokens >= ROUND_TOKENS:
            break
    return batch
