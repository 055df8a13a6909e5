"""Files that go between a connection and the data folder a piece at a time, in flat memory."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any, BinaryIO, TypeVar
from urllib.parse import quote

from litestar.types import ASGIApp

from adapters.system.helpers import in_helper
from gateway.api.http.errors import HungUp
from gateway.api.http.exchange import Exchange
from gateway.api.http.forms import MAX_TEXT_BYTES, Form, FormReader
from gateway.contract.errors import TooLarge

F = TypeVar("F", bound=Form)

PIECE_BYTES = 500_000
FORM_BYTES = 2 * MAX_TEXT_BYTES  # that a form may have besides its file


@asynccontextmanager
async def spooled_form(exchange: Exchange, kind: type[F]) -> AsyncIterator[F]:
    """Its file is dropped at the end, unless a transaction has taken it."""
    limit = exchange.service.settings.limits.max_file
    check_file_size(int(exchange.headers.get("content-length") or 0) - FORM_BYTES, limit)
    async with exchange.service.depot.receiving(exchange.caller.key) as blob:
        form, is_whole = FormReader(kind, exchange.headers.get("content-type", ""), blob), False
        while not is_whole:
            is_whole = await exchange.receive_into(form, len(form) + PIECE_BYTES)
            piece = form.take_spooled()
            check_file_size(max(blob.num_bytes + len(piece), len(form) - FORM_BYTES), limit)
            await in_helper(blob.write, piece)
        body = form.finish()
        await in_helper(blob.seal)
        yield body


def check_file_size(num_bytes: int, limit: int) -> None:
    if num_bytes > limit:
        raise TooLarge(
            f"The file is larger than limits.max_file, {limit} bytes. Split it, or have the "
            "operator raise the limit.",
            code="request_too_large",
        )


def download(exchange: Exchange, file: BinaryIO, num_bytes: int, filename: str) -> ASGIApp:
    """It closes the file. A browser saves it and never shows it, whatever its name or content."""
    headers = {
        "content-type": "application/octet-stream",
        "content-length": str(num_bytes),
        "content-disposition": f"attachment; filename*=UTF-8''{quote(filename[-200:], safe='')}",
        "x-content-type-options": "nosniff",
    }

    async def send_pieces(send: Any) -> None:
        encoded = [(name.encode(), value.encode()) for name, value in headers.items()]
        await send({"type": "http.response.start", "status": 200, "headers": encoded})
        while piece := await in_helper(file.read, PIECE_BYTES):
            await send({"type": "http.response.body", "body": piece, "more_body": True})
        await send({"type": "http.response.body", "body": b""})

    async def send_reply(scope: Any, receive: Any, send: Any) -> None:
        with file, suppress(HungUp):
            await receive()  # the request's empty body
            await exchange.unless_hung_up(send_pieces(send))

    return send_reply
