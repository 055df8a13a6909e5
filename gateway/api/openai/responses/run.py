"""One response being generated. A stream, a whole reply and background work are the same frames."""

import asyncio
import time
from contextlib import aclosing, suppress
from functools import partial
from typing import NamedTuple

from gateway.api.http import errors
from gateway.api.http.sse import Frames
from gateway.api.openai.responses.archive import Archive
from gateway.api.openai.responses.conversation import ConversationTurn
from gateway.api.openai.responses.items import Item
from gateway.api.openai.responses.output import Output
from gateway.api.openai.responses.response import Response
from gateway.contract.errors import GatewayError, Unavailable
from gateway.service.caller import Caller
from gateway.work.background import Background
from gateway.work.claims import through_outage
from gateway.work.stores.file_search import SearchEvents

FLUSH_EVERY_S = 0.2


class Begun(NamedTuple):
    """A response that has passed every check."""

    output: Output
    items: list[Item]  # all that the model sees
    events: SearchEvents
    turn: ConversationTurn | None


class Run:
    def __init__(self, begun: Begun, archive: Archive) -> None:
        self._output, self._items, self._events, self._turn = begun
        self.response, self.ping = self._output.teller.response, self._output.teller.ping
        self._archive = archive
        self._error: errors.ErrorDetail | None = None

    async def whole(self) -> Response:
        async for _ in self._generate():
            pass
        await self._keep()
        return self.response

    async def frames(self) -> Frames:
        try:
            async for frame in self._generate():
                yield frame
        except Exception as failure:
            self._fail(failure)
        for frame in self._output.close_item("incomplete"):
            yield frame
        for frame in await self._end():
            yield frame

    async def _generate(self) -> Frames:
        async with aclosing(self._events):
            for frame in self._output.teller.opening():
                yield frame
            if self.response.background:
                await self._save()  # no longer queued
            async for event in self._events:
                for frame in self._output.read(event):
                    yield frame

    async def _end(self) -> list[bytes]:
        """The last frames. It is stored before them, as a client may follow it up at once."""
        try:
            await self._keep()
        except Exception as failure:
            self._fail(failure)
            if self._turn:  # the fault may be the conversation's alone
                with suppress(GatewayError):
                    await self._save()
        return [*self._output.teller.closing(self._error)]

    def _fail(self, error: Exception) -> None:
        detail = errors.translate(error)[1].error
        self._error = self._error or detail
        self.response.fail(self._error.message)

    async def _keep(self) -> None:
        """A client sends a failed request again, so it must leave its conversation as it was."""
        if not (self._turn and self.response.status in ("completed", "incomplete")):
            return await self._save()
        await self._turn.add(self.response.output)
        try:
            await self._save()
        except BaseException:
            await self._turn.take_back(self.response.output)
            raise

    async def _save(self) -> None:
        if self.response.store:
            await self._archive.save(self._items, self.response)


class BackgroundRun(Run):
    """It goes on whether or not anyone reads the frames, and keeps them in an event log."""

    def __init__(self, begun: Begun, archive: Archive) -> None:
        super().__init__(begun, archive)
        self._claim, self._event_log = (
            archive.claim(self.response.id),
            archive.event_log(self.response.id),
        )
        self._outbox: asyncio.Queue[bytes] | None = None  # max_output_tokens bounds it
        self._last_told = time.monotonic()

    async def detach(
        self, background: Background, stream: bool, caller: Caller, ping_interval_s: float
    ) -> Frames:
        """Without `stream`, there are no frames."""
        try:
            await self._claim.take()
            await self._event_log.flush()
            await self._archive.save(self._items, self.response)
        except BaseException:
            await self._events.aclose()
            raise
        outbox: asyncio.Queue[bytes] = asyncio.Queue()
        self._outbox = outbox if stream else None
        task = background.start(self._work(ping_interval_s))
        task.add_done_callback(lambda _: outbox.put_nowait(b""))
        if share := caller.share:  # the request's memory now lasts as long as the task
            caller.share = None
            task.add_done_callback(lambda _: share.give_back())

        async def frames() -> Frames:
            while frame := await outbox.get():
                yield frame

        return frames()

    async def _work(self, ping_interval_s: float) -> None:
        has_ended = asyncio.Event()
        upkeep = asyncio.create_task(self._keep_up(has_ended, ping_interval_s))
        try:
            if not await self._claim.hold_during(self._tell_all()):
                self.response.status = "cancelled"
        except Exception as failure:
            self._fail(failure)
        for frame in self._output.close_item("incomplete"):
            self._tell(frame)
        has_ended.set()
        await upkeep
        for frame in await self._end():
            if self._outbox:
                self._outbox.put_nowait(frame)
        await self._claim.release()

    async def _tell_all(self) -> None:
        async for frame in self._generate():
            self._tell(frame)

    def _tell(self, frame: bytes) -> None:
        self._last_told = time.monotonic()
        self._event_log.add(frame)
        if self._outbox:
            self._outbox.put_nowait(frame)

    async def _keep_up(self, has_ended: asyncio.Event, ping_interval_s: float) -> None:
        """The event log's faults do not fail the response. Its readers find what is missing."""
        is_last = False
        while not is_last:
            with suppress(TimeoutError):
                await asyncio.wait_for(has_ended.wait(), FLUSH_EVERY_S)
            is_last = has_ended.is_set()
            if not is_last and time.monotonic() - self._last_told >= ping_interval_s:
                self._tell(self.ping())
            with suppress(Unavailable):
                await self._event_log.flush()

    async def _save(self) -> None:
        """No client is there to send it again."""
        size = self._output.teller.num_events, self._event_log.num_pages
        await through_outage(partial(self._archive.save, self._items, self.response, *size))
