"""An upstream's stream, as our own events. Engines differ in the details, so this is lenient."""

import re
import secrets
from collections.abc import AsyncIterable, AsyncIterator, Iterator
from dataclasses import dataclass
from typing import Any

import msgspec
from msgspec import Struct

from adapters.runner import LOGPROB_FLOOR
from gateway.contract.errors import (
    BadGateway,
    GatewayError,
    InvalidRequest,
    Unavailable,
    unsupported,
)
from gateway.contract.events import (
    CallArguments,
    CallStarted,
    Candidate,
    Event,
    Finished,
    FinishReason,
    Generated,
    Logprob,
    Reasoning,
    Text,
    Usage,
)
from gateway.upstream.refusals import OMIT

WINDOW = re.compile(r"(?:maximum context length is|must be <=) (\d{1,9})\b")
PROMPT_TOKENS = re.compile(
    r"(?<!least )\b(\d{1,9}) (?:in the messages|input tokens|`inputs` tokens)"
)
CALLERS_MISTAKES = (400, 413, 422)
OVERFLOW = re.compile(
    r"context[_ ]length|context size|maximum model length"
    r"|greater than max_model_len"  # vLLM
    r"|exceeds the maximum allowed length"  # SGLang
    r"|`max_new_tokens` must be <=|inputs`? must have less than",  # TGI
    re.I,
)


class SentFunction(Struct):
    name: str | None = None
    arguments: str | dict[str, Any] | None = None


class SentCallDelta(Struct):
    index: int | None = None
    id: str | None = None
    function: SentFunction | None = None


class SentDelta(Struct):
    content: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    tool_calls: list[SentCallDelta] | SentCallDelta | None = None


class SentChoice(Struct):
    index: int = 0
    text: str | None = None
    delta: SentDelta | None = None
    logprobs: dict[str, Any] | None = None
    finish_reason: str | None = None
    stop_reason: Any = None  # vLLM's: the stop string, or a token's id


class SentChunk(Struct):
    timings: Any = None  # llama.cpp's counts so far
    choices: list[SentChoice] | None = None
    usage: dict[str, Any] | None = None
    object: str | None = None
    error: Any = None
    code: Any = None


class Overflow(InvalidRequest):
    """An engine's own words for a request that is past its window."""

    def __init__(self, message: str) -> None:
        code = "context_length_exceeded"
        super().__init__(message if code in message else f"{message} ({code})", code=code)

    @property
    def room(self) -> int | None:
        """What the window leaves after the prompt, if the words give both exactly."""
        window, prompt = WINDOW.search(self.message), PROMPT_TOKENS.search(self.message)
        return int(window[1]) - int(prompt[1]) if window and prompt else None


def refusal(body: bytes) -> InvalidRequest:
    """From {"error": {"message"}}, {"error": text}, {"message"}, {"detail"} or plain text."""
    try:
        detail = msgspec.json.decode(body)
    except (msgspec.DecodeError, UnicodeError):
        detail = body.decode(errors="replace")
    param = None
    for key in ("error", "message", "detail"):
        if isinstance(detail, dict):
            param, detail = detail.get("param", param), detail.get(key, detail)
    message = str(detail)[:1000]
    if OVERFLOW.search(message):
        if not message.startswith("This model's maximum context length is"):
            message = f"This model's maximum context length is exceeded: {message}"
        return Overflow(message)
    if message.startswith("thinking_token_budget"):  # vLLM's, with no reasoning parser
        return unsupported("max_reasoning_tokens", f"vLLM says {message!r}; {OMIT}")
    if message.endswith("does not support insert"):  # Ollama's words
        return unsupported("suffix", "the upstream's template for this model has no place for it")
    return InvalidRequest(message, param=param if isinstance(param, str) else None)


async def read(
    chunks: AsyncIterable[bytes], num_choices: int, prompt_tokens: int, n: int = 1
) -> AsyncIterator[Event]:
    """`prompt_tokens` is our own count, for an engine that reports no usage.

    A `Usage` may also come early, with the counts so far. The last one is the total.
    """
    choices = [_OpenChoice(index) for index in range(num_choices)]
    reports: list[tuple[int, Usage]] = []  # each with how many choices had finished by then
    async for text in chunks:
        try:
            chunk = msgspec.json.decode(text, type=SentChunk)
            if chunk.error or chunk.object == "error":
                raise _failure(chunk, refusal(text))
            events = [
                e for choice in chunk.choices or () for e in choices[choice.index].read(choice)
            ]
            if chunk.usage:
                reports.append((sum(c.is_finished for c in choices), _usage(chunk.usage)))
        except (msgspec.DecodeError, AttributeError, LookupError, TypeError, ValueError) as error:
            raise broken("sent something that is not a chunk of OpenAI's API") from error
        match chunk.timings:
            case {"cache_n": int(cached), "prompt_n": int(computed), "predicted_n": int(made)}:
                yield Usage(cached + computed, made, cached)
        for event in events:
            yield event
    for choice in choices:
        if choice.is_finished:
            continue
        # TGI can go from a whole call to its usage, with no finish reason between them.
        if not (reports and choice.has_whole_calls):
            hint = ", or gave fewer choices than were asked for" if num_choices > 1 else ""
            raise broken(f"ended its stream before the reply was done{hint}")
        for event in choice.read(SentChoice(finish_reason="tool_calls")):
            yield event
    if reports:
        yield _total(reports, num_choices, prompt_tokens, n)
    else:
        yield Usage(prompt_tokens, sum(choice.num_pieces for choice in choices), 0, 0)


def _usage(sent: dict[str, Any]) -> Usage:
    details = sent.get("completion_tokens_details") or sent  # SGLang's are at the top
    return Usage(
        int(sent.get("prompt_tokens") or 0),
        int(sent.get("completion_tokens") or 0),
        int((sent.get("prompt_tokens_details") or {}).get("cached_tokens") or 0),
        int(details.get("reasoning_tokens") or 0),
    )


def _total(reports: list[tuple[int, Usage]], num_choices: int, prompt_tokens: int, n: int) -> Usage:
    """The last report is the total, but TGI and llama.cpp send one as each choice ends."""
    parts = [usage for _, usage in reports]
    if [num_finished for num_finished, _ in reports] != list(range(1, num_choices + 1)):
        parts, n = parts[-1:], 1
    return Usage(
        sum(part.prompt_tokens for part in parts) // n or prompt_tokens,
        sum(part.completion_tokens for part in parts),
        sum(part.cached_tokens for part in parts) // n,
        sum(part.reasoning_tokens for part in parts),
    )


def _failure(chunk: SentChunk, refused: InvalidRequest) -> GatewayError:
    """An engine may answer 200 before it looks at the request. TGI always does, with no code."""
    error = chunk.error if isinstance(chunk.error, dict) else {}
    status, words = error.get("code", chunk.code), refused.message
    if status in CALLERS_MISTAKES or "Input validation error" in words:
        return refused
    if status in (429, 503) or words == "Model is overloaded":
        return Unavailable(
            "The upstream server is overloaded. Try again shortly.", code="upstream_unavailable"
        )
    return broken(f"failed: {words}")


def broken(what: str) -> BadGateway:
    return BadGateway(f"The upstream server {what}.", code="upstream_failed")


async def lines(stream: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
    rest = b""
    async for piece in stream:
        *whole, rest = (rest + piece).split(b"\n")
        for line in whole:
            yield line


async def data(lines: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
    """Of server-sent events. It reads on past [DONE], so that the connection can be used again."""
    async for line in lines:
        field, _, value = line.partition(b":")
        if field == b"error":  # as older llama.cpp reports one
            yield b'{"error":%s}' % value
        elif field == b"data" and value.strip() not in (b"", b"[DONE]"):
            yield value


@dataclass
class _OpenCall:
    id: str
    name: str = ""
    arguments: str = ""
    num_sent: int | None = None  # characters; None before its start is sent


class _OpenChoice:
    def __init__(self, index: int) -> None:
        self._index = index
        self.is_finished = False
        self.num_pieces = self._num_chars = 0
        self._calls: dict[object, _OpenCall] = {}
        self._num_done = 0  # calls that are sent whole
        self._is_in_call = False
        self._unsent: list[Event] = []  # text and thoughts, which wait for the end of any open call

    @property
    def has_whole_calls(self) -> bool:
        calls = self._calls.values()
        return bool(calls) and all(call.name and _is_json(call.arguments) for call in calls)

    def read(self, choice: SentChoice) -> Iterator[Event]:
        if self.is_finished:
            return
        is_eos = choice.finish_reason == "eos_token"  # TGI's completions spell that token out
        delta = choice.delta or SentDelta(None if is_eos else choice.text)
        thought = delta.reasoning_content or delta.reasoning
        if delta.content or thought or delta.tool_calls:
            self.num_pieces += 1
            yield Generated(self._index, 1)
        if thought:
            self._unsent.append(Reasoning(self._index, thought))
        logprobs = list(_logprobs(choice.logprobs or {}, self._num_chars))
        if delta.content or (logprobs and not (thought or delta.tool_calls)):
            self._num_chars += len(delta.content or "")
            self._unsent.append(Text(self._index, delta.content or "", logprobs))
        if not self._is_in_call:
            yield from self._send_words()
        calls = delta.tool_calls or []
        for call in calls if isinstance(calls, list) else [calls]:
            self._add(call)
        yield from self._send_calls(is_last=bool(choice.finish_reason))
        if choice.finish_reason:
            self.is_finished = True
            stop = choice.stop_reason
            reason = self._reason(choice.finish_reason)
            yield Finished(self._index, reason, stop if isinstance(stop, str) else None)

    def _add(self, delta: SentCallDelta) -> None:
        latest = next(reversed(self._calls), 0)
        key = delta.index if delta.index is not None else delta.id or latest
        if key not in self._calls:
            is_unique = delta.id and len(delta.id) > 4  # some engines number them from 0
            own_id = delta.id if delta.id and is_unique else f"call_{secrets.token_hex(12)}"
            self._calls[key] = _OpenCall(own_id)
        call, function = self._calls[key], delta.function or SentFunction()
        call.name = call.name or function.name or ""
        if isinstance(function.arguments, dict):
            call.arguments = msgspec.json.encode(function.arguments).decode()
        else:
            call.arguments += function.arguments or ""

    def _send_calls(self, is_last: bool) -> Iterator[Event]:
        """One call after another, even where the engine interleaves them."""
        calls = list(self._calls.values())
        for index in range(self._num_done, len(calls)):
            call = calls[index]
            if call.num_sent is None:
                if not (call.name or is_last):
                    return
                self._is_in_call = True
                yield CallStarted(self._index, index, call.id, call.name)
            if unsent := call.arguments[call.num_sent :]:
                yield CallArguments(self._index, index, unsent)
            call.num_sent = len(call.arguments)
            is_followed = self._unsent or index + 1 < len(calls)
            if not (is_last or (is_followed and _is_json(call.arguments))):
                return
            self._num_done, self._is_in_call = self._num_done + 1, False
            yield from self._send_words()

    def _send_words(self) -> list[Event]:
        words, self._unsent = self._unsent, []
        return words

    def _reason(self, reason: str) -> FinishReason:
        if reason in ("abort", "error", "content_filter"):
            raise broken(f"gave up on the request ({reason})")
        return "length" if reason == "length" else "tool_calls" if self._calls else "stop"


def _is_json(text: str) -> bool:
    try:
        msgspec.json.decode(text, type=msgspec.Raw)
    except msgspec.DecodeError:
        return False
    return True


def _logprobs(sent: dict[str, Any], offset: int) -> Iterator[Logprob]:
    """In chat's shape or that of completions; llama.cpp uses the first for both."""
    entries = sent.get("content") or [
        {
            "token": token,
            "logprob": sent["token_logprobs"][index],
            "top_logprobs": [{"token": t, "logprob": value} for t, value in (top or {}).items()],
        }
        for index, token in enumerate(sent.get("tokens") or ())
        for top in (sent.get("top_logprobs") or [None] * (index + 1))[index : index + 1]
    ]
    for entry in entries:
        others = entry.get("top_logprobs") or ()
        top = [Candidate(_piece(other), _floored(other["logprob"])) for other in others]
        is_unscored = entry["logprob"] is None and not top  # a prompt's first token
        yield Logprob(
            _piece(entry), None if is_unscored else _floored(entry["logprob"]), top, offset
        )
        offset += len(_piece(entry).decode(errors="ignore"))


def _piece(entry: dict[str, Any]) -> bytes:
    return bytes(entry["bytes"]) if entry.get("bytes") else str(entry["token"]).encode()


def _floored(logprob: float | None) -> float:
    return LOGPROB_FLOOR if logprob is None else max(logprob, LOGPROB_FLOOR)
