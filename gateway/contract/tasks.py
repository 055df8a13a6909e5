"""What a model can do. Each task has a name, for its card, and a protocol, for its backend."""

import hashlib
from collections.abc import Mapping
from typing import Literal, Protocol, TypeAlias, runtime_checkable

from gateway.contract.errors import GatewayError
from gateway.contract.events import Embeddings, Events
from gateway.contract.requests import Chat, EmbeddingRequest, Request

Task: TypeAlias = Literal["generate", "see", "embed", "rerank", "transcribe"]

# A prompt that is past its window is tokenized no further than this, just to say by how much.
EXACT_TOKENS = 250_000


def fingerprint_of(parts: Mapping[str, str]) -> str:
    return "fp_" + hashlib.sha256(" ".join(parts.values()).encode()).hexdigest()[:12]


class Counts(Protocol):
    """Counting needs no weights, so it belongs to the card."""

    def count(self, chat: Chat, stop_after: int | None = None) -> int:
        """The chat's `prompt_tokens`, or just some number past `stop_after`. It blocks."""


class Backend(Protocol):
    """A model's weights, or the way to its upstream servers. Methods run on the event loop."""

    runner: str
    details: str  # for people: precision, device, pool
    fingerprint_parts: dict[str, str]  # all that may change the output of a request, by name

    def figures(self) -> dict[str, float]:
        """Whichever of `service.metrics.MODEL_FIGURES` it has."""

    def abort(self, error: GatewayError) -> None:
        """End all its running requests with this error."""

    async def close(self) -> None:
        """The server is stopping."""


@runtime_checkable
class Generates(Protocol):
    def generate(self, request: Request) -> Events:
        """Closing the generator cancels the work."""


@runtime_checkable
class Embeds(Protocol):
    async def embed(self, request: EmbeddingRequest) -> Embeddings:
        """Cancelling it cancels the work."""
