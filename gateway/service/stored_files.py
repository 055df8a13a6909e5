"""Gives the parts of a chat that name a stored file that file's bytes."""

from contextlib import ExitStack
from typing import BinaryIO

from msgspec.structs import replace

from adapters.system.helpers import in_helper
from gateway.contract.errors import LimitExceeded
from gateway.contract.requests import Attachment, Chat, Part
from gateway.service.caller import Caller
from gateway.service.room import TEXT_FACTOR, UPLOAD_FACTOR, Room
from gateway.settings import Limits
from gateway.storage.data.depot import Depot
from gateway.storage.data.faults import disk_faults
from gateway.storage.data.shelf import Shelf
from gateway.storage.data.things import KeptFile


async def with_stored_files(
    caller: Caller, chat: Chat, depot: Depot, room: Room, limits: Limits
) -> Chat:
    named = [each for each in chat.attachments if each.file_id]
    if not named:
        return chat
    if len(named) > limits.max_images + limits.max_pages:
        raise LimitExceeded("The number of files", "max_images", limits.max_images, "messages")

    with ExitStack() as stack:

        def open_all(shelf: Shelf) -> dict[str, tuple[KeptFile, BinaryIO]]:
            files = [shelf.get(KeptFile, each.file_id or "", param=each.param) for each in named]
            if (total := sum(file.blob_bytes for file in files)) > limits.max_attached:
                subject = f"The size of the request's stored files, {total} bytes,"
                raise LimitExceeded(subject, "max_attached", limits.max_attached, named[-1].param)
            distinct = {file.id: file for file in files}.values()
            return {f.id: (f, stack.enter_context(shelf.path_of(f).open("rb"))) for f in distinct}

        opened = await depot.run(caller.key, open_all)
        num_bytes = sum(file.blob_bytes for file, _ in opened.values())
        await caller.make_room(room, num_bytes * UPLOAD_FACTOR // TEXT_FACTOR)
        with disk_faults():
            contents = await in_helper(lambda: {key: opened[key][1].read() for key in opened})

    def filled(part: Part) -> Part:
        if not (isinstance(part, Attachment) and part.file_id):
            return part
        name = part.name or opened[part.file_id][0].filename
        return replace(part, data=contents[part.file_id], name=name, file_id=None)

    messages = [replace(each, parts=list(map(filled, each.parts))) for each in chat.messages]
    return replace(chat, messages=messages)
