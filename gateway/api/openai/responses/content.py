"""What a user's message or a call's output holds, as it is stored and listed."""

from functools import cached_property
from typing import TypeAlias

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
    image_url: str
    detail: Detail

    @cached_property
    def part(self) -> Attachment:
        data = files.from_data_url(self.image_url, STORED)
        return Attachment(kind="image", data=data, param=STORED, detail=self.detail)


class InputFile(Struct, tag="input_file", dict=True):
    file_data: str
    detail: Detail
    filename: str | UnsetType = UNSET

    @cached_property
    def part(self) -> Attachment:
        data, name = files.from_data_url(self.file_data, STORED), self.filename or None
        return Attachment(kind="document", data=data, param=STORED, detail=self.detail, name=name)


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
    if part.kind == "image":
        stored = InputImage(data_url(part.data), part.detail)
    else:
        stored = InputFile(data_url(part.data), part.detail, part.name or UNSET)
    stored.part = part  # which knows its place in the body, and need not be decoded again
    return stored
