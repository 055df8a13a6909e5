"""The routes of stored files."""

from typing import Annotated, BinaryIO, Literal, TypeAlias

from litestar.types import ASGIApp
from msgspec import UNSET, Meta, Struct, UnsetType

from gateway.api.http.exchange import Exchange
from gateway.api.http.forms import Spooled, SpooledForm
from gateway.api.http.query import read_query
from gateway.api.http.routing import route
from gateway.api.http.spooling import download
from gateway.api.openai.keeping import BATCH_FILES_LAST_S, Deleted, Lifetime, Page, Paging, page_of
from gateway.storage.data.shelf import Shelf
from gateway.storage.data.things import KeptFile

FilePurpose: TypeAlias = Literal["assistants", "batch", "fine-tune", "vision", "user_data", "evals"]

FILE = "/v1/files/{file_id:str}"


class FileForm(SpooledForm):
    file: Spooled
    purpose: FilePurpose
    expires_after: Lifetime | None = None


class FilePaging(Paging):
    limit: Annotated[int, Meta(ge=1, le=10_000)] = 10_000
    purpose: str | None = None


class FileObject(Struct):
    id: str
    bytes: int
    created_at: int
    filename: str
    purpose: str
    expires_at: int | UnsetType = UNSET
    status: str = "processed"
    object: str = "file"

    @classmethod
    def of(cls, file: KeptFile) -> "FileObject":
        expires_at = file.expires_at or UNSET
        return cls(file.id, file.blob_bytes, file.created_at, file.filename, file.group, expires_at)


def seconds_of(lifetime: Lifetime | None, purpose: str) -> int | None:
    """None for a file that stays until it is deleted."""
    if lifetime:
        return lifetime.seconds
    return BATCH_FILES_LAST_S if purpose == "batch" else None


@route("POST", "/v1/files", "Store a file", body=FileForm, reply=FileObject)
async def create_file(exchange: Exchange, body: FileForm) -> FileObject:
    lasts_s = seconds_of(body.expires_after, body.purpose)
    file = KeptFile.new(body.file.filename, body.purpose, lasts_s)
    await exchange.transact(lambda shelf: shelf.add(file, body.file.blob))
    return FileObject.of(file)


@route("GET", "/v1/files", "List the files", reply=Page[FileObject], query=FilePaging)
async def list_files(exchange: Exchange) -> Page[FileObject]:
    paging = read_query(exchange, FilePaging)

    def read(shelf: Shelf) -> Page[FileObject]:
        files, has_more = shelf.page(KeptFile, stretch=paging.stretch, group=paging.purpose)
        return page_of(list(map(FileObject.of, files)), has_more)

    return await exchange.transact(read)


@route("GET", FILE, "Describe a file", reply=FileObject)
async def get_file(exchange: Exchange, file_id: str) -> FileObject:
    return FileObject.of(await exchange.transact(lambda shelf: shelf.get(KeptFile, file_id)))


@route("GET", f"{FILE}/content", "Download a file", other_types=("application/octet-stream",))
async def download_file(exchange: Exchange, file_id: str) -> ASGIApp:
    def open_file(shelf: Shelf) -> tuple[KeptFile, BinaryIO]:
        file = shelf.get(KeptFile, file_id)
        return file, shelf.path_of(file).open("rb")

    file, content = await exchange.transact(open_file)
    return download(exchange, content, file.blob_bytes, file.filename)


@route("DELETE", FILE, "Delete a file, from every vector store too", reply=Deleted)
async def delete_file(exchange: Exchange, file_id: str) -> Deleted:
    await exchange.transact(lambda shelf: shelf.remove(shelf.get(KeptFile, file_id)))
    return Deleted(file_id, "file")


ROUTES = [create_file, list_files, get_file, download_file, delete_file]
