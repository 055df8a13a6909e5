"""The routes of a vector store's files, one at a time and in file batches."""

from typing import Annotated, BinaryIO, Literal

from litestar.types import ASGIApp
from msgspec import Meta, Struct

from adapters.system.helpers import in_helper
from gateway.api.http.exchange import Exchange
from gateway.api.http.files import FileId
from gateway.api.http.query import read_query
from gateway.api.http.reply import json_reply
from gateway.api.http.routing import route
from gateway.api.openai.keeping import Deleted, Page, Paging, page_of
from gateway.api.openai.vector_stores.attaching import (
    ChunkingStrategy,
    FileToAdd,
    SentAttributes,
    attach,
)
from gateway.api.openai.vector_stores.objects import STORE, FileBatchObject, StoreFileObject
from gateway.api.openai.vector_stores.search import TextContent
from gateway.contract.errors import InvalidRequest
from gateway.contract.ids import new_id
from gateway.search.segment import SegmentReader
from gateway.storage.data.shelf import Shelf
from gateway.storage.data.things import Attributes, KeptFileBatch, KeptStore, KeptStoreFile
from gateway.work.stores.embedder import StoreEmbedder
from gateway.work.stores.searching import active_store

FILE, BATCH = STORE + "/files/{file_id:str}", STORE + "/file_batches/{batch_id:str}"
BATCH_SIZE = Meta(min_length=1, max_length=2000)


class StoreFilePaging(Paging):
    filter: Literal["in_progress", "completed", "failed", "cancelled"] | None = None


class NewAttributes(Struct):
    attributes: SentAttributes | None


class FileBatchBody(Struct):
    file_ids: Annotated[list[FileId], BATCH_SIZE] | None = None
    files: Annotated[list[FileToAdd], BATCH_SIZE] | None = None
    # For the files that have none of their own.
    chunking_strategy: ChunkingStrategy | None = None
    attributes: SentAttributes | None = None

    def to_add(self) -> list[FileToAdd]:
        if bool(self.file_ids) == bool(self.files):
            raise InvalidRequest("Give either 'file_ids' or 'files'.", param="file_ids")
        return [
            FileToAdd(
                each.file_id,
                each.chunking_strategy or self.chunking_strategy,
                self.attributes if each.attributes is None else each.attributes,
            )
            for each in self.files or map(FileToAdd, self.file_ids or ())
        ]


class FileText(Struct):
    file_id: str
    filename: str
    attributes: Attributes
    data: list[TextContent]
    has_more: bool = False
    next_page: None = None
    object: str = "vector_store.file_content.page"


@route("POST", f"{STORE}/files", "Index a file", body=FileToAdd, reply=StoreFileObject)
async def add_store_file(
    exchange: Exchange, body: FileToAdd, vector_store_id: str
) -> StoreFileObject:
    embedder = await _embedder_of(exchange, vector_store_id)

    def add(shelf: Shelf) -> list[KeptStoreFile]:
        return attach(shelf, active_store(shelf, vector_store_id), embedder, [body], "file_id")

    [file] = await exchange.foreman.commission(exchange.caller, add)
    return StoreFileObject.of(file)


@route(
    "GET",
    f"{STORE}/files",
    "List a vector store's files",
    reply=Page[StoreFileObject],
    query=StoreFilePaging,
)
async def list_store_files(exchange: Exchange, vector_store_id: str) -> Page[StoreFileObject]:
    return await _list(exchange, vector_store_id, None)


@route("GET", FILE, "Describe a vector store's file", reply=StoreFileObject)
async def get_store_file(exchange: Exchange, vector_store_id: str, file_id: str) -> StoreFileObject:
    file = await exchange.transact(lambda shelf: _file(shelf, vector_store_id, file_id))
    return StoreFileObject.of(file)


@route("POST", FILE, "Replace a file's attributes", body=NewAttributes, reply=StoreFileObject)
async def change_store_file(
    exchange: Exchange, body: NewAttributes, vector_store_id: str, file_id: str
) -> StoreFileObject:
    def change(shelf: Shelf) -> StoreFileObject:
        file = _file(shelf, vector_store_id, file_id)
        file.attributes = body.attributes or {}
        shelf.save(file)
        return StoreFileObject.of(file)

    return await exchange.transact(change)


@route("DELETE", FILE, "Take a file out of a vector store", reply=Deleted)
async def delete_store_file(exchange: Exchange, vector_store_id: str, file_id: str) -> Deleted:
    await exchange.transact(lambda shelf: shelf.remove(_file(shelf, vector_store_id, file_id)))
    return Deleted(file_id, "vector_store.file.deleted")


@route("GET", f"{FILE}/content", "Read the text that was indexed", reply=FileText)
async def read_store_file(exchange: Exchange, vector_store_id: str, file_id: str) -> ASGIApp:
    def open_index(shelf: Shelf) -> tuple[KeptStoreFile, BinaryIO]:
        file = _file(shelf, vector_store_id, file_id)
        if file.status != "completed":
            raise InvalidRequest(f"This file has no text here, since its status is {file.status}.")
        return file, shelf.path_of(file).open("rb")

    def reply() -> ASGIApp:
        content = TextContent(SegmentReader(index).text())
        return json_reply(FileText(file.id, file.filename, file.attributes, [content]))

    file, index = await exchange.transact(open_index)
    with index:
        await exchange.make_room(file.blob_bytes // 4)  # most of it is vectors
        return await in_helper(reply)


@route("POST", f"{STORE}/file_batches", "Index files", body=FileBatchBody, reply=FileBatchObject)
async def create_file_batch(
    exchange: Exchange, body: FileBatchBody, vector_store_id: str
) -> FileBatchObject:
    files, embedder = body.to_add(), await _embedder_of(exchange, vector_store_id)
    batch = KeptFileBatch(
        id=new_id("vsfb_"), parent=vector_store_id, file_ids=[each.file_id for each in files]
    )

    def add(shelf: Shelf) -> FileBatchObject:
        store, param = active_store(shelf, vector_store_id), "files" if body.files else "file_ids"
        shelf.add(batch)
        attach(shelf, store, embedder, files, param)
        return FileBatchObject.of(shelf, batch)

    return await exchange.foreman.commission(exchange.caller, add)


@route("GET", BATCH, "Describe a file batch", reply=FileBatchObject)
async def get_file_batch(
    exchange: Exchange, vector_store_id: str, batch_id: str
) -> FileBatchObject:
    return await exchange.transact(
        lambda shelf: FileBatchObject.of(shelf, _batch(shelf, vector_store_id, batch_id))
    )


@route("POST", f"{BATCH}/cancel", "Cancel a file batch's unfinished files", reply=FileBatchObject)
async def cancel_file_batch(
    exchange: Exchange, vector_store_id: str, batch_id: str
) -> FileBatchObject:
    def cancel(shelf: Shelf) -> FileBatchObject:
        batch = _batch(shelf, vector_store_id, batch_id)
        files, _ = shelf.page(KeptStoreFile, batch.parent, status="in_progress", ids=batch.file_ids)
        for thing in [*files, batch] if files else []:
            thing.status = "cancelled"
            shelf.save(thing)
        return FileBatchObject.of(shelf, batch)

    return await exchange.transact(cancel)


@route(
    "GET",
    f"{BATCH}/files",
    "List a file batch's files",
    reply=Page[StoreFileObject],
    query=StoreFilePaging,
)
async def list_batch_files(
    exchange: Exchange, vector_store_id: str, batch_id: str
) -> Page[StoreFileObject]:
    return await _list(exchange, vector_store_id, batch_id)


async def _list(exchange: Exchange, store_id: str, batch_id: str | None) -> Page[StoreFileObject]:
    paging = read_query(exchange, StoreFilePaging)

    def read(shelf: Shelf) -> tuple[list[KeptStoreFile], bool]:
        shelf.get(KeptStore, store_id)
        ids = _batch(shelf, store_id, batch_id).file_ids if batch_id else None
        return shelf.page(KeptStoreFile, store_id, paging.stretch, status=paging.filter, ids=ids)

    files, has_more = await exchange.transact(read)
    return page_of(list(map(StoreFileObject.of, files)), has_more)


async def _embedder_of(exchange: Exchange, store_id: str) -> StoreEmbedder:
    store = await exchange.transact(lambda shelf: active_store(shelf, store_id))
    return StoreEmbedder(exchange.service, exchange.caller, store.embedder)


def _file(shelf: Shelf, store_id: str, file_id: str) -> KeptStoreFile:
    return shelf.get(KeptStoreFile, file_id, active_store(shelf, store_id).id)


def _batch(shelf: Shelf, store_id: str, batch_id: str) -> KeptFileBatch:
    return shelf.get(KeptFileBatch, batch_id, active_store(shelf, store_id).id)


ROUTES = [
    add_store_file,
    list_store_files,
    get_store_file,
    change_store_file,
    delete_store_file,
    read_store_file,
    create_file_batch,
    get_file_batch,
    cancel_file_batch,
    list_batch_files,
]
