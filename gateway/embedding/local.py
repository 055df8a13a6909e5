"""Embeds with a model in this process."""

from dataclasses import dataclass

from adapters.checkpoint.recipe import Recipe
from adapters.system.helpers import in_helper
from gateway.contract.errors import GatewayError, InvalidRequest
from gateway.contract.events import Embeddings
from gateway.contract.requests import EmbeddingRequest
from gateway.embedding.means import Means
from gateway.embedding.pieces import Cutter
from gateway.embedding.rounds import next_round, run_round
from gateway.engine.embedding import EmbeddingEngine
from gateway.engine.worker import Worker


@dataclass(eq=False, kw_only=True)
class LocalEmbedder:
    """A `Backend` that `Embeds`."""

    name: str
    details: str
    fingerprint_parts: dict[str, str]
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
        while batch := next_round(windows):
            pieces = [window.piece for window in batch]
            owner = request.tenant, request.can_wait
            means.add(batch, await run_round(self.engine, self.worker, pieces, *owner))
            num_tokens += sum(len(piece.ids) for piece in pieces)
        vectors = await in_helper(means.finish, self.recipe.normalizes)
        return Embeddings(self.name, vectors, num_tokens)

    def figures(self) -> dict[str, float]:
        return {}

    def abort(self, error: GatewayError) -> None:
        self.worker.abort(self.engine, error)

    async def close(self) -> None:
        """The weights go with the last reference to this."""
