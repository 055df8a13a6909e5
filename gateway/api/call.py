"""One HTTP request, as the handlers see it."""

import asyncio
from collections.abc import Awaitable
from typing import Any, TypeVar

from litestar import Request

from gateway.api.decoding import decode
from gateway.errors import InvalidRequest, TooLarge
from gateway.generation.service import Service

T = TypeVar("T")


class HungUp(InvalidRequest):
    """The client went away, so no one will read this."""

    def __init__(self) -> None:
        super().__init__("The client closed the connection.")


class Call(Request[Any, Any, Any]):
    @property
    def service(self) -> Service:
        service: Service = self.app.state.service
        return service

    @property
    def tenant(self) -> str:
        """Whose request this is. Tenants share neither stored responses nor cached prompts."""
        tenant: str = self.scope["state"].get("tenant", "")
        return tenant

    async def read(self, kind: type[T]) -> T:
        """The body as JSON, whatever its Content-Type: curl's default is a form type."""
        limit = self.service.settings.limits.max_body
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
                return decode(bytes(data), kind)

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
