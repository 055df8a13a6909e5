"""One tenant's stored responses. All is in storage, so any replica can serve any of them.

Only the process that generates a response writes its record. While it works in the background it
holds a claim, through which others can ask it to stop.
"""

import asyncio
import math
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from copy import copy
from itertools import chain
from urllib.parse import quote

import msgspec
from msgspec import Struct

from gateway.api.openai.responses import compaction
from gateway.api.openai.responses.calls import CallItem, CallOutputItem, SearchOutputItem
from gateway.api.openai.responses.content import InputFile, InputImage
from gateway.api.openai.responses.event_log import EventLog
from gateway.api.openai.responses.items import (
    CompactionItem,
    FileSearchItem,
    Item,
    MessageItem,
    ReasoningItem,
    ToolsItem,
)
from gateway.api.openai.responses.response import Response, response_id_of
from gateway.api.openai.responses.tools import FileSearchTool, FunctionTool, OfferedTool
from gateway.contract.errors import InvalidRequest, NotFound
from gateway.storage.interface import ValueStorage
from gateway.work.claims import POLL_S, Claim

# A record is written in the first version that can hold it, for replicas that are not yet upgraded.
FORMAT_VERSIONS = (1, 2, 3, 4)
ITEMS_OF_VERSION_1 = (MessageItem, ReasoningItem, CallItem, CallOutputItem)
MAX_ID_CHARS = 200  # far more than any id that is given out


class RecordVersion(Struct):
    version: int


class Record(RecordVersion, omit_defaults=True):
    input: list[Item]  # earlier turns too, so that a chain outlives its first responses
    response: Response
    # In a background response's event log.
    num_events: int = 0
    num_pages: int = 0


class Archive:
    """Make one for each request."""

    def __init__(
        self,
        storage: ValueStorage,
        tenant: str,
        max_age_s: float,
        make_room: Callable[[int], Awaitable[None]],
    ) -> None:
        """`make_room` is awaited with a record's size, before the record is parsed."""
        self._storage, self._tenant, self._max_age_s = storage, tenant, math.ceil(max_age_s)
        self._make_room = make_room
        self._referred: dict[str, Item] = {}  # so that many references cost one read a response

    async def check(self) -> None:
        """Raises if the store is away, before work is done that could not be kept."""
        await self._storage.exists(self._key("record", ""))

    async def save(
        self, items: list[Item], response: Response, num_events: int = 0, num_pages: int = 0
    ) -> None:
        record = Record(_version_for(items, response), items, response, num_events, num_pages)
        data = msgspec.json.encode(record)
        await self._storage.set(self._key("record", response.id), data, self._max_age_s)

    async def load(self, response_id: str, param: str | None = None) -> Record:
        # The claim is read first, because it is released after the last record is written.
        is_claimed = await self.claim(response_id).is_held()
        data = await self._storage.get(self._key("record", response_id))
        if data is None:
            raise NotFound(
                f"Response '{response_id[:80]}' not found. It was not stored, was deleted, or went "
                "past limits.max_response_age or limits.max_stored_responses.",
                param=param,
                code="response_not_found",
            )
        await self._make_room(len(data))
        if (
            version := msgspec.json.decode(data, type=RecordVersion).version
        ) not in FORMAT_VERSIONS:
            raise InvalidRequest(
                f"Response '{response_id}' is stored in format {version}, and this server reads "
                f"formats up to {FORMAT_VERSIONS[-1]}. Ask a server of the release that stored it.",
                param=param,
            )
        record = msgspec.json.decode(data, type=Record)
        if record.response.is_running and not is_claimed:
            record.response.fail("The server that worked on this response stopped. Send it again.")
        return record

    async def history(self, response_id: str) -> list[Item]:
        """What comes before the input of the response that follows this one."""
        param = "previous_response_id"
        try:
            record = await self.load(response_id, param)
        except NotFound as error:  # a 400 with this code, as OpenAI has it
            code = "previous_response_not_found"
            raise InvalidRequest(error.message, param=param, code=code) from error
        if record.response.is_running:
            raise InvalidRequest(
                f"Response '{response_id}' is still running. Poll it until it ends.", param=param
            )
        output = record.response.output
        is_compacted = any(isinstance(item, CompactionItem) for item in output)
        return (compaction.kept(record.input) if is_compacted else record.input) + output

    async def item(self, item_id: str) -> Item:
        if item_id not in self._referred:
            with suppress(NotFound):
                response = (await self.load(response_id_of(item_id), "input")).response
                self._referred |= {item.id: item for item in response.output}
        if item_id not in self._referred:
            raise InvalidRequest(
                f"Item '{item_id[:80]}' is in no stored response's output. Send the item itself.",
                param="input",
            )
        return copy(self._referred[item_id])

    async def delete(self, response_id: str) -> None:
        record = await self.stop(response_id)  # or its last record would bring it back
        if record.response.background:
            await self.event_log(response_id).delete(record.num_pages)
        await self._storage.delete(self._key("record", response_id))

    async def stop(self, response_id: str) -> Record:
        """Ask whoever works on the response to stop, and wait for its last record."""
        # Before any record is read, since that may wait for the room that this response holds.
        if await (claim := self.claim(response_id)).is_held():
            await claim.ask_to_stop()
        record = await self.load(response_id)
        while record.response.is_running:
            await asyncio.sleep(POLL_S)
            record = await self.load(response_id)
        return record

    def event_log(self, response_id: str) -> EventLog:
        return EventLog(self._storage, self._key("events", response_id), self._max_age_s)

    def claim(self, response_id: str) -> Claim:
        return Claim(self._storage, self._key("claim", response_id))

    def _key(self, kind: str, response_id: str) -> str:
        # Quoted, so that no id can spell a key of another tenant.
        return f"responses:{kind}:{quote(self._tenant)}:{quote(response_id[:MAX_ID_CHARS])}"


def _version_for(items: list[Item], response: Response) -> int:
    files = [part for item in items for part in _files_of(item)]
    searches = (
        isinstance(each, FileSearchItem | FileSearchTool)
        for each in chain(items, response.output, response.tools, *map(_tools_of, items))
    )
    if any(part.file_id for part in files) or any(searches):
        return 4
    if files:
        return 3
    has_later_items = any(
        type(item) not in ITEMS_OF_VERSION_1 or (isinstance(item, CallItem) and item.namespace)
        for item in chain(items, response.output)
    )
    has_later_tools = not all(isinstance(tool, FunctionTool) for tool in response.tools)
    return 2 if has_later_items or has_later_tools else 1


def _files_of(item: Item) -> list[InputImage | InputFile]:
    parts: Sequence[object] = item.content if isinstance(item, MessageItem) else ()
    if isinstance(item, CallOutputItem) and not isinstance(item.output, str):
        parts = item.output
    return [part for part in parts if isinstance(part, InputImage | InputFile)]


def _tools_of(item: Item) -> list[OfferedTool]:
    return item.tools if isinstance(item, ToolsItem | SearchOutputItem) else []
