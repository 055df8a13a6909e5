"""One HTTP request, as the handlers see it."""

import asyncio
from collections.abc import Awaitable
from typing import Any, TypeVar

from litestar import Request

from gateway.api.http.decoding import decode
from gateway.contract.errors import InvalidRequest, TooLarge
from gateway.service.caller import Caller
from gateway.service.service import Service

T = TypeVar("T")

LARGE_BODY = 100_000  # bytes, past which decoding would hold up the event loop


class HungUp(InvalidRequest):
    """The client went away, so no one will read this."""

    def __init__(self) -> None:
        super().__init__("The client closed the connection.", code="hung_up")


class Call(Request[Any, Any, Any]):
    @property
    def service(self) -> Service:
        service: Service = self.app.state.service
        return service

    @property
    def caller(self) -> Caller:
        caller: Caller = self.scope["state"]["caller"]
        return caller

    async def read(self, kind: type[T]) -> T:
        """The body as JSON, whatever its Content-Type: curl's default is a form type."""
        limits = self.service.settings.limits
        try:
            async with asyncio.timeout(limits.body_timeout):
                data = await self._receive_body(limits.max_body)
        except TimeoutError as error:
            self.caller.headers["connection"] = "close"
            raise InvalidRequest(
                f"The body did not arrive within limits.body_timeout, {limits.body_timeout:g} s. "
                "Check its Content-Length, or send less at a time.",
                code="body_timeout",
            ) from error
        if len(data) > LARGE_BODY:
            return await asyncio.to_thread(decode, data, kind, limits.max_json_depth)
        return decode(data, kind, limits.max_json_depth)

    async def _receive_body(self, limit: int) -> bytes:
        too_large = TooLarge(
            f"The body is larger than limits.max_body, {limit} bytes. Send less at a time.",
            code="request_too_large",
        )
        if int(self.headers.get("content-length") or 0) > limit:
            raise too_large
        data = bytearray()
        while True:
            message = await self.receive()
            if message["type"] != "http.request":
                raise HungUp
            data += message.get("body", b"")
            if len(data) > limit:
                raise too_large
            if not message.get("more_body"):
                return bytes(data)

    async def unless_hung_up(self, work: Awaitable[T]) -> T:
        """Await `work`, and cancel it if the client goes away. Read the body first."""
        task = asyncio.ensure_future(work)
        hang_up = asyncio.ensure_future(self.receive())  # after the body, nothing else can come
        try:
            await asyncio.wait((task, hang_up), return_when=asyncio.FIRST_COMPLETED)
        finally:
            hang_up.cancel()
            if task.cancel():
                await asyncio.wait((task,))
        if task.cancelled():
            raise HungUp
        return task.result()
