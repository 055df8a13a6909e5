"""The items of a stored conversation: read for a response, and added to after it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import msgspec
from msgspec import Raw

from gateway.api.http.exchange import Exchange
from gateway.api.openai.responses.items import Item
from gateway.contract.errors import GatewayError, InvalidRequest
from gateway.contract.ids import new_id
from gateway.storage.data.shelf import EVERYTHING, Shelf, Stretch
from gateway.storage.data.things import KeptConversation, KeptItem

ITEM_DECODER = msgspec.json.Decoder(Item)


class Conversation:
    """Make one for each request."""

    def __init__(self, exchange: Exchange, conversation_id: str, param: str | None = None) -> None:
        self._exchange, self.id, self._param = exchange, conversation_id, param

    async def page(self, stretch: Stretch = EVERYTHING) -> tuple[list[Item], bool]:
        await self._exchange.make_room(await self._exchange.transact(self._num_bytes))
        kept, has_more = await self._exchange.transact(
            lambda shelf: shelf.page(KeptItem, self.id, stretch)
        )
        items = await self._exchange.caller.compute(lambda: list(map(item_of, kept)))
        return items, has_more

    async def history(self) -> list[Item]:
        """For a response, which will add to it."""
        await self._exchange.transact(self.check_room)
        return (await self.page())[0]

    def check_room(self, shelf: Shelf) -> None:
        """Each response reads all of it, as if it had been sent."""
        if self._num_bytes(shelf) > (limit := self._exchange.service.settings.limits.max_body):
            raise InvalidRequest(
                f"This conversation has grown past limits.max_body, {limit} bytes. Delete some of "
                "its items, or begin a new one.",
                param=self._param,
                code="limit_exceeded",
            )

    def add(self, shelf: Shelf, items: Sequence[Item]) -> None:
        """An item gets a new id if its own is taken."""
        shelf.save(self.get(shelf))  # max_data_age counts from now
        for item in items:
            if shelf.find(KeptItem, item.id, self.id):
                item.id = new_id("item_")
            shelf.add(KeptItem(id=item.id, parent=self.id, item=Raw(msgspec.json.encode(item))))

    def get(self, shelf: Shelf) -> KeptConversation:
        return shelf.get(KeptConversation, self.id, param=self._param)

    def _num_bytes(self, shelf: Shelf) -> int:
        return shelf.census(KeptItem, self.get(shelf).id).num_bytes


@dataclass(frozen=True)
class ConversationTurn:
    """A request's own items. They join the conversation with the output, or not at all."""

    exchange: Exchange
    conversation: Conversation
    items: list[Item]

    async def add(self, output: list[Item]) -> None:
        await self.exchange.transact(
            lambda shelf: self.conversation.add(shelf, self.items + output)
        )

    async def take_back(self, output: list[Item]) -> None:
        def remove(shelf: Shelf) -> None:
            for item in self.items + output:
                if kept := shelf.find(KeptItem, item.id, self.conversation.id):
                    shelf.remove(kept)

        with suppress(GatewayError):  # the caller has an earlier error to tell of
            await self.exchange.transact(remove)


def item_of(kept: KeptItem) -> Item:
    item: Item = ITEM_DECODER.decode(kept.item)
    return item
