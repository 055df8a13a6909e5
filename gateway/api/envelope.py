"""Wraps the whole app, router included, so that it also covers replies that no handler wrote."""

import secrets
from typing import Any

from litestar.types import ASGIApp


def with_request_id(app: ASGIApp) -> ASGIApp:
    async def wrapped(scope: Any, receive: Any, send: Any) -> None:
        request_id = b"req_" + secrets.token_hex(12).encode()

        async def send_with_id(message: Any) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], (b"x-request-id", request_id)]
            await send(message)

        await app(scope, receive, send_with_id)

    return wrapped
