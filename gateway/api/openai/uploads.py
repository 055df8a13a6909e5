"""The routes by which a file arrives in parts."""

import hashlib
from functools import partial
from pathlib import Path
from typing import Annotated

from msgspec import UNSET, Meta, Struct, UnsetType

from adapters.system.helpers import in_helper, stop_if_abandoned
from gateway.api.http.exchange import Exchange
from gateway.api.http.forms import Spooled, SpooledForm
from gateway.api.http.routing import route
from gateway.api.http.spooling import PIECE_BYTES, check_file_size
from gateway.api.openai.files import FileObject, FilePurpose, seconds_of
from gateway.api.openai.keeping import Lifetime, Name
from gateway.contract.errors import InvalidRequest, Unavailable
from gateway.contract.ids import new_id
from gateway.storage.data.faults import disk_faults
from gateway.storage.data.incoming import Incoming
from gateway.storage.data.shelf import Shelf
from gateway.storage.data.things import DAY_S, KeptFile, KeptPart, KeptUpload, now

UPLOAD = "/v1/uploads/{upload_id:str}"
OPEN_FOR_S = 3600  # its parts go then, and the upload itself after a day
MAX_UPLOAD_PARTS = 10_000


class UploadBody(Struct):
    filename: Name
    purpose: FilePurpose
    bytes: Annotated[int, Meta(ge=0)]
    expires_after: Lifetime | None = None


class PartForm(SpooledForm):
    data: Spooled


class PartList(Struct):
    part_ids: Annotated[list[Name], Meta(max_length=MAX_UPLOAD_PARTS)]
    md5: Name | None = None


class UploadObject(Struct):
    id: str
    created_at: int
    expires_at: int
    filename: str
    bytes: int
    purpose: str
    status: str
    file: FileObject | UnsetType = UNSET
    object: str = "upload"


class PartObject(Struct):
    id: str
    created_at: int
    upload_id: str
    object: str = "upload.part"


@route("POST", "/v1/uploads", "Begin an upload", body=UploadBody, reply=UploadObject)
async def create_upload(exchange: Exchange, body: UploadBody) -> UploadObject:
    check_file_size(body.bytes, exchange.service.settings.limits.max_file)
    upload = KeptUpload(
        id=new_id("upload_"),
        status="pending",
        empties_at=now() + OPEN_FOR_S,
        expires_at=now() + DAY_S,
        filename=body.filename,
        purpose=body.purpose,
        num_bytes=body.bytes,
        file_lasts_s=seconds_of(body.expires_after, body.purpose),
    )
    await exchange.transact(lambda shelf: shelf.add(upload))
    return _described(upload, None)


@route("POST", f"{UPLOAD}/parts", "Add a part to an upload", body=PartForm, reply=PartObject)
async def add_part(exchange: Exchange, body: PartForm, upload_id: str) -> PartObject:
    part = KeptPart(id=new_id("part_"), parent=upload_id)

    def add(shelf: Shelf) -> None:
        _pending(shelf, upload_id)
        shelf.add(part, body.data.blob)

    await exchange.transact(add)
    return PartObject(part.id, part.created_at, upload_id)


@route("POST", f"{UPLOAD}/complete", "Join the parts to a file", body=PartList, reply=UploadObject)
async def complete_upload(exchange: Exchange, body: PartList, upload_id: str) -> UploadObject:
    """A client that lost the reply sends this again, and gets the same file."""
    try:
        return await _complete(exchange, body, upload_id)
    except (InvalidRequest, Unavailable):
        if completed := await exchange.transact(partial(_if_completed, upload_id)):
            return completed
        raise


@route("POST", f"{UPLOAD}/cancel", "Cancel an upload", reply=UploadObject)
async def cancel_upload(exchange: Exchange, upload_id: str) -> UploadObject:
    def cancel(shelf: Shelf) -> UploadObject:
        if (upload := shelf.get(KeptUpload, upload_id)).status != "cancelled":
            upload = _pending(shelf, upload_id)
            _close(shelf, upload, "cancelled")
        return _described(upload, None)

    return await exchange.transact(cancel)


async def _complete(exchange: Exchange, body: PartList, upload_id: str) -> UploadObject:
    def find_parts(shelf: Shelf) -> tuple[int, list[Path]]:
        upload = _pending(shelf, upload_id)
        parts = [shelf.get(KeptPart, each, upload_id, "part_ids") for each in body.part_ids]
        if len(set(body.part_ids)) < len(parts):
            raise InvalidRequest(
                "A part is named twice. Name every part, and each once.", param="part_ids"
            )
        if (total := sum(part.blob_bytes for part in parts)) != upload.num_bytes:
            raise InvalidRequest(
                f"These parts have {total} bytes, and the upload was begun with "
                f"{upload.num_bytes}. Name every part, and each once.",
                param="part_ids",
            )
        return total, list(map(shelf.path_of, parts))

    def keep(blob: Incoming, shelf: Shelf) -> UploadObject:
        upload = _pending(shelf, upload_id)
        file = KeptFile.new(upload.filename, upload.purpose, upload.file_lasts_s)
        shelf.add(file, blob)
        upload.source = file.id  # its name must go when the file does
        _close(shelf, upload, "completed")
        return _described(upload, file)

    num_bytes, paths = await exchange.transact(find_parts)
    async with exchange.service.depot.receiving(exchange.caller.key, freed=num_bytes) as blob:
        md5 = await in_helper(_join, paths, blob)
        if body.md5 and body.md5.lower() != md5:
            raise InvalidRequest(
                f"The md5 of these parts is {md5}. Check their order, or send them again.",
                param="md5",
            )
        return await exchange.transact(partial(keep, blob))


def _join(paths: list[Path], blob: Incoming) -> str:
    md5 = hashlib.md5(usedforsecurity=False)
    for path in paths:
        with disk_faults(), path.open("rb") as part:
            while piece := part.read(PIECE_BYTES):
                stop_if_abandoned()
                md5.update(piece)
                blob.write(piece)
    blob.seal()
    return md5.hexdigest()


def _pending(shelf: Shelf, upload_id: str) -> KeptUpload:
    upload = shelf.get(KeptUpload, upload_id)
    if upload.status != "pending" or upload.is_emptied:
        status = "expired" if upload.status == "pending" else upload.status
        raise InvalidRequest(f"This upload is {status}. Begin a new one.", code=f"upload_{status}")
    return upload


def _close(shelf: Shelf, upload: KeptUpload, status: str) -> None:
    upload.status = status
    shelf.save(upload)
    shelf.empty(upload)


def _if_completed(upload_id: str, shelf: Shelf) -> UploadObject | None:
    upload = shelf.get(KeptUpload, upload_id)
    return _described(upload, shelf.get(KeptFile, upload.source)) if upload.source else None


def _described(upload: KeptUpload, file: KeptFile | None) -> UploadObject:
    return UploadObject(
        id=upload.id,
        created_at=upload.created_at,
        expires_at=upload.created_at + OPEN_FOR_S,
        filename=upload.filename,
        bytes=upload.num_bytes,
        purpose=upload.purpose,
        status=upload.status,
        file=FileObject.of(file) if file else UNSET,
    )


ROUTES = [create_upload, add_part, complete_upload, cancel_upload]
