"""Requests that the server sends to itself, with no socket between.

A batch's line goes through the same handler as a live request, so the two cannot disagree.
"""

import asyncio
from typing import Any

from litestar.types import ASGIApp

from gateway.service.caller import Caller
from gateway.work.batches.results import LineReply


async def post(app: ASGIApp, caller: Caller, path: str, body: bytes) -> LineReply:
    """The caller has its key, and is not asked for a secret."""
    scope: Any = {
        "type": "http",
        "http_version": "1.1",
        "method": "POST",
        "scheme": "http",
        "path": path,
        "raw_path": path.encode(),
        "root_path": "",
        "query_string": b"",
        "headers": [(b"content-length", b"%d" % len(body))],
        "state": {"job_caller": caller},
    }
    inbox: asyncio.Queue[Any] = asyncio.Queue()  # it then stays empty, as this client never leaves
    inbox.put_nowait({"type": "http.request", "body": body})
    sent: list[Any] = []

    async def send(message: Any) -> None:
        sent.append(message)

    await app(scope, inbox.get, send)
    start, *pieces = sent
    headers = dict(start["headers"])
    return LineReply(
        # A long reply is begun before it is whole.
        status=500 if not pieces or pieces[-1].get("more_body") else start["status"],
        request_id=headers[b"x-request-id"].decode(),
        retry_after_s=int(headers.get(b"retry-after", 1)),
        body=b"".join(piece["body"] for piece in pieces),
    )
