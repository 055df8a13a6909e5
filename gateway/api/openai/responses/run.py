"""One response being generated. A stream, a whole reply and background work are the same frames."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from functools import partial

from gateway.api.http import errors
from gateway.api.http.sse import Frames
from gateway.api.openai.responses.archive import Archive
from gateway.api.openai.responses.items import Item
from gateway.api.openai.responses.output import Output
from gateway.api.openai.responses.response import Response
from gateway.contract.events import Events
from gateway.service.caller import Caller
from gateway.work.background import Background
from gateway.work.claims import Claim, through_outage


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

    async def frames(self) -> Frames:
        error = None
        try:
            async for frame in self._generate():
                yield frame
        except Exception as failure:
            error = failure
        for frame in await self._end(error):
            yield frame

    async def detach(self, background: Background, stream: bool, caller: Caller) -> Frames:
        """Go on whether or not anyone reads the frames. Without `stream`, none are kept."""
        claim = self._archive.claim(self.response.id)
        try:
            await claim.take()
            await self._archive.save(self._items, self.response)
        except BaseException:
            await self._events.aclose()
            raise
        outbox: asyncio.Queue[bytes] = asyncio.Queue()  # max_output_tokens bounds it
        task = background.start(self._work(claim, outbox.put_nowait if stream else lambda _: None))
        task.add_done_callback(lambda _: outbox.put_nowait(b""))
        if share := caller.share:  # the request's memory now lasts as long as the task
            caller.share = None
            task.add_done_callback(lambda _: share.give_back())

        async def frames() -> Frames:
            while frame := await outbox.get():
                yield frame

        return frames()

    async def _work(self, claim: Claim, emit: Callable[[bytes], None]) -> None:
        async def generate() -> None:
            async for frame in self._generate():
                emit(frame)

        error = None
        try:
            if not await claim.hold_during(generate()):
                self.response.status = "cancelled"
        except Exception as failure:
            error = failure
        for frame in await self._end(error):
            emit(frame)
        await claim.release()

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
        save = partial(self._archive.save, self._items, self.response)
        if self.response.background:  # no client is there to send it again
            await through_outage(save)
        elif self.response.store:
            await save()
