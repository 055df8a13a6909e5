"""Streams a background response from its event log, whichever server works on it."""

import asyncio

from gateway.api.http import errors
from gateway.api.http.sse import Frames
from gateway.api.openai.responses.archive import Archive
from gateway.api.openai.responses.teller import Teller
from gateway.contract.errors import InvalidRequest, NotFound
from gateway.work.claims import POLL_S


class Follower:
    def __init__(self, archive: Archive, response_id: str, starting_after: int) -> None:
        self._archive, self._id, self._starting_after = archive, response_id, starting_after
        self._event_log = archive.event_log(response_id)
        self._page_number = self._num_read_of_page = 0

    async def start(self) -> Frames:
        """The checks come before the frames, and so can give a status."""
        response = (await self._archive.load(self._id)).response
        if not response.background:
            raise InvalidRequest(
                "Only a response made with 'background' can be streamed again. Leave out 'stream'.",
                param="stream",
            )
        if await self._event_log.read(0) is None:
            raise _events_lost()
        return self._frames(Teller(response))

    async def _frames(self, teller: Teller) -> Frames:
        try:
            is_running = True
            while is_running:
                # The claim is read first, because it is released after the last page is written.
                is_running = await self._archive.claim(self._id).is_held()
                async for frame in self._new_frames():
                    teller.num_events += 1
                    if teller.num_events - 1 > self._starting_after:
                        yield frame
                await asyncio.sleep(POLL_S if is_running else 0)
            last = await self._closing(teller)
        except Exception as error:
            last = [teller.error(errors.translate(error)[1].error)]
        for frame in last:
            yield frame

    async def _new_frames(self) -> Frames:
        while page := await self._event_log.read(self._page_number):
            frames, is_full = page
            for frame in frames[self._num_read_of_page :]:
                yield frame
            self._num_read_of_page = 0 if is_full else len(frames)
            if not is_full:
                return
            self._page_number += 1

    async def _closing(self, teller: Teller) -> list[bytes]:
        record = await self._archive.load(self._id)
        if teller.num_events < record.num_events:
            raise _events_lost()
        teller.response, first_number = record.response, teller.num_events
        failure = record.response.error
        error = errors.ErrorDetail(failure.message, "server_error") if failure else None
        return [*teller.closing(error)][max(0, self._starting_after + 1 - first_number) :]


def _events_lost() -> NotFound:
    return NotFound(
        "This response's events are not kept: they went past limits.max_stored_responses, or "
        "another release made them. Read the response without 'stream'.",
        param="stream",
        code="events_not_found",
    )
