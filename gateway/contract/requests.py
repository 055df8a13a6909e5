"""What can be asked of a model. Every wire dialect is a translation to these.

An audit log keeps these structs as JSON, so their names, tags and defaults are a stored format.
"""

import re
import secrets
from collections.abc import Sequence
from datetime import datetime
from typing import Any, Literal, TypeAlias

from msgspec import Struct, field

from adapters.media.image import Detail, Image
from adapters.sampling.options import SamplingOptions
from gateway.contract.errors import InvalidRequest

Role: TypeAlias = Literal["system", "user", "assistant", "tool"]

COMPLETION_MAX_TOKENS = 16  # OpenAI's default
NO_PARAMETERS: dict[str, Any] = {"type": "object", "properties": {}}
TEXT_ARGUMENT = "input"
TOOL_NAME = re.compile(r"[a-zA-Z0-9_.:-]{1,128}")


def closed_object(
    required: dict[str, Any], optional: dict[str, Any] | None = None
) -> dict[str, Any]:
    """The schema of an object that has these properties, and no others."""
    return {
        "type": "object",
        "properties": required | (optional or {}),
        "required": list(required),
        "additionalProperties": False,
    }


class TextPart(Struct, frozen=True, tag="text"):
    text: str


class ThoughtPart(Struct, frozen=True, tag="thought"):
    """Reasoning from an earlier reply."""

    text: str


class ToolCall(Struct, frozen=True, tag="call"):
    id: str
    name: str
    arguments: str  # JSON text, as on the wire


class Attachment(Struct, frozen=True, kw_only=True, tag="file", omit_defaults=True):
    """A file as it was sent. The service turns it into `TextPart`s and `Image`s."""

    kind: Literal["image", "document"]
    data: bytes = b""
    file_id: str | None = None  # of a stored file, in place of `data`
    param: str  # the field to name if it cannot be used
    detail: Detail = "high"
    name: str | None = None
    context: str | None = None  # what the caller says about a document


Part: TypeAlias = TextPart | ThoughtPart | ToolCall | Attachment | Image


class Message(Struct, frozen=True, omit_defaults=True):
    role: Role
    parts: Sequence[Part]  # in the caller's order
    name: str | None = None
    tool_call_id: str | None = None  # of the call that a "tool" message answers

    @property
    def text(self) -> str:
        return "\n".join(part.text for part in self.parts if isinstance(part, TextPart))

    @property
    def thought(self) -> str:
        return "\n".join(part.text for part in self.parts if isinstance(part, ThoughtPart))

    @property
    def images(self) -> list[Image]:
        return [part for part in self.parts if isinstance(part, Image)]

    @property
    def calls(self) -> list[ToolCall]:
        return [part for part in self.parts if isinstance(part, ToolCall)]


class TextGrammar(Struct, frozen=True):
    syntax: Literal["lark", "regex"]
    definition: str


class Tool(Struct, frozen=True, omit_defaults=True):
    name: str
    description: str | None = None
    parameters: dict[str, Any] | None = None  # a JSON schema
    strict: bool = False
    takes_text: bool = False  # as its one argument, TEXT_ARGUMENT
    grammar: TextGrammar | None = None  # which that text must fit

    def entry(self) -> dict[str, Any]:
        """As chat templates and OpenAI-compatible servers both take it."""
        function = {
            "name": self.name,
            "description": self.description or "",
            "parameters": self.parameters or NO_PARAMETERS,
        }
        return {"type": "function", "function": function}


class NamedTool(Struct, frozen=True):
    name: str


class Format(Struct, frozen=True, omit_defaults=True):
    """What the text must be. Exactly one of the first three is set."""

    schema: dict[str, Any] | None = None  # `json_object` is {"type": "object"}
    regex: str | None = None
    choice: Sequence[str] | None = None
    description: str | None = None  # of what the schema is for
    param: str = "response_format"  # the field to name if it cannot be enforced


class Chat(Struct, frozen=True, kw_only=True, tag="chat", omit_defaults=True):
    """A conversation, not yet rendered: an upstream server has its own template."""

    messages: Sequence[Message]
    tools: Sequence[Tool] = ()
    tool_choice: Literal["auto", "none", "required"] | NamedTool = "auto"
    parallel_tool_calls: bool = True
    reasoning_effort: str | None = None
    max_reasoning_tokens: int | None = None
    answer_format: Format | None = None  # for the prompt to tell of; `Request.format` is enforced
    continue_final_message: bool = False
    template_kwargs: dict[str, Any] = {}
    now: datetime | None = None  # for a template that writes the date; by default the clock's

    def __post_init__(self) -> None:
        _check_tools(self)

    @property
    def attachments(self) -> list[Attachment]:
        parts = (part for message in self.messages for part in message.parts)
        return [part for part in parts if isinstance(part, Attachment)]

    @property
    def images(self) -> list[Image]:
        return [image for message in self.messages for image in message.images]

    @property
    def must_call(self) -> bool:
        return self.tool_choice not in ("auto", "none")

    @property
    def may_call_again(self) -> bool:
        return self.parallel_tool_calls and not isinstance(self.tool_choice, NamedTool)

    @property
    def offered_tools(self) -> Sequence[Tool]:
        """A model that is shown tools and may not call them writes calls in markup of its own."""
        return () if self.tool_choice == "none" else self.tools


class Prompts(Struct, frozen=True, kw_only=True, tag="prompts", omit_defaults=True):
    prompts: Sequence[str | list[int]]
    echo: bool = False
    suffix: str | None = None  # what follows each prompt: the output fills the gap between them


class Request(Struct, frozen=True, kw_only=True):
    model: str | None = None  # None asks for the first model that generates
    input: Chat | Prompts
    n: int = 1  # prompt p's choices are numbered p * n to p * n + n - 1
    max_tokens: int | None = None
    max_tokens_may_shrink: bool = False  # to what the window leaves, which must be a token at least
    sampling: SamplingOptions = field(default_factory=SamplingOptions)
    seed: int | None = None
    # With no seed, prompt p gets this plus p. It has few enough bits for any reader of JSON.
    drawn_seed: int = field(default_factory=lambda: secrets.randbits(52))
    stop: Sequence[str] = ()
    must_name_stop: bool = False  # in `Finished.stop`, whatever that costs an upstream model
    logit_bias: dict[int, float] = {}
    top_logprobs: int | None = None  # None asks for no logprobs at all
    ignore_eos: bool = False
    format: Format | None = None
    cache_salt: str = ""  # requests share a cached prefix only where this is equal
    prediction: str | None = None  # text that the output is expected to resemble
    tenant: str = ""  # the API key's name
    can_wait: bool = False  # no client waits for it, so it yields to the requests that have one

    @property
    def reserved_tokens(self) -> int:
        """The room that the window must have after the prompt."""
        return 1 if self.max_tokens_may_shrink else self.max_tokens or 0

    @property
    def num_choices(self) -> int:
        return self.n * (len(self.input.prompts) if isinstance(self.input, Prompts) else 1)


class EmbeddingRequest(Struct, frozen=True, kw_only=True):
    model: str | None  # None asks for the first model that embeds
    inputs: Sequence[str | list[int]]
    dimensions: int | None = None
    prompt_name: str | None = None  # one of the model's own prompts, such as "query"
    tenant: str = ""
    can_wait: bool = False


def _check_tools(chat: Chat) -> None:
    names: set[str] = set()
    for index, tool in enumerate(chat.tools):
        param = f"tools[{index}]"
        if not TOOL_NAME.fullmatch(tool.name) or tool.name in names:
            raise InvalidRequest(
                f"The name of '{param}' must be its own, and 1 to 128 letters, digits or "
                f"characters of '_-.:'. It is {tool.name[:140]!r}.",
                param=param,
            )
        if (tool.parameters or {}).get("type", "object") != "object":
            raise InvalidRequest(
                f"The parameters of {tool.name} must be a schema of type 'object'.", param=param
            )
        names.add(tool.name)
    choice = chat.tool_choice
    if choice == "required" and not names:
        raise InvalidRequest("'tool_choice' demands a call: give 'tools'.", param="tool_choice")
    if isinstance(choice, NamedTool) and choice.name not in names:
        raise InvalidRequest(
            f"'tool_choice' names {choice.name[:140]!r}, which is not among the 'tools'.",
            param="tool_choice",
        )
