"""What uvicorn does before there is a request: wait for its head, or refuse it."""

import asyncio
from typing import Any, cast

import msgspec
from litestar import Litestar
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from gateway.api.http.errors import ErrorShape, shape_for
from gateway.contract.errors import InvalidRequest
from gateway.contract.ids import new_id

MAX_HEAD_BYTES = 65_536


def protocol(head_timeout_s: float) -> type[asyncio.Protocol]:
    class Connection(HttpToolsProtocol):
        _deadline: asyncio.TimerHandle | None = None  # set while a head is awaited
        _head_bytes = 0

        def connection_made(self, transport: Any) -> None:
            super().connection_made(transport)
            self._expect_head()

        def data_received(self, data: bytes) -> None:
            awaited = self._deadline
            super().data_received(data)
            if awaited and self._deadline:  # all of it was a part of the head
                self._head_bytes += len(data)
                if self._head_bytes > MAX_HEAD_BYTES and not self.transport.is_closing():
                    self.send_400_response(f"The headers are past {MAX_HEAD_BYTES} bytes.")

        def on_message_begin(self) -> None:
            super().on_message_begin()
            self._expect_head()

        def on_headers_complete(self) -> None:
            self._stop_expecting()
            super().on_headers_complete()

        def connection_lost(self, exc: Exception | None) -> None:
            self._stop_expecting()
            super().connection_lost(exc)

        def send_400_response(self, msg: str) -> None:
            request_id = new_id("req_")
            error = InvalidRequest(f"{msg} Send a plain, short HTTP/1.1 head.")
            body = msgspec.json.encode(self._error_shape().write(400, error, request_id))
            head = (
                "HTTP/1.1 400 Bad Request\r\ncontent-type: application/json\r\n"
                f"content-length: {len(body)}\r\nx-request-id: {request_id}\r\n"
                f"request-id: {request_id}\r\nconnection: close\r\n\r\n"
            )
            self.transport.write(head.encode() + body)
            self.transport.close()

        def _error_shape(self) -> ErrorShape:
            """By as much of the path as has come."""
            path = getattr(self, "url", b"").partition(b"?")[0].decode("latin-1")
            return shape_for(path, cast(Litestar, self.config.app).state.error_shapes)

        def _expect_head(self) -> None:
            self._stop_expecting()
            self._deadline = self.loop.call_later(head_timeout_s, self.transport.close)

        def _stop_expecting(self) -> None:
            if self._deadline:
                self._deadline.cancel()
            self._deadline, self._head_bytes = None, 0

    return Connection
