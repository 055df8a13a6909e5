"""The task of a reranker: a query and documents in, a score for each document out."""

from collections.abc import Sequence
from typing import Protocol, runtime_checkable

from msgspec import Struct


class RerankRequest(Struct, frozen=True, kw_only=True):
    model: str | None  # None asks for the first model that ranks
    query: str
    documents: Sequence[str]
    instruction: str | None = None  # what counts as relevant, for a model that takes one
    max_tokens_per_doc: int | None = None  # the rest of a document is left out
    max_chunks_per_doc: int | None = None  # likewise, in windows. It allows a document to be split
    tenant: str = ""
    can_wait: bool = False


class Relevances(Struct, frozen=True):
    model: str
    scores: Sequence[float]  # from 0 to 1, in the documents' order
    prompt_tokens: int


@runtime_checkable
class Reranks(Protocol):
    async def rerank(self, request: RerankRequest) -> Relevances:
        """Cancelling it cancels the work."""
