"""What can be asked of a model. Every wire dialect is a translation to these."""

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

from msgspec import Struct, field

from gateway.settings import SamplingOptions

Role: TypeAlias = Literal["system", "user", "assistant", "tool"]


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


class EmbeddingRequest(Struct, frozen=True, kw_only=True):
    model: str | None  # None asks for the first model that embeds
    inputs: Sequence[str | list[int]]
    dimensions: int | None = None
    prompt_name: str | None = None  # one of the model's own prompts, such as "query"
    tenant: str = ""
