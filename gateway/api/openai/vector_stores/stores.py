"""Making, listing, changing and deleting vector stores."""

from typing import Annotated

from msgspec import UNSET, Meta, Struct, UnsetType

from gateway.api.http.exchange import Exchange
from gateway.api.http.files import FileId
from gateway.api.http.query import read_query
from gateway.api.http.routing import route
from gateway.api.openai.keeping import Deleted, Metadata, Name, Page, Paging, page_of
from gateway.api.openai.vector_stores.attaching import ChunkingStrategy, FileToAdd, attach
from gateway.api.openai.vector_stores.objects import STORE, IdleLifetime, StoreObject
from gateway.contract.ids import new_id
from gateway.storage.data.shelf import Shelf
from gateway.storage.data.things import KeptStore
from gateway.work.stores.embedder import StoreEmbedder
from gateway.work.stores.searching import active_store


class StoreBody(Struct):
    name: Name | None = None
    description: Name | None = None
    file_ids: Annotated[list[FileId], Meta(max_length=500)] | None = None
    chunking_strategy: ChunkingStrategy | None = None
    expires_after: IdleLifetime | None = None
    metadata: Metadata | None = None


class StoreChanges(Struct):
    """Here null clears a field, and only one that is absent stays."""

    name: Name | UnsetType | None = UNSET
    expires_after: IdleLifetime | UnsetType | None = UNSET
    metadata: Metadata | UnsetType | None = UNSET


@route("POST", "/v1/vector_stores", "Make a vector store", body=StoreBody, reply=StoreObject)
async def create_vector_store(exchange: Exchange, body: StoreBody) -> StoreObject:
    await exchange.transact(Shelf.usage)  # a server that keeps nothing says that first
    embedder = StoreEmbedder(exchange.service, exchange.caller)
    files = [FileToAdd(each, body.chunking_strategy) for each in body.file_ids or ()]
    store = KeptStore(
        id=new_id("vs_"),
        name=body.name or "",
        description=body.description,
        metadata=body.metadata,
        embedder=await embedder.mark(),
        idle_days=body.expires_after.days if body.expires_after else None,
    )

    def add(shelf: Shelf) -> StoreObject:
        shelf.add(store)
        attach(shelf, store, embedder, files, "file_ids")
        return StoreObject.of(shelf, store)

    return await exchange.foreman.commission(exchange.caller, add)


@route("GET", "/v1/vector_stores", "List the vector stores", reply=Page[StoreObject], query=Paging)
async def list_vector_stores(exchange: Exchange) -> Page[StoreObject]:
    stretch = read_query(exchange, Paging).stretch

    def read(shelf: Shelf) -> Page[StoreObject]:
        stores, has_more = shelf.page(KeptStore, "", stretch)
        return page_of([StoreObject.of(shelf, store) for store in stores], has_more)

    return await exchange.transact(read)


@route("GET", STORE, "Describe a vector store", reply=StoreObject)
async def get_vector_store(exchange: Exchange, vector_store_id: str) -> StoreObject:
    return await exchange.transact(
        lambda shelf: StoreObject.of(shelf, shelf.get(KeptStore, vector_store_id))
    )


@route("POST", STORE, "Change a vector store", body=StoreChanges, reply=StoreObject)
async def change_vector_store(
    exchange: Exchange, body: StoreChanges, vector_store_id: str
) -> StoreObject:
    def change(shelf: Shelf) -> StoreObject:
        store = active_store(shelf, vector_store_id)
        if body.name is not UNSET:
            store.name = body.name or ""
        if body.metadata is not UNSET:
            store.metadata = body.metadata
        if body.expires_after is not UNSET:
            store.idle_days = body.expires_after.days if body.expires_after else None
        store.touch()
        shelf.save(store)
        return StoreObject.of(shelf, store)

    return await exchange.transact(change)


@route("DELETE", STORE, "Delete a vector store, and keep its files", reply=Deleted)
async def delete_vector_store(exchange: Exchange, vector_store_id: str) -> Deleted:
    await exchange.transact(lambda shelf: shelf.remove(shelf.get(KeptStore, vector_store_id)))
    return Deleted(vector_store_id, "vector_store.deleted")


ROUTES = [
    create_vector_store,
    list_vector_stores,
    get_vector_store,
    change_vector_store,
    delete_vector_store,
]
