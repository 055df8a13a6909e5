"""The routes of conversations and their items."""

from typing import Annotated, Any, TypeAlias

from litestar.types import ASGIApp
from msgspec import Meta, Struct

from gateway.api.http.decoding import convert
from gateway.api.http.exchange import Exchange
from gateway.api.http.hosted_tools import HostedTools
from gateway.api.http.query import read_query
from gateway.api.http.reply import json_reply
from gateway.api.http.routing import route
from gateway.api.openai.keeping import Deleted, Metadata, Page, Paging, page_of
from gateway.api.openai.responses.conversation import Conversation, item_of
from gateway.api.openai.responses.items import Item, MessageItem, OutputText, Reference
from gateway.api.openai.responses.reading import read_item
from gateway.api.openai.responses.stored import archive_of
from gateway.contract.ids import new_id
from gateway.storage.data.shelf import Shelf
from gateway.storage.data.things import KeptConversation, KeptItem

SentItems: TypeAlias = Annotated[list[dict[str, Any]], Meta(max_length=20)]

CONVERSATION = "/v1/conversations/{conversation_id:str}"
ITEM = CONVERSATION + "/items/{item_id:str}"


class ConversationBody(Struct):
    items: SentItems | None = None
    metadata: Metadata | None = None


class NewMetadata(Struct):
    metadata: Metadata | None


class NewItems(Struct):
    items: SentItems


class AnnotatedText(Struct):
    text: str
    annotations: list[dict[str, Any]] | None = None


class ConversationObject(Struct):
    id: str
    created_at: int
    metadata: dict[str, str]
    object: str = "conversation"

    @classmethod
    def of(cls, kept: KeptConversation) -> "ConversationObject":
        return cls(kept.id, kept.created_at, kept.metadata)


@route(
    "POST",
    "/v1/conversations",
    "Begin a conversation",
    body=ConversationBody,
    needs_body=False,
    reply=ConversationObject,
)
async def create_conversation(exchange: Exchange, body: ConversationBody) -> ConversationObject:
    items = await _read(exchange, body.items or [])
    kept = KeptConversation(id=new_id("conv_"), metadata=body.metadata or {})

    def add(shelf: Shelf) -> None:
        shelf.add(kept)
        Conversation(exchange, kept.id).add(shelf, items)

    await exchange.transact(add)
    return ConversationObject.of(kept)


@route("GET", CONVERSATION, "Describe a conversation", reply=ConversationObject)
async def get_conversation(exchange: Exchange, conversation_id: str) -> ConversationObject:
    return ConversationObject.of(
        await exchange.transact(Conversation(exchange, conversation_id).get)
    )


@route(
    "POST",
    CONVERSATION,
    "Replace a conversation's metadata",
    body=NewMetadata,
    reply=ConversationObject,
)
async def change_conversation(
    exchange: Exchange, body: NewMetadata, conversation_id: str
) -> ConversationObject:
    def change(shelf: Shelf) -> ConversationObject:
        kept = shelf.get(KeptConversation, conversation_id)
        kept.metadata = body.metadata or {}
        shelf.save(kept)
        return ConversationObject.of(kept)

    return await exchange.transact(change)


@route("DELETE", CONVERSATION, "Delete a conversation and its items", reply=Deleted)
async def delete_conversation(exchange: Exchange, conversation_id: str) -> Deleted:
    await exchange.transact(
        lambda shelf: shelf.remove(shelf.get(KeptConversation, conversation_id))
    )
    return Deleted(conversation_id, "conversation.deleted")


@route(
    "POST", f"{CONVERSATION}/items", "Add items to a conversation", body=NewItems, reply=Page[Item]
)
async def add_items(exchange: Exchange, body: NewItems, conversation_id: str) -> Page[Item]:
    conversation, items = Conversation(exchange, conversation_id), await _read(exchange, body.items)

    def add(shelf: Shelf) -> None:
        conversation.check_room(shelf)
        conversation.add(shelf, items)

    await exchange.transact(add)
    return page_of(items, has_more=False)


@route(
    "GET", f"{CONVERSATION}/items", "List a conversation's items", reply=Page[Item], query=Paging
)
async def list_items(exchange: Exchange, conversation_id: str) -> ASGIApp:
    stretch = read_query(exchange, Paging).stretch
    page = page_of(*await Conversation(exchange, conversation_id).page(stretch))
    return await exchange.caller.compute(json_reply, page)


@route("GET", ITEM, "Read an item of a conversation", reply=Item)
async def get_item(exchange: Exchange, conversation_id: str, item_id: str) -> Item:
    def read(shelf: Shelf) -> KeptItem:
        return shelf.get(KeptItem, item_id, shelf.get(KeptConversation, conversation_id).id)

    return item_of(await exchange.transact(read))


@route("DELETE", ITEM, "Delete an item of a conversation", reply=ConversationObject)
async def delete_item(exchange: Exchange, conversation_id: str, item_id: str) -> ConversationObject:
    def delete(shelf: Shelf) -> ConversationObject:
        kept = shelf.get(KeptConversation, conversation_id)
        shelf.remove(shelf.get(KeptItem, item_id, kept.id))
        return ConversationObject.of(kept)

    return await exchange.transact(delete)


async def _read(exchange: Exchange, sent: list[dict[str, Any]]) -> list[Item]:
    hosted, archive = HostedTools(exchange), archive_of(exchange)
    items = await exchange.caller.compute(
        lambda: [_read_item(each, f"items[{index}]", hosted) for index, each in enumerate(sent)]
    )
    return [await archive.item(each.id) if isinstance(each, Reference) else each for each in items]


def _read_item(sent: dict[str, Any], param: str, hosted: HostedTools) -> Item | Reference:
    """The Agents SDK adds each answer itself, and expects to read its citations back."""
    item, parts = read_item(sent, param, hosted), sent.get("content")
    is_annotated = isinstance(parts, list) and any(
        isinstance(part, dict) and part.get("annotations") for part in parts
    )
    if is_annotated and isinstance(item, MessageItem) and item.role == "assistant":
        texts = convert(parts, list[AnnotatedText], f"{param}.content")
        item.content = [OutputText(each.text, each.annotations or []) for each in texts]
    return item


ROUTES = [
    create_conversation,
    get_conversation,
    change_conversation,
    delete_conversation,
    add_items,
    list_items,
    get_item,
    delete_item,
]
