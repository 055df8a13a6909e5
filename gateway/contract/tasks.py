"""Who can serve a request."""

from typing import Literal, TypeAlias

from msgspec import Struct

from adapters.text.encodings import Encoding
from adapters.text.tokenizers import Tokenizer
from gateway.contract.errors import GatewayError, InvalidRequest
from gateway.contract.events import Embeddings, Events
from gateway.contract.requests import Chat, EmbeddingRequest, Request

Kind: TypeAlias = Literal["generation", "embedding", "any"]  # of an upstream, we cannot know


class ModelInfo(Struct, frozen=True, kw_only=True):
    name: str
    kind: Kind
    window: int | None  # the one in force; only an upstream model's may be unknown
    runner: str
    details: str = ""  # for people: precision, device, pool


class Backend:
    """A loaded model, which overrides what it can do. Its methods run on the event loop."""

    info: ModelInfo
    tokenizer: Tokenizer | Encoding | None

    def require_tokenizer(self) -> Tokenizer | Encoding:
        if self.tokenizer is None:
            raise InvalidRequest(
                f"{self.info.name} is served by an upstream, and cannot be counted here until "
                "the operator gives it a `tokenizer`.",
                param="model",
            )
        return self.tokenizer

    def generate(self, request: Request) -> Events:
        """Closing the generator cancels the work."""
        raise InvalidRequest(f"{self.info.name} does not generate text.", param="model")

    async def count(self, chat: Chat) -> int:
        """The `prompt_tokens` of this chat, whether or not it fits. Runs no model."""
        raise InvalidRequest(f"{self.info.name} is not a chat model.", param="model")

    async def embed(self, request: EmbeddingRequest) -> Embeddings:
        """Cancelling it cancels the work."""
        raise InvalidRequest(f"{self.info.name} does not make embeddings.", param="model")

    def figures(self) -> dict[str, float]:
        """Whichever of `gateway.service.metrics.MODEL_FIGURES` it has."""
        return {}

    def abort(self, error: GatewayError) -> None:
        """End all its running requests with this error."""

    async def close(self) -> None:
        """The server is stopping."""
