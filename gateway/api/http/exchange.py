"""One HTTP request, as the handlers see it."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, TypeAlias, TypeVar

from litestar import Request

from gateway.api.http.decoding import decode
from gateway.api.http.errors import BodyTimeout, HungUp
from gateway.api.http.forms import Form, FormReader
from gateway.contract.errors import TooLarge
from gateway.service import json_size
from gateway.service.caller import Caller
from gateway.service.room import LARGE_BYTES, Room
from gateway.service.service import Service
from gateway.storage.data.shelf import Shelf
from gateway.work.background import Background
from gateway.work.foreman import Foreman
from gateway.work.stores.searching import Searcher

T = TypeVar("T")
F = TypeVar("F", bound=Form)
Sink: TypeAlias = bytearray | FormReader[Any]  # what a body is received into


class Exchange(Request[Any, Any, Any]):
    @property
    def service(self) -> Service:
        service: Service = self.app.state.service
        return service

    @property
    def background(self) -> Background:
        background: Background = self.app.state.background
        return background

    @property
    def foreman(self) -> Foreman:
        foreman: Foreman = self.app.state.foreman
        return foreman

    @property
    def searcher(self) -> Searcher:
        searcher: Searcher = self.app.state.searcher
        return searcher

    @property
    def caller(self) -> Caller:
        caller: Caller = self.scope["state"]["caller"]
        return caller

    async def read(self, kind: type[T], may_be_empty: bool = False) -> T:
        """The body as JSON, whatever its Content-Type: curl's default is a form type."""
        caller, limits = self.caller, self.service.settings.limits
        data = bytearray()
        await self._receive_body(data, self.service.room, "max_body")
        if may_be_empty and not data:
            return kind()
        weight = await caller.compute(json_size.weigh, data, limits, "the body")
        if caller.share:
            caller.share.settle(len(data), weight)
        return await caller.compute(decode, data, kind)

    async def read_form(self, kind: type[F]) -> F:
        form = FormReader(kind, self.headers.get("content-type", ""))
        await self._receive_body(form, self.service.upload_room, "max_upload")
        if self.caller.share:
            self.caller.share.settle_upload(len(form))
        return form.finish()

    async def transact(self, work: Callable[[Shelf], T]) -> T:
        """On the caller's things in the data folder, as in `Depot.run`."""
        return await self.service.depot.run(self.caller.key, work)

    async def make_room(self, num_bytes: int) -> None:
        """Call it before parsing that much stored JSON."""
        await self.caller.make_room(self.service.room, num_bytes)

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

    async def _receive_body(self, data: Sink, room: Room, limit_name: str) -> None:
        """A large one waits its turn, with the rest of it still at the client."""
        limit: int = getattr(self.service.settings.limits, limit_name)
        declared = int(self.headers.get("content-length") or 0)  # a chunked body has none
        is_whole = False
        if declared <= limit:
            is_whole = await self.receive_into(data, min(limit, LARGE_BYTES))
        if LARGE_BYTES < len(data) <= limit:
            self.caller.share = await room.enter(declared or limit)
            if not is_whole:
                await self.receive_into(data, limit)
        if max(declared, len(data)) > limit:
            raise TooLarge(
                f"The body is larger than limits.{limit_name}, {limit} bytes. Send less at a time.",
                code="request_too_large",
            )

    async def receive_into(self, data: Sink, stop_after: int) -> bool:
        """Returns whether the body has ended."""
        timeout_s = self.service.settings.limits.body_timeout
        try:
            async with asyncio.timeout(timeout_s):
                while len(data) <= stop_after:
                    message = await self.receive()
                    if message["type"] != "http.request":
                        raise HungUp
                    data.extend(message.get("body", b""))
                    if not message.get("more_body"):
                        return True
        except TimeoutError as error:
            raise BodyTimeout(timeout_s) from error
        return False
