"""A chat's reply on the wire, whole or in chunks."""

from collections.abc import Container, Iterable, Sequence
from typing import Any

from msgspec import UNSET, Struct, UnsetType, structs

from gateway.api.http.fields import token_text
from gateway.api.openai.choices import ChoicesWriter, GenerationBody
from gateway.contract.events import (
    Accepted,
    CallArguments,
    CallStarted,
    Event,
    Finished,
    Logprob,
    Reasoning,
    Text,
    only,
)


class TopLogprob(Struct):
    token: str
    logprob: float | None
    bytes: list[int]


class TokenLogprob(TopLogprob):
    top_logprobs: list[TopLogprob]


def token_logprobs(logprobs: Iterable[Logprob]) -> list[TokenLogprob]:
    return [
        TokenLogprob(
            token_text(each.piece),
            each.logprob,
            list(each.piece),
            [TopLogprob(token_text(top.piece), top.logprob, list(top.piece)) for top in each.top],
        )
        for each in logprobs
    ]


class ChatLogprobs(Struct):
    content: list[TokenLogprob]
    refusal: None = None


class CalledFunction(Struct, omit_defaults=True):
    arguments: str
    name: str | None = None


class CalledCustom(Struct, omit_defaults=True):
    input: str
    name: str | None = None


class ReplyCall(Struct, omit_defaults=True):
    """Whole, or a piece of one in a stream. Just one of `function` and `custom` is set."""

    index: int | None = None
    id: str | None = None
    function: CalledFunction | None = None
    custom: CalledCustom | None = None
    type: str | None = None


class Answer(Struct):
    content: str | None
    role: str = "assistant"
    refusal: None = None
    annotations: list[Any] = []
    reasoning_content: str | UnsetType = UNSET
    tool_calls: list[ReplyCall] | UnsetType = UNSET
    function_call: CalledFunction | UnsetType = UNSET


class WholeChoice(Struct):
    index: int
    message: Answer
    logprobs: ChatLogprobs | None
    finish_reason: str


class Delta(Struct, omit_defaults=True):
    role: str | None = None
    content: str | None = None
    reasoning_content: str | None = None
    tool_calls: list[ReplyCall] | None = None
    function_call: CalledFunction | None = None


class ChunkChoice(Struct):
    index: int
    delta: Delta
    logprobs: ChatLogprobs | None = None
    finish_reason: str | None = None
    stop_reason: str | UnsetType = UNSET  # the stop string, as vLLM gives it


class ChatWriter(ChoicesWriter):
    id_prefix = "chatcmpl-"
    whole_object = "chat.completion"
    chunk_object = "chat.completion.chunk"

    def __init__(
        self,
        body: GenerationBody,
        accepted: Accepted,
        *,
        logprobs: bool,
        older_calls: bool,
        custom_names: Container[str],
    ) -> None:
        """`older_calls` writes `function_call`, for a request that gave `functions`."""
        super().__init__(body, accepted)
        self._n, self._wants_logprobs, self._older_calls = body.n or 1, logprobs, older_calls
        self._custom_names = custom_names
        self._open_calls: dict[int, CallStarted] = {}  # by choice

    def opening(self) -> Iterable[bytes]:
        for index in range(self._n):
            yield self.chunk(ChunkChoice(index, Delta(role="assistant", content="")))

    def chunk_choice(self, event: Event) -> ChunkChoice:
        match event:
            case Text(index, text, logprobs):
                return ChunkChoice(index, Delta(content=text), self._logprobs(logprobs))
            case Reasoning(index, text):
                return ChunkChoice(index, Delta(reasoning_content=text))
            case CallStarted(index, position):
                self._open_calls[index] = event
                call = structs.replace(self._call(event, ""), index=position)
                return ChunkChoice(index, self._call_delta(call))
            case CallArguments(index, position, text):
                if self._open_calls[index].name in self._custom_names:
                    call = ReplyCall(position, custom=CalledCustom(text))
                else:
                    call = ReplyCall(position, function=CalledFunction(text))
                return ChunkChoice(index, self._call_delta(call))
            case Finished(index, stop=stop):
                return ChunkChoice(index, Delta(), None, self._reason(event), stop or UNSET)
        raise AssertionError(type(event))

    def whole_choice(self, index: int, events: list[Event]) -> WholeChoice:
        texts, calls = only(Text, events), self._whole_calls(events)
        content = "".join(each.text for each in texts)
        answer = Answer(
            content if content or not calls else None,
            reasoning_content="".join(each.text for each in only(Reasoning, events)) or UNSET,
        )
        if calls and self._older_calls:
            answer.function_call = calls[0].function or UNSET
        elif calls:
            answer.tool_calls = calls
        logprobs = self._logprobs([logprob for each in texts for logprob in each.logprobs])
        return WholeChoice(index, answer, logprobs, self._reason(only(Finished, events)[0]))

    def _whole_calls(self, events: list[Event]) -> list[ReplyCall]:
        started = only(CallStarted, events)
        pieces: list[list[str]] = [[] for _ in started]
        for piece in only(CallArguments, events):
            pieces[piece.index].append(piece.text)
        return [self._call(start, "".join(pieces[start.index])) for start in started]

    def _call(self, start: CallStarted, text: str) -> ReplyCall:
        if start.name in self._custom_names:
            return ReplyCall(id=start.id, type="custom", custom=CalledCustom(text, start.name))
        return ReplyCall(id=start.id, type="function", function=CalledFunction(text, start.name))

    def _call_delta(self, call: ReplyCall) -> Delta:
        if self._older_calls:
            return Delta(function_call=call.function)
        return Delta(tool_calls=[call])

    def _reason(self, finished: Finished) -> str:
        is_older_call = finished.reason == "tool_calls" and self._older_calls
        return "function_call" if is_older_call else finished.reason

    def _logprobs(self, logprobs: Sequence[Logprob]) -> ChatLogprobs | None:
        return ChatLogprobs(token_logprobs(logprobs)) if self._wants_logprobs else None
