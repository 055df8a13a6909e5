"""What a user's message or a call's output holds, as it is stored and listed."""

from functools import cached_property
from typing import Literal, TypeAlias

from msgspec import UNSET, Struct, UnsetType

from adapters.media.formats import data_url
from adapters.media.image import Detail
from gateway.api.http import files
from gateway.api.http.content import WireContent, parts_of
from gateway.contract.requests import Attachment, TextPart

STORED = "previous_response_id"  # the field to name for a file that is not in this request's body


class InputText(Struct, tag="input_text"):
    text: str

    @property
    def part(self) -> TextPart:
        return TextPart(self.text)


class InputImage(Struct, tag="input_image", dict=True):
    detail: Detail
    image_url: str | UnsetType = UNSET
    file_id: str | UnsetType = UNSET  # in its place, so that deleting the file leaves no copy

    @cached_property
    def part(self) -> Attachment:
        return _attachment("image", self.image_url, self.file_id, self.detail, UNSET)


class InputFile(Struct, tag="input_file", dict=True):
    detail: Detail
    file_data: str | UnsetType = UNSET
    file_id: str | UnsetType = UNSET
    filename: str | UnsetType = UNSET

    @cached_property
    def part(self) -> Attachment:
        return _attachment("document", self.file_data, self.file_id, self.detail, self.filename)


InputContent: TypeAlias = InputText | InputImage | InputFile


def read_content(sent: WireContent, param: str, role: str) -> str | list[InputContent]:
    """One text, unless there are files."""
    parts = parts_of(sent, param, role)
    texts = [part.text for part in parts if isinstance(part, TextPart)]
    return "\n".join(texts) if len(texts) == len(parts) else [_stored(part) for part in parts]


def _stored(part: TextPart | Attachment) -> InputContent:
    if isinstance(part, TextPart):
        return InputText(part.text)
    stored: InputImage | InputFile
    url, file_id = UNSET if part.file_id else data_url(part.data), part.file_id or UNSET
    if part.kind == "image":
        stored = InputImage(part.detail, url, file_id)
    else:
        stored = InputFile(part.detail, url, file_id, part.name or UNSET)
    stored.part = part  # which knows its place in the body, and need not be decoded again
    return stored


def _attachment(
    kind: Literal["image", "document"],
    url: str | UnsetType,
    file_id: str | UnsetType,
    detail: Detail,
    name: str | UnsetType,
) -> Attachment:
    data = files.from_data_url(url, STORED) if url else b""
    return Attachment(
        kind=kind,
        data=data,
        file_id=file_id or None,
        param=STORED,
        detail=detail,
        name=name or None,
    )
