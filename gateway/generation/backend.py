"""The upper seam: what a request is, what comes of it, and who can serve it."""

from collections.abc import AsyncGenerator, Sequence
from typing import Any, Literal, TypeAlias

from msgspec import Struct, field

from adapters.tokenizers import Tokenizer
from gateway.errors import GatewayError, InvalidRequest
from gateway.settings import SamplingOptions

Role: TypeAlias = Literal["system", "user", "assistant", "tool"]
FinishReason: TypeAlias = Literal["stop", "length", "tool_calls"]
Kind: TypeAlias = Literal["generation", "embedding"]


class Message(Struct, frozen=True):
    role: Role
    content: str
    name: str | None = None


class Chat(Struct, frozen=True, kw_only=True):
    """A conversation, not yet rendered: an upstream server has its own template."""

    messages: Sequence[Message]
    continue_final_message: bool = False
    template_kwargs: dict[str, Any] = {}


class Prompts(Struct, frozen=True, kw_only=True):
    prompts: Sequence[str | list[int]]
    echo: bool = False


class Request(Struct, frozen=True, kw_only=True):
    model: str | None  # None asks for the first model that generates
    input: Chat | Prompts
    n: int = 1  # prompt p's choices are numbered p * n to p * n + n - 1
    max_tokens: int | None = None
    sampling: SamplingOptions = field(default_factory=SamplingOptions)
    seed: int | None = None
    stop: Sequence[str] = ()
    logit_bias: dict[int, float] = {}
    top_logprobs: int | None = None  # None asks for no logprobs at all
    ignore_eos: bool = False
    tenant: str = ""  # the API key's name

    @property
    def num_choices(self) -> int:
        return self.n * (len(self.input.prompts) if isinstance(self.input, Prompts) else 1)


class Candidate(Struct, frozen=True):
    piece: bytes
    logprob: float


class Logprob(Struct, frozen=True):
    piece: bytes
    logprob: float | None  # None for a prompt's first token, which nothing predicts
    top: Sequence[Candidate]
    offset: int  # where it starts in the choice's text, in characters


class Accepted(Struct, frozen=True):
    """Always first. Every check has passed, so the reply's status can be sent."""

    model: str
    fingerprint: str


class Text(Struct, frozen=True):
    choice: int
    text: str
    logprobs: Sequence[Logprob] = ()


class Finished(Struct, frozen=True):
    """Once a choice."""

    choice: int
    reason: FinishReason


class Usage(Struct, frozen=True):
    """Always last."""

    prompt_tokens: int
    completion_tokens: int
    cached_tokens: int = 0


Event: TypeAlias = Accepted | Text | Finished | Usage
Events: TypeAlias = AsyncGenerator[Event, None]


class ModelInfo(Struct, frozen=True, kw_only=True):
    name: str
    kind: Kind
    window: int  # the one in force
    runner: str
    details: str = ""  # for people: precision, device, pool


class Backend:
    """A loaded model, which overrides what it can do. Its methods run on the event loop."""

    info: ModelInfo
    tokenizer: Tokenizer

    def generate(self, request: Request) -> Events:
        """Closing the generator cancels the work."""
        raise InvalidRequest(f"{self.info.name} does not generate text.", param="model")

    async def count(self, chat: Chat) -> int:
        """The `prompt_tokens` of this chat, whether or not it fits. Runs no model."""
        raise InvalidRequest(f"{self.info.name} is not a chat model.", param="model")

    def abort(self, error: GatewayError) -> None:
        """End all its running requests with this error."""
