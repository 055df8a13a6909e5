"""A stream's time limit by itself. In a server on Linux, the socket has one too."""

import asyncio

import pytest
from sse_starlette.sse import SendTimeoutError

from gateway.api.http.sse import comment, send_frames
from gateway.settings.schema import Limits, Settings

SETTINGS = Settings(ping_interval=0.03, limits=Limits(send_timeout=0.1))


def stream(sent, stalls_at=None):
    async def frames():
        try:
            yield b"first"
            await asyncio.sleep(0.3)  # silence is not the reader's fault
            yield b"second"
        finally:
            sent.append("closed")

    async def send(message):
        sent.append(message.get("body"))
        if stalls_at in sent[1:]:
            await asyncio.Future()

    asyncio.run(
        send_frames(
            frames(),
            comment,
            SETTINGS,
            {"type": "http", "method": "POST"},
            asyncio.Future,
            send,
        )
    )


def test_a_silent_stream_is_pinged_and_not_ended():
    stream(sent := [])
    assert sent[:3] == [None, b"first", b": ping\n\n"]
    assert sent[-3:] == [b"second", "closed", b""]


@pytest.mark.parametrize("stalls_at", [b"first", b": ping\n\n", b"second"])
def test_a_reader_that_takes_nothing_ends_the_stream(stalls_at):
    with pytest.raises(SendTimeoutError):
        stream(sent := [], stalls_at)
    assert sent[-2:] == [stalls_at, "closed"] or stalls_at.startswith(b":")
    assert sent[-1] == "closed"
