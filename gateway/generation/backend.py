"""The upper seam: what a request is, what comes of it, and who can serve it."""

from collections.abc import AsyncGenerator, Sequence
from typing import Any, Literal, TypeAlias

from msgspec import Struct, field

from adapters.encodings import Encoding
from adapters.tokenizers import Tokenizer
from gateway.errors import GatewayError, InvalidRequest
from gateway.settings import SamplingOptions

Role: TypeAlias = Literal["system", "user", "assistant", "tool"]
FinishReason: TypeAlias = Literal["stop", "length", "tool_calls"]
Kind: TypeAlias = Literal["generation", "embedding", "any"]  # of an upstream, we cannot know


class ToolCall(Struct, frozen=True):
    id: str
    name: str
    arguments: str  # JSON text, as on the wire


class Message(Struct, frozen=True):
    role: Role
    content: str
    name: str | None = None
    tool_calls: Sequence[ToolCall] = ()
    tool_call_id: str | None = None  # of the call that a "tool" message answers
    reasoning: str | None = None


class Tool(Struct, frozen=True):
    name: str
    description: str | None = None
    parameters: dict[str, Any] | None = None  # a JSON schema
    strict: bool = False


class NamedTool(Struct, frozen=True):
    name: str


class Format(Struct, frozen=True):
    """What the text must be. Exactly one of the first three is set."""

    schema: dict[str, Any] | None = None  # `json_object` is {"type": "object"}
    regex: str | None = None
    choice: Sequence[str] | None = None
    param: str = "response_format"  # the field to name if it cannot be enforced


class Chat(Struct, frozen=True, kw_only=True):
    """A conversation, not yet rendered: an upstream server has its own template."""

    messages: Sequence[Message]
    tools: Sequence[Tool] = ()
    tool_choice: Literal["auto", "none", "required"] | NamedTool = "auto"
    parallel_tool_calls: bool = True
    reasoning_effort: str | None = None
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
    format: Format | None = None
    cache_salt: str = ""  # requests share a cached prefix only where this is equal
    prediction: str | None = None  # text that the output is expected to resemble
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
    prompt_tokens: int


class Generated(Struct, frozen=True):
    """Tokens were made, whether or not they gave text. For the books: no route sees it."""

    choice: int
    num_tokens: int
    queue_s: float | None = None  # how long the choice waited for its first step


class Text(Struct, frozen=True):
    choice: int
    text: str
    logprobs: Sequence[Logprob] = ()


class Reasoning(Struct, frozen=True):
    choice: int
    text: str


class CallStarted(Struct, frozen=True):
    choice: int
    index: int  # among the choice's calls
    id: str
    name: str


class CallArguments(Struct, frozen=True):
    """The next piece of the JSON text of a call's arguments."""

    choice: int
    index: int
    text: str


class Finished(Struct, frozen=True):
    """Once a choice."""

    choice: int
    reason: FinishReason


class Usage(Struct, frozen=True):
    """Always last."""

    prompt_tokens: int
    completion_tokens: int
    cached_tokens: int = 0
    reasoning_tokens: int = 0


Event: TypeAlias = (
    Accepted | Generated | Text | Reasoning | CallStarted | CallArguments | Finished | Usage
)
Events: TypeAlias = AsyncGenerator[Event, None]


class EmbeddingRequest(Struct, frozen=True, kw_only=True):
    model: str | None  # None asks for the first model that embeds
    inputs: Sequence[str | list[int]]
    dimensions: int | None = None
    prompt_name: str | None = None  # one of the model's own prompts, such as "query"
    tenant: str = ""


class Embeddings(Struct, frozen=True):
    model: str
    vectors: Sequence[bytes]  # little-endian float32
    prompt_tokens: int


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
        """Whichever of `gateway.metrics.MODEL_FIGURES` it has."""
        return {}

    def abort(self, error: GatewayError) -> None:
        """End all its running requests with this error."""

    async def close(self) -> None:
        """The server is stopping."""
