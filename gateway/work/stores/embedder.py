"""A vector store's embedding model. Each use of it checks that it is still the same model."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gateway.contract.errors import InvalidRequest
from gateway.contract.requests import EmbeddingRequest
from gateway.models.card import Card
from gateway.service.caller import Caller
from gateway.service.service import Service
from gateway.storage.data.things import Chunking, EmbedderMark

TextSide: TypeAlias = Literal["query", "passage"]

# They have nothing in common. Stores hold their vectors, so they can never change.
PROBES: dict[TextSide, str] = {
    "query": "When does the night ferry leave?",
    "passage": "Knead the dough, and let it rise.",
}
PROMPT_NAMES: dict[TextSide, tuple[str, ...]] = {
    "query": ("query",),
    "passage": ("document", "passage", "corpus"),
}
SAME_COSINE = 0.995  # another CPU or precision stays above this, and other weights do not
USUAL_TOKENS, USUAL_OVERLAP = 800, 0.2
UNKNOWN_SPECIALS = 8  # tokens that an upstream may add


class StoreEmbedder:
    def __init__(self, service: Service, caller: Caller, mark: EmbedderMark | None = None) -> None:
        """With no mark, it is the model for a new store."""
        self._service, self._caller, self._mark = service, caller, mark
        self.card = _card_for(service, caller, mark)

    async def mark(self) -> EmbedderMark:
        [query], [passage] = [await self._embed([PROBES[side]], side) for side in PROBES]
        return EmbedderMark(self.card.name, query.tobytes(), passage.tobytes())

    @property
    def unrelated(self) -> float:
        """The cosine that it gives two texts that have nothing in common."""
        return min(max(0.0, float(self._probe("query") @ self._probe("passage"))), 0.95)

    def room(self, side: TextSide) -> int:
        """The tokens that its window leaves for a text."""
        assert self.card.window is not None
        return self.card.window - self._whole_count("", side)

    def count(self, text: str, side: TextSide) -> int:
        """Those that the text adds to the prompt and the special tokens. It blocks."""
        return self._whole_count(text, side) - self._whole_count("", side)

    def fitted(self, wanted: Chunking | None) -> Chunking:
        """Sizes that were chosen for OpenAI's window shrink to this one's, in proportion."""
        wanted = wanted or Chunking(USUAL_TOKENS, int(USUAL_TOKENS * USUAL_OVERLAP))
        size = min(wanted.max_chunk_size_tokens, self.room("passage"))
        return Chunking(size, wanted.chunk_overlap_tokens * size // wanted.max_chunk_size_tokens)

    async def embed(self, texts: Sequence[str], side: TextSide) -> NDArray[np.float32]:
        """A vector of length 1 for each."""
        vectors, known = await self._embed([PROBES[side], *texts], side), self._probe(side)
        if vectors[0].shape != known.shape or vectors[0] @ known < SAME_COSINE:
            raise InvalidRequest(
                f"{self.card.name} now gives other vectors than when this vector store was made, "
                "and the two cannot be mixed. Add the files to a new store, or have the operator "
                "serve the earlier weights and settings again.",
                code="embedder_changed",
            )
        return vectors[1:]

    async def _embed(self, texts: Sequence[str], side: TextSide) -> NDArray[np.float32]:
        most, rows = self._service.settings.limits.max_embedding_inputs, list[bytes]()
        for start in range(0, len(texts), most):
            request = EmbeddingRequest(
                model=self.card.name,
                inputs=texts[start : start + most],
                prompt_name=self._prompt_name(side),
            )
            rows += (await self._service.embed(self._caller.aside(), request)).vectors
        vectors = np.array([np.frombuffer(row, "<f4") for row in rows])
        unit: NDArray[np.float32] = vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(
            1e-12
        )
        return unit

    def _probe(self, side: TextSide) -> NDArray[np.float32]:
        assert self._mark is not None
        return np.frombuffer(getattr(self._mark, f"{side}_probe"), "<f4")

    def _prompt_name(self, side: TextSide) -> str | None:
        prompts = self.card.recipe.prompts if self.card.recipe else {}
        return next((name for name in PROMPT_NAMES[side] if prompts.get(name)), None)

    def _whole_count(self, text: str, side: TextSide) -> int:
        if self.card.tokenizer is None:  # no token is less than a byte
            return len(text.encode()) + UNKNOWN_SPECIALS
        if recipe := self.card.recipe:
            text = recipe.prompts.get(self._prompt_name(side) or "", recipe.default_prompt) + text
            text = text.lower() if recipe.lowercases else text
        return len(self.card.tokenizer.encode(text, add_special_tokens=True))


def _card_for(service: Service, caller: Caller, mark: EmbedderMark | None) -> Card:
    service.check_open()
    embedders = [entry for entry in service.visible(caller) if "embed" in entry.card.tasks]
    if name := mark.name if mark else service.settings.search_embedder:
        entry = service.registry.find(name)
        problem = (
            f"This vector store needs the embedding model {name}, which is not served to this key."
        )
        cure = "Have the operator serve it under that name or alias."
    else:
        entry = next((each for each in embedders if each.card.recipe), None)
        problem = "A vector store needs an embedding model, and no local one is served to this key."
        cure = "Have the operator serve one, or name an upstream's in search_embedder."
    if entry is None or entry not in embedders:
        raise InvalidRequest(f"{problem} {cure}", code="no_embedder")
    if entry.card.window is None:
        raise InvalidRequest(
            f"Chunks must fit the window of {entry.card.name}. Have the operator state that in its "
            "max_context.",
            code="no_embedder",
        )
    return entry.card
