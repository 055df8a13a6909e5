"""Sends one stream of events as SSE, or folds it into one body. So the two cannot disagree."""

from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import aclosing, nullcontext
from typing import Any

import msgspec
from litestar.response.base import ASGIResponse
from litestar.types import ASGIApp

from gateway.api.http import errors, sse
from gateway.api.http.exchange import Call
from gateway.contract.events import Accepted, Event, Events
from gateway.contract.requests import Request


class Writer:
    """A route's wire format. It sees each event after `Accepted`, by one method or the other."""

    def frames(self, event: Event) -> Iterable[bytes]:
        raise NotImplementedError

    def fold(self, events: list[Event]) -> object:
        raise NotImplementedError

    def opening(self) -> Iterable[bytes]:
        return ()

    def closing(self) -> Iterable[bytes]:
        return (sse.DONE,)

    def failure(self, body: errors.ErrorBody) -> Iterable[bytes]:
        """Sent in place of `closing`: a stream that failed must not look finished."""
        return (sse.frame(body),)


async def reply(
    call: Call, request: Request, make_writer: Callable[[Accepted], Writer], stream: bool | None
) -> ASGIApp:
    accepted, events = await accept(call, request)
    writer = make_writer(accepted)
    if stream:
        return stream_reply(call, _frames(events, writer), events)
    return json_reply(writer.fold(await call.unless_hung_up(_collect(events))))


async def accept(call: Call, request: Request) -> tuple[Accepted, Events]:
    """Start the work. It comes before any header, so a bad streamed request gets a real status."""
    events = call.service.generate(call.caller, request)
    accepted = await call.unless_hung_up(anext(events))
    assert isinstance(accepted, Accepted)
    return accepted, events


def stream_reply(call: Call, frames: AsyncIterator[bytes], events: Events | None = None) -> ASGIApp:
    """`events` are closed when the stream ends, which cancels the work if the client left."""

    async def send_stream(scope: Any, receive: Any, send: Any) -> None:
        async with aclosing(events) if events else nullcontext():
            await sse.send_frames(frames, call.service.settings, scope, receive, send)

    return send_stream


def json_reply(body: object) -> ASGIApp:
    return ASGIResponse(body=msgspec.json.encode(body), media_type="application/json")


async def _collect(events: Events) -> list[Event]:
    async with aclosing(events):
        return [event async for event in events]


async def _frames(events: Events, writer: Writer) -> AsyncIterator[bytes]:
    try:
        for frame in writer.opening():
            yield frame
        async for event in events:
            for frame in writer.frames(event):
                yield frame
        last = writer.closing()
    except Exception as error:
        last = writer.failure(errors.translate(error)[1])
    for frame in last:
        yield frame
