"""One response being generated. A stream, a whole reply and background work are the same frames."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing, suppress

from gateway.api.http import errors
from gateway.api.openai.responses.archive import Archive
from gateway.api.openai.responses.items import Item
from gateway.api.openai.responses.output import Output
from gateway.api.openai.responses.response import Response
from gateway.contract.errors import Unavailable
from gateway.contract.events import Events


class Run:
    def __init__(
        self, response: Response, items: list[Item], events: Events, archive: Archive
    ) -> None:
        self.response = response
        self._items, self._events, self._archive = items, events, archive
        self._output = Output(response)

    async def whole(self) -> Response:
        async for _ in self._generate():
            pass
        await self._save()
        return self.response

    async def frames(self) -> AsyncIterator[bytes]:
        error = None
        try:
            async for frame in self._generate():
                yield frame
        except Exception as failure:
            error = failure
        for frame in await self._end(error):
            yield frame

    async def detach(self, tasks: set[asyncio.Task[None]], stream: bool) -> AsyncIterator[bytes]:
        """Go on whether or not anyone reads the frames. Without `stream`, none are kept."""
        try:
            await self._archive.claim(self.response.id)
            await self._save()
        except BaseException:
            await self._events.aclose()
            raise
        outbox: asyncio.Queue[bytes] = asyncio.Queue()  # max_output_tokens bounds it
        task = asyncio.create_task(self._work(outbox.put_nowait if stream else lambda _: None))
        tasks.add(task)  # the loop keeps only a weak reference
        task.add_done_callback(tasks.discard)
        task.add_done_callback(lambda _: outbox.put_nowait(b""))

        async def frames() -> AsyncIterator[bytes]:
            while frame := await outbox.get():
                yield frame

        return frames()

    async def _work(self, emit: Callable[[bytes], None]) -> None:
        async def generate() -> None:
            async for frame in self._generate():
                emit(frame)

        generating = asyncio.create_task(generate())
        holding = asyncio.create_task(self._archive.hold_claim(self.response.id))
        await asyncio.wait((generating, holding), return_when=asyncio.FIRST_COMPLETED)
        generating.cancel()
        holding.cancel()
        await asyncio.wait((generating, holding))
        error = None
        try:
            if not generating.cancelled():
                generating.result()
            elif holding.result():
                self.response.status = "cancelled"
            else:
                raise Unavailable("The store lost track of this response. Send it again.")
        except Exception as failure:
            error = failure
        for frame in await self._end(error):
            emit(frame)
        with suppress(Unavailable):  # the claim then runs out by itself
            await self._archive.release(self.response.id)

    async def _generate(self) -> AsyncGenerator[bytes, None]:
        async with aclosing(self._events):
            for frame in self._output.opening():
                yield frame
            if self.response.background:
                await self._save()  # no longer queued
            async for event in self._events:
                for frame in self._output.read(event):
                    yield frame

    async def _end(self, error: Exception | None) -> list[bytes]:
        """The last frames. It is stored before them, as a client may follow it up at once."""
        frames = list(self._output.close_item("incomplete"))
        detail = self._fail(error) if error else None
        try:
            await self._save()
        except Exception as failure:
            detail = detail or self._fail(failure)
        return [*frames, *self._output.closing(detail)]

    def _fail(self, error: Exception) -> errors.ErrorDetail:
        detail = errors.translate(error)[1].error
        self.response.fail(detail.message)
        return detail

    async def _save(self) -> None:
        if self.response.store:
            await self._archive.save(self._items, self.response)
