"""Sends one stream of events as SSE, or folds it into one body. So the two cannot disagree."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator
from contextlib import aclosing, nullcontext, suppress
from typing import Any

import msgspec
from litestar.response.base import ASGIResponse
from litestar.types import ASGIApp

from adapters.system.helpers import in_helper
from gateway.api.http import errors, sse
from gateway.api.http.exchange import Exchange
from gateway.api.http.fields import CommonFields
from gateway.contract.events import Accepted, Event, Events
from gateway.contract.requests import Request

CHUNK_BYTES = 1_000_000


class Writer(ABC):
    """A route's wire format. It sees each event after `Accepted`, by one method or the other."""

    @abstractmethod
    def frames(self, event: Event) -> Iterable[bytes]: ...

    @abstractmethod
    def fold(self, events: list[Event]) -> object: ...

    def opening(self) -> Iterable[bytes]:
        return ()

    def ping(self) -> bytes:
        """Sent after a long silence."""
        return sse.comment()

    def closing(self) -> Iterable[bytes]:
        return (sse.DONE,)

    def failure(self, error: Exception) -> Iterable[bytes]:
        """Sent in place of `closing`: a stream that failed must not look finished."""
        return (sse.frame(errors.translate(error)[1]),)


async def reply(
    exchange: Exchange,
    body: CommonFields,
    request: Request,
    make_writer: Callable[[Accepted], Writer],
    stream: bool | None,
) -> ASGIApp:
    accepted, events = await accept(exchange, body, request, is_kept_whole=not stream)
    writer = make_writer(accepted)
    if stream:
        return stream_reply(exchange, _frames(events, writer), writer.ping, events)
    async with aclosing(events):
        collected = [event async for event in events]
    return await in_helper(lambda: json_reply(writer.fold(collected)))


async def accept(
    exchange: Exchange, body: CommonFields, request: Request, is_kept_whole: bool
) -> tuple[Accepted, Events]:
    """Start the work. It comes before any header, so a bad streamed request gets a real status."""
    request = body.extend(request)
    events = exchange.service.generate(exchange.caller, request)
    if is_kept_whole:
        events = exchange.service.whole_replies.watch(request, events)
    accepted = await anext(events)
    assert isinstance(accepted, Accepted)
    return accepted, events


def stream_reply(
    exchange: Exchange,
    frames: sse.Frames,
    ping: sse.Ping,
    events: AsyncGenerator[object, None] | None = None,
) -> ASGIApp:
    """`events` are closed when the stream ends, which cancels the work if the client left."""

    async def send_stream(scope: Any, receive: Any, send: Any) -> None:
        async with aclosing(events) if events else nullcontext():
            await sse.send_frames(frames, ping, exchange.service.settings, scope, receive, send)

    return send_stream


def json_reply(body: object, headers: dict[str, str] | None = None) -> ASGIApp:
    return ASGIResponse(
        body=msgspec.json.encode(body), headers=headers, media_type="application/json"
    )


async def long_json_reply(exchange: Exchange, text: Iterator[bytes]) -> ASGIApp:
    """JSON that may be too large to hold. `text` is written as it is sent, and must not raise."""
    first = await in_helper(_next_chunk, text)
    if len(first) < CHUNK_BYTES:
        return ASGIResponse(body=first, media_type="application/json")

    async def send_chunks(send: Any) -> None:
        headers = [(b"content-type", b"application/json")]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        chunk = first
        while chunk:
            await send({"type": "http.response.body", "body": chunk, "more_body": True})
            chunk = await in_helper(_next_chunk, text)
        await send({"type": "http.response.body", "body": b""})

    async def send_reply(scope: Any, receive: Any, send: Any) -> None:
        with suppress(errors.HungUp):
            await exchange.unless_hung_up(send_chunks(send))

    return send_reply


def _next_chunk(text: Iterator[bytes]) -> bytes:
    chunk = bytearray()
    for piece in text:
        chunk += piece
        if len(chunk) >= CHUNK_BYTES:
            break
    return bytes(chunk)


async def _frames(events: Events, writer: Writer) -> sse.Frames:
    try:
        for frame in writer.opening():
            yield frame
        async for event in events:
            for frame in writer.frames(event):
                yield frame
        last = writer.closing()
    except Exception as error:
        last = writer.failure(error)
    for frame in last:
        yield frame
