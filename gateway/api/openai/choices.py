"""The parts of the wire that chat and completions share."""

import time
from abc import abstractmethod
from collections.abc import Iterable
from typing import Annotated, Any, Generic, Literal, TypeVar

from msgspec import UNSET, Meta, Struct, UnsetType

from gateway.api.http import sse
from gateway.api.http.fields import CommonFields
from gateway.api.http.reply import Writer
from gateway.contract.errors import InvalidRequest
from gateway.contract.events import Accepted, Event, Usage, by_choice, only
from gateway.contract.ids import new_id
from gateway.contract.requests import Chat, Format, Prompts, Request

C = TypeVar("C")


class StreamOptions(Struct):
    include_usage: bool | None = None


class JsonSchema(Struct):
    schema: dict[str, Any] | None = None
    description: str | None = None


class ResponseFormat(Struct):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: JsonSchema | None = None

    def to_format(self) -> Format | None:
        if self.type != "json_schema":
            return Format(schema={"type": "object"}) if self.type == "json_object" else None
        if self.json_schema is None or self.json_schema.schema is None:
            param = "response_format.json_schema" + (".schema" if self.json_schema else "")
            raise InvalidRequest(f"'{param}' is required.", param=param)
        return Format(schema=self.json_schema.schema, description=self.json_schema.description)


class GenerationBody(CommonFields, kw_only=True):
    n: Annotated[int, Meta(ge=1, le=128)] | None = None
    stop: str | list[str] | None = None
    logit_bias: dict[str, Annotated[float, Meta(ge=-100, le=100)]] | None = None
    response_format: ResponseFormat | None = None
    stream: bool | None = None
    stream_options: StreamOptions | None = None

    def to_request(
        self, source: Chat | Prompts, max_tokens: int | None, top_logprobs: int | None
    ) -> Request:
        stop = [self.stop] if isinstance(self.stop, str) else self.stop or []
        if "" in stop:
            raise InvalidRequest("A stop string cannot be empty. Leave it out.", param="stop")
        try:
            logit_bias = {int(key): bias for key, bias in (self.logit_bias or {}).items()}
        except ValueError as error:
            raise InvalidRequest(
                "The keys of 'logit_bias' must be token ids. /tokenize gives them.",
                param="logit_bias",
            ) from error
        return Request(
            input=source,
            n=self.n or 1,
            max_tokens=max_tokens,
            stop=stop,
            logit_bias=logit_bias,
            top_logprobs=top_logprobs,
            format=self.response_format.to_format() if self.response_format else None,
        )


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


class ChoicesBody(Struct, Generic[C]):
    id: str
    object: str
    created: int
    model: str
    system_fingerprint: str
    choices: list[C]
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

    @abstractmethod
    def whole_choice(self, index: int, events: list[Event]) -> object: ...

    @abstractmethod
    def chunk_choice(self, event: Event) -> object: ...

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
