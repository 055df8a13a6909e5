"""Serves embeddings from a model in this process."""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from adapters.checkpoint.config import Checkpoint
from adapters.checkpoint.recipe import Recipe
from adapters.options import LoadOptions
from adapters.text.tokenizers import Tokenizer
from gateway.assets.find.encodings import Encodings
from gateway.contract.errors import GatewayError, GenerationFailed, InvalidRequest
from gateway.contract.events import Embeddings
from gateway.contract.requests import EmbeddingRequest
from gateway.contract.tasks import Backend, ModelInfo
from gateway.embedding.pieces import Cutter, Window
from gateway.engine.embedding import EmbeddingEngine, Job, Outcome, Piece
from gateway.engine.worker import Worker
from gateway.service.places import Places
from gateway.settings import ModelSettings, Settings

log = logging.getLogger(__name__)

ENCODERS = frozenset(
    {"albert", "bert", "camembert", "deberta", "deberta-v2", "distilbert", "electra"}
    | {"modernbert", "mpnet", "nomic_bert", "roberta", "xlm-roberta"}
)


@dataclass(eq=False, kw_only=True)
class WeightlessEmbedder(Backend):
    """An embedding model's tokenizer alone."""

    info: ModelInfo
    tokenizer: Tokenizer

    async def embed(self, request: EmbeddingRequest) -> Embeddings:
        raise InvalidRequest(
            "This server only counts tokens. Start it without --count-only to embed.", param="model"
        )


@dataclass(eq=False, kw_only=True)
class LocalEmbedder(WeightlessEmbedder):
    recipe: Recipe
    cutter: Cutter
    engine: EmbeddingEngine
    worker: Worker
    size: int
    places: Places  # one a piece

    async def embed(self, request: EmbeddingRequest) -> Embeddings:
        if request.dimensions and request.dimensions > self.size:
            raise InvalidRequest(
                f"{self.info.name} makes vectors of {self.size} dimensions, and cannot give "
                f"{request.dimensions}. Ask for that many or fewer, or leave 'dimensions' out.",
                param="dimensions",
            )
        inputs = await asyncio.to_thread(self.cutter.cut, request)
        pieces = [piece for windows in inputs for piece, _ in windows]
        vectors = await self._run(pieces, request.tenant)
        dimensions = request.dimensions or self.recipe.dimensions
        merged = await asyncio.to_thread(self._merge, inputs, vectors, dimensions)
        return Embeddings(self.info.name, merged, sum(len(piece.ids) for piece in pieces))

    def abort(self, error: GatewayError) -> None:
        self.worker.abort(self.engine, error)

    async def _run(self, pieces: list[Piece], tenant: str) -> list[bytes]:
        inbox: asyncio.Queue[Outcome] = asyncio.Queue(1)
        job = Job(pieces, tenant, inbox.put_nowait)
        # No request takes more than half, so that one bulk upload cannot lock queries out.
        with self.places.holding(tenant, min(len(pieces), max(1, self.places.limit // 2))):
            self.worker.send(self.engine, partial(self.engine.add, job))
            try:
                outcome = await inbox.get()
            finally:
                self.worker.send(self.engine, partial(self.engine.remove, job))
        if isinstance(outcome, GatewayError):
            raise outcome
        return outcome

    def _merge(
        self, inputs: list[list[Window]], vectors: list[bytes], dimensions: int | None
    ) -> list[bytes]:
        """One vector an input: its windows' mean by tokens, cut, and normalised as the model's."""
        import numpy as np  # a server that only counts starts faster without it

        rows = np.frombuffer(b"".join(vectors), "<f4").reshape(len(vectors), -1)[:, :dimensions]
        if not np.isfinite(rows).all():
            raise GenerationFailed(
                "The model's vectors are not numbers (NaN). Some models overflow in float16: "
                "serve this one with --dtype float32."
            )
        weights = np.array([[weight] for windows in inputs for _, weight in windows], np.float32)
        starts = np.cumsum([0, *map(len, inputs[:-1])])
        means = np.add.reduceat(rows * weights, starts) / np.add.reduceat(weights, starts)
        if self.recipe.normalizes:
            means /= np.linalg.norm(means, axis=1, keepdims=True).clip(1e-12)
        return [mean.tobytes() for mean in means.astype("<f4")]


def is_embedder(checkpoint: Checkpoint) -> bool:
    """It has sentence-transformers' list of modules, or is an encoder with no head for a task."""
    config = checkpoint.config
    classes = config.get("architectures") or ()
    is_bare = all(name.endswith(("Model", "ForMaskedLM")) for name in classes)
    is_encoder = config.get("model_type") in ENCODERS and not config.get("is_decoder")
    return (checkpoint.folder / "modules.json").is_file() or (is_encoder and is_bare)


def load_embedder(
    settings: Settings,
    worker_for: Callable[[str], Worker],
    encodings: Encodings,
    model: ModelSettings,
    checkpoint: Checkpoint,
    tokenizer: Tokenizer,
    options: LoadOptions,
) -> Backend:
    recipe = Recipe.read(checkpoint)
    window = min(recipe.window, model.max_context or recipe.window)
    describe = partial(ModelInfo, name=model.name, kind="embedding", window=window)
    if settings.count_only:
        return WeightlessEmbedder(info=describe(runner="count-only"), tokenizer=tokenizer)

    from adapters.runners.hf.embedder import Embedder  # torch

    if not (checkpoint.folder / "modules.json").is_file():
        log.warning("%s has no modules.json, so its vectors are its tokens' mean.", model.name)
    if model.quantize != "none":
        log.warning("%s: quantize does not apply to embedding models.", model.name)
        options = replace(options, quantize="none")
    cutter = Cutter(model, recipe, tokenizer, encodings, window)
    embedder = Embedder(checkpoint, recipe, options)
    details = (
        f"{embedder.precision} on {embedder.device}, {embedder.size} dimensions, "
        f"{' + '.join(recipe.poolings)} pooling"
    )
    return LocalEmbedder(
        info=describe(runner="embedder", details=details),
        tokenizer=tokenizer,
        recipe=recipe,
        cutter=cutter,
        engine=EmbeddingEngine(embedder),
        worker=worker_for(embedder.device),
        size=embedder.size,
        places=Places(model.name, settings.limits.max_queue),
    )
