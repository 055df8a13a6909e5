"""Server-sent events, framed so that the simplest parser reads them."""

import asyncio
import math
import re
import time
from collections.abc import AsyncIterator
from typing import Any

import msgspec
from sse_starlette import EventSourceResponse

from gateway.settings import Settings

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


def text_frame(text: str) -> bytes:
    """A parser joins an event's lines with LF, and drops one space after each colon."""
    return "".join(f"data: {line}\n" for line in re.split("\r\n|\r|\n", text)).encode() + b"\n"


async def send_frames(
    frames: AsyncIterator[bytes], settings: Settings, scope: Any, receive: Any, send: Any
) -> None:
    """Returns when the frames end or the client goes away."""
    last_sent, ping_interval_s = time.monotonic(), settings.ping_interval

    async def send_and_note(message: Any) -> None:
        nonlocal last_sent
        last_sent = time.monotonic()
        await send(message)

    async def ping_when_silent() -> None:
        # Simple parsers trip on pings, and proxies drop silent streams: so as few as will do.
        while True:
            await asyncio.sleep(last_sent + ping_interval_s - time.monotonic())
            if time.monotonic() - last_sent >= ping_interval_s:
                ping = {"type": "http.response.body", "body": b": ping\n\n", "more_body": True}
                await send_and_note(ping)

    response = EventSourceResponse(
        frames,
        sep="\n",
        ping=0,
        send_timeout=settings.limits.send_timeout,
        data_sender_callable=ping_when_silent,
        shutdown_grace_period=math.inf,  # the service ends streams itself, with an error event
    )
    await response(scope, receive, send_and_note)
