"""The parts of the wire that chat and completions share."""

import secrets
import time
from collections.abc import Iterable
from typing import Annotated, Any, Generic, Literal, TypeVar

from msgspec import UNSET, Meta, Struct, UnsetType

from gateway.api.http import sse
from gateway.api.http.reply import Writer
from gateway.contract.errors import InvalidRequest
from gateway.contract.events import Accepted, Event, Finished, Usage
from gateway.contract.requests import Chat, Format, Prompts, Request
from gateway.settings import SamplingOptions

E = TypeVar("E", bound=Event)
Choice = TypeVar("Choice")


class StreamOptions(Struct):
    include_usage: bool | None = None


class JsonSchema(Struct):
    schema: dict[str, Any] | None = None


class ResponseFormat(Struct):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: JsonSchema | None = None

    def to_format(self) -> Format | None:
        if self.type != "json_schema":
            return Format(schema={"type": "object"}) if self.type == "json_object" else None
        if self.json_schema is None or self.json_schema.schema is None:
            param = "response_format.json_schema" + (".schema" if self.json_schema else "")
            raise InvalidRequest(f"'{param}' is required.", param=param)
        return Format(schema=self.json_schema.schema)


class GenerationBody(SamplingOptions, kw_only=True):
    """Every optional field takes null, which means absent. Unknown fields are accepted."""

    model: str | None = None
    n: Annotated[int, Meta(ge=1, le=128)] | None = None
    seed: int | None = None
    stop: str | list[str] | None = None
    logit_bias: dict[str, Annotated[float, Meta(ge=-100, le=100)]] | None = None
    ignore_eos: bool | None = None
    cache_salt: Annotated[str, Meta(max_length=1024)] | None = None
    response_format: ResponseFormat | None = None
    regex: str | None = None
    choice: Annotated[list[str], Meta(min_length=1)] | None = None
    stream: bool | None = None
    stream_options: StreamOptions | None = None

    def to_request(
        self, source: Chat | Prompts, max_tokens: int | None, top_logprobs: int | None
    ) -> Request:
        stop = [self.stop] if isinstance(self.stop, str) else self.stop or []
        if "" in stop:
            raise InvalidRequest("A stop string cannot be empty. Leave it out.", param="stop")
        if self.seed is not None and not -(2**63) <= self.seed < 2**64:
            raise InvalidRequest("'seed' must fit in 64 bits.", param="seed")
        try:
            logit_bias = {int(key): bias for key, bias in (self.logit_bias or {}).items()}
        except ValueError as error:
            raise InvalidRequest(
                "The keys of 'logit_bias' must be token ids. /tokenize gives them.",
                param="logit_bias",
            ) from error
        return Request(
            model=self.model,
            input=source,
            n=self.n or 1,
            max_tokens=max_tokens,
            sampling=sampling_of(self),
            seed=self.seed,
            stop=stop,
            logit_bias=logit_bias,
            top_logprobs=top_logprobs,
            ignore_eos=bool(self.ignore_eos),
            cache_salt=self.cache_salt or "",
            format=self._format(),
        )

    def _format(self) -> Format | None:
        given = (
            self.response_format.to_format() if self.response_format else None,
            None if self.regex is None else Format(regex=self.regex, param="regex"),
            None if self.choice is None else Format(choice=self.choice, param="choice"),
        )
        formats = [each for each in given if each]
        if len(formats) > 1:
            first, second = formats[0].param, formats[1].param
            raise InvalidRequest(f"Give '{first}' or '{second}', and not both.", param=second)
        return formats[0] if formats else None


def sampling_of(body: SamplingOptions) -> SamplingOptions:
    return SamplingOptions(**{key: getattr(body, key) for key in SamplingOptions.__struct_fields__})


def unsupported(param: str, reason: str) -> InvalidRequest:
    return InvalidRequest(
        f"'{param}' is not supported: {reason}.", param=param, code="unsupported_parameter"
    )


def new_id(prefix: str) -> str:
    return prefix + secrets.token_hex(12)


def token_text(piece: bytes) -> str:
    """A token that is not whole characters is spelled the way OpenAI spells it."""
    try:
        return piece.decode()
    except UnicodeDecodeError:
        return "bytes:" + "".join(f"\\x{byte:02x}" for byte in piece)


def only(kind: type[E], events: Iterable[Event]) -> list[E]:
    return [event for event in events if isinstance(event, kind)]


def by_choice(events: list[Event]) -> list[list[Event]]:
    """Each choice's events, in order; `Finished` is the last of each."""
    choices: list[list[Event]] = [[] for _ in only(Finished, events)]
    for event in events:
        if not isinstance(event, Accepted | Usage):
            choices[event.choice].append(event)
    return choices


class PromptDetails(Struct):
    cached_tokens: int


class CompletionDetails(Struct):
    reasoning_tokens: int


class UsageBody(Struct):
    prompt_tokens: int
    completion_tokens: int
    total_tokens: int
    prompt_tokens_details: PromptDetails
    completion_tokens_details: CompletionDetails

    @classmethod
    def of(cls, usage: Usage) -> "UsageBody":
        total = usage.prompt_tokens + usage.completion_tokens
        details = PromptDetails(usage.cached_tokens), CompletionDetails(usage.reasoning_tokens)
        return cls(usage.prompt_tokens, usage.completion_tokens, total, *details)


class ChoicesBody(Struct, Generic[Choice]):
    id: str
    object: str
    created: int
    model: str
    system_fingerprint: str
    choices: list[Choice]
    usage: UsageBody | UnsetType | None = UNSET


class ChoicesWriter(Writer):
    """A reply that is a list of choices. Subclasses say what a choice looks like."""

    id_prefix: str
    whole_object: str
    chunk_object: str

    def __init__(self, body: GenerationBody, accepted: Accepted) -> None:
        self._accepted = accepted
        self._id, self._created = new_id(self.id_prefix), int(time.time())
        self._streams_usage = bool(body.stream_options and body.stream_options.include_usage)

    def whole_choice(self, index: int, events: list[Event]) -> object:
        raise NotImplementedError

    def chunk_choice(self, event: Event) -> object:
        raise NotImplementedError

    def fold(self, events: list[Event]) -> ChoicesBody[Any]:
        choices = [self.whole_choice(index, own) for index, own in enumerate(by_choice(events))]
        return self._reply(self.whole_object, choices, UsageBody.of(only(Usage, events)[0]))

    def frames(self, event: Event) -> Iterable[bytes]:
        if not isinstance(event, Usage):
            yield self.chunk(self.chunk_choice(event))
        elif self._streams_usage:
            yield sse.frame(self._reply(self.chunk_object, [], UsageBody.of(event)))

    def chunk(self, choice: object) -> bytes:
        usage = None if self._streams_usage else UNSET
        return sse.frame(self._reply(self.chunk_object, [choice], usage))

    def _reply(
        self, kind: str, choices: list[Any], usage: UsageBody | UnsetType | None
    ) -> ChoicesBody[Any]:
        model, fingerprint = self._accepted.model, self._accepted.fingerprint
        return ChoicesBody(self._id, kind, self._created, model, fingerprint, choices, usage)
