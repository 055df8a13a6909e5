"""Server-sent events, framed so that the simplest parser reads them."""

import asyncio
import math
import re
import time
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import aclosing, contextmanager
from functools import partial
from typing import Any

import msgspec
from sse_starlette import EventSourceResponse
from sse_starlette.sse import SendTimeoutError

from gateway.settings import Settings

Frames = AsyncGenerator[bytes, None]
Ping = Callable[[], bytes]  # gives the frame that breaks a long silence

DONE = b"data: [DONE]\n\n"
# JSON may hold these raw, and some clients split lines on them.
LINE_BREAKS = {char.encode(): b"\\u%04x" % ord(char) for char in "\u2028\u2029\x85"}


def frame(payload: object, event: str | None = None) -> bytes:
    data = msgspec.json.encode(payload)
    if not data.isascii():
        for raw, escaped in LINE_BREAKS.items():
            data = data.replace(raw, escaped)
    name = b"event: %s\n" % event.encode() if event else b""
    return b"".join((name, b"data: ", data, b"\n\n"))


def comment() -> bytes:
    """The ping of a dialect that has no event for it."""
    return b": ping\n\n"


def text_frame(text: str) -> bytes:
    """A parser joins an event's lines with LF, and drops one space after each colon."""
    return "".join(f"data: {line}\n" for line in re.split("\r\n|\r|\n", text)).encode() + b"\n"


async def send_frames(
    frames: Frames, ping: Ping, settings: Settings, scope: Any, receive: Any, send: Any
) -> None:
    """Returns when the frames end or the client goes away."""
    line = Line(send)
    response = EventSourceResponse(
        line.carry(frames),
        sep="\n",
        ping=0,
        data_sender_callable=partial(line.ping_when_silent, ping, settings.ping_interval),
        shutdown_grace_period=math.inf,  # the service ends streams itself, with an error event
    )
    try:
        async with asyncio.timeout(None) as deadline:
            with line.watched(deadline, settings.limits.send_timeout):
                await response(scope, receive, line.send)
    except TimeoutError:
        if not deadline.expired():
            raise
        raise SendTimeoutError from None


class Line:
    """One stream's sends. sse-starlette would give each a cancel scope and a timer of its own,
    which take a quarter of the event loop's time for a token."""

    def __init__(self, send: Any) -> None:
        self._send = send
        self._last_sent = time.monotonic()
        self._waiting_since: float | None = None  # for the reader to take more

    async def send(self, message: Any) -> None:
        self._last_sent = time.monotonic()
        self._waiting_since = self._waiting_since or self._last_sent
        await self._send(message)
        self._waiting_since = None

    async def carry(self, frames: Frames) -> Frames:
        """A body that yields nothing. It sends the frames itself, between head and end."""
        async with aclosing(frames):
            async for each in frames:
                await self._send_frame(each)
        return
        yield

    async def ping_when_silent(self, ping: Ping, interval_s: float) -> None:
        # Simple parsers trip on pings, and proxies drop silent streams: so as few as will do.
        while True:
            await asyncio.sleep(self._last_sent + interval_s - time.monotonic())
            if self._waiting_since:  # there is data on its way already
                await asyncio.sleep(interval_s)
            elif time.monotonic() - self._last_sent >= interval_s:
                await self._send_frame(ping())

    async def _send_frame(self, data: bytes) -> None:
        await self.send({"type": "http.response.body", "body": data, "more_body": True})

    @contextmanager
    def watched(self, deadline: asyncio.Timeout, timeout_s: float) -> Iterator[None]:
        """Brings the deadline about, once a send has waited that long."""
        loop = asyncio.get_running_loop()
        timer: asyncio.TimerHandle

        def look() -> None:
            nonlocal timer
            waited_s = time.monotonic() - self._waiting_since if self._waiting_since else 0
            if waited_s >= timeout_s:
                deadline.reschedule(loop.time())
            else:
                timer = loop.call_later(timeout_s - waited_s, look)

        timer = loop.call_later(timeout_s, look)
        try:
            yield
        finally:
            timer.cancel()
