"""Opens a chat's files. Below the service there is no `Attachment`, only text and `Image`s."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from adapters.errors import MediaError
from adapters.media.formats import IMAGE_FORMATS, format_of, read_plain_text
from adapters.media.sizing import image_of
from adapters.media.verdicts import FileVerdict, Pdf
from gateway.contract.errors import InvalidRequest, LimitExceeded, unusable_file
from gateway.contract.requests import Attachment, Chat, Part, TextPart
from gateway.models.card import Card
from gateway.service import documents
from gateway.service.caller import Caller
from gateway.service.examiner import Examiner
from gateway.service.room import Room
from gateway.settings import Limits

DRAWN_PAGE_BYTES = 100_000
CURES = {
    "image": "Send a PNG, JPEG, WebP or GIF",
    "document": "Send a PDF, plain text, or a PNG, JPEG, WebP or GIF",
}


@dataclass(frozen=True)
class SniffedFile:
    file: Attachment
    format: str | None  # None for plain text
    digest: bytes


class Attachments:
    def __init__(self, limits: Limits, room: Room) -> None:
        self._max_images, self._room = limits.max_images, room
        self._examiner = Examiner(limits)

    async def open(self, caller: Caller, chat: Chat, card: Card, others: Sequence[Card]) -> Chat:
        """`others` are the models that the caller may use instead."""
        files = await caller.compute(self._sniff_all, chat, card, others)
        coded = {each.digest: each.file for each in files if each.format}
        verdicts = await self._examiner.verdicts(caller.lane, coded)
        pdfs = [pdf for each in files if isinstance(pdf := verdicts.get(each.digest), Pdf)]
        num_chars = sum(pdf.num_chars for pdf in pdfs)
        num_pages = sum(len(pdf.pages) for pdf in pdfs) + sum(not each.format for each in files)
        self._examiner.check_totals(num_pages, num_chars)
        await caller.make_room(self._room, num_chars)
        opened = (_parts_of(each, verdicts.get(each.digest), card, others) for each in files)
        chat = await caller.compute(_with_parts, chat, opened)
        self._check_count(len(chat.images))
        if card.settings.upstream:  # its pages are all drawn before any is sent
            num_shown = sum(image.page is not None for image in chat.images)
            await caller.make_room(self._room, num_shown * DRAWN_PAGE_BYTES)
        return chat

    def _sniff_all(self, chat: Chat, card: Card, others: Sequence[Card]) -> list[SniffedFile]:
        """With every check that needs no decoder."""
        files = [_sniff(_within_reach(file, card)) for file in chat.attachments]
        images = [each.file for each in files if each.format in IMAGE_FORMATS]
        if images and "see" not in card.tasks:
            raise _needs_sight(images[0], "is an image", "send text", card, others)
        self._check_count(len(images))
        self._examiner.check_totals(len(files) - len(images), 0)  # each has a page at least
        return files

    def _check_count(self, num_images: int) -> None:
        if num_images > self._max_images:
            subject = f"The number of images, with the pages of PDFs, is {num_images}, and so"
            raise LimitExceeded(subject, "max_images", self._max_images, "messages")


def _within_reach(file: Attachment, card: Card) -> Attachment:
    """The ledger foresees a tower's memory for `high`, and `original` has four times the pixels."""
    is_capped = file.detail == "original" and not card.settings.upstream
    return replace(file, detail="high") if is_capped else file


def _sniff(file: Attachment) -> SniffedFile:
    if not file.data:
        raise unusable_file(file.param, "is empty. Send its bytes, in base64")
    found = format_of(file.data)
    if found not in (*IMAGE_FORMATS, "PDF") and (found or file.kind == "image"):
        problem = f"is in the format {found}, which is not read" if found else "is not an image"
        raise unusable_file(file.param, f"{problem}. {CURES[file.kind]}")
    return SniffedFile(file, found, hashlib.sha256(file.data).digest())


def _parts_of(
    sniffed: SniffedFile, verdict: FileVerdict | None, card: Card, others: Sequence[Card]
) -> list[Part]:
    file = sniffed.file
    if verdict is None:
        try:
            return documents.document(file, [TextPart(read_plain_text(file.data))])
        except MediaError as error:
            raise unusable_file(file.param, error) from error
    if not isinstance(verdict, Pdf):
        return [image_of(file.data, sniffed.digest, verdict, file.detail)]
    if "see" not in card.tasks and (problem := documents.why_sight_is_needed(verdict)):
        raise _needs_sight(file, problem, "add its text by OCR, or leave that out", card, others)
    return documents.document(file, documents.pages_of(file, sniffed.digest, verdict, card))


def _with_parts(chat: Chat, opened: Iterator[list[Part]]) -> Chat:
    """`opened` has the parts of each attachment, in their order."""
    messages = []
    for message in chat.messages:
        parts: list[Part] = []
        for part in message.parts:
            parts += next(opened) if isinstance(part, Attachment) else [part]
        messages.append(replace(message, parts=parts))
    return replace(chat, messages=messages)


def _needs_sight(
    file: Attachment, problem: str, cure: str, card: Card, others: Sequence[Card]
) -> InvalidRequest:
    seeing = ", ".join(each.name for each in others if "see" in each.tasks)
    sentences = [
        f"The file in '{file.param}' {problem}, and {card.name} cannot see.",
        card.why_blind,
        f"Use {seeing}, or {cure}." if seeing else f"No model here can, so {cure}.",
    ]
    message = " ".join(filter(None, sentences))
    return InvalidRequest(message, param=file.param, code="model_cannot_see")
